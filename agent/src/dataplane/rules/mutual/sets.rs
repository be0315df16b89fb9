//! The sets of the sites' addresses. All hold addresses as they appear in the tunnel.

use ipnet::IpNet;
use nat_core::{SiteId, SiteNetwork};
use twinat_netlink::nft::{Element, Field, IpVersion, Set, SetKind, SetName, Step};

use super::parts::own_site;
use crate::dataplane::rules::builder::Builder;
use crate::dataplane::rules::names::name;
use crate::intent::{Intent, Mutual};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SiteSet {
    All,
    /// What no other device may carry: the other sites' addresses, and this site's aliases.
    TunnelOnly,
    /// The sites behind the shared tunnels. Each network counts its bytes in one direction.
    Shared(Direction),
    /// The same for the sites that have a dedicated tunnel.
    Dedicated(Direction),
}

impl SiteSet {
    pub fn holds(self, field: Field, version: IpVersion) -> Step {
        Step::InSet(field, version, self.name(version))
    }

    fn name(self, version: IpVersion) -> SetName {
        let stem = match self {
            SiteSet::All => "sites",
            SiteSet::TunnelOnly => "tunnel_only",
            SiteSet::Shared(Direction::In) => "from_shared",
            SiteSet::Shared(Direction::Out) => "to_shared",
            SiteSet::Dedicated(Direction::In) => "from_dedicated",
            SiteSet::Dedicated(Direction::Out) => "to_dedicated",
        };
        versioned(stem, version)
    }
}

pub(super) fn versioned(stem: &str, version: IpVersion) -> SetName {
    name(&format!("{stem}{}", if version == IpVersion::V6 { "_v6" } else { "" }))
}

/// The IP versions for which there are sets.
pub(super) fn versions(intent: &Intent) -> &'static [IpVersion] {
    if intent.has_ipv6() { &IpVersion::ALL } else { &[IpVersion::V4] }
}

/// From this site's real addresses to their aliases.
pub(super) fn to_alias() -> SetName {
    name("to_alias")
}

pub(super) fn to_real() -> SetName {
    name("to_real")
}

/// The sets whose elements count the sites' bytes. A table may lack some.
pub fn byte_counting_sets() -> impl Iterator<Item = (Direction, SetName)> {
    [Direction::In, Direction::Out].into_iter().flat_map(|direction| {
        let sets = [SiteSet::Shared(direction), SiteSet::Dedicated(direction)].into_iter();
        sets.flat_map(move |set| IpVersion::ALL.map(|version| (direction, set.name(version))))
    })
}

pub(super) fn add(table: &mut Builder<'_>, mutual: &Mutual) {
    let intent = table.intent;
    let networks_where = |is_wanted: &dyn Fn(SiteId) -> bool| -> Vec<IpNet> {
        let sites = mutual.other_sites(intent.local).filter(|&(id, _)| is_wanted(id));
        sites.flat_map(|(_, site)| &site.networks).map(SiteNetwork::in_tunnel).collect()
    };
    let shared = networks_where(&|site| !mutual.dedicated_tunnels.contains_key(&site));
    let dedicated = networks_where(&|site| mutual.dedicated_tunnels.contains_key(&site));
    let own: Vec<_> = own_site(table, mutual).networks.iter().map(SiteNetwork::in_tunnel).collect();
    let own_aliases: Vec<_> = intent.local().pools().map(IpNet::V4).collect();

    let mut add_set = |set: SiteSet, lists: &[&[IpNet]]| {
        for &version in versions(intent) {
            let nets = lists.iter().copied().flatten().filter(|net| IpVersion::of(net.addr()) == version);
            let counts = matches!(set, SiteSet::Shared(_) | SiteSet::Dedicated(_));
            let set = sorted_set(set.name(version), SetKind::Addresses(version), nets.copied().map(Element::of));
            table.generated_sets.push(Set { counts, ..set });
        }
    };
    add_set(SiteSet::All, &[&shared, &dedicated, &own]);
    add_set(SiteSet::TunnelOnly, &[&shared, &dedicated, &own_aliases]);
    for direction in [Direction::In, Direction::Out] {
        add_set(SiteSet::Shared(direction), &[&shared]);
        if !dedicated.is_empty() {
            add_set(SiteSet::Dedicated(direction), &[&dedicated]);
        }
    }

    let mappings = || intent.local().mappings();
    table.generated_sets.extend([
        sorted_set(to_alias(), SetKind::PrefixMap, mappings().map(|own| Element::mapping(own.real, own.alias))),
        sorted_set(to_real(), SetKind::PrefixMap, mappings().map(|own| Element::mapping(own.alias, own.real))),
    ]);
}

pub(super) fn sorted_set(name: SetName, kind: SetKind, elements: impl IntoIterator<Item = Element>) -> Set {
    let mut elements = Vec::from_iter(elements);
    elements.sort_unstable();
    Set { name, kind, counts: false, elements }
}
