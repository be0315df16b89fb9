//! The checks on networks and aliases.

use std::net::Ipv4Addr;

use ipnet::IpNet;

use super::overlaps::OverlapIndex;
use super::problem::Findings;
use super::{NetworkRequest, SiteName, SiteNetwork, SitesRequest};
use crate::overlap::overlaps;
use crate::validate::{CLASS_E, NOT_UNICAST};

/// A network's site, and its position among that site's networks.
pub(super) type Owner<'a> = (&'a SiteName, usize);

impl NetworkRequest {
    /// The network without host bits, and without an alias that it cannot have.
    pub(super) fn normalized(&self) -> SiteNetwork {
        let alias = match (self.real, self.alias) {
            (IpNet::V4(real), Some(IpNet::V4(alias))) if real.prefix_len() == alias.prefix_len() => Some(alias.trunc()),
            _ => None,
        };
        SiteNetwork { real: self.real.trunc(), alias }
    }
}

impl SitesRequest {
    /// The networks of all sites.
    pub(super) fn networks(&self) -> impl Iterator<Item = (Owner<'_>, &NetworkRequest)> {
        self.sites.iter().flat_map(|(name, site)| {
            site.networks.iter().enumerate().map(move |(position, network)| ((name, position), network))
        })
    }
}

/// Why a range cannot hold hosts, if it cannot.
pub(super) fn not_unicast(range: IpNet) -> Option<String> {
    if let Some((block, purpose)) = NOT_UNICAST.iter().find(|&&(block, _)| overlaps(block, range)) {
        return Some(format!("touches {block} ({purpose})"));
    }
    (range.broadcast() == Ipv4Addr::BROADCAST).then(|| "holds the broadcast address".into())
}

pub(super) fn check(request: &SitesRequest, findings: &mut Findings) {
    // A range with a fault of its own is left out of the comparison, where it would only cause further faults.
    let (mut reals, mut aliases) = (Vec::new(), Vec::new());
    for (name, site) in &request.sites {
        let subject = format!("sites.{name}.networks");
        if site.networks.is_empty() {
            findings.error(&subject, "", "no network is given", "list the site's networks, such as 192.168.1.0/24");
        }
        let first_of_site = reals.len();
        for (position, network) in site.networks.iter().enumerate() {
            warn(&subject, network, findings);
            let real = network.real.trunc();
            let sibling = reals[first_of_site..].iter().find(|&&(other, _)| overlaps(other, real));
            if let Some(cause) = not_unicast(real) {
                findings.error(&subject, network, &format!("it {cause}"), "name only the networks of the site's hosts");
            } else if let Some((other, _)) = sibling {
                findings.error(&subject, network, &format!("it overlaps {other} of the same site"), "keep one of them");
            } else {
                reals.push((real, (name, position)));
            }
            match (alias_fault(network), network.alias) {
                (Some((cause, remedy)), _) => findings.error(&subject, network, &cause, remedy),
                (None, Some(alias)) => aliases.push((alias.trunc(), (name, position))),
                (None, None) => {}
            }
        }
    }
    check_overlaps(request, &reals, &aliases, findings);
}

fn warn(subject: &str, network: &NetworkRequest, findings: &mut Findings) {
    let plain = NetworkRequest { real: network.real.trunc(), alias: network.alias.map(|alias| alias.trunc()) };
    if plain != *network {
        findings.warn(subject, network, "host bits are set", &format!("it is read as {plain}"));
    }
    if plain.alias.is_some_and(|alias| CLASS_E.contains(&alias)) {
        let remedy = "choose another alias if Windows hosts are to dial it, or to be dialled from it";
        findings.warn(subject, network, "the alias lies in 240.0.0.0/4, which Windows cannot reach", remedy);
    }
}

/// The cause and the remedy, if the alias is wrong whatever the other networks are.
fn alias_fault(network: &NetworkRequest) -> Option<(String, &'static str)> {
    let (real, alias) = (network.real.trunc(), network.alias?.trunc());
    if real.addr().is_ipv6() || alias.addr().is_ipv6() {
        Some(("only IPv4 is translated".into(), "give IPv4 an IPv4 alias, and IPv6 none"))
    } else if real.prefix_len() != alias.prefix_len() {
        Some(("the network and its alias differ in size".into(), "give both one prefix length"))
    } else if real == alias {
        Some(("the alias equals the network".into(), "choose another alias, or leave it out to cross untranslated"))
    } else {
        not_unicast(alias).map(|cause| (format!("the alias {cause}"), "choose a unicast range that no site uses"))
    }
}

/// Only real networks that all have aliases may overlap each other. Each network gets at most one fault here.
fn check_overlaps(
    request: &SitesRequest,
    reals: &[(IpNet, Owner)],
    aliases: &[(IpNet, Owner)],
    findings: &mut Findings,
) {
    let real_index = OverlapIndex::new(reals.iter().copied());
    let alias_index = OverlapIndex::new(aliases.iter().copied());
    let network = |(name, position): Owner| request.sites[name].networks[position];
    let mut error = |owner: Owner, cause: String, remedy: &str| {
        findings.error(&format!("sites.{}.networks", owner.0), network(owner), &cause, remedy);
    };
    for &(alias, owner) in aliases {
        if let Some((other, (site, _))) = alias_index.other(alias, owner) {
            error(owner, format!("the alias overlaps the alias {other} of {site}"), "give each network its own alias");
        } else if let Some((other, (site, _))) = real_index.other(alias, owner) {
            let remedy = "choose an alias outside every site's real networks";
            error(owner, format!("the alias overlaps the network {other} of {site}"), remedy);
        }
    }
    for &(real, owner) in reals.iter().filter(|&&(_, owner)| network(owner).alias.is_none()) {
        let Some((other, (site, _))) = real_index.other(real, owner) else { continue };
        let (reason, remedy) = match real {
            IpNet::V4(_) => ("it has no alias", "write REAL=ALIAS, or let `twinat plan --pin` fill in the aliases"),
            IpNet::V6(_) => ("IPv6 is never translated", "give the sites different IPv6 networks"),
        };
        error(owner, format!("it overlaps {other} of {site}, and {reason}"), remedy);
    }
}
