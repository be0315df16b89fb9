//! The packet rewriter against two rewriters built on etherparse: one updates the checksums, one recomputes them.

use std::hint::black_box;

use etherparse::{IpNumber, Ipv4Header, Ipv4HeaderSlice, TcpHeaderSlice, UdpHeader};
use fastrand::Rng;
use nat_core::{Alias, Direction, Real, Side, Translator};
use twinat_bench::workload::{tunnel_packet, usual_plan};
use twinat_bench::{Comparison, Group, Target, Unit, cpu_nanos_each};

const PACKETS: usize = 256;
/// Out of the tunnel and back into it, which leaves the packets as they were.
const ROUND_TRIP: [Direction; 2] = [Direction::ToReal, Direction::ToAlias(Side::Seed)];

fn main() -> anyhow::Result<()> {
    let plan = usual_plan();
    let translator = Translator::new(&plan);
    let ours = |direction, packet: &mut [u8]| assert_eq!(translator.rewrite_packet(direction, packet), Ok(2));
    let incremental = |direction, packet: &mut [u8]| update(&translator, direction, packet).expect("a valid packet");
    let full = |direction, packet: &mut [u8]| recompute(&translator, direction, packet).expect("a valid packet");

    let mut group = Group::new("packets");
    for (size, label) in [(64, "64"), (1400, "1,400")] {
        let rng = &mut Rng::with_seed(1);
        let packets: Vec<_> = (0..PACKETS).map(|_| tunnel_packet(rng, &plan, size)).collect();
        for packet in &packets {
            let [mut a, mut b, mut c] = [(); 3].map(|()| packet.clone());
            for direction in ROUND_TRIP {
                ours(direction, &mut a);
                incremental(direction, &mut b);
                full(direction, &mut c);
                assert!(a == b && a == c, "the contenders disagree");
            }
        }
        group.add(
            Comparison::new(format!("Packet rewrite, {label} bytes"), Unit::cost("ns"), Target::None)
                .ours("twinat", sampler(packets.clone(), ours))
                .baseline("an incremental rewrite", sampler(packets.clone(), incremental))
                .baseline("a full recomputation", sampler(packets, full)),
        );
    }
    group.save()
}

fn sampler(mut packets: Vec<Vec<u8>>, rewrite: impl Fn(Direction, &mut [u8])) -> impl FnMut() -> f64 {
    move || {
        cpu_nanos_each(ROUND_TRIP.len() * PACKETS, || {
            for direction in black_box(ROUND_TRIP) {
                packets.iter_mut().for_each(|packet| rewrite(direction, packet));
            }
        })
    }
}

/// The new source and destination. Both baselines look them up with twinat's translator.
fn translate(
    translator: &Translator,
    direction: Direction,
    [source, destination]: [[u8; 4]; 2],
) -> Option<[[u8; 4]; 2]> {
    let one = |address: [u8; 4], side: fn(Side) -> Side| match direction {
        Direction::ToReal => translator.to_real(Alias(address.into())).map(|real| real.0.octets()),
        Direction::ToAlias(sender) => translator.to_alias(side(sender), Real(address.into())).map(|to| to.0.octets()),
    };
    Some([one(source, |side| side)?, one(destination, Side::other)?])
}

/// Updates both checksums from the old and new addresses (RFC 1624). It knows only whole TCP and UDP packets.
fn update(translator: &Translator, direction: Direction, packet: &mut [u8]) -> Option<()> {
    let ip = Ipv4HeaderSlice::from_slice(packet).ok()?;
    let old = [ip.source(), ip.destination()];
    let transport_checksum = ip.slice().len() + if ip.protocol() == IpNumber::TCP { 16 } else { 6 };
    let new = translate(translator, direction, old)?;
    let word = |address: [u8; 4]| u32::from_be_bytes(address);
    let change: u64 = (0..2).map(|index| u64::from(!word(old[index])) + u64::from(word(new[index]))).sum();
    for offset in [10, transport_checksum] {
        let field: &mut [u8; 2] = packet.get_mut(offset..)?.first_chunk_mut()?;
        let sum = u64::from(!u16::from_be_bytes(*field)) + change;
        let folded = (0..3).fold(sum, |sum, _| (sum & 0xffff) + (sum >> 16));
        *field = (!(folded as u16)).to_be_bytes();
    }
    packet[12..20].copy_from_slice(new.as_flattened());
    Some(())
}

/// Recomputes both checksums, and writes back only the fields that change.
fn recompute(translator: &Translator, direction: Direction, packet: &mut [u8]) -> Option<()> {
    let (mut ip, payload) = Ipv4Header::from_slice(packet).ok()?;
    [ip.source, ip.destination] = translate(translator, direction, [ip.source, ip.destination])?;
    let (offset, checksum) = if ip.protocol == IpNumber::TCP {
        let tcp = TcpHeaderSlice::from_slice(payload).ok()?;
        (16, tcp.calc_checksum_ipv4_raw(ip.source, ip.destination, &payload[tcp.slice().len()..]).ok()?)
    } else {
        let (udp, data) = UdpHeader::from_slice(payload).ok()?;
        (6, udp.calc_checksum_ipv4(&ip, data).ok()?)
    };
    packet[10..12].copy_from_slice(&ip.calc_header_checksum().to_be_bytes());
    packet[12..16].copy_from_slice(&ip.source);
    packet[16..20].copy_from_slice(&ip.destination);
    packet[ip.header_len() + offset..][..2].copy_from_slice(&checksum.to_be_bytes());
    Some(())
}
