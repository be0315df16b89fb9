//! Reads the files that users give, however their editor saved them.

use std::io::Read;

/// The user's input is at fault, so the exit status is 2. Each line is one fault.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct BadInput(pub Vec<String>);

impl BadInput {
    pub fn new(fault: impl Into<String>) -> Self {
        BadInput(vec![fault.into()])
    }
}

/// Why a file could not be read as text.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("line {0} is not UTF-8 text; save the file as UTF-8")]
    NotUtf8(usize),
    #[error("it starts as UTF-16 but is not valid UTF-16; save the file as UTF-8")]
    NotUtf16,
}

/// Reads at most `limit` bytes of UTF-8 or UTF-16, with or without a byte order mark.
pub fn read_text(reader: impl Read, limit: u64) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    reader.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(ReadError::TooLarge(limit));
    }
    // Without a mark, YAML 1.2 (section 5.2) tells the encoding by the zero byte of the first character.
    let mut text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            ReadError::NotUtf8(memchr::memchr_iter(b'\n', valid).count() + 1)
        })?,
    };
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, ReadError> {
    let (pairs, []) = bytes.as_chunks() else {
        return Err(ReadError::NotUtf16);
    };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().map_err(|_| ReadError::NotUtf16)
}
