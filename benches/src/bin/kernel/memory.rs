//! What a shoot end's agent and its fast path take, with no flows and with many.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use twinat_bench::forwarding::{DATA, FLOWS, Flow, Sender, Uplink};
use twinat_bench::idle::drop_the_binary_from_the_page_cache;
use twinat_bench::workload::lab_networks;
use twinat_bench::{Figure, Row, Target, Unit};
use twinat_lab::{Agent, packet};

use crate::router::Router;
use crate::rules::{Rules, Variant};

const MANY: usize = 100_000;
/// What docs/fast-path.md tells an operator to allow for a full cache, for this many flows.
const LIMIT_MIB: f64 = 16.0 + MANY as f64 / 2048.0;
/// Often enough that no flow counts as unused.
const REFRESH: Duration = Duration::from_secs(2);
const TIME_LIMIT: Duration = Duration::from_secs(900);

pub fn rows() -> Vec<Row> {
    drop_the_binary_from_the_page_cache();
    let mut router = Router::new(Rules::Twinat(Variant::Default), &lab_networks(3), Uplink::Tun);
    let row = |work: &str, target, agent: &Agent| {
        let (resident, maps) = (agent.memory_kib("VmRSS") as f64 / 1024.0, kernel_mib(agent));
        let [both, resident, maps] = [("both", resident + maps), ("resident", resident), ("eBPF maps", maps)]
            .map(|(name, mib)| Figure::of(name, vec![mib]));
        Row::alone(format!("Memory with the fast path: {work}"), Unit::cost("MiB"), target, both, vec![resident, maps])
    };
    let idle = row("no flows", Target::None, router.end.agent());
    cache_many(&mut router);
    vec![idle, row("100,000 flows", Target::Limit(LIMIT_MIB), router.end.agent())]
}

/// Keeps each batch busy until both its directions are cached, and all earlier ones in use.
fn cache_many(Router { end, flows }: &mut Router) {
    let exchange = |batch: &[Flow]| {
        for sender in [Sender::Client, Sender::Server] {
            end.send(sender, batch, |from, to| packet::udp(from, to, DATA));
        }
    };
    // Two flows to one server from one port would make the masquerade choose another.
    let mut taken = BTreeSet::new();
    let distinct =
        std::iter::repeat_with(|| flows.next()).filter(|flow| taken.insert((flow.uplink.client, flow.uplink.server)));
    let all: Vec<_> = distinct.take(MANY).collect();
    let (start, mut refreshed) = (Instant::now(), Instant::now());
    // One direction at a time becomes busy, so that no two wait for the same tally.
    for (done, flow) in all.iter().enumerate() {
        exchange(&[*flow; 130]);
        if refreshed.elapsed() > REFRESH {
            refreshed = Instant::now();
            all[..done].chunks(FLOWS).for_each(exchange);
        }
        assert!(start.elapsed() < TIME_LIMIT, "only {done} flows were opened in time");
    }
    while (end.agent().cached_flows() as usize) < MANY * 99 / 100 {
        assert!(start.elapsed() < TIME_LIMIT, "only {} flows were cached", end.agent().cached_flows());
        all.chunks(FLOWS).for_each(exchange);
    }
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
