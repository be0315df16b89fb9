//! The profile for any number of sites, which call each other by their aliases.

use std::collections::BTreeMap;

use ipnet::{IpNet, Ipv6Net};
use nat_core::{SiteId, SiteMapping, SiteNetwork, SitePlan, SiteProblem};
use twinat_netlink::nft::DevicePattern;

use crate::config::{RouteMode, SitesSettings};
use crate::intent::{Access, AddressClass, Description, Intent, Mutual, RouteOwner, Site, Warning};

const HTTPS_PORT: u16 = 443;

pub fn intent(settings: &SitesSettings) -> Intent {
    let plan = &settings.plan;
    let dedicated_tunnels = dedicated_tunnels(plan, settings.site);
    let mut shared_tunnels = settings.tunnels.clone();
    shared_tunnels.retain(|tunnel| !dedicated_tunnels.values().any(|dedicated| dedicated == tunnel));

    Intent {
        sites: plan.sites().iter().enumerate().map(|(position, of_plan)| site(SiteId(position), of_plan)).collect(),
        local: settings.site,
        peers: BTreeMap::new(),
        translates: true,
        plan_id: plan.id(),
        tunnels: shared_tunnels.iter().chain(dedicated_tunnels.values()).cloned().collect(),
        access: Access::Mutual(Mutual {
            plan: plan.clone(),
            shared_tunnels,
            dedicated_tunnels,
            others: settings.others,
            probing: settings.probing.clone(),
        }),
        // The unspecified address: the VPN's own addresses get no special treatment here.
        transfer_network: Ipv6Net::from(std::net::Ipv6Addr::UNSPECIFIED),
        encapsulation: None,
        mss: settings.mss,
        fragment_rate: None,
        route_owner: if settings.routes == RouteMode::Leave { RouteOwner::Operator } else { RouteOwner::Agent },
        may_enable_forwarding: settings.daemon.set_sysctls,
        lock: settings.daemon.lock,
        description: Description {
            topology: if plan.hub().is_some() { "hub" } else { "mesh" }.into(),
            reason: "the sites' file gives the aliases".into(),
            without_agent: "no twinat",
            warnings: plan.warnings().iter().map(warning).collect(),
        },
    }
}

/// Where there is a hub, only it has such devices.
fn dedicated_tunnels(plan: &SitePlan, local: SiteId) -> BTreeMap<SiteId, DevicePattern> {
    if plan.hub().is_some_and(|hub| hub != local) {
        return BTreeMap::new();
    }
    let others = plan.sites().iter().enumerate().filter(|&(position, _)| SiteId(position) != local);
    let device = |name: &String| name.parse().expect("the settings hold valid device names");
    others.filter_map(|(position, site)| Some((SiteId(position), device(site.tunnel.as_ref()?)))).collect()
}

/// Each network is a class of its own, whose pool is its alias.
fn site(id: SiteId, site: &nat_core::Site) -> Site {
    let class = |network: &SiteNetwork| AddressClass {
        name: site.name.to_string(),
        pool: network.alias,
        ranges: vec![network.real],
        mappings: match (network.real, network.alias) {
            (IpNet::V4(real), Some(alias)) => vec![SiteMapping { site: id, real, alias }],
            _ => Vec::new(),
        },
        typical_port: HTTPS_PORT,
    };
    let classes = site.networks.iter().map(class).collect();
    Site { id, name: site.name.clone(), host_noun: "host", classes, unshared: Vec::new() }
}

fn warning(problem: &SiteProblem) -> Warning {
    let subject = format!("{} {}", problem.subject, problem.value).trim_end().into();
    Warning { subject, cause: problem.cause.clone(), remedy: problem.remedy.clone() }
}
