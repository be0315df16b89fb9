//! Real addresses and aliases. They are different types, so that one cannot be passed for the other.

use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

/// An address as its own network knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Real(pub Ipv4Addr);

/// An address as it appears inside the tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Alias(pub Ipv4Addr);

impl fmt::Display for Real {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Alias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The half-open interval that a prefix covers. 64 bits, so that the end cannot overflow.
pub(crate) fn span(net: Ipv4Net) -> std::ops::Range<u64> {
    u64::from(net.network().to_bits())..u64::from(net.broadcast().to_bits()) + 1
}
