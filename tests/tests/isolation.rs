//! The shoot is untrusted: from the tunnel, only answers get into the seed.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener};

use twinat_lab::*;

/// A shoot host as the seed sees it, the seed end, and another seed host, in each family.
const PARTIES: [[&str; 3]; 2] =
    [["244.0.0.9", "10.100.23.42", "10.100.9.9"], ["2001:db8:1::9", "2001:db8:5eed::172a", "2001:db8:5eed::909"]];

#[test]
fn the_shoot_cannot_dial_the_seed_over_openvpn() {
    let lab = Lab::builder().build();
    let (shoot_end, transfer) = (lab.shoot().client(), lab.tunnel_address(Side::Seed, 0, 0));
    assert_eq!(shoot_end.who(transfer), "seed-end");
    let visits = lab.seed().visits();

    let agents = lab.start_agents();
    lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
    for target in [transfer, ip("241.100.23.42"), ip("241.100.9.9")] {
        shoot_end.assert_unreachable(target);
        shoot_end.clone().impatient().ask_udp(target, b"hello").unwrap_err();
        shoot_end.clone().impatient().ping(target).unwrap_err();
    }
    assert_eq!((lab.seed().visits(), lab.decoy().visits()), (visits, vec![]));
    assert!(agents.seeds[0].metrics().count("dropped_packets_total", &[("reason", "from-tunnel")]) >= 3);
}

#[test]
fn nothing_new_gets_in_on_the_seed_end_or_through_it() {
    for [shoot, seed_end, other] in PARTIES.map(|parties| parties.map(ip)) {
        for target in [seed_end, other] {
            let (from, to) = (socket_address(shoot, 5000), socket_address(target, ECHO_PORT));
            let echo_request = if shoot.is_ipv4() { (8, 0) } else { (128, 0) };
            let attempts = [
                packet::syn(from, to),
                packet::tcp(from, to, b"stray", |header| header.ack = true),
                packet::udp(from, to, b"hello"),
                packet::icmp(shoot, target, echo_request, [0, 1, 0, 1], b"ping"),
            ];
            assert_only_twinat_stops(&format!("traffic to {target}"), attempts.len(), |seed, tun| {
                let mut capture = seed.capture();
                attempts.iter().for_each(|attempt| tun.send(attempt));
                std::thread::sleep(brief());
                // Each attempt that gets in is answered by the seed end, or forwarded by it.
                let sent = capture.take().into_iter().filter(|packet| packet.outgoing);
                sent.filter(|packet| if target == seed_end { packet.destination } else { packet.source } == shoot)
                    .count()
            });
        }
    }
}

#[test]
fn a_forged_reply_does_not_reach_a_seed_socket() {
    for [_, _, other] in PARTIES {
        assert_only_twinat_stops("a forged reply", 1, |seed, tun| {
            let socket = seed.client().udp(other, ECHO_PORT).unwrap();
            assert_eq!(Dialer::exchange(&socket, b"query").unwrap().host, "decoy");
            tun.send(&packet::udp(socket.peer_addr().unwrap(), socket.local_addr().unwrap(), b"forged"));
            socket.set_read_timeout(Some(brief())).unwrap();
            socket.recv(&mut [0; 100]).is_ok().into()
        });
    }
}

#[test]
fn a_forged_icmp_error_does_not_reach_a_seed_socket() {
    for [shoot, seed_end, other] in PARTIES {
        assert_only_twinat_stops("a forged ICMP error", 1, |seed, tun| {
            let socket = seed.client().udp(other, ECHO_PORT).unwrap();
            assert_eq!(Dialer::exchange(&socket, b"query").unwrap().host, "decoy");
            let quoted = packet::udp(socket.local_addr().unwrap(), socket.peer_addr().unwrap(), b"query");
            tun.send(&packet::port_unreachable(ip(shoot), ip(seed_end), &quoted));
            socket.set_read_timeout(Some(brief())).unwrap();
            (socket.recv(&mut [0; 100]).unwrap_err().kind() == std::io::ErrorKind::ConnectionRefused).into()
        });
    }
}

#[test]
fn a_router_advertisement_does_not_become_a_route() {
    assert_only_twinat_stops("a router advertisement", 1, |seed, tun| {
        seed.set_sysctl("net.ipv6.conf.tun0.accept_ra", "2");
        // A hop limit of 64, and a lifetime of 1800 s.
        tun.send(&packet::icmp(ip("fe80::bad"), ip("ff02::1"), (134, 0), [64, 0, 7, 8], &[0; 8]));
        seed.routes().iter().filter(|route| route.contains("fe80::bad")).count()
    });
}

#[test]
fn neighbour_discovery_gets_in_only_from_the_link_and_redirects_never() {
    let seed = Bare::seed();
    let tun = seed.tun();
    let _agent = seed.agent().start();
    let (from, to) = (ip("fe80::2"), ip("fd8f:6d53:b97a:1::1"));
    let listener = seed.client().impatient().socket(to, socket2::Type::RAW, Some(socket2::Protocol::ICMPV6)).unwrap();
    let IpAddr::V6(target) = to else { unreachable!() };
    for (kind, hop_limit, gets_in) in
        [(135, 255, true), (136, 255, true), (135, 254, false), (136, 64, false), (133, 255, false), (137, 255, false)]
    {
        let mut message = packet::icmp(from, to, (kind, 0), [0; 4], &target.octets());
        message[7] = hop_limit;
        tun.send(&message);
        assert_eq!((&listener).read(&mut [0; 100]).is_ok(), gets_in, "type {kind} with hop limit {hop_limit}");
    }
}

#[test]
fn a_connection_that_the_proxy_accepted_earlier_sends_nothing_to_the_shoot() {
    for (tracked, client_speaks_first) in [(false, false), (false, true), (true, false)] {
        let seed = Bare::seed();
        let tun = seed.tun();
        if tracked {
            seed.enable_conntrack();
        }
        let listener = seed.proxy().enter(|| TcpListener::bind("0.0.0.0:9443")).unwrap();
        let accept = || {
            // This seed client's address is also a shoot pod's.
            let client = seed.cluster.client().source("10.100.9.9", 0).tcp(seed.address(), 9443).unwrap();
            (client, seed.proxy().enter(|| listener.accept()).unwrap().0)
        };
        let (mut client, mut accepted) = accept();
        let agent = seed.agent().start();

        if client_speaks_first {
            client.write_all(b"?").unwrap();
            accepted.read_exact(&mut [0]).unwrap();
        }
        accepted.write_all(b"secret").unwrap();
        if tracked || client_speaks_first {
            client.read_exact(&mut [0; 6]).unwrap();
        } else {
            agent.wait_for_count("dropped_packets_total", &[("reason", "untracked")], 1);
            accepted.set_read_timeout(Some(patience())).unwrap();
            assert_eq!(accepted.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
        }

        let (mut client, mut accepted) = accept();
        accepted.write_all(b"secret").unwrap();
        client.read_exact(&mut [0; 6]).unwrap();
        assert_eq!(tun.receive(brief(), |packet| packet.source.is_ipv4()), None);

        seed.proxy().assert_unreachable("10.100.9.9");
        assert_eq!(tun.expect(|packet| packet.source.is_ipv4()).destination, ip("244.0.9.9"));
    }
}

#[test]
fn beside_vpn2_an_untracked_accepted_connection_sends_nothing_to_the_shoot() {
    for protected in [false, true] {
        let seed = Bare::seed();
        let tun = seed.tun();
        let listener = seed.proxy().enter(|| TcpListener::bind("0.0.0.0:9443")).unwrap();
        let _client = seed.cluster.client().source("10.100.9.9", 0).tcp(seed.address(), 9443).unwrap();
        let mut accepted = seed.proxy().enter(|| listener.accept()).unwrap().0;
        seed.install_vpn2(Iptables::Legacy);
        let _agent = protected.then(|| seed.agent().start());

        accepted.write_all(b"secret").unwrap();
        let wait = if protected { brief() } else { patience() };
        assert_eq!(tun.receive(wait, |packet| packet.carries("secret")).is_some(), !protected);
    }
}

#[test]
fn whoever_gets_the_proxys_port_next_reaches_the_seed() {
    let seed = Bare::seed();
    let tun = seed.tun();
    let _agent = seed.agent().start();
    let [proxy, other] = [seed.proxy(), seed.client()].map(|dialer| dialer.source(seed.address(), 20_000));
    proxy.udp("10.100.9.9", ECHO_PORT).unwrap().send(b"for the shoot").unwrap();
    tun.expect(|packet| packet.carries("for the shoot"));
    proxy.assert_unreachable("10.100.9.9");
    while tun.receive(brief(), |packet| packet.source.is_ipv4()).is_some() {}

    let flow = other.clone().impatient().udp("10.100.9.9", ECHO_PORT).unwrap();
    wait_until("the seed's host", || Dialer::exchange(&flow, b"for the seed").is_ok_and(|host| host.host == "decoy"));
    assert_eq!(other.who("10.100.9.9"), "decoy");
    assert_eq!(tun.receive(brief(), |packet| packet.source.is_ipv4()), None);
}

#[test]
fn a_fragment_from_the_tunnel_does_not_complete_a_seed_hosts_datagram() {
    assert_only_twinat_stops("a forged tail", 2, |seed, tun| {
        let spliced = |(from, to): (&str, &std::net::IpAddr)| {
            let socket = seed.enter(|| std::net::UdpSocket::bind(socket_address(to, 5000))).unwrap();
            socket.set_read_timeout(Some(brief())).unwrap();
            let [head, tail] =
                packet::in_two(&packet::udp(socket_address(from, 53), socket_address(to, 5000), &[7; 64]));
            tun.send(&tail);
            seed.cluster.inject_to("end0", seed.mac("eth0"), &head);
            socket.recv(&mut [0; 100]).is_ok()
        };
        ["10.100.9.9", "2001:db8:ffff::9"].into_iter().zip(seed.addresses()).filter(|&ends| spliced(ends)).count()
    });
}

/// `attempt` counts what got in from the tunnel: `expected` without twinat, and nothing with it.
#[track_caller]
fn assert_only_twinat_stops(what: &str, expected: usize, attempt: impl Fn(&Bare, &Tun) -> usize) {
    for protected in [false, true] {
        let seed = Bare::new(Side::Seed, &Networks::overlapping().dual_stack());
        let tun = seed.tun();
        let agent = protected.then(|| seed.agent().start());
        assert_eq!(attempt(&seed, &tun), if protected { 0 } else { expected }, "{what}, with twinat: {protected}");
        if let Some(agent) = agent {
            agent.wait_for_count("dropped_packets_total", &[("reason", "from-tunnel")], expected as u64);
        }
    }
}
