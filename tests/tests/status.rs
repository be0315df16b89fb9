//! `twinat status`, and `translate` with the running agent's plan.

use serde_json::Value;
use twinat_lab::*;

#[test]
fn one_screen_shows_the_plan_the_counts_and_the_peer() {
    let lab = Lab::builder().build();
    let agents = lab.start_agents_with(|agent| agent.set("lock-table", "off"));
    agents.seeds[0].wait_for_peer("agree");
    let plan = agents.seeds[0].plan_id().unwrap();
    (0..3).for_each(|_| lab.seed().proxy().assert_reaches_shoot("10.250.9.1"));
    let screen = assert_shows(
        lab.seed(),
        0,
        &[
            "End seed, non-ha, twinat",
            "Ready yes",
            &format!("Plan {plan} translates, because"),
            "seed-pods 10.100.0.0/16 overlaps shoot-pods 10.100.0.0/16",
            "Tunnel tun0 up, MTU 1500,",
            &format!("Peer agree: fd8f:6d53:b97a:1::1000, plan {plan}"),
            "Lock off",
            "Last repair none",
            "shoot-nodes 10.250.8.0/22 242.0.0.0/22 3",
            "shoot-pods 10.100.0.0/16 244.0.0.0/16 0",
        ],
    );
    assert!(screen.lines().count() < 24 && !screen.contains('\x1b'), "{screen}");

    lab.shoot().nft("delete element inet twinat shoot_reals { 242.0.0.0/22 }");
    agents.shoots[0].wait_for_count("drift_repairs_total", &[], 1);
    lab.seed().client().impatient().ask_udp("242.9.9.9", b"nobody").unwrap_err();
    assert_shows(lab.shoot(), 0, &["End shoot", "s ago shoot_reals lacks 242.0.0.0/22", "Drops 1 unmapped-alias"]);

    let json: Value = serde_json::from_str(&lab.seed().twinat(["status", "-o", "json"]).success()).unwrap();
    let served: Value = serde_json::from_str(&agents.seeds[0].get("/status").unwrap().body).unwrap();
    assert!(json["plan"] == served["plan"] && json["plan"]["id"] == plan && json["ready"] == true, "{json}");
}

#[test]
fn paths_show_their_round_trips_and_the_shoot_end_its_ways_back() {
    let lab = Lab::builder().ha().networks(Networks::disjoint()).build();
    let agents = lab.start_agents_with(|agent| agent.set("path-misses", 20));
    let path = agents.seeds[0].active_path().unwrap();
    let words =
        ["does not translate, because", &format!("{path} up, round trip"), "ms, active", "shoot-pods 10.200.0.0/16"];
    assert_shows(lab.seed(), 0, &words);
    assert_shows(lab.shoot(), 0, &["Ways back 10.100.23.42 via"]);

    lab.set_server_cut_off(1, true);
    wait_until("two paths to go down", || agents.seeds[0].metrics().count("path_up", &[]) == 2);
    assert_shows(lab.seed(), 0, &[&format!("{} down", lab.path(1, 0))]);
}

#[test]
fn a_mismatch_shows_the_differing_mappings_and_exits_with_one() {
    let lab = Lab::builder().build();
    let shoot = lab.shoot().agent().set("shoot-nodes", "10.250.9.0/24,10.250.8.0/24").start();
    let seed = lab.seed().agent().set("shoot-nodes", "10.250.8.0/24,10.250.9.0/24").start();
    let conflict = "242.0.0.0/24 is 10.250.8.0/24 at the seed end, but 10.250.9.0/24 at the shoot end";
    for (end, agent) in [(lab.seed(), &seed), (lab.shoot(), &shoot)] {
        agent.wait_for_peer("mismatch");
        assert_shows(end, 1, &["Ready yes", "Peer mismatch", conflict]);
        assert_eq!(end.twinat(["status", "-o", "json"]).code, Some(1));
    }
    assert_shows(lab.seed(), 1, &["new connections are refused to 242.0.0.0/23"]);
}

#[test]
fn an_unready_or_absent_agent_exits_with_one() {
    let shoot = Bare::shoot();
    shoot.twinat(["status"]).assert_fails(1, &["no agent answers at http://127.0.0.1:9470", "--agent", "doctor"]);
    shoot.set_forwarding(false);
    let agent = shoot.agent().spawn();
    wait_until("the agent to listen", || agent.get("/healthz").is_ok());
    assert_shows(&shoot, 1, &["Ready no net.ipv4.ip_forward is 0", "Tunnel tun0 missing", "Peer silent"]);
    shoot.twinat(["status", "--pod", "kube-system/vpn"]).assert_fails(2, &["leave out --pod"]);
}

#[test]
fn a_large_plan_still_fits_one_screen() {
    let seed = Bare::seed();
    let nodes: Vec<_> = (0..10_000).map(|index| format!("172.16.{}.{}/32", index / 256, index % 256)).collect();
    let _agent = seed.agent().set("shoot-nodes", nodes.join(",")).config_file().start();
    let screen = assert_shows(&seed, 0, &["shoot-nodes all 242.0.0.0/8 0", "and 9991 more; --all"]);
    assert!(screen.lines().count() < 40, "{screen}");
    assert!(seed.twinat(["status", "--all"]).success().contains("172.16.39.15/32"));
    assert!(seed.twinat(["translate", "172.16.39.15"]).success().contains("242.0.39.15"));
    assert!(seed.twinat(["doctor"]).stdout.contains("ok    rules"));
}

#[test]
fn translate_takes_the_agents_plan_unless_ranges_are_given() {
    let seed = Bare::seed();
    seed.twinat(["translate", "242.0.1.1"])
        .assert_fails(2, &["no ranges are given", "no agent answers", "--seed-pods"]);
    let _agent = seed.agent().set("shoot-nodes", "10.250.8.0/22=242.7.0.0/22").start();
    assert!(seed.twinat(["translate", "242.7.1.1"]).success().contains("10.250.9.1"));
    let filter = format!("{} translate --text", twinat_binary().display());
    assert_eq!(seed.feed(&filter, "to 242.7.1.1:443\n").success(), "to 10.250.9.1:443\n");

    let own = seed.twinat(["translate", "242.0.1.1", "--seed-pods=10.1.0.0/16", "--shoot-nodes=192.168.0.0/16"]);
    assert!(own.success().contains("192.168.1.1"));
}

#[test]
fn a_devices_name_stays_text_everywhere() {
    let seed = Bare::seed();
    for line in ["tuntap add tun\x1b[2J\"\u{202e} mode tun", "address add 242.9.0.1/32 dev tun\x1b[2J\"\u{202e}"] {
        let mut ip = seed.command("ip");
        ip.args(line.split(' '));
        Outcome::of(ip, "").success();
    }
    let agent = seed.agent().set("tunnel", "tun*").start();
    agent.wait_for_log("242.9.0.1");
    let [status, doctor] = ["status", "doctor"].map(|command| seed.twinat([command]).stdout);
    for text in [status, doctor, agent.metrics().text, agent.log()] {
        assert!(text.contains("[2J") && !text.contains(['\x1b', '\u{202e}']), "{text:?}");
    }
}

/// Columns are compared as single spaces.
#[track_caller]
fn assert_shows(netns: &Netns, code: i32, phrases: &[&str]) -> String {
    let outcome = netns.twinat(["status"]);
    let words = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(words.contains(phrase), "{phrase:?} is not in\n{}{}", outcome.stdout, outcome.stderr);
    }
    assert_eq!(outcome.code, Some(code), "{}", outcome.stdout);
    outcome.stdout
}
