//! The sets and maps. All that grows with the number of ranges is here, so the number of rules does not.

use ipnet::Ipv4Net;
use nat_core::{SiteId, SiteSegment};
use twinat_netlink::nft::{Element, Interval, IpVersion, Set, SetKind, SetName};

use super::inputs::RuleInputs;
use super::names::name;
use crate::intent::{AddressSet, Intent, Site};

/// Up to this many mappings of the callees, connections are counted for each. Above it, for each class.
const MAX_COUNTED_MAPPINGS: usize = 256;

const CONNECTIONS: &str = "connections";

/// Every set and map that the table can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SetId {
    /// A site's real addresses.
    Ranges(SiteId, IpVersion),
    /// From a site's real addresses to their aliases.
    Aliases(SiteId),
    /// From this site's aliases to its real addresses. Each entry counts its lookups, which saves a second lookup in
    /// `Connections`.
    Reals,
    /// The same without counters, for more mappings than are counted one by one.
    UncountedReals,
    /// The callees' aliases, each with a counter of its lookups.
    Connections,
    // The lists of `RuleInputs`.
    Mismatched,
    Unswept,
    Moved,
    Disputed,
}

/// One series of the connection counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionSeries<'a> {
    pub class: &'a str,
    /// `None` for a whole class.
    pub real: Option<Ipv4Net>,
    pub alias: Ipv4Net,
}

pub fn connection_series(intent: &Intent) -> Vec<ConnectionSeries<'_>> {
    // Where all sites call each other, bytes are counted instead.
    let classes = intent.callees().filter(|_| intent.mutual().is_none()).flat_map(|site| &site.classes);
    if !counts_each_mapping(intent) {
        return classes
            .filter_map(|class| Some(ConnectionSeries { class: &class.name, real: None, alias: class.pool? }))
            .collect();
    }
    let mut series = Vec::new();
    for class in classes {
        for mapping in &class.mappings {
            series.push(ConnectionSeries { class: &class.name, real: Some(mapping.real), alias: mapping.alias });
        }
    }
    series
}

pub(super) fn counts_each_mapping(intent: &Intent) -> bool {
    intent.callees().flat_map(Site::mappings).count() <= MAX_COUNTED_MAPPINGS
}

/// The set whose elements count the connections.
pub fn counting_set(intent: &Intent) -> SetName {
    let counts_while_translating = !intent.is_outbound() && counts_each_mapping(intent);
    if counts_while_translating { SetId::Reals.name(intent) } else { name(CONNECTIONS) }
}

impl SetId {
    pub fn all(intent: &Intent) -> impl Iterator<Item = SetId> {
        let per_site = intent.sites.iter().filter(|_| intent.mutual().is_none()).flat_map(|site| {
            [SetId::Ranges(site.id, IpVersion::V4), SetId::Ranges(site.id, IpVersion::V6), SetId::Aliases(site.id)]
        });
        let inputs = [SetId::Mismatched, SetId::Unswept, SetId::Moved, SetId::Disputed];
        per_site.chain([SetId::Reals, SetId::UncountedReals, SetId::Connections]).chain(inputs)
    }

    pub fn name(self, intent: &Intent) -> SetName {
        let of = |site: SiteId, suffix: &str| name(&format!("{}_{suffix}", intent.site(site).name));
        match self {
            SetId::Ranges(site, IpVersion::V4) => of(site, "ranges"),
            SetId::Ranges(site, IpVersion::V6) => of(site, "ranges6"),
            SetId::Aliases(site) => of(site, "aliases"),
            SetId::Reals => of(intent.local, "reals"),
            SetId::UncountedReals => name("uncounted_reals"),
            SetId::Connections => name(CONNECTIONS),
            SetId::Mismatched => name("mismatched"),
            SetId::Unswept => name("unswept"),
            SetId::Moved => name("moved"),
            SetId::Disputed => name("disputed"),
        }
    }

    pub fn kind(self) -> SetKind {
        match self {
            SetId::Ranges(_, version) => SetKind::Addresses(version),
            SetId::Connections | SetId::Mismatched | SetId::Unswept | SetId::Moved | SetId::Disputed => {
                SetKind::Addresses(IpVersion::V4)
            }
            SetId::Aliases(_) | SetId::Reals | SetId::UncountedReals => SetKind::PrefixMap,
        }
    }

    pub fn build(self, intent: &Intent, inputs: &RuleInputs) -> Set {
        let merged = |addresses: AddressSet| addresses.into_iter().map(Element::of).collect();
        let mut elements: Vec<Element> = match self {
            SetId::Ranges(site, version) => merged(intent.site(site).ranges_of(version).collect()),
            SetId::Aliases(site) => aliases(intent.site(site)),
            SetId::Reals | SetId::UncountedReals => {
                let mappings = intent.local().mappings();
                mappings.map(|mapping| Element::mapping(mapping.alias, mapping.real)).collect()
            }
            SetId::Connections => connection_series(intent).iter().map(|series| Element::of(series.alias)).collect(),
            SetId::Mismatched => merged(inputs.refused.iter().copied().collect()),
            SetId::Unswept => merged(inputs.unswept.iter().copied().collect()),
            SetId::Moved => merged(inputs.moved.iter().copied().collect()),
            SetId::Disputed => merged(inputs.disputed.iter().copied().collect()),
        };
        elements.sort_unstable();
        let counts = matches!(self, SetId::Reals | SetId::Connections);
        Set { name: self.name(intent), kind: self.kind(), counts, elements }
    }
}

/// A map cannot hold nested keys, so nested ranges are cut into segments. The kernel keeps the host bits that the
/// *value* leaves free, so each segment's value is the whole alias of its range.
fn aliases(site: &Site) -> Vec<Element> {
    let element = |segment: SiteSegment| {
        Element::mapping(Interval { first: segment.first.0.into(), last: segment.last.0.into() }, segment.mapping.alias)
    };
    nat_core::segments(&site.mappings().collect::<Vec<_>>()).into_iter().map(element).collect()
}
