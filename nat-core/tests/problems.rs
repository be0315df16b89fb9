//! Every error and warning, and the parsing of ranges.

mod common;

use common::*;
use nat_core::Class::{self, *};
use nat_core::ProblemKind::{self, *};
use nat_core::{MAX_RANGES, ParseRangeError, Plan, Problem, Range, Request, Subject, Topology, Translate};

const SEED: (Class, &str) = (SeedPods, "100.96.0.0/11");
const SHOOT: (Class, &str) = (ShootPods, "10.1.0.0/16");

#[track_caller]
fn assert_only(problems: &[Problem], kind: ProblemKind, words: &str) {
    let [problem] = problems else { panic!("expected one problem about {words:?}: {problems:#?}") };
    assert_eq!(problem.kind, kind, "{problem}");
    assert!(problem.to_string().contains(words) && !problem.remedy.is_empty(), "{problem}");
}

#[track_caller]
fn refused(request: &Request, kind: ProblemKind, words: &str) {
    assert_only(&Plan::new(request).unwrap_err(), kind, words);
}

#[track_caller]
fn warned(request: &Request, kind: ProblemKind, words: &str) {
    assert_only(Plan::new(request).unwrap().warnings(), kind, words);
}

fn with_pool(class: Class, pool: &str) -> Request {
    let mut request = request(&[SEED, SHOOT]);
    request.pools.insert(class, pool.parse().unwrap());
    request
}

#[test]
fn seed_pods_and_one_shoot_range_are_required() {
    refused(&request(&[SHOOT, (SeedNodes, "10.0.0.0/24")]), Missing, "seed-pods: no range");
    refused(&request(&[SEED]), Missing, "no shoot range");
    assert_eq!(plan(&[SEED, (ShootNodes, "2001:db8::/64")]).warnings(), []);
}

#[test]
fn reserved_blocks_are_refused_in_every_class() {
    for (range, words) in [
        ("240.255.255.255", "240.0.0.0/8"),
        ("241.0.0.0/24", "pool of seed-pods"),
        ("242.0.0.0/8", "pool of shoot-nodes"),
        ("243.255.255.255", "pool of shoot-services"),
        ("244.1.0.0/16", "pool of shoot-pods"),
        ("0.1.0.0/16", "0.0.0.0/8"),
        ("127.0.0.1", "loopback"),
        ("169.0.0.0/8", "link-local"),
        ("239.1.0.0/16", "multicast"),
        ("fd8f:6d53:b97a:1::5", "transfer network"),
        ("fd00::/8", "transfer network"),
        ("::1", "loopback"),
        ("fe80::/64", "link-local"),
        ("ff02::/16", "multicast"),
        ("::ffff:10.0.0.0/104", "IPv4 written as IPv6"),
    ] {
        for class in Class::ALL {
            let mut request = request(&[(SeedPods, "2001:db8:1::/64"), (ShootPods, "2001:db8:2::/64"), (class, range)]);
            request.translate = Translate::OnOverlap;
            let errors = Plan::new(&request).unwrap_err();
            assert_only(&errors, Reserved, words);
            assert_eq!(errors[0].subject, Subject::Ranges(class));
        }
    }
    let neighbours =
        "1.0.0.0/24 126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0 223.255.255.255 fd8f:6d53:b97a:2::/96";
    assert_eq!(plan(&[SEED, (ShootPods, neighbours)]).warnings(), []);
}

#[test]
fn the_whole_address_space_is_refused_without_a_panic() {
    for everything in ["0.0.0.0/0", "::/0"] {
        assert_eq!(
            Plan::new(&request(&[(SeedPods, everything), (ShootPods, everything)])).unwrap_err()[0].kind,
            Reserved
        );
    }
    assert_eq!(Plan::new(&with_pool(ShootPods, "0.0.0.0/0")).unwrap_err()[0].subject, Subject::Pool);
}

#[test]
fn ipv6_may_not_overlap_between_seed_and_shoot() {
    let request = request(&[SEED, (SeedNodes, "2001:db8::/32"), (ShootServices, "2001:DB8:1::/112")]);
    refused(&request, Overlap, "shoot-services 2001:db8:1::/112: it overlaps seed-nodes 2001:db8::/32");
}

#[test]
fn a_class_must_fit_its_pool_but_only_when_translating() {
    for (class, ranges) in [(ShootNodes, "12.0.0.0/8 11.0.0.1"), (ShootNodes, "12.0.0.0/7"), (SeedPods, "12.0.0.0/7")] {
        let mut request = request(&[SEED, SHOOT, (class, ranges)]);
        refused(&request, Allocation, "does not fit its pool");
        request.topology = Topology::Ha;
        assert!(!Plan::new(&request).unwrap().translates());
    }
}

#[test]
fn two_ranges_may_not_share_an_alias() {
    for (class, ranges) in [
        (SeedPods, "10.96.0.0/11"),
        (SeedPods, "10.97.1.0/24"),
        (SeedPods, "10.0.0.0/24=241.96.0.0/24"),
        (ShootNodes, "10.2.0.0/16=242.0.0.0/16 10.3.0.0/24=242.0.9.0/24"),
    ] {
        refused(&request(&[SEED, SHOOT, (class, ranges)]), Allocation, "share the alias");
    }
}

#[test]
fn bad_pins_are_refused() {
    let pinned = |class, ranges| request(&[SEED, SHOOT, (class, ranges)]);
    refused(&pinned(ShootNodes, "10.2.0.0/16=244.9.0.0/16"), Allocation, "outside the pool 242.0.0.0/8");
    refused(&pinned(ShootNodes, "10.2.0.0/16=242.1.0.0/16 10.2.0.0/16=242.2.0.0/16"), Allocation, "also pinned");
    refused(&pinned(SeedNodes, "10.2.0.0/16=241.1.0.0/16"), Allocation, "gets no aliases");
}

#[test]
fn bad_pools_are_refused() {
    refused(&with_pool(ShootNodes, "240.1.0.0/16"), Reserved, "240.0.0.0/8");
    refused(&with_pool(ShootNodes, "255.0.0.0/8"), Reserved, "broadcast");
    refused(&with_pool(ShootNodes, "244.128.0.0/9"), Overlap, "overlaps the shoot-pods pool");
    refused(&with_pool(ShootNodes, "10.0.0.0/8"), Reserved, "pool of shoot-nodes");
    refused(&with_pool(SeedNodes, "245.0.0.0/8"), Allocation, "gets no aliases");
}

#[test]
fn compat_refuses_what_vpn2_cannot_do() {
    let vpn2 = |mut request: Request, translate| {
        (request.compat, request.translate) = (nat_core::Compat::Vpn2, translate);
        request
    };
    refused(&vpn2(with_pool(ShootPods, "245.0.0.0/8"), Translate::Auto), Compat, "cannot move its pools");
    refused(&vpn2(request(&[SEED, SHOOT]), Translate::Always), Compat, "translate always");
    refused(&vpn2(request(&[SEED, SHOOT]), Translate::OnOverlap), Compat, "translate on-overlap");

    let pinned = |range| vpn2(request(&[SEED, (ShootPods, range)]), Translate::Auto);
    warned(&pinned("10.1.0.0/16=244.1.0.0/16"), Compat, "pins differ");
    assert_eq!(Plan::new(&pinned("10.1.0.0/16=244.0.0.0/16")).unwrap().warnings(), []);
}

#[test]
fn one_range_over_the_limit_is_refused() {
    let mut request = request(&[SEED]);
    (0..MAX_RANGES as u32).for_each(|index| push(&mut request, ShootNodes, net(0x0a00_0000 + index, 32)));
    refused(&request, TooMany, "65537 ranges");
}

#[test]
fn all_faults_come_at_once() {
    let errors = Plan::new(&request(&[(ShootPods, "127.0.0.0/24"), (ShootNodes, "12.0.0.0/7")])).unwrap_err();
    assert_eq!(errors.iter().map(|error| error.kind).collect::<Vec<_>>(), [Missing, Reserved, Allocation]);
}

#[test]
fn host_bits_are_cleared_with_a_warning() {
    for range in ["10.1.2.3/16", "10.1.0.0/16=244.0.0.9/16"] {
        let request = request(&[SEED, (ShootPods, range)]);
        warned(&request, HostBits, "read as 10.1.0.0/16");
        assert_eq!(Plan::new(&request).unwrap().id(), plan(&[SEED, SHOOT]).id());
    }
    warned(&with_pool(ShootPods, "245.0.0.1/8"), HostBits, "read as 245.0.0.0/8");
}

#[test]
fn the_rest_of_240_4_and_overlap_within_a_cluster_are_warnings() {
    warned(&request(&[SEED, (ShootPods, "250.0.0.0/16")]), Reserved, "240.0.0.0/4");
    warned(&request(&[SEED, SHOOT, (ShootNodes, "10.1.2.0/24")]), Overlap, "overlaps shoot-pods 10.1.0.0/16");
    warned(&request(&[SEED, SHOOT, (SeedServices, "100.64.0.0/10")]), Overlap, "overlaps seed-pods");
}

#[test]
fn a_list_that_vpn2_orders_differently_suggests_compat() {
    let with = |count: u32, last: &str| {
        let mut request = request(&[SEED]);
        (1..count).for_each(|index| push(&mut request, ShootPods, net(0x0b00_0000 + (index << 16), 24)));
        request.ranges.push((ShootPods, last.parse().unwrap()));
        request
    };
    warned(&with(13, "10.0.0.0/16"), Compat, "set compat to vpn2");
    for quiet in [
        with(12, "10.0.0.0/16"),
        with(13, "10.0.0.0/24"),
        with(13, "10.0.0.0/28"),
        with(13, "10.0.0.0/24=244.9.0.0/24"),
    ] {
        assert_eq!(Plan::new(&quiet).unwrap().warnings(), []);
    }
}

#[test]
fn ranges_parse_as_people_type_them() {
    for (text, read) in [
        ("10.0.0.1", Ok("10.0.0.1/32")),
        (" 10.0.0.0 / 8 ", Ok("10.0.0.0/8")),
        ("2001:DB8::/32", Ok("2001:db8::/32")),
        ("10.0.0.1 = 242.0.0.7", Ok("10.0.0.1/32=242.0.0.7/32")),
        ("", Err(ParseRangeError::Address)),
        ("10.0.0/8", Err(ParseRangeError::Address)),
        ("010.0.0.0/8", Err(ParseRangeError::Address)),
        ("10.0.0.0/33", Err(ParseRangeError::PrefixLength)),
        ("10.0.0.0/+8", Err(ParseRangeError::PrefixLength)),
        ("10.0.0.0/", Err(ParseRangeError::PrefixLength)),
        ("::/129", Err(ParseRangeError::PrefixLength)),
        ("2001:db8::/32=242.0.0.0/32", Err(ParseRangeError::PinFamily)),
        ("10.0.0.0/16=242.0.0.0/17", Err(ParseRangeError::PinSize)),
    ] {
        assert_eq!(text.parse::<Range>().map(|range| range.to_string()), read.map(String::from), "{text:?}");
    }
}
