//! The HTTP listener: what it serves, and what it withstands.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use twinat_lab::*;

const EVERYWHERE: [&str; 15] = [
    "ready",
    "translating",
    "build_info",
    "plan_info",
    "connections_total",
    "dropped_packets_total",
    "reconciles_total",
    "reconcile_duration_seconds_count",
    "last_reconcile_success_timestamp_seconds",
    "table_locked",
    "conntrack_entries",
    "conntrack_limit",
    "conntrack_deleted_total",
    "tunnel_up",
    "tunnel_bytes_total",
];

#[test]
fn every_metric_is_served_and_promtool_finds_no_fault() {
    let lab = Lab::builder().ha().build();
    let mut agents = lab.start_agents_with(|agent| agent.config_file().set("lock-table", "off"));
    for (end, agent) in [(lab.seed(), &mut agents.seeds[0]), (lab.shoot(), &mut agents.shoots[0])] {
        agent.reconfigure(|settings| settings.set("mss", 1300));
        end.nft("flush ruleset");
        agent.wait_for_count("drift_repairs_total", &[], 1);

        let metrics = agent.metrics();
        let paths = ["path_up", "path_active", "path_rtt_seconds", "failovers_total"];
        let paths = paths.into_iter().filter(|_| end.side() == Side::Seed);
        for name in EVERYWHERE.into_iter().chain(["config_reloads_total", "peer_state"]).chain(paths) {
            assert!(metrics.get(name, &[]).is_some(), "no {name} in\n{}", metrics.text);
        }
        let verdict = end.feed("promtool check metrics", &metrics.text);
        assert!(verdict.succeeded() && verdict.stderr.is_empty(), "{verdict:?}");
    }
}

#[test]
fn metrics_tell_what_happened() {
    let lab = Lab::builder().build();
    let agents = lab.start_agents();
    for target in ["10.100.23.42", "10.100.9.9", "10.250.9.1"] {
        lab.seed().proxy().connect(target).unwrap().echo(100_000).unwrap();
        lab.seed().client().ask(target).unwrap();
    }
    let plan = lab.seed().agent().plan();
    for (end, agent) in [(lab.seed(), &agents.seeds[0]), (lab.shoot(), &agents.shoots[0])] {
        let metrics = agent.metrics();
        let info = [("id", plan["id"].as_str().unwrap()), ("side", end.side().name()), ("topology", "non-ha")];
        assert_eq!(metrics.count("plan_info", &info), 1, "{}", metrics.text);
        for (class, real, count) in [
            ("shoot-pods", "10.100.0.0/16", 2.0),
            ("shoot-nodes", "10.250.8.0/22", 1.0),
            ("shoot-services", "10.96.0.0/20", 0.0),
        ] {
            assert_eq!(metrics.get("connections_total", &[("class", class), ("real", real)]), Some(count), "{class}");
        }
        for name in ["ready", "translating", "tunnel_up"] {
            assert_eq!(metrics.count(name, &[]), 1, "{name}");
        }
        assert_eq!(metrics.count("dropped_packets_total", &[]), 0, "{}", metrics.text);
        assert!(metrics.count("tunnel_bytes_total", &[("device", "tun0")]) > 600_000);
        assert!(metrics.count("conntrack_entries", &[]) >= 3);
        assert_eq!(metrics.count("conntrack_limit", &[]).to_string(), end.sysctl("net.netfilter.nf_conntrack_max"));
        serde_json::from_str::<serde_json::Value>(&agent.get("/status").unwrap().body).unwrap();
        assert_eq!(agent.get("/nothing").unwrap().status, 404);
    }
}

#[test]
fn the_listener_is_on_loopback_unless_moved() {
    let seed = Bare::seed();
    let from_outside = || seed.cluster.http_get(socket_address(seed.address(), 9470), "/healthz");
    let agent = seed.agent().start();
    assert_eq!(from_outside().unwrap_err().kind(), ErrorKind::ConnectionRefused);
    drop(agent);
    let _agent = seed.agent().set("listen", "[::]:9470").start();
    assert_eq!(from_outside().unwrap().status, 200);
}

#[test]
fn an_oversized_request_is_cut_off() {
    let seed = Bare::seed();
    let agent = seed.agent().start();
    let mut stream = seed.client().tcp("127.0.0.1", 9470).unwrap();
    let _ = write!(stream, "GET /metrics HTTP/1.1\r\nHost: lab\r\nPadding: {}\r\n\r\n", "x".repeat(1 << 20));
    assert!(!read_until_closed(stream).contains("200 OK"));
    assert!(agent.is_ready());
}

#[test]
fn many_slow_requests_are_cut_off_and_do_not_delay_a_repair() {
    let seed = Bare::seed();
    let agent = seed.agent().set("lock-table", "off").start();
    let (healthy, descriptors) = (seed.twinat_state(), agent.descriptors());

    let client = seed.client().impatient();
    let mut slow: Vec<_> = (0..300).map_while(|_| client.tcp("127.0.0.1", 9470).ok()).collect();
    assert!(slow.len() >= 100);
    for stream in slow.iter_mut().step_by(2) {
        let _ = stream.write_all(b"GET /metrics HTTP/1.1\r\nHost:");
    }
    seed.nft("flush ruleset");
    wait_until("the repair", || seed.twinat_state() == healthy);
    let is_open = |stream: &TcpStream| stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    assert!(slow.iter().any(is_open), "the repair came only after the slow clients had gone");
    assert!(agent.descriptors() < descriptors + 200, "connections are not limited");

    slow.truncate(2);
    slow.into_iter().for_each(|stream| drop(read_until_closed(stream)));
    agent.wait_ready();
    wait_until("the descriptors to be released", || agent.descriptors() <= descriptors + 2);
}

#[track_caller]
fn read_until_closed(mut stream: TcpStream) -> String {
    let mut reply = Vec::new();
    stream.set_read_timeout(Some(patience())).unwrap();
    if let Err(error) = stream.read_to_end(&mut reply) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the agent kept the connection open");
    }
    String::from_utf8_lossy(&reply).into_owned()
}
