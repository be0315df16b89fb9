//! What only Debian 12's kernel can show. `make test-kernel` runs this, and `make test` does not.

use twinat_lab::*;

const SEED_BOND: &str = "fd8f:6d53:b97a:1::a:1";
const SHOOT_BOND: &str = "fd8f:6d53:b97a:1::b:0";

/// scripts/test-in-kernel runs this alone, while the module nft_masq cannot be loaded.
#[test]
fn a_missing_module_is_named_and_nothing_is_applied() {
    let shoot = Bare::shoot();
    shoot.agent().run(&["run"]).assert_fails(1, &["nft_masq", "CONFIG_NFT_MASQ"]);
    assert_eq!(shoot.twinat_state(), "");
    // The seed end does not masquerade.
    Bare::seed().agent().once().success();
}

#[test]
fn the_table_is_guarded_instead_of_locked_and_outlives_its_agent() {
    assert!(!kernel_can_lock_tables(), "this is not the old kernel");
    let seed = Bare::seed();
    seed.agent().set("lock-table", "require").run(&["run"]).assert_fails(1, &["persist", "--lock-table"]);
    assert_eq!(seed.twinat_state(), "");

    let agent = seed.agent().start();
    assert_eq!(agent.status()["lock"]["protection"], "guard");
    assert_eq!(agent.metrics().set_labels("table_protection", "kind"), ["guard"]);
    let status = seed.twinat(["status"]).stdout;
    assert!(status.contains("guard"), "{status}");

    let healthy = seed.twinat_state();
    seed.nft("flush ruleset");
    wait_until("the repair", || seed.twinat_state() == healthy);
    agent.stop(Signal::SIGKILL);
    assert_eq!(seed.twinat_state(), healthy);
    wait_until("the guard table to go with its agent", || seed.run("nft list tables") == "table inet twinat\n");
}

#[test]
fn the_slow_path_carries_what_the_fast_path_cannot() {
    let lab = Lab::builder().build();
    lab.shoot().agent().set("fast-path", "require").run(&["run"]).assert_fails(1, &["Linux 6.6", "--fast-path auto"]);
    assert_eq!(lab.shoot().twinat_state(), "");
    lab.seed().client().assert_unreachable("242.0.1.1");

    let agents = lab.start_agents();
    lab.seed().proxy().connect("10.250.9.1").unwrap().echo(1 << 20).unwrap();
    assert_eq!(agents.shoots[0].metrics().get("fast_path", &[]), Some(0.0));
    let status = lab.shoot().twinat(["status"]).stdout;
    assert!(status.contains("off: it takes Linux 6.6, and this is 6.1"), "{status}");
}

#[test]
fn flushes_under_load_let_nothing_stray_and_break_no_connection() {
    let lab = Lab::builder().build();
    let agents = lab.start_agents();
    let (proxy, intruder) = (lab.seed().proxy(), lab.shoot().client());
    let seed_address = lab.tunnel_address(Side::Seed, 0, 0);
    let open = Pulse::start(proxy.connect("10.100.9.9").unwrap());
    let loads = [
        Load::tcp(proxy.clone().impatient(), "10.100.9.9"),
        Load::udp(proxy.clone().impatient(), "10.250.9.1"),
        Load::udp(intruder.clone().timeout(brief() / 20), seed_address),
    ];
    let mut at_decoy = lab.decoy().capture();
    for (end, agent) in [(lab.seed(), &agents.seeds[0]), (lab.shoot(), &agents.shoots[0])] {
        let healthy = end.twinat_state();
        // A frozen agent repairs nothing, so in the first round the guard table stands alone.
        for frozen in [true, false, false, false, false] {
            if frozen {
                agent.signal(Signal::SIGSTOP);
            }
            end.nft("flush ruleset");
            loads.iter().for_each(Load::wait_for_progress);
            loads.iter().for_each(Load::wait_for_progress);
            open.assert_alive();
            agent.signal(Signal::SIGCONT);
            wait_until("the repair", || end.twinat_state() == healthy);
        }
    }
    let [tcp, udp, intrusions] = loads.map(Load::finish);
    assert!([&tcp, &udp].iter().all(|tally| tally.answers.keys().eq(["shoot"])), "{tcp:?} {udp:?}");
    assert!(intrusions.answers.is_empty(), "{intrusions:?}");
    let strays: Vec<_> = at_decoy.take().into_iter().filter(|packet| packet.ports().is_some()).collect();
    assert_eq!(strays, []);
    assert_eq!(lab.seed().visits(), []);

    // The guard table goes with its agent, and then the same flush opens both ways.
    agents.seeds[0].stop(Signal::SIGKILL);
    wait_until("a flush to remove every table", || {
        lab.seed().nft("flush ruleset");
        lab.seed().ruleset().is_empty()
    });
    assert_eq!(proxy.who("10.100.9.9"), "decoy");
    assert_eq!(intruder.ask_udp(seed_address, b"in").unwrap().host, "seed-end");
}

/// The tests in repair.rs that damage every object under load take too long on an emulated processor.
#[test]
fn one_of_each_kind_of_damage_is_repaired() {
    let seed = Bare::seed();
    let _tun = seed.tun();
    let agent = seed.agent().start();
    let healthy = seed.twinat_state();
    let scripts = [
        "delete element inet twinat shoot_aliases { 10.96.0.0/20 }",
        "add element inet twinat shoot_ranges { 203.0.113.7 }",
        "insert rule inet twinat from_tunnel accept",
        "flush chain inet twinat proxy_dnat",
        "flush chain inet twinat nat_output; delete chain inet twinat nat_output",
        "add table inet twinat { flags dormant; }",
    ];
    let route = Damage::DeleteRoute(seed.twinat_routes().remove(0));
    for damage in scripts.map(|script| Damage::Nft(script.into())).into_iter().chain([route]) {
        let repairs = agent.metrics().count("drift_repairs_total", &[]);
        damage.inflict(&seed).success();
        agent.wait_for_count("drift_repairs_total", &[], repairs + 1);
        assert_eq!(seed.twinat_state(), healthy, "{damage:?}");
    }
}

#[test]
fn traffic_crosses_gardeners_bond_and_ip6tnl_devices() {
    for (networks, nodes, seed_address) in [
        (Networks::overlapping(), "242.0.0.0/22", "241.100.23.42"),
        (Networks::disjoint(), "10.250.8.0/22", "10.100.23.42"),
    ] {
        let lab = Lab::builder().ha().networks(networks.clone()).build();
        let (seed, shoot) = (lab.seed(), lab.shoot());
        stack_devices(seed, SEED_BOND, SHOOT_BOND, "bond0-ip6tnl0", nodes);
        stack_devices(shoot, SHOOT_BOND, SEED_BOND, "bond0ip6tnl0a01", seed_address);
        wait_until("the bond to carry packets", || shoot.client().impatient().ping(SEED_BOND).is_ok());
        assert!(!seed.proxy().impatient().ask("10.250.9.1").is_ok_and(|greeting| greeting.host == "shoot"));

        let agents = [seed, shoot].map(|end| end.agent().vpn2_environment(end.side(), &networks, true).start());
        let mut capture = shoot.capture();
        let connection = seed.proxy().connect("10.250.9.1").unwrap();
        assert_eq!(connection.greeting, Greeting::new("shoot", "10.250.9.1", shoot.address()));
        let syn = capture.take_on("bond0ip6tnl0a01").into_iter().find(|packet| packet.tcp().is_some()).unwrap();
        assert!(syn.source == ip(seed_address) && net(nodes).contains(&syn.destination), "{syn:?}");
        connection.echo(1_000_000).unwrap();
        assert_eq!(seed.proxy().ask_udp("10.250.9.1", &[1; 8192]).unwrap().host, "shoot");
        agents.iter().for_each(|agent| agent.wait_for_peer("agree"));

        // The wrapper gets in, and what it holds does not.
        shoot.client().assert_unreachable(seed_address);
        shoot.client().assert_unreachable(SEED_BOND);
        assert!(agents[0].metrics().count("dropped_packets_total", &[("reason", "from-tunnel")]) >= 2);

        lab.set_server_cut_off(0, true);
        [seed, shoot].iter().for_each(|end| drop(end.ip("link set bond0 type bond active_slave tap1")));
        connection.echo(100_000).unwrap();
    }
}

/// The bond does not claim a frame for a link-local Ethernet address on an inactive slave. So the packet in it arrives
/// on `tap1`, and not on `bond0`.
#[test]
fn link_local_frames_on_the_bonds_inactive_slave_are_dropped() {
    const LLDP_GROUP: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 0x0e];
    let lab = Lab::builder().ha().build();
    let (seed, shoot) = (lab.seed(), lab.shoot());
    stack_devices(seed, SEED_BOND, SHOOT_BOND, "bond0-ip6tnl0", "242.0.0.0/22");
    stack_devices(shoot, SHOOT_BOND, SEED_BOND, "bond0ip6tnl0a01", "241.100.23.42");
    let pairs = [(ip("242.0.0.9"), seed.address()), (ip(SHOOT_BOND), ip(SEED_BOND))];
    let served_sources = |port| {
        let (mut capture, earlier) = (seed.capture(), seed.visits().len());
        for (from, to) in pairs {
            let datagram = packet::udp((from, port).into(), (to, ECHO_PORT).into(), b"intruder");
            wait_until("the frame to arrive on the inactive slave", || {
                shoot.inject_to("tap1", LLDP_GROUP, &datagram);
                capture.take_on("tap1").iter().any(|packet| packet.bytes == datagram)
            });
        }
        // The host serves datagrams in order, so it has served all that got in before it answers this one.
        seed.client().ask_udp("127.0.0.1", b"last").unwrap();
        let visits = seed.visits().split_off(earlier);
        pairs.map(|(from, _)| from).into_iter().filter(|from| visits.iter().any(|visit| visit.peer == *from)).collect()
    };

    let agent = seed.agent().vpn2_environment(Side::Seed, lab.networks(), true).start();
    let with_agent: Vec<_> = served_sources(4000);
    drop(agent);
    seed.twinat(["cleanup"]).success();
    assert_eq!(served_sources(4001), pairs.map(|(from, _)| from), "without the rules, both get in");
    assert!(with_agent.is_empty(), "datagrams from {with_agent:?} got past the rules");
}

/// Both taps in a bond, an IP-in-IPv6 tunnel on top, and the route that vpn2's controllers would add.
fn stack_devices(end: &End, own: &str, other: &str, tunnel: &str, routed: &str) {
    end.ip("link add bond0 type bond mode active-backup miimon 100");
    for tap in ["tap0", "tap1"] {
        end.ip(&format!("address flush dev {tap}\nlink set {tap} down\nlink set {tap} master bond0"));
    }
    end.ip(&format!(
        "link set bond0 up\nlink set bond0 type bond active_slave tap0\naddress add {own}/104 dev bond0 nodad\n\
         link add {tunnel} type ip6tnl mode any local {own} remote {other}\nlink set {tunnel} up\n\
         route add {routed} dev {tunnel}"
    ));
}
