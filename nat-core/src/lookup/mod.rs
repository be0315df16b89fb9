//! Longest-prefix lookup in one direction.
//!
//! A translation is an XOR with the bits in which the two networks differ: the *flip*. No real range touches a pool,
//! so a flip is never zero, and zero can stand for "no mapping". Addresses and flips are *words*: four octets in
//! memory order. Masks and XOR work in any byte order, so nothing is swapped.

mod scan;
mod trie;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use scan::Scan;
use trie::Trie;

/// Addresses in `from` move to `to`, which has the same size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    pub from: Ipv4Net,
    pub to: Ipv4Net,
}

#[derive(Clone, Debug)]
#[repr(u8)]
pub(crate) enum Table {
    Four(Scan<4>),
    Eight(Scan<8>),
    Many(Trie),
}

impl Table {
    /// Of two rules for the same range, the first wins.
    pub fn new(mut rules: Vec<Rule>) -> Table {
        rules.sort_by_key(|rule| (rule.from.prefix_len(), rule.from.network()));
        rules.dedup_by_key(|rule| rule.from);
        match rules.len() {
            0..=4 => Table::Four(Scan::new(&rules)),
            5..=8 => Table::Eight(Scan::new(&rules)),
            _ => Table::Many(Trie::new(&rules)),
        }
    }

    #[inline(always)]
    pub fn flip(&self, word: u32) -> u32 {
        match self {
            Table::Four(scan) => scan.flip(word),
            Table::Eight(scan) => scan.flip(word),
            Table::Many(trie) => trie.flip(word),
        }
    }

    #[inline]
    pub fn get(&self, from: Ipv4Addr) -> Option<Ipv4Addr> {
        let flip = self.flip(word(from));
        (flip != 0).then_some(address(word(from) ^ flip))
    }

    pub fn batch(&self, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
        match self {
            Table::Four(scan) => scan.batch(input, output),
            Table::Eight(scan) => scan.batch(input, output),
            Table::Many(trie) => one_by_one(input, output, |word| trie.flip(word)),
        }
    }
}

impl Rule {
    fn flip(&self) -> u32 {
        word(self.from.network()) ^ word(self.to.network())
    }
}

#[inline]
fn word(address: Ipv4Addr) -> u32 {
    u32::from_ne_bytes(address.octets())
}

#[inline]
fn address(word: u32) -> Ipv4Addr {
    word.to_ne_bytes().into()
}

#[inline]
fn one_by_one(input: &[Ipv4Addr], output: &mut [Ipv4Addr], flip: impl Fn(u32) -> u32) {
    for (&from, to) in input.iter().zip(output) {
        *to = address(word(from) ^ flip(word(from)));
    }
}
