//! Temporary directories that vanish even when the process is killed.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// A temporary directory. No destructor runs after SIGKILL, so a small shell removes it when its stdin closes.
pub struct Scratch {
    path: PathBuf,
    cleaner: Child,
}

impl Scratch {
    /// Makes an empty directory.
    pub fn new() -> Self {
        let path =
            tempfile::Builder::new().prefix("twinat-lab-").tempdir().expect("making a temporary directory").keep();
        let cleaner = Command::new("sh")
            .args(["-c", r#"trap '' INT TERM HUP; read -r _; rm -rf -- "$0""#])
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("starting sh");
        Self { path, cleaner }
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Puts a file into the directory, replacing any older one in a single step, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (draft, path) = (self.path.join(format!(".{name}.draft")), self.path.join(name));
        std::fs::write(&draft, content)
            .and_then(|()| std::fs::rename(&draft, &path))
            .unwrap_or_else(|error| panic!("writing {}: {error}", path.display()));
        path
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // `wait` closes the shell's stdin first.
        let _ = self.cleaner.wait();
    }
}
