//! Helpers for messages: escaping other people's text, shortening lists, and writing times.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::{Duration, SystemTime};

/// Makes text that a user, a peer or the kernel chose safe for a terminal, a log line or a label.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if needs_escape(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// Escapes the text, and cuts it to this many bytes.
pub fn shortened(text: &str, max_bytes: usize) -> String {
    let mut text = escape(text).into_owned();
    if text.len() > max_bytes {
        text.replace_range(text.floor_char_boundary(max_bytes - "...".len()).., "...");
    }
    text
}

/// Tells texts apart, the same way in every release. It is no protection against forgery.
pub fn digest(text: &str) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(text.as_bytes());
    crc.sum()
}

/// The first few items, and how many more there are.
pub fn few(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(4).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A time in seconds since 1970, as in "1m 5s ago".
pub fn ago(time: f64) -> String {
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() - time;
    format!("{} ago", humantime::format_duration(Duration::from_secs(seconds as u64)))
}

/// The same time as in "2026-01-31T12:00:00Z".
pub fn timestamp(time: f64) -> impl Display {
    // An agent's answer is not trusted, and a time after the year 9999 cannot be written.
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs((time as u32).into()))
}

/// Whether a terminal would act on the character, or hide it, instead of showing it.
pub fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
