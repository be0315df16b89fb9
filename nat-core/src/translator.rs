//! Translates addresses, one at a time or in batches.

use std::net::Ipv4Addr;

use crate::lookup::{Rule, Table};
use crate::{Alias, Mapping, Plan, Real, Side};

/// Translates addresses and packets by a plan's mappings, in both directions.
///
/// It is immutable, so threads can share one, and no lookup allocates.
///
/// ```
/// use nat_core::{Alias, Class, Plan, Real, Request, Side, Translator};
///
/// let mut request = Request::default();
/// request.ranges.push((Class::SeedPods, "100.96.0.0/11".parse()?));
/// request.ranges.push((Class::ShootNodes, "10.250.0.0/19".parse()?));
/// let translator = Translator::new(&Plan::new(&request).expect("a valid request"));
///
/// let (real, alias) = (Real("10.250.1.2".parse()?), Alias("242.0.1.2".parse()?));
/// assert_eq!(translator.to_alias(Side::Shoot, real), Some(alias));
/// assert_eq!(translator.to_alias(Side::Seed, real), None);
/// assert_eq!(translator.to_real(alias), Some(real));
/// assert_eq!(translator.mapping_of_alias(alias).unwrap().class, Class::ShootNodes);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Translator {
    seed: Table,
    shoot: Table,
    aliases: Table,
    by_alias: Vec<Mapping>,
}

/// Which way a batch or a packet is translated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From real addresses of this side to aliases. For a packet, the side is that of its sender.
    ToAlias(Side),
    /// From aliases to real addresses. An alias needs no side: no two are equal.
    ToReal,
}

impl Translator {
    /// Builds the lookup structures for a plan.
    pub fn new(plan: &Plan) -> Self {
        let mappings = plan.mappings();
        let to_alias = |side| {
            let of_side = mappings.iter().filter(|mapping| mapping.class.side() == side);
            Table::new(of_side.map(|mapping| Rule { from: mapping.real, to: mapping.alias }).collect())
        };
        let aliases =
            Table::new(mappings.iter().map(|mapping| Rule { from: mapping.alias, to: mapping.real }).collect());
        let mut by_alias = mappings.to_vec();
        by_alias.sort_unstable_by_key(|mapping| mapping.alias.network());
        Translator { seed: to_alias(Side::Seed), shoot: to_alias(Side::Shoot), aliases, by_alias }
    }

    /// The alias of a real address of `side`. The longest prefix wins.
    #[inline]
    pub fn to_alias(&self, side: Side, real: Real) -> Option<Alias> {
        self.table(Direction::ToAlias(side)).get(real.0).map(Alias)
    }

    /// The real address that an alias stands for.
    #[inline]
    pub fn to_real(&self, alias: Alias) -> Option<Real> {
        self.aliases.get(alias.0).map(Real)
    }

    /// The mapping that [`to_alias`](Self::to_alias) uses.
    pub fn mapping_of_real(&self, side: Side, real: Real) -> Option<Mapping> {
        self.mapping_of_alias(self.to_alias(side, real)?)
    }

    /// The mapping that [`to_real`](Self::to_real) uses.
    pub fn mapping_of_alias(&self, alias: Alias) -> Option<Mapping> {
        let index = self.by_alias.partition_point(|mapping| mapping.alias.broadcast() < alias.0);
        self.by_alias.get(index).copied().filter(|mapping| mapping.alias.contains(&alias.0))
    }

    /// Translates each address of `input` into the same place of `output`.
    ///
    /// An address with no mapping is copied. One with a mapping always changes, since no real range touches a pool.
    /// Up to eight ranges are matched with AVX-512 or AVX2 where the CPU has them.
    ///
    /// ```
    /// # use std::net::Ipv4Addr;
    /// # use nat_core::{Class, Direction, Plan, Request, Translator};
    /// # let mut request = Request::default();
    /// # request.ranges.push((Class::SeedPods, "10.100.0.0/16".parse()?));
    /// # request.ranges.push((Class::ShootPods, "10.100.0.0/16".parse()?));
    /// # let translator = Translator::new(&Plan::new(&request).unwrap());
    /// let seen = [Ipv4Addr::new(244, 0, 23, 42), Ipv4Addr::new(192, 0, 2, 1)];
    /// let mut real = [Ipv4Addr::UNSPECIFIED; 2];
    /// translator.translate_batch(Direction::ToReal, &seen, &mut real);
    /// assert_eq!(real, [Ipv4Addr::new(10, 100, 23, 42), seen[1]]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the slices differ in length.
    pub fn translate_batch(&self, direction: Direction, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
        assert_eq!(input.len(), output.len(), "input and output must be equally long");
        self.table(direction).batch(input, output);
    }

    #[inline]
    pub(crate) fn table(&self, direction: Direction) -> &Table {
        match direction {
            Direction::ToAlias(Side::Seed) => &self.seed,
            Direction::ToAlias(Side::Shoot) => &self.shoot,
            Direction::ToReal => &self.aliases,
        }
    }
}
