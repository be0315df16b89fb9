//! Cuts nested ranges into runs of addresses that do not overlap.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::mapping::SiteMapping;
use crate::address::{Real, span};

/// A run of one site's real addresses for which one mapping is the longest match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteSegment {
    /// The first address of the run.
    pub first: Real,
    /// The last address of the run.
    pub last: Real,
    /// The mapping that applies. Its range may be larger than the run.
    pub mapping: SiteMapping,
}

/// One site's real ranges, which may be nested, as disjoint runs in address order. Of equal ranges, the first wins.
///
/// Pass the mappings of one site only: `site` is not looked at. This builds no lookup table.
pub fn segments(mappings: &[SiteMapping]) -> Vec<SiteSegment> {
    longest_matches(mappings, |mapping| mapping.real, |first, last, mapping| SiteSegment { first, last, mapping })
}

/// Calls `segment` with the first address, the last address and the winning mapping of each run, in address order.
pub(crate) fn longest_matches<M: Copy, S>(
    mappings: &[M],
    real_range: impl Fn(&M) -> Ipv4Net,
    segment: impl Fn(Real, Real, M) -> S,
) -> Vec<S> {
    // In this order a range comes before the ranges inside it. The sort is stable, so the first of equal ranges stays.
    let mut sorted: Vec<_> = mappings.iter().map(|mapping| (real_range(mapping).trunc(), *mapping)).collect();
    sorted.sort_by_key(|(range, _)| (range.network(), range.prefix_len()));
    sorted.dedup_by_key(|(range, _)| *range);

    let real = |bits: u64| Real(Ipv4Addr::from_bits(bits as u32));
    let mut segments = Vec::with_capacity(sorted.len());
    let mut position = 0;
    // Gives the addresses from `position` up to `end` to `owner`, or skips them if they have none.
    let mut advance_to = |end: u64, owner: Option<M>| {
        if let Some(mapping) = owner
            && position < end
        {
            segments.push(segment(real(position), real(end - 1), mapping));
        }
        position = end;
    };
    // The ranges that contain `position`, the innermost last.
    let mut enclosing: Vec<(Ipv4Net, M)> = Vec::new();
    for (range, mapping) in sorted {
        while let Some((ended, owner)) = enclosing.pop_if(|(outer, _)| !outer.contains(&range)) {
            advance_to(span(ended).end, Some(owner));
        }
        advance_to(span(range).start, enclosing.last().map(|&(_, owner)| owner));
        enclosing.push((range, mapping));
    }
    while let Some((ended, owner)) = enclosing.pop() {
        advance_to(span(ended).end, Some(owner));
    }
    segments
}
