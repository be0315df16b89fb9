//! Restarts, damage to the rules, and removal.

use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::*;

#[test]
fn restarts_keep_the_rules_and_every_connection_and_cleanup_removes_all() {
    let lab = customers(Vpn::OpenVpn).build();
    let noc = &lab["noc"];
    let untouched = ["noc", "acme"].map(|name| (name, lab[name].ruleset(), lab[name].routes()));
    let mut agents = lab.start_agents();
    let both_ways = |customer| [connect(noc, customer), connect(customer, noc)];
    let idle: Vec<_> = lab.gateways()[1..].iter().flat_map(both_ways).collect();
    let busy: Vec<_> = lab.gateways()[1..].iter().flat_map(both_ways).map(Pulse::start).collect();
    let load = Load::tcp(noc.host(50).client(), "10.201.1.20");

    for name in ["noc", "acme"] {
        let (agent, state) = (agents.get_mut(name).unwrap(), lab[name].twinat_state());
        for signal in [Signal::SIGKILL, Signal::SIGTERM] {
            agent.stop(signal);
            busy.iter().for_each(Pulse::assert_alive);
            agent.restart(signal);
            busy.iter().for_each(Pulse::assert_alive);
            assert_eq!(lab[name].twinat_state(), state);
            assert_eq!(agent.metrics().count("conntrack_deleted_total", &[]), 0);
        }
    }
    idle.iter().for_each(Connection::assert_alive);
    load.finish().assert_all_reached("acme-20");
    lab.assert_no_leaks();

    drop((agents, busy));
    for (name, ruleset, routes) in untouched {
        lab[name].twinat(["cleanup"]).success();
        assert_eq!((lab[name].ruleset(), lab[name].routes()), (ruleset, routes));
    }
    assert!(!noc.host(50).client().impatient().ask("10.201.1.20").is_ok_and(|greeting| greeting.host == "acme-20"));
}

#[test]
fn a_flush_opens_nothing_with_the_lock_or_the_guard_and_does_without_them() {
    for mode in ["auto", "guard", "off"] {
        let lab = customers(Vpn::WireGuard).allow("- {from: noc, to: '*'}").build_without_tunnels();
        let noc = &lab["noc"];
        let [shared, dune] = ["wg0", "wg-dune"].map(|name| Tun::new(noc, name));
        let agent = noc.agent().set("lock-table", mode).start();
        let healthy = noc.twinat_state();
        let mut capture = noc.capture();

        agent.signal(Signal::SIGSTOP);
        noc.nft("flush ruleset");
        let datagram = |from, to, text| packet::udp(socket_address(from, 5000), socket_address(to, 9), text);
        shared.send(&datagram("10.201.1.50", "192.168.1.20", b"to the hub"));
        shared.send(&datagram("10.201.1.50", "10.204.1.20", b"in transit"));
        shared.send(&datagram("10.201.1.50", "10.200.1.20", b"to the decoy"));
        dune.send(&datagram("192.168.1.77", "10.202.1.20", b"from a peer"));
        noc.host(50).inject_to("eth0", noc.mac("lan0"), &datagram("192.168.1.50", "10.201.1.20", b"untranslated"));
        let mut passed = Vec::new();
        let mut harms = || {
            passed.extend(capture.take().into_iter().filter(|packet| packet.outgoing && packet.ports().is_some()));
            let texts = ["to the hub", "in transit", "from a peer", "untranslated"].into_iter();
            let is_harm = |packet: &Captured, text| packet.carries(text) && packet.source != noc.alias(50);
            texts.filter(|text| passed.iter().any(|packet| is_harm(packet, text))).count()
        };
        match mode {
            "off" => wait_until("every kind of harm", || harms() == 4),
            _ => holds_for(&format!("no harm with {mode}"), brief(), || harms() == 0),
        }
        // The routes alone keep aliases from the default route.
        lab.assert_no_leaks();

        agent.signal(Signal::SIGCONT);
        wait_until("the repair", || noc.twinat_state() == healthy);
    }
}

#[test]
fn flushes_under_load_break_no_connection_with_the_lock_or_the_guard() {
    for mode in ["auto", "guard"] {
        let lab = customers(Vpn::WireGuard).flag("lock-table", mode).build();
        let agents = lab.start_agents();
        let noc = &lab["noc"];
        let pulses =
            ["acme", "dune"].map(|name| [connect(noc, &lab[name]), connect(&lab[name], noc)].map(Pulse::start));
        for name in ["noc", "acme"] {
            let healthy = lab[name].twinat_state();
            agents[name].signal(Signal::SIGSTOP);
            lab[name].nft("flush ruleset");
            holds_for("the connections", brief() / 2, || {
                pulses.iter().flatten().all(|pulse| pulse.report().broken.is_none())
            });
            agents[name].signal(Signal::SIGCONT);
            wait_until("the repair", || lab[name].twinat_state() == healthy);
            pulses.iter().flatten().for_each(Pulse::assert_alive);
        }
        lab.assert_no_leaks();
    }
}

#[test]
fn damage_at_the_hub_is_repaired_under_load() {
    let lab = customers(Vpn::OpenVpn).flag("lock-table", "off").build();
    let agents = lab.start_agents();
    let (noc, agent) = (&lab["noc"], &agents["noc"]);
    let healthy = noc.twinat_state();
    let _load = Load::tcp(noc.host(50).client().impatient(), "10.201.1.20");

    // The first six harm the whole table. Of the hundreds that harm one object, every seventh keeps the test short.
    let damages = Damage::all(noc);
    assert!(damages.len() > 100, "{damages:?}");
    for damage in damages[..6].iter().chain(damages[6..].iter().rev().step_by(7)) {
        let repairs = agent.metrics().count("drift_repairs_total", &[]);
        damage.inflict(noc).success();
        wait_until(&format!("the repair of {damage:?}"), || {
            agent.metrics().count("drift_repairs_total", &[]) > repairs && noc.twinat_state() == healthy
        });
    }
    for customer in &lab.gateways()[1..] {
        connect(noc, customer);
        connect(customer, noc);
    }
}

#[test]
fn it_starts_over_a_table_of_the_other_profile_and_then_writes_nothing_unasked() {
    let lab = offices(Vpn::WireGuard).flag("lock-table", "off").flag("resync-interval", "1s").build();
    let east = &lab["east"];
    east.agent().once().success();
    let fresh = east.twinat_state();
    east.twinat(["cleanup"]).success();
    let shoot_end = Settings::default().set("side", "shoot").networks(&Networks::default());
    AgentBuilder::new(east, shoot_end).once().success();
    assert_ne!(east.twinat_state(), fresh);

    let agents = lab.start_agents();
    assert_eq!(east.twinat_state(), fresh);
    let open = Pulse::start(connect(east, &lab["west"]));
    east.nft("add table ip twinat; add set ip twinat busy { type inet_service; }");
    let generation = east.nft_generation();
    (1..=100).for_each(|port| drop(east.nft(&format!("add element ip twinat busy {{ {port} }}"))));
    let resync = [("trigger", "resync")];
    agents["east"].wait_for_count(
        "reconciles_total",
        &resync,
        agents["east"].metrics().count("reconciles_total", &resync) + 2,
    );
    assert_eq!(east.nft_generation(), generation + 100);
    open.assert_alive();
}
