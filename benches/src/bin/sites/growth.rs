//! A hub of 1,000 sites against one of 100.

use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use twinat_bench::idle::{IDLE_TIME, cpu_percent, cpu_time, drop_the_binary_from_the_page_cache};
use twinat_bench::{Comparison, Figure, Row, Target, Unit, child_usage, twinat};
use twinat_lab::{Agent, wait_until};

use crate::hub::Hub;
use crate::probes;

const TARGET: Target = Target::Growth(12.0);

/// `run --once` from start to exit: it reads the settings, plans, applies and reads back.
pub fn time_to_apply() -> Comparison<'static> {
    let contender = |sites| {
        // Deleting a namespace keeps the kernel busy, which would slow the next sample. So all are kept.
        let mut used = Vec::new();
        move || {
            let mut hub = Hub::new(sites);
            let usage = hub.end.netns.enter(|| {
                child_usage(twinat(), |command| {
                    command.args(["run", "--once", "--config"]).arg(&hub.config).stderr(Stdio::null())
                })
            });
            assert_eq!(usage.exit_code, Some(0));
            hub.assert_policy_holds();
            used.push(hub);
            usage.wall_seconds * 1e3
        }
    };
    Comparison::new("Hub, 1,000 sites: time to apply", Unit::cost("ms"), TARGET)
        .rounds(11)
        .ours("1,000", contender(1000))
        .baseline("100", contender(100))
}

/// Memory and CPU while every customer answers probes and sends its own.
pub fn idle() -> [Row; 2] {
    drop_the_binary_from_the_page_cache();
    let hubs = [1000, 100].map(Hub::new);
    let (memory, cpu) = thread::scope(|scope| {
        let players = hubs.each_ref().map(|hub| {
            let (running, stop) = mpsc::channel();
            (running, scope.spawn(move || probes::answer(hub, &stop)))
        });
        let agents = hubs.each_ref().map(Hub::start_agent);
        let all_are_reachable =
            || hubs.iter().zip(&agents).all(|(hub, agent)| reachable(agent) == hub.flows.customers.len());
        wait_until("every customer to be reachable", all_are_reachable);

        let (start, before) = (Instant::now(), agents.each_ref().map(|agent| cpu_time(agent)));
        thread::sleep(IDLE_TIME);
        let cpu = [0, 1].map(|index| cpu_percent(&agents[index], before[index], start));
        let memory = agents.each_ref().map(|agent| agent.memory_kib("VmHWM") as f64 / 1024.0);

        assert!(all_are_reachable(), "a customer was lost");
        for ((running, player), hub) in players.into_iter().zip(&hubs) {
            drop(running);
            assert!(player.join().expect("play the customers") > hub.flows.customers.len(), "the hub did not answer");
        }
        (memory, cpu)
    });
    [row("peak memory", "MiB", memory), row("idle CPU", "% of a core", cpu)]
}

fn reachable(agent: &Agent) -> usize {
    let status = agent.status();
    let sites = status["sites"].as_array().expect("a row for each site");
    sites.iter().filter(|site| site["state"] == "reachable" && site["mismatch"] == false).count()
}

fn row(what: &str, unit: &str, [large, small]: [f64; 2]) -> Row {
    Row {
        work: format!("Hub, 1,000 sites: {what}"),
        unit: Unit::cost(unit),
        target: TARGET,
        ours: Figure::of("1,000", vec![large]),
        baselines: vec![Figure::of("100", vec![small])],
        references: Vec::new(),
    }
}
