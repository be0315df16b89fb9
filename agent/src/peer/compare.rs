//! Compares the mappings of two ends.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;
use nat_core::{Plan, PlanId, Side};

use super::wire::{MAX_CONFLICTS, Pair};
use crate::status::Conflict;

/// Past this many conflicts, whole mappings are refused. So the seed end's own plan bounds the list.
const MAX_EXACT_REFUSALS: usize = 1024;

/// As much of a plan as the two ends must agree on.
#[derive(Clone, Debug)]
pub struct Outline {
    pub id: PlanId,
    pub translates: bool,
    /// In the order of their aliases, which are disjoint.
    pub pairs: Arc<[Pair]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Comparison {
    pub mismatch: bool,
    /// The first few.
    pub conflicts: Vec<Conflict>,
    pub conflict_count: usize,
    /// The shoot's aliases that are not safe to dial.
    pub unsafe_aliases: Vec<Ipv4Net>,
    /// How many mappings only the seed end has, and only the shoot end.
    pub one_sided: (usize, usize),
}

impl Outline {
    pub fn new(plan: &Plan) -> Self {
        let mut pairs: Vec<_> = plan.mappings().iter().map(|m| Pair { alias: m.alias, real: m.real }).collect();
        pairs.sort_unstable();
        Outline { id: plan.id(), translates: plan.translates(), pairs: pairs.into() }
    }
}

/// Compares the seed end's plan, of which `ours` is the outline, with a shoot end's.
pub fn compare(plan: &Plan, ours: &Outline, theirs: &Outline) -> Comparison {
    let shoot_pools = || plan.pools().filter(|(class, _)| class.side() == Side::Shoot).map(|(_, pool)| pool);
    if ours.translates != theirs.translates {
        let unsafe_aliases = shoot_pools().filter(|_| ours.translates).collect();
        return Comparison { mismatch: true, unsafe_aliases, ..Comparison::default() };
    }

    let (mut conflicts, mut whole) = (Vec::new(), Vec::new());
    let mut one_sided = (0, 0);
    for &seed in ours.pairs.iter() {
        one_sided.0 += usize::from(overlapping(&theirs.pairs, seed.alias).next().is_none());
        for shoot in overlapping(&theirs.pairs, seed.alias) {
            // Two prefixes that overlap are nested.
            let alias = if seed.alias.contains(&shoot.alias) { shoot.alias } else { seed.alias };
            let conflict = Conflict { alias, seed: meaning(seed, alias), shoot: meaning(shoot, alias) };
            if conflict.seed != conflict.shoot {
                conflicts.push(conflict);
                whole.push(seed.alias);
            }
        }
    }
    one_sided.1 = theirs.pairs.iter().filter(|pair| overlapping(&ours.pairs, pair.alias).next().is_none()).count();

    let conflict_count = conflicts.len();
    let mut unsafe_aliases =
        if conflict_count > MAX_EXACT_REFUSALS { whole } else { conflicts.iter().map(|c| c.alias).collect() };
    unsafe_aliases.dedup();
    unsafe_aliases.retain(|alias| shoot_pools().any(|pool| pool.contains(alias)));
    let conflicts = conflicts[..conflict_count.min(MAX_CONFLICTS)].to_vec();
    Comparison { mismatch: conflict_count > 0, conflicts, conflict_count, unsafe_aliases, one_sided }
}

fn overlapping(pairs: &[Pair], alias: Ipv4Net) -> impl Iterator<Item = Pair> + '_ {
    let first = pairs.partition_point(|pair| pair.alias.broadcast() < alias.network());
    pairs[first..].iter().copied().take_while(move |pair| pair.alias.network() <= alias.broadcast())
}

/// The real addresses that a part of the pair's alias stands for.
fn meaning(pair: Pair, part: Ipv4Net) -> Ipv4Net {
    let flipped = pair.alias.network().to_bits() ^ pair.real.network().to_bits();
    Ipv4Net::new_assert(Ipv4Addr::from_bits(part.network().to_bits() ^ flipped), part.prefix_len())
}
