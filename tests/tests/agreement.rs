//! The two ends compare their plans, and a mismatch reaches no wrong host.

use std::thread;
use std::time::Duration;

use twinat_lab::*;

const PROBE_PORT: u16 = 9471;
const NODES: &str = "10.250.8.0/24,10.250.9.0/24";
const NODES_REVERSED: &str = "10.250.9.0/24,10.250.8.0/24";

#[test]
fn equal_plans_agree_and_no_tenant_host_sees_a_probe() {
    for builder in [Lab::builder(), Lab::builder().ha(), Lab::builder().ha().networks(Networks::disjoint())] {
        let lab = builder.build();
        let mut captures = [lab.shoot().capture(), lab.shoot_hosts().capture(), lab.decoy().capture()];
        let agents = lab.start_agents();
        agents.seeds.iter().chain(&agents.shoots).for_each(|agent| agent.wait_for_peer("agree"));
        let probes = captures.each_mut().map(|capture| capture.take().iter().any(is_probe));
        assert_eq!(probes, [true, false, false]);
    }
}

#[test]
fn a_peer_that_stops_is_silent_and_readiness_is_unaffected() {
    let lab = Lab::builder().build();
    let mut agents = lab.start_agents();
    let (seed, shoot) = (&mut agents.seeds[0], &mut agents.shoots[0]);
    for _ in 0..2 {
        std::mem::swap(seed, shoot);
        let (gone, left) = (&mut *seed, &*shoot);
        left.wait_for_peer("agree");
        gone.stop(Signal::SIGTERM);
        left.wait_for_peer("silent");
        assert!(left.is_ready());
        lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
        gone.restart(Signal::SIGTERM);
    }
}

#[test]
fn ranges_in_opposite_orders_are_a_mismatch_and_reach_no_wrong_host() {
    for builder in [Lab::builder(), Lab::builder().ha()] {
        let lab = builder.build();
        let mut shoots = start(lab.shoots(), NODES_REVERSED);
        let seeds = start(lab.seeds(), NODES);
        for agent in seeds.iter().chain(&shoots) {
            agent.wait_for_peer("mismatch");
            assert!(agent.is_ready());
        }
        seeds[0].wait_for_log("242.0.0.0/24");
        assert!(seeds[0].log().contains("10.250.8.0/24") && seeds[0].log().contains("10.250.9.0/24"));

        for seed in lab.seeds() {
            seed.proxy().wait_for_host("10.100.23.42", "shoot");
            for target in ["10.250.8.1", "10.250.9.1", "242.0.0.1", "242.0.1.1"] {
                seed.proxy().assert_unreachable(target);
            }
            seed.proxy().impatient().ask_udp("10.250.8.1", b"hello").unwrap_err();
            seed.proxy().assert_reaches_shoot("10.96.0.1");
        }
        assert!(lab.shoot_hosts().visits().iter().all(|visit| !net("10.250.0.0/16").contains(&visit.local)));
        assert_eq!(lab.decoy().visits(), []);
        assert!(seeds[0].metrics().count("dropped_packets_total", &[("reason", "mismatch")]) >= 5);

        shoots.iter_mut().for_each(|agent| agent.reconfigure(|settings| settings.set("shoot-nodes", NODES)));
        seeds[0].wait_for_peer("agree");
        lab.seed().proxy().assert_reaches_shoot("10.250.8.1");
    }
}

#[test]
fn a_failover_to_a_shoot_end_that_disagrees_lets_no_datagram_through() {
    let lab = Lab::builder().ha().build();
    let _shoots = [start(&lab.shoots()[..1], NODES), start(&lab.shoots()[1..], NODES_REVERSED)];
    let seed = lab.seed().agent().set("shoot-nodes", NODES).set("path-misses", 100);
    let seed = seed.change(|settings| settings.set("path", lab.path(0, 0)).push("path", lab.path(1, 1))).start();
    wait_until("both verdicts", || seed.status()["peer"]["peers"].as_array().unwrap().len() == 2);
    lab.seed().proxy().wait_for_host("10.250.8.1", "shoot");

    let flow = lab.seed().proxy().udp("10.250.8.1", 9).unwrap();
    let mut capture = lab.shoots()[1].capture();
    thread::scope(|scope| {
        let failover = scope.spawn(|| {
            lab.seed().ip("link set tap0 down");
            lab.seed().proxy().wait_for_host("10.96.0.1", "shoot");
        });
        while !failover.is_finished() {
            _ = flow.send(b"astray");
            thread::sleep(Duration::from_micros(100));
        }
    });
    let arrived = capture.take();
    assert!(arrived.iter().any(|packet| packet.destination == ip("10.96.0.1")));
    assert_eq!(arrived.iter().find(|packet| packet.carries("astray")), None);
}

#[test]
fn on_mismatch_warn_only_reports() {
    let lab = Lab::builder().build();
    let agents = [(lab.shoot(), NODES_REVERSED), (lab.seed(), NODES)]
        .map(|(end, nodes)| end.agent().set("shoot-nodes", nodes).set("on-mismatch", "warn").start());
    agents.iter().for_each(|agent| agent.wait_for_peer("mismatch"));
    assert_eq!(lab.seed().proxy().ask("10.250.8.1").unwrap().local, ip("10.250.9.1"));
}

#[test]
fn a_refusal_outlasts_a_restart_of_either_agent() {
    let lab = Lab::builder().build();
    let mut agents: Vec<_> = start(lab.seeds(), NODES).into_iter().chain(start(lab.shoots(), NODES_REVERSED)).collect();
    agents.iter().for_each(|agent| agent.wait_for_peer("mismatch"));
    let load = Load::udp(lab.seed().proxy().timeout(brief() / 20), "10.250.8.1");
    for index in [0, 1] {
        agents[index].stop(Signal::SIGKILL);
        agents[1 - index].wait_for_peer("silent");
        agents[index].restart(Signal::SIGKILL);
        agents.iter().for_each(|agent| agent.wait_for_peer("mismatch"));
    }
    assert!(!load.finish().failures.is_empty());
    assert_eq!(lab.shoot_hosts().visits(), []);
}

#[test]
fn one_end_translating_alone_is_a_mismatch() {
    let lab = Lab::builder().ha().networks(Networks::disjoint()).build();
    let shoots: Vec<_> = lab.shoots().iter().map(|end| end.agent().start()).collect();
    let seed = lab.seed().agent().set("translate", "always").start();
    shoots.iter().chain([&seed]).for_each(|agent| agent.wait_for_peer("mismatch"));
    lab.seed().proxy().assert_unreachable("10.250.9.1");
}

#[test]
fn a_conflict_among_thousands_of_mappings_is_found_and_blocks_only_itself() {
    let mut nodes: Vec<_> = net("172.16.0.0/14").subnets(26).unwrap().take(3000).map(|net| net.to_string()).collect();
    let lab = Lab::builder().build();
    lab.shoot_hosts().answer_for([net("172.16.0.0/14")]);
    let _shoots = start(lab.shoots(), &nodes.join(","));
    nodes.swap(1500, 2999);
    let seeds = start(lab.seeds(), &nodes.join(","));
    seeds[0].wait_for_peer("mismatch");
    for index in [1500, 2999] {
        lab.seed().proxy().assert_unreachable(net(&nodes[index]).network());
        lab.seed().proxy().assert_reaches_shoot(net(&nodes[index - 1]).broadcast());
    }
}

#[test]
fn a_larger_range_rolls_out_one_end_at_a_time() {
    roll_out("10.250.8.0/22,10.251.0.0/16", |lab, seed, shoot| {
        shoot.wait_for_peer("mismatch");
        wait_until("the seed end to refuse the aliases", || seed.status()["peer"]["refused"][0].is_string());
        for target in ["10.250.9.1", "10.251.1.1"] {
            let reached = lab.seed().proxy().impatient().ask(target);
            assert!(
                !reached.as_ref().is_ok_and(|host| host.host == "shoot" && host.local != ip(target)),
                "{reached:?}"
            );
        }
    });
}

#[test]
fn with_a_pin_every_range_works_throughout_the_rollout() {
    roll_out("10.250.8.0/22=242.0.0.0/22,10.251.0.0/16", |lab, seed, shoot| {
        holds_for("agreement, and the old range", 5 * brief(), || {
            lab.seed().proxy().assert_reaches_shoot("10.250.9.1");
            [seed, shoot].iter().all(|agent| agent.metrics().count("peer_state", &[("state", "mismatch")]) == 0)
        });
    });
}

#[test]
fn probes_count_only_on_a_tunnel_and_replies_only_once() {
    let (seed, shoot) = (Bare::seed(), Bare::shoot());
    let (seed_tun, shoot_tun) = (seed.tun(), shoot.tun());
    let (seed_agent, shoot_agent) = (seed.agent().set("peer", "fd8f:6d53:b97a:1::1000").start(), shoot.agent().start());
    let is_silent = |agent: &Agent| agent.metrics().set_labels("peer_state", "state") == ["silent"];

    // The test is the wire between the two tun devices, and can deliver a packet to the uplink instead.
    let probe = seed_tun.expect(is_probe);
    shoot.cluster.inject_to("end0", shoot.mac("eth0"), &probe.bytes);
    assert_eq!(shoot_tun.receive(brief(), is_probe), None);
    assert!(is_silent(&shoot_agent));

    let mut replies = Vec::new();
    wait_until("agreement", || {
        shoot_tun.send(&seed_tun.expect(is_probe).bytes);
        replies.push(shoot_tun.expect(is_probe));
        seed_tun.send(&replies.last().unwrap().bytes);
        !is_silent(&seed_agent)
    });
    wait_until("silence, although old replies keep coming", || {
        replies.iter().for_each(|reply| seed_tun.send(&reply.bytes));
        is_silent(&seed_agent)
    });
}

#[test]
fn damaged_probes_and_replies_change_no_plan_and_stop_no_agent() {
    let ends = [Bare::seed(), Bare::shoot()];
    let tuns = ends.each_ref().map(Bare::tun);
    let agents = [ends[0].agent().set("peer", "fd8f:6d53:b97a:1::1000").start(), ends[1].agent().start()];
    let state = || (ends.each_ref().map(|end| end.twinat_routes()), agents.each_ref().map(Agent::plan_id));
    let before = state();

    let probe = tuns[0].expect(is_probe);
    tuns[1].send(&probe.bytes);
    let reply = tuns[1].expect(is_probe);
    let mut random = fastrand::Rng::with_seed(1);
    for (tun, genuine) in tuns.iter().zip([reply, probe]) {
        let (from, to) = genuine.ports().unwrap();
        let (from, to) = (socket_address(genuine.source, from), socket_address(genuine.destination, to));
        for _ in 0..500 {
            let mut payload = genuine.bytes[48..].to_vec();
            let position = random.usize(..payload.len());
            match random.u8(..3) {
                0 => payload[position] = random.u8(..),
                1 => payload.truncate(position),
                _ => payload.resize(payload.len() + random.usize(..200), random.u8(..)),
            }
            tun.send(&packet::udp(from, to, &payload));
        }
    }
    holds_for("both agents being ready and unmoved", brief(), || {
        agents.iter().all(Agent::is_ready) && state() == before
    });
}

fn is_probe(packet: &Captured) -> bool {
    packet.tcp().is_none() && packet.ports().is_some_and(|(from, to)| from == PROBE_PORT || to == PROBE_PORT)
}

fn start(ends: &[End], nodes: &str) -> Vec<Agent> {
    ends.iter().map(|end| end.agent().set("shoot-nodes", nodes).config_file().start()).collect()
}

/// Gives one side the new node ranges, calls `halfway` with an agent of each side, then gives them to the other side.
/// It does so in both orders and both topologies.
fn roll_out(nodes: &str, halfway: impl Fn(&Lab, &Agent, &Agent)) {
    for (builder, seed_first) in
        [Lab::builder(), Lab::builder().ha()].into_iter().flat_map(|b| [(b.clone(), true), (b, false)])
    {
        let lab = builder.build();
        lab.shoot_hosts().answer_for([net("10.251.0.0/16")]);
        let Agents { seeds, shoots } = lab.start_agents_with(AgentBuilder::config_file);
        let [mut first, mut second] = if seed_first { [seeds, shoots] } else { [shoots, seeds] };
        let proxy = lab.seed().proxy();
        let open = Pulse::start(proxy.connect("10.100.23.42").unwrap());
        let load = Load::tcp(proxy.clone(), "10.96.0.1");

        first.iter_mut().for_each(|agent| agent.reconfigure(|settings| settings.set("shoot-nodes", nodes)));
        let [seeds, shoots] = if seed_first { [&first, &second] } else { [&second, &first] };
        halfway(&lab, &seeds[0], &shoots[0]);
        second.iter_mut().for_each(|agent| agent.reconfigure(|settings| settings.set("shoot-nodes", nodes)));
        first.iter().chain(&second).for_each(|agent| agent.wait_for_peer("agree"));

        proxy.assert_reaches_shoot("10.250.9.1");
        proxy.assert_reaches_shoot("10.251.1.1");
        open.assert_alive();
        load.finish().assert_all_reached("shoot");
    }
}
