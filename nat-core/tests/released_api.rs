//! A program against the whole public API of the released nat-core. It must compile and pass unchanged.
//!
//! Function pointers pin the signatures. Struct literals and exhaustive matches pin the types that users may build or
//! match in full, which can therefore gain no field or variant.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::net::Ipv4Addr;
use std::panic::{RefUnwindSafe, UnwindSafe};

use ipnet::{IpNet, Ipv4Net};
use nat_core::{
    Alias, Class, ClassRange, Compat, Direction, MAX_RANGES, Malformed, Mapping, Overlap, ParseRangeError, Plan,
    PlanId, Problem, ProblemKind, Range, Real, Reason, Request, Segment, Side, Subject, Topology, Translate,
    Translator,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

/// Compiles only if each of the types meets the bounds.
macro_rules! assert_bounds {
    ($($type:ty),+ => $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

assert_bounds!(
    Alias, Class, ClassRange, Compat, Direction, Malformed, Mapping, Overlap, ParseRangeError, Plan, PlanId, Problem,
    ProblemKind, Range, Real, Reason, Request, Segment, Side, Subject, Topology, Translate, Translator
    => Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static
);
assert_bounds!(
    Compat, Direction, ParseRangeError, PlanId, ProblemKind, Range, Reason, Segment, Subject, Topology, Translate
    => Copy + Eq
);
assert_bounds!(Plan, Problem, Request => Eq);
assert_bounds!(Alias, Class, ClassRange, Malformed, Mapping, Overlap, Real, Side => Copy + Ord);
assert_bounds!(Alias, Class, ClassRange, Malformed, Mapping, PlanId, Range, Real, Side => Hash);
assert_bounds!(Alias, Class, ClassRange, Compat, PlanId, Range, Real, Reason, Side, Subject, Topology, Translate => Display);
assert_bounds!(Alias, Class, ClassRange, Mapping, Overlap, Real, Side, Topology => Serialize + DeserializeOwned);
assert_bounds!(Compat, Request, Topology, Translate => Default);
assert_bounds!(Malformed, ParseRangeError, Problem => Error);

type Rewrite = fn(&Translator, Direction, &mut [u8]) -> Result<usize, Malformed>;

const _: usize = MAX_RANGES;
const _: [Class; 6] = Class::ALL;
const _: fn(Side) -> Side = Side::other;
const _: fn(Class) -> Side = Class::side;
const _: fn(Class) -> &'static str = Class::name;
const _: fn(Class) -> Option<Ipv4Net> = Class::default_pool;
const _: fn(Range) -> IpNet = Range::net;
const _: fn(Range) -> Option<Ipv4Net> = Range::pin;
const _: fn(&Request) -> Result<Plan, Vec<Problem>> = Plan::new;
const _: fn(&Plan) -> PlanId = Plan::id;
const _: fn(&Plan) -> bool = Plan::translates;
const _: fn(&Plan) -> Reason = Plan::reason;
const _: fn(&Plan) -> &[ClassRange] = Plan::ranges;
const _: fn(&Plan) -> &[Overlap] = Plan::overlaps;
const _: fn(&Plan) -> &[Mapping] = Plan::mappings;
const _: fn(&Plan, Side) -> Vec<Segment> = Plan::segments;
const _: fn(&Plan) -> &[Problem] = Plan::warnings;
const _: fn(&Plan) -> Translator = Translator::new;
const _: fn(&Translator, Side, Real) -> Option<Alias> = Translator::to_alias;
const _: fn(&Translator, Alias) -> Option<Real> = Translator::to_real;
const _: fn(&Translator, Side, Real) -> Option<Mapping> = Translator::mapping_of_real;
const _: fn(&Translator, Alias) -> Option<Mapping> = Translator::mapping_of_alias;
const _: fn(&Translator, Direction, &[Ipv4Addr], &mut [Ipv4Addr]) = Translator::translate_batch;
const _: Rewrite = Translator::rewrite_packet;
const _: Rewrite = Translator::rewrite_captured;

fn parse<T: std::str::FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn request(ranges: &[(Class, &str)]) -> Request {
    let mut request = Request::default();
    request.ranges = ranges.iter().map(|&(class, range)| (class, parse(range))).collect::<Vec<(Class, Range)>>();
    request
}

fn overlapping() -> Request {
    request(&[
        (Class::SeedPods, "10.100.0.0/16"),
        (Class::ShootPods, "10.100.0.0/16"),
        (Class::ShootServices, "10.96.0.0/20"),
        (Class::ShootNodes, "10.250.8.0/22"),
    ])
}

#[test]
fn the_closed_enums_keep_their_variants_and_their_names() {
    for class in Class::ALL {
        let (name, side, pool) = match class {
            Class::SeedPods => ("seed-pods", Side::Seed, Some("241.0.0.0/8")),
            Class::SeedServices => ("seed-services", Side::Seed, None),
            Class::SeedNodes => ("seed-nodes", Side::Seed, None),
            Class::ShootPods => ("shoot-pods", Side::Shoot, Some("244.0.0.0/8")),
            Class::ShootServices => ("shoot-services", Side::Shoot, Some("243.0.0.0/8")),
            Class::ShootNodes => ("shoot-nodes", Side::Shoot, Some("242.0.0.0/8")),
        };
        assert_eq!((class.name(), class.side(), class.default_pool()), (name, side, pool.map(parse)));
        assert_eq!((class.to_string(), json!(class)), (name.to_owned(), json!(name)));
    }
    assert!(Class::ALL.is_sorted());
    for side in [Side::Seed, Side::Shoot] {
        let (name, other) = match side {
            Side::Seed => ("seed", Side::Shoot),
            Side::Shoot => ("shoot", Side::Seed),
        };
        assert_eq!((side.to_string(), json!(side), side.other()), (name.to_owned(), json!(name), other));
    }
    for topology in [Topology::NonHa, Topology::Ha] {
        let name = match topology {
            Topology::NonHa => "non-ha",
            Topology::Ha => "ha",
        };
        assert_eq!((topology.to_string(), json!(topology)), (name.to_owned(), json!(name)));
    }
    for translate in [Translate::Auto, Translate::Always, Translate::OnOverlap] {
        let name = match translate {
            Translate::Auto => "auto",
            Translate::Always => "always",
            Translate::OnOverlap => "on-overlap",
        };
        assert_eq!(translate.to_string(), name);
    }
    for compat in [Compat::None, Compat::Vpn2] {
        let name = match compat {
            Compat::None => "none",
            Compat::Vpn2 => "vpn2",
        };
        assert_eq!(compat.to_string(), name);
    }
}

#[test]
fn ranges_parse_and_print() {
    let pinned: Range = parse("10.1.0.0/16=244.9.0.0/16");
    assert_eq!((pinned.net(), pinned.pin()), (parse("10.1.0.0/16"), Some(parse("244.9.0.0/16"))));
    assert_eq!(pinned.to_string(), "10.1.0.0/16=244.9.0.0/16");
    assert_eq!(Range::from(parse::<IpNet>("10.0.0.1/32")), parse("10.0.0.1"));
    for (text, error) in [
        ("pods", ParseRangeError::Address),
        ("10.0.0.0/33", ParseRangeError::PrefixLength),
        ("2001:db8::/64=244.0.0.0/8", ParseRangeError::PinFamily),
        ("10.0.0.0/16=244.0.0.0/8", ParseRangeError::PinSize),
    ] {
        assert_eq!(text.parse::<Range>(), Err(error));
    }
}

#[test]
fn a_plan_shows_its_parts() {
    let plan = Plan::new(&overlapping()).unwrap();
    assert_eq!((plan.id(), plan.id().to_string()), (PlanId(0xf43b_519d_caa6_ebce), "f43b519dcaa6ebce".to_owned()));
    assert_eq!((plan.translates(), plan.ranges().len(), plan.warnings()), (true, 4, &[][..]));
    let pools: BTreeMap<Class, Ipv4Net> = plan.pools().collect();
    assert_eq!((pools.len(), pools[&Class::ShootPods]), (4, parse("244.0.0.0/8")));

    let [seed, shoot] =
        [Class::SeedPods, Class::ShootPods].map(|class| ClassRange { class, cidr: parse("10.100.0.0/16") });
    assert_eq!(plan.overlaps(), [Overlap { seed, shoot }]);
    assert_eq!(seed.to_string(), "seed-pods 10.100.0.0/16");
    assert_eq!(json!(plan.overlaps()[0])["shoot"], json!({"class": "shoot-pods", "cidr": "10.100.0.0/16"}));

    let mapping = Mapping { class: Class::SeedPods, real: parse("10.100.0.0/16"), alias: parse("241.100.0.0/16") };
    assert_eq!(plan.mappings()[0], mapping);
    assert_eq!(json!(mapping), json!({"class": "seed-pods", "real": "10.100.0.0/16", "alias": "241.100.0.0/16"}));
    let Segment { first, last, mapping: owner, .. } = plan.segments(Side::Seed)[0];
    assert_eq!((first, last, owner), (Real(parse("10.100.0.0")), Real(parse("10.100.255.255")), mapping));
}

#[test]
fn a_request_decides_the_reason_and_the_pools() {
    let Request { topology, translate, compat, .. } = Request::default();
    assert_eq!((topology, translate, compat), (Topology::NonHa, Translate::Auto, Compat::None));

    for (shoot_pods, topology, translate, compat, reason) in [
        ("10.9.0.0/16", Topology::NonHa, Translate::Auto, Compat::None, Reason::NonHa),
        ("10.9.0.0/16", Topology::Ha, Translate::Always, Compat::None, Reason::Forced),
        ("10.9.0.0/16", Topology::NonHa, Translate::OnOverlap, Compat::None, Reason::NoOverlap),
        ("10.2.0.0/16", Topology::Ha, Translate::Auto, Compat::None, Reason::Overlap),
        ("10.2.0.0/16", Topology::Ha, Translate::Auto, Compat::Vpn2, Reason::IgnoredOverlap),
    ] {
        let mut request = request(&[
            (Class::SeedPods, "10.1.0.0/16"),
            (Class::SeedNodes, "10.2.0.0/16"),
            (Class::ShootPods, shoot_pods),
        ]);
        (request.topology, request.translate, request.compat) = (topology, translate, compat);
        assert_eq!(Plan::new(&request).unwrap().reason(), reason);
    }

    let mut moved = overlapping();
    moved.pools = BTreeMap::from([(Class::SeedPods, parse::<Ipv4Net>("250.0.0.0/8"))]);
    assert_eq!(Plan::new(&moved).unwrap().mappings()[0].alias, parse("250.100.0.0/16"));
}

#[test]
fn problems_have_a_kind_and_a_subject() {
    let problem = |change: &dyn Fn(&mut Request)| {
        let mut request = overlapping();
        change(&mut request);
        let problems = Plan::new(&request).map_or_else(|errors| errors, |plan| plan.warnings().to_vec());
        let Problem { kind, subject, value, cause, remedy, .. } = problems[0].clone();
        let parts: [String; 3] = [value, cause, remedy];
        assert!(parts.iter().all(|part| problems[0].to_string().contains(part)));
        (kind, subject)
    };
    let with_nodes = |range: &str| problem(&|request| request.ranges.push((Class::ShootNodes, parse(range))));
    let nodes = Subject::Ranges(Class::ShootNodes);
    assert_eq!(with_nodes("127.0.0.0/24"), (ProblemKind::Reserved, nodes));
    assert_eq!(with_nodes("10.96.0.0/24"), (ProblemKind::Overlap, nodes));
    assert_eq!(with_nodes("11.0.0.0/8"), (ProblemKind::Allocation, nodes));
    assert_eq!(with_nodes("11.0.0.1/24"), (ProblemKind::HostBits, nodes));
    assert_eq!(problem(&|request| request.ranges.clear()), (ProblemKind::Missing, Subject::Ranges(Class::SeedPods)));

    assert_eq!(MAX_RANGES, 65_536);
    let too_many = problem(&|request| request.ranges.resize(MAX_RANGES + 1, (Class::ShootNodes, parse("11.0.0.1"))));
    assert_eq!(too_many, (ProblemKind::TooMany, nodes));

    let forced = problem(&|request| (request.compat, request.translate) = (Compat::Vpn2, Translate::Always));
    assert_eq!(forced, (ProblemKind::Compat, Subject::Translate));
    let moved = problem(&|request| {
        request.compat = Compat::Vpn2;
        request.pools.insert(Class::SeedPods, parse("250.0.0.0/8"));
    });
    assert_eq!(moved, (ProblemKind::Compat, Subject::Pool));
}

#[test]
fn a_translator_maps_addresses() {
    let translator = Translator::new(&Plan::new(&overlapping()).unwrap());
    let (real, alias) = (Real(parse("10.100.23.42")), Alias(parse("244.0.23.42")));
    assert_eq!((real.to_string(), json!(real)), ("10.100.23.42".to_owned(), json!("10.100.23.42")));
    assert_eq!((alias.to_string(), json!(alias)), ("244.0.23.42".to_owned(), json!("244.0.23.42")));
    assert_eq!((translator.to_alias(Side::Shoot, real), translator.to_real(alias)), (Some(alias), Some(real)));
    assert_eq!(translator.mapping_of_real(Side::Seed, real).unwrap().class, Class::SeedPods);
    assert_eq!(translator.mapping_of_alias(alias).unwrap().class, Class::ShootPods);

    let (input, mut output) = ([real.0, alias.0], [Ipv4Addr::UNSPECIFIED; 2]);
    for direction in [Direction::ToAlias(Side::Seed), Direction::ToAlias(Side::Shoot), Direction::ToReal] {
        let expected = match direction {
            Direction::ToAlias(Side::Seed) => [parse("241.100.23.42"), alias.0],
            Direction::ToAlias(Side::Shoot) => [alias.0, alias.0],
            Direction::ToReal => [real.0, real.0],
        };
        translator.translate_batch(direction, &input, &mut output);
        assert_eq!(output, expected);
    }
}

#[test]
fn a_translator_rewrites_packets() {
    let translator = Translator::new(&Plan::new(&overlapping()).unwrap());
    let datagram = |from, to| {
        let mut bytes = Vec::new();
        etherparse::PacketBuilder::ipv4(from, to, 64).udp(1, 2).write(&mut bytes, b"data").unwrap();
        bytes
    };
    let (real, aliased) = (datagram([10, 100, 0, 1], [10, 96, 0, 1]), datagram([241, 100, 0, 1], [243, 0, 0, 1]));
    let mut packet = real.clone();
    assert_eq!(translator.rewrite_packet(Direction::ToAlias(Side::Seed), &mut packet), Ok(2));
    assert_eq!(packet, aliased);
    assert_eq!(translator.rewrite_packet(Direction::ToReal, &mut packet[..28]), Err(Malformed::Truncated));
    assert_eq!(translator.rewrite_captured(Direction::ToReal, &mut packet[..28]), Ok(2));
    assert_eq!(packet, real);

    let (version_and_length, total_length, protocol, icmp_type) = (0, 3, 9, 20);
    for (edits, fault) in [
        (&[(version_and_length, 0x65)][..], Malformed::NotIpv4),
        (&[(version_and_length, 0x44)], Malformed::HeaderLength),
        (&[(total_length, 22)], Malformed::TransportHeader),
        (&[(protocol, 1), (icmp_type, 3)], Malformed::Quote),
    ] {
        let mut packet = real.clone();
        edits.iter().for_each(|&(offset, byte)| packet[offset] = byte);
        assert_eq!(translator.rewrite_packet(Direction::ToReal, &mut packet), Err(fault));
    }
}
