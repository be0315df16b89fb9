//! Random requests in an address space so small that overlaps are common, and every address can be tried.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use ipnet::IpNet;
use nat_core::{AllowRule, DnsZone, Endpoint, NetworkRequest, Service, SiteRequest, SitesRequest};

use crate::model;

/// The ports that rules name lie around this one, so that they meet the implied permits for DNS.
pub const DNS: u16 = 53;

/// Every address that a random request can hold.
pub fn addresses() -> Vec<IpAddr> {
    (0..=u8::MAX).map(v4).chain((0..32).map(v6)).collect()
}

/// Sites whose networks and aliases may overlap in any way. Nothing is allowed.
pub fn sites(rng: &mut Rng) -> SitesRequest {
    let mut request = SitesRequest { allow: Some(Vec::new()), ..SitesRequest::default() };
    for name in ["a", "b", "c", "d", "e"].into_iter().take(rng.usize(2..=5)) {
        let networks = (0..rng.usize(1..=2)).map(|_| network(rng)).collect();
        request.sites.insert(name.parse().unwrap(), SiteRequest { networks, ..SiteRequest::default() });
    }
    request
}

/// A request without faults, with rules, DNS and sites of every kind.
pub fn valid(rng: &mut Rng) -> SitesRequest {
    let mut request = std::iter::repeat_with(|| sites(rng))
        .find(|request| {
            model::faulty_sites(request).is_empty()
                && (request.sites.len() > 2 || request.sites["a"].networks.len() > 1)
        })
        .unwrap();
    request.hub = rng.bool().then(|| rng.choice(request.sites.keys()).unwrap().clone());
    for (name, site) in &mut request.sites {
        site.has_agent = request.hub.as_ref().is_none_or(|hub| hub == name) || rng.bool();
        if let IpNet::V4(real) = site.networks[0].real {
            site.dns_listen = (site.has_agent && rng.bool()).then(|| (real.network(), DNS).into());
            site.zones.extend(rng.bool().then(|| DnsZone { name: format!("{name}.lan"), server: real.broadcast() }));
        }
    }
    let rules = (0..rng.usize(0..=4)).map(|_| rule(&request, rng)).collect();
    request.allow = (request.sites.len() > 2 || rng.bool()).then_some(rules);
    request
}

fn network(rng: &mut Rng) -> NetworkRequest {
    let host_bits = rng.u8(0..=3);
    if rng.u8(..6) == 0 {
        return NetworkRequest { real: range(v6(rng.u8(..32)), host_bits), alias: None };
    }
    let alias = (rng.u8(..4) > 0).then(|| range(v4(rng.u8(24..)), host_bits));
    NetworkRequest { real: range(v4(rng.u8(..32)), host_bits), alias }
}

fn rule(request: &SitesRequest, rng: &mut Rng) -> AllowRule {
    let [from, to] = [(); 2].map(|()| (0..rng.usize(1..=2)).map(|_| endpoint(request, rng)).collect());
    let service = |_| {
        let first = rng.u16(DNS - 2..=DNS + 1);
        let last = first + rng.u16(..3);
        [Service::Tcp(first, last), Service::Udp(first, last), Service::Icmp][rng.usize(..3)]
    };
    let mut ports: Vec<_> = (0..3).map(service).collect();
    ports.truncate(rng.usize(..=3));
    AllowRule { from, to, ports }
}

fn endpoint(request: &SitesRequest, rng: &mut Rng) -> Endpoint {
    let (name, site) = rng.choice(&request.sites).unwrap();
    let real = rng.choice(&site.networks).unwrap().real;
    match rng.u8(..8) {
        0 => Endpoint::Any,
        1..4 => Endpoint::Site(name.clone()),
        _ => {
            let parts: Vec<_> = real.subnets(rng.u8(real.prefix_len()..=real.max_prefix_len())).unwrap().collect();
            Endpoint::Range(name.clone(), rng.choice(parts).unwrap())
        }
    }
}

fn range(address: IpAddr, host_bits: u8) -> IpNet {
    IpNet::new(address, IpNet::from(address).max_prefix_len() - host_bits).unwrap().trunc()
}

fn v4(last: u8) -> IpAddr {
    Ipv4Addr::new(10, 0, 0, last).into()
}

fn v6(last: u8) -> IpAddr {
    Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, last.into()).into()
}
