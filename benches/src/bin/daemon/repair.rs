//! How long the rules and routes stay wrong after damage, and how long a restart leaves the table unlocked.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use twinat_bench::{Changes, Figure, Group, Row, Target, Unit};
use twinat_lab::{Bare, Damage, Networks, Side, Signal, kernel_can_lock_tables, patience, wait_until};

const RESTARTS: usize = 21;

pub fn damage(group: &mut Group) {
    let mut by_kind: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for side in [Side::Seed, Side::Shoot] {
        let end = Bare::new(side, &Networks::default());
        let (_tun, _agent) = (end.tun(), end.agent().set("lock-table", "off").start());
        let healthy = end.twinat_state();
        let (rules, routes) = (Changes::to_rules(&end), Changes::to_routes(&end));
        for damage in Damage::all(&end) {
            let changes = if matches!(damage, Damage::DeleteRoute(_)) { &routes } else { &rules };
            damage.inflict(&end).success();
            let (damaged, repaired) = (changes.wait(), changes.wait());
            wait_until(&format!("the repair of {damage:?}"), || end.twinat_state() == healthy);
            let repaired = changes.latest().unwrap_or(repaired);
            by_kind.entry(kind(&damage)).or_default().push((repaired - damaged).as_secs_f64() * 1e3);
        }
    }
    let all: Vec<_> = by_kind.values().flatten().copied().collect();
    let ours = Figure::of(format!("{} acts of damage", all.len()), all.clone());
    let kinds = by_kind.into_iter().map(|(kind, samples)| Figure::of(kind, samples));
    let details = [Figure::worst("the slowest", all)].into_iter().chain(kinds).collect();
    group.add_row(Row::alone("Damage to repair, unlocked table", Unit::cost("ms"), Target::Limit(10.0), ours, details));
}

/// From the signal that ends an agent until the next one, started at once, has the lock.
pub fn restart(group: &mut Group) {
    if !kernel_can_lock_tables() {
        return eprintln!("This kernel cannot lock a table, so a restart has no unlocked window to measure.");
    }
    let end = Bare::seed();
    let _tun = end.tun();
    let mut agent = end.agent().start();
    let commits = Changes::to_rules(&end);
    let mut restart = |signal| {
        let start = Instant::now();
        agent.signal(signal);
        while agent.exit_status().is_none() {
            assert!(start.elapsed() < patience(), "the agent outlived {signal}");
            sleep(Duration::from_micros(100));
        }
        agent = end.agent().spawn();
        let took = commits.wait() - start;
        agent.wait_ready();
        assert!(!end.try_nft("flush table inet twinat").succeeded(), "the table is not locked");
        took.as_secs_f64() * 1e3
    };
    let [killed, stopped] =
        [Signal::SIGKILL, Signal::SIGTERM].map(|signal| (0..RESTARTS).map(|_| restart(signal)).collect::<Vec<_>>());
    let slowest = Figure::worst("the slowest", killed.iter().chain(&stopped).copied());
    let (ours, details) = (Figure::of("SIGKILL", killed), vec![Figure::of("SIGTERM", stopped), slowest]);
    group.add_row(Row::alone("Table unlocked across a restart", Unit::cost("ms"), Target::None, ours, details));
}

fn kind(damage: &Damage) -> &'static str {
    let script = match damage {
        Damage::Nft(script) => script,
        Damage::NftJson(_) => return "set or map",
        Damage::DeleteRule(_) | Damage::ReplaceRule(_) => return "rule",
        Damage::DeleteRoute(_) => return "route",
    };
    match script.split(' ').nth(1) {
        Some("ruleset" | "table") => "table",
        Some("chain") => "chain",
        Some("rule") => "rule",
        Some("set" | "map" | "element") => "set or map",
        _ => panic!("no kind for `{script}`"),
    }
}
