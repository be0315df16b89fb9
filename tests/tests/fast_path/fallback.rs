//! Where the fast path cannot run or has no room, the slow path carries all, and `status` says why.

use twinat_lab::*;

use crate::rig::{BUSY, Datagrams, Rig};

const ONLY_NET_ADMIN: &str = "setpriv --bounding-set -all,+net_admin";

#[track_caller]
fn assert_slow(rig: &mut Rig, reason: &str) {
    for _ in 0..3 {
        assert_eq!(rig.exchange(Datagrams(4000), BUSY), (BUSY, BUSY));
    }
    let metrics = rig.agent.metrics();
    assert_eq!(["fast_path", "fast_path_packets_total"].map(|name| metrics.get(name, &[])), [Some(0.0); 2]);
    let status = rig.end.twinat(["status"]).stdout;
    assert!(status.lines().any(|line| line.starts_with("Fast path") && line.contains(reason)), "{status}");
}

#[test]
fn it_takes_cap_bpf_and_nothing_more() {
    let networks = Networks::default();
    assert_slow(&mut Rig::new(&networks, |agent| agent.through(ONLY_NET_ADMIN)), "CAP_BPF");
    let mut rig = Rig::new(&networks, |agent| agent.through(&format!("{ONLY_NET_ADMIN},+bpf")));
    rig.cache(Datagrams(4000));
    assert_eq!(rig.agent.metrics().get("fast_path", &[]), Some(1.0));
}

#[test]
fn require_refuses_a_start_or_a_reload_and_changes_nothing() {
    let end = Bare::shoot();
    let powerless = end.agent().through(ONLY_NET_ADMIN).config_file();
    powerless.clone().set("fast-path", "require").run(&["run"]).assert_fails(1, &["CAP_BPF", "--fast-path auto"]);
    assert_eq!(end.twinat_state(), "");

    let agent = powerless.start();
    let table = end.twinat_table();
    std::fs::write(agent.config_path(), agent.settings().set("fast-path", "require").unset("shoot-nodes").yaml())
        .unwrap();
    agent.wait_for_count("config_reloads_total", &[("result", "failure")], 1);
    let status = agent.status();
    assert!(status["reload_error"].as_str().unwrap().contains("CAP_BPF"), "{status}");
    assert_eq!((&status["fast_path"]["mode"], end.twinat_table()), (&"auto".into(), table));

    // Both ends of a VPN may share one file.
    let seed = Bare::seed();
    let status = seed.agent().set("fast-path", "require").start().status();
    assert!(status["fast_path"]["reason"].as_str().unwrap().contains("not forwarded"), "{status}");
}

#[test]
fn a_reload_switches_it_off_and_on() {
    let mut rig = Rig::usual();
    rig.cache(Datagrams(4000));
    rig.agent.reconfigure(|settings| settings.set("fast-path", false));
    assert_slow(&mut rig, "off: it is switched off");
    rig.agent.reconfigure(|settings| settings.set("fast-path", "require"));
    rig.cache(Datagrams(4000));
}

#[test]
fn without_conntracks_events_nothing_is_cached() {
    let mut rig = Rig::usual();
    rig.end.set_sysctl("net.netfilter.nf_conntrack_events", "0");
    assert_eq!(rig.exchange(Datagrams(4001), 1), (1, 1));
    rig.end.set_sysctl("net.netfilter.nf_conntrack_events", "1");
    assert_eq!(rig.exchange(Datagrams(4001), 3 * BUSY), (3 * BUSY, 3 * BUSY));
    rig.cache(Datagrams(4000));
    assert_eq!(rig.agent.cached_flows(), 1);

    rig.end.set_sysctl("net.netfilter.nf_conntrack_events", "0");
    rig.agent.restart(Signal::SIGTERM);
    assert_slow(&mut rig, "nf_conntrack_events is 0");
}

#[test]
fn a_full_cache_leaves_further_flows_to_the_slow_path() {
    let mut rig = Rig::new(&Networks::default(), |agent| agent.set("fast-path-flows", 1));
    assert!(rig.agent.status()["fast_path"]["reason"].is_null());
    rig.cache(Datagrams(4000));
    for _ in 0..4 {
        assert_eq!(rig.exchange(Datagrams(4000), 1), (1, 1));
        let before = rig.agent.cached_packets();
        assert_eq!(rig.exchange(Datagrams(4001), BUSY), (BUSY, BUSY));
        assert_eq!(rig.agent.cached_packets(), before);
    }
    let status = rig.end.twinat(["status"]).stdout;
    assert!(status.contains("on: 1 flow,") && status.contains("it is full"), "{status}");

    rig.end.run("conntrack -D -p udp --sport 4000");
    rig.cache(Datagrams(4001));
}
