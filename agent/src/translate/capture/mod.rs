//! Replaces aliases with real addresses in pcap and pcapng streams.
//!
//! Packets are rewritten where they lie in the read buffer, so the output differs from the input only in addresses
//! and checksums.

mod errors;
mod format;
mod link;
mod summary;

use std::io::{Read, Write};

use nat_core::AddressPlan;

pub use errors::{Damage, Unreadable};
use format::CaptureFormat;
pub use summary::{Skipped, Summary};

use super::stream::{ReadBuffer, StreamError, write_and_flush};

/// A capture whose header has been read and accepted. Opening is a step of its own, so that the caller does not
/// create or empty the output file for an input that is no capture.
pub struct Capture<R> {
    buffer: ReadBuffer<R>,
    format: CaptureFormat,
    header_length: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Stream(#[from] StreamError),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

impl<R: Read> Capture<R> {
    pub fn open(input: R) -> Result<Self, OpenError> {
        let mut buffer = ReadBuffer::new(input);
        loop {
            let more = buffer.fill()?;
            match CaptureFormat::detect(buffer.bytes()) {
                Ok((format, header_length)) => return Ok(Capture { buffer, format, header_length }),
                Err(Unreadable::Header(Damage::Truncated)) if more => {}
                Err(_) if buffer.bytes().is_empty() => return Err(Unreadable::Empty.into()),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Writes every record before the end or the first [`Damage`]. `progress` is called after each write.
    pub fn rewrite(
        self,
        plan: &AddressPlan,
        mut output: impl Write,
        mut progress: impl FnMut(&Summary),
    ) -> Result<Summary, StreamError> {
        let Capture { mut buffer, mut format, header_length } = self;
        // How many bytes at the start of the buffer are ready to be written.
        let mut done = header_length;
        let mut summary = Summary::default();
        loop {
            let bytes = buffer.bytes();
            summary.damage = loop {
                let rest = &mut bytes[done..];
                match format.next(rest) {
                    Ok(Some(record)) => {
                        if let Some((link, frame)) = record.packet {
                            summary.count(link.rewrite(plan, &mut rest[frame]));
                        }
                        done += record.length;
                    }
                    Ok(None) => break None,
                    Err(damage) => break Some(damage),
                }
            };
            write_and_flush(&mut output, &bytes[..done])?;
            summary.bytes += done as u64;
            progress(&summary);
            buffer.discard(done);
            done = 0;

            if summary.damage.is_some() {
                return Ok(summary);
            }
            if !buffer.fill()? {
                summary.damage = (!buffer.bytes().is_empty()).then_some(Damage::Truncated);
                return Ok(summary);
            }
        }
    }
}
