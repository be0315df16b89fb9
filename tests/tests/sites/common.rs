//! The labs and the assertions that several files use.

use std::net::{IpAddr, UdpSocket};
use std::thread;

use twinat_lab::sites::*;
use twinat_lab::*;

/// OpenVPN's `client-nat` keeps UDP fragments intact only for an alias with the same checksum as 192.168.1.0.
pub const CHECKSUM_NEUTRAL_ALIAS: &str = "10.168.183.0/24";

/// `east` and `west`, with no hub and no `allow`.
pub fn offices(vpn: Vpn) -> SitesLabBuilder {
    SitesLab::builder(vpn).site(Site::agent("east", "10.201.1.0/24")).site(Site::agent("west", "10.202.1.0/24"))
}

/// The hub `noc`, which may dial every customer and be dialled by each. `acme` and `bolt` have agents, and `dune` is a
/// plain WireGuard peer. With OpenVPN there is also the plain client `cole`.
pub fn customers(vpn: Vpn) -> SitesLabBuilder {
    let lab = SitesLab::builder(vpn)
        .hub(Site::agent("noc", "10.200.1.0/24"))
        .site(Site::agent("acme", "10.201.1.0/24"))
        .site(Site::agent("bolt", "10.202.1.0/24"))
        .site(Site::wireguard_peer("dune", "10.204.1.0/24"))
        .allow("- {from: noc, to: '*'}\n- {from: '*', to: noc}");
    if vpn == Vpn::WireGuard { lab } else { lab.site(Site::openvpn_client("cole", CHECKSUM_NEUTRAL_ALIAS)) }
}

/// The host 50 of `from` dials the host 20 of `to`, which must see the caller's alias.
#[track_caller]
pub fn connect(from: &Gateway, to: &Gateway) -> Connection {
    let connection = from.host(50).client().connect(to.alias(20));
    let connection = connection.unwrap_or_else(|error| panic!("{} cannot reach {}: {error}", from.name(), to.name()));
    assert_eq!(connection.greeting, Greeting::new(to.host(20).name(), "192.168.1.20", from.alias(50)));
    connection
}

/// Each `(caller, address, server)` dials over UDP and TCP, and nothing may reach the server.
#[track_caller]
pub fn assert_blocked(attempts: &[(&Host, IpAddr, &Host)]) {
    let visits: Vec<_> = attempts.iter().map(|(_, _, server)| server.visits().len()).collect();
    thread::scope(|scope| {
        for (caller, address, _) in attempts {
            scope.spawn(move || caller.client().assert_unreachable(address));
            scope.spawn(move || caller.client().impatient().ask_udp(address, b"blocked").unwrap_err());
        }
    });
    for ((caller, address, server), before) in attempts.iter().zip(visits) {
        assert_eq!(server.visits()[before..], [], "{} dialled {address}", caller.name());
    }
}

/// The first packet with `text` to come in within `timeout`. A test that expects none waits briefly.
pub fn arrives(capture: &mut Capture, text: &str, timeout: std::time::Duration) -> Option<Captured> {
    let start = std::time::Instant::now();
    loop {
        let found = capture.take().into_iter().find(|packet| !packet.outgoing && packet.carries(text));
        if found.is_some() || start.elapsed() > timeout {
            return found;
        }
        thread::sleep(brief() / 40);
    }
}

/// Repeats a datagram on `flow` until `host` answers it.
#[track_caller]
pub fn wait_for_answer(flow: &UdpSocket, host: &str) {
    wait_until(&format!("{host} to answer a UDP flow"), || {
        Dialer::exchange(flow, b"again").is_ok_and(|greeting| greeting.host == host)
    });
}

/// The packets that `agent` has dropped for `reason`.
pub fn drops(agent: &Agent, reason: &str) -> u64 {
    agent.metrics().count("dropped_packets_total", &[("reason", reason)])
}

/// Routes all aliases into the tunnel, behind any route of an agent.
pub fn route_by_hand(gateway: &Gateway) {
    gateway.ip(&format!("route add 10.0.0.0/8 dev {} src 192.168.1.1", gateway.tunnel()));
}

/// What people write without twinat: a 1:1 NAT in iptables-legacy, with no policy and no MSS clamp.
pub fn translate_by_hand(gateway: &Gateway) {
    let (alias, tunnel) = (gateway.site().alias, gateway.tunnel());
    for rule in [
        format!("PREROUTING -i {tunnel} -d {alias} -j NETMAP --to 192.168.1.0/24"),
        format!("POSTROUTING -o {tunnel} -s 192.168.1.0/24 -j NETMAP --to {alias}"),
    ] {
        gateway.run(&format!("iptables-legacy -w -t nat -A {rule}"));
    }
    route_by_hand(gateway);
}
