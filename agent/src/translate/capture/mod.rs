//! Replaces aliases with real addresses in pcap and pcapng streams.
//!
//! Packets are rewritten where they lie in the read buffer, so the output differs from the input only in addresses
//! and checksums.

mod format;
mod link;
mod summary;

use std::io::{Read, Write};

use nat_core::Translator;

use format::Format;
pub use format::{Damage, Unreadable};
pub use summary::{Skipped, Summary};

use super::window::Window;
use super::{StreamError, send};

/// A capture whose header has been read and accepted. Only then is there a reason to create the output.
pub struct Capture<R> {
    window: Window<R>,
    format: Format,
    header: usize,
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
        let mut window = Window::new(input);
        loop {
            let more = window.fill()?;
            match Format::detect(window.bytes()) {
                Ok((format, header)) => return Ok(Capture { window, format, header }),
                Err(Unreadable::Header(Damage::Truncated)) if more => {}
                Err(_) if window.bytes().is_empty() => return Err(Unreadable::Empty.into()),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Writes every record before the end or the first [`Damage`]. `progress` is called after each write.
    pub fn rewrite(
        self,
        translator: &Translator,
        mut output: impl Write,
        mut progress: impl FnMut(&Summary),
    ) -> Result<Summary, StreamError> {
        let Capture { mut window, mut format, header: mut done } = self;
        let mut summary = Summary::default();
        loop {
            let bytes = window.bytes();
            summary.damage = loop {
                let rest = &mut bytes[done..];
                match format.next(rest) {
                    Ok(Some(record)) => {
                        if let Some((link, frame)) = record.packet {
                            summary.count(link.rewrite(translator, &mut rest[frame]));
                        }
                        done += record.length;
                    }
                    end => break end.err(),
                }
            };
            send(&mut output, &bytes[..done])?;
            summary.bytes += done as u64;
            progress(&summary);
            window.discard(std::mem::take(&mut done));

            if summary.damage.is_some() {
                return Ok(summary);
            }
            if !window.fill()? {
                summary.damage = (!window.bytes().is_empty()).then_some(Damage::Truncated);
                return Ok(summary);
            }
        }
    }
}
