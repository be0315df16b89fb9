//! An agent takes over the table and the routes that the released one left, under an open connection.
//!
//! The table is recorded as `nft` lists it. `make test-upgrade` does the same with the released binary itself.

use std::cell::LazyCell;
use std::io::Read;

use twinat_lab::recording::recorded;
use twinat_lab::*;

use crate::{items, json, run};

const ROUTES_HEADING: &str = "# Routes\n";

#[test]
fn a_released_table_is_adopted_without_ha() {
    for lock_mode in ["off", "auto"] {
        let builder = Lab::builder().networks(Networks::overlapping().dual_stack());
        adopt("non-ha", builder, lock_mode, &["10.100.23.42", "2001:db8:1::7"]);
    }
}

#[test]
fn a_released_table_is_adopted_in_ha() {
    for lock_mode in ["off", "auto"] {
        adopt("ha", Lab::builder().ha(), lock_mode, &["10.100.23.42"]);
    }
}

fn adopt(name: &str, builder: LabBuilder, lock_mode: &str, targets: &[&str]) {
    let lab = builder.clone().build();
    let proxy = lab.seed().proxy();
    assert_eq!(proxy.who("10.100.23.42"), "seed-end");

    // Only a recording run needs this second lab.
    let released = LazyCell::new(|| programmed_state(builder));
    for (index, end) in ends(&lab).enumerate() {
        restore(end, &recorded(&format!("table-{name}-{}.txt", end.name()), || released[index].clone()));
    }
    targets.iter().for_each(|target| proxy.assert_reaches_shoot(target));
    let open: Vec<_> = targets.iter().map(|target| Pulse::start(proxy.connect(target).unwrap())).collect();
    let idle: Vec<_> = targets.iter().map(|target| proxy.connect(target).unwrap()).collect();
    // In this one only the shoot sends data, so its packets reach the new rules first.
    let mut download = Connection::over(proxy.tcp("10.96.0.1", DOWNLOAD_PORT).unwrap()).unwrap();
    let load = Load::tcp(proxy.clone(), "10.250.9.1");

    let mut agents = Vec::new();
    for end in ends(&lab) {
        agents.push(end.agent().set("lock-table", lock_mode).start());
        open.iter().for_each(Pulse::assert_alive);
    }
    agents.iter().for_each(|agent| agent.wait_for_peer("agree"));
    open.iter().for_each(Pulse::assert_alive);
    assert_still_receives(&mut download);
    load.wait_for_progress();
    load.finish().assert_all_reached("shoot");
    for agent in &agents {
        assert_eq!(agent.metrics().count("conntrack_deleted_total", &[]), 0);
    }
    for connection in &idle {
        let port = connection.stream.local_addr().unwrap().port();
        let flows = json(&run(lab.seed(), "flows -o json"));
        assert!(items(&flows).iter().any(|flow| flow["source"]["port"] == port), "no port {port} in {flows}");
        connection.assert_alive();
    }
    // The recorded table is unlocked. To lock it the agent must replace it, which resets the counters.
    if lock_mode == "off" {
        let seed_agent = agents.last().unwrap();
        assert_eq!(seed_agent.metrics().count("connections_total", &[("class", "shoot-pods")]), 3);
    }

    // All that was recorded is now the agent's own, so `cleanup` removes it.
    drop(agents);
    for end in ends(&lab) {
        end.twinat(["cleanup"]).success();
        assert_eq!((end.ruleset(), end.twinat_routes()), (String::new(), vec![]));
    }
    assert_eq!(proxy.who("10.100.23.42"), "seed-end");
}

/// Passes over what has arrived already, and waits for several more bytes.
fn assert_still_receives(download: &mut Connection) {
    download.stream.set_nonblocking(true).unwrap();
    while download.stream.read(&mut [0; 4096]).is_ok_and(|length| length > 0) {}
    download.stream.set_nonblocking(false).unwrap();
    download.stream.read_exact(&mut [0; 10]).expect("the download goes on");
}

/// The shoot ends, then the first seed end.
fn ends(lab: &Lab) -> impl Iterator<Item = &End> {
    lab.shoots().iter().chain([lab.seed()])
}

/// The table and the routes of each end, once traffic flows.
fn programmed_state(builder: LabBuilder) -> Vec<String> {
    let lab = builder.build();
    let _agents: Vec<_> = ends(&lab).map(|end| end.agent().set("lock-table", "off").start()).collect();
    lab.seed().proxy().wait_for_host("10.100.23.42", "shoot");
    let state = |end: &End| format!("{}{ROUTES_HEADING}{}\n", end.ruleset(), end.twinat_routes().join("\n"));
    ends(&lab).map(state).collect()
}

fn restore(end: &End, state: &str) {
    let (table, routes) = state.split_once(ROUTES_HEADING).expect("a table and routes");
    end.nft(table);
    for route in routes.lines().filter(|route| !route.is_empty()) {
        end.ip(&format!("route add {route}"));
    }
}
