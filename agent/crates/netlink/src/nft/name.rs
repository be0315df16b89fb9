//! The names of nftables objects. Each kind has a type of its own, so a set's name cannot stand for a chain's.

use std::ffi::{CStr, CString};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// The kernel's limit, without the NUL.
const MAX_BYTES: usize = 255;

/// The name would need quoting in nft's language, or the kernel would refuse it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is no nftables name; start with a letter, and use up to {MAX_BYTES} letters, digits, - _ and .")]
pub struct InvalidName(String);

fn validate(text: &str) -> Result<Arc<CStr>, InvalidName> {
    let is_valid = text.len() <= MAX_BYTES
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    match CString::new(text) {
        Ok(name) if is_valid => Ok(name.into()),
        _ => Err(InvalidName(text.into())),
    }
}

/// A table's family and name. It is parsed from the name of an `inet` table, and prints as in "inet filter".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    family: Family,
    name: Arc<CStr>,
}

/// Which packets a table sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    /// IPv4 and IPv6.
    Inet,
    Arp,
}

impl TableName {
    /// The table of this name in the `arp` family.
    pub fn for_arp(self) -> Self {
        TableName { family: Family::Arp, ..self }
    }

    /// Whether a message or an event is about this table.
    pub fn is(&self, family: u8, name: &CStr) -> bool {
        family == self.family_number() && name == &*self.name
    }

    pub(super) fn is_arp(&self) -> bool {
        self.family == Family::Arp
    }

    pub(super) fn family_number(&self) -> u8 {
        (if self.is_arp() { nix::libc::NFPROTO_ARP } else { nix::libc::NFPROTO_INET }) as u8
    }

    pub(super) fn as_c_str(&self) -> &CStr {
        &self.name
    }
}

impl FromStr for TableName {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        Ok(TableName { family: Family::Inet, name: validate(text)? })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.is_arp() { "arp" } else { "inet" }, self.name.to_string_lossy())
    }
}

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(Arc<CStr>);

        impl $name {
            pub fn as_c_str(&self) -> &CStr {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                validate(text).map($name)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0.to_string_lossy())
            }
        }
    )+};
}

names! {
    /// The name of a chain.
    ChainName;
    /// The name of a set or a map.
    SetName;
    /// The name of a counter.
    CounterName;
}

#[cfg(test)]
mod tests {
    use super::ChainName;

    #[test]
    fn a_name_never_needs_quoting() {
        for text in ["input", "office-1.lan_hosts", &"a".repeat(255)] {
            assert_eq!(text.parse::<ChainName>().unwrap().to_string(), text);
        }
        for text in ["", "1st", "two words", "a\0b", "a;flush ruleset", "a\"", "büro", &"a".repeat(256)] {
            assert!(text.parse::<ChainName>().is_err(), "{text:?}");
        }
    }
}
