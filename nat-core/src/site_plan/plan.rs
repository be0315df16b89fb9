//! The plan for any number of named sites.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use sha2::{Digest, Sha256};

use super::problem::Findings;
use super::rules::Rules;
use super::{
    DnsZone, NetworkRequest, Permit, Site, SiteName, SiteNetwork, SiteProblem, SiteRequest, SitesRequest, limits,
    networks, site, validate,
};
use crate::{AddressPlan, PlanId, SiteId, SiteMapping};

/// Valid sites with their aliases, and who may dial whom.
///
/// Sites are sorted by name, and a [`SiteId`] is a position, so it may change when a site is added or removed.
///
/// ```
/// use nat_core::{Policy, SitePlan, SiteRequest, SitesRequest};
///
/// let mut request = SitesRequest::default();
/// for (name, network) in [("berlin", "192.168.1.0/24=10.201.1.0/24"), ("paris", "192.168.1.0/24=10.202.1.0/24")] {
///     request.sites.insert(name.parse()?, SiteRequest { networks: vec![network.parse()?], ..Default::default() });
/// }
/// let plan = SitePlan::new(&request).expect("a valid request");
///
/// let (caller, server) = ("10.201.1.7".parse()?, "10.202.1.20".parse()?);
/// let (site, network) = plan.locate(server).unwrap();
/// assert_eq!(plan.site(site).name.as_str(), "paris");
/// assert_eq!(network.to_real(server), Some("192.168.1.20".parse()?));
/// assert!(Policy::new(plan.permits().to_vec()).allows(caller, server, 6, 443));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct SitePlan {
    /// All other fields follow from it.
    request: SitesRequest,
    id: PlanId,
    sites: Vec<Site>,
    hub: Option<SiteId>,
    /// Every network, ordered by its addresses in the tunnel.
    in_tunnel: Vec<(SiteId, SiteNetwork)>,
    rules: Rules,
    permits: Vec<Permit>,
    warnings: Vec<SiteProblem>,
}

impl SitePlan {
    /// Validates a request. It chooses no alias: [`SitesRequest::pinned`] does.
    ///
    /// # Errors
    ///
    /// Every fault in the request, not only the first. Of a request beyond the [`SiteLimits`](crate::SiteLimits), only
    /// that is said.
    pub fn new(request: &SitesRequest) -> Result<SitePlan, Vec<SiteProblem>> {
        let mut findings = Findings::default();
        limits::check(request, &mut findings);
        if !findings.errors.is_empty() {
            return Err(findings.errors);
        }
        let sites: Vec<_> = request.sites.iter().map(|(name, site)| normalized(name, site)).collect();
        networks::check(request, &mut findings);
        validate::check(request, &sites, &mut findings);
        let rules = Rules::new(request, &sites, &mut findings);
        if !findings.errors.is_empty() {
            return Err(findings.errors);
        }

        let mut in_tunnel: Vec<_> = networks_of(&sites).collect();
        in_tunnel.sort_unstable_by_key(|(_, network)| network.in_tunnel());
        Ok(SitePlan {
            request: request.clone(),
            id: digest(&sites),
            hub: request.hub.as_ref().and_then(|name| site::find(&sites, name.as_str())),
            permits: rules.permits(),
            warnings: findings.warnings,
            sites,
            in_tunnel,
            rules,
        })
    }

    /// What the plan was made from.
    pub fn request(&self) -> &SitesRequest {
        &self.request
    }

    /// A digest of the sites' names, networks and aliases, and of nothing else: `allow` does not count.
    pub fn id(&self) -> PlanId {
        self.id
    }

    /// The sites, sorted by name.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// One site. Panics if `id` is not of this plan.
    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites[id.0]
    }

    /// The site with this name.
    pub fn find(&self, name: &str) -> Option<SiteId> {
        site::find(&self.sites, name)
    }

    /// The site that the others' tunnels end at. A mesh has none.
    pub fn hub(&self) -> Option<SiteId> {
        self.hub
    }

    /// What is allowed in the request but may be a mistake.
    pub fn warnings(&self) -> &[SiteProblem] {
        &self.warnings
    }

    /// The networks that have an alias, site by site.
    pub fn mappings(&self) -> Vec<SiteMapping> {
        let mapping = |(site, network): (SiteId, SiteNetwork)| match network.real {
            IpNet::V4(real) => Some(SiteMapping { site, real, alias: network.alias? }),
            IpNet::V6(_) => None,
        };
        networks_of(&self.sites).filter_map(mapping).collect()
    }

    /// The same mappings, ready for fast lookups and for rewriting packets.
    pub fn address_plan(&self) -> AddressPlan {
        AddressPlan::new(&self.mappings()).expect("a plan's aliases are disjoint, and differ from their networks")
    }

    /// The site and the network that an address in the tunnel belongs to.
    pub fn locate(&self, in_tunnel: IpAddr) -> Option<(SiteId, SiteNetwork)> {
        let after = self.in_tunnel.partition_point(|(_, network)| network.in_tunnel().addr() <= in_tunnel);
        self.in_tunnel[..after].last().copied().filter(|(_, network)| network.in_tunnel().contains(&in_tunnel))
    }

    /// One permit for each rule, and one more for the DNS queries that the rule implies: from the agents of its `from`
    /// sites that have `dns-listen` to the zones' servers of its `to` sites. Empty permits are left out.
    pub fn permits(&self) -> &[Permit] {
        &self.permits
    }

    /// The permits by which the agents on each side of a rule probe those on its other side, over UDP to `port`.
    pub fn probe_permits(&self, port: u16) -> Vec<Permit> {
        self.rules.probe_permits(port)
    }

    /// The other sites that a rule lets some host of `site` dial.
    pub fn callees(&self, site: SiteId) -> BTreeSet<SiteId> {
        self.rules.callees(site)
    }

    /// The other sites that `site` may dial or be dialled by.
    pub fn partners(&self, site: SiteId) -> BTreeSet<SiteId> {
        self.rules.partners(site)
    }
}

// Both look at the request alone. The permits would repeat a list of all networks for each rule with `*`.
impl PartialEq for SitePlan {
    fn eq(&self, other: &Self) -> bool {
        self.request == other.request
    }
}

impl fmt::Debug for SitePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SitePlan").field(&self.request).finish()
    }
}

impl Eq for SitePlan {}

fn normalized(name: &SiteName, site: &SiteRequest) -> Site {
    let zone = |zone: &DnsZone| DnsZone {
        name: zone.name.strip_suffix('.').unwrap_or(&zone.name).to_ascii_lowercase(),
        server: zone.server,
    };
    Site {
        name: name.clone(),
        networks: site.networks.iter().map(NetworkRequest::normalized).collect(),
        has_agent: site.has_agent,
        masquerade: site.masquerade,
        tunnel: site.tunnel.clone(),
        dns_listen: site.dns_listen,
        zones: site.zones.iter().map(zone).collect(),
    }
}

fn networks_of(sites: &[Site]) -> impl Iterator<Item = (SiteId, SiteNetwork)> + '_ {
    sites.iter().enumerate().flat_map(|(id, site)| site.networks.iter().map(move |&network| (SiteId(id), network)))
}

fn digest(sites: &[Site]) -> PlanId {
    let mut hasher = Sha256::new();
    for (id, network) in networks_of(sites) {
        hasher.update(format!("{} {} {}\n", sites[id.0].name, network.real, network.in_tunnel()));
    }
    PlanId(u64::from_be_bytes(*hasher.finalize().first_chunk().expect("SHA-256 gives 32 bytes")))
}
