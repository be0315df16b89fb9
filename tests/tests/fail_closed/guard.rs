//! The guard table, which protects an end whose table is not locked.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use twinat_lab::*;

use crate::with_two_node_ranges;

const ONLY_THE_PLAIN_TABLE: &str = "table inet twinat\n";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    ReachedTheSeedsHost,
    ReachedAWrongShootHost,
    TheShootGotIn,
    AnAliasLeaked,
    AnOpenConnectionBroke,
}

#[test]
fn damage_at_the_seed_end_does_no_harm() {
    use Harm::*;
    assert_only_the_guard_prevents(
        Side::Seed,
        &[ReachedTheSeedsHost, ReachedAWrongShootHost, TheShootGotIn, AnOpenConnectionBroke],
    );
}

#[test]
fn damage_at_the_shoot_end_does_no_harm() {
    use Harm::*;
    assert_only_the_guard_prevents(Side::Shoot, &[ReachedAWrongShootHost, AnAliasLeaked, AnOpenConnectionBroke]);
}

#[test]
fn the_guard_goes_with_the_agent_and_the_plain_table_works_on() {
    let lab = Lab::builder().build();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let agents = lab.start_agents_with(guarded);
        let open = Pulse::start(lab.seed().proxy().connect("10.100.9.9").unwrap());
        for (end, agent) in [(lab.seed(), &agents.seeds[0]), (lab.shoot(), &agents.shoots[0])] {
            assert!(has_guard(end));
            agent.stop(signal);
            assert_eq!(end.run("nft list tables"), ONLY_THE_PLAIN_TABLE);
        }
        open.assert_alive();
        lab.seed().proxy().assert_reaches_shoot("10.100.9.9");
        assert_eq!(lab.seed().client().who("10.100.9.9"), "decoy");
        lab.shoot().client().assert_unreachable(lab.tunnel_address(Side::Seed, 0, 0));
    }
}

#[test]
fn the_status_and_the_metric_name_the_protection() {
    for end in [Bare::seed(), Bare::shoot()] {
        for mode in ["auto", "guard", "off"] {
            let agent = end.agent().set("lock-table", mode).start();
            assert_protection(&end, &agent, mode);
        }
    }
}

#[test]
fn a_reload_switches_between_all_protections_and_loses_no_connection() {
    let lab = Lab::builder().build();
    let mut agents = lab.start_agents_with(|agent| agent.config_file().set("lock-table", "auto"));
    let proxy = lab.seed().proxy();
    let open = Pulse::start(proxy.connect("10.100.9.9").unwrap());
    let loads = [Load::tcp(proxy.clone(), "10.100.9.9"), Load::udp(proxy, "10.250.9.1")];
    // Each mode follows each other one.
    for mode in ["guard", "off", "auto", "off", "guard", "auto"] {
        for (end, agent) in [(lab.seed(), &mut agents.seeds[0]), (lab.shoot(), &mut agents.shoots[0])] {
            agent.reconfigure(|settings| settings.set("lock-table", mode));
            wait_until("the new protection", || agent.status()["lock"]["protection"] == protection(mode));
            assert_protection(end, agent, mode);
        }
        open.assert_alive();
    }
    loads.into_iter().for_each(|load| load.finish().assert_all_reached("shoot"));
    assert_eq!(lab.decoy().visits(), []);
}

#[test]
fn once_leaves_only_the_plain_table_and_cleanup_leaves_nothing() {
    let lab = Lab::builder().build();
    for end in [lab.shoot(), lab.seed()] {
        guarded(end.agent()).once().success();
        assert_eq!(end.run("nft list tables"), ONLY_THE_PLAIN_TABLE);
    }
    lab.seed().proxy().assert_reaches_shoot("10.100.9.9");

    for end in [lab.shoot(), lab.seed()] {
        let agent = guarded(end.agent()).start();
        end.twinat(["cleanup"]).assert_fails(1, &["agent", "running"]);
        assert!(has_guard(end));
        agent.stop(Signal::SIGKILL);
        end.twinat(["cleanup"]).success();
        assert_eq!((end.ruleset(), end.twinat_routes()), (String::new(), vec![]));
    }
    assert_eq!(lab.seed().proxy().who("10.100.9.9"), "decoy");
}

#[test]
fn each_connection_is_counted_once() {
    let lab = Lab::builder().build();
    let agents = lab.start_agents_with(guarded);
    (0..5).for_each(|_| lab.seed().proxy().assert_reaches_shoot("10.250.9.1"));
    for agent in [&agents.seeds[0], &agents.shoots[0]] {
        let count = |class| agent.metrics().count("connections_total", &[("class", class)]);
        assert_eq!((count("shoot-nodes"), count("shoot-pods")), (5, 0));
    }
}

#[test]
fn each_drop_is_counted_once() {
    for (end, from, to, reason) in [
        (Bare::seed(), "244.0.0.9", "241.100.23.42", "from-tunnel"),
        (Bare::shoot(), "241.100.23.42", "244.9.0.9", "unmapped-alias"),
    ] {
        let tun = end.tun();
        let agent = guarded(end.agent()).start();
        (5000..5003).for_each(|port| tun.send(&packet::syn(socket_address(from, port), socket_address(to, ECHO_PORT))));
        assert_eq!(agent.metrics().count("dropped_packets_total", &[("reason", reason)]), 3, "{reason}");
    }
}

#[test]
fn doctor_has_no_warning() {
    let lab = Lab::builder().build();
    let agents = lab.start_agents_with(guarded);
    agents.seeds.iter().chain(&agents.shoots).for_each(|agent| agent.wait_for_peer("agree"));
    for (end, target) in [(lab.seed(), &["--target", "10.250.9.1:7000"][..]), (lab.shoot(), &[])] {
        let report = end.twinat(["doctor", "-o", "json"].iter().chain(target)).success();
        let report: Value = serde_json::from_str(&report).unwrap();
        let checks = report["checks"].as_array().unwrap();
        assert!(checks.iter().any(|check| check["status"] == "ok"), "{report:#}");
        assert!(checks.iter().all(|check| check["status"] != "warn" && check["status"] != "fail"), "{report:#}");
    }
}

fn guarded(agent: AgentBuilder) -> AgentBuilder {
    agent.set("lock-table", "guard")
}

fn has_guard(end: &End) -> bool {
    end.run("nft list tables").contains("table inet twinat-guard\n")
}

/// The protection that a value of `lock-table` gives on this kernel.
fn protection(mode: &str) -> &'static str {
    match mode {
        "off" => "none",
        "auto" if kernel_can_lock_tables() => "lock",
        _ => "guard",
    }
}

#[track_caller]
fn assert_protection(end: &End, agent: &Agent, mode: &str) {
    let (expected, metrics) = (protection(mode), agent.metrics());
    assert_eq!(agent.status()["lock"]["protection"], expected, "{mode}");
    assert_eq!(metrics.set_labels("table_protection", "kind"), [expected], "{mode}");
    assert_eq!(metrics.count("table_locked", &[]), u64::from(expected == "lock"), "{mode}");
    assert_eq!(has_guard(end), expected == "guard", "{mode}");
    assert!(!end.try_nft("add chain inet twinat-guard intruder").succeeded());
}

#[track_caller]
fn assert_only_the_guard_prevents(side: Side, harms: &[Harm]) {
    let unguarded: BTreeSet<_> = harms_of_damage(side, "off").into_iter().map(|(_, harm)| harm).collect();
    assert!(harms.iter().all(|harm| unguarded.contains(harm)), "without the guard, only {unguarded:?}");
    assert_eq!(harms_of_damage(side, "guard"), []);
}

/// Does each kind of damage at one end while its agent is frozen, and lets the agent repair it before the next.
fn harms_of_damage(side: Side, mode: &str) -> Vec<(&'static str, Harm)> {
    let lab = Lab::builder().networks(with_two_node_ranges(Networks::overlapping())).build();
    let agents = lab.start_agents_with(|agent| agent.set("lock-table", mode));
    let (end, agent) = match side {
        Side::Seed => (lab.seed(), &agents.seeds[0]),
        Side::Shoot => (lab.shoot(), &agents.shoots[0]),
    };
    agent.wait_for_peer("agree");
    let (intact, mut harms) = (end.twinat_state(), Vec::new());
    for (name, damages) in damages(end) {
        let open = lab.seed().proxy().connect("10.100.9.9").unwrap();
        // The control expects a broken connection, and need not wait long for it.
        open.stream.set_read_timeout(Some(if mode == "off" { brief() } else { patience() })).unwrap();
        agent.signal(Signal::SIGSTOP);
        damages.iter().for_each(|damage| drop(damage.inflict(end).success()));
        assert_ne!(end.twinat_state(), intact, "{name} changed nothing");
        harms.extend(harms_now(&lab, &open).into_iter().map(|harm| (name, harm)));
        agent.signal(Signal::SIGCONT);
        wait_until(&format!("the repair after {name}"), || end.twinat_state() == intact);
    }
    harms
}

fn damages(end: &End) -> Vec<(&'static str, Vec<Damage>)> {
    let scripts = [
        "flush ruleset",
        "delete table inet twinat",
        "flush table inet twinat",
        "add table inet twinat { flags dormant; }",
    ];
    let mut all: Vec<_> = scripts.map(|script| (script, vec![Damage::Nft(script.into())])).into();
    let chains = end.twinat_objects("chain");
    let accept_in = |wanted: fn(&Value) -> bool| {
        let names = chains.iter().filter(|chain| wanted(chain)).map(|chain| chain["name"].as_str().unwrap());
        names.map(|name| Damage::Nft(format!("insert rule inet twinat {name} accept"))).collect()
    };
    all.push(("accept in every chain", accept_in(|_| true)));
    all.push(("accept at postrouting", accept_in(|chain| chain["hook"] == "postrouting")));
    all.push(("swapped map elements", end.twinat_objects("map").iter().flat_map(swap_node_ranges).collect()));
    all
}

/// Points the elements of the two node ranges at each other's targets, if `map` has them.
fn swap_node_ranges(map: &Value) -> Vec<Damage> {
    let elements = map["elem"].as_array().into_iter().flatten();
    let nodes: Vec<_> = elements.filter(|element| element[1]["prefix"]["len"] == 24).collect();
    let [first, second] = nodes[..] else { return vec![] };
    // nft wraps the key of an element that has a counter.
    let [one, other] = [first, second].map(|element| element[0].pointer("/elem/val").unwrap_or(&element[0]));
    let edit = |verb: &str, elements: Value| {
        let element = json!({"family": "inet", "table": "twinat", "name": map["name"], "elem": elements});
        Damage::NftJson(json!({ verb: { "element": element } }))
    };
    vec![edit("delete", json!([one, other])), edit("add", json!([[one, second[1]], [other, first[1]]]))]
}

/// Sends traffic in both directions, and says what went wrong. A new connection that merely fails is no harm.
fn harms_now(lab: &Lab, open: &Connection) -> Vec<Harm> {
    let (mut in_seed, mut in_shoot) = (lab.decoy().capture(), lab.shoot_hosts().capture());
    let visits = lab.seed().visits().len();
    let intruder = lab.shoot().client().udp(lab.tunnel_address(Side::Seed, 0, 0), ECHO_PORT).unwrap();
    intruder.send(b"let me in").unwrap();

    let (proxy, target) = (lab.seed().proxy().impatient(), ip("10.250.8.7"));
    proxy.udp(target, ECHO_PORT).unwrap().send(b"for the shoot").unwrap();
    let _ = proxy.ask(target);
    let broke = open.echo(64).is_err();

    let (in_seed, in_shoot) = (in_seed.take(), in_shoot.take());
    [
        (Harm::ReachedTheSeedsHost, in_seed.iter().any(|packet| packet.ports().is_some_and(|(_, to)| to == ECHO_PORT))),
        (Harm::ReachedAWrongShootHost, in_shoot.iter().any(|packet| packet.destination == ip("10.251.0.7"))),
        (Harm::TheShootGotIn, lab.seed().visits().len() > visits),
        (Harm::AnAliasLeaked, in_seed.iter().chain(&in_shoot).any(Captured::has_alias)),
        (Harm::AnOpenConnectionBroke, broke),
    ]
    .into_iter()
    .filter_map(|(harm, happened)| happened.then_some(harm))
    .collect()
}
