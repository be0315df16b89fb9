//! Restarts cost no connection, no counter and no write.

use twinat_lab::*;

#[test]
fn fifty_kills_under_an_open_connection_change_nothing() {
    let lab = Lab::builder().networks(Networks::overlapping().dual_stack()).build();
    let mut agents = lab.start_agents();
    let (ends, proxy) = ([lab.seed(), lab.shoot()], lab.seed().proxy());
    let fresh = ends.map(|end| end.twinat_state());
    let open = Pulse::start(proxy.connect("10.100.23.42").unwrap());
    let load = Load::tcp(proxy, "10.250.9.1");

    for _ in 0..50 {
        for agent in [&mut agents.seeds[0], &mut agents.shoots[0]] {
            agent.restart(Signal::SIGKILL);
            assert_eq!(agent.metrics().count("conntrack_deleted_total", &[]), 0);
        }
        open.assert_alive();
    }
    load.finish().assert_all_reached("shoot");
    assert_eq!(ends.map(|end| end.twinat_state()), fresh);
}

#[test]
fn a_restart_that_needs_a_new_hook_succeeds_at_once_and_keeps_the_counters() {
    let seed = Bare::seed();
    let _tun = seed.tun();
    let first = seed.agent().start();
    seed.proxy().udp("10.96.0.1", 9).unwrap().send(b"counted").unwrap();
    drop(first);
    let metrics = seed.agent().set("mss", 1200).start().metrics();
    assert!(seed.twinat_table().contains("hook input"));
    assert_eq!(metrics.count("reconciles_total", &[("result", "failure")]), 0);
    assert_eq!(metrics.count("connections_total", &[]), 1);
}

#[test]
fn a_kill_during_the_start_leaves_all_or_nothing() {
    let seed = Bare::seed();
    let _tun = seed.tun();
    let start = std::time::Instant::now();
    let agent = seed.agent().set("lock-table", "off");
    agent.once().success();
    let (span, table, state) = (start.elapsed(), seed.twinat_table(), seed.twinat_state());

    for step in 0..20 {
        seed.twinat(["cleanup"]).success();
        let doomed = agent.clone().spawn();
        std::thread::sleep(span * step / 20);
        doomed.stop(Signal::SIGKILL);
        assert!(["", &table].contains(&seed.twinat_table().as_str()), "half a table:\n{}", seed.twinat_table());
        agent.once().success();
        assert_eq!(seed.twinat_state(), state);
    }
}

#[test]
fn an_agent_that_finds_the_state_right_writes_nothing() {
    for mode in ["off", "auto"] {
        let lab = Lab::builder().networks(Networks::overlapping().dual_stack()).build();
        let mut agents = lab.start_agents_with(|agent| agent.set("lock-table", mode));
        (0..3).for_each(|_| lab.seed().proxy().assert_reaches_shoot("10.96.0.1"));

        for (end, agent) in [(lab.seed(), &mut agents.seeds[0]), (lab.shoot(), &mut agents.shoots[0])] {
            let routes = end.spawn("ip monitor route");
            let mut marks = 0..;
            let mut wait_for_the_monitor = || {
                wait_until("the route monitor", || {
                    let mark = format!("blackhole 192.0.2.1 metric {}", marks.next().unwrap() + 1);
                    end.ip(&format!("route add {mark}\nroute delete {mark}"));
                    std::thread::sleep(brief() / 10);
                    routes.log().contains(&mark)
                });
            };
            wait_for_the_monitor();
            let handles = || end.twinat_objects("rule").iter().map(|rule| rule["handle"].clone()).collect::<Vec<_>>();
            for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGKILL] {
                let (generation, before) = (end.nft_generation(), handles());
                assert_eq!(agent.stop(signal).success(), signal != Signal::SIGKILL);
                agent.restart(signal);
                // Taking the lock again is a transaction, though it changes no rule.
                let adoption = u32::from(mode == "auto");
                assert!(end.nft_generation() <= generation + adoption, "{mode}, after {signal}");
                assert_eq!(handles(), before);
                assert_eq!(agent.metrics().count("connections_total", &[("class", "shoot-services")]), 3);
                assert_eq!(agent.metrics().count("drift_repairs_total", &[]), 0);
            }
            wait_for_the_monitor();
            assert!(!routes.log().contains("proto 241"), "{}", routes.log());
        }
    }
}
