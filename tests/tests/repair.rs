//! Damage to an unlocked table or to the routes is found and undone.

use std::io::Write;
use std::process::Stdio;
use std::thread;

use twinat_lab::*;

#[test]
fn each_kind_of_damage_at_the_seed_end_is_repaired_under_load() {
    // The seed end has by far the most rules, so two labs share them.
    thread::scope(|scope| {
        scope.spawn(|| assert_damage_is_repaired(Side::Seed, |index| index % 2 == 0));
        assert_damage_is_repaired(Side::Seed, |index| index % 2 == 1);
    });
}

#[test]
fn each_kind_of_damage_at_the_shoot_end_is_repaired_under_load() {
    assert_damage_is_repaired(Side::Shoot, |_| true);
}

#[test]
fn a_repair_is_one_transaction_and_is_logged() {
    let seed = Bare::seed();
    let agent = seed.agent().set("lock-table", "off").start();
    let (healthy, generation, log) = (seed.twinat_state(), seed.nft_generation(), agent.log());
    let chains = seed.twinat_names("chain").into_iter().map(|chain| format!("flush chain inet twinat {chain}\n"));
    let maps = seed.twinat_names("map").into_iter().map(|map| format!("flush map inet twinat {map}\n"));
    seed.nft(&chains.chain(maps).collect::<String>());

    wait_until("the repair", || seed.twinat_state() == healthy);
    holds_for("one transaction for the damage and one for the repair", brief(), || {
        seed.nft_generation() == generation + 2
    });
    assert!(agent.log()[log.len()..].contains("repair"), "{}", agent.log());
}

#[test]
fn routes_return_after_the_tunnel_or_its_address_did() {
    let seed = Bare::new(Side::Seed, &Networks::overlapping().dual_stack());
    let mut tun = seed.tun();
    let _agent = seed.agent().start();
    let healthy = seed.twinat_routes();
    assert!(
        healthy.iter().any(|route| route.contains("dev tun0") && route.contains("src 10.100.23.42")),
        "{healthy:?}"
    );

    seed.ip("link set tun0 down\nlink set tun0 up");
    wait_until("the routes after a flap", || seed.twinat_routes() == healthy);
    for _ in 0..5 {
        // Closing it is not enough while another test's fork holds a copy of the descriptor.
        seed.ip("link delete tun0");
        drop(std::mem::replace(&mut tun, seed.tun()));
    }
    wait_until("the routes on a new device", || seed.twinat_routes() == healthy);

    seed.ip("address add 10.100.77.7/32 dev eth0\naddress delete 10.100.23.42/32 dev eth0");
    let moved: Vec<_> = healthy.iter().map(|route| route.replace("10.100.23.42", "10.100.77.7")).collect();
    wait_until("the routes to prefer the new address", || seed.twinat_routes() == moved);
}

#[test]
fn an_agent_that_cannot_repair_is_unready_and_keeps_trying() {
    let seed = Bare::seed();
    let agent = seed.agent().set("lock-table", "off").start();
    let healthy = seed.twinat_state();

    agent.signal(Signal::SIGSTOP);
    seed.nft("delete table inet twinat");
    let mut squatter = seed.command("nft").arg("-i").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    writeln!(squatter.stdin.as_ref().unwrap(), "add table inet twinat {{ flags owner; }}").unwrap();
    wait_until("another program to own the table", || seed.ruleset().contains("owner"));
    let reconciles = || agent.metrics().count("reconciles_total", &[]);
    agent.signal(Signal::SIGCONT);

    wait_until("the agent to be unready", || agent.get("/readyz").unwrap().status == 503);
    let first = reconciles();
    wait_until("two more attempts", || reconciles() >= first + 2);
    holds_for("backing off, unready but alive", brief(), || {
        reconciles() < first + 30 && !agent.is_ready() && agent.get("/healthz").unwrap().status == 200
    });

    squatter.kill().unwrap();
    squatter.wait().unwrap();
    agent.wait_ready();
    assert_eq!(seed.twinat_state(), healthy);
}

#[test]
fn a_busy_foreign_table_and_the_backstop_cause_no_write() {
    for mode in ["auto", "off"] {
        let seed = Bare::seed();
        let _tun = seed.tun();
        let agent = seed.agent().set("lock-table", mode).set("resync-interval", "1s").start();
        // The same name in another family is another table.
        seed.nft("add table ip twinat; add set ip twinat busy { type inet_service; }");
        let reconciles = |trigger| agent.metrics().count("reconciles_total", &[("trigger", trigger)]);
        agent.wait_for_count("reconciles_total", &[("trigger", "resync")], 2);
        let (generation, woken) = (seed.nft_generation(), reconciles("event"));
        for port in 1..=200 {
            seed.nft(&format!("add element ip twinat busy {{ {port} }}"));
        }
        // The new devices' IPv6 addresses may still be settling.
        assert!(reconciles("event") <= woken + 5, "foreign changes woke the reconciler");

        agent.wait_for_count("reconciles_total", &[("trigger", "resync")], reconciles("resync") + 2);
        assert_eq!(seed.nft_generation(), generation + 200);
        assert_eq!(agent.metrics().count("drift_repairs_total", &[]), 0);
    }
}

#[test]
fn damage_hidden_in_a_flood_of_events_is_still_repaired() {
    let seed = Bare::seed();
    let _tun = seed.tun();
    let agent = seed.agent().set("lock-table", "off").start();
    let healthy = seed.twinat_state();

    // The frozen agent's event sockets overflow, so the kernel drops the news of the damage.
    agent.signal(Signal::SIGSTOP);
    let hosts = || net("172.16.0.0/17").hosts();
    let elements = hosts().map(|host| host.to_string()).collect::<Vec<_>>().join(",");
    seed.nft(&format!("table ip flood {{ set many {{ type ipv4_addr; elements = {{ {elements} }}; }}; }}"));
    seed.ip(&hosts().map(|host| format!("route add blackhole {host} table 7\n")).collect::<String>());
    seed.nft("flush table inet twinat");
    seed.ip("route flush proto 241");
    agent.signal(Signal::SIGCONT);
    wait_until("the repair", || seed.twinat_state() == healthy);
}

#[test]
fn an_older_table_of_another_shape_is_replaced() {
    for side in [Side::Seed, Side::Shoot] {
        let fresh = Bare::new(side, &Networks::default());
        let _agent = fresh.agent().start();

        let end = Bare::new(side, &Networks::default());
        let mut older = String::from("table inet twinat { chain retired { counter; }\n");
        for set in [fresh.twinat_names("set"), fresh.twinat_names("map")].concat() {
            older += &format!("set {set} {{ type inet_service; elements = {{ 1 }}; }}\n");
        }
        for chain in fresh.twinat_names("chain") {
            older += &format!("chain {chain} {{ type filter hook input priority 77; jump retired; }}\n");
        }
        end.nft(&(older + "}"));
        end.ip("route add unreachable 245.0.0.0/8 proto 241 metric 5");

        let _agent = end.agent().start();
        assert_eq!(end.twinat_state(), fresh.twinat_state());
    }
}

/// `is_chosen` gets the index of each act of damage.
fn assert_damage_is_repaired(side: Side, is_chosen: fn(usize) -> bool) {
    let lab = Lab::builder().networks(Networks::overlapping().dual_stack()).build();
    let agents = lab.start_agents_with(|agent| agent.set("lock-table", "off"));
    let (end, agent) = match side {
        Side::Seed => (lab.seed(), &agents.seeds[0]),
        Side::Shoot => (lab.shoot(), &agents.shoots[0]),
    };
    let healthy = end.twinat_state();
    let proxy = lab.seed().proxy();
    let _loads =
        [Load::tcp(proxy.clone().impatient(), "10.100.9.9"), Load::udp(proxy.clone().impatient(), "10.96.0.1")];

    let damages = Damage::all(end);
    assert!(damages.len() > 30, "{damages:?}");
    for (_, damage) in damages.into_iter().enumerate().filter(|(index, _)| is_chosen(*index)) {
        let repairs = agent.metrics().count("drift_repairs_total", &[]);
        damage.inflict(end).success();
        wait_until(&format!("the repair of {damage:?} to be counted"), || {
            agent.metrics().count("drift_repairs_total", &[]) > repairs
        });
        wait_until(&format!("the repair of {damage:?}"), || end.twinat_state() == healthy);
        proxy.wait_for_host("10.100.23.42", "shoot");
    }
    assert!(agent.is_ready());
}
