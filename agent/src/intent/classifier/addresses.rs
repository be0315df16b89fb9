//! The classifier itself, and what it says of single addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use nat_core::{AddressPlan, Alias, Real, SiteId};

use super::mutual::MutualClassifier;
use crate::intent::address_set::AddressSet;
use crate::intent::host::Host;
use crate::intent::site::Site;

/// Knows what the addresses in the tunnel and on either side of it stand for.
pub struct Classifier {
    plan: AddressPlan,
    own_site: SiteId,
    pub(super) is_outbound: bool,
    pub(super) translates: bool,
    pub(super) caller_pools: AddressSet,
    pub(super) callee_pools: AddressSet,
    pub(super) caller_ranges: AddressSet,
    pub(super) callee_ranges: AddressSet,
    /// The peers' real addresses that are routed into the tunnel as they are.
    pub(super) routed: AddressSet,
    /// The parts of those that a more specific route leads elsewhere.
    pub(super) bypassed: AddressSet,
    /// The aliases that were given to other hosts since the last sweep.
    pub(super) reassigned: AddressSet,
    /// The addresses that other programs' routes lead into a tunnel, such as its own subnet.
    pub(super) routed_by_others: AddressSet,
    /// This host's own addresses.
    pub(super) local: AddressSet,
    pub(super) canary_ports: BTreeSet<u16>,
    pub(super) mutual: Option<MutualClassifier>,
    /// The name of each class, by its pool.
    pools: Vec<(IpNet, String)>,
    /// The name of each callee's class, by the ranges that cross as they are.
    untranslated: BTreeMap<IpNet, String>,
}

impl Classifier {
    pub fn new(host: &Host<'_>) -> Self {
        let intent = host.intent;
        let mut untranslated = BTreeMap::new();
        for class in intent.callees().flat_map(|site| &site.classes) {
            let ranges = class.ranges.iter().filter(|&&range| intent.crosses_untranslated(range));
            untranslated.extend(ranges.map(|&range| (range, class.name.clone())));
        }
        let foreign_routes = host.network.foreign_routes.iter();
        let into_a_tunnel = foreign_routes.filter(|route| route.next_hop().is_some_and(|hop| host.is_tunnel(hop)));
        Classifier {
            plan: intent.address_plan(),
            own_site: intent.local,
            is_outbound: intent.is_outbound(),
            translates: intent.translates,
            caller_pools: intent.caller_pools(),
            callee_pools: intent.callee_pools(),
            caller_ranges: intent.callers().flat_map(Site::ranges).collect(),
            callee_ranges: intent.callees().flat_map(Site::ranges).collect(),
            routed: intent.peers().flat_map(|(site, _)| host.routed_ranges(site).0).collect(),
            bypassed: host.bypasses().into_iter().map(|bypass| bypass.part).collect(),
            reassigned: AddressSet::default(),
            routed_by_others: into_a_tunnel.map(|route| route.destination).collect(),
            local: host.network.local_addresses().collect(),
            canary_ports: intent.canary_ports(),
            mutual: intent.mutual().map(|mutual| MutualClassifier::new(mutual, intent.local)),
            pools: intent.classes().filter_map(|class| Some((class.pool?.into(), class.name.clone()))).collect(),
            untranslated,
        }
    }

    /// Says which aliases were given to other hosts since the last sweep.
    pub fn with_reassigned(self, aliases: &[Ipv4Net]) -> Self {
        Classifier { reassigned: aliases.iter().copied().map(IpNet::V4).collect(), ..self }
    }

    /// What stands for a site's real address in the tunnel: its alias, or the address itself if it has none.
    pub fn in_tunnel(&self, site: SiteId, real: IpAddr) -> IpAddr {
        let IpAddr::V4(ipv4) = real else { return real };
        self.plan.to_alias(site, Real(ipv4)).map_or(real, |alias| alias.0.into())
    }

    /// The same for an address of this site.
    pub fn own_in_tunnel(&self, real: IpAddr) -> IpAddr {
        self.in_tunnel(self.own_site, real)
    }

    /// The site and the real address that an alias stands for.
    pub fn resolve(&self, alias: IpAddr) -> Option<(SiteId, IpAddr)> {
        let IpAddr::V4(alias) = alias else { return None };
        let site = self.plan.mapping_of_alias(Alias(alias))?.site;
        Some((site, self.plan.to_real(Alias(alias))?.0.into()))
    }

    pub(super) fn stands_for(&self, alias: IpAddr, real: IpAddr) -> bool {
        self.resolve(alias).is_some_and(|(_, resolved)| resolved == real)
    }

    /// The class from whose pool an address comes.
    pub(super) fn pool_class(&self, address: IpAddr) -> Option<&str> {
        self.pools.iter().find(|(pool, _)| pool.contains(&address)).map(|(_, class)| class.as_str())
    }

    /// The class of a destination as it appears in the tunnel.
    pub(super) fn class(&self, address: IpAddr) -> Option<&str> {
        self.pool_class(address).or_else(|| {
            let mut enclosing = std::iter::successors(Some(IpNet::from(address)), IpNet::supernet);
            enclosing.find_map(|net| self.untranslated.get(&net).map(String::as_str))
        })
    }
}
