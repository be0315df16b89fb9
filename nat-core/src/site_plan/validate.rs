//! The checks on the hub, the agents, the tunnels and DNS.

use std::collections::BTreeMap;

use super::problem::Findings;
use super::{Site, SiteName, SitesRequest};

pub(super) fn check(request: &SitesRequest, sites: &[Site], findings: &mut Findings) {
    if sites.len() < 2 {
        findings.error("sites", "", "fewer than two sites are given", "list this site and those that it is joined to");
    }
    check_hub(request, findings);
    check_tunnels(request, findings);
    for site in sites {
        check_agent(site, findings);
    }
    check_zones(sites, findings);
}

fn check_hub(request: &SitesRequest, findings: &mut Findings) {
    let Some(name) = &request.hub else {
        if let Some((name, _)) = request.sites.iter().find(|(_, site)| !site.has_agent) {
            let cause = format!("it is not given, and sites.{name}.agent is none, so a hub must stand in for it");
            findings.error("hub", "", &cause, "name the site that the others' tunnels end at");
        }
        return;
    };
    let Some(hub) = request.sites.get(name) else {
        return findings.error("hub", name, "there is no such site", "name one of the keys of `sites`");
    };
    if !hub.has_agent {
        findings.error(&format!("sites.{name}.agent"), "none", "the hub needs an agent", "remove the key");
    }
    if let Some(device) = &hub.tunnel {
        let remedy = "remove the key, and name each gateway's shared device with --tunnel";
        findings.error(&format!("sites.{name}.tunnel"), device, "the hub has no device that leads to itself", remedy);
    }
}

fn check_tunnels(request: &SitesRequest, findings: &mut Findings) {
    let mut owners: BTreeMap<&str, &SiteName> = BTreeMap::new();
    for (name, site) in &request.sites {
        let Some(device) = &site.tunnel else { continue };
        let owner = *owners.entry(device).or_insert(name);
        if owner != name {
            let remedy = "give each its own device, or name a shared device with --tunnel instead";
            findings.error(&format!("sites.{name}.tunnel"), device, &format!("it also leads to {owner}"), remedy);
        }
    }
}

fn check_agent(site: &Site, findings: &mut Findings) {
    let key = |key: &str| format!("sites.{}.{key}", site.name);
    let (cause, remedy) = ("only an agent can do this, and the site has none", "remove the key, or run an agent there");
    if site.masquerade && !site.has_agent {
        findings.error(&key("masquerade"), "", cause, remedy);
    }
    let Some(listen) = site.dns_listen else { return };
    if !site.has_agent {
        findings.error(&key("dns-listen"), listen, cause, remedy);
    } else if site.agent_address().is_none() && !site.networks.is_empty() {
        let cause = "the agent asks other sites' servers over IPv4, and the site has no IPv4 network";
        findings.error(&key("dns-listen"), listen, cause, "add one, or remove the key");
    }
}

fn check_zones(sites: &[Site], findings: &mut Findings) {
    let mut owners: BTreeMap<&str, &SiteName> = BTreeMap::new();
    for site in sites {
        for zone in &site.zones {
            let subject = format!("sites.{}.dns", site.name);
            if !is_domain_name(&zone.name) {
                findings.error(&subject, &zone.name, "not a zone's name", "write one such as acme.lan");
            } else if let Some(owner) = owners.insert(&zone.name, &site.name) {
                let cause = format!("the zone is already given for {owner}");
                findings.error(&subject, &zone.name, &cause, "a name can lead to only one server, so keep one");
            }
            if site.to_tunnel(zone.server.into()).is_none() {
                let cause = format!("its server {} is outside the site's networks", zone.server);
                findings.error(&subject, &zone.name, &cause, "write the server's real address");
            }
        }
    }
}

fn is_domain_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && label.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-' || c == b'_')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}
