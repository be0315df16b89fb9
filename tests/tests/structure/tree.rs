//! Reads a repository's files. Paths are relative to the repository, so that reports are short.

use std::fs;
use std::path::{Path, PathBuf};

/// What builds leave behind. Git ignores these folders.
const BUILD_OUTPUT: [&str; 2] = ["target", "dist"];

pub fn read(repository: &Path, file: &Path) -> String {
    let bytes = fs::read(repository.join(file)).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The error is the fault to report.
pub fn require_folder<'a>(repository: &Path, folder: &'a str) -> Result<&'a Path, String> {
    if repository.join(folder).is_dir() { Ok(Path::new(folder)) } else { Err(format!("{folder} is missing")) }
}

/// The files and folders directly in `folder`, sorted, without build output.
pub fn entries(repository: &Path, folder: &Path) -> impl Iterator<Item = PathBuf> {
    let listing = fs::read_dir(repository.join(folder)).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut names: Vec<_> = listing.map(|entry| entry.unwrap().file_name()).collect();
    names.retain(|name| !BUILD_OUTPUT.iter().any(|output| name == output));
    names.sort();
    names.into_iter().map(move |name| folder.join(name))
}

/// The files in `folder` at any depth.
pub fn files(repository: &Path, folder: &Path) -> Vec<PathBuf> {
    let expand =
        |entry: PathBuf| if repository.join(&entry).is_dir() { files(repository, &entry) } else { vec![entry] };
    entries(repository, folder).flat_map(expand).collect()
}
