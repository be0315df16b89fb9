//! Reading a stream in pieces, and writing it out again.

use std::io::{self, ErrorKind, Read, Write};

/// Large enough that system calls cost little, and small enough to stay in the L2 cache.
const SIZE: usize = 256 << 10;

/// Whether reading or writing failed.
#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error("cannot read the input")]
    Read(#[source] io::Error),
    #[error("cannot write the output")]
    Write(#[source] io::Error),
}

/// The bytes that have been read and not yet discarded. Unlike a `BufReader`, it lets the caller change them in place,
/// and can read more while it still holds the start of a record.
pub(super) struct ReadBuffer<R> {
    input: R,
    buffer: Vec<u8>,
    filled: usize,
}

impl<R: Read> ReadBuffer<R> {
    pub fn new(input: R) -> Self {
        ReadBuffer { input, buffer: vec![0; SIZE], filled: 0 }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.filled]
    }

    /// Reads once, so it does not wait for more than a pipe has now. It returns false at the end of the input.
    ///
    /// A full buffer grows. To bound memory, the caller must limit how much it leaves undiscarded.
    pub fn fill(&mut self) -> Result<bool, StreamError> {
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled + SIZE, 0);
        }
        loop {
            match self.input.read(&mut self.buffer[self.filled..]) {
                Ok(count) => {
                    self.filled += count;
                    return Ok(count > 0);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(StreamError::Read(error)),
            }
        }
    }

    /// Drops the first `count` bytes.
    pub fn discard(&mut self, count: usize) {
        if count > 0 {
            self.buffer.copy_within(count..self.filled, 0);
            self.filled -= count;
        }
    }
}

pub(super) fn write_and_flush(output: &mut impl Write, bytes: &[u8]) -> Result<(), StreamError> {
    output.write_all(bytes).and_then(|()| output.flush()).map_err(StreamError::Write)
}
