//! Reads Gardener manifests from files, folders and standard input, for `check` and `plan --from`.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use twinat_gardener::{Files, KUSTOMIZATION_NAMES, Landscape, LandscapeBuilder, PlanRequest};
use walkdir::WalkDir;

use crate::input::{BadInput, ReadError, read_text};

const MAX_FILE_BYTES: u64 = 256 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file or folder that the search of a folder could not look at.
struct SearchError {
    path: PathBuf,
    cause: io::Error,
}

/// Reads files for kustomizations, and notes which.
#[derive(Default)]
struct Disk {
    read: HashSet<PathBuf>,
}

/// Reads each file once, however many paths lead to it. [`Landscape::unreadable`] lists what could not be read.
///
/// A file that a kustomization uses is read only through that: a patch is no whole object, and a base is not yet one.
pub fn load(paths: &[PathBuf]) -> Landscape {
    let found: Vec<_> = paths.iter().flat_map(|path| manifest_files(path)).collect();
    let kustomizations = found.iter().flatten().filter(|path| is_kustomization(path));
    let mut seen: HashSet<_> = kustomizations.flat_map(|path| files_used_by(path)).collect();
    let mut builder = LandscapeBuilder::default();
    for found in found {
        match found {
            Ok(path) if !seen.insert(canonical(&path)) => {}
            Ok(path) if is_kustomization(&path) && path.is_file() => {
                builder.add_kustomization(&path, &mut Disk::default())
            }
            Ok(path) => add_file(&mut builder, &path),
            Err(SearchError { path, cause }) => builder.add_unreadable_file(&path.to_string_lossy(), cause),
        }
    }
    builder.build()
}

/// One that cannot be built is said to use no kustomization. Those of a cycle would otherwise all be passed over.
fn files_used_by(kustomization: &Path) -> HashSet<PathBuf> {
    let (mut trial, mut disk) = (LandscapeBuilder::default(), Disk::default());
    trial.add_kustomization(kustomization, &mut disk);
    let is_broken = trial.build().unreadable().next().is_some();
    disk.read.remove(&canonical(kustomization));
    disk.read.retain(|path| !(is_broken && is_kustomization(path)));
    disk.read
}

impl Files for Disk {
    fn read(&mut self, path: &Path) -> Option<Result<String, String>> {
        (path.is_file() && !is_stdin(path)).then(|| {
            self.read.insert(canonical(path));
            read(path).map_err(|cause| cause.to_string())
        })
    }
}

/// The ranges and topology of one shoot and its seed. `shoot` is needed only if the manifests hold several.
pub fn plan_request(paths: &[PathBuf], shoot: Option<&str>) -> Result<PlanRequest, BadInput> {
    twinat_gardener::plan_request(&load(paths), shoot).map_err(BadInput)
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn add_file(builder: &mut LandscapeBuilder, path: &Path) {
    let name = if is_stdin(path) { "<stdin>".into() } else { path.to_string_lossy() };
    match read(path) {
        Ok(text) => builder.add_file(&name, text),
        Err(cause) => builder.add_unreadable_file(&name, cause),
    }
}

pub fn read(path: &Path) -> Result<String, ReadError> {
    if is_stdin(path) {
        return read_text(io::stdin().lock(), MAX_FILE_BYTES);
    }
    let file = File::open(path)?;
    // `read_text` would refuse it too, but only after reading up to the limit.
    if file.metadata()?.len() > MAX_FILE_BYTES {
        return Err(ReadError::TooLarge(MAX_FILE_BYTES));
    }
    read_text(file, MAX_FILE_BYTES)
}

/// The path itself or, if it is a folder, the manifests below it in the order of their names.
fn manifest_files(path: &Path) -> Vec<Result<PathBuf, SearchError>> {
    if is_stdin(path) || !path.is_dir() {
        return vec![Ok(path.into())];
    }
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let mut found = Vec::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.path())) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_manifest(entry.path()) => found.push(Ok(entry.into_path())),
            Ok(_) => {}
            Err(error) => found.extend(search_error(error, path).map(Err)),
        }
    }
    found
}

/// `None` if the error cannot hide a manifest, and so is not worth reporting.
fn search_error(error: walkdir::Error, folder: &Path) -> Option<SearchError> {
    let path = error.path().unwrap_or(folder).to_owned();
    let is_broken_link = path.is_symlink() && !path.exists();
    if is_hidden(&path) || (is_broken_link && !is_manifest(&path)) {
        return None;
    }
    // Only a link back to a parent folder has no I/O error, and that folder is being searched already.
    Some(SearchError { path, cause: error.into_io_error()? })
}

fn is_manifest(path: &Path) -> bool {
    is_kustomization(path)
        || path
            .extension()
            .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

fn is_kustomization(path: &Path) -> bool {
    path.file_name().is_some_and(|name| KUSTOMIZATION_NAMES.iter().any(|known| name == *known))
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
