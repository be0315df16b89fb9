//! Matches network devices by name, so that a rule holds before its device exists.

use std::fmt;
use std::str::FromStr;

/// A device name, or with a trailing `*` the start of one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DevicePattern(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidDevice {
    #[error("a device name has 1 to 15 characters")]
    Length,
    #[error("not a device name; use letters, digits, - _ . and at most a * at the end")]
    Characters,
}

impl DevicePattern {
    pub fn loopback() -> Self {
        DevicePattern("lo".into())
    }

    /// The name without its `*`.
    pub fn stem(&self) -> &str {
        self.0.trim_end_matches('*')
    }

    pub fn is_wildcard(&self) -> bool {
        self.0.ends_with('*')
    }

    pub fn matches(&self, name: &str) -> bool {
        if self.is_wildcard() { name.starts_with(self.stem()) } else { name == self.0 }
    }
}

impl FromStr for DevicePattern {
    type Err = InvalidDevice;

    fn from_str(text: &str) -> Result<Self, InvalidDevice> {
        let stem = text.strip_suffix('*').unwrap_or(text);
        if !(1..nix::libc::IFNAMSIZ).contains(&stem.len()) {
            Err(InvalidDevice::Length)
        } else if !stem.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            Err(InvalidDevice::Characters)
        } else {
            Ok(DevicePattern(text.into()))
        }
    }
}

impl fmt::Display for DevicePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
