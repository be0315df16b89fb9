//! Opens the two ends of a rewrite, and sees to it that the output is never the input.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use crate::input::BadInput;

/// A path from the command line, where `-` is a standard stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Standard,
    Path(PathBuf),
}

/// An open input. The standard streams are used without std's buffers, which would split writes at each newline.
pub struct Input {
    pub file: File,
    place: Place,
    metadata: fs::Metadata,
}

impl From<std::ffi::OsString> for Place {
    fn from(argument: std::ffi::OsString) -> Self {
        if argument == "-" { Place::Standard } else { Place::Path(argument.into()) }
    }
}

impl Input {
    pub fn open(place: Place) -> Result<Input, BadInput> {
        let fault = |error: io::Error| BadInput::new(format!("cannot read {}: {error}", place.name("input")));
        let file = match &place {
            Place::Standard => duplicate(io::stdin()),
            Place::Path(path) => File::open(path),
        };
        let file = file.map_err(fault)?;
        let metadata = file.metadata().map_err(fault)?;
        if metadata.is_dir() {
            return Err(fault(io::ErrorKind::IsADirectory.into()));
        }
        Ok(Input { file, place, metadata })
    }

    /// `None` for a pipe or a device.
    pub fn length(&self) -> Option<u64> {
        self.metadata.is_file().then_some(self.metadata.len())
    }

    /// Refuses an output that is this very file, by whatever name, link or redirection.
    pub fn check_apart_from(&self, output: &Place) -> Result<(), BadInput> {
        let other = match output {
            Place::Standard => duplicate(io::stdout()).and_then(|file| file.metadata()),
            Place::Path(path) => fs::metadata(path),
        };
        let identity = |metadata: &fs::Metadata| (metadata.dev(), metadata.ino());
        if self.metadata.is_file() && other.is_ok_and(|other| identity(&other) == identity(&self.metadata)) {
            let output = output.name("output");
            return Err(BadInput::new(format!(
                "{output} is the same file as the input, {self}; write to another file"
            )));
        }
        Ok(())
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place.name("input"))
    }
}

impl Place {
    /// Opens this as the output, emptying a file that exists.
    pub fn create(&self) -> Result<File, BadInput> {
        let file = match self {
            Place::Standard => duplicate(io::stdout()),
            Place::Path(path) => File::create(path),
        };
        file.map_err(|error| BadInput::new(format!("cannot write {}: {error}", self.name("output"))))
    }

    pub fn is_terminal_output(&self) -> bool {
        *self == Place::Standard && io::stdout().is_terminal()
    }

    /// Whether writing here writes to standard output, as `/dev/stdout` does.
    pub fn is_standard_output(&self) -> bool {
        match self {
            Place::Standard => true,
            Place::Path(path) => ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].map(Path::new).contains(&&**path),
        }
    }

    fn name(&self, stream: &str) -> String {
        match self {
            Place::Standard => format!("standard {stream}"),
            Place::Path(path) => path.display().to_string(),
        }
    }
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}
