//! HA with two servers, two seed ends and two shoot ends: the decision, the paths and failover.

use twinat_lab::*;

/// A shoot node in every lab here.
const NODE: &str = "10.250.9.1";

#[test]
fn overlap_is_translated_and_no_overlap_is_routed() {
    for (networks, translated) in [(Networks::overlapping(), true), (Networks::disjoint(), false)] {
        for family in [Family::V4, Family::V6] {
            let networks = if family == Family::V6 { networks.clone().dual_stack() } else { networks.clone() };
            let lab = Lab::builder().ha_over(family).networks(networks.clone()).build();
            assert_eq!(lab.seed().proxy().who(NODE), "decoy");
            let agents = lab.start_agents();
            for (seed, agent) in lab.seeds().iter().zip(&agents.seeds) {
                assert_eq!(agent.metrics().count("translating", &[]), u64::from(translated));
                let mut capture = seed.capture();
                let shoot_end = &lab.shoots()[lab.route_of(seed).1];
                for target in lab.networks().shoot_ranges().map(|range| range.broadcast()) {
                    let connection = seed.proxy().connect(target).unwrap();
                    let source = shoot_end.addresses()[usize::from(target.is_ipv6())];
                    assert_eq!(connection.greeting, Greeting::new("shoot", target, source));
                    connection.echo(100_000).unwrap();
                    assert_eq!(seed.proxy().ask_udp(target, &[1; 8192]).unwrap(), connection.greeting);
                }

                let (source, node) = (seed.address(), ip(NODE));
                let aliases = (networks.seed_alias(source), networks.shoot_alias(node));
                capture.take();
                seed.proxy().assert_reaches_shoot(NODE);
                assert_eq!(syn_in_tunnel(&mut capture), if translated { aliases } else { (source, node) });
                assert_eq!(seed.client().who(NODE), if translated { "decoy" } else { "shoot" });
            }
        }
    }
}

/// Linux has no IPv6 route with an IPv4 gateway.
#[test]
fn over_ipv4_next_hops_ipv6_is_reported_and_never_takes_the_default_route() {
    let lab = Lab::builder().ha_over(Family::V4).networks(Networks::overlapping().dual_stack()).build();
    let target = lab.networks().shoot_ranges().find(|range| range.addr().is_ipv6()).unwrap().broadcast();
    assert_eq!(lab.seed().proxy().who(target), "decoy");
    let agents = [lab.shoot(), lab.seed()].map(|end| end.agent().start());
    agents[1].wait_for_log("give the paths IPv6 next hops");
    lab.seed().proxy().wait_for_host(NODE, "shoot");
    lab.seed().proxy().assert_unreachable(target);
}

#[test]
fn echoes_need_net_raw_or_a_ping_socket() {
    let lab = Lab::builder().ha().build();
    let _shoot = lab.shoot().agent().start();
    let seed = lab.seed().agent().through("setpriv --bounding-set -all,+net_admin");
    lab.seed().set_sysctl("net.ipv4.ping_group_range", "1 0");
    seed.run(&["run"]).assert_fails(1, &["CAP_NET_RAW", "ping_group_range"]);
    assert_eq!(lab.seed().twinat_state(), "");
    seed.through("setpriv --bounding-set -all,+net_admin,+net_raw").start().wait_for_count("path_up", &[], 4);

    lab.seed().set_sysctl("net.ipv4.ping_group_range", "0 0");
    lab.seed().agent().through("setpriv --bounding-set -all,+net_admin").start().wait_for_count("path_up", &[], 4);
}

#[test]
fn the_shoot_opens_nothing_with_or_without_translation() {
    for (networks, seed_address) in [(Networks::overlapping(), "241.100.23.42"), (Networks::disjoint(), "10.100.23.42")]
    {
        let lab = Lab::builder().ha().networks(networks).build();
        let on_tap = lab.tunnel_address(Side::Seed, 0, 0);
        assert_eq!(lab.shoot().client().who(on_tap), "seed-end");
        let agents = lab.start_agents();
        let intruder = lab.shoots()[lab.route_of(lab.seed()).1].client();
        intruder.assert_unreachable(on_tap);
        intruder.assert_unreachable(seed_address);
        assert!(agents.seeds[0].metrics().count("dropped_packets_total", &[("reason", "from-tunnel")]) >= 2);
    }
}

#[test]
fn a_reload_switches_between_routing_and_translating() {
    let lab = Lab::builder().ha().networks(Networks::disjoint()).build();
    let mut agents = lab.start_agents_with(AgentBuilder::config_file);
    let mut capture = lab.seed().capture();
    for (seed_nodes, seen, others_reach) in
        [("10.250.0.0/16", ["241.100.23.42", "242.0.1.1"], "decoy"), ("10.9.0.0/16", ["10.100.23.42", NODE], "shoot")]
    {
        for agent in agents.seeds.iter_mut().chain(&mut agents.shoots) {
            agent.reconfigure(|settings| settings.set("seed-nodes", seed_nodes));
        }
        lab.seeds().iter().for_each(|seed| seed.proxy().wait_for_host(NODE, "shoot"));
        capture.take();
        lab.seed().proxy().assert_reaches_shoot(NODE);
        assert_eq!(syn_in_tunnel(&mut capture), seen.map(ip).into());
        assert_eq!(lab.seed().client().who(NODE), others_reach);
    }
}

#[test]
fn connections_survive_a_killed_server() {
    assert_connections_survive(
        |lab, server| lab.servers()[server].kill(),
        |lab, server| lab.servers()[server].restart(),
    );
}

#[test]
fn connections_survive_a_frozen_server() {
    assert_connections_survive(
        |lab, server| lab.servers()[server].signal(Signal::SIGSTOP),
        |lab, server| lab.servers()[server].signal(Signal::SIGCONT),
    );
}

#[test]
fn connections_survive_a_server_that_is_cut_off() {
    assert_connections_survive(
        |lab, server| lab.set_server_cut_off(server, true),
        |lab, server| lab.set_server_cut_off(server, false),
    );
}

#[test]
fn without_a_running_agent_a_lost_server_is_an_outage() {
    let lab = Lab::builder().ha().build();
    let agents = lab.start_agents();
    agents.seeds[0].signal(Signal::SIGSTOP);
    lab.set_server_cut_off(lab.route_of(lab.seed()).0, true);
    lab.seeds()[1].proxy().wait_for_host(NODE, "shoot");
    lab.seed().proxy().assert_unreachable(NODE);
}

#[test]
fn a_link_that_goes_down_is_left_without_waiting_for_missed_echoes() {
    let lab = Lab::builder().ha().build();
    let _agents = lab.start_agents_with(|agent| agent.set("path-interval", "500ms").set("path-misses", 100));
    let (server, shoot) = lab.route_of(lab.seed());
    let open = Pulse::start(lab.seed().proxy().connect(NODE).unwrap());
    lab.seed().ip(&format!("link set tap{server} down"));
    open.assert_alive();
    assert_eq!(lab.route_of(lab.seed()), (1 - server, shoot));
}

#[test]
fn new_connections_work_after_the_active_shoot_end_is_lost() {
    for networks in [Networks::overlapping(), Networks::disjoint()] {
        let lab = Lab::builder().ha().networks(networks).build();
        let _agents = lab.start_agents();
        let lost = lab.route_of(lab.seed()).1;
        assert_eq!(lab.seed().proxy().ask(NODE).unwrap().peer, lab.shoots()[lost].address());

        lab.set_end_cut_off(Side::Shoot, lost, true);
        for seed in lab.seeds() {
            seed.proxy().wait_for_host(NODE, "shoot");
            assert_eq!(seed.proxy().ask(NODE).unwrap().peer, lab.shoots()[1 - lost].address());
        }
    }
}

#[test]
fn a_shoot_end_that_is_unready_is_not_used() {
    let lab = Lab::builder().ha().build();
    let agents = lab.start_agents();
    let unready = lab.route_of(lab.seed()).1;
    lab.shoots()[unready].set_sysctl("net.ipv4.ip_forward", "0");
    lab.seed().proxy().wait_for_host(NODE, "shoot");
    assert_eq!(lab.route_of(lab.seed()).1, 1 - unready);
    lab.seed().client().ping(lab.tunnel_address(Side::Shoot, unready, 0)).unwrap();
    assert!(agents.seeds[0].is_ready());
}

#[test]
fn the_route_stays_while_all_paths_are_silent() {
    let lab = Lab::builder().ha().build();
    let agents = lab.start_agents();
    let shoot = lab.route_of(lab.seed()).1;

    lab.set_end_cut_off(Side::Seed, 0, true);
    wait_until("all paths to be down", || agents.seeds[0].metrics().count("path_up", &[]) == 0);
    let route = lab.route_of(lab.seed());
    assert_eq!(route.1, shoot);
    holds_for("the route and readiness", 2 * brief(), || {
        lab.route_of(lab.seed()) == route && agents.seeds[0].is_ready()
    });
    lab.set_end_cut_off(Side::Seed, 0, false);
    lab.seed().proxy().wait_for_host(NODE, "shoot");
}

#[test]
fn two_seed_ends_on_different_paths_both_get_their_replies() {
    for networks in [Networks::overlapping(), Networks::disjoint()] {
        let lab = Lab::builder().ha().networks(networks).build();
        let _shoot = lab.shoot().agent().start();
        assert!(!lab.shoot().twinat_routes().concat().contains(" via "), "nothing is learned yet");
        let _seeds = [0, 1].map(|index| lab.seeds()[index].agent().set("path", lab.path(index, 0)).start());
        lab.seeds().iter().for_each(|seed| seed.proxy().wait_for_host(NODE, "shoot"));

        let mut capture = lab.shoot().capture();
        let open = [0, 1].map(|index| Pulse::start(lab.seeds()[index].proxy().connect(NODE).unwrap()));
        (0..10).for_each(|_| open.iter().for_each(Pulse::assert_alive));
        let replies = capture.take().into_iter().filter(|packet| packet.outgoing && packet.device.starts_with("tap"));
        let mut ways: Vec<_> =
            replies.filter(|packet| packet.tcp().is_some()).map(|p| (p.device, p.destination)).collect();
        ways.sort();
        ways.dedup();
        let first = if *lab.networks() == Networks::overlapping() { 241 } else { 10 };
        assert_eq!(ways, [0, 1].map(|index| (format!("tap{index}"), ip(format!("{first}.100.23.{}", 42 + index)))));
    }
}

#[test]
fn restarting_either_agent_causes_no_failover() {
    let lab = Lab::builder().ha().build();
    let mut agents = lab.start_agents();
    // Leave the first path, so that an agent that starts over from the top of its list is caught.
    lab.set_end_cut_off(Side::Shoot, 0, true);
    lab.set_server_cut_off(0, true);
    wait_until("the last path", || lab.route_of(lab.seed()) == (1, 1));
    lab.set_end_cut_off(Side::Shoot, 0, false);
    lab.set_server_cut_off(0, false);
    agents.seeds[0].wait_for_count("path_up", &[], 4);
    let open = Pulse::start(lab.seed().proxy().connect(NODE).unwrap());
    let stays = || lab.route_of(lab.seed()) == (1, 1);

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let failovers = agents.seeds[0].metrics().count("failovers_total", &[]);
        let heard = |seed: &Agent| seed.status()["peer"]["peers"].as_array().unwrap().len();
        agents.shoots[1].stop(signal);
        wait_until("that shoot end to be silent on both paths", || heard(&agents.seeds[0]) == 2);
        open.assert_alive();
        agents.shoots[1].restart(signal);
        wait_until("it to be heard again", || heard(&agents.seeds[0]) == 4);
        assert!(stays());
        assert_eq!(agents.seeds[0].metrics().count("failovers_total", &[]), failovers);

        agents.seeds[0].restart(signal);
        holds_for("the path", 2 * brief(), stays);
        assert_eq!(agents.seeds[0].metrics().count("failovers_total", &[]), 0);
        open.assert_alive();
    }
}

#[test]
fn the_shoot_end_keeps_learned_routes_across_its_restart() {
    let lab = Lab::builder().ha().build();
    let mut agents = lab.start_agents();
    let shoot = lab.route_of(lab.seed()).1;
    let learned = lab.shoots()[shoot].twinat_routes();
    assert!(learned.concat().contains("241.100.23.42 via "), "{learned:?}");

    // With the seed agents gone, no probe can teach it again.
    agents.seeds.clear();
    agents.shoots[shoot].restart(Signal::SIGKILL);
    assert_eq!(lab.shoots()[shoot].twinat_routes(), learned);
    lab.seed().proxy().assert_reaches_shoot(NODE);
}

#[test]
fn the_shoot_end_forgets_a_seed_end_that_is_gone() {
    let lab = Lab::builder().ha().build();
    let mut shoot = lab.shoot().agent().set("learn-timeout", "3s").start();
    let [_first, second] = [0, 1].map(|index| lab.seeds()[index].agent().set("path", lab.path(0, 0)).start());
    let knows = |seed: &str| lab.shoot().twinat_routes().concat().contains(&format!("{seed} via "));
    wait_until("both routes", || knows("241.100.23.42") && knows("241.100.23.43"));

    // A route that was adopted at a restart expires like any other.
    drop(second);
    shoot.restart(Signal::SIGKILL);
    wait_until("the route to expire", || {
        assert!(knows("241.100.23.42"), "a live seed end was forgotten");
        !knows("241.100.23.43")
    });
}

#[test]
fn failover_works_with_any_reverse_path_filter_or_the_setting_is_named() {
    for (mode, family) in ["0", "1", "2"].into_iter().flat_map(|mode| [(mode, Family::V4), (mode, Family::V6)]) {
        let lab = Lab::builder().ha_over(family).build();
        let ends = || lab.seeds().iter().chain(lab.shoots());
        ends().for_each(|end| end.set_sysctl("net.ipv4.conf.all.rp_filter", mode));
        let agents: Vec<_> = ends().map(|end| end.agent().start()).collect();
        let named = || mode != "0" && agents.iter().any(|agent| agent.log().contains("rp_filter"));
        let works = || lab.seed().proxy().impatient().ask(NODE).is_ok_and(|greeting| greeting.host == "shoot");

        wait_until(&format!("traffic or a warning with rp_filter {mode} over {family:?}"), || works() || named());
        lab.set_server_cut_off(lab.route_of(lab.seed()).0, true);
        wait_until(&format!("failover or a warning with rp_filter {mode} over {family:?}"), || works() || named());
    }
}

/// Loses the active server twice, so that both directions of the move are seen.
fn assert_connections_survive(lose: impl Fn(&Lab, usize), restore: impl Fn(&Lab, usize)) {
    for (networks, family) in [(Networks::overlapping(), Family::V6), (Networks::disjoint(), Family::V4)] {
        let lab = Lab::builder().ha_over(family).networks(networks).build();
        let agents = lab.start_agents();
        let open: Vec<_> = lab.seeds().iter().map(|seed| Pulse::start(seed.proxy().connect(NODE).unwrap())).collect();
        for round in 1..=2 {
            let (server, shoot) = lab.route_of(lab.seed());
            lose(&lab, server);
            open.iter().for_each(Pulse::assert_alive);
            wait_until("the route to move, to the same shoot end", || lab.route_of(lab.seed()) == (1 - server, shoot));
            agents.seeds[0].wait_for_count("failovers_total", &[], round);
            assert_eq!(agents.seeds[0].active_path(), Some(lab.path(1 - server, shoot)));

            restore(&lab, server);
            agents.seeds.iter().for_each(|agent| agent.wait_for_count("path_up", &[], 4));
            holds_for("staying on the healthy path", brief(), || lab.route_of(lab.seed()) == (1 - server, shoot));
        }
        open.iter().for_each(Pulse::assert_alive);
        assert_eq!(lab.decoy().visits(), []);
    }
}

/// The source and destination of the first SYN on a tap device.
fn syn_in_tunnel(capture: &mut Capture) -> (std::net::IpAddr, std::net::IpAddr) {
    let is_syn = |packet: &Captured| packet.device.starts_with("tap") && packet.tcp().is_some_and(|tcp| tcp.syn());
    let syn = capture.take().into_iter().find(is_syn).expect("no SYN entered the tunnel");
    (syn.source, syn.destination)
}
