use nat_core::{DEFAULT_POOL, DnsZone, Endpoint, Service, SitePlan, SiteRequest, SitesRequest};

use crate::{parsed, request, rule, site};

fn offices() -> SitesRequest {
    request(&[("a", "192.168.1.0/24=10.201.1.0/24"), ("b", "192.168.1.0/24=10.202.1.0/24")])
}

fn edit<'a>(request: &'a mut SitesRequest, name: &str) -> &'a mut SiteRequest {
    request.sites.get_mut(name).unwrap()
}

fn zone(name: &str, server: &str) -> DnsZone {
    DnsZone { name: name.into(), server: server.parse().unwrap() }
}

/// The change must cause this one fault.
#[track_caller]
fn assert_fault(subject: &str, words: &str, change: impl FnOnce(&mut SitesRequest)) {
    let mut request = offices();
    change(&mut request);
    let faults = SitePlan::new(&request).unwrap_err();
    assert!(faults.len() == 1 && faults[0].subject == subject && faults[0].to_string().contains(words), "{faults:#?}");
}

#[test]
fn each_fault_of_a_network_names_its_site() {
    for (networks, words) in [
        ("", "no network"),
        ("192.168.1.0/24", "plan --pin"),
        ("192.168.1.0/24=10.201.0.0/16", "differ in size"),
        ("10.5.0.0/24=10.5.0.0/24", "equals the network"),
        ("10.5.0.0/24=192.168.1.0/24", "overlaps the network 192.168.1.0/24 of b"),
        ("10.5.0.0/24=10.6.0.0/24 10.6.0.0/16=10.7.0.0/16", "overlaps the network 10.6.0.0/16 of a"),
        ("10.5.0.0/16 10.5.1.0/24", "of the same site"),
        ("fd00::/64=10.201.1.0/24", "only IPv4"),
        ("fd00::/64=fd01::/64", "only IPv4"),
        ("10.5.0.0/24=224.0.1.0/24", "multicast"),
        ("10.5.0.0/24=127.0.1.0/24", "loopback"),
        ("10.5.0.0/24=255.255.255.0/24", "broadcast"),
        ("0.0.0.0/0", "0.0.0.0/8"),
    ] {
        assert_fault("sites.a.networks", words, |request| *edit(request, "a") = site(networks));
    }
    let faults = SitePlan::new(&request(&[("a", "fd00::/48"), ("b", "fd00::/64")])).unwrap_err();
    assert!(faults.len() == 2 && faults.iter().all(|fault| fault.cause.contains("IPv6 is never translated")));
}

#[test]
fn the_hub_the_agents_and_the_tunnels_must_fit_together() {
    let hub = |request: &mut SitesRequest, name: &str| request.hub = name.parse().ok();
    assert_fault("sites", "fewer than two", |request| _ = request.sites.remove("b"));
    assert_fault("hub", "no such site", |request| hub(request, "c"));
    assert_fault("hub", "sites.b.agent is none", |request| edit(request, "b").has_agent = false);
    let with_hub = |subject, words, name, change: fn(&mut SiteRequest)| {
        assert_fault(subject, words, |request| {
            hub(request, "a");
            edit(request, "b").has_agent = false;
            change(edit(request, name));
        })
    };
    with_hub("sites.a.agent", "needs an agent", "a", |site| site.has_agent = false);
    with_hub("sites.a.tunnel", "leads to itself", "a", |site| site.tunnel = Some("wg0".into()));
    with_hub("sites.b.masquerade", "only an agent", "b", |site| site.masquerade = true);
    with_hub("sites.b.dns-listen", "only an agent", "b", |site| site.dns_listen = "192.168.1.1:53".parse().ok());
    assert_fault("sites.b.tunnel", "also leads to a", |request| {
        request.sites.values_mut().for_each(|site| site.tunnel = Some("wg0".into()));
    });
}

#[test]
fn a_zone_has_a_plain_name_and_one_server_inside_its_site() {
    let zones = |name, server| move |request: &mut SitesRequest| edit(request, "b").zones.push(zone(name, server));
    assert_fault("sites.b.dns", "outside the site's networks", zones("b.lan", "10.202.1.20"));
    for name in ["", ".", "b..lan", "*.lan", "b lan"] {
        assert_fault("sites.b.dns", "not a zone's name", zones(name, "192.168.1.20"));
    }
    assert_fault("sites.b.dns", "already given for a", |request| {
        edit(request, "a").zones.push(zone("corp.lan", "192.168.1.20"));
        zones("Corp.LAN.", "192.168.1.20")(request);
    });
    assert_fault("sites.b.dns-listen", "no IPv4 network", |request| {
        *edit(request, "b") = SiteRequest { dns_listen: "[fd00::1]:53".parse().ok(), ..site("fd00::/64") };
    });
}

#[test]
fn each_fault_of_a_rule_names_its_place() {
    for (from, to, subject, words) in [
        ("c", "b", "allow[1].from", "no such site"),
        ("a", "* c:192.168.1.1", "allow[1].to", "no such site"),
        ("a", "", "allow[1].to", "not given"),
        ("a:192.168.0.0/16", "b", "allow[1].from", "outside the networks of a"),
        ("a", "b:10.202.1.20", "allow[1].to", "write the real address 192.168.1.20"),
    ] {
        assert_fault(subject, words, |request| request.allow = Some(vec![rule("a", "b", ""), rule(from, to, "")]));
    }
    assert_fault("allow", "more than two sites", |request| {
        request.allow = None;
        request.sites.insert("c".parse().unwrap(), site("172.16.0.0/24"));
    });
}

#[test]
fn host_bits_and_aliases_that_windows_cannot_reach_are_warnings() {
    assert_eq!(SitePlan::new(&offices()).unwrap().warnings(), []);
    let mut request = request(&[("a", "192.168.1.7/24=10.201.1.9/24"), ("b", "192.168.1.0/24=240.0.1.0/24")]);
    request.allow = Some(vec![rule("a:192.168.1.77/28", "b", "")]);
    let plan = SitePlan::new(&request).unwrap();
    let warnings: Vec<_> = plan.warnings().iter().map(ToString::to_string).collect();
    let expected = ["read as 192.168.1.0/24=10.201.1.0/24", "Windows", "read as 192.168.1.64/28"];
    assert!(warnings.len() == 3 && warnings.iter().zip(expected).all(|(text, words)| text.contains(words)));
    assert_eq!(*plan.permits()[0].from, parsed("10.201.1.64/28")[..]);
}

#[test]
fn the_id_follows_names_networks_and_aliases_alone() {
    let id = |change: fn(&mut SitesRequest)| {
        let mut request = offices();
        change(&mut request);
        SitePlan::new(&request).unwrap().id()
    };
    assert_eq!(id(|_| {}), id(|request| request.allow = None));
    assert_ne!(id(|_| {}), id(|request| *edit(request, "b") = site("192.168.1.0/24=10.203.1.0/24")));
    assert_ne!(id(|_| {}), id(|request| *edit(request, "b") = site("192.168.2.0/24=10.202.1.0/24")));
}

#[test]
fn a_pool_must_be_unicast_and_have_room() {
    let request = request(&[("a", "192.168.0.0/16"), ("b", "192.168.1.0/24")]);
    assert_eq!(request.pinned(DEFAULT_POOL).unwrap().sites["b"], site("192.168.1.0/24=10.193.0.0/24"));
    for (pool, subject) in [("224.0.0.0/8", "pool"), ("10.9.0.0/16", "sites.b.networks")] {
        assert_eq!(request.pinned(pool.parse().unwrap()).unwrap_err()[0].subject, subject);
    }
}

#[test]
fn services_and_endpoints_print_as_they_are_written() {
    for text in ["tcp/443", "udp/5000-5010", "icmp", "tcp", "udp/65535"] {
        assert_eq!(text.parse::<Service>().unwrap().to_string(), text);
    }
    for text in ["", "443", "443/tcp", "tcp/", "tcp/0", "tcp/65536", "tcp/9-8", "tcp/1-", "icmp/8", "sctp/1"] {
        assert!(text.parse::<Service>().is_err(), "{text}");
    }
    for text in ["*", "acme", "acme:192.168.1.5", "acme:192.168.1.0/28", "acme:fd00::1"] {
        assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
    }
    for text in ["", "Acme", "../acme", "acme:", "acme:10.0.0.1:80", "*:10.0.0.1", "10.0.0.1", "fd00::1"] {
        assert!(text.parse::<Endpoint>().is_err(), "{text}");
    }
}
