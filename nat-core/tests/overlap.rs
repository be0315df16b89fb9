//! Which ranges overlap, and whether the plan then translates.

mod common;

use common::*;
use fastrand::Rng;
use nat_core::Class::{self, *};
use nat_core::{Compat, Plan, ProblemKind, Reason, Request, Side, Topology, Translate};

fn nine_pairs() -> impl Iterator<Item = (Class, Class)> {
    let of = |side| Class::ALL.into_iter().filter(move |class| class.side() == side);
    of(Side::Seed).flat_map(move |seed| of(Side::Shoot).map(move |shoot| (seed, shoot)))
}

fn ha(seed: (Class, &str), shoot: (Class, &str)) -> Request {
    let mut request = request(&[seed, shoot]);
    if seed.0 != SeedPods {
        push(&mut request, SeedPods, "192.168.0.0/24".parse().unwrap());
    }
    request.topology = Topology::Ha;
    request
}

#[test]
fn all_nine_pairs_overlap_when_equal_or_nested_but_not_when_adjacent() {
    for (seed, shoot) in nine_pairs() {
        for length in 9..=32 {
            let range = net(0x0a80_0000, length);
            let (first, last) = (range.network().to_bits(), range.broadcast().to_bits());
            let cases = [
                (range, true),
                (net(first, 32), true),
                (net(last, 32), true),
                (net(first, length - 1), true),
                (net(first - 1, length), false),
                (net(last + 1, length), false),
            ];
            for (other, overlaps) in cases {
                let plan = Plan::new(&ha((seed, &range.to_string()), (shoot, &other.to_string()))).unwrap();
                let found: Vec<_> =
                    plan.overlaps().iter().map(|pair| format!("{} {}", pair.seed, pair.shoot)).collect();
                let pair = format!("{seed} {range} {shoot} {other}");
                assert_eq!(plan.translates(), overlaps, "{pair}");
                assert_eq!(plan.mappings().is_empty(), !overlaps, "{pair}");
                assert_eq!(found, Vec::from_iter(overlaps.then_some(pair)));
            }
        }
    }
}

#[test]
fn overlaps_equal_a_comparison_of_every_pair() {
    let mut translating = 0;
    for seed in 0..1000 {
        let mut request = random_request(&mut Rng::with_seed(seed), 1 + seed as usize % 4);
        request.topology = Topology::Ha;
        let of = |side| request.ranges.iter().filter(move |(class, _)| class.side() == side);
        let mut expected = Vec::new();
        for (&(seed_class, a), &(shoot_class, b)) in of(Side::Seed).flat_map(|a| of(Side::Shoot).map(move |b| (a, b))) {
            if a.net().network() <= b.net().broadcast() && b.net().network() <= a.net().broadcast() {
                expected.push((seed_class, a.net(), shoot_class, b.net()));
            }
        }
        expected.sort();
        expected.dedup();

        let plan = Plan::new(&request).unwrap();
        let found = plan.overlaps().iter().map(|o| (o.seed.class, o.seed.cidr, o.shoot.class, o.shoot.cidr));
        assert_eq!(found.collect::<Vec<_>>(), expected, "seed {seed}");
        assert_eq!(plan.translates(), !expected.is_empty(), "seed {seed}");
        translating += usize::from(plan.translates());

        request.compat = Compat::Vpn2;
        let pods_overlap = expected.iter().any(|pair| pair.0 == SeedPods);
        assert_eq!(Plan::new(&request).unwrap().translates(), pods_overlap, "seed {seed}");
    }
    assert!((100..980).contains(&translating), "both outcomes must occur: {translating}");
}

#[test]
fn under_compat_only_seed_pods_count_and_the_other_overlaps_are_warnings() {
    for (seed, shoot) in nine_pairs() {
        let mut request = ha((seed, "10.1.0.0/16"), (shoot, "10.1.0.0/16"));
        request.compat = Compat::Vpn2;
        let plan = Plan::new(&request).unwrap();
        let warnings: Vec<_> = plan.warnings().iter().map(|warning| warning.kind).collect();
        let expected = if seed == SeedPods {
            (Reason::Overlap, vec![])
        } else {
            (Reason::IgnoredOverlap, vec![ProblemKind::Compat])
        };
        assert_eq!((plan.reason(), warnings), expected, "{seed} {shoot}");
    }
}

#[test]
fn topology_and_translate_decide_when_nothing_overlaps() {
    for (topology, translate, reason, translates) in [
        (Topology::NonHa, Translate::Auto, Reason::NonHa, true),
        (Topology::NonHa, Translate::Always, Reason::Forced, true),
        (Topology::NonHa, Translate::OnOverlap, Reason::NoOverlap, false),
        (Topology::Ha, Translate::Auto, Reason::NoOverlap, false),
        (Topology::Ha, Translate::Always, Reason::Forced, true),
        (Topology::Ha, Translate::OnOverlap, Reason::NoOverlap, false),
    ] {
        let mut request = request(&[(SeedPods, "10.1.0.0/16"), (ShootPods, "10.2.0.0/16")]);
        (request.topology, request.translate) = (topology, translate);
        let plan = Plan::new(&request).unwrap();
        assert_eq!((plan.reason(), plan.translates()), (reason, translates), "{topology} {translate}");
    }
}

#[test]
fn one_overlap_translates_every_ipv4_range_and_no_ipv6_range() {
    let request = ha((SeedNodes, "10.1.0.0/16"), (ShootPods, "10.1.0.0/24 10.9.0.0/16 2001:db8::/64"));
    let plan = Plan::new(&request).unwrap();
    assert_eq!(mappings(&plan, SeedPods), ["192.168.0.0/24=241.168.0.0/24"]);
    assert_eq!(mappings(&plan, ShootPods), ["10.9.0.0/16=244.0.0.0/16", "10.1.0.0/24=244.1.0.0/24"]);
    assert_eq!((plan.mappings().len(), plan.ranges().len()), (3, 5));
}
