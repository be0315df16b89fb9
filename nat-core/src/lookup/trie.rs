//! The table for many ranges: a trie that takes 16 bits at its root, then 4 bits at a time.
//!
//! A node is as large as a cache line, so 65,536 scattered host routes take 16 MiB at most. Every lookup takes as many
//! steps as the table's longest prefix needs, even after it has reached a leaf. The extra loads cost less than a branch
//! that leaves the loop early, which the CPU would often mispredict.

use std::fmt;
use std::hint::select_unpredictable;

use super::rule::Rule;

const ROOT_BITS: u32 = 16;
const NODE_BITS: u32 = 4;
/// Marks a slot that holds the index of a node's first slot. Any other slot holds an index into `deltas`.
const NODE: u32 = 1 << 31;

#[derive(Clone)]
pub(crate) struct Trie {
    /// The root's slots, followed by those of each node.
    slots: Vec<u32>,
    /// The first is zero, for "no mapping".
    deltas: Vec<u32>,
    /// The number of levels below the root.
    depth: u32,
}

impl Trie {
    /// `rules` must be sorted with the shortest prefix first. Then an insertion only overwrites leaves, never a node.
    pub(super) fn new(rules: &[Rule]) -> Trie {
        let mut trie = Trie { slots: vec![0; 1 << ROOT_BITS], deltas: vec![0], depth: 0 };
        for rule in rules {
            trie.insert(rule);
        }
        trie.slots.shrink_to_fit();
        trie
    }

    #[inline]
    pub(super) fn delta(&self, word: u32) -> u32 {
        let bits = u32::from_be(word);
        let mut slot = self.slots[(bits >> (32 - ROOT_BITS)) as usize];
        let mut rest = bits << ROOT_BITS;
        for _ in 0..self.depth {
            // If `slot` is a leaf, this load is meaningless but within bounds, and the next line discards it.
            let child = self.slots[((slot & !NODE) + (rest >> (32 - NODE_BITS))) as usize];
            slot = select_unpredictable(slot & NODE != 0, child, slot);
            rest <<= NODE_BITS;
        }
        self.deltas[slot as usize]
    }

    fn insert(&mut self, rule: &Rule) {
        let (bits, length) = (rule.from.network().to_bits(), u32::from(rule.from.prefix_len()));
        let (mut index, mut consumed) = ((bits >> (32 - ROOT_BITS)) as usize, ROOT_BITS);
        while consumed < length {
            let slot = self.slots[index];
            if slot & NODE == 0 {
                // Turn the leaf into a node whose slots all inherit the leaf's value.
                self.slots[index] = NODE | self.slots.len() as u32;
                self.slots.extend([slot; 1 << NODE_BITS]);
            }
            let node = self.slots[index] & !NODE;
            let next_bits = (bits << consumed) >> (32 - NODE_BITS);
            index = (node + next_bits) as usize;
            consumed += NODE_BITS;
        }
        // A prefix that ends between two levels covers several neighbouring slots.
        let covered = 1 << (consumed - length);
        self.slots[index..index + covered].fill(self.deltas.len() as u32);
        self.deltas.push(rule.delta());
        self.depth = self.depth.max((consumed - ROOT_BITS) / NODE_BITS);
    }
}

impl fmt::Debug for Trie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trie").field("ranges", &(self.deltas.len() - 1)).finish_non_exhaustive()
    }
}
