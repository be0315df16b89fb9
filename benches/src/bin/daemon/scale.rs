//! A start with 10,000 ranges against one with 1,000.

use std::process::Stdio;

use twinat_bench::workload::lab_networks;
use twinat_bench::{Comparison, Group, Target, Unit, child_usage, twinat};
use twinat_lab::{AgentBuilder, Bare, Networks, Scratch, Settings, Side};

const TARGET: Target = Target::Growth(12.0);

pub fn growth(group: &mut Group) {
    for side in [Side::Seed, Side::Shoot] {
        let [small, large] = [1_000, 10_000].map(lab_networks);
        for (what, unit, rounds, sample) in
            [("time to apply", "ms", 11, apply as fn(&Bare, &Networks) -> f64), ("peak memory", "MiB", 3, peak_memory)]
        {
            let contender = |networks| {
                // Deleting a namespace keeps the kernel busy, which would slow the next sample. So all are kept.
                let mut used = Vec::new();
                move || {
                    let end = Bare::new(side, &Networks::default());
                    let tun = end.tun();
                    let figure = sample(&end, networks);
                    assert_last_range_is_mapped(&end, networks);
                    used.push((end, tun));
                    figure
                }
            };
            let work = format!("10,000 ranges, {} end: {what}", side.name());
            let comparison = Comparison::new(work, Unit::cost(unit), TARGET).rounds(rounds);
            group.add(comparison.ours("10,000", contender(&large)).baseline("1,000", contender(&small)));
        }
    }
}

/// `run --once` from start to exit: it reads the settings, plans, applies and reads back.
fn apply(end: &Bare, networks: &Networks) -> f64 {
    let folder = Scratch::new();
    let config = folder.write("twinat.yaml", settings(end, networks).yaml());
    let usage = end.enter(|| {
        child_usage(twinat(), |command| command.args(["run", "--once", "--config"]).arg(config).stderr(Stdio::null()))
    });
    assert_eq!(usage.exit_code, Some(0));
    usage.wall_seconds * 1e3
}

fn peak_memory(end: &Bare, networks: &Networks) -> f64 {
    let agent = AgentBuilder::new(end, settings(end, networks)).config_file().start();
    agent.memory_kib("VmHWM") as f64 / 1024.0
}

/// The list of nodes has one range a line, as a person would write it.
fn settings(end: &Bare, networks: &Networks) -> Settings {
    let nodes = networks.shoot_nodes.iter();
    nodes.fold(end.settings().unset("shoot-nodes"), |settings, range| settings.push("shoot-nodes", range))
}

fn assert_last_range_is_mapped(end: &Bare, networks: &Networks) {
    let last = networks.shoot_mappings().pop().expect("a shoot has a range");
    let listing = end.run("nft list map inet twinat shoot_aliases");
    assert!(listing.contains(&format!("{} : {}", last.real, last.alias)), "{last:?} is not in the map");
}
