//! Aliases leave a gateway only by the tunnel, and real addresses never do.

use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::*;

#[test]
fn nothing_leaks_while_the_tunnel_is_down_and_connections_outlive_it() {
    for vpn in [Vpn::OpenVpn, Vpn::WireGuard] {
        let lab = customers(vpn).build();
        let agents = lab.start_agents();
        let (noc, acme, dune) = (&lab["noc"], &lab["acme"], &lab["dune"]);
        let pulses = [connect(noc, acme), connect(acme, noc), connect(dune, noc)].map(Pulse::start);
        for (name, far) in [("acme", &[noc][..]), ("noc", &[acme, dune])] {
            let gateway = &lab[name];
            gateway.kill_vpn();
            let attempts =
                far.iter().flat_map(|far| [50, 1].map(|caller| (gateway.host(caller), far.alias(20), far.host(20))));
            assert_blocked(&attempts.collect::<Vec<_>>());
            lab.restart_vpn(name);
            far.iter().for_each(|far| gateway.host(50).client().wait_for_host(far.alias(20), far.host(20).name()));
            pulses.iter().for_each(Pulse::assert_alive);
        }
        lab.assert_no_leaks();

        drop(agents);
        acme.kill_vpn();
        acme.twinat(["cleanup"]).success();
        assert_eq!(acme.host(50).client().who(noc.alias(20)), "acme-decoy");
    }
}

#[test]
fn a_foreign_route_draws_no_alias_out_of_the_tunnel() {
    let lab = offices(Vpn::WireGuard).build();
    let agents = lab.start_agents();
    let (east, west) = (&lab["east"], &lab["west"]);
    let flows = [(east, west), (west, east)]
        .map(|(from, to)| from.host(50).client().impatient().udp(to.alias(20), ECHO_PORT).unwrap());
    flows.iter().zip(["west-20", "east-20"]).for_each(|(flow, host)| wait_for_answer(flow, host));

    east.ip("route add 10.202.1.0/25 via 203.0.113.1");
    assert_blocked(&[50, 1].map(|caller| (east.host(caller), west.alias(20), east.decoy())));
    flows.iter().for_each(|flow| drop(Dialer::exchange(flow, b"diverted").unwrap_err()));
    assert!(drops(&agents["east"], "alias-leak") > 0);
    lab.assert_no_leaks();

    east.ip("route delete 10.202.1.0/25");
    connect(east, west);
}

#[test]
fn unused_and_own_aliases_do_not_leak() {
    let lab = customers(Vpn::WireGuard).build();
    let _agents = lab.start_agents();
    let acme = &lab["acme"];
    for caller in [50, 1] {
        for target in ["10.201.1.20", "10.202.1.20", "10.200.1.99"] {
            if let Ok(socket) = acme.host(caller).client().udp(target, ECHO_PORT) {
                let _ = socket.send(b"astray");
            }
        }
    }
    holds_for("no leak", brief(), || {
        lab.assert_no_leaks();
        true
    });
    assert_eq!(acme.host(50).client().who("10.201.2.20"), "acme-decoy");
}

#[test]
fn an_out_of_window_segment_neither_resets_its_connection_nor_crosses_untranslated() {
    let lab = offices(Vpn::WireGuard).build();
    let _agents = lab.start_agents();
    let (east, west) = (&lab["east"], &lab["west"]);
    let senders = [
        (east.host(50), "eth0", east.mac("lan0")),
        (west.host(20), "eth0", west.mac("lan0")),
        (east.host(1), "wg0", [0; 6]),
        (west.host(1), "wg0", [0; 6]),
    ];
    let mut captures = senders.map(|(sender, _, _)| sender.capture());
    let connection = connect(east, west);
    connection.assert_alive();

    let seen = captures.each_mut().map(Capture::take);
    for ((sender, device, mac), packets) in senders.into_iter().zip(&seen) {
        let last = packets
            .iter()
            .rfind(|packet| packet.outgoing && packet.device == device && packet.tcp().is_some())
            .unwrap();
        let tcp = last.tcp().unwrap();
        let from = socket_address(last.source, tcp.source_port());
        let stray = packet::tcp(from, socket_address(last.destination, tcp.destination_port()), b"stray", |header| {
            header.ack = true;
            header.sequence_number = tcp.sequence_number().wrapping_add(1 << 30);
            header.acknowledgment_number = tcp.acknowledgment_number();
        });
        sender.inject_to(device, mac, &stray);
        connection.assert_alive();
    }
    let lan = net("192.168.1.0/24");
    for packet in captures.iter_mut().flat_map(Capture::take) {
        assert!(!packet.tcp().is_some_and(|tcp| tcp.rst()), "{packet:?}");
        assert!(
            packet.device != "wg0" || !(lan.contains(&packet.source) || lan.contains(&packet.destination)),
            "{packet:?}"
        );
    }
    lab.assert_no_leaks();

    // What conntrack sees of a connection whose SYN took another way is none of twinat's business.
    let (from, to) = (socket_address("192.168.1.50", 80), socket_address("10.99.0.1", 5000));
    let asymmetric = packet::tcp(from, to, b"asymmetric", |header| (header.syn, header.ack) = (true, true));
    east.host(50).inject_to("eth0", east.mac("lan0"), &asymmetric);
    wait_until("it to be forwarded", || east.take_leaks().iter().any(|packet| packet.carries("asymmetric")));
}
