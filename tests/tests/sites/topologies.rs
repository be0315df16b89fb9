//! Two offices, a mesh, transit through a hub, and networks of other shapes.

use std::net::Ipv4Addr;

use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::*;

#[test]
fn two_offices_need_no_allow_and_each_keeps_its_own_lan() {
    for vpn in [Vpn::OpenVpn, Vpn::WireGuard] {
        let lab = offices(vpn).build();
        let (east, west) = (&lab["east"], &lab["west"]);
        let _east = east.agent().start();
        assert_blocked(&[(east.host(50), west.alias(20), west.host(20))]);

        let _west = west.agent().start();
        for (from, to) in [(east, west), (west, east)] {
            connect(from, to).echo(100_000).unwrap();
            let twin = from.host(20).client().ask(to.alias(20)).unwrap();
            assert_eq!(twin, Greeting::new(to.host(20).name(), "192.168.1.20", from.alias(20)));
            assert_eq!(from.client().who("192.168.1.20"), from.host(20).name());
            assert_eq!(from.host(50).client().who("10.99.0.1"), from.decoy().name());
        }
    }
}

#[test]
fn a_mesh_joins_the_pairs_that_allow_lists_and_needs_no_third_site() {
    let lab = offices(Vpn::WireGuard).site(Site::agent("north", "10.203.1.0/24"));
    let lab = lab.allow("- {from: east, to: '*'}\n- {from: west, to: north}\n- {from: north, to: east}").build();
    let _agents = lab.start_agents();
    let (east, west, north) = (&lab["east"], &lab["west"], &lab["north"]);
    for (from, to) in [(east, west), (east, north), (west, north), (north, east)] {
        connect(from, to);
    }
    assert_blocked(&[(west.host(50), east.alias(20), east.host(20)), (north.host(50), west.alias(20), west.host(20))]);

    east.kill_vpn();
    connect(west, north);
    lab.assert_no_leaks();
}

#[test]
fn customers_that_may_talk_do_so_through_the_hub() {
    for vpn in [Vpn::OpenVpn, Vpn::WireGuard] {
        let names =
            if vpn == Vpn::WireGuard { &["acme", "bolt", "dune"][..] } else { &["acme", "bolt", "cole", "dune"] };
        let list = names.join(", ");
        let lab = customers(vpn).allow(&format!("- {{from: [{list}], to: [{list}]}}")).build();
        let _agents = lab.start_agents();
        for (from, to) in names.iter().flat_map(|from| names.iter().map(move |to| (from, to))).filter(|(a, b)| a != b) {
            let (from, to) = (&lab[from], &lab[to]);
            connect(from, to).echo(50_000).unwrap();
            assert_eq!(from.host(50).client().ask_udp(to.alias(20), &[7; 4000]).unwrap().peer, from.alias(50));
            let closed = Dialer::exchange(&from.host(50).client().udp(to.alias(20), 9).unwrap(), b"").unwrap_err();
            assert_eq!(closed.kind(), std::io::ErrorKind::ConnectionRefused, "{} to {}", from.name(), to.name());
        }
        let (noc, acme) = (&lab["noc"], &lab["acme"]);
        assert_blocked(&[(acme.host(50), noc.alias(20), noc.host(20)), (noc.host(50), acme.alias(20), acme.host(20))]);
        lab.assert_no_leaks();
    }
}

#[test]
fn a_network_with_no_alias_and_ipv6_cross_as_they_are() {
    for vpn in [Vpn::OpenVpn, Vpn::WireGuard] {
        let lab = SitesLab::builder(vpn)
            .hub(Site::agent("noc", "10.200.1.0/24").network("172.16.5.0/24").network("2001:db8:1::/64"))
            .site(Site::agent("acme", "10.201.1.0/24").network("172.16.6.0/24").network("2001:db8:2::/64"))
            .allow("- {from: noc, to: acme}\n- {from: acme, to: ['noc:172.16.5.20', 'noc:2001:db8:1::20']}")
            .build();
        let _agents = lab.start_agents();
        let (noc, acme) = (&lab["noc"], &lab["acme"]);
        for (caller, source, target, host, local, seen) in [
            (noc, "172.16.5.50", "172.16.6.20", "acme-20", "172.16.6.20", "172.16.5.50"),
            (noc, "172.16.5.50", "10.201.1.20", "acme-20", "192.168.1.20", "172.16.5.50"),
            (acme, "192.168.1.50", "172.16.5.20", "noc-20", "172.16.5.20", "10.201.1.50"),
            (noc, "2001:db8:1::50", "2001:db8:2::20", "acme-20", "2001:db8:2::20", "2001:db8:1::50"),
            (noc, "2001:db8:1::50", "2001:db8:2::1", "acme-gateway", "2001:db8:2::1", "2001:db8:1::50"),
            (acme, "2001:db8:2::50", "2001:db8:1::20", "noc-20", "2001:db8:1::20", "2001:db8:2::50"),
        ] {
            let (client, expected) = (caller.host(50).client().source(source, 0), Greeting::new(host, local, seen));
            let connection = client.connect(target).unwrap_or_else(|error| panic!("{source} to {target}: {error}"));
            assert_eq!(connection.greeting, expected);
            connection.echo(100_000).unwrap();
            assert_eq!(client.ask_udp(target, b"datagram").unwrap(), expected);
            client.ping(target).unwrap();
        }
        assert_eq!(noc.client().ask("2001:db8:2::20").unwrap().peer, ip("2001:db8:1::1"));
        assert_blocked(&["172.16.5.50", "2001:db8:1::50"].map(|address| (acme.host(50), ip(address), noc.host(50))));
        lab.assert_no_leaks();
    }
}

/// OpenVPN's default limit of 256 routes for a client counts single addresses.
#[test]
fn networks_of_unequal_sizes_map_every_address_and_openvpn_carries_them_all() {
    let networks =
        [("172.20.4.0/22", "10.210.8.0/22"), ("172.21.0.128/25", "10.211.7.0/25"), ("172.22.0.9/32", "10.212.0.6/32")];
    let mut lab = customers(Vpn::OpenVpn).build_without_tunnels();
    let mut file = lab.file();
    let mut expected = Vec::new();
    for (name, shift) in [("acme", 0), ("dune", 10 << 16)] {
        let mut site = lab[name].site().clone();
        for (real, alias) in networks.map(|(real, alias)| (net(real), alias.parse::<ipnet::Ipv4Net>().unwrap())) {
            let first = alias.network().to_bits() + shift;
            site = site.network(&format!("{real}={}/{}", Ipv4Addr::from(first), alias.prefix_len()));
            lab[name].ip(&format!("route add {real} via 192.168.1.20"));
            lab[name].host(20).answer_for([real]);
            let addresses = real.subnets(32).unwrap().zip(first..);
            expected.extend(addresses.map(|(real, alias)| (name, real.addr(), Ipv4Addr::from(alias))));
        }
        file = file.with(site);
    }
    lab.gateways().iter().for_each(|gateway| gateway.write_config(&file));
    lab.start_tunnels();
    let _agents = lab.start_agents();

    let client = lab["noc"].host(50).client();
    for (name, real, alias) in expected {
        let greeting = client.ask_udp(alias, b"each").unwrap_or_else(|error| panic!("{alias}: {error}"));
        assert_eq!(greeting, Greeting::new(&format!("{name}-20"), real, "10.200.1.50"));
    }
    assert_eq!(client.who("10.211.7.128"), "noc-decoy");
}
