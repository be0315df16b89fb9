//! What a table is built from, and the conversions between addresses and words.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// Addresses in `from` are translated to `to`, which has the same size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    pub from: Ipv4Net,
    pub to: Ipv4Net,
}

impl Rule {
    pub(super) fn delta(&self) -> u32 {
        word(self.from.network()) ^ word(self.to.network())
    }
}

#[inline]
pub(super) fn word(address: Ipv4Addr) -> u32 {
    u32::from_ne_bytes(address.octets())
}

#[inline]
pub(super) fn address(word: u32) -> Ipv4Addr {
    word.to_ne_bytes().into()
}

/// Translates a batch in a plain loop. `delta` looks up one word.
#[inline(always)]
pub(super) fn one_by_one(input: &[Ipv4Addr], output: &mut [Ipv4Addr], delta: impl Fn(u32) -> u32) {
    for (&from, to) in input.iter().zip(output) {
        *to = address(word(from) ^ delta(word(from)));
    }
}
