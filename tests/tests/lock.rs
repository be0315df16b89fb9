//! The locked table, and one agent per namespace.

use twinat_lab::*;

/// What is right depends on the kernel, and each kind of kernel has its own assertions.
#[test]
fn a_hundred_flushes_under_load_do_no_harm_where_the_kernel_can_lock() {
    let lab = Lab::builder().build();
    let agents = lab.start_agents();
    let locked = agents.seeds[0].metrics().get("table_locked", &[]);
    if !kernel_can_lock_tables() {
        assert_eq!(locked, Some(0.0));
        drop(agents);
        lab.seed().proxy().assert_reaches_shoot("10.100.9.9");
        return lab.seed().agent().set("lock-table", "require").once().assert_fails(1, &["persist"]);
    }
    assert_eq!(locked, Some(1.0));

    let proxy = lab.seed().proxy();
    let open = Pulse::start(proxy.connect("10.100.23.42").unwrap());
    let loads = [Load::tcp(proxy.clone(), "10.100.9.9"), Load::udp(proxy, "10.250.9.1")];
    for _ in 0..100 {
        for end in [lab.seed(), lab.shoot()] {
            end.nft("add table ip bystander");
            end.nft("flush ruleset");
        }
        loads.iter().for_each(Load::wait_for_progress);
    }
    open.assert_alive();
    loads.into_iter().for_each(|load| load.finish().assert_all_reached("shoot"));
    assert_eq!(lab.decoy().visits(), []);
    assert_eq!(lab.seed().run("nft list tables"), "table inet twinat\n");
    assert_eq!(agents.seeds[0].metrics().count("drift_repairs_total", &[]), 0);
}

#[test]
fn an_unlocked_flush_delivers_to_the_decoy_until_it_is_repaired() {
    let lab = Lab::builder().build();
    let agents = lab.start_agents_with(|agent| agent.set("lock-table", "off"));
    assert_eq!(agents.seeds[0].metrics().get("table_locked", &[]), Some(0.0));
    agents.seeds[0].signal(Signal::SIGSTOP);
    lab.seed().nft("flush ruleset");
    assert_eq!(lab.seed().proxy().who("10.100.9.9"), "decoy");
    agents.seeds[0].signal(Signal::SIGCONT);
    lab.seed().proxy().wait_for_host("10.100.9.9", "shoot");
}

#[test]
fn a_restarted_agent_adopts_the_table_in_any_lock_mode() {
    let (seed, can_lock) = (Bare::seed(), kernel_can_lock_tables());
    let tun = seed.tun();
    for mode in ["auto", "auto", "off", if can_lock { "require" } else { "auto" }] {
        let agent = seed.agent().set("lock-table", mode).start();
        let locked = can_lock && mode != "off";
        assert_eq!(agent.metrics().count("table_locked", &[]), u64::from(locked), "{mode}");
        assert_eq!(seed.try_nft("add chain inet twinat intruder").succeeded(), !locked, "{mode}");

        agent.stop(Signal::SIGKILL);
        seed.proxy().udp("10.100.9.9", 9).unwrap().send(b"orphaned").unwrap();
        assert_eq!(tun.expect(|packet| packet.carries("orphaned")).destination, ip("244.0.9.9"));
    }
}

#[test]
fn a_second_agent_or_cleanup_is_refused_while_an_agent_runs() {
    for mode in ["auto", "off"] {
        let seed = Bare::seed();
        let first = seed.agent().set("lock-table", mode).start();
        let before = seed.twinat_state();

        let second = seed.agent().set("lock-table", mode).set("shoot-nodes", "10.7.0.0/16");
        second.run(&["run"]).assert_fails(1, &["agent", "running"]);
        second.once().assert_fails(1, &["agent", "running"]);
        second.listen(socket_address("127.0.0.1", 9480)).run(&["run"]).assert_fails(1, &["agent", "running"]);
        seed.twinat(["cleanup"]).assert_fails(1, &["agent", "running"]);
        assert_eq!(seed.twinat_state(), before);
        assert!(first.is_ready());

        Bare::seed().agent().start();
        drop(first);
        seed.twinat(["cleanup"]).success();
    }
}
