//! Seeded random ranges, and what nat-core makes of packets between them.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use fastrand::Rng;
use ipnet::{IpNet, Ipv4Net};
use nat_core::{Class, Direction, Plan, Request, Translator};

use crate::networks::Networks;

/// The ranges of a seed and a shoot, which nest and overlap.
pub struct RandomPlan {
    /// The ranges.
    pub networks: Networks,
    /// For all else that the test leaves to chance.
    pub rng: Rng,
    translator: Translator,
}

impl RandomPlan {
    /// The same seed gives the same plan.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        // All are close to one address. The ends live in the first, which must have room.
        let mut ranges = |most: usize| -> Vec<IpNet> {
            let range = |index| {
                let address = Ipv4Addr::from_bits(0x0a64_172a ^ rng.u32(..) >> rng.u32(8..24));
                Ipv4Net::new_assert(address, if index == 0 { rng.u8(12..=18) } else { rng.u8(16..=32) }).trunc().into()
            };
            (0..1 + seed as usize % most).map(range).collect()
        };
        let networks =
            Networks { seed_pods: ranges(1), shoot_pods: ranges(6), shoot_services: ranges(3), shoot_nodes: ranges(4) };
        let mut request = Request::default();
        for (class, ranges) in [
            (Class::SeedPods, &networks.seed_pods),
            (Class::ShootPods, &networks.shoot_pods),
            (Class::ShootServices, &networks.shoot_services),
            (Class::ShootNodes, &networks.shoot_nodes),
        ] {
            request.ranges.extend(ranges.iter().map(|&range| (class, range.into())));
        }
        RandomPlan { networks, rng, translator: Translator::new(&Plan::new(&request).expect("a valid plan")) }
    }

    /// A real seed address and a real shoot address, neither of them `except`.
    pub fn hosts(&mut self, except: IpAddr) -> (IpAddr, IpAddr) {
        let mut pick = |ranges: Vec<IpNet>| loop {
            let IpNet::V4(range) = ranges[self.rng.usize(..ranges.len())] else { unreachable!() };
            let address = IpAddr::V4(range.network() | Ipv4Addr::from_bits(self.rng.u32(..)) & range.hostmask());
            if address != except {
                return address;
            }
        };
        (pick(self.networks.seed_pods.clone()), pick(self.networks.shoot_ranges().collect()))
    }

    /// Random bytes.
    pub fn data(&mut self, lengths: Range<usize>) -> Vec<u8> {
        (0..self.rng.usize(lengths)).map(|_| self.rng.u8(..)).collect()
    }

    /// What nat-core's rewriter makes of a packet, both of whose addresses it must know.
    pub fn rewritten(&self, direction: Direction, packet: &[u8]) -> Vec<u8> {
        let mut packet = packet.to_vec();
        assert!(self.translator.rewrite_packet(direction, &mut packet).expect("a valid packet") >= 2);
        packet
    }
}
