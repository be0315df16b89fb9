//! The packet rewriter against packets that etherparse builds from nothing, with every checksum computed in full.

mod common;

use std::net::Ipv4Addr;

use common::*;
use etherparse::checksum::Sum16BitWords;
use etherparse::{IpFragOffset, IpNumber, Ipv4Header, TcpHeader, UdpHeader};
use fastrand::Rng;
use nat_core::Class::*;
use nat_core::{Direction, Malformed, Plan, Real, Side, Translator};

/// Source and destination.
type Ends = [[u8; 4]; 2];

const REAL: Ends = [[10, 100, 1, 2], [10, 100, 23, 42]];
const ALIAS: Ends = [[241, 100, 1, 2], [244, 0, 23, 42]];
const IN: Direction = Direction::ToAlias(Side::Seed);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Tcp,
    Udp,
    UdpWithoutChecksum,
    /// UDP-Lite or DCCP.
    PseudoHeader(u8),
    /// With the protocol, its first byte, the place of its checksum, and whether that covers the addresses.
    Versioned(u8, u8, usize, bool),
    Echo,
    Opaque(u8),
    FirstFragment(&'static Kind),
    LaterFragment(&'static Kind),
    /// With how many bytes of the quoted payload.
    IcmpError(&'static Kind, usize),
}
use Kind::*;

const KINDS: [Kind; 29] = [
    Tcp,
    Udp,
    UdpWithoutChecksum,
    PseudoHeader(33),
    PseudoHeader(136),
    // VRRP in version 3, as it is sent in both ways, and in version 2.
    Versioned(112, 0x31, 6, true),
    Versioned(112, 0x31, 6, false),
    Versioned(112, 0x21, 6, false),
    // OSPF.
    Versioned(89, 3, 12, true),
    Versioned(89, 2, 12, false),
    // HIP.
    Versioned(139, 59, 4, true),
    IcmpError(&Versioned(112, 0x31, 6, true), 500),
    Echo,
    Opaque(47),
    Opaque(50),
    Opaque(132),
    FirstFragment(&Tcp),
    FirstFragment(&Udp),
    LaterFragment(&Tcp),
    LaterFragment(&Udp),
    LaterFragment(&Echo),
    IcmpError(&Tcp, 8),
    IcmpError(&Tcp, 500),
    IcmpError(&Udp, 0),
    IcmpError(&Udp, 8),
    IcmpError(&UdpWithoutChecksum, 500),
    IcmpError(&Echo, 8),
    IcmpError(&FirstFragment(&Udp), 8),
    IcmpError(&LaterFragment(&Udp), 8),
];

fn translator() -> Translator {
    Translator::new(&plan(&[(SeedPods, "10.100.0.0/16"), (ShootPods, "10.100.0.0/16")]))
}

/// The same `seed` gives the same packet but for its addresses and checksums.
fn build(kind: Kind, seed: u64, ends: Ends) -> Vec<u8> {
    let (mut header, payload) = parts(kind, &mut Rng::with_seed(seed), ends);
    header.set_payload_len(payload.len()).unwrap();
    header.header_checksum = header.calc_header_checksum();
    [&header.to_bytes()[..], &payload].concat()
}

fn parts(kind: Kind, rng: &mut Rng, [source, destination]: Ends) -> (Ipv4Header, Vec<u8>) {
    let mut ip = Ipv4Header { source, destination, identification: rng.u16(..), ..Default::default() };
    ip.options = vec![1; 4 * rng.usize(..=10) * rng.usize(..2)][..].try_into().unwrap();
    let mut data = vec![0; rng.usize(40..120)];
    rng.fill(&mut data);
    let with_sum = |mut bytes: Vec<u8>, at: usize, pseudo_header: &[u8]| {
        bytes[at..at + 2].fill(0);
        let sum = Sum16BitWords::new().add_slice(pseudo_header).add_slice(&bytes);
        let sum = if pseudo_header.get(9) == Some(&136) {
            sum.to_ones_complement_with_no_zero()
        } else {
            sum.ones_complement()
        };
        bytes[at..at + 2].copy_from_slice(&sum.to_ne_bytes());
        bytes
    };
    let (protocol, payload) = match kind {
        Tcp => {
            let mut tcp = TcpHeader::new(rng.u16(..), rng.u16(..), rng.u32(..), rng.u16(..));
            tcp.checksum = tcp.calc_checksum_ipv4(&ip, &data).unwrap();
            (6, [&tcp.to_bytes()[..], &data].concat())
        }
        Udp | UdpWithoutChecksum => {
            let mut udp = UdpHeader::with_ipv4_checksum(rng.u16(..), rng.u16(..), &ip, &data).unwrap();
            udp.checksum *= u16::from(matches!(kind, Udp));
            (17, [&udp.to_bytes()[..], &data].concat())
        }
        PseudoHeader(protocol) => {
            let pseudo_header = [source, destination, [0, protocol, 0, data.len() as u8]].concat();
            (protocol, with_sum(data, 6, &pseudo_header))
        }
        Versioned(protocol, first, at, covers_addresses) => {
            data[0] = first;
            let pseudo_header = [source, destination, [0, protocol, 0, data.len() as u8]].concat();
            (protocol, with_sum(data, at, if covers_addresses { &pseudo_header } else { &[] }))
        }
        Echo => (1, with_sum([&[8 * rng.u8(..2), 0][..], &data].concat(), 2, &[])),
        Opaque(protocol) => (protocol, data),
        FirstFragment(&whole) | LaterFragment(&whole) => {
            let (mut ip, mut first) = parts(whole, rng, [source, destination]);
            let later = first.split_off(24);
            ip.more_fragments = matches!(kind, FirstFragment(_));
            ip.fragment_offset = IpFragOffset::try_new(if ip.more_fragments { 0 } else { 3 }).unwrap();
            let payload = if ip.more_fragments { first } else { later };
            return (ip, payload);
        }
        IcmpError(&quoted, length) => {
            let mut quote = build(quoted, rng.u64(..), [destination, source]);
            quote.truncate(usize::from(quote[0] & 15) * 4 + length);
            let icmp = [rng.choice([3, 4, 5, 11, 12]).unwrap(), 0, 0, 0, 0, 0, 5, 0];
            (1, with_sum([&icmp[..], &quote].concat(), 2, &[]))
        }
    };
    ip.protocol = IpNumber(protocol);
    (ip, payload)
}

#[test]
fn every_kind_of_packet_equals_a_full_recomputation_both_ways() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let plan = Plan::new(&random_request(rng, 1 + seed as usize % 8)).unwrap();
        let translator = Translator::new(&plan);
        let sender = rng.choice([Side::Seed, Side::Shoot]).unwrap();
        let pairs = [sender, sender.other()].map(|side| {
            let segment = rng.choice(plan.segments(side)).unwrap();
            let real = if rng.u8(..8) == 0 { Ipv4Addr::new(192, 0, 2, 1) } else { inside(rng, segment.mapping.real) };
            (real.octets(), translator.to_alias(side, Real(real)).map_or(real, |alias| alias.0).octets())
        });
        let mapped = pairs.iter().filter(|(real, alias)| real != alias).count();
        for kind in KINDS {
            let (real, alias) =
                (build(kind, seed, pairs.map(|pair| pair.0)), build(kind, seed, pairs.map(|pair| pair.1)));
            let count = Ok(if matches!(kind, IcmpError(..)) { 2 * mapped } else { mapped });
            let mut packet = real.clone();
            assert_eq!(translator.rewrite_packet(Direction::ToAlias(sender), &mut packet), count);
            assert_eq!(packet, alias, "{kind:?}, seed {seed}");
            assert_eq!(translator.rewrite_packet(Direction::ToReal, &mut packet), count);
            assert_eq!(packet, real, "{kind:?}, seed {seed}");
        }
    }
}

#[test]
fn every_checksum_value_is_right_and_a_computed_udp_zero_becomes_all_ones() {
    let translator = translator();
    let mut all_ones = 0;
    for word in 0..=u16::MAX {
        let udp = |[source, destination]: Ends| {
            let mut ip = Ipv4Header::new(8, 64, IpNumber::UDP, source, destination).unwrap();
            ip.identification = word;
            ip.header_checksum = ip.calc_header_checksum();
            [&ip.to_bytes()[..], &UdpHeader::with_ipv4_checksum(word, 53, &ip, &[]).unwrap().to_bytes()].concat()
        };
        let mut packet = udp(REAL);
        translator.rewrite_packet(IN, &mut packet).unwrap();
        assert_eq!(packet, udp(ALIAS));
        all_ones += usize::from(packet[26..] == [0xff, 0xff]);
    }
    assert_eq!(all_ones, 1);
}

#[test]
fn an_error_from_a_router_without_a_mapping_still_has_its_quote_translated() {
    let from_router = |ends| {
        let (mut header, payload) = parts(IcmpError(&Udp, 8), &mut Rng::with_seed(1), ends);
        header.source = [192, 0, 2, 1];
        header.set_payload_len(payload.len()).unwrap();
        header.header_checksum = header.calc_header_checksum();
        [&header.to_bytes()[..], &payload].concat()
    };
    let mut packet = from_router(REAL);
    assert_eq!(translator().rewrite_packet(IN, &mut packet), Ok(3));
    assert_eq!(packet, from_router(ALIAS));
}

#[test]
fn padding_after_the_packet_is_not_part_of_it() {
    // The quote ends before its TCP checksum, where the padding lies.
    let padded = |ends| [build(IcmpError(&Tcp, 8), 1, ends), vec![0xaa; 20]].concat();
    let mut packet = padded(REAL);
    translator().rewrite_packet(IN, &mut packet).unwrap();
    assert_eq!(packet, padded(ALIAS));
}

#[test]
fn a_capture_may_be_cut_anywhere_but_a_whole_packet_may_not() {
    let translator = translator();
    for (seed, kind) in (0..).zip(KINDS) {
        let (real, alias) = (build(kind, seed, REAL), build(kind, seed, ALIAS));
        let header = usize::from(real[0] & 15) * 4;
        for length in 0..real.len() {
            let mut cut = real[..length].to_vec();
            assert_eq!(translator.rewrite_packet(IN, &mut cut), Err(Malformed::Truncated));
            assert_eq!(cut, real[..length]);
            if length < 20 {
                assert_eq!(translator.rewrite_captured(IN, &mut cut), Err(Malformed::Truncated));
                continue;
            }
            let count = translator.rewrite_captured(IN, &mut cut).unwrap();
            // Half a checksum cannot be updated, nor an ICMP checksum over a quote that is partly lost.
            let mut comparable = length & !1;
            if matches!(kind, IcmpError(..)) {
                comparable = comparable.min(header);
                let quoted = header + 20..header + 28;
                assert_eq!(cut.get(quoted.clone()), alias[..length].get(quoted));
                assert_eq!(count, if length < header + 28 { 2 } else { 4 });
            }
            // Only the whole packet tells that a VRRPv3 checksum leaves the addresses out.
            if matches!(kind, Versioned(112, 0x31, _, false)) {
                comparable = comparable.min(header);
            }
            assert_eq!(cut[..comparable], alias[..comparable], "{kind:?} cut at {length}");
        }
    }
}

#[test]
fn an_offloaded_capture_with_a_total_length_of_zero_is_rewritten() {
    let (mut packet, expected) = (build(Tcp, 1, REAL), build(Tcp, 1, ALIAS));
    packet[2..4].fill(0);
    assert_eq!(translator().rewrite_packet(IN, &mut packet), Err(Malformed::HeaderLength));
    assert_eq!(translator().rewrite_captured(IN, &mut packet), Ok(2));
    assert_eq!(packet[12..], expected[12..]);
}

#[test]
fn a_malformed_packet_is_untouched_and_has_a_reason() {
    let packet = |first: u8, protocol: u8, fragment: u16, payload: &[u8]| {
        let [high, low] = fragment.to_be_bytes();
        let start = [first, 0, 0, 20 + payload.len() as u8, 0, 0, high, low, 64, protocol, 0, 0];
        [&start[..], REAL.as_flattened(), payload].concat()
    };
    for (mut packet, reason) in [
        (packet(0x65, 17, 0, &[0; 8]), Malformed::NotIpv4),
        (packet(0x44, 17, 0, &[0; 8]), Malformed::HeaderLength),
        (packet(0x4f, 17, 0, &[0; 8]), Malformed::HeaderLength),
        (packet(0x45, 17, 0, &[0; 7]), Malformed::TransportHeader),
        (packet(0x45, 6, 0, &[0; 19]), Malformed::TransportHeader),
        (packet(0x45, 1, 0, &[8; 7]), Malformed::TransportHeader),
        (packet(0x45, 6, 0x2000, &[0; 16]), Malformed::TransportHeader),
        (packet(0x45, 6, 2, &[0; 16]), Malformed::TransportHeader),
        (packet(0x45, 1, 0, &[3; 27]), Malformed::Quote),
        (packet(0x45, 1, 0, &[3; 40]), Malformed::Quote),
    ] {
        let before = packet.clone();
        assert_eq!(translator().rewrite_packet(IN, &mut packet), Err(reason), "{before:?}");
        assert_eq!(translator().rewrite_captured(IN, &mut packet), Err(reason), "{before:?}");
        assert_eq!(packet, before);
    }
}

#[test]
fn damaged_packets_never_panic_and_change_only_when_counted() {
    let (translator, mut rng) = (translator(), Rng::with_seed(7));
    for seed in 0..20_000 {
        let mut packet = build(rng.choice(KINDS).unwrap(), seed, REAL);
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..packet.len().min(40));
            packet[at] = rng.u8(..);
        }
        packet.truncate(rng.usize(..300));
        for rewrite in [Translator::rewrite_packet, Translator::rewrite_captured] {
            let mut after = packet.clone();
            let count = rewrite(&translator, IN, &mut after).unwrap_or(0);
            assert_eq!(after != packet, count > 0, "{packet:?}");
        }
    }
}
