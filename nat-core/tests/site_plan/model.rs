//! What a request means, worked out address by address and with no index.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use nat_core::{AllowRule, Endpoint, NetworkRequest, Service, SiteName, SitesRequest};

use crate::random::DNS;

/// One address of a site.
#[derive(Clone, Copy, Debug)]
pub struct Host<'a> {
    pub site: &'a SiteName,
    pub real: IpAddr,
    pub in_tunnel: IpAddr,
    /// It is the first address of one of the site's IPv4 networks, and the site has an agent.
    pub is_probed: bool,
    /// It is the first of those.
    pub is_agent: bool,
}

pub fn addresses(range: IpNet) -> Vec<IpAddr> {
    range.subnets(range.max_prefix_len()).unwrap().map(|single| single.addr()).collect()
}

pub fn share_an_address(one: IpNet, other: IpNet) -> bool {
    addresses(one).iter().any(|address| other.contains(address))
}

pub fn networks(request: &SitesRequest) -> Vec<(&SiteName, NetworkRequest)> {
    request.sites.iter().flat_map(|(name, site)| site.networks.iter().map(move |&network| (name, network))).collect()
}

/// The sites that take part in an overlap that is not allowed.
pub fn faulty_sites(request: &SitesRequest) -> BTreeSet<&SiteName> {
    let networks = networks(request);
    let mut faulty = BTreeSet::new();
    for (position, &(site, one)) in networks.iter().enumerate() {
        for (other_position, &(other_site, other)) in networks.iter().enumerate() {
            let is_same = position == other_position;
            let alias_meets = |range| one.alias.is_some_and(|alias| share_an_address(alias, range));
            let must_differ = site == other_site || one.alias.is_none();
            if alias_meets(other.real)
                || !is_same && other.alias.is_some_and(alias_meets)
                || !is_same && must_differ && share_an_address(one.real, other.real)
            {
                faulty.insert(site);
            }
        }
    }
    faulty
}

pub fn hosts(request: &SitesRequest) -> Vec<Host<'_>> {
    let mut hosts: Vec<Host> = Vec::new();
    for (site, network) in networks(request) {
        let pairs = addresses(network.real).into_iter().zip(addresses(network.alias.unwrap_or(network.real)));
        for (position, (real, in_tunnel)) in pairs.enumerate() {
            let is_probed = position == 0 && real.is_ipv4() && request.sites[site].has_agent;
            let is_agent = is_probed && !hosts.iter().any(|host| host.site == site && host.is_agent);
            hosts.push(Host { site, real, in_tunnel, is_probed, is_agent });
        }
    }
    hosts
}

/// For hosts of different sites.
pub fn allows(request: &SitesRequest, from: Host, to: Host, protocol: u8, port: u16) -> bool {
    let Some(rules) = &request.allow else { return true };
    let is_dns_query = from.is_agent
        && request.sites[from.site].dns_listen.is_some()
        && request.sites[to.site].zones.iter().any(|zone| zone.server == to.real)
        && matches!((protocol, port), (6 | 17, DNS));
    let is_service = |service: &Service| match *service {
        Service::Tcp(first, last) => protocol == 6 && first <= port && port <= last,
        Service::Udp(first, last) => protocol == 17 && first <= port && port <= last,
        Service::Icmp => protocol == 1 || protocol == 58,
    };
    let matches = |rule: &AllowRule| {
        holds(&rule.from, from) && holds(&rule.to, to) && (rule.ports.is_empty() || rule.ports.iter().any(is_service))
    };
    rules.iter().any(matches) || is_dns_query && calls(request, from.site, to.site)
}

/// Whether a rule leads from one site to another.
pub fn calls(request: &SitesRequest, from: &SiteName, to: &SiteName) -> bool {
    let names = |endpoints: &[Endpoint], site| endpoints.iter().any(|end| end.site().is_none_or(|name| name == site));
    request.allow.as_ref().is_none_or(|rules| rules.iter().any(|rule| names(&rule.from, from) && names(&rule.to, to)))
}

fn holds(endpoints: &[Endpoint], host: Host) -> bool {
    endpoints.iter().any(|endpoint| match endpoint {
        Endpoint::Any => true,
        Endpoint::Site(name) => name == host.site,
        Endpoint::Range(name, range) => name == host.site && range.contains(&host.real),
    })
}
