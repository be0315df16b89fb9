//! Splits valid JSON into tokens with their positions. The YAML parser reads JSON too, but takes several times as long.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::node::Value;
use crate::location::Span;

pub enum Token<'a> {
    Open {
        is_map: bool,
    },
    Close,
    Scalar(Value<'a>),
    /// A string with half of a surrogate pair, which is no text.
    BadEscape,
}

/// `None` unless the text is JSON: one object or array, or several in a row, as `jq '.items[]'` prints them.
pub fn tokens(text: &str) -> Option<impl Iterator<Item = (Token<'_>, Span)>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let is_json = text.trim_start().starts_with(['{', '[']) && values.all(|value| value.is_ok());
    is_json.then_some(Tokens { text, offset: 0, line: 1, column: 1 })
}

struct Tokens<'a> {
    text: &'a str,
    offset: usize,
    line: u32,
    column: u32,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = (Token<'a>, Span);

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = self.text.as_bytes();
        loop {
            match *bytes.get(self.offset)? {
                b'\n' => (self.line, self.column) = (self.line + 1, 1),
                b' ' | b'\t' | b'\r' | b',' | b':' => self.column += 1,
                _ => break,
            }
            self.offset += 1;
        }
        let rest = &self.text[self.offset..];
        let (token, length) = match bytes[self.offset] {
            first @ (b'{' | b'[') => (Token::Open { is_map: first == b'{' }, 1),
            b'}' | b']' => (Token::Close, 1),
            b'"' => string(rest)?,
            _ => {
                let word = rest.split([' ', '\t', '\r', '\n', ',', '}', ']', '{', '[', '"']).next()?;
                (Token::Scalar(if word == "null" { Value::Null } else { Value::Text(word.into()) }), word.len())
            }
        };
        let span = Span { start: self.offset, end: self.offset + length, line: self.line, column: self.column };
        self.offset += length;
        self.column += rest[..length].chars().count() as u32;
        Some((token, span))
    }
}

/// The string at the start of `text`, and its length with the quotes.
fn string(text: &str) -> Option<(Token<'_>, usize)> {
    let end = 1 + memchr::memchr2(b'"', b'\\', &text.as_bytes()[1..])?;
    if text.as_bytes()[end] == b'"' {
        return Some((Token::Scalar(Value::Text(text[1..end].into())), end + 1));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    Some(match strings.next()? {
        Ok(unescaped) => (Token::Scalar(Value::Text(Cow::Owned(unescaped))), strings.byte_offset()),
        Err(_) => (Token::BadEscape, 1),
    })
}
