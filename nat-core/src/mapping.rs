//! Real addresses, aliases, and the mappings between them.

use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::Class;

/// An address as its own network knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Real(pub Ipv4Addr);

/// An address as it appears inside the tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[repr(transparent)]
pub struct Alias(pub Ipv4Addr);

/// A real range and the alias range of the same size that stands for it. Host bits carry over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mapping {
    /// The class of the real range.
    pub class: Class,
    /// The range in its own network.
    pub real: Ipv4Net,
    /// The range inside the tunnel.
    pub alias: Ipv4Net,
}

/// A run of real addresses for which one mapping is the longest match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// The first address of the run.
    pub first: Real,
    /// The last address of the run.
    pub last: Real,
    /// The mapping that applies. Its range may be larger than the run.
    pub mapping: Mapping,
}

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

/// Cuts nested ranges into disjoint runs in address order. Of equal ranges, the lesser class wins.
pub(crate) fn flatten(mut mappings: Vec<Mapping>) -> Vec<Segment> {
    mappings.sort_unstable_by_key(|mapping| (mapping.real.network(), mapping.real.prefix_len(), mapping.class));
    mappings.dedup_by_key(|mapping| mapping.real);

    let mut segments = Vec::with_capacity(mappings.len());
    let mut next = 0;
    let mut emit_until = |end: u64, owner: Option<Mapping>| {
        if let Some(mapping) = owner.filter(|_| next < end) {
            let real = |bits: u64| Real(Ipv4Addr::from_bits(bits as u32));
            segments.push(Segment { first: real(next), last: real(end - 1), mapping });
        }
        next = end;
    };
    let mut enclosing: Vec<Mapping> = Vec::new();
    for mapping in mappings {
        while let Some(done) = enclosing.pop_if(|outer| !outer.real.contains(&mapping.real)) {
            emit_until(span(done.real).end, Some(done));
        }
        emit_until(span(mapping.real).start, enclosing.last().copied());
        enclosing.push(mapping);
    }
    while let Some(done) = enclosing.pop() {
        emit_until(span(done.real).end, Some(done));
    }
    segments
}
