//! Finds the ranges that share addresses.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Class;

/// A range without host bits, and its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClassRange {
    /// What the range is used for.
    pub class: Class,
    /// The addresses.
    pub cidr: IpNet,
}

/// A seed range and a shoot range that share addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Overlap {
    /// The seed's range.
    pub seed: ClassRange,
    /// The shoot's range.
    pub shoot: ClassRange,
}

impl fmt::Display for ClassRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.class, self.cidr)
    }
}

/// Whether two ranges share an address. Prefixes cannot overlap in part, so one must then contain the other.
pub(crate) fn overlaps(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// Every overlapping pair from different classes, in the order of [`Class`]. `ranges` must hold no duplicates.
///
/// This takes one pass in address order, with a stack of the ranges that enclose the current one.
pub(crate) fn across_classes(ranges: &[ClassRange]) -> Vec<(ClassRange, ClassRange)> {
    let mut sorted = ranges.to_vec();
    sorted.sort_unstable_by_key(|range| (range.cidr.network(), range.cidr.prefix_len()));
    let mut pairs = Vec::new();
    let mut enclosing: Vec<ClassRange> = Vec::new();
    for range in sorted {
        while enclosing.last().is_some_and(|outer| !outer.cidr.contains(&range.cidr)) {
            enclosing.pop();
        }
        let others = enclosing.iter().filter(|outer| outer.class != range.class);
        pairs.extend(others.map(|&outer| (outer.min(range), outer.max(range))));
        enclosing.push(range);
    }
    pairs.sort_unstable();
    pairs
}
