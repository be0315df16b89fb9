//! Opens the input and the output of a rewrite, and makes sure that they are not the same file.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use crate::input::BadInput;

/// A path from the command line, where `-` is a standard stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamPath {
    Standard,
    Path(PathBuf),
}

/// An open input. The standard streams are used without std's buffers, which would split writes at each newline.
pub struct Input {
    pub file: File,
    path: StreamPath,
    metadata: fs::Metadata,
}

impl From<std::ffi::OsString> for StreamPath {
    fn from(argument: std::ffi::OsString) -> Self {
        if argument == "-" { StreamPath::Standard } else { StreamPath::Path(argument.into()) }
    }
}

impl Input {
    pub fn open(path: StreamPath) -> Result<Input, BadInput> {
        let fault = |error: io::Error| BadInput::new(format!("cannot read {}: {error}", path.name("input")));
        let file = match &path {
            StreamPath::Standard => duplicate(io::stdin()),
            StreamPath::Path(path) => File::open(path),
        };
        let file = file.map_err(fault)?;
        let metadata = file.metadata().map_err(fault)?;
        if metadata.is_dir() {
            return Err(fault(io::ErrorKind::IsADirectory.into()));
        }
        Ok(Input { file, path, metadata })
    }

    /// `None` for a pipe or a device.
    pub fn length(&self) -> Option<u64> {
        self.metadata.is_file().then_some(self.metadata.len())
    }

    /// Refuses an output that is this very file, by whatever name, link or redirection.
    pub fn ensure_differs_from(&self, output: &StreamPath) -> Result<(), BadInput> {
        // The crate same-file would open the output to identify it, which blocks on a named pipe.
        let other = match output {
            StreamPath::Standard => duplicate(io::stdout()).and_then(|file| file.metadata()),
            StreamPath::Path(path) => fs::metadata(path),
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
        f.write_str(&self.path.name("input"))
    }
}

impl StreamPath {
    /// Opens this as the output, emptying a file that exists.
    pub fn create(&self) -> Result<File, BadInput> {
        let file = match self {
            StreamPath::Standard => duplicate(io::stdout()),
            StreamPath::Path(path) => File::create(path),
        };
        file.map_err(|error| BadInput::new(format!("cannot write {}: {error}", self.name("output"))))
    }

    pub fn is_terminal_output(&self) -> bool {
        *self == StreamPath::Standard && io::stdout().is_terminal()
    }

    /// Whether writing here writes to standard output, as `/dev/stdout` does.
    pub fn is_standard_output(&self) -> bool {
        match self {
            StreamPath::Standard => true,
            StreamPath::Path(path) => {
                ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path == Path::new(name))
            }
        }
    }

    fn name(&self, stream: &str) -> String {
        match self {
            StreamPath::Standard => format!("standard {stream}"),
            StreamPath::Path(path) => path.display().to_string(),
        }
    }
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}
