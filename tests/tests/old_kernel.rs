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
fn the_table_is_repaired_instead_of_locked_and_outlives_its_agent() {
    assert!(!kernel_can_lock_tables(), "this is not the old kernel");
    let seed = Bare::seed();
    seed.agent().set("lock-table", "require").run(&["run"]).assert_fails(1, &["persist", "--lock-table auto"]);
    assert_eq!(seed.twinat_state(), "");

    let agent = seed.agent().start();
    let healthy = seed.twinat_state();
    seed.nft("flush ruleset");
    wait_until("the repair", || seed.twinat_state() == healthy);
    agent.stop(Signal::SIGKILL);
    assert_eq!(seed.twinat_state(), healthy);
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
