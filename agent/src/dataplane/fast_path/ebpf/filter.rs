//! One bit for each group of keys, which is set while the group has an entry. The bits fit the processor's cache, so they
//! spare most packets that have no entry the slow lookup.

use std::collections::BTreeMap;

use aya::maps::{Array, MapData, MapError};

/// The program hashes each key to one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group(pub u16);

pub struct Filter {
    words: Array<MapData, u64>,
    /// How many entries each group has, if any.
    entries: BTreeMap<Group, u32>,
}

impl Filter {
    pub fn new(words: Array<MapData, u64>) -> Self {
        Filter { words, entries: BTreeMap::new() }
    }

    /// Call this before the entry exists, so that no packet misses it.
    pub fn add(&mut self, group: Group) -> Result<(), MapError> {
        self.write(group, true)?;
        *self.entries.entry(group).or_default() += 1;
        Ok(())
    }

    pub fn remove(&mut self, group: Group) {
        match self.entries.remove(&group) {
            Some(count @ 2..) => _ = self.entries.insert(group, count - 1),
            // A bit that stays set only costs lookups.
            _ => _ = self.write(group, false),
        }
    }

    fn write(&mut self, Group(number): Group, is_set: bool) -> Result<(), MapError> {
        let (index, bit) = (u32::from(number) / u64::BITS, u32::from(number) % u64::BITS);
        let others = self.words.get(&index, 0)? & !(1 << bit);
        self.words.set(index, others | u64::from(is_set) << bit, 0)
    }
}
