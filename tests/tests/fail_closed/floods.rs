//! The shoot cannot use up what the seed's namespace has: reassembly memory, neighbours and conntrack entries.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use etherparse::{IpFragOffset, IpNumber, Ipv4Header, Ipv6FragmentHeader, Ipv6Header};
use twinat_lab::*;

/// All namespaces share one neighbour table for each family, which by default holds 1,024 entries.
const FLOOD: u16 = 600;
/// The most entries that a flood may make.
const FEW: usize = FLOOD as usize / 3;
const FAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 9];

#[test]
fn ipv4_fragments_do_not_fill_the_reassembly_memory() {
    assert_fragments_are_limited("10.250.9.1", "10.100.9.9");
}

#[test]
fn ipv6_fragments_do_not_fill_the_reassembly_memory() {
    assert_fragments_are_limited("2001:db8:3::9", "2001:db8:5eed::909");
}

#[test]
fn neighbour_solicitations_do_not_fill_the_neighbour_table() {
    let seed = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 0x10);
    // The target, and the option that gives the sender's Ethernet address (RFC 4861, section 4.3).
    let body = [&seed.octets()[..], &[1, 1], &FAR_MAC].concat();
    assert_neighbours_are_limited("fd00::10", "fd00::20", "/64 nodad", |number| {
        packet::icmp(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 1, number).into(), seed.into(), (135, 0), [0; 4], &body)
    });
}

#[test]
fn arp_requests_do_not_fill_the_neighbour_table() {
    assert_neighbours_are_limited("192.168.0.10", "192.168.0.20", "/16", arp_request);
}

/// A bond leaves such a frame to its port, where the limit for the tunnel would not apply.
#[test]
fn arp_requests_to_a_link_local_address_make_no_neighbour() {
    const LINK_LOCAL: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 3];
    let (seed, far) = (Bare::seed(), Netns::new("far"));
    // Veth pairs stand in for the bond, and for its port.
    seed.link("bond0", &far, "bond0");
    seed.link("tap1", &far, "tap1");
    seed.ip("address add dev tap1 192.168.0.10/16");
    let made = || seed.ip("neighbour show dev tap1").matches("02:00:00:00:00:09").count();
    far.inject_to("tap1", LINK_LOCAL, &arp_request(0));
    wait_until("an entry while no agent runs", || made() == 1);

    let agent = seed.agent().set("topology", "ha").set("compat", "vpn2").start();
    far.inject_to("tap1", LINK_LOCAL, &arp_request(1));
    agent.wait_for_count("dropped_packets_total", &[("reason", "from-tunnel")], 1);
    assert_eq!(made(), 1);
}

#[test]
fn wrappers_on_gardeners_bond_make_few_conntrack_entries() {
    let on_bond = |group, number| Ipv6Addr::new(0xfd8f, 0x6d53, 0xb97a, 1, 0, 0, group, number);
    let (seed, far) = (Bare::seed(), Netns::new("far"));
    seed.link("bond0", &far, "bond0");
    seed.ip(&format!("address add {}/104 dev bond0 nodad", on_bond(0xa, 1)));
    far.ip(&format!("address add {}/104 dev bond0 nodad", on_bond(0xb, 0)));
    // All answers to the flood go to one neighbour, which spares the shared table.
    seed.ip(&format!("route add {}/112 via {}", on_bond(0xc, 0), on_bond(0xb, 0)));
    let _agent = seed.agent().set("topology", "ha").set("compat", "vpn2").start();
    seed.client().ping(on_bond(0xb, 0)).unwrap();

    let inner = packet::udp(socket_address("244.0.0.9", 53), socket_address("241.100.23.42", 5000), b"wrapped");
    let wrap = |number| {
        let (source, destination) = (on_bond(0xc, number).octets(), on_bond(0xa, 1).octets());
        let (next_header, payload_length) = (IpNumber::IPV4, inner.len() as u16);
        let header = Ipv6Header { source, destination, next_header, payload_length, hop_limit: 64, ..<_>::default() };
        [&header.to_bytes()[..], &inner].concat()
    };
    let mut capture = seed.capture();
    far.inject_burst("bond0", seed.mac("bond0"), &(1..=FLOOD).map(wrap).collect::<Vec<_>>());
    seed.client().ping(on_bond(0xb, 0)).unwrap();
    let arrived = capture.take().iter().filter(|packet| !packet.outgoing && packet.carries("wrapped")).count();
    assert_eq!(arrived, usize::from(FLOOD));
    let entries = seed.conntrack().len();
    assert!(entries <= FEW, "{FLOOD} wrappers made {entries} conntrack entries");
}

fn assert_fragments_are_limited(shoot_host: &str, seed_host: &str) {
    let seed = Bare::new(Side::Seed, &Networks::overlapping().dual_stack());
    let tun = seed.tun();
    let agent = seed.agent().start();
    let socket = seed.proxy().impatient().udp(shoot_host, 53).unwrap();
    socket.send(b"query").unwrap();
    let query = tun.expect(|packet| packet.carries("query"));
    let (far, near) = (SocketAddr::new(query.destination, 53), SocketAddr::new(query.source, query.ports().unwrap().0));
    let fragmented_reply_crosses = || {
        packet::in_two(&packet::udp(far, near, &[7; 64])).iter().for_each(|fragment| tun.send(fragment));
        socket.recv(&mut [0; 100]).is_ok()
    };
    let large_datagram = || seed.client().timeout(5 * brief()).ask_udp(seed_host, &[7; 8000]).map(|reply| reply.host);
    assert!(fragmented_reply_crosses());
    assert_eq!(large_datagram().unwrap(), "decoy");

    let datagram = packet::udp(far, near, &[0; 1392]);
    (100..4100).for_each(|id| tun.send(&first_fragment(&datagram, id)));
    assert_eq!(large_datagram().expect("the seed's own large datagram"), "decoy");
    agent.wait_for_count("dropped_packets_total", &[("reason", "rate-limit")], 2000);
    wait_until("a fragmented reply to cross again", fragmented_reply_crosses);
}

/// Asks for 192.168.0.10, from a sender with this number.
fn arp_request(number: u16) -> Vec<u8> {
    let sender = Ipv4Addr::from(Ipv4Addr::new(192, 168, 1, 0).to_bits() + u32::from(number));
    // A request about IPv4 on Ethernet, its sender, and its target (RFC 826).
    [&[0, 1, 8, 0, 6, 4, 0, 1][..], &FAR_MAC, &sender.octets(), &[0; 6], &[192, 168, 0, 10]].concat()
}

/// `packet` as the first fragment of a longer one, whose other fragments never come.
fn first_fragment(packet: &[u8], id: u16) -> Vec<u8> {
    if let Ok((mut header, payload)) = Ipv4Header::from_slice(packet) {
        (header.dont_fragment, header.more_fragments, header.identification) = (false, true, id);
        header.header_checksum = header.calc_header_checksum();
        return [&header.to_bytes(), payload].concat();
    }
    let (mut header, payload) = Ipv6Header::from_slice(packet).unwrap();
    let fragment = Ipv6FragmentHeader::new(header.next_header, IpFragOffset::ZERO, true, id.into()).to_bytes();
    header.next_header = IpNumber::IPV6_FRAGMENTATION_HEADER;
    header.payload_length += fragment.len() as u16;
    [&header.to_bytes()[..], &fragment, payload].concat()
}

/// Floods a seed end at `near` with `request`s. `options` follow the two addresses in `ip address add`.
fn assert_neighbours_are_limited(near: &str, next_hop: &str, options: &str, request: impl Fn(u16) -> Vec<u8>) {
    // A veth pair stands in for the tap devices and their VPN.
    let (seed, far) = (Bare::seed(), Netns::new("far"));
    seed.link("tap0", &far, "tap0");
    seed.ip(&format!("address add dev tap0 {near}{options}"));
    far.ip(&format!("address add dev tap0 {next_hop}{options}"));
    let _agent = seed.agent().set("topology", "ha").set("path", format!("tap0@{next_hop}")).start();
    let made = || seed.ip("neighbour show dev tap0").matches("02:00:00:00:00:09").count();

    far.inject_to("tap0", seed.mac("tap0"), &request(0));
    wait_until("a single request to make an entry", || made() == 1);
    far.inject_burst("tap0", seed.mac("tap0"), &(1..FLOOD).map(request).collect::<Vec<_>>());
    let entries = made();
    // This gives the shared table its room back at once, also if the test fails.
    seed.ip("neighbour flush dev tap0");
    assert!(entries <= FEW, "{FLOOD} requests made {entries} neighbours");

    far.ip("neighbour flush dev tap0");
    wait_until("the next hop to be found again", || seed.client().impatient().ping(next_hop).is_ok());
}
