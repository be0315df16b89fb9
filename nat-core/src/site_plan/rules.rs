//! The rules of `allow`, resolved to sites and to addresses in the tunnel.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::problem::Findings;
use super::site::find;
use super::{Endpoint, Permit, Service, Site, SitesRequest};
use crate::SiteId;

const DNS_PORT: u16 = 53;

/// All rules. Each distinct `from` or `to` is resolved once, so that many rules with `*` cost no more than one.
#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    groups: Vec<Group>,
    rules: Vec<Rule>,
    /// For each site, the groups that it is in.
    groups_of_site: Vec<Vec<usize>>,
}

#[derive(Clone, Debug)]
struct Rule {
    from: usize,
    to: usize,
    services: Vec<Service>,
}

/// The hosts that one `from` or `to` names, and the special addresses of their sites.
#[derive(Clone, Debug)]
struct Group {
    sites: Vec<SiteId>,
    hosts: Arc<[IpNet]>,
    agents: Arc<[IpNet]>,
    probed: Arc<[IpNet]>,
    dns_clients: Arc<[IpNet]>,
    dns_servers: Arc<[IpNet]>,
    /// The groups that it may dial.
    callees: BTreeSet<usize>,
    /// The groups that may dial it.
    callers: BTreeSet<usize>,
}

impl Rules {
    pub fn new(request: &SitesRequest, sites: &[Site], findings: &mut Findings) -> Rules {
        let mut resolved = Rules { groups_of_site: vec![Vec::new(); sites.len()], ..Rules::default() };
        if request.allow.is_none() && sites.len() > 2 {
            let remedy = "say who may dial whom, as in `allow: [{from: noc, to: \"*\"}]`";
            findings.error("allow", "", "it is not given, and there are more than two sites", remedy);
        }
        let mut known = BTreeMap::new();
        for (index, rule) in request.rules().iter().enumerate() {
            let [from, to] = [("from", &rule.from), ("to", &rule.to)].map(|(key, endpoints)| {
                check(&format!("allow[{index}].{key}"), endpoints, sites, findings);
                let distinct: BTreeSet<_> = match endpoints.contains(&Endpoint::Any) {
                    true => [&Endpoint::Any].into(),
                    false => endpoints.iter().collect(),
                };
                *known.entry(distinct).or_insert_with_key(|distinct| resolved.add(Group::new(distinct, sites)))
            });
            resolved.groups[from].callees.insert(to);
            resolved.groups[to].callers.insert(from);
            let services = BTreeSet::from_iter(rule.ports.iter().copied()).into_iter().collect();
            resolved.rules.push(Rule { from, to, services });
        }
        resolved
    }

    pub fn permits(&self) -> Vec<Permit> {
        let dns = [Service::Tcp(DNS_PORT, DNS_PORT), Service::Udp(DNS_PORT, DNS_PORT)];
        let permits = self.rules.iter().flat_map(|rule| {
            let (from, to) = (&self.groups[rule.from], &self.groups[rule.to]);
            [permit(&from.hosts, &to.hosts, &rule.services), permit(&from.dns_clients, &to.dns_servers, &dns)]
        });
        permits.flatten().collect()
    }

    pub fn probe_permits(&self, port: u16) -> Vec<Permit> {
        let pairs: BTreeSet<_> =
            self.rules.iter().flat_map(|rule| [(rule.from, rule.to), (rule.to, rule.from)]).collect();
        let probes = |(from, to): (usize, usize)| {
            permit(&self.groups[from].agents, &self.groups[to].probed, &[Service::Udp(port, port)])
        };
        pairs.into_iter().filter_map(probes).collect()
    }

    pub fn callees(&self, site: SiteId) -> BTreeSet<SiteId> {
        self.other_sites(site, self.groups_of(site).flat_map(|group| &group.callees))
    }

    pub fn partners(&self, site: SiteId) -> BTreeSet<SiteId> {
        self.other_sites(site, self.groups_of(site).flat_map(|group| group.callees.iter().chain(&group.callers)))
    }

    fn groups_of(&self, site: SiteId) -> impl Iterator<Item = &Group> {
        self.groups_of_site[site.0].iter().map(|&group| &self.groups[group])
    }

    fn other_sites<'a>(&self, site: SiteId, groups: impl Iterator<Item = &'a usize>) -> BTreeSet<SiteId> {
        let distinct: BTreeSet<_> = groups.collect();
        let sites = distinct.into_iter().flat_map(|&group| &self.groups[group].sites);
        sites.copied().filter(|&other| other != site).collect()
    }

    fn add(&mut self, group: Group) -> usize {
        let position = self.groups.len();
        for site in &group.sites {
            self.groups_of_site[site.0].push(position);
        }
        self.groups.push(group);
        position
    }
}

impl Group {
    /// Endpoints that name nothing are skipped. [`check`] reports them.
    fn new(endpoints: &BTreeSet<&Endpoint>, sites: &[Site]) -> Group {
        let whole = |site: &Site| site.networks.iter().map(|network| network.in_tunnel()).collect::<Vec<_>>();
        let (mut members, mut hosts) = (BTreeSet::new(), Vec::new());
        for endpoint in endpoints {
            let Some(name) = endpoint.site() else {
                members.extend((0..sites.len()).map(SiteId));
                hosts.extend(sites.iter().flat_map(whole));
                continue;
            };
            let Some(id) = find(sites, name.as_str()) else { continue };
            members.insert(id);
            match endpoint {
                Endpoint::Range(_, range) => hosts.extend(sites[id.0].range_in_tunnel(*range)),
                _ => hosts.extend(whole(&sites[id.0])),
            }
        }
        let named = || members.iter().map(|id| &sites[id.0]);
        let servers = named().flat_map(|site| site.zones.iter().filter_map(|zone| site.to_tunnel(zone.server.into())));
        Group {
            hosts: outermost(hosts),
            agents: addresses(named().filter_map(Site::agent_address)),
            probed: addresses(named().flat_map(Site::probe_addresses)),
            dns_clients: addresses(named().filter(|site| site.dns_listen.is_some()).filter_map(Site::agent_address)),
            dns_servers: addresses(servers),
            sites: members.into_iter().collect(),
            callees: BTreeSet::new(),
            callers: BTreeSet::new(),
        }
    }
}

fn check(subject: &str, endpoints: &[Endpoint], sites: &[Site], findings: &mut Findings) {
    if endpoints.is_empty() {
        findings.error(subject, "", "it is not given", "write SITE, SITE:REAL-CIDR, \"*\" or a list of these");
    }
    for endpoint in endpoints {
        let Some(name) = endpoint.site() else { continue };
        let Some(site) = find(sites, name.as_str()).map(|id| &sites[id.0]) else {
            findings.error(subject, endpoint, "there is no such site", "name one of the keys of `sites`");
            continue;
        };
        let Endpoint::Range(_, range) = *endpoint else { continue };
        if site.range_in_tunnel(range).is_none() {
            let remedy = match site.to_real(range.addr()).filter(|&real| real != range.addr()) {
                Some(real) => format!("that is an alias, so write the real address {real}"),
                None => "write a real range inside one of them, or the site's name alone".into(),
            };
            findings.error(subject, endpoint, &format!("it is outside the networks of {name}"), &remedy);
        } else if range != range.trunc() {
            findings.warn(subject, endpoint, "host bits are set", &format!("it is read as {}", range.trunc()));
        }
    }
}

fn permit(from: &Arc<[IpNet]>, to: &Arc<[IpNet]>, services: &[Service]) -> Option<Permit> {
    (!from.is_empty() && !to.is_empty()).then(|| Permit {
        from: from.clone(),
        to: to.clone(),
        services: services.into(),
    })
}

fn addresses(addresses: impl Iterator<Item = impl Into<IpAddr>>) -> Arc<[IpNet]> {
    outermost(addresses.map(|address| IpNet::from(address.into())).collect())
}

/// Sorts ranges, and leaves out those that lie inside another.
fn outermost(mut ranges: Vec<IpNet>) -> Arc<[IpNet]> {
    ranges.sort_unstable();
    ranges.dedup_by(|inner, outer| outer.contains(&*inner));
    ranges.into()
}
