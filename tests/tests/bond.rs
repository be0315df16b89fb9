//! twinat inside Gardener's own HA plumbing, where vpn2's path controller owns the routes.
//!
//! Veth pairs stand in for the bond and its ip6tnl devices, under their real names.

use std::net::UdpSocket;

use twinat_lab::*;

const SEED_BOND: &str = "fd8f:6d53:b97a:1::a:1";
const SHOOT_BOND: &str = "fd8f:6d53:b97a:1::b:0";

#[test]
fn devices_that_appear_later_are_translated_and_filtered() {
    for (networks, translated) in [(Networks::overlapping(), true), (Networks::disjoint(), false)] {
        let ends = [Side::Seed, Side::Shoot].map(|side| Bare::new(side, &networks));
        let agents = ends.each_ref().map(|end| end.agent().vpn2_environment(end.side(), &networks, true).start());
        let [seed, shoot] = &ends;
        let (nodes, seed_address) =
            if translated { ("242.0.0.0/22", "241.100.23.42") } else { ("10.250.8.0/22", "10.100.23.42") };

        add_devices(seed, shoot);
        assert!(!seed.proxy().impatient().ask("10.250.9.1").is_ok_and(|greeting| greeting.host == "shoot"));
        seed.ip(&format!("route add {nodes} via inet6 fe80::b dev bond0-ip6tnl0"));
        shoot.ip(&format!("route add {seed_address} via inet6 fe80::a dev bond0ip6tnl0a01"));

        let mut capture = shoot.capture();
        let connection = seed.proxy().connect("10.250.9.1").unwrap();
        assert_eq!(connection.greeting, Greeting::new("shoot", "10.250.9.1", shoot.address()));
        connection.echo(1_000_000).unwrap();
        let syn = capture.take_on("bond0ip6tnl0a01").into_iter().find(|packet| packet.tcp().is_some()).unwrap();
        assert_eq!(syn.source, ip(seed_address));
        assert!(net(nodes).contains(&syn.destination));

        shoot.client().assert_unreachable(seed_address);
        shoot.client().assert_unreachable(SEED_BOND);
        assert!(agents[0].metrics().count("dropped_packets_total", &[("reason", "from-tunnel")]) >= 2);
        for (end, agent) in ends.iter().zip(&agents) {
            let routes = end.twinat_routes();
            assert!(routes.iter().all(|route| route.starts_with("unreachable 24")), "{routes:?}");
            assert!(!translated || !routes.is_empty());
            assert!(agent.is_ready());
        }
    }
}

#[test]
fn the_path_controllers_own_traffic_keeps_working() {
    let networks = Networks::overlapping();
    let ends = [Side::Seed, Side::Shoot].map(|side| Bare::new(side, &networks));
    let [seed, shoot] = &ends;
    add_devices(seed, shoot);
    shoot.client().ping(SEED_BOND).unwrap();
    let _agents = ends.each_ref().map(|end| end.agent().vpn2_environment(end.side(), &networks, true).start());
    let forget_neighbours = || ends.iter().for_each(|end| drop(end.ip("neighbour flush dev bond0")));

    forget_neighbours();
    seed.client().ping(SHOOT_BOND).unwrap();

    forget_neighbours();
    let controller = shoot.enter(|| UdpSocket::bind(socket_address(SHOOT_BOND, 5400))).unwrap();
    controller.set_read_timeout(Some(patience())).unwrap();
    seed.client().udp(SHOOT_BOND, 5400).unwrap().send(b"241.100.23.42").unwrap();
    assert_eq!(controller.recv_from(&mut [0; 100]).unwrap().1.ip(), ip(SEED_BOND));

    // The shoot end may ask for the seed end's Ethernet address, and no more.
    forget_neighbours();
    shoot.client().impatient().ping(SEED_BOND).unwrap_err();
    assert!(shoot.ip(&format!("neighbour show {SEED_BOND}")).contains("lladdr"));
}

fn add_devices(seed: &Bare, shoot: &Bare) {
    seed.link("bond0", shoot, "bond0");
    seed.link("bond0-ip6tnl0", shoot, "bond0ip6tnl0a01");
    seed.ip(&format!("address add {SEED_BOND}/104 dev bond0 nodad\naddress add fe80::a/64 dev bond0-ip6tnl0 nodad"));
    shoot
        .ip(&format!("address add {SHOOT_BOND}/104 dev bond0 nodad\naddress add fe80::b/64 dev bond0ip6tnl0a01 nodad"));
}
