//! `plan`, `run --once` and `cleanup` against the kernel, and what stops `run` from starting.

use std::net::TcpListener;

use twinat_lab::*;

fn is_canary_delivery(rule: &str) -> bool {
    rule.contains("tcp dport 9471") && rule.contains(" dnat ")
}

#[test]
fn the_printed_rules_load_and_list_as_the_installed_ones() {
    let nested = Networks::new("10.100.0.0/16", "10.100.0.0/16,10.100.7.0/24", "10.96.0.1/32", "");
    let ipv6_only = Networks::new("10.100.0.0/16", "2001:db8:1::/64", "", "");
    let cases: [(Networks, &[(&str, &str)]); 6] = [
        (Networks::overlapping(), &[]),
        (Networks::overlapping().dual_stack(), &[("mss", "1200"), ("tunnel", "vpn*")]),
        (nested, &[("pool", "shoot-pods=250.0.0.0/8")]),
        (ipv6_only, &[]),
        (Networks::disjoint().dual_stack(), &[("topology", "ha"), ("tunnel", "tap0")]),
        (Networks::overlapping(), &[("topology", "ha"), ("compat", "vpn2")]),
    ];
    for (networks, settings) in cases {
        for side in [Side::Seed, Side::Shoot] {
            let end = Bare::new(side, &networks);
            let agent = settings.iter().fold(end.agent().set("lock-table", "off"), |a, (key, value)| a.set(key, value));
            let script = agent.run(&["plan", "-o", "nft"]).success();
            assert_eq!(end.ruleset(), "", "`plan` touched the kernel");

            let loaded = Netns::new("loaded");
            loaded.nft(&script);
            agent.once().success();
            assert!(end.twinat_table().contains("hook"));
            // `plan` does not look at the host, so it lacks the rule that hands canaries to one of the host's addresses.
            let installed = end.twinat_table();
            let installed: Vec<_> = installed.lines().filter(|rule| !is_canary_delivery(rule)).collect();
            let printed = loaded.twinat_table();
            assert_eq!(installed, Vec::from_iter(printed.lines()), "{side:?} with {settings:?} and {networks:?}");
        }
    }
}

#[test]
fn once_leaves_working_rules_behind() {
    let lab = Lab::builder().build();
    assert_eq!(lab.seed().proxy().who("10.100.23.42"), "seed-end");
    for end in [lab.seed(), lab.shoot()] {
        assert_eq!(end.agent().once().success(), "", "logs belong on stderr");
    }
    lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
}

#[test]
fn wait_needs_no_capability_and_ends_only_with_the_rules_in_force() {
    let line =
        |flags: &str| format!("setpriv --inh-caps=-all --bounding-set=-all {} wait {flags}", twinat_binary().display());
    for end in [Side::Seed, Side::Shoot].map(|side| Bare::new(side, &Networks::overlapping())) {
        let waiting = end.spawn(&line(""));
        end.try_run(&line("--timeout=1s")).assert_fails(1, &["not in force after 1s"]);
        assert_eq!(waiting.exit_status(), None);
        end.agent().once().success();
        assert!(waiting.wait().success());
        end.twinat(["cleanup"]).success();
        end.try_run(&line("--timeout=1s")).assert_fails(1, &["not in force"]);
    }
}

#[test]
fn once_leaves_no_refusal_that_nothing_would_lift() {
    let seed = Bare::seed();
    seed.agent().once().success();
    let fresh = seed.twinat_table();
    seed.nft("add element inet twinat mismatched { 242.0.0.0/24 }");
    seed.agent().once().success();
    assert_eq!(seed.twinat_table(), fresh);
}

#[test]
fn nft_lists_the_table_of_a_running_agent_as_text_and_as_json() {
    for (end, real, alias) in [(Bare::seed(), "10.96.0.0", "243.0.0.0"), (Bare::shoot(), "10.250.8.0", "242.0.0.0")] {
        let _agent = end.agent().start();
        let text = end.try_run("nft list ruleset");
        assert!(text.succeeded() && text.stderr.is_empty(), "{text:?}");
        assert!(text.stdout.contains(real) && text.stdout.contains(alias), "{}", text.stdout);
        let json = end.run("nft --json list ruleset");
        serde_json::from_str::<serde_json::Value>(&json).unwrap();
        assert!(json.contains(real) && json.contains(alias), "{json}");
        let guard = if kernel_can_lock_tables() { None } else { Some("table inet twinat-guard") };
        let tables = end.run("nft list tables");
        let mut tables: Vec<_> = tables.lines().collect();
        tables.sort_unstable();
        assert_eq!(tables, ["table inet twinat"].into_iter().chain(guard).collect::<Vec<_>>());
    }
}

#[test]
fn overlap_is_found_in_all_nine_pairs() {
    let netns = Netns::new("planner");
    let (seeds, shoots) =
        (["seed-pods", "seed-services", "seed-nodes"], ["shoot-pods", "shoot-services", "shoot-nodes"]);
    let apart = seeds.iter().chain(&shoots).zip(1..);
    let apart = apart.fold(Settings::default(), |all, (class, octet)| all.set(class, format!("10.{octet}.0.0/16")));
    for (seed, shoot) in seeds.into_iter().flat_map(|seed| shoots.map(|shoot| (seed, shoot))) {
        for (range, overlaps) in
            [("10.64.0.0/16", true), ("10.64.255.0/24", true), ("10.64.0.0/10", true), ("10.65.0.0/16", false)]
        {
            let settings = apart.clone().set("topology", "ha").set(seed, "10.64.0.0/16").set(shoot, range);
            let plan = AgentBuilder::new(&netns, settings).plan();
            assert_eq!(plan["translate"], overlaps, "{seed} against {shoot} {range}");
            assert_eq!(plan["overlaps"][0]["seed"]["class"].as_str(), overlaps.then_some(seed));
            assert_eq!(plan["overlaps"][0]["shoot"]["class"].as_str(), overlaps.then_some(shoot));
        }
    }
}

#[test]
fn cleanup_restores_the_starting_state_and_is_safe_to_repeat() {
    for side in [Side::Seed, Side::Shoot] {
        let end = Bare::new(side, &Networks::overlapping().dual_stack());
        let _tun = end.tun();
        end.enable_conntrack();
        end.ip("route add 244.0.0.0/16 dev tun0\nroute add unreachable 241.0.0.0/8 metric 9\nroute add 192.0.2.0/24 dev eth0");
        let state = || (end.ruleset(), end.routes(), end.run("ip rule"), end.sysctl("net.ipv4.ip_forward"));
        let before = state();
        end.twinat(["cleanup"]).success();
        assert_eq!(state(), before);

        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            end.agent().start().stop(signal);
            assert!(!end.twinat_table().is_empty() && !end.twinat_routes().is_empty(), "stopping removed something");
            for _ in 0..2 {
                end.twinat(["cleanup"]).success();
                assert_eq!(state(), before);
            }
        }
    }
}

#[test]
fn bad_settings_leave_the_kernel_untouched() {
    let seed = Bare::seed();
    let generation = seed.nft_generation();
    let bad = seed.agent().set("shoot-nodes", "10.250.0.0/33").set("shoot-services", "244.0.0.0/16");
    bad.once().assert_fails(2, &["shoot-nodes", "10.250.0.0/33", "shoot-services", "244.0.0.0/16"]);
    assert_eq!((seed.nft_generation(), seed.twinat_state()), (generation, String::new()));
}

#[test]
fn a_missing_capability_is_named() {
    let seed = Bare::seed();
    let powerless = seed.agent().through("setpriv --bounding-set -net_admin");
    powerless.once().assert_fails(1, &["CAP_NET_ADMIN"]);
    powerless.run(&["run"]).assert_fails(1, &["CAP_NET_ADMIN"]);
    powerless.clone().change(|_| Settings::default()).run(&["cleanup"]).assert_fails(1, &["CAP_NET_ADMIN"]);
    assert_eq!(seed.twinat_state(), "");
    powerless.run(&["plan"]).success();
}

#[test]
fn net_admin_is_the_only_capability_needed() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents_with(|agent| agent.through("setpriv --bounding-set -all,+net_admin"));
    lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
}

#[test]
fn a_busy_port_is_named_and_nothing_is_applied() {
    let seed = Bare::seed();
    let _squatter = seed.enter(|| TcpListener::bind("127.0.0.1:9470")).unwrap();
    seed.agent().run(&["run"]).assert_fails(1, &["127.0.0.1:9470", "--listen"]);
    assert_eq!(seed.twinat_state(), "");
    seed.agent().listen(socket_address("127.0.0.1", 9480)).start();
}

#[test]
fn forwarding_off_keeps_the_shoot_end_unready_and_is_named() {
    for sysctl in ["net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"] {
        let shoot = Bare::new(Side::Shoot, &Networks::overlapping().dual_stack());
        shoot.set_sysctl(sysctl, "0");
        shoot.agent().once().assert_fails(1, &[sysctl]);

        let agent = shoot.agent().spawn();
        agent.wait_for_log(sysctl);
        wait_until("/readyz to name it", || agent.get("/readyz").is_ok_and(|reply| reply.body.contains(sysctl)));
        assert_eq!(agent.get("/readyz").unwrap().status, 503);
        assert_eq!(agent.get("/healthz").unwrap().status, 200);
        assert_eq!(agent.metrics().get("ready", &[]), Some(0.0));
        assert_eq!(shoot.sysctl(sysctl), "0");

        shoot.set_sysctl(sysctl, "1");
        agent.wait_ready();
    }
}

#[test]
fn set_sysctls_switches_forwarding_on() {
    let lab = Lab::builder().networks(Networks::overlapping().dual_stack()).build();
    lab.shoot().set_forwarding(false);
    lab.seed().set_forwarding(false);
    let _seed = lab.seed().agent().start();
    let _shoot = lab.shoot().agent().arg("--set-sysctls").start();
    lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
    lab.seed().proxy().assert_reaches_shoot("2001:db8:1::77");
    assert_eq!(lab.seed().sysctl("net.ipv4.ip_forward"), "0");
}

#[test]
fn set_sysctls_lets_a_seed_end_forward_for_its_network() {
    let lab = Lab::builder().build();
    let (pod, _) = lab.add_seed_pod();
    lab.seed().set_forwarding(false);
    let agents = lab.start_agents();
    pod.client().assert_unreachable("244.0.0.9");

    agents.seeds[0].stop(Signal::SIGTERM);
    let _seed = lab.seed().agent().arg("--set-sysctls").start();
    assert_eq!(lab.seed().sysctl("net.ipv4.ip_forward"), "1");
    assert_eq!(pod.client().who("244.0.0.9"), "shoot");
    assert_eq!(lab.seed().sysctl("net.ipv6.conf.all.forwarding"), "0", "no IPv6 range crosses");
}

#[test]
fn json_logs_are_one_object_a_line() {
    let seed = Bare::seed();
    let agent = seed.agent().arg("--log-format").arg("json").start();
    assert!(agent.stop(Signal::SIGTERM).success());
    assert!(!agent.log().is_empty());
    for line in agent.log().lines() {
        assert!(
            serde_json::from_str::<serde_json::Value>(line).is_ok_and(|entry| entry["level"].is_string()),
            "{line}"
        );
    }
}

#[test]
fn once_removes_a_learned_route_whose_address_has_become_the_shoots_own() {
    let shoot = Bare::new(Side::Shoot, &Networks::disjoint());
    let _tun = shoot.tun();
    let ha = |networks: &Networks| {
        shoot.agent().change(|settings| settings.networks(networks)).set("topology", "ha").set("tunnel", "tun0")
    };
    let seed_pod = Networks::disjoint().seed_mappings()[0].real.hosts().nth(77).unwrap();
    shoot.ip(&format!("route add {seed_pod} dev tun0 proto 241 metric 241"));
    let is_routed = || shoot.twinat_routes().iter().any(|route| route.starts_with(&format!("{seed_pod} ")));

    ha(&Networks::disjoint()).once().success();
    assert!(is_routed());
    ha(&Networks::overlapping()).once().success();
    assert!(!is_routed());
}
