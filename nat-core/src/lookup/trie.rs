//! The table for many ranges: a trie that takes 16 bits at its root, then 4 bits at a time.
//!
//! A node is as large as a cache line, so 65,536 scattered host routes take 16 MiB at most. Every lookup takes as many
//! steps as the longest prefix needs: spare loads cost less than a mispredicted exit.

use std::fmt;
use std::hint::select_unpredictable;

use super::Rule;

const ROOT_BITS: u32 = 16;
const NODE_BITS: u32 = 4;
/// Marks a slot that holds the index of a node's first slot. Any other slot holds an index into `flips`.
const NODE: u32 = 1 << 31;

#[derive(Clone)]
pub(crate) struct Trie {
    /// The root, then the nodes.
    slots: Vec<u32>,
    /// The first is zero, for "no mapping".
    flips: Vec<u32>,
    /// The levels below the root.
    depth: u32,
}

impl Trie {
    /// The shortest prefix comes first in `rules`, so a rule only ever covers leaves.
    pub(super) fn new(rules: &[Rule]) -> Trie {
        let mut trie = Trie { slots: vec![0; 1 << ROOT_BITS], flips: vec![0], depth: 0 };
        for rule in rules {
            trie.insert(rule);
        }
        trie.slots.shrink_to_fit();
        trie
    }

    #[inline]
    pub(super) fn flip(&self, word: u32) -> u32 {
        let bits = u32::from_be(word);
        let mut slot = self.slots[(bits >> (32 - ROOT_BITS)) as usize];
        let mut rest = bits << ROOT_BITS;
        for _ in 0..self.depth {
            // A leaf's value is also a valid place in `slots`. What is loaded from there is thrown away.
            let child = self.slots[((slot & !NODE) + (rest >> (32 - NODE_BITS))) as usize];
            slot = select_unpredictable(slot & NODE != 0, child, slot);
            rest <<= NODE_BITS;
        }
        self.flips[slot as usize]
    }

    fn insert(&mut self, rule: &Rule) {
        let (bits, length) = (rule.from.network().to_bits(), u32::from(rule.from.prefix_len()));
        let (mut place, mut taken) = ((bits >> (32 - ROOT_BITS)) as usize, ROOT_BITS);
        while taken < length {
            let slot = self.slots[place];
            if slot & NODE == 0 {
                self.slots[place] = NODE | self.slots.len() as u32;
                self.slots.extend([slot; 1 << NODE_BITS]);
            }
            place = ((self.slots[place] & !NODE) + (bits << taken >> (32 - NODE_BITS))) as usize;
            taken += NODE_BITS;
        }
        self.slots[place..][..1 << (taken - length)].fill(self.flips.len() as u32);
        self.flips.push(rule.flip());
        self.depth = self.depth.max((taken - ROOT_BITS) / NODE_BITS);
    }
}

impl fmt::Debug for Trie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trie").field("ranges", &(self.flips.len() - 1)).finish_non_exhaustive()
    }
}
