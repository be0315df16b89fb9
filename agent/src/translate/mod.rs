//! Rewrites aliases in text and in packet captures.
//!
//! Both work as streams: memory is bounded, and what has been read is written before the next read can block.

pub mod capture;
pub mod files;
pub mod progress;
pub mod text;
mod window;

use std::io;

/// Which end of a stream failed.
#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error("cannot read the input")]
    Read(#[source] io::Error),
    #[error("cannot write the output")]
    Write(#[source] io::Error),
}

fn send(output: &mut impl io::Write, bytes: &[u8]) -> Result<(), StreamError> {
    output.write_all(bytes).and_then(|()| output.flush()).map_err(StreamError::Write)
}
