//! The shoots and seeds of a set of manifests, with each shoot joined to its seed.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::Path;

use crate::defaults;
use crate::finding::Finding;
use crate::location::{Location, Span};
use crate::manifest::kustomize::{self, Built, Files};
use crate::manifest::{self, Object, Seed, Shoot, ShootRole, Unreadable};
use crate::object_id::ObjectId;
use crate::rule::Rule;

const MAX_OBJECTS: usize = 200_000;

/// The shoots and seeds in a set of manifests, with Gardener's defaults applied.
#[derive(Default)]
pub struct Landscape {
    files: Vec<SourceFile>,
    pub(crate) shoots: Vec<Shoot>,
    pub(crate) seeds: Vec<Seed>,
    other_objects: usize,
    /// The problems met while reading, before any rule ran.
    pub(crate) faults: Vec<Finding>,
    shoot_by_id: HashMap<ObjectId, usize>,
    seed_by_name: BTreeMap<String, usize>,
}

/// Takes files one at a time. A file that cannot be read becomes a finding, and does not hide the others.
#[derive(Default)]
pub struct LandscapeBuilder {
    landscape: Landscape,
}

pub struct SourceFile {
    pub name: String,
    /// Kept so that findings can quote it. Empty if the file holds no shoot or seed.
    pub text: String,
}

/// How much a landscape holds.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub files: usize,
    pub shoots: usize,
    /// Several objects that describe one seed count once.
    pub seeds: usize,
    /// Objects of kinds that no rule looks at.
    pub other_objects: usize,
}

impl LandscapeBuilder {
    /// Reads YAML or JSON up to its first syntax error. `name` stands for the file in messages.
    pub fn add_file(&mut self, name: &str, mut text: String) {
        // Files that were joined with `cat` each keep their byte order mark.
        if text.contains("\n\u{feff}") {
            text = text.replace("\n\u{feff}", "\n");
        }
        let file = self.landscape.files.len();
        let objects_before = self.object_count();
        if let Err(Unreadable { span, cause }) =
            manifest::read(&text, file, |object, faults| self.add_object(object, faults))
        {
            self.report_unreadable(span, cause);
        }
        if self.object_count() == objects_before {
            text = String::new();
        }
        self.landscape.files.push(SourceFile { name: name.into(), text });
    }

    /// Reads the objects that a kustomization builds, with its patches applied.
    pub fn add_kustomization(&mut self, path: &Path, source: &mut dyn Files) {
        let first_file = self.landscape.files.len();
        let Built { objects, files, mut faults } = kustomize::build(path, first_file, source);
        self.landscape.files.extend(files.into_iter().map(|(name, text)| SourceFile { name, text }));
        self.landscape.faults.append(&mut faults);
        let mut added = objects.iter().map(|node| manifest::read_node(node, None));
        if let Err(fault) = added.try_for_each(|(object, faults)| self.add_object(object, faults)) {
            self.landscape.faults.push(fault.in_file(first_file));
        }
    }

    /// Records a file whose text the caller could not get.
    pub fn add_unreadable_file(&mut self, name: &str, cause: impl Display) {
        self.report_unreadable(Span::default(), cause);
        self.landscape.files.push(SourceFile { name: name.into(), text: String::new() });
    }

    pub fn build(mut self) -> Landscape {
        self.landscape.index_by_name();
        self.landscape.apply_defaults();
        self.landscape
    }

    fn object_count(&self) -> usize {
        self.landscape.shoots.len() + self.landscape.seeds.len()
    }

    /// Reports on the file that is being added.
    fn report_unreadable(&mut self, span: Span, cause: impl Display) {
        self.landscape.faults.push(Unreadable { span, cause: cause.to_string() }.in_file(self.landscape.files.len()));
    }

    fn add_object(&mut self, object: Object, mut faults: Vec<Finding>) -> Result<(), Unreadable> {
        if self.object_count() == MAX_OBJECTS && !matches!(object, Object::Other) {
            let cause = format!("the input holds more than the limit of {MAX_OBJECTS} shoots and seeds");
            return Err(Unreadable { span: Span::default(), cause });
        }
        match object {
            Object::Shoot(shoot) => self.landscape.shoots.push(*shoot),
            Object::Seed(seed) => self.landscape.seeds.push(*seed),
            Object::Other if faults.is_empty() => self.landscape.other_objects += 1,
            // The object could not be read. Report the first reason, and nothing about its fields.
            Object::Other => {
                faults.retain(|fault| fault.rule == Rule::Unreadable);
                faults.truncate(1);
            }
        }
        self.landscape.faults.append(&mut faults);
        Ok(())
    }
}

impl Landscape {
    pub fn is_empty(&self) -> bool {
        self.shoots.is_empty() && self.seeds.is_empty()
    }

    pub fn counts(&self) -> Counts {
        Counts {
            files: self.files.len(),
            shoots: self.shoots.len(),
            seeds: self.seed_by_name.len(),
            other_objects: self.other_objects,
        }
    }

    /// The file of a location. It panics, or gives the wrong file, for a location in another landscape.
    pub fn file(&self, location: &Location) -> &SourceFile {
        &self.files[location.file]
    }

    /// A finding for each file or object that could not be read.
    pub fn unreadable(&self) -> impl Iterator<Item = &Finding> {
        self.faults.iter().filter(|fault| fault.rule == Rule::Unreadable)
    }

    /// Gives each shoot that does not set its overlay or its node mask the setting that it has in `previous`.
    pub fn inherit_from(&mut self, previous: &Landscape) {
        for shoot in &mut self.shoots {
            if let Some(old) = previous.shoot(&shoot.id) {
                defaults::inherit_overlay(shoot, old);
                defaults::inherit_node_mask(shoot, old);
            }
        }
    }

    pub(crate) fn shoot(&self, id: &ObjectId) -> Option<&Shoot> {
        self.shoot_by_id.get(id).map(|&index| &self.shoots[index])
    }

    pub(crate) fn seed(&self, name: &str) -> Option<&Seed> {
        self.seed_by_name.get(name).map(|&index| &self.seeds[index])
    }

    pub(crate) fn seed_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.seed_by_name.keys().map(String::as_str)
    }

    /// The seeds that the scheduler could give a shoot that names none.
    pub(crate) fn seeds_for<'l>(&'l self, shoot: &'l Shoot) -> impl Iterator<Item = &'l Seed> {
        let seeds = self.seed_by_name.values().map(|&index| &self.seeds[index]);
        seeds.filter(|seed| seed.backing_shoot.as_ref() != Some(&shoot.id))
    }

    /// The seed that the shoot names, or the only one if it names none.
    pub(crate) fn seed_of(&self, shoot: &Shoot) -> Option<&Seed> {
        self.seed_index(shoot).map(|index| &self.seeds[index])
    }

    /// `file:line`, or the file alone.
    pub(crate) fn position(&self, location: &Location) -> String {
        let name = &self.file(location).name;
        if location.span.line == 0 { name.clone() } else { format!("{name}:{}", location.span.line) }
    }

    /// A finding on one line: `file:line: message`.
    pub fn describe(&self, finding: &Finding) -> String {
        format!("{}: {}", self.position(&finding.location), finding.message)
    }

    fn seed_index(&self, shoot: &Shoot) -> Option<usize> {
        if shoot.role == ShootRole::SelfHosted {
            return None;
        }
        if let Some(name) = &shoot.seed_name {
            return self.seed_by_name.get(&name.value).copied();
        }
        if self.seed_by_name.len() != 1 {
            return None;
        }
        let only = *self.seed_by_name.values().next()?;
        // A ManagedSeed runs on its shoot, so it cannot also host that shoot's control plane.
        let is_made_of_this_shoot = self.seeds[only].backing_shoot.as_ref() == Some(&shoot.id);
        (!is_made_of_this_shoot).then_some(only)
    }

    /// Of several objects with one name the first counts, unless a later seed is of a preferred [`manifest::SeedKind`].
    fn index_by_name(&mut self) {
        for (index, shoot) in self.shoots.iter().enumerate() {
            self.shoot_by_id.entry(shoot.id.clone()).or_insert(index);
        }
        for (index, seed) in self.seeds.iter().enumerate() {
            let chosen = self.seed_by_name.entry(seed.id.to_string()).or_insert(index);
            if seed.kind < self.seeds[*chosen].kind {
                *chosen = index;
            }
        }
    }

    /// Shoots go first, since a ManagedSeed may take a range that its shoot got as a default.
    fn apply_defaults(&mut self) {
        for index in 0..self.shoots.len() {
            if let Some(seed) = self.seed_index(&self.shoots[index]) {
                defaults::fill_shoot(&mut self.shoots[index], &self.seeds[seed]);
            }
        }
        for seed in &mut self.seeds {
            if let Some(&shoot) = seed.backing_shoot.as_ref().and_then(|id| self.shoot_by_id.get(id)) {
                defaults::fill_managed_seed(seed, &self.shoots[shoot]);
            }
        }
    }
}
