//! Which alias each range gets.

mod common;

use std::collections::BTreeMap;

use common::*;
use fastrand::Rng;
use ipnet::Ipv4Net;
use nat_core::Class::{self, *};
use nat_core::{MAX_RANGES, Plan, ProblemKind, Real, Side, Topology, Translator};

const SEED: (Class, &str) = (SeedPods, "100.96.0.0/11");

#[test]
fn aliases_equal_those_of_vpn2() {
    #[derive(serde::Deserialize)]
    struct Sample {
        class: Class,
        real: Vec<Ipv4Net>,
        alias: Option<Vec<Ipv4Net>>,
    }
    let lines: Vec<_> = include_str!("data/vpn2-allocation.jsonl").lines().collect();
    assert_eq!(lines.len(), 81);
    for line in lines {
        let sample: Sample = serde_json::from_str(line).unwrap();
        let mut request = request(&[if sample.class == SeedPods { (ShootPods, "10.0.0.0/16") } else { SEED }]);
        sample.real.iter().for_each(|&real| push(&mut request, sample.class, real));
        let found = Plan::new(&request).ok().map(|plan| {
            let of =
                |real: &Ipv4Net| plan.mappings().iter().find(|m| (m.class, m.real) == (sample.class, real.trunc()));
            sample.real.iter().map(|real| of(real).unwrap().alias).collect()
        });
        assert_eq!(found, sample.alias, "{line}");
    }
}

#[test]
fn every_prefix_length_from_8_to_32_is_placed() {
    for length in 8..=32 {
        let real = net(0x0aff_ffff, length);
        let plan = plan(&[(SeedPods, &real.to_string()), (ShootNodes, &real.to_string())]);
        assert_eq!(mappings(&plan, SeedPods), [format!("{real}={}", net(0xf1ff_ffff, length))]);
        assert_eq!(mappings(&plan, ShootNodes), [format!("{real}=242.0.0.0/{length}")]);
    }
}

#[test]
fn one_range_of_each_length_fills_a_pool_to_its_last_address() {
    let mut request = request(&[SEED]);
    (9..=32).rev().for_each(|length| push(&mut request, ShootPods, net(u32::from(length) << 24, length)));
    push(&mut request, ShootPods, net(0x3300_0001, 32));
    let all = mappings(&Plan::new(&request).unwrap(), ShootPods);
    assert_eq!(all[..2], ["9.0.0.0/9=244.0.0.0/9", "10.0.0.0/10=244.128.0.0/10"]);
    assert_eq!(all[24], "51.0.0.1/32=244.255.255.255/32");

    push(&mut request, ShootPods, net(0x3300_0002, 32));
    assert_eq!(Plan::new(&request).unwrap_err()[0].kind, ProblemKind::Allocation);
}

#[test]
fn the_largest_request_of_host_routes_is_placed() {
    let mut request = request(&[SEED]);
    (1..MAX_RANGES as u32).for_each(|index| push(&mut request, ShootNodes, net(0x0a00_0000 + index * 4099, 32)));
    let plan = Plan::new(&request).unwrap();
    assert_eq!(plan.mappings().len(), MAX_RANGES);
    let translator = Translator::new(&plan);
    for index in 1..MAX_RANGES as u32 {
        let alias = translator.to_alias(Side::Shoot, Real((0x0a00_0000 + index * 4099).into())).unwrap();
        assert_eq!(alias.0.to_bits(), 0xf200_0000 + index - 1);
    }
}

#[test]
fn a_range_listed_twice_takes_two_slots_and_uses_the_last() {
    let plan = plan(&[SEED, (ShootPods, "10.1.0.0/16 10.2.0.0/16 10.1.0.0/16")]);
    assert_eq!(mappings(&plan, ShootPods), ["10.2.0.0/16=244.1.0.0/16", "10.1.0.0/16=244.2.0.0/16"]);
}

#[test]
fn nested_seed_ranges_share_the_outer_mapping() {
    let plan = plan(&[(SeedPods, "10.1.2.0/24 10.1.0.0/16"), (ShootPods, "10.1.0.0/16")]);
    assert_eq!(mappings(&plan, SeedPods), ["10.1.0.0/16=241.1.0.0/16"]);
}

#[test]
fn unpinned_ranges_are_packed_around_pins() {
    let plan = plan(&[SEED, (ShootPods, "10.1.0.0/16 10.2.0.0/24=244.0.1.0/24 10.3.0.0/24 10.4.0.0/24")]);
    let expected = [
        "10.3.0.0/24=244.0.0.0/24",
        "10.2.0.0/24=244.0.1.0/24",
        "10.4.0.0/24=244.0.2.0/24",
        "10.1.0.0/16=244.1.0.0/16",
    ];
    assert_eq!(mappings(&plan, ShootPods), expected);
}

#[test]
fn a_pin_parts_seed_ranges_that_would_share_an_alias() {
    let plan = plan(&[(SeedPods, "10.1.0.0/16 11.1.0.0/16=241.2.0.0/16"), (ShootPods, "10.1.0.0/16")]);
    assert_eq!(mappings(&plan, SeedPods), ["10.1.0.0/16=241.1.0.0/16", "11.1.0.0/16=241.2.0.0/16"]);
}

#[test]
fn a_pin_is_refused_rather_than_overruled_by_a_range_around_it() {
    let ranges = "10.1.0.0/16 10.1.1.0/24=241.9.9.0/24 10.1.1.128/25=241.1.1.128/25";
    let errors = Plan::new(&request(&[(SeedPods, ranges), (ShootPods, "10.1.0.0/16")])).unwrap_err();
    assert_eq!((errors.len(), errors[0].kind, &*errors[0].value), (1, ProblemKind::Allocation, "10.1.1.128/25"));
}

#[test]
fn moved_pools_hold_the_aliases_and_free_the_old_place() {
    let mut request = request(&[(SeedPods, "10.100.64.0/18"), (ShootNodes, "242.1.0.0/24")]);
    request.pools.insert(SeedPods, "198.18.0.0/16".parse().unwrap());
    request.pools.insert(ShootNodes, "198.19.128.0/17".parse().unwrap());
    let plan = Plan::new(&request).unwrap();
    assert_eq!(mappings(&plan, SeedPods), ["10.100.64.0/18=198.18.64.0/18"]);
    assert_eq!(mappings(&plan, ShootNodes), ["242.1.0.0/24=198.19.128.0/24"]);
}

/// Tries every place in a pool of 256 addresses. `None` if something does not fit.
fn brute_force(pool: Ipv4Net, wishes: &[(Ipv4Net, Option<Ipv4Net>)]) -> Option<BTreeMap<Ipv4Net, Ipv4Net>> {
    let touches = |a: &Ipv4Net, b: &Ipv4Net| a.contains(b) || b.contains(a);
    let mut order = wishes.to_vec();
    order.sort_by_key(|(real, pin)| (pin.is_none(), real.prefix_len()));
    let (mut taken, mut aliases) = (Vec::new(), BTreeMap::new());
    for (real, pin) in order {
        let places = pin.map_or_else(|| pool.subnets(real.prefix_len()).unwrap().collect(), |pin| vec![pin]);
        let alias = places.into_iter().find(|place| !taken.iter().any(|other| touches(place, other)))?;
        taken.push(alias);
        aliases.insert(real, alias);
    }
    Some(aliases)
}

#[test]
fn packing_around_pins_equals_a_brute_force_search() {
    let pool: Ipv4Net = "198.18.7.0/24".parse().unwrap();
    let mut fitted = 0;
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let mut request = request(&[SEED]);
        request.pools.insert(ShootPods, pool);
        let mut wishes = Vec::new();
        for index in 0..rng.u32(1..16) {
            let real = net(0x0a00_0000 + (index << 16) + rng.u32(..256), rng.u8(25..=32));
            let pin = (rng.u8(..4) == 0).then(|| net(inside(rng, pool).to_bits(), real.prefix_len()));
            let text = pin.map_or(real.to_string(), |pin| format!("{real}={pin}"));
            request.ranges.push((ShootPods, text.parse().unwrap()));
            wishes.push((real, pin));
        }
        let found = Plan::new(&request)
            .ok()
            .map(|plan| plan.mappings().iter().filter(|m| m.class == ShootPods).map(|m| (m.real, m.alias)).collect());
        assert_eq!(found, brute_force(pool, &wishes), "seed {seed}");
        fitted += usize::from(found.is_some());
    }
    assert!((200..800).contains(&fitted), "both outcomes must be common: {fitted}");
}

#[test]
fn aliases_are_disjoint_and_inside_their_pool() {
    for seed in 0..300 {
        let plan = Plan::new(&random_request(&mut Rng::with_seed(seed), 16)).unwrap();
        for (index, a) in plan.mappings().iter().enumerate() {
            assert!(a.class.default_pool().unwrap().contains(&a.alias), "seed {seed}: {a:?}");
            assert_eq!((a.alias.prefix_len(), a.alias.trunc()), (a.real.prefix_len(), a.alias), "seed {seed}");
            for b in &plan.mappings()[..index] {
                assert!(!a.alias.contains(&b.alias) && !b.alias.contains(&a.alias), "seed {seed}: {a:?} {b:?}");
            }
        }
    }
}

const GOLDEN: [(Class, &str); 4] =
    [SEED, (ShootPods, "100.96.0.0/11"), (ShootServices, "100.64.0.0/13"), (ShootNodes, "10.250.0.0/16")];

/// Agents of different versions compare ids, so these two must never change.
#[test]
fn plan_ids_are_fixed() {
    assert_eq!(plan(&GOLDEN).id().to_string(), "16d2e441dab12e02");
    let mut apart = request(&[SEED, (ShootPods, "10.0.0.0/16")]);
    apart.topology = Topology::Ha;
    assert_eq!(Plan::new(&apart).unwrap().id().to_string(), "6e340b9cffb37a98");
}

#[test]
fn the_id_follows_the_mappings_and_nothing_else() {
    let id = plan(&GOLDEN).id();
    let mut same = request(&[(SeedNodes, "10.250.0.0/16"), (ShootPods, "2001:db8::/64 100.96.0.1/11=244.0.0.0/11")]);
    same.ranges.extend(request(&GOLDEN).ranges.into_iter().rev());
    same.topology = Topology::Ha;
    assert_eq!(Plan::new(&same).unwrap().id(), id);

    for nodes in ["10.251.0.0/16", "10.250.0.0/17", "10.250.0.0/16=242.1.0.0/16", ""] {
        assert_ne!(plan(&[GOLDEN[0], GOLDEN[1], GOLDEN[2], (ShootNodes, nodes)]).id(), id, "{nodes}");
    }
}
