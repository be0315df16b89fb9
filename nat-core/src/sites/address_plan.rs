//! Looks up aliases and real addresses for any number of sites.

use super::mapping::{SiteId, SiteMapping};
use super::segments::{SiteSegment, segments};
use super::validate::{InvalidMapping, validate};
use crate::address::{Alias, Real};
use crate::lookup::{Rule, Table};

/// How many sites get a lookup table of their own.
///
/// A table is the fastest lookup, and translating packets between two sites needs two. But a table of more than eight
/// ranges takes at least 256 KiB, so all further sites share one sorted list, whose size follows their ranges alone.
const SITES_WITH_TABLES: usize = 2;

/// The mappings of any number of sites, ready for lookups in both directions.
///
/// It is immutable, so threads can share one, and no lookup allocates.
///
/// ```
/// use nat_core::{AddressPlan, Alias, Real, SiteId, SiteMapping};
///
/// let real = "192.168.1.0/24".parse()?;
/// let plan = AddressPlan::new(&[
///     SiteMapping { site: SiteId(0), real, alias: "10.200.1.0/24".parse()? },
///     SiteMapping { site: SiteId(1), real, alias: "10.201.1.0/24".parse()? },
/// ])?;
///
/// let (host, alias) = (Real("192.168.1.20".parse()?), Alias("10.201.1.20".parse()?));
/// assert_eq!(plan.to_alias(SiteId(1), host), Some(alias));
/// assert_eq!(plan.to_real(alias), Some(host));
/// assert_eq!(plan.mapping_of_alias(alias).unwrap().site, SiteId(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct AddressPlan {
    /// From real addresses to aliases, for the first sites.
    to_alias: [Table; SITES_WITH_TABLES],
    /// The real addresses of all further sites, ordered by site and address.
    further_sites: Vec<SiteSegment>,
    /// From the aliases of every site to real addresses.
    to_real: Table,
    /// Every mapping, ordered by alias.
    by_alias: Vec<SiteMapping>,
}

impl AddressPlan {
    /// Builds the lookup structures.
    ///
    /// A site's real ranges may be nested or equal. Of equal ones, the first gives the alias, and the aliases of all
    /// lead back to the real address.
    ///
    /// # Errors
    ///
    /// Two aliases overlap, a range has host bits set, or an alias equals its real range or differs from it in size.
    pub fn new(mappings: &[SiteMapping]) -> Result<Self, InvalidMapping> {
        let mut by_alias = mappings.to_vec();
        by_alias.sort_by_key(|mapping| mapping.alias.network());
        validate(&by_alias)?;

        let to_alias = std::array::from_fn(|site| {
            let of_site = mappings.iter().filter(|mapping| mapping.site == SiteId(site));
            Table::new(of_site.map(|mapping| Rule { from: mapping.real, to: mapping.alias }).collect())
        });
        let to_real =
            Table::new(by_alias.iter().map(|mapping| Rule { from: mapping.alias, to: mapping.real }).collect());

        let mut further: Vec<_> =
            mappings.iter().copied().filter(|mapping| mapping.site.0 >= SITES_WITH_TABLES).collect();
        further.sort_by_key(|mapping| mapping.site);
        let further_sites = further.chunk_by(|a, b| a.site == b.site).flat_map(segments).collect();

        Ok(AddressPlan { to_alias, further_sites, to_real, by_alias })
    }

    /// The alias of a real address of `site`. The longest prefix wins. A site with no mappings has no aliases.
    #[inline]
    pub fn to_alias(&self, site: SiteId, real: Real) -> Option<Alias> {
        match self.to_alias.get(site.0) {
            Some(table) => table.get(real.0).map(Alias),
            None => self.search_further_sites(site, real),
        }
    }

    /// The real address that an alias stands for. [`mapping_of_alias`](Self::mapping_of_alias) tells its site.
    #[inline]
    pub fn to_real(&self, alias: Alias) -> Option<Real> {
        self.to_real.get(alias.0).map(Real)
    }

    /// The mapping that [`to_real`](Self::to_real) uses.
    pub fn mapping_of_alias(&self, alias: Alias) -> Option<SiteMapping> {
        self.position_of_alias(alias).map(|position| self.by_alias[position])
    }

    /// Where the mapping of `alias` stands among all mappings, when they are ordered by alias.
    pub(crate) fn position_of_alias(&self, alias: Alias) -> Option<usize> {
        let position = self.by_alias.partition_point(|mapping| mapping.alias.broadcast() < alias.0);
        self.by_alias.get(position)?.alias.contains(&alias.0).then_some(position)
    }

    /// The table from real addresses to aliases. Panics unless `site` is one of the first [`SITES_WITH_TABLES`].
    #[inline]
    pub(crate) fn alias_table(&self, site: SiteId) -> &Table {
        &self.to_alias[site.0]
    }

    /// The table from aliases to real addresses.
    #[inline]
    pub(crate) fn real_table(&self) -> &Table {
        &self.to_real
    }

    fn search_further_sites(&self, site: SiteId, real: Real) -> Option<Alias> {
        let position =
            self.further_sites.partition_point(|segment| (segment.mapping.site, segment.last) < (site, real));
        let SiteSegment { first, mapping, .. } = *self.further_sites.get(position)?;
        let alias = Alias(mapping.alias.network() | (real.0 & mapping.real.hostmask()));
        (mapping.site == site && first <= real).then_some(alias)
    }
}
