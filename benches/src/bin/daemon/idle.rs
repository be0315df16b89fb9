//! What agents use while no packet needs them.

use std::io::Write;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use twinat_bench::idle::{IDLE_TIME, cpu_percent, cpu_time, drop_the_binary_from_the_page_cache};
use twinat_bench::{Figure, Group, Row, Target, Unit};
use twinat_lab::{Bare, Lab};

const CHANGES: u32 = 1000;
const BETWEEN_CHANGES: Duration = Duration::from_millis(10);

/// CPU and memory of idle agents. They have real tunnels, so they send probes and canaries, answer them, and check their paths.
pub fn usage(group: &mut Group) {
    drop_the_binary_from_the_page_cache();
    let labs = [Lab::builder().build(), Lab::builder().ha().build()];
    let [plain, ha] = labs.each_ref().map(Lab::start_agents);
    let agents = [
        ("seed end", &plain.seeds[0]),
        ("shoot end", &plain.shoots[0]),
        ("HA seed end", &ha.seeds[0]),
        ("HA shoot end", &ha.shoots[0]),
    ];
    agents.iter().for_each(|(_, agent)| agent.wait_for_peer("agree"));

    let (start, before) = (Instant::now(), agents.map(|(_, agent)| cpu_time(agent)));
    sleep(IDLE_TIME);
    let cpu = agents.iter().zip(before).map(|(&(name, agent), before)| (name, cpu_percent(agent, before, start)));
    group.add_row(worst_of("Idle: CPU", "% of a core", 0.5, cpu.collect()));
    let memory = agents.map(|(name, agent)| (name, agent.memory_kib("VmRSS") as f64 / 1024.0));
    group.add_row(worst_of("Idle: resident memory", "MiB", 12.0, memory.into()));
    agents.iter().for_each(|(_, agent)| agent.wait_for_peer("agree"));
}

/// Another program rewrites a chain in a table of its own.
pub fn foreign_changes(group: &mut Group) {
    let end = Bare::seed();
    let (_tun, agent) = (end.tun(), end.agent().set("lock-table", "off").start());
    end.nft("table inet busy { chain rules { }; }");
    let generation = end.nft_generation();
    let mut nft = end.command("nft").arg("-i").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("start nft");

    let mut input = nft.stdin.take().expect("a pipe");
    let (start, before) = (Instant::now(), cpu_time(&agent));
    for change in 1..=CHANGES {
        let line = format!("flush chain inet busy rules; add rule inet busy rules tcp dport {change} counter\n");
        input.write_all(line.as_bytes()).expect("write to nft");
        sleep((start + BETWEEN_CHANGES * change).saturating_duration_since(Instant::now()));
    }
    drop(input);
    nft.wait().expect("wait for nft");
    let cpu = Figure::of("seed end", vec![cpu_percent(&agent, before, start)]);

    assert_eq!(end.nft_generation(), generation + CHANGES, "nft missed a change, or the agent wrote");
    assert!(start.elapsed() < BETWEEN_CHANGES * CHANGES * 11 / 10 && agent.is_ready(), "nft or the agent fell behind");
    let work = "Idle: CPU, a foreign table changing 100 times a second";
    group.add_row(Row::alone(work, Unit::cost("% of a core"), Target::Limit(3.0), cpu, Vec::new()));
}

/// A row that judges the largest figure, and shows the others beside it.
fn worst_of(work: &str, unit: &str, limit: f64, mut figures: Vec<(&str, f64)>) -> Row {
    figures.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut figures: Vec<_> = figures.into_iter().map(|(name, figure)| Figure::of(name, vec![figure])).collect();
    Row::alone(work, Unit::cost(unit), Target::Limit(limit), figures.remove(0), figures)
}
