//! What a shoot end's agent and its fast path take, with no flows and with many.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use twinat_bench::forwarding::{DATA, FLOWS, Flow, Sender, Uplink};
use twinat_bench::idle::drop_the_binary_from_the_page_cache;
use twinat_bench::router::Router;
use twinat_bench::rules::{Rules, Variant};
use twinat_bench::workload::lab_networks;
use twinat_bench::{Figure, Group, Row, Target, Unit};
use twinat_lab::{Agent, packet};

const MANY: usize = 100_000;
/// What docs/fast-path.md tells an operator to allow for a full cache, for this many flows.
const LIMIT_MIB: f64 = 16.0 + MANY as f64 / 2048.0;
/// Often enough that no flow counts as unused.
const REFRESH: Duration = Duration::from_secs(3);
const TIME_LIMIT: Duration = Duration::from_secs(900);

fn main() -> anyhow::Result<()> {
    drop_the_binary_from_the_page_cache();
    let mut router = Router::new(Rules::Twinat(Variant::Default), &lab_networks(3), Uplink::Tun);
    let row = |work: &str, target, agent: &Agent| {
        let (resident, maps) = (agent.memory_kib("VmRSS") as f64 / 1024.0, kernel_mib(agent));
        let [both, resident, maps] = [("both", resident + maps), ("resident", resident), ("eBPF maps", maps)]
            .map(|(name, mib)| Figure::of(name, vec![mib]));
        Row::alone(format!("Memory with the fast path: {work}"), Unit::cost("MiB"), target, both, vec![resident, maps])
    };
    let mut group = Group::new("memory");
    group.add_row(row("no flows", Target::None, router.end.agent()));
    cache_many(&mut router);
    group.add_row(row("100,000 flows", Target::Limit(LIMIT_MIB), router.end.agent()));
    group.save()
}

/// Keeps each flow busy until both its directions are cached, and all earlier ones in use.
fn cache_many(Router { end, flows }: &mut Router) {
    let exchange = |batch: &[Flow]| {
        for sender in [Sender::Client, Sender::Server] {
            end.send(sender, batch, |from, to| packet::udp(from, to, DATA));
        }
    };
    let assert_cached = |opened| {
        let cached = end.agent().cached_flows() as usize;
        assert!(cached + MANY / 100 >= opened, "only {cached} of {opened} flows are cached");
    };
    // Two flows to one server from one port would make the masquerade choose another.
    let mut taken = BTreeSet::new();
    let distinct = std::iter::repeat_with(|| flows.next_flow())
        .filter(|flow| taken.insert((flow.uplink.client, flow.uplink.server)));
    let all: Vec<_> = distinct.take(MANY).collect();
    let (start, mut refreshed) = (Instant::now(), Instant::now());
    // One direction at a time becomes busy, so that no two wait for the same tally.
    for (done, flow) in all.iter().enumerate() {
        // A flow is cached only once it was answered.
        exchange(&[*flow]);
        exchange(&[*flow; 146]);
        if refreshed.elapsed() > REFRESH {
            refreshed = Instant::now();
            all[..done].chunks(FLOWS).for_each(exchange);
            assert_cached(done);
        }
        assert!(start.elapsed() < TIME_LIMIT, "only {done} flows were opened in time");
    }
    assert_cached(MANY);
}

/// By the kernel's account of each map.
fn kernel_mib(agent: &Agent) -> f64 {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", agent.pid())).expect("list the agent's descriptors");
    let map_and_bytes = |text: String| {
        let number = |key| text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok());
        Some((number("map_id:")?, number("memlock:")?))
    };
    let maps: BTreeSet<_> =
        descriptors.filter_map(|found| map_and_bytes(fs::read_to_string(found.ok()?.path()).ok()?)).collect();
    maps.iter().map(|&(_, bytes)| bytes as f64).sum::<f64>() / f64::from(1 << 20)
}
