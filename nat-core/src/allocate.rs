//! Gives the IPv4 ranges of one class their aliases, exactly as gardener/vpn2 does where nothing is pinned.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::address::span;
use crate::{Class, Mapping, Problem, ProblemKind, Subject};

/// A real range without host bits, and its pin.
pub(crate) type Wish = (Ipv4Net, Option<Ipv4Net>);

/// The mappings of `class`, ordered by alias.
pub(crate) fn allocate(class: Class, pool: Ipv4Net, wishes: &[Wish]) -> Result<Vec<Mapping>, Vec<Problem>> {
    let mut allocation = Allocation { class, pool, aliases: BTreeMap::new(), errors: Vec::new() };
    for &(real, pin) in wishes {
        if let Some(alias) = pin {
            allocation.pin(real, alias);
        }
    }
    let unpinned = wishes.iter().filter(|(real, pin)| pin.is_none() && !allocation.aliases.contains_key(real));
    let unpinned = unpinned.map(|&(real, _)| real).collect();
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

    /// Largest first, each at the lowest free aligned place. One pass over the gaps for each size.
    fn pack(&mut self, mut ranges: Vec<Ipv4Net>) {
        ranges.sort_by_key(Ipv4Net::prefix_len);
        let mut gaps = self.gaps();
        for equals in ranges.chunk_by(|a, b| a.prefix_len() == b.prefix_len()) {
            let length = equals[0].prefix_len();
            let size = 1u64 << (32 - length);
            let mut waiting = equals.iter().copied();
            let mut left = Vec::with_capacity(gaps.len() + 1);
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
                    left.push(gap);
                } else {
                    left.extend([gap.start..start, next..gap.end].into_iter().filter(|gap| !gap.is_empty()));
                }
            }
            if let Some(real) = waiting.next() {
                return self.does_not_fit(real);
            }
            gaps = left;
        }
    }

    /// The parts of the pool that no pin holds.
    fn gaps(&self) -> Vec<std::ops::Range<u64>> {
        let mut taken: Vec<_> = self.aliases.values().map(|&alias| span(alias)).collect();
        taken.sort_unstable_by_key(|span| span.start);
        let pool = span(self.pool);
        let mut gaps = Vec::new();
        let mut next = pool.start;
        for span in taken.into_iter().chain(std::iter::once(pool.end..pool.end)) {
            if next < span.start {
                gaps.push(next..span.start);
            }
            next = next.max(span.end);
        }
        gaps
    }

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
            // Nested seed ranges keep the same low bits, so the outer mapping already says all that the inner would.
            let implied = outer.real.network() | (mapping.alias.network() & outer.alias.hostmask());
            // That no longer holds if a range between the two is pinned elsewhere: it would be the longest match.
            let flip = |real: Ipv4Net, alias: Ipv4Net| real.network().to_bits() ^ alias.network().to_bits();
            let mut around = std::iter::successors(mapping.real.supernet(), Ipv4Net::supernet);
            let nearest = around.find_map(|real| Some(flip(real, *self.aliases.get(&real)?)));
            if implied != mapping.real.network() || nearest != Some(flip(mapping.real, mapping.alias)) {
                let cause = format!("it would share the alias {} with {}", mapping.alias, outer.real);
                self.refuse(mapping.real, cause, "pin one of them to a free alias, as REAL=ALIAS");
            }
        }
        if self.errors.is_empty() { Ok(mappings) } else { Err(self.errors) }
    }

    fn does_not_fit(&mut self, real: Ipv4Net) {
        let cause = format!("the class does not fit its pool {}", self.pool);
        self.refuse(real, cause, "give fewer or smaller ranges, or move the class to a larger pool");
    }

    fn refuse(&mut self, value: impl ToString, cause: String, remedy: &str) {
        self.errors.push(Problem::new(ProblemKind::Allocation, Subject::Ranges(self.class), value, cause, remedy));
    }
}
