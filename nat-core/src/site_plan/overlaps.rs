//! Finds one range that overlaps another, among many, in logarithmic time.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::IpNet;

/// Ranges without host bits, each with an owner that no other one has.
pub(super) struct OverlapIndex<T> {
    /// In address order, and a range comes before those inside it.
    ranges: Vec<(IpNet, T)>,
    /// For each position, the range up to there that ends last.
    furthest: Vec<usize>,
}

impl<T: Copy + Ord> OverlapIndex<T> {
    pub fn new(ranges: impl IntoIterator<Item = (IpNet, T)>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_by_cached_key(|&(range, owner)| order(range, owner));
        let ends = ranges.iter().enumerate().map(|(position, (range, _))| (range.broadcast(), Reverse(position)));
        let furthest = ends.scan(None, |best, end| {
            *best = Some(end).max(*best);
            best.map(|(_, Reverse(position))| position)
        });
        OverlapIndex { furthest: furthest.collect(), ranges }
    }

    /// A range that overlaps `range`. If `range` itself is in the index under `owner`, that entry does not count.
    pub fn other(&self, range: IpNet, owner: T) -> Option<(IpNet, T)> {
        let key = order(range, owner);
        let position = self.ranges.partition_point(|&(range, owner)| order(range, owner) < key);
        let is_indexed = self.ranges.get(position) == Some(&(range, owner));
        let before = position.checked_sub(1).map(|previous| self.ranges[self.furthest[previous]]);
        let after = self.ranges.get(position + usize::from(is_indexed)).copied();
        [before, after].into_iter().flatten().find(|&(other, _)| crate::overlap::overlaps(range, other))
    }
}

/// The range's own address serves as its first, since it has no host bits.
fn order<T>(range: IpNet, owner: T) -> (IpAddr, u8, T) {
    (range.addr(), range.prefix_len(), owner)
}
