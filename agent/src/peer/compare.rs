//! Compares the mappings of two ends.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;
use nat_core::{PlanId, SiteId};

use super::wire::{Conflict, MAX_CONFLICTS, Pair};
use crate::intent::{Intent, Site};
use crate::status;

/// With more conflicts than this, whole mappings are refused and not their conflicting parts. The length of the list
/// then depends on this end's plan, and not on what the peer sends.
const MAX_EXACT_REFUSALS: usize = 1024;

/// As much of a plan as two ends must agree on.
#[derive(Clone, Debug)]
pub(super) struct PlanSummary {
    pub id: PlanId,
    pub translates: bool,
    /// In the order of their aliases, which are disjoint.
    pub pairs: Arc<[Pair]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Comparison {
    pub mismatch: bool,
    /// The first few.
    pub conflicts: Vec<Conflict>,
    pub conflict_count: usize,
    /// The callee's aliases that are not safe to dial.
    pub unsafe_aliases: Vec<Ipv4Net>,
    /// How many mappings only the caller has.
    pub only_ours: usize,
    /// How many only the callee has.
    pub only_theirs: usize,
}

impl PlanSummary {
    /// The mappings of this site and of `peer`. Those of other sites are none of that peer's business.
    pub fn new(intent: &Intent, peer: SiteId) -> Self {
        let mappings = intent.local().mappings().chain(intent.site(peer).mappings());
        let mut pairs: Vec<_> = mappings.map(|mapping| Pair { alias: mapping.alias, real: mapping.real }).collect();
        pairs.sort_unstable();
        PlanSummary { id: intent.plan_id, translates: intent.translates, pairs: pairs.into() }
    }
}

/// Compares the caller's plan with that of an agent at the site `callee`.
pub(super) fn compare(callee: &Site, ours: &PlanSummary, theirs: &PlanSummary) -> Comparison {
    if ours.translates != theirs.translates {
        let unsafe_aliases = callee.pools().filter(|_| ours.translates).collect();
        return Comparison { mismatch: true, unsafe_aliases, ..Comparison::default() };
    }

    let mut conflicts = Vec::new();
    let mut conflicting_mappings = Vec::new();
    for &our in ours.pairs.iter() {
        for their in overlapping(&theirs.pairs, our.alias) {
            // Two prefixes that overlap are nested, so they share the smaller one.
            let alias = if our.alias.contains(&their.alias) { their.alias } else { our.alias };
            let conflict = Conflict { alias, at_caller: real_part(our, alias), at_callee: real_part(their, alias) };
            if conflict.at_caller != conflict.at_callee {
                conflicts.push(conflict);
                conflicting_mappings.push(our.alias);
            }
        }
    }

    let conflict_count = conflicts.len();
    let mut unsafe_aliases = match conflict_count > MAX_EXACT_REFUSALS {
        true => conflicting_mappings,
        false => conflicts.iter().map(|conflict| conflict.alias).collect(),
    };
    unsafe_aliases.dedup();
    // A callee can get only its own aliases refused.
    unsafe_aliases.retain(|alias| callee.pools().any(|pool| pool.contains(alias)));
    Comparison {
        mismatch: conflict_count > 0,
        conflicts: conflicts[..conflict_count.min(MAX_CONFLICTS)].into(),
        conflict_count,
        unsafe_aliases,
        only_ours: count_unmatched(&ours.pairs, &theirs.pairs),
        only_theirs: count_unmatched(&theirs.pairs, &ours.pairs),
    }
}

pub(super) fn conflict_report(&Conflict { alias, at_caller, at_callee }: &Conflict) -> status::Conflict {
    status::Conflict { alias, at_caller, at_callee }
}

/// How many of `pairs` share no alias with any of `others`.
fn count_unmatched(pairs: &[Pair], others: &[Pair]) -> usize {
    pairs.iter().filter(|pair| overlapping(others, pair.alias).next().is_none()).count()
}

fn overlapping(pairs: &[Pair], alias: Ipv4Net) -> impl Iterator<Item = Pair> + '_ {
    let first = pairs.partition_point(|pair| pair.alias.broadcast() < alias.network());
    pairs[first..].iter().copied().take_while(move |pair| pair.alias.network() <= alias.broadcast())
}

/// The real addresses that a part of the pair's alias stands for.
fn real_part(pair: Pair, part: Ipv4Net) -> Ipv4Net {
    let offset = part.network().to_bits() - pair.alias.network().to_bits();
    Ipv4Net::new_assert(Ipv4Addr::from_bits(pair.real.network().to_bits() + offset), part.prefix_len())
}
