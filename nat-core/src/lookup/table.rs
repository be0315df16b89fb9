//! Chooses the lookup structure that is fastest for the number of rules.

use std::net::Ipv4Addr;

use super::batch::scan_batch;
use super::rule::{Rule, address, one_by_one, word};
use super::scan::Scan;
use super::trie::Trie;

/// The variants are named after the most rules that they hold.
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

    /// The delta of the longest prefix that matches, or zero.
    #[inline(always)]
    pub fn delta(&self, word: u32) -> u32 {
        match self {
            Table::Four(scan) => scan.delta(word),
            Table::Eight(scan) => scan.delta(word),
            Table::Many(trie) => trie.delta(word),
        }
    }

    #[inline]
    pub fn get(&self, from: Ipv4Addr) -> Option<Ipv4Addr> {
        let delta = self.delta(word(from));
        (delta != 0).then_some(address(word(from) ^ delta))
    }

    /// An address with no mapping is copied.
    pub fn batch(&self, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
        match self {
            Table::Four(scan) => scan_batch(scan, input, output),
            Table::Eight(scan) => scan_batch(scan, input, output),
            Table::Many(trie) => one_by_one(input, output, |word| trie.delta(word)),
        }
    }
}
