//! Whole IP packets with right checksums, for [`Tun::send`](crate::Tun::send) and
//! [`Netns::inject`](crate::Netns::inject).

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    IpFragOffset, IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder, PacketBuilderStep, TcpHeader,
};

/// A UDP datagram.
pub fn udp(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    between(from.ip(), to.ip()).udp(from.port(), to.port()).write(&mut packet, payload).expect("a datagram that fits");
    packet
}

/// A TCP segment. `adjust` sets the flags, numbers and options.
pub fn tcp(from: SocketAddr, to: SocketAddr, payload: &[u8], adjust: impl FnOnce(&mut TcpHeader)) -> Vec<u8> {
    let (mut packet, mut header) = (Vec::new(), TcpHeader::new(from.port(), to.port(), 1, 65535));
    adjust(&mut header);
    between(from.ip(), to.ip()).tcp_header(header).write(&mut packet, payload).expect("a segment that fits");
    packet
}

/// A bare SYN.
pub fn syn(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    tcp(from, to, &[], |header| header.syn = true)
}

/// An ICMP or ICMPv6 message, by the family of the addresses. `rest` is the header's second word.
pub fn icmp(from: IpAddr, to: IpAddr, (kind, code): (u8, u8), rest: [u8; 4], body: &[u8]) -> Vec<u8> {
    let (mut packet, builder) = (Vec::new(), between(from, to));
    let written = match from {
        IpAddr::V4(_) => builder.icmpv4_raw(kind, code, rest).write(&mut packet, body),
        IpAddr::V6(_) => builder.icmpv6_raw(kind, code, rest).write(&mut packet, body),
    };
    written.expect("a message that fits");
    packet
}

/// The error "port unreachable" about the packet `quoted`.
pub fn port_unreachable(from: IpAddr, to: IpAddr, quoted: &[u8]) -> Vec<u8> {
    icmp(from, to, if from.is_ipv4() { (3, 3) } else { (1, 4) }, [0; 4], quoted)
}

/// A packet from this module as two fragments, the first with 16 bytes of its payload.
pub fn in_two(packet: &[u8]) -> [Vec<u8>; 2] {
    let (header, payload) = packet.split_at(if packet[0] >> 4 == 4 { 20 } else { 40 });
    [(0, &payload[..16]), (2, &payload[16..])].map(|(offset, part)| {
        let (more, offset) = (offset == 0, IpFragOffset::try_new(offset).expect("a small offset"));
        if let Ok((mut header, _)) = Ipv4Header::from_slice(header) {
            (header.dont_fragment, header.more_fragments, header.fragment_offset) = (false, more, offset);
            header.set_payload_len(part.len()).expect("a part fits");
            header.header_checksum = header.calc_header_checksum();
            return [&header.to_bytes(), part].concat();
        }
        let (mut header, _) = Ipv6Header::from_slice(header).expect("an IP header");
        // RFC 8200, section 4.5.
        let fragment = [header.next_header.0, 0, 0, (offset.value() as u8) << 3 | u8::from(more), 0, 0, 0, 1];
        (header.next_header, header.payload_length) = (IpNumber::IPV6_FRAGMENTATION_HEADER, 8 + part.len() as u16);
        [&header.to_bytes()[..], &fragment, part].concat()
    })
}

/// An IPv4 packet with a changed header.
pub fn edit(packet: &[u8], change: impl FnOnce(&mut Ipv4Header)) -> Vec<u8> {
    let (header, payload) = Ipv4Header::from_slice(packet).expect("an IPv4 packet");
    assemble(header, payload, change)
}

/// An IPv4 packet from its parts. The header gets its length and checksum after `change`.
pub fn assemble(mut header: Ipv4Header, payload: &[u8], change: impl FnOnce(&mut Ipv4Header)) -> Vec<u8> {
    change(&mut header);
    header.set_payload_len(payload.len()).expect("a payload that fits");
    header.header_checksum = header.calc_header_checksum();
    [&header.to_bytes()[..], payload].concat()
}

/// An IPv4 datagram from [`udp`], with its checksum left out.
pub fn without_udp_checksum(mut packet: Vec<u8>) -> Vec<u8> {
    packet[26..28].fill(0);
    packet
}

/// An IPv4 datagram whose checksum, with the addresses of `twin`, computes to zero.
pub fn udp_summing_to_zero(from: SocketAddr, to: SocketAddr, twin: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let packet = udp(from, to, &twin(&udp(from, to, &[0, 0]))[26..28]);
    assert_eq!(twin(&packet)[26..28], [0xff, 0xff]);
    packet
}

/// The hop limit is 255, which neighbour discovery demands (RFC 4861).
fn between(from: IpAddr, to: IpAddr) -> PacketBuilderStep<IpHeaders> {
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 255),
        (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 255),
        _ => panic!("{from} and {to} are of different families"),
    }
}
