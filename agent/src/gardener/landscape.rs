//! Loads files, folders and standard input, and joins each shoot to its seed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Rule;
use super::finding::Finding;
use super::manifest::{self, Id, Object, Place, Role, Seed, Shoot, Span, Unreadable};
use crate::input::{ReadError, read_text};

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_OBJECTS: usize = 200_000;

/// The shoots and seeds in a set of manifests.
#[derive(Default)]
pub struct Landscape {
    pub(super) files: Vec<Source>,
    pub(super) shoots: Vec<Shoot>,
    pub(super) seeds: Vec<Seed>,
    /// How many objects were of other kinds.
    pub(super) others: usize,
    /// What was wrong while reading.
    pub(super) faults: Vec<Finding>,
    shoot_by_id: HashMap<Id, usize>,
    seed_by_name: BTreeMap<String, usize>,
}

pub(super) struct Source {
    pub name: String,
    /// Empty if no finding can quote it.
    pub text: String,
}

impl Landscape {
    /// Reads all that can be read. [`Landscape::unreadable`] tells the rest.
    pub fn load(paths: &[PathBuf]) -> Landscape {
        let mut landscape = Landscape::default();
        let mut seen = HashSet::new();
        for path in paths.iter().flat_map(|path| files(path)) {
            match path {
                Ok(path) if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) => {}
                Ok(path) if path == Path::new("-") => landscape.add(Path::new("<stdin>"), read_stdin()),
                Ok(path) => landscape.add(&path, read_file(&path)),
                Err((path, error)) => landscape.add(&path, Err(error.into())),
            }
        }
        landscape.link();
        landscape
    }

    pub fn is_empty(&self) -> bool {
        self.shoots.is_empty() && self.seeds.is_empty()
    }

    /// One line for each file or object that could not be read.
    pub fn unreadable(&self) -> Vec<String> {
        self.faults.iter().filter(|fault| fault.rule == Rule::Unreadable).map(|fault| self.describe(fault)).collect()
    }

    /// What to say if it [`is_empty`](Landscape::is_empty).
    pub fn nothing_found(&self) -> String {
        let (files, others) = (count(self.files.len(), "file"), count(self.others, "other object"));
        format!("no Shoot or Seed found in {files} ({others}); folders are searched for .yaml, .yml and .json")
    }

    /// A shoot that leaves its overlay setting out keeps the one that it had.
    pub fn inherit_from(&mut self, previous: &Landscape) {
        for shoot in self.shoots.iter_mut().filter(|shoot| shoot.overlay.is_none()) {
            let Some(old) = previous.shoot(&shoot.id) else { continue };
            shoot.overlay = Some(manifest::Located { value: old.has_overlay(), place: shoot.cni.place.clone() })
                .filter(|overlay| overlay.value != shoot.has_overlay() && (old.exported || old.overlay.is_some()));
        }
    }

    pub(super) fn shoot(&self, id: &Id) -> Option<&Shoot> {
        self.shoot_by_id.get(id).map(|&index| &self.shoots[index])
    }

    pub(super) fn seed(&self, name: &str) -> Option<&Seed> {
        self.seed_by_name.get(name).map(|&index| &self.seeds[index])
    }

    pub(super) fn seed_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.seed_by_name.keys().map(String::as_str)
    }

    /// The seed that the shoot names, or the only one if it names none.
    pub(super) fn seed_of(&self, shoot: &Shoot) -> Option<&Seed> {
        self.seed_index(shoot).map(|index| &self.seeds[index])
    }

    /// `file:line`, or the file alone.
    pub(super) fn position(&self, place: &Place) -> String {
        let name = &self.files[place.file].name;
        if place.span.line == 0 { name.clone() } else { format!("{name}:{}", place.span.line) }
    }

    pub(super) fn describe(&self, finding: &Finding) -> String {
        format!("{}: {}", self.position(&finding.place), finding.message)
    }

    fn seed_index(&self, shoot: &Shoot) -> Option<usize> {
        match &shoot.seed_name {
            _ if shoot.role == Role::SelfHosted => None,
            Some(name) => self.seed_by_name.get(&name.value).copied(),
            // A shoot cannot run on the seed that it carries.
            None if self.seed_by_name.len() == 1 => (self.seed_by_name.values().copied())
                .find(|&index| self.seeds[index].backing_shoot.as_ref() != Some(&shoot.id)),
            None => None,
        }
    }

    fn add(&mut self, path: &Path, text: Result<String, ReadError>) {
        // Files that were joined with `cat` keep their byte order marks.
        let text = text.map(|text| if text.contains("\n\u{feff}") { text.replace("\n\u{feff}", "\n") } else { text });
        let file = self.files.len();
        let before = self.shoots.len() + self.seeds.len();
        let read = text.as_ref().map_err(|error| Unreadable { span: Span::default(), cause: error.to_string() });
        let read = read.and_then(|text| manifest::read(text, file, |object, faults| self.take(object, faults)));
        if let Err(Unreadable { span, cause }) = read {
            let place = Place { file, span, field: String::new() };
            self.faults.push(Finding::new(Rule::Unreadable, &place, format!("cannot read the file: {cause}")));
        }
        let text = text.ok().filter(|_| self.shoots.len() + self.seeds.len() > before).unwrap_or_default();
        self.files.push(Source { name: path.display().to_string(), text });
    }

    fn take(&mut self, object: Object, mut faults: Vec<Finding>) -> Result<(), Unreadable> {
        if self.shoots.len() + self.seeds.len() == MAX_OBJECTS && !matches!(object, Object::Other) {
            let cause = format!("the input holds more than the limit of {MAX_OBJECTS} shoots and seeds");
            return Err(Unreadable { span: Span::default(), cause });
        }
        match object {
            Object::Shoot(shoot) => self.shoots.push(*shoot),
            Object::Seed(seed) => self.seeds.push(*seed),
            Object::Other if faults.is_empty() => self.others += 1,
            Object::Other => {
                faults.retain(|fault| fault.rule == Rule::Unreadable);
                faults.truncate(1);
            }
        }
        self.faults.append(&mut faults);
        Ok(())
    }

    fn link(&mut self) {
        for (index, shoot) in self.shoots.iter().enumerate() {
            self.shoot_by_id.entry(shoot.id.clone()).or_insert(index);
        }
        for (index, seed) in self.seeds.iter().enumerate() {
            let chosen = self.seed_by_name.entry(seed.id.to_string()).or_insert(index);
            if seed.kind < self.seeds[*chosen].kind {
                *chosen = index;
            }
        }
        for index in 0..self.shoots.len() {
            if let Some(seed) = self.seed_index(&self.shoots[index]) {
                self.shoots[index].take_defaults(&self.seeds[seed]);
            }
        }
        for seed in &mut self.seeds {
            if let Some(&shoot) = seed.backing_shoot.as_ref().and_then(|id| self.shoot_by_id.get(id)) {
                seed.take_defaults(&self.shoots[shoot]);
            }
        }
    }
}

/// Such as `1 seed` or `2 seeds`.
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of `names`, and how many more there are.
pub(super) fn some_of(names: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
    const SHOWN: usize = 5;
    let more = names.len().saturating_sub(SHOWN);
    let shown = names.take(SHOWN).map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

/// The path itself, or the manifests below a folder in the order of their names.
fn files(path: &Path) -> Vec<Result<PathBuf, (PathBuf, io::Error)>> {
    if path == Path::new("-") || !path.is_dir() {
        return vec![Ok(path.into())];
    }
    let is_manifest = |path: &Path| {
        path.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|e| ending.eq_ignore_ascii_case(e)))
    };
    let hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    (walk.filter_entry(|entry| entry.depth() == 0 || !hidden(entry.path())))
        .filter_map(|entry| match entry {
            Ok(entry) => (entry.file_type().is_file() && is_manifest(entry.path())).then(|| Ok(entry.into_path())),
            // A link that loops hides nothing, and neither does a broken one that is not named like a manifest.
            Err(error) => {
                let at = error.path().unwrap_or(path).to_owned();
                let matters = !hidden(&at) && (is_manifest(&at) || !at.is_symlink() || at.exists());
                error.into_io_error().filter(|_| matters).map(|error| Err((at, error)))
            }
        })
        .collect()
}

fn read_stdin() -> Result<String, ReadError> {
    read_text(io::stdin().lock(), MAX_FILE_BYTES)
}

fn read_file(path: &Path) -> Result<String, ReadError> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_FILE_BYTES {
        return Err(ReadError::TooLarge(MAX_FILE_BYTES));
    }
    read_text(file, MAX_FILE_BYTES)
}
