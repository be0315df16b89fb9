//! The part of a stream that has been read and not yet dealt with.

use std::io::{ErrorKind, Read};

use super::StreamError;

/// Large enough that system calls do not count, and small enough to stay in the L2 cache.
const SIZE: usize = 256 << 10;

pub(super) struct Window<R> {
    input: R,
    buffer: Vec<u8>,
    filled: usize,
}

impl<R: Read> Window<R> {
    pub fn new(input: R) -> Self {
        Window { input, buffer: vec![0; SIZE], filled: 0 }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.filled]
    }

    /// Reads once, taking what a pipe has now. False at the end. A full window grows, so the caller sets the limit.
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

    pub fn discard(&mut self, count: usize) {
        if count > 0 {
            self.buffer.copy_within(count..self.filled, 0);
            self.filled -= count;
        }
    }
}
