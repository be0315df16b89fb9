//! Translates single addresses.

use crate::{Alias, Mapping, Plan, Real, Segment, Side};

/// Translates addresses by a plan's mappings, in both directions.
#[derive(Clone, Debug)]
pub struct Translator {
    seed: Vec<Segment>,
    shoot: Vec<Segment>,
    by_alias: Vec<Mapping>,
}

impl Translator {
    /// Builds the lookup structures for a plan.
    pub fn new(plan: &Plan) -> Self {
        let mut by_alias = plan.mappings().to_vec();
        by_alias.sort_unstable_by_key(|mapping| mapping.alias);
        Translator { seed: plan.segments(Side::Seed), shoot: plan.segments(Side::Shoot), by_alias }
    }

    /// The alias of a real address of `side`. The longest prefix wins.
    pub fn to_alias(&self, side: Side, real: Real) -> Option<Alias> {
        self.mapping_of_real(side, real)
            .map(|mapping| Alias(mapping.alias.network() | (real.0 & mapping.real.hostmask())))
    }

    /// The real address that an alias stands for.
    pub fn to_real(&self, alias: Alias) -> Option<Real> {
        self.mapping_of_alias(alias).map(|mapping| Real(mapping.real.network() | (alias.0 & mapping.alias.hostmask())))
    }

    /// The mapping that [`to_alias`](Self::to_alias) uses.
    pub fn mapping_of_real(&self, side: Side, real: Real) -> Option<Mapping> {
        let segments = if side == Side::Seed { &self.seed } else { &self.shoot };
        let segment = segments.get(segments.partition_point(|segment| segment.last < real))?;
        (segment.first <= real).then_some(segment.mapping)
    }

    /// The mapping that [`to_real`](Self::to_real) uses.
    pub fn mapping_of_alias(&self, alias: Alias) -> Option<Mapping> {
        let index = self.by_alias.partition_point(|mapping| mapping.alias.broadcast() < alias.0);
        self.by_alias.get(index).copied().filter(|mapping| mapping.alias.contains(&alias.0))
    }
}
