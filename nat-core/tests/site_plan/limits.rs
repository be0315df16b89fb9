use std::net::Ipv4Addr;
use std::sync::Arc;

use nat_core::{DEFAULT_POOL, Policy, Service, SiteId, SiteLimits, SitePlan, SitesRequest};

use crate::{request, rule, site};

/// A hub and its customers, which all have the same networks and no aliases yet.
fn customers(count: usize, networks: &str) -> SitesRequest {
    let sites = (0..count).map(|number| (format!("s{number:04}").parse().unwrap(), site(networks)));
    SitesRequest { hub: "s0000".parse().ok(), sites: sites.collect(), allow: Some(Vec::new()) }
}

#[test]
fn the_largest_request_gives_a_plan_whose_rules_share_the_list_of_all_networks() {
    let mut request = customers(SiteLimits::SITES, "192.168.1.0/26 192.168.2.0/26 192.168.3.0/26 192.168.4.0/26");
    let both_ways = |name: &str| [rule("*", &format!("{name}:192.168.1.1"), "icmp"), rule(name, "s0000", "udp/514")];
    request.allow = Some(request.sites.keys().flat_map(|name| both_ways(name.as_str())).collect());
    let plan = SitePlan::new(&request.pinned(DEFAULT_POOL).unwrap()).unwrap();
    assert_eq!((plan.mappings().len(), plan.permits().len()), (SiteLimits::NETWORKS, SiteLimits::RULES));
    assert!(plan.permits().iter().step_by(2).all(|permit| Arc::ptr_eq(&permit.from, &plan.permits()[0].from)));

    let policy = Policy::new(plan.permits().iter().cloned().chain(plan.probe_permits(9471)));
    let [hub, last] = [0, SiteLimits::SITES - 1]
        .map(|site| plan.site(SiteId(site)).to_tunnel(Ipv4Addr::new(192, 168, 2, 9).into()).unwrap());
    assert!(policy.allows(last, hub, 17, 514) && !policy.allows(hub, last, 17, 514));
    assert_eq!(plan.partners(SiteId(7)).len(), SiteLimits::SITES - 1);
}

#[test]
fn each_limit_is_named_when_it_is_passed() {
    let networks = |count: usize| (0..count).map(|number| format!("10.0.{number}.0/24 ")).collect::<String>();
    let with_rules =
        |rules| SitesRequest { allow: Some(rules), ..request(&[("a", &networks(100)), ("b", "10.1.0.0/24")]) };
    let mut tunnels = customers(SiteLimits::TUNNELS + 1, "10.0.0.0/24");
    tunnels.sites.iter_mut().for_each(|(name, site)| site.tunnel = Some(name.to_string()));
    let mut ports = rule("a", "b", "");
    ports.ports = vec![Service::Icmp; SiteLimits::PORTS_PER_RULE + 1];

    for (request, subject, limit) in [
        (customers(SiteLimits::SITES + 1, "10.0.0.0/24"), "sites", SiteLimits::SITES),
        (customers(SiteLimits::NETWORKS / 100 + 1, &networks(100)), "sites", SiteLimits::NETWORKS),
        (request(&[("a", &networks(101)), ("b", "")]), "sites.a.networks", SiteLimits::NETWORKS_PER_SITE),
        (tunnels, "sites", SiteLimits::TUNNELS),
        (with_rules(vec![rule("a", "b", ""); SiteLimits::RULES + 1]), "allow", SiteLimits::RULES),
        (with_rules(vec![ports]), "allow[0].ports", SiteLimits::PORTS_PER_RULE),
        (with_rules(vec![rule("a a", "a", ""); SiteLimits::RULES]), "allow", SiteLimits::RANGES_IN_RULES),
    ] {
        let faults = SitePlan::new(&request).unwrap_err();
        assert!(faults[0].subject == subject && faults[0].cause.ends_with(&format!("limit is {limit}")), "{faults:?}");
        assert_eq!(request.pinned(DEFAULT_POOL), Err(faults));
    }
}
