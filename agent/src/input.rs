//! Reads the files that users give, however their editor saved them.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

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
    // `decode` follows a byte order mark. UTF-16 without one shows in the zero byte of its first character, as in
    // YAML 1.2, section 5.2.
    let unmarked = match bytes[..] {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (decoded, encoding, is_malformed) = unmarked.decode(&bytes);
    if is_malformed && encoding == UTF_8 {
        let valid = &bytes[..Encoding::utf8_valid_up_to(&bytes)];
        return Err(ReadError::NotUtf8(memchr::memchr_iter(b'\n', valid).count() + 1));
    }
    if is_malformed {
        return Err(ReadError::NotUtf16);
    }
    let mut text = match decoded {
        Cow::Owned(text) => text,
        // The bytes were UTF-8 already. A copy would double the memory that a large manifest takes.
        Cow::Borrowed(_) => String::from_utf8(bytes).expect("`decode` accepted these bytes as UTF-8"),
    };
    // A tool that adds a byte order mark without looking for one leaves several.
    let marks = text.len() - text.trim_start_matches('\u{feff}').len();
    text.drain(..marks);
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String, ReadError> {
        read_text(bytes, 100)
    }

    #[test]
    fn utf8_and_utf16_open_with_any_number_of_byte_order_marks() {
        const TEXT: &str = "side: seed # größer 🌱\n";
        for marks in 0..=3 {
            let text = "\u{feff}".repeat(marks) + TEXT;
            let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
            for bytes in [text.as_bytes(), &utf16(u16::to_le_bytes), &utf16(u16::to_be_bytes)] {
                assert_eq!(read(bytes).unwrap(), TEXT, "{bytes:?}");
            }
        }
    }

    #[test]
    fn malformed_or_oversized_input_is_refused() {
        assert!(matches!(read(b"\xef\xbb\xbfa\nb\ncaf\xe9\n"), Err(ReadError::NotUtf8(3))));
        assert!(matches!(read(b"\xff\xfea\0b"), Err(ReadError::NotUtf16)), "half a code unit");
        assert!(matches!(read(b"a\0\0\xd8b\0"), Err(ReadError::NotUtf16)), "half a surrogate pair");
        assert!(read(&[b'a'; 100]).is_ok());
        assert!(matches!(read(&[b'a'; 101]), Err(ReadError::TooLarge(100))));
    }
}
