//! What `allow` does not list stays closed, whatever a customer does at its own site.

use std::io::ErrorKind;

use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::*;

const RULES: &str = "- {from: 'noc:192.168.1.50', to: '*'}
                     - {from: [acme, dune], to: 'noc:192.168.1.50', ports: [tcp/6990-7000, icmp]}
                     - {from: bolt, to: 'noc:192.168.1.20', ports: [udp/7000]}";

#[test]
fn a_customer_is_confined_over_openvpn() {
    assert_confined(Vpn::OpenVpn);
}

#[test]
fn a_customer_is_confined_with_client_to_client() {
    assert_confined(Vpn::OpenVpnClientToClient);
}

#[test]
fn a_customer_is_confined_over_wireguard() {
    assert_confined(Vpn::WireGuard);
}

fn assert_confined(vpn: Vpn) {
    let lab = customers(vpn).allow(RULES).build();
    let mut agents = lab.start_agents();
    let (noc, acme, bolt, dune) = (&lab["noc"], &lab["acme"], &lab["bolt"], &lab["dune"]);
    let customers = &lab.gateways()[1..];
    customers.iter().filter(|customer| !customer.site().has_agent()).for_each(route_by_hand);
    // With client-to-client no agent sees what a site without one sends to an OpenVPN client.
    let is_guarded = |site: &Gateway| vpn != Vpn::OpenVpnClientToClient || site.site().kind != Kind::OpenVpnClient;

    let mut attempts = Vec::new();
    for customer in customers {
        connect(noc, customer);
        attempts.extend([20, 1].map(|caller| (noc.host(caller), customer.alias(20), customer.host(20))));
        for other in customers.iter().filter(|other| other.name() != customer.name()) {
            attempts.extend([20, 1].map(|server| (customer.host(50), other.alias(server), other.host(server))));
        }
        attempts.push((customer.host(50), noc.alias(1), noc.host(1)));
    }
    assert_blocked(&attempts);
    assert_only_the_listed_ports_are_open(acme, noc);
    assert_only_the_listed_ports_are_open(dune, noc);
    let refusal = acme.host(50).client().ask(noc.alias(20)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::HostUnreachable, "a caller's own gateway tells it at once");
    assert!(drops(&agents["acme"], "not-allowed") > 0);

    agents.remove("acme");
    acme.twinat(["cleanup"]).success();
    translate_by_hand(acme);
    let enforcer = &agents[if vpn == Vpn::OpenVpnClientToClient { "bolt" } else { "noc" }];
    let before = drops(enforcer, "not-allowed");
    assert_only_the_listed_ports_are_open(acme, noc);
    let others = lab.gateways().iter().filter(|other| other.name() != acme.name() && is_guarded(other));
    let attempts =
        others.flat_map(|other| [20, 1].map(|server| (acme.host(50), other.alias(server), other.host(server))));
    assert_blocked(&attempts.collect::<Vec<_>>());
    assert!(drops(enforcer, "not-allowed") > before);

    // Both sources are allowed what they send, but only from their own sites.
    for (owner, source, target) in [(bolt, 50, noc), (noc, 50, bolt)] {
        let mut capture = target.host(20).capture();
        let (from, to) = (socket_address(owner.alias(source), 5000), socket_address(target.alias(20), ECHO_PORT));
        acme.inject(acme.tunnel(), &packet::udp(from, to, b"borrowed"));
        assert_eq!(arrives(&mut capture, "borrowed", brief()), None);
        assert_eq!(owner.host(source).client().ask_udp(to.ip(), b"own").unwrap().peer, from.ip());
    }
}

#[track_caller]
fn assert_only_the_listed_ports_are_open(customer: &Gateway, noc: &Gateway) {
    let client = customer.host(50).client();
    assert_eq!(client.ask(noc.alias(50)).unwrap(), Greeting::new("noc-50", "192.168.1.50", customer.alias(50)));
    client.ping(noc.alias(50)).unwrap();
    assert_eq!(client.tcp(noc.alias(50), 6990).unwrap_err().kind(), ErrorKind::ConnectionRefused);

    let (client, visits) = (client.impatient(), noc.host(50).visits());
    std::thread::scope(|scope| {
        scope.spawn(|| client.tcp(noc.alias(50), DOWNLOAD_PORT).unwrap_err());
        scope.spawn(|| assert_ne!(client.tcp(noc.alias(50), 6989).unwrap_err().kind(), ErrorKind::ConnectionRefused));
        scope.spawn(|| client.ask_udp(noc.alias(50), b"unlisted").unwrap_err());
        scope.spawn(|| client.ping(noc.alias(20)).unwrap_err());
    });
    assert_eq!(noc.host(50).visits(), visits);
}

/// A VPN checks sources too, and would hide a fault here. So the test plays the VPN.
#[test]
fn the_hub_takes_from_each_device_only_the_sites_behind_it() {
    let lab = customers(Vpn::WireGuard).site(Site::agent("bolt", "10.202.1.0/24").own_device()).build_without_tunnels();
    let noc = &lab["noc"];
    let [shared, bolt, dune] = ["wg0", "wg-bolt", "wg-dune"].map(|name| Tun::new(noc, name));
    let agent = noc.agent().start();
    let send = |device: &Tun, from: &str, to: &str, text: &str| {
        device.send(&packet::udp(socket_address(from, 5000), socket_address(to, ECHO_PORT), text.as_bytes()));
    };

    let mut everywhere = noc.capture();
    let own = [
        (&shared, "10.201.1.50", "10.201.1.50"),
        (&bolt, "10.202.1.50", "10.202.1.50"),
        (&dune, "192.168.1.50", "10.204.1.50"),
    ];
    let mut forbidden = 0;
    // In the second round each source has a flow that a packet from elsewhere could slip into.
    for _ in 0..2 {
        for (device, source, alias) in own {
            let foreign = ["10.200.1.50", "10.201.1.50", "10.202.1.50", "10.204.1.50", "192.168.1.50", "10.99.0.1"];
            for foreign in foreign.into_iter().filter(|foreign| ![source, alias].contains(foreign)) {
                send(device, foreign, "10.200.1.20", "forbidden");
                forbidden += 1;
            }
            for target in ["10.201.1.20", "10.202.1.20", "10.204.1.20", "192.168.1.20", "192.168.1.1", "203.0.113.1"] {
                send(device, source, target, "forbidden");
            }
        }
        for (device, source, alias) in own {
            send(device, source, "10.200.1.20", "allowed");
            assert!(device.expect(|packet| packet.carries("allowed")).carries(&format!("noc-20 192.168.1.20 {alias}")));
        }
    }
    let passed: Vec<_> =
        everywhere.take().into_iter().filter(|packet| packet.outgoing && packet.carries("forbidden")).collect();
    assert_eq!(passed, []);
    assert_eq!((noc.visits().len(), noc.host(20).visits().len()), (0, 6));
    assert!(drops(&agent, "from-tunnel") >= forbidden);
}

#[test]
fn aliases_count_as_sources_only_in_the_tunnel() {
    let lab = offices(Vpn::WireGuard).build();
    let _agents = lab.start_agents();
    let (east, west) = (&lab["east"], &lab["west"]);
    let mut captures = [east.host(20).capture(), west.host(20).capture()];
    for (sender, device) in [(east.host(50), "lan0"), (east.decoy(), "eth0")] {
        for (from, to) in
            [(west.alias(50), east.alias(20)), (ip("10.99.0.1"), west.alias(20)), (east.alias(20), west.alias(20))]
        {
            let packet = packet::udp(socket_address(from, 5000), socket_address(to, ECHO_PORT), b"borrowed");
            sender.inject_to("eth0", east.mac(device), &packet);
        }
    }
    assert_eq!(captures.each_mut().map(|capture| arrives(capture, "borrowed", brief())), [None, None]);

    let own = packet::udp(socket_address("192.168.1.50", 5000), socket_address(west.alias(20), ECHO_PORT), b"own");
    east.host(50).inject_to("eth0", east.mac("lan0"), &own);
    assert_eq!(arrives(&mut captures[1], "own", patience()).unwrap().source, east.alias(50));
}

/// The OpenVPN client's address on the tunnel belongs to no site, just as a road warrior's.
#[test]
fn others_decides_on_tunnel_traffic_from_no_site() {
    let lab = customers(Vpn::OpenVpn).allow("- {from: noc, to: '*'}").build();
    let agents = lab.start_agents();
    let (noc, warrior) = (&lab["noc"], lab["cole"].host(1));
    warrior.ip("route add 192.168.1.20 dev tun0");
    let attempts = [(warrior, ip("10.8.0.1"), noc.host(1)), (warrior, ip("192.168.1.20"), noc.host(20))];
    assert_blocked(&attempts);
    assert!(drops(&agents["noc"], "from-tunnel") > 0);

    noc.reload(&agents["noc"], &lab.file().yaml("others: leave"));
    warrior.client().wait_for_host("10.8.0.1", "noc-gateway");
    let greeting = warrior.client().ask("192.168.1.20").unwrap();
    assert!(greeting.host == "noc-20" && net("10.8.0.0/24").contains(&greeting.peer), "{greeting:?}");
    assert_eq!(noc.host(20).client().who(greeting.peer), "cole-gateway");
    route_by_hand(&lab["cole"]);
    assert_blocked(&[(lab["cole"].host(50), noc.alias(50), noc.host(50))]);

    noc.reload(&agents["noc"], &lab.file().yaml("others: drop"));
    wait_until("the drop", || warrior.client().impatient().ask("10.8.0.1").is_err());
    assert_blocked(&attempts);
}
