//! Translates addresses, one at a time or in batches.

use std::net::Ipv4Addr;

use crate::lookup::Table;
use crate::{AddressPlan, Alias, Mapping, Plan, Real, Side, SiteMapping};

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
    addresses: AddressPlan,
    /// The same mappings with their classes, ordered by alias.
    by_alias: Vec<Mapping>,
}

/// Which way a batch or a packet is translated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From real addresses of this side to aliases. For a packet, the side is that of its sender.
    ToAlias(Side),
    /// From aliases to real addresses. No side is needed, because aliases are unique across both.
    ToReal,
}

impl Translator {
    /// Builds the lookup structures for a plan.
    pub fn new(plan: &Plan) -> Self {
        let with_site = |&Mapping { class, real, alias }| SiteMapping { site: class.side().into(), real, alias };
        let site_mappings: Vec<_> = plan.mappings().iter().map(with_site).collect();
        let addresses = AddressPlan::new(&site_mappings).expect("a plan's aliases are disjoint and lie in its pools");
        let mut by_alias = plan.mappings().to_vec();
        by_alias.sort_unstable_by_key(|mapping| mapping.alias.network());
        Translator { addresses, by_alias }
    }

    /// The same mappings, without their classes.
    pub fn address_plan(&self) -> &AddressPlan {
        &self.addresses
    }

    /// The alias of a real address of `side`. The longest prefix wins.
    #[inline]
    pub fn to_alias(&self, side: Side, real: Real) -> Option<Alias> {
        self.addresses.to_alias(side.into(), real)
    }

    /// The real address that an alias stands for.
    #[inline]
    pub fn to_real(&self, alias: Alias) -> Option<Real> {
        self.addresses.to_real(alias)
    }

    /// The mapping that [`to_alias`](Self::to_alias) uses.
    pub fn mapping_of_real(&self, side: Side, real: Real) -> Option<Mapping> {
        self.mapping_of_alias(self.to_alias(side, real)?)
    }

    /// The mapping that [`to_real`](Self::to_real) uses.
    pub fn mapping_of_alias(&self, alias: Alias) -> Option<Mapping> {
        self.addresses.position_of_alias(alias).map(|position| self.by_alias[position])
    }

    /// Translates each address of `input` into the same position of `output`.
    ///
    /// An address with no mapping is copied. One with a mapping always changes, since no real range overlaps a pool.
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
            Direction::ToAlias(side) => self.addresses.alias_table(side.into()),
            Direction::ToReal => self.addresses.real_table(),
        }
    }
}
