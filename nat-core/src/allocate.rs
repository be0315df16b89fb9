//! Gives the IPv4 ranges of one class their aliases by the rules of gardener/vpn2, and honours pins.
//!
//! Ranges of equal size are placed in the order in which they are passed.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::address::span;
use crate::{Class, Mapping, Problem, ProblemKind, Subject};

/// A range that needs an alias. Neither field has host bits set.
#[derive(Clone, Copy)]
pub(crate) struct RequestedRange {
    pub real: Ipv4Net,
    /// The alias that it must get, if the user chose one.
    pub pin: Option<Ipv4Net>,
}

/// The mappings of `class`, ordered by alias.
pub(crate) fn allocate(class: Class, pool: Ipv4Net, ranges: &[RequestedRange]) -> Result<Vec<Mapping>, Vec<Problem>> {
    let mut allocation = Allocation { class, pool, aliases: BTreeMap::new(), errors: Vec::new() };
    for &RequestedRange { real, pin } in ranges {
        if let Some(alias) = pin {
            allocation.pin(real, alias);
        }
    }
    // A range that is listed both with and without a pin uses the pin.
    let unpinned =
        ranges.iter().map(|range| range.real).filter(|real| !allocation.aliases.contains_key(real)).collect();
    match class {
        Class::SeedPods => allocation.keep_low_bits(unpinned),
        _ => allocation.pack(unpinned),
    }
    allocation.finish()
}

struct Allocation {
    class: Class,
    pool: Ipv4Net,
    /// From real range to alias range.
    aliases: BTreeMap<Ipv4Net, Ipv4Net>,
    errors: Vec<Problem>,
}

impl Allocation {
    fn pin(&mut self, real: Ipv4Net, alias: Ipv4Net) {
        let value = format_args!("{real}={alias}");
        if !self.pool.contains(&alias) {
            let cause = format!("the alias is outside the pool {}", self.pool);
            self.refuse(value, cause, "pin an alias inside the pool, or move the pool");
        } else if let Some(other) = self.aliases.insert(real, alias).filter(|&other| other != alias) {
            self.refuse(value, format!("the range is also pinned to {other}"), "keep one of the pins");
        }
    }

    /// Gives each range the alias that has the pool's prefix and the range's own remaining bits.
    fn keep_low_bits(&mut self, ranges: Vec<Ipv4Net>) {
        for real in ranges {
            if real.prefix_len() < self.pool.prefix_len() {
                self.does_not_fit(real);
                continue;
            }
            let network = self.pool.network() | (real.network() & self.pool.hostmask());
            self.aliases.insert(real, Ipv4Net::new_assert(network, real.prefix_len()));
        }
    }

    /// Places the largest ranges first, each at the lowest free address that is aligned to its size.
    ///
    /// All ranges of one size are placed in a single pass over the gaps.
    fn pack(&mut self, mut ranges: Vec<Ipv4Net>) {
        ranges.sort_by_key(Ipv4Net::prefix_len);
        let mut gaps = self.gaps();
        for same_size in ranges.chunk_by(|a, b| a.prefix_len() == b.prefix_len()) {
            let length = same_size[0].prefix_len();
            let size = 1u64 << (32 - length);
            let mut waiting = same_size.iter().copied();
            let mut remaining_gaps = Vec::with_capacity(gaps.len() + 1);
            for gap in gaps {
                let start = gap.start.next_multiple_of(size).min(gap.end);
                let mut next = start;
                while next + size <= gap.end
                    && let Some(real) = waiting.next()
                {
                    self.aliases.insert(real, Ipv4Net::new_assert(Ipv4Addr::from_bits(next as u32), length));
                    next += size;
                }
                if next == start {
                    remaining_gaps.push(gap);
                } else {
                    remaining_gaps.extend([gap.start..start, next..gap.end].into_iter().filter(|gap| !gap.is_empty()));
                }
            }
            if let Some(real) = waiting.next() {
                return self.does_not_fit(real);
            }
            gaps = remaining_gaps;
        }
    }

    /// The parts of the pool that no pinned alias takes.
    fn gaps(&self) -> Vec<std::ops::Range<u64>> {
        let mut taken: Vec<_> = self.aliases.values().map(|&alias| span(alias)).collect();
        taken.sort_unstable_by_key(|span| span.start);
        let pool = span(self.pool);
        let mut gaps = Vec::new();
        let mut next = pool.start;
        // The empty span at the pool's end closes the last gap.
        for span in taken.into_iter().chain(std::iter::once(pool.end..pool.end)) {
            if next < span.start {
                gaps.push(next..span.start);
            }
            next = next.max(span.end);
        }
        gaps
    }

    /// Sorts the mappings by alias, drops those that an enclosing one implies, and refuses all other overlaps.
    fn finish(mut self) -> Result<Vec<Mapping>, Vec<Problem>> {
        let class = self.class;
        let mut all: Vec<_> = self.aliases.iter().map(|(&real, &alias)| Mapping { class, real, alias }).collect();
        all.sort_unstable_by_key(|mapping| (mapping.alias.network(), mapping.alias.prefix_len(), mapping.real));
        let mut mappings: Vec<Mapping> = Vec::with_capacity(all.len());
        for mapping in all {
            let Some(outer) = mappings.last().filter(|outer| outer.alias.contains(&mapping.alias)) else {
                mappings.push(mapping);
                continue;
            };
            if !self.is_implied_by(mapping, *outer) {
                let cause = format!("it would share the alias {} with {}", mapping.alias, outer.real);
                self.refuse(mapping.real, cause, "pin one of them to a free alias, as REAL=ALIAS");
            }
        }
        if self.errors.is_empty() { Ok(mappings) } else { Err(self.errors) }
    }

    /// Whether `inner`, whose alias lies within that of `outer`, can be dropped without changing any translation.
    ///
    /// That is the usual case for nested seed ranges, because both keep their low bits.
    fn is_implied_by(&self, inner: Mapping, outer: Mapping) -> bool {
        let real_by_outer = outer.real.network() | (inner.alias.network() & outer.alias.hostmask());
        // Without `inner`, the nearest enclosing range becomes the longest match. It may be pinned to another place.
        let delta = |real: Ipv4Net, alias: Ipv4Net| real.network().to_bits() ^ alias.network().to_bits();
        let mut enclosing = std::iter::successors(inner.real.supernet(), Ipv4Net::supernet);
        let nearest_delta = enclosing.find_map(|real| self.aliases.get(&real).map(|&alias| delta(real, alias)));
        real_by_outer == inner.real.network() && nearest_delta == Some(delta(inner.real, inner.alias))
    }

    fn does_not_fit(&mut self, real: Ipv4Net) {
        let cause = format!("the class does not fit its pool {}", self.pool);
        self.refuse(real, cause, "give fewer or smaller ranges, or move the class to a larger pool");
    }

    fn refuse(&mut self, value: impl ToString, cause: String, remedy: &str) {
        self.errors.push(Problem::new(ProblemKind::Allocation, Subject::Ranges(self.class), value, cause, remedy));
    }
}
