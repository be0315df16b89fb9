//! The translator against longest-prefix libraries, and its batch call against its single one.

use std::cell::RefCell;
use std::hint::black_box;
use std::net::Ipv4Addr;

use fastrand::Rng;
use ipnet::Ipv4Net;
use iptrie::{Ipv4Prefix, Ipv4RTrieMap};
use nat_core::{Direction, Plan, Real, Side, Translator};
use poptrie::Poptrie;
use prefix_trie::PrefixMap;
use twinat_bench::workload::{random_address, scattered_plan};
use twinat_bench::{Comparison, Group, Target, Unit, cpu_nanos_each};

/// The number of single lookups in a sample: too many for a branch predictor to learn.
const SINGLES: usize = 1 << 17;
/// The addresses in a batch: few enough that input and output fit the L1 cache together.
const BATCH: usize = 2048;

fn main() -> anyhow::Result<()> {
    let mut group = Group::new("addresses");
    single(&mut group, 4, "4", Target::Speedup(2.0));
    single(&mut group, 10_000, "10,000", Target::Speedup(1.0));
    batch(&mut group, 4);
    batch(&mut group, 8);
    group.save()
}

fn single(group: &mut Group, count: usize, label: &str, target: Target) {
    let plan = scattered_plan(count);
    let translator = Translator::new(&plan);
    let input = addresses(&plan, SINGLES);
    let ours = |address| translator.to_alias(Side::Shoot, Real(address)).map(|alias| alias.0);
    let expected: Vec<_> = input.iter().map(|&address| ours(address)).collect();

    // The libraries get the same shortcut as twinat: they store the XOR of a range and its alias.
    let delta = |real: Ipv4Net, alias: Ipv4Net| real.network().to_bits() ^ alias.network().to_bits();
    let mut rules: Vec<_> = shoot_mappings(&plan).map(|(real, alias)| (real, delta(real, alias))).collect();
    rules.sort_by_key(|(net, _)| std::cmp::Reverse(net.prefix_len()));
    let apply = |address: Ipv4Addr, delta: u32| Ipv4Addr::from_bits(address.to_bits() ^ delta);
    let poptrie: Poptrie<_, _> =
        rules.iter().map(|&(net, delta)| ((net.addr().to_bits(), net.prefix_len()), delta)).collect();
    let prefix_trie: PrefixMap<_, _> = rules.iter().copied().collect();
    let iptrie =
        rules.iter().map(|&(net, delta)| (Ipv4Prefix::from(net), delta)).collect::<Ipv4RTrieMap<_>>().compress();

    let all = (&input[..], &expected[..]);
    // A scan of thousands of ranges is so slow that it gets fewer addresses.
    let few = if count > 100 { (&input[..2048], &expected[..2048]) } else { all };
    group.add(
        Comparison::new(format!("One address, {label} ranges"), Unit::cost("ns"), target)
            .ours("twinat", checked_sampler(all, ours))
            .baseline("poptrie", checked_sampler(all, |at| poptrie.lookup(at.to_bits()).map(|&delta| apply(at, delta))))
            .baseline(
                "prefix-trie",
                checked_sampler(all, |at| prefix_trie.get_lpm(&at.into()).map(|(_, &delta)| apply(at, delta))),
            )
            .baseline(
                "iptrie",
                checked_sampler(all, |at| Some(apply(at, *iptrie.lookup(&at).1)).filter(|&to| to != at)),
            )
            .baseline(
                "ipnet scan",
                checked_sampler(few, |at| {
                    rules.iter().find(|(net, _)| net.contains(&at)).map(|&(_, delta)| apply(at, delta))
                }),
            ),
    );
}

/// Checks a contender's answers, and returns its sampler. `black_box` keeps the compiler from batching the calls.
fn checked_sampler<'a>(
    (input, expected): (&'a [Ipv4Addr], &[Option<Ipv4Addr>]),
    lookup: impl Fn(Ipv4Addr) -> Option<Ipv4Addr> + 'a,
) -> impl FnMut() -> f64 + 'a {
    assert!(input.iter().map(|&address| lookup(address)).eq(expected.iter().copied()), "the contenders disagree");
    move || cpu_nanos_each(input.len(), || input.iter().for_each(|&at| _ = black_box(lookup(at).unwrap_or(at))))
}

fn batch(group: &mut Group, count: usize) {
    let plan = scattered_plan(count);
    let translator = Translator::new(&plan);
    let input = addresses(&plan, BATCH);
    let output = RefCell::new(input.clone());
    let sampler = |fill: fn(&Translator, &[Ipv4Addr], &mut [Ipv4Addr])| {
        let (translator, input, output) = (&translator, &input, &output);
        move || cpu_nanos_each(BATCH, || fill(translator, black_box(input), black_box(&mut output.borrow_mut())))
    };
    let batch: fn(&_, &_, &mut _) = |translator, input, output| {
        Translator::translate_batch(translator, Direction::ToAlias(Side::Shoot), input, output);
    };

    let (mut batched, mut looped) = (input.clone(), input.clone());
    batch(&translator, &input, &mut batched);
    plain_loop(&translator, &input, &mut looped);
    assert!(batched == looped && batched != input, "the contenders disagree");

    group.add(
        Comparison::new(format!("Batch, per address, {count} ranges"), Unit::cost("ns"), Target::None)
            .ours("twinat", sampler(batch))
            .baseline("a plain loop", sampler(plain_loop))
            .reference("memcpy", sampler(|_, input, output| output.copy_from_slice(input))),
    );
}

/// One call for each address, which the compiler is free to vectorise.
fn plain_loop(translator: &Translator, input: &[Ipv4Addr], output: &mut [Ipv4Addr]) {
    for (&from, to) in input.iter().zip(output) {
        *to = translator.to_alias(Side::Shoot, Real(from)).map_or(from, |alias| alias.0);
    }
}

fn shoot_mappings(plan: &Plan) -> impl Iterator<Item = (Ipv4Net, Ipv4Net)> {
    plan.mappings()
        .iter()
        .filter(|mapping| mapping.class.side() == Side::Shoot)
        .map(|mapping| (mapping.real, mapping.alias))
}

/// Random addresses. Seven in eight lie in one of the shoot's ranges, and the others anywhere.
fn addresses(plan: &Plan, count: usize) -> Vec<Ipv4Addr> {
    let rng = &mut Rng::with_seed(1);
    let ranges: Vec<_> = shoot_mappings(plan).map(|(real, _)| real).collect();
    let mut address = |_| {
        let range = if rng.u8(..8) == 0 { Ipv4Net::default() } else { ranges[rng.usize(..ranges.len())] };
        random_address(rng, range)
    };
    (0..count).map(&mut address).collect()
}
