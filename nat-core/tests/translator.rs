//! The translator against a search through all mappings.

mod common;

use std::cmp::Reverse;
use std::net::Ipv4Addr;

use common::*;
use fastrand::Rng;
use nat_core::Class::*;
use nat_core::{Alias, Direction, Mapping, Plan, Real, Side, Topology, Translator};

/// The longest match, of equals the lesser class, and the address moved by its offset.
fn model(plan: &Plan, direction: Direction, address: Ipv4Addr) -> Option<(Mapping, Ipv4Addr)> {
    let candidates = plan.mappings().iter().filter_map(|&mapping| match direction {
        Direction::ToReal => Some((mapping, mapping.alias, mapping.real)),
        Direction::ToAlias(side) => (mapping.class.side() == side).then_some((mapping, mapping.real, mapping.alias)),
    });
    let matches = candidates.filter(|(_, from, _)| from.contains(&address));
    let (mapping, from, to) = matches.max_by_key(|(mapping, from, _)| (from.prefix_len(), Reverse(mapping.class)))?;
    Some((mapping, (to.network().to_bits() + (address.to_bits() - from.network().to_bits())).into()))
}

fn check(rng: &mut Rng, plan: &Plan) {
    let translator = Translator::new(plan);
    let nets = plan.mappings().iter().flat_map(|mapping| [mapping.real, mapping.alias]).chain([net(0, 0)]);
    let addresses: Vec<_> = nets.flat_map(|net| probes(rng, net)).collect();
    for direction in [Direction::ToReal, Direction::ToAlias(Side::Seed), Direction::ToAlias(Side::Shoot)] {
        let mut batch = vec![Ipv4Addr::UNSPECIFIED; addresses.len()];
        translator.translate_batch(direction, &addresses, &mut batch);
        let segments = if let Direction::ToAlias(side) = direction { plan.segments(side) } else { Vec::new() };
        assert!(segments.windows(2).all(|pair| pair[0].last < pair[1].first));

        for (&address, batched) in addresses.iter().zip(batch) {
            let expected = model(plan, direction, address);
            let (mapping, single) = match direction {
                Direction::ToReal => {
                    (translator.mapping_of_alias(Alias(address)), translator.to_real(Alias(address)).map(|real| real.0))
                }
                Direction::ToAlias(side) => {
                    let real = Real(address);
                    let (mapping, alias) = (translator.mapping_of_real(side, real), translator.to_alias(side, real));
                    let segment = segments.iter().find(|segment| (segment.first..=segment.last).contains(&real));
                    assert_eq!(segment.map(|segment| segment.mapping), mapping, "{address} in {plan:?}");
                    (mapping, alias.map(|alias| alias.0))
                }
            };
            assert_eq!((mapping, single), expected.unzip(), "{direction:?} {address} in {plan:?}");
            assert_eq!(batched, single.unwrap_or(address), "{direction:?} {address} in {plan:?}");
        }
    }
}

#[test]
fn lookups_batches_and_segments_agree_with_the_model_at_every_size() {
    for (most, plans) in [(1, 200), (2, 200), (4, 100), (16, 20), (100, 2)] {
        for seed in 0..plans {
            let rng = &mut Rng::with_seed(seed);
            let plan = Plan::new(&random_request(rng, most)).unwrap();
            check(rng, &plan);
        }
    }
}

#[test]
fn ranges_wider_than_a_slash_8_and_at_the_top_of_the_space_work_in_large_tables() {
    let mut request = request(&[(SeedPods, "255.255.255.255"), (ShootPods, "16.0.0.0/5 255.255.255.254/31")]);
    request.pools.insert(ShootPods, "64.0.0.0/3".parse().unwrap());
    (6..=32).for_each(|length| push(&mut request, ShootPods, net(0x1555_5555, length)));
    check(&mut Rng::with_seed(0), &Plan::new(&request).unwrap());
}

#[test]
fn every_address_of_every_given_range_round_trips() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let request = random_request(rng, 8);
        let translator = Translator::new(&Plan::new(&request).unwrap());
        for &(class, range) in request.ranges.iter().filter(|(class, _)| class.default_pool().is_some()) {
            let ipnet::IpNet::V4(net) = range.net() else { unreachable!() };
            let (first, last) = (net.network(), net.broadcast());
            for real in (first..=last).take(64).chain([inside(rng, net), last]).map(Real) {
                let alias = translator.to_alias(class.side(), real).unwrap();
                assert_eq!(translator.to_real(alias), Some(real), "seed {seed}");
            }
        }
    }
}

#[test]
fn the_longest_prefix_wins_on_the_way_in_and_every_alias_works_on_the_way_out() {
    let translator = Translator::new(&plan(&[(SeedPods, "10.9.0.0/16"), (ShootPods, "10.1.0.0/16 10.1.2.0/24")]));
    let real = Real(Ipv4Addr::new(10, 1, 2, 3));
    let (inner, outer) = (Alias(Ipv4Addr::new(244, 1, 0, 3)), Alias(Ipv4Addr::new(244, 0, 2, 3)));
    assert_eq!(translator.to_alias(Side::Shoot, real), Some(inner));
    assert_eq!([inner, outer].map(|alias| translator.to_real(alias)), [Some(real); 2]);
}

#[test]
fn a_plan_that_does_not_translate_maps_nothing() {
    let mut request = request(&[(SeedPods, "10.1.0.0/16"), (ShootPods, "10.2.0.0/16")]);
    request.topology = Topology::Ha;
    let translator = Translator::new(&Plan::new(&request).unwrap());
    assert_eq!(translator.to_alias(Side::Shoot, Real(Ipv4Addr::new(10, 2, 0, 1))), None);
    assert_eq!(translator.to_real(Alias(Ipv4Addr::new(244, 0, 0, 1))), None);
}

#[test]
fn threads_share_one_translator() {
    let translator = Translator::new(&plan(&[(SeedPods, "10.1.0.0/16"), (ShootPods, "10.2.0.0/16")]));
    let translator = std::sync::Arc::new(translator);
    let real = std::thread::spawn(move || translator.to_real(Alias(Ipv4Addr::new(244, 0, 0, 1)))).join().unwrap();
    assert_eq!(real, Some(Real(Ipv4Addr::new(10, 2, 0, 1))));
}
