//! The shoot end forwards only from the seed, and only to the plan's ranges.

use twinat_lab::*;

const SERVER: &str = "fd8f:6d53:b97a:1::1";
const SEED_POD: &str = "2001:db8:5eed::172a";

#[test]
fn translated_ipv4_passes_only_from_the_seed_to_the_plan() {
    assert_forwards_only(
        &[("translate", "always")],
        &[("241.100.23.42", "242.0.1.1"), ("241.100.9.9", "244.0.9.9")],
        &[
            ("241.100.23.42", "192.0.2.9"),
            ("10.8.0.6", "242.0.1.1"),
            ("10.8.0.6", "10.250.9.1"),
            ("10.8.0.6", "192.0.2.9"),
        ],
    );
}

#[test]
fn routed_ipv4_passes_only_from_the_seed_to_the_plan() {
    assert_forwards_only(
        &[("translate", "on-overlap")],
        &[("10.100.23.42", "10.250.9.1"), ("10.100.9.9", "10.200.9.9")],
        &[("10.100.23.42", "192.0.2.9"), ("10.8.0.6", "10.250.9.1"), ("10.8.0.6", "192.0.2.9")],
    );
}

#[test]
fn the_seed_ends_ipv4_tunnel_address_passes_if_it_is_the_peer() {
    assert_forwards_only(
        &[("translate", "on-overlap"), ("peer", "10.8.0.1")],
        &[("10.8.0.1", "10.250.9.1"), (SERVER, "2001:db8:3::9")],
        &[("10.8.0.1", "192.0.2.9"), ("10.8.0.6", "10.250.9.1")],
    );
}

#[test]
fn ipv6_passes_only_from_the_seed_to_the_plan() {
    for translate in ["always", "on-overlap"] {
        assert_forwards_only(
            &[("translate", translate)],
            &[(SEED_POD, "2001:db8:3::9"), (SERVER, "2001:db8:3::9")],
            &[
                (SEED_POD, "2001:db8:ffff::9"),
                (SERVER, "2001:db8:ffff::9"),
                ("fd8f:6d53:b97a:1::1001", "2001:db8:3::9"),
            ],
        );
    }
}

#[test]
fn the_shoot_end_itself_still_answers_pings_and_probes() {
    for translate in ["always", "on-overlap"] {
        let lab = Lab::builder().networks(Networks::disjoint()).build();
        let agents = lab.start_agents_with(|agent| agent.set("translate", translate));
        lab.seed().client().ping(lab.tunnel_address(Side::Shoot, 0, 0)).unwrap();
        agents.seeds[0].wait_for_peer("agree");
        agents.shoots[0].stop(Signal::SIGTERM);
        lab.seed().client().ping(lab.tunnel_address(Side::Shoot, 0, 0)).unwrap();
        lab.shoot().client().assert_unreachable(SERVER);
    }
}

/// Sends a datagram and a SYN from the tunnel for each pair of a source and a destination.
#[track_caller]
fn assert_forwards_only(settings: &[(&str, &str)], allowed: &[(&str, &str)], forbidden: &[(&str, &str)]) {
    let shoot = Bare::new(Side::Shoot, &Networks::disjoint().dual_stack());
    shoot.cluster.answer_for(["192.0.2.0/24", "2001:db8:ffff::/64"].map(net));
    let tun = shoot.tun();
    shoot.ip("address add 10.8.0.2/24 dev tun0");
    let _agent = settings.iter().fold(shoot.agent(), |agent, &(key, value)| agent.set(key, value)).start();
    // The shoot end itself reaches the ranges that are in no list. It now knows its gateways, so it forwards at once.
    for unlisted in ["192.0.2.9", "2001:db8:ffff::9"] {
        assert_eq!(shoot.client().who(unlisted), "shoot");
    }

    let (mut capture, mut forwarded) = (shoot.capture(), Vec::new());
    for (port, &(from, to)) in (5000..).zip(allowed.iter().chain(forbidden)) {
        let (source, destination) = (socket_address(from, 20_000), socket_address(to, port));
        tun.send(&packet::udp(source, destination, b"hello"));
        tun.send(&packet::syn(source, destination));
        let sent = capture.take_on("eth0");
        let count =
            sent.iter().filter(|packet| packet.outgoing && packet.ports().is_some_and(|(_, to)| to == port)).count();
        forwarded.extend((count > 0).then_some((from, to, count)));
    }
    assert_eq!(forwarded, allowed.iter().map(|&(from, to)| (from, to, 2)).collect::<Vec<_>>(), "{settings:?}");
}
