//! Who reaches whom, over real OpenVPN, without HA.

use std::net::IpAddr;
use std::thread;

use etherparse::TransportSlice;
use socket2::{Protocol, Type};
use twinat_lab::*;

/// The seed end's own address, another pod, a service and a node.
const TARGETS: [&str; 4] = ["10.100.23.42", "10.100.200.7", "10.96.0.10", "10.250.9.1"];

#[test]
fn proxy_reaches_shoot_pod_with_its_own_address() {
    let lab = Lab::builder().build();
    let proxy = lab.seed().proxy();
    assert_eq!(proxy.who("10.100.23.42"), "seed-end");

    let agents = lab.start_agents();
    assert_eq!(proxy.ask("10.100.23.42").unwrap(), Greeting::new("shoot", "10.100.23.42", lab.shoot().address()));

    drop(agents);
    lab.seed().twinat(["cleanup"]).success();
    assert_eq!(proxy.who("10.100.23.42"), "seed-end");
    assert_eq!(proxy.who("10.100.200.7"), "decoy");
}

#[test]
fn another_gid_reaches_the_seed_at_the_same_addresses() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents();
    for (target, host) in TARGETS.into_iter().zip(["seed-end", "decoy", "decoy", "decoy"]) {
        lab.seed().proxy().assert_reaches_shoot(target);
        for other in [lab.seed().client(), lab.seed().client().gid(PROXY_GID + 1).uid(PROXY_GID)] {
            assert_eq!(other.ask(target).unwrap(), Greeting::new(host, target, "10.100.23.42"));
            assert_eq!(other.ask_udp(target, b"hello").unwrap().host, host);
        }
    }
}

#[test]
fn tcp_carries_ten_megabytes_each_way_to_every_class() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents();
    for target in TARGETS {
        let connection = lab.seed().proxy().connect(target).unwrap();
        assert_eq!(connection.greeting, Greeting::new("shoot", target, lab.shoot().address()));
        connection.echo(10_000_000).unwrap();
    }
    assert_eq!(lab.decoy().visits(), []);
}

#[test]
fn udp_crosses_whole_and_in_fragments() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents();
    for target in TARGETS {
        for length in [1, 8192] {
            let payload: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            let greeting = lab.seed().proxy().ask_udp(target, &payload).unwrap();
            assert_eq!(greeting, Greeting::new("shoot", target, lab.shoot().address()));
        }
    }
    assert_eq!(lab.decoy().visits(), []);
}

#[test]
fn a_zero_udp_checksum_stays_zero() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents();
    let (proxy, mut capture) = (lab.seed().proxy(), lab.shoot_hosts().capture());
    for target in TARGETS {
        let socket = proxy.udp(target, ECHO_PORT).unwrap();
        let header = [socket.local_addr().unwrap().port(), ECHO_PORT, 8 + 4, 0].map(u16::to_be_bytes).concat();
        let raw = proxy.socket(ip(target), Type::RAW, Some(Protocol::UDP)).unwrap();
        raw.send_to(&[&header[..], b"zero"].concat(), &socket_address(target, 0).into()).unwrap();

        let mut reply = [0; 100];
        let length = socket.recv(&mut reply).unwrap();
        assert_eq!(String::from_utf8_lossy(&reply[..length]), format!("shoot {target} 10.100.0.2\nzero"));
        let arrived = capture.take().into_iter().find(|packet| packet.destination == ip(target)).unwrap();
        assert!(matches!(arrived.transport(), Some(TransportSlice::Udp(udp)) if udp.checksum() == 0));
    }
}

#[test]
fn ping_goes_to_the_shoot_only_for_the_proxy() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents();
    let mut capture = lab.shoot_hosts().capture();
    for target in TARGETS {
        for (dialer, crosses) in [(lab.seed().proxy(), true), (lab.seed().client(), false)] {
            dialer.ping(target).unwrap();
            assert_eq!(capture.take().iter().any(|packet| packet.destination == ip(target)), crosses, "{target}");
        }
    }
}

#[test]
fn a_closed_port_in_the_shoot_refuses_tcp_and_udp() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents();
    let (proxy, mut capture) = (lab.seed().proxy(), lab.seed().capture());
    assert_eq!(proxy.tcp("10.96.0.10", 9).unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
    let error = Dialer::exchange(&proxy.udp("10.96.0.10", 9).unwrap(), b"anyone?").unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionRefused);
    assert_eq!(capture.take_on("tun0").iter().filter(|packet| packet.source == ip("243.0.0.10")).count(), 2);
}

#[test]
fn anyone_may_dial_an_alias_forwarded_pods_included() {
    let lab = Lab::builder().build();
    let (pod, address) = lab.add_seed_pod();
    pod.client().assert_unreachable("244.0.23.42");

    let _agents = lab.start_agents();
    let mut capture = lab.seed().capture();
    let expected = Greeting::new("shoot", "10.100.23.42", lab.shoot().address());
    let connection = pod.client().connect("244.0.23.42").unwrap();
    assert_eq!(connection.greeting, expected);
    connection.echo(1_000_000).unwrap();
    assert_eq!(pod.client().ask_udp("244.0.23.42", b"hello").unwrap(), expected);
    assert!(capture.take_on("tun0").iter().any(|packet| packet.source == lab.networks().seed_alias(address)));
    assert_eq!(lab.seed().client().ask("244.0.23.42").unwrap(), expected);

    // A gid does not travel with a packet.
    assert_eq!(pod.proxy().who("10.250.9.1"), "decoy");
}

#[test]
fn the_proxy_may_be_told_by_uid_or_mark_instead() {
    let lab = Lab::builder().build();
    let _shoot = lab.shoot().agent().start();
    let _seed = lab.seed().agent().set("proxy-uid", 1234).set("proxy-mark", 77).start();
    let client = || lab.seed().client();
    client().uid(1234).assert_reaches_shoot("10.100.23.42");
    client().mark(77).assert_reaches_shoot("10.100.23.42");
    for other in [lab.seed().proxy(), client().gid(1234), client().mark(78)] {
        assert_eq!(other.who("10.100.23.42"), "seed-end");
    }
}

#[test]
fn every_prefix_length_maps_its_first_and_last_address() {
    let halves: Vec<_> = (9..=32)
        .map(|length| format!("{}/{length}", std::net::Ipv4Addr::from(10 << 24 | 1 << (32 - length))))
        .collect();
    let services = "172.20.37.64/27,172.16.0.0/12,192.168.7.0/24,172.20.36.0/23";
    let networks = Networks::new("100.96.0.0/11", "11.0.0.0/8", services, &halves.join(","));
    let lab = Lab::builder().networks(networks.clone()).build();
    let _agents = lab.start_agents();
    let mut capture = lab.seed().capture();

    for target in networks.shoot_ranges().flat_map(|range| [range.network(), range.broadcast()]) {
        assert_eq!(lab.seed().proxy().ask(target).unwrap(), Greeting::new("shoot", target, "11.0.0.2"));
        let syn = capture.take_on("tun0").into_iter().find(|packet| packet.tcp().is_some_and(|tcp| tcp.syn())).unwrap();
        assert_eq!((syn.source, syn.destination), (ip("241.96.23.42"), networks.shoot_alias(target)), "{target}");
        assert_eq!(lab.seed().client().who(target), "decoy");
    }
    // An address in nested ranges is reached through the alias of each.
    for alias in ["243.4.37.65", "243.16.1.65", "243.16.3.1"] {
        assert_eq!(lab.seed().client().ask(alias).unwrap().local, ip("172.20.37.65"), "{alias}");
    }
    for outside in ["172.15.255.255", "172.32.0.0", "10.0.0.0"] {
        lab.seed().proxy().assert_unreachable(outside);
    }
}

#[test]
fn ipv6_crosses_untranslated_beside_ipv4() {
    let lab = Lab::builder().networks(Networks::overlapping().dual_stack()).build();
    assert_eq!(lab.seed().proxy().who("2001:db8:1::77"), "decoy");
    let _agents = lab.start_agents();
    lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
    assert_ipv6_crosses(&lab);
}

#[test]
fn an_ipv6_only_shoot_works() {
    let networks = Networks::new("10.100.0.0/16", "2001:db8:1::/64", "2001:db8:2::/112", "2001:db8:3::/64");
    let lab = Lab::builder().networks(networks).build();
    lab.seed().proxy().assert_unreachable("2001:db8:1::77");
    let _agents = lab.start_agents();
    assert_ipv6_crosses(&lab);
}

#[test]
fn agents_may_start_before_the_tunnel_and_routes_follow_it() {
    let mut lab = Lab::builder().build_without_tunnels();
    let agents = lab.start_agents();
    let proxy = lab.seed().proxy();
    proxy.assert_unreachable("10.100.23.42");
    assert_eq!(agents.seeds[0].metrics().count("tunnel_up", &[]), 0);

    lab.start_tunnels();
    proxy.wait_for_host("10.100.23.42", "shoot");
    let connection = proxy.connect("10.100.23.42").unwrap();
    for openvpn in [&lab.servers()[0], lab.clients_at(lab.shoot())[0]] {
        openvpn.kill();
        proxy.assert_unreachable("10.100.23.42");
        assert!(agents.seeds[0].is_ready() && agents.shoots[0].is_ready(), "readiness must not depend on the tunnel");
        openvpn.restart();
        proxy.wait_for_host("10.100.23.42", "shoot");
        connection.assert_alive();
    }
    agents.seeds[0].wait_for_count("tunnel_up", &[("device", "tun0")], 1);
}

#[test]
fn the_printed_openvpn_lines_carry_more_than_256_destinations() {
    let networks = Networks::overlapping().dual_stack();
    let lines = Bare::new(Side::Seed, &networks).agent().run(&["plan", "-o", "openvpn"]).success();
    let lab = Lab::builder().networks(networks.clone()).iroutes(&lines).build();
    let _agents = lab.start_agents();
    for target in net("10.100.8.0/22").hosts().take(600).chain(["10.96.0.1", "10.250.9.1", "2001:db8:2::1"].map(ip)) {
        lab.seed().proxy().assert_reaches_shoot(target);
    }

    let without = Lab::builder().networks(networks).iroutes("").build();
    let _agents = without.start_agents();
    without.seed().proxy().assert_unreachable("10.100.8.1");
}

#[test]
fn ten_thousand_short_connections_share_the_masquerade() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents();
    // Two sources, so that connections really compete for the same port of the shoot end.
    let (pod, _) = lab.add_seed_pod();
    let sources = [(lab.seed().proxy(), "10.96.0.1"), (pod.client(), "243.0.0.1")];
    thread::scope(|scope| {
        for (dialer, target) in sources.iter().cycle().take(200) {
            scope.spawn(move || (0..50).for_each(|_| assert_eq!(dialer.who(target), "shoot")));
        }
    });
    assert_eq!(lab.shoot_hosts().visits().len(), 10_000);
}

#[test]
fn the_shoot_end_masquerades_only_what_came_from_the_tunnel() {
    let lab = Lab::builder().build();
    let neighbour = Host::new("neighbour");
    lab.shoot().attach("ens5", &neighbour, &[ip("10.250.8.77")]);
    lab.shoot_hosts().ip("route add unicast 10.250.8.77 via 10.100.0.2 dev end0 onlink table local");
    let _agents = lab.start_agents();
    let greeting = lab.seed().proxy().ask("10.250.8.77").unwrap();
    assert_eq!(greeting, Greeting::new("neighbour", "10.250.8.77", lab.shoot().address()));
    assert_eq!(neighbour.client().ask("10.96.0.1").unwrap().peer, ip("10.250.8.77"));
}

fn assert_ipv6_crosses(lab: &Lab) {
    let mut capture = lab.seed().capture();
    let shoot_end: IpAddr = *lab.shoot().addresses().last().unwrap();
    for target in ["2001:db8:1::77", "2001:db8:2::a", "2001:db8:3::1"] {
        let connection = lab.seed().proxy().connect(target).unwrap();
        assert_eq!(connection.greeting, Greeting::new("shoot", target, shoot_end));
        connection.echo(200_000).unwrap();
        assert_eq!(lab.seed().client().ask_udp(target, &[7; 4000]).unwrap(), connection.greeting);
        lab.seed().client().ping(target).unwrap();
        assert!(capture.take_on("tun0").iter().any(|packet| packet.destination == ip(target)));
    }
}
