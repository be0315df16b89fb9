//! The plans and packets that the benchmarks share.

use std::net::Ipv4Addr;

use etherparse::PacketBuilder;
use fastrand::Rng;
use ipnet::{IpNet, Ipv4Net};
use nat_core::{Class, Plan, Request};
use twinat_lab::Networks;

/// The ranges of a usual Gardener shoot, which overlaps its seed.
pub const USUAL: [(Class, &str); 4] = [
    (Class::SeedPods, "100.96.0.0/11"),
    (Class::ShootPods, "100.96.0.0/11"),
    (Class::ShootServices, "100.64.0.0/13"),
    (Class::ShootNodes, "10.250.0.0/16"),
];

pub fn usual_plan() -> Plan {
    plan(USUAL.map(|(class, range)| (class, range.parse().expect("a valid range"))))
}

/// `count` shoot ranges of mixed sizes, scattered over the private blocks.
pub fn scattered_plan(count: usize) -> Plan {
    let rng = &mut Rng::with_seed(count as u64);
    let blocks = ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12"].map(|block| block.parse().expect("a valid range"));
    let lengths = if count <= 100 { 14..=24 } else { 22..=30 };
    let mut ranges = std::collections::BTreeSet::new();
    while ranges.len() < count {
        let block = blocks[rng.usize(..blocks.len())];
        ranges.insert(Ipv4Net::new_assert(random_address(rng, block), rng.u8(lengths.clone())).trunc());
    }
    let classes = [Class::ShootPods, Class::ShootServices, Class::ShootNodes].into_iter().cycle();
    plan(classes.zip(ranges).chain([(Class::SeedPods, blocks[0])]))
}

/// The lab's ranges, with node ranges added until the shoot has `count`. No two are adjacent, so none can be merged.
pub fn lab_networks(count: usize) -> Networks {
    let mut networks = Networks::overlapping();
    let more = count - networks.shoot_ranges().count();
    let block = Ipv4Net::new_assert(Ipv4Addr::new(172, 16, 0, 0), 12);
    networks.shoot_nodes.extend(block.subnets(28).expect("a valid length").step_by(2).take(more).map(IpNet::V4));
    networks
}

/// A random address in `net`.
pub fn random_address(rng: &mut Rng, net: Ipv4Net) -> Ipv4Addr {
    net.network() | (Ipv4Addr::from_bits(rng.u32(..)) & net.hostmask())
}

/// An IPv4 packet of `size` bytes inside the tunnel, from the seed to the shoot. Three in four are TCP, the rest UDP.
pub fn tunnel_packet(rng: &mut Rng, plan: &Plan, size: usize) -> Vec<u8> {
    let (seed, shoot) = plan.mappings().split_first().expect("the seed's mapping comes first");
    let shoot = shoot[rng.usize(..shoot.len())];
    let ip =
        PacketBuilder::ipv4(random_address(rng, seed.alias).octets(), random_address(rng, shoot.alias).octets(), 64);
    let (mut packet, mut data) = (Vec::with_capacity(size), vec![0; size]);
    rng.fill(&mut data);
    let written = match rng.u8(..4) {
        0 => ip.udp(rng.u16(1024..), 53).write(&mut packet, &data[28..]),
        _ => ip.tcp(rng.u16(1024..), 443, rng.u32(..), 512).ack(rng.u32(..)).write(&mut packet, &data[40..]),
    };
    written.expect("the packet is not too long");
    packet
}

fn plan(ranges: impl IntoIterator<Item = (Class, Ipv4Net)>) -> Plan {
    let mut request = Request::default();
    request.ranges.extend(ranges.into_iter().map(|(class, net)| (class, IpNet::V4(net).into())));
    Plan::new(&request).expect("a valid request")
}
