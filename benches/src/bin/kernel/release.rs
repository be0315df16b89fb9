//! The cost of a packet on the slow path against its cost at the last release, with the lock and with the guard table.

use std::array;

use twinat_bench::forwarding::{Costs, Uplink};
use twinat_bench::workload::lab_networks;
use twinat_bench::{Figure, Row, Target, Unit};
use twinat_lab::{Side, kernel_can_lock_tables};

use crate::proxy::Proxy;
use twinat_bench::router::Router;
use twinat_bench::rules::{Rules, Variant};

const VARIANTS: [Variant; 3] = [Variant::SlowPath, Variant::Guard, Variant::Released];

pub fn rows(side: Side, rounds: usize) -> Vec<Row> {
    let networks = lab_networks(3);
    match side {
        Side::Seed => {
            let proxy = |variant| Proxy::new(Rules::Twinat(variant), &networks);
            compare(side, rounds, proxy, Proxy::established, Proxy::new_flows)
        }
        Side::Shoot => {
            let router = |variant| Router::new(Rules::Twinat(variant), &networks, Uplink::Tun);
            compare(side, rounds, router, Router::established, Router::new_flows)
        }
    }
}

fn compare<E>(
    side: Side,
    rounds: usize,
    new_end: impl Fn(Variant) -> E,
    established: fn(&mut E) -> Costs,
    new_flows: fn(&mut E) -> f64,
) -> Vec<Row> {
    // New flows are measured in namespaces of their own, because they flush conntrack.
    let open = take_turns(VARIANTS.map(&new_end), rounds, established);
    let new = take_turns(VARIANTS.map(&new_end), rounds, new_flows);
    let one_way = |cost: fn(&Costs) -> f64| open.each_ref().map(|samples| samples.iter().map(cost).collect());
    let mut rows = Vec::new();
    for (what, [default, guard, released]) in [
        ("established, from the tunnel", one_way(|costs| costs.from_tunnel)),
        ("established, into the tunnel", one_way(|costs| costs.into_tunnel)),
        ("a new flow", new),
    ] {
        let row = |protection: &str, samples, max_cost| Row {
            work: format!("Against the release, {} end, {protection}: {what}", side.name()),
            unit: Unit::cost("ns"),
            target: Target::Cost(max_cost),
            ours: Figure::of("twinat", samples),
            baselines: vec![Figure::of("the release", released.clone())],
            references: Vec::new(),
        };
        rows.extend(kernel_can_lock_tables().then(|| row("lock", default, 1.05)));
        rows.push(row("guard", guard, 1.1));
    }
    rows
}

/// Samples each end in turn, as a `Comparison` does. Here one set of samples feeds several rows.
fn take_turns<E, S, const N: usize>(mut ends: [E; N], rounds: usize, sample: fn(&mut E) -> S) -> [Vec<S>; N] {
    // The first round only warms up.
    ends.iter_mut().for_each(|end| drop(sample(end)));
    let mut samples = array::from_fn(|_| Vec::new());
    for round in 0..rounds {
        for index in (0..N).map(|turn| (round + turn) % N) {
            samples[index].push(sample(&mut ends[index]));
        }
    }
    samples
}
