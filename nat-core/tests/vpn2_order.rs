//! The order in which gardener/vpn2 gives aliases to more than twelve ranges, and the settings that follow it.

mod common;

use std::collections::BTreeMap;

use common::*;
use ipnet::Ipv4Net;
use nat_core::{Class, Compat, MAX_RANGES, Plan, ProblemKind};

/// A list, and the aliases that vpn2 0.52.0-dev computes for it when it is built with Go 1.26.
#[derive(serde::Deserialize)]
struct Sample {
    class: Class,
    real: Vec<Ipv4Net>,
    alias: Vec<Ipv4Net>,
}

impl Sample {
    fn all() -> Vec<Sample> {
        let lines = include_str!("data/vpn2-allocation-long.jsonl").lines();
        let samples: Vec<_> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(samples.len(), 48);
        samples
    }

    /// `pin` gives the pin of the range at each position.
    fn plan(&self, compat: Compat, pin: impl Fn(usize) -> Option<Ipv4Net>) -> Plan {
        let mut request = request(&[(Class::SeedPods, "100.96.0.0/11")]);
        request.compat = compat;
        for (position, real) in self.real.iter().enumerate() {
            let text = pin(position).map_or(real.to_string(), |alias| format!("{real}={alias}"));
            request.ranges.push((self.class, text.parse().unwrap()));
        }
        Plan::new(&request).unwrap()
    }

    fn aliases_in(&self, plan: &Plan) -> Vec<Ipv4Net> {
        let of_class = plan.mappings().iter().filter(|mapping| mapping.class == self.class);
        let aliases: BTreeMap<_, _> = of_class.map(|mapping| (mapping.real, mapping.alias)).collect();
        self.real.iter().map(|real| aliases[real]).collect()
    }
}

/// The real ranges of a class in the order of their aliases.
fn placed(plan: &Plan, class: Class) -> Vec<Ipv4Net> {
    plan.mappings().iter().filter(|mapping| mapping.class == class).map(|mapping| mapping.real).collect()
}

fn vpn2_plan(nodes: &[Ipv4Net]) -> Plan {
    let mut request = request(&[(Class::SeedPods, "100.96.0.0/11")]);
    request.compat = Compat::Vpn2;
    nodes.iter().for_each(|&real| push(&mut request, Class::ShootNodes, real));
    Plan::new(&request).unwrap()
}

#[test]
fn compat_gives_the_aliases_of_vpn2_with_none_some_or_all_of_them_pinned() {
    let choices: [fn(usize) -> bool; 3] = [|_| false, |position| position % 3 == 0, |_| true];
    for sample in Sample::all() {
        for is_pinned in choices {
            let plan = sample.plan(Compat::Vpn2, |position| is_pinned(position).then(|| sample.alias[position]));
            assert_eq!(sample.aliases_in(&plan), sample.alias);
            assert_eq!(plan.warnings(), []);
        }
    }
}

#[test]
fn without_compat_the_given_order_stays_and_a_warning_comes_exactly_where_vpn2_differs() {
    let mut differing = 0;
    for sample in Sample::all() {
        let plan = sample.plan(Compat::None, |_| None);
        let mut given_order = sample.real.clone();
        given_order.sort_by_key(Ipv4Net::prefix_len);
        assert_eq!(placed(&plan, sample.class), given_order);

        let differs = sample.aliases_in(&plan) != sample.alias;
        let kinds: Vec<_> = plan.warnings().iter().map(|warning| warning.kind).collect();
        assert_eq!(kinds, if differs { vec![ProblemKind::Compat] } else { vec![] });
        differing += usize::from(differs);

        assert_eq!(sample.plan(Compat::None, |position| Some(sample.alias[position])).warnings(), []);
    }
    assert!((1..48).contains(&differing), "both outcomes must occur: {differing}");
}

#[test]
fn pinning_the_aliases_of_the_given_order_keeps_them_under_compat() {
    for sample in Sample::all() {
        let before = sample.plan(Compat::None, |_| None);
        let aliases = sample.aliases_in(&before);
        let after = sample.plan(Compat::Vpn2, |position| Some(aliases[position]));
        assert_eq!(after.id(), before.id());
        let warned = after.warnings().iter().any(|warning| warning.cause.contains("pins differ"));
        assert_eq!(warned, aliases != sample.alias);
    }
}

#[test]
fn a_class_whose_pins_depart_from_vpn2_keeps_the_given_order() {
    for sample in Sample::all() {
        let pool = sample.class.default_pool().unwrap();
        let end_of_pool = net(pool.broadcast().to_bits(), sample.real[0].prefix_len());
        let pin = |position| (position == 0).then_some(end_of_pool);
        assert_eq!(sample.plan(Compat::Vpn2, pin).mappings(), sample.plan(Compat::None, pin).mappings());
    }
}

/// Recorded from `sort.Slice` of Go 1.26.3. The lists include nearly sorted and falling ones, and ones that defeat the
/// choice of pivots until heapsort takes over.
#[test]
fn unusual_lists_are_ordered_as_go_orders_them() {
    #[derive(serde::Deserialize)]
    struct Recording {
        prefix_lengths: Vec<u8>,
        /// Positions in `prefix_lengths`.
        order: Vec<usize>,
    }
    let lines: Vec<_> = include_str!("data/go-sort.jsonl").lines().collect();
    assert_eq!(lines.len(), 26);
    for line in lines {
        let Recording { prefix_lengths, order } = serde_json::from_str(line).unwrap();
        let ranges: Vec<_> =
            (0..).zip(prefix_lengths).map(|(index, length)| net(0x1000_0000 + (index << 18), length)).collect();
        let expected: Vec<_> = order.into_iter().map(|position| ranges[position]).collect();
        assert_eq!(placed(&vpn2_plan(&ranges), Class::ShootNodes), expected, "{line}");
    }
}

#[test]
fn the_largest_request_is_placed_largest_first() {
    let range = |index: u32| net(0x0a00_0000 + (index << 8), 25 + (index % 8) as u8);
    let ranges: Vec<_> = (1..MAX_RANGES as u32).map(range).collect();
    let placed = placed(&vpn2_plan(&ranges), Class::ShootNodes);
    assert_eq!(placed.len(), ranges.len());
    assert!(placed.is_sorted_by_key(Ipv4Net::prefix_len));
}
