//! The table for a few ranges: compares an address with all of them, without a branch.

use std::net::Ipv4Addr;

use super::rule::{Rule, one_by_one, word};

/// Holds up to `N` rules. An unused entry has a delta of zero, so it changes nothing.
#[derive(Clone, Debug)]
#[repr(align(16))]
pub(crate) struct Scan<const N: usize> {
    masks: [u32; N],
    networks: [u32; N],
    /// A nested range stores its own delta XOR that of the range around it. An address in the nested range matches
    /// both entries, so the outer delta cancels out. Thus the XOR of all matching entries is the delta of the longest
    /// prefix, in whatever order they are compared.
    deltas: [u32; N],
}

impl<const N: usize> Scan<N> {
    /// There must be at most `N` rules, for distinct ranges, sorted with the shortest prefix first.
    pub(super) fn new(rules: &[Rule]) -> Self {
        let mut scan = Scan { masks: [0; N], networks: [0; N], deltas: [0; N] };
        for (index, rule) in rules.iter().enumerate() {
            let network = word(rule.from.network());
            scan.deltas[index] = rule.delta() ^ scan.delta(network);
            scan.masks[index] = word(rule.from.netmask());
            scan.networks[index] = network;
        }
        scan
    }

    #[inline(always)]
    pub(super) fn delta(&self, word: u32) -> u32 {
        let mut delta = 0;
        for index in 0..N {
            // Negating a match (1) gives all ones, which keeps the entry. A miss (0) gives zero, which drops it.
            delta ^= self.deltas[index] & u32::from(word & self.masks[index] == self.networks[index]).wrapping_neg();
        }
        delta
    }

    /// Always inlined, so that it is vectorised with the instructions that its caller may use.
    #[inline(always)]
    pub(super) fn portable_batch(&self, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
        one_by_one(input, output, |word| self.delta(word));
    }
}
