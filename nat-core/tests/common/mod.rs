//! Short ways to write requests, and seeded random ones.
#![allow(dead_code, reason = "each test file uses its own share")]

use std::net::Ipv4Addr;

use fastrand::Rng;
use ipnet::Ipv4Net;
use nat_core::{Class, Plan, Request};

/// Each class with a list of ranges, separated by spaces.
pub fn request(classes: &[(Class, &str)]) -> Request {
    let mut request = Request::default();
    for &(class, ranges) in classes {
        request.ranges.extend(ranges.split_whitespace().map(|range| (class, range.parse().unwrap())));
    }
    request
}

pub fn plan(classes: &[(Class, &str)]) -> Plan {
    Plan::new(&request(classes)).unwrap()
}

/// A class's mappings as `REAL=ALIAS`, in the order of their aliases.
pub fn mappings(plan: &Plan, class: Class) -> Vec<String> {
    let of_class = plan.mappings().iter().filter(|mapping| mapping.class == class);
    of_class.map(|mapping| format!("{}={}", mapping.real, mapping.alias)).collect()
}

pub fn net(bits: u32, length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(bits.into(), length).trunc()
}

pub fn push(request: &mut Request, class: Class, net: Ipv4Net) {
    request.ranges.push((class, ipnet::IpNet::V4(net).into()));
}

/// A range in 10.0.0.0/8. Most lie close to one address, so that they often nest, repeat or touch.
pub fn random_net(rng: &mut Rng, shortest: u8) -> Ipv4Net {
    net(0x0a64_172a ^ rng.u32(..) >> rng.u32(8..32), rng.u8(shortest..=32))
}

/// A valid request with up to `most` ranges in each class.
pub fn random_request(rng: &mut Rng, most: usize) -> Request {
    let mut request = Request::default();
    let shortest = 8 + most.next_power_of_two().ilog2() as u8;
    for class in Class::ALL {
        let required = matches!(class, Class::SeedPods | Class::ShootPods);
        for _ in 0..rng.usize(usize::from(required)..=most) {
            push(&mut request, class, random_net(rng, shortest));
        }
    }
    rng.shuffle(&mut request.ranges);
    request
}

pub fn inside(rng: &mut Rng, net: Ipv4Net) -> Ipv4Addr {
    net.network() | (Ipv4Addr::from_bits(rng.u32(..)) & net.hostmask())
}

/// The ends of a range, their outer neighbours, and an address within.
pub fn probes(rng: &mut Rng, net: Ipv4Net) -> [Ipv4Addr; 5] {
    let (first, last) = (net.network().to_bits(), net.broadcast().to_bits());
    [first.wrapping_sub(1), first, inside(rng, net).to_bits(), last, last.wrapping_add(1)].map(Ipv4Addr::from_bits)
}
