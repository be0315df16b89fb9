//! The packet rewriter against parsing a packet, setting its addresses and recomputing its checksums.

use std::hint::black_box;

use etherparse::{IpNumber, Ipv4Header, TcpHeaderSlice, UdpHeader};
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
    let theirs = |direction, packet: &mut [u8]| recompute(&translator, direction, packet).expect("a valid packet");

    let mut group = Group::new("packets");
    for (size, label, speedup) in [(64, "64", 3.0), (1400, "1,400", 10.0)] {
        let rng = &mut Rng::with_seed(1);
        let packets: Vec<_> = (0..PACKETS).map(|_| tunnel_packet(rng, &plan, size)).collect();
        for packet in &packets {
            let (mut a, mut b) = (packet.clone(), packet.clone());
            for direction in ROUND_TRIP {
                ours(direction, &mut a);
                theirs(direction, &mut b);
                assert_eq!(a, b, "the contenders disagree");
            }
        }
        group.add(
            Comparison::new(format!("Packet rewrite, {label} bytes"), Unit::cost("ns"), Target::Speedup(speedup))
                .ours("twinat", sampler(packets.clone(), ours))
                .baseline("etherparse", sampler(packets, theirs)),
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

/// The baseline. It looks addresses up with twinat's translator, and writes back only the fields that change.
fn recompute(translator: &Translator, direction: Direction, packet: &mut [u8]) -> Option<()> {
    let (mut ip, payload) = Ipv4Header::from_slice(packet).ok()?;
    let translate = |address: [u8; 4], side: fn(Side) -> Side| match direction {
        Direction::ToReal => translator.to_real(Alias(address.into())).map(|real| real.0.octets()),
        Direction::ToAlias(sender) => translator.to_alias(side(sender), Real(address.into())).map(|to| to.0.octets()),
    };
    (ip.source, ip.destination) = (translate(ip.source, |side| side)?, translate(ip.destination, Side::other)?);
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
