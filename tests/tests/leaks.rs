//! Aliases stay inside the tunnel, and real addresses outside it.

use std::io::Write;

use twinat_lab::*;

#[test]
fn only_aliases_are_inside_the_tunnel_and_none_outside() {
    let lab = Lab::builder().build();
    let (pod, pod_address) = lab.add_seed_pod();
    let _agents = lab.start_agents();
    let captures = [lab.seed().capture(), lab.shoot().capture()];

    let proxy = lab.seed().proxy();
    for target in ["10.100.23.42", "10.96.0.10", "10.250.9.1"] {
        proxy.connect(target).unwrap().echo(100_000).unwrap();
        proxy.ask_udp(target, &[1; 8192]).unwrap();
        proxy.ping(target).unwrap();
        proxy.tcp(target, 9).unwrap_err();
        Dialer::exchange(&proxy.udp(target, 9).unwrap(), b"closed").unwrap_err();
        lab.seed().client().ask(target).unwrap();
        pod.client().ask(lab.networks().shoot_alias(target)).unwrap();
    }
    lab.shoot().client().assert_unreachable("241.100.23.42");

    for mut capture in captures {
        // Each packet is judged where it leaves. Linux 6.1 rewrites a forwarded fragment in the buffer that it shares
        // with the capture of its arrival.
        let packets = capture.take().into_iter().filter(|packet| packet.source.is_ipv4() && packet.outgoing);
        let (inside, outside): (Vec<_>, Vec<_>) = packets.partition(|packet| packet.device == "tun0");
        assert!(inside.len() > 50 && outside.iter().any(|packet| packet.device == "eth0"));
        for packet in inside {
            assert!(in_pool(packet.source) && in_pool(packet.destination), "a real address in the tunnel: {packet:?}");
        }
        for packet in outside.iter().filter(|packet| packet.has_alias()) {
            let with_the_pod = packet.device == "pod0" && [packet.source, packet.destination].contains(&pod_address);
            assert!(with_the_pod, "an alias outside the tunnel: {packet:?}");
        }
    }
}

#[test]
fn no_alias_leaves_while_openvpn_is_stopped() {
    assert!(
        !aliases_seen_without_openvpn(|lab| {
            lab.seed().install_vpn2(Iptables::Legacy);
            lab.shoot().install_vpn2(Iptables::Legacy);
        })
        .is_empty()
    );
    assert_eq!(aliases_seen_without_openvpn(Lab::start_agents), []);
    assert_eq!(aliases_seen_without_openvpn(|lab| drop(lab.start_agents())), [], "with the agents gone");
}

#[test]
fn a_foreign_route_cannot_take_an_alias_out_of_the_uplink() {
    for end in [Bare::seed(), Bare::shoot()] {
        let _tun = end.tun();
        let mut capture = end.capture();
        let targets = ["241.100.0.1", "242.0.0.1", "243.0.0.1", "244.0.0.1"];
        let mut leaks = || {
            for target in targets {
                let _ = end.client().udp(target, 9).and_then(|socket| socket.send(b"astray"));
            }
            capture.take_on("eth0").iter().filter(|packet| packet.has_alias()).count()
        };
        end.client().ping("169.254.1.1").unwrap();
        end.ip(&targets.map(|target| format!("route add {target} via 169.254.1.1 dev eth0 onlink")).join("\n"));
        assert_eq!(leaks(), 4);

        let agent = end.agent().start();
        assert_eq!(leaks(), 0);
        assert_eq!(agent.metrics().count("dropped_packets_total", &[("reason", "alias-leak")]), 4);
    }
}

#[test]
fn the_range_for_api_servers_passes_untouched() {
    for end in [Bare::seed(), Bare::shoot()] {
        end.cluster.answer_for([net("240.0.0.0/8"), net("241.0.0.0/8")]);
        assert_eq!(end.proxy().who("241.0.0.1"), end.cluster.name());
        let _agent = end.agent().start();
        for target in ["240.0.0.1", "240.255.255.255"] {
            assert_eq!(end.proxy().ask(target).unwrap(), Greeting::new(end.cluster.name(), target, end.address()));
        }
        end.proxy().assert_unreachable("241.0.0.1");
    }
}

#[test]
fn a_source_without_an_alias_does_not_enter_the_tunnel() {
    let seed = Bare::seed();
    let tun = seed.tun();
    seed.ip("address add 192.0.2.9/32 dev lo");
    let agent = seed.agent().start();

    let _ = seed.client().source("192.0.2.9", 0).udp("244.0.0.1", 9).unwrap().send(b"stranger");
    seed.client().udp("244.0.0.1", 9).unwrap().send(b"pod").unwrap();
    let first = tun.expect(|packet| packet.source.is_ipv4());
    assert!(first.carries("pod") && first.source == ip("241.100.23.42"), "{first:?}");
    assert_eq!(agent.metrics().count("dropped_packets_total", &[("reason", "unmapped-source")]), 1);
}

#[test]
fn the_shoot_end_drops_an_alias_without_a_mapping() {
    let shoot = Bare::shoot();
    let tun = shoot.tun();
    let agent = shoot.agent().start();
    let mut capture = shoot.capture();
    let from = socket_address("241.100.23.42", 5000);
    for alias in ["244.1.0.0", "243.0.16.0", "242.0.4.0"] {
        tun.send(&packet::udp(from, socket_address(alias, ECHO_PORT), b"unmapped"));
    }
    tun.send(&packet::udp(from, socket_address("242.0.3.255", ECHO_PORT), b"mapped"));

    assert!(tun.expect(|packet| packet.source.is_ipv4()).carries("shoot 10.250.11.255 "));
    assert!(!capture.take_on("eth0").iter().any(|packet| packet.carries("unmapped")));
    assert_eq!(agent.metrics().count("dropped_packets_total", &[("reason", "unmapped-alias")]), 3);
}

/// Stops OpenVPN under open connections, dials anew, and returns the packets with an alias on the ends' uplinks.
fn aliases_seen_without_openvpn<T>(install: impl FnOnce(&Lab) -> T) -> Vec<Captured> {
    let lab = Lab::builder().build();
    let (pod, _) = lab.add_seed_pod();
    let _installed = install(&lab);
    let proxy = lab.seed().proxy();
    let mut open = proxy.connect("10.100.23.42").unwrap();
    let _download = proxy.tcp("10.96.0.1", DOWNLOAD_PORT).unwrap();
    let mut captures = [lab.seed().capture(), lab.shoot().capture()];

    lab.clients_at(lab.shoot())[0].kill();
    lab.servers()[0].kill();
    let _ = open.stream.write_all(b"anyone there?");
    proxy.assert_unreachable("10.100.23.42");
    pod.client().assert_unreachable("244.0.23.42");
    lab.shoot().client().assert_unreachable("241.100.23.42");

    let packets = captures.iter_mut().flat_map(Capture::take);
    packets.filter(|packet| packet.has_alias() && ["eth0", "wan0"].contains(&packet.device.as_str())).collect()
}
