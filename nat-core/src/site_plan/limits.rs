//! How large a request may be. The limits bound the time and the memory that a plan takes.

use super::problem::Findings;
use super::{Endpoint, SitesRequest};

/// The most that a [`SitesRequest`] may hold.
pub struct SiteLimits;

impl SiteLimits {
    /// Sites.
    pub const SITES: usize = 8_192;
    /// Networks of one site.
    pub const NETWORKS_PER_SITE: usize = 100;
    /// Networks of all sites together.
    pub const NETWORKS: usize = 32_768;
    /// DNS zones of one site.
    pub const ZONES_PER_SITE: usize = 100;
    /// Sites with a `tunnel` of their own.
    pub const TUNNELS: usize = 256;
    /// Rules in `allow`.
    pub const RULES: usize = 16_384;
    /// Entries in the `ports` of one rule.
    pub const PORTS_PER_RULE: usize = 64;
    /// Ranges that all rules name together. A site counts with each of its networks and zones, and `*` as one.
    pub const RANGES_IN_RULES: usize = 1 << 22;
}

pub(super) fn check(request: &SitesRequest, findings: &mut Findings) {
    let mut limit = |subject: &dyn Fn() -> String, count: usize, most: usize, what: &str, remedy: &str| {
        if count > most {
            findings.error(&subject(), "", &format!("{count} {what} are given, and the limit is {most}"), remedy);
        }
    };
    let (sites, allow) = (|| "sites".to_string(), || "allow".to_string());
    let (split, merge) = ("spread the sites over several hubs", "merge neighbouring networks");

    limit(&sites, request.sites.len(), SiteLimits::SITES, "sites", split);
    let networks = request.sites.values().map(|site| site.networks.len()).sum();
    limit(&sites, networks, SiteLimits::NETWORKS, "networks", merge);
    let tunnels = request.sites.values().filter(|site| site.tunnel.is_some()).count();
    limit(&sites, tunnels, SiteLimits::TUNNELS, "sites with a tunnel", "let sites with an agent share one device");
    for (name, site) in &request.sites {
        let (networks, dns) = (|| format!("sites.{name}.networks"), || format!("sites.{name}.dns"));
        limit(&networks, site.networks.len(), SiteLimits::NETWORKS_PER_SITE, "networks", merge);
        limit(&dns, site.zones.len(), SiteLimits::ZONES_PER_SITE, "zones", "name their parent zone instead");
    }

    let rules = request.allow.as_deref().unwrap_or_default();
    limit(&allow, rules.len(), SiteLimits::RULES, "rules", "join rules with lists or \"*\"");
    for (index, rule) in rules.iter().enumerate() {
        let ports = || format!("allow[{index}].ports");
        limit(&ports, rule.ports.len(), SiteLimits::PORTS_PER_RULE, "entries", "use ranges such as tcp/8000-8080");
    }
    let size = |endpoint: &Endpoint| {
        let site = endpoint.site().and_then(|name| request.sites.get(name));
        site.map_or(1, |site| site.networks.len() + site.zones.len())
    };
    let ranges = rules.iter().flat_map(|rule| rule.from.iter().chain(&rule.to)).map(size).sum();
    limit(&allow, ranges, SiteLimits::RANGES_IN_RULES, "ranges", "use \"*\" in place of long lists");
}
