//! Keeps twinat's files in OpenVPN's client-config-dir, beside files that others wrote.
//!
//! A file is twinat's if its first line says so and names it. A copy under another name is therefore not.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::Context;
use nat_core::SiteName;

use crate::input::BadInput;

/// Writes a file for each site, and removes those that it wrote for other sites before. If a file that is not twinat's
/// is in the way, nothing changes.
pub fn update(dir: &Path, files: &BTreeMap<&SiteName, String>) -> anyhow::Result<()> {
    if dir.exists() && !dir.is_dir() {
        return Err(
            BadInput::new(format!("--dir {}: it is not a folder; name one, or a new one", dir.display())).into()
        );
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot make the folder {}", dir.display()))?;
    let (mut stale, mut faults) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        let entry = entry?;
        let Some(name) = entry.file_name().to_str().and_then(|name| name.parse::<SiteName>().ok()) else { continue };
        let path = entry.path();
        let is_own = entry.file_type()?.is_file()
            && starts_with(&path, &marker(&name)).with_context(|| format!("cannot read {}", path.display()))?;
        match (is_own, files.contains_key(&name)) {
            (true, false) => stale.push(path),
            (false, true) => {
                faults.push(format!("{}: twinat did not write it; move it away, or use another --dir", path.display()));
            }
            _ => {}
        }
    }
    if !faults.is_empty() {
        faults.sort();
        return Err(BadInput(faults).into());
    }

    // Removals come first, so that an alias which passes to another site is never in two files.
    for path in stale {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    for (name, lines) in files {
        let path = dir.join(name.as_str());
        replace(&path, &(marker(name) + lines)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Later releases must recognise this line, so it never changes.
fn marker(name: &SiteName) -> String {
    format!("# Written by `twinat plan` for the site {name}. Changes are lost when it runs again.\n")
}

fn starts_with(path: &Path, text: &str) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(text.len() as u64).read_to_end(&mut start)?;
    Ok(start == text.as_bytes())
}

/// Replaces the file by renaming, so that a client that connects meanwhile never gets half of it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let draft = path.with_file_name(format!(".twinat-{}", std::process::id()));
    let mut file = File::create_new(&draft)?;
    let written = file.write_all(text.as_bytes()).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}
