//! The agents' own view of the path: canaries, lost peers, and the sample of dropped packets.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::json;
use twinat_lab::*;

const NODE: &str = "10.250.9.1";

fn watched(builder: LabBuilder) -> (Lab, Agents) {
    let lab = builder.build();
    let agents = lab.start_agents_with(|agent| agent.set("path-misses", 20));
    agents.seeds.iter().for_each(Agent::wait_for_canaries);
    (lab, agents)
}

/// The log, the metric, `status` and `doctor` all say that the far end is lost, and the agent stays ready.
#[track_caller]
fn assert_lost(end: &End, agent: &Agent, cause: &str) {
    agent.wait_for_reachable(false);
    agent.wait_for_log("end is unreachable: ");
    let status = end.twinat(["status"]);
    assert!(status.code == Some(1) && status.stdout.contains("no, lost since 20"), "{status:?}");
    assert!(status.stdout.contains(cause), "{}", status.stdout);
    assert_eq!(end.twinat(["doctor"]).code, Some(1));
    assert!(agent.is_ready());
}

#[test]
fn a_far_end_that_stops_is_lost_and_its_return_is_logged() {
    let (lab, agents) = watched(Lab::builder());
    let (seed, shoot) = (&agents.seeds[0], &agents.shoots[0]);
    assert_eq!(seed.metrics().get("peer_reachable", &[("peer", "shoot")]), Some(1.0));
    assert!(lab.seed().twinat(["status"]).success().contains("shoot: yes since 20"));

    lab.clients_at(lab.shoot())[0].kill();
    lab.seed().proxy().assert_unreachable(NODE);
    assert_lost(lab.seed(), seed, "gets no answer");
    assert_lost(lab.shoot(), shoot, "probes have stopped");
    seed.wait_for_peer("silent");

    lab.clients_at(lab.shoot())[0].restart();
    for agent in [seed, shoot] {
        agent.wait_for_log("end is reachable again after");
        agent.wait_for_reachable(true);
        assert_eq!(agent.log().matches("end is unreachable").count(), 1, "{}", agent.log());
    }
    lab.seed().proxy().assert_reaches_shoot(NODE);
    lab.seed().twinat(["status"]).success();
}

#[test]
fn one_missing_iroute_is_named_although_the_agents_agree() {
    let lab = Lab::builder().iroutes("iroute 244.0.0.0 255.0.0.0\niroute 243.0.0.0 255.0.0.0").build();
    let agents = lab.start_agents();
    lab.seed().proxy().assert_reaches_shoot("10.96.0.1");
    lab.seed().proxy().assert_unreachable(NODE);
    assert_lost(lab.seed(), &agents.seeds[0], "the canary to 242.0.0.0/8 (shoot-nodes) gets no answer");
    agents.seeds[0].wait_for_peer("agree");
    agents.shoots[0].wait_for_reachable(false);
}

#[test]
fn a_path_that_loses_only_large_packets_is_lost() {
    let (lab, agents) = watched(Lab::builder());
    lab.shoot().nft("table inet narrow { chain in { type filter hook prerouting priority -500; iifname tun0 meta length > 1000 drop; }; }");
    let connection = lab.seed().proxy().timeout(3 * brief()).connect(NODE).unwrap();
    connection.assert_alive();
    connection.echo(4000).unwrap_err();
    assert_lost(lab.seed(), &agents.seeds[0], "an MTU is too large");
}

#[test]
fn canaries_go_to_each_pool_and_no_host_sees_one() {
    for builder in [
        Lab::builder().networks(Networks::overlapping().dual_stack()),
        Lab::builder().ha_over(Family::V4).networks(Networks::disjoint()),
    ] {
        let lab = builder.build();
        let (mut at_end, mut at_hosts) = (lab.seed().capture(), [lab.shoot_hosts().capture(), lab.decoy().capture()]);
        let mut agents = lab.start_agents_with(|agent| agent.set("path-misses", 20));
        let mut sent = Vec::new();
        let mut wait_for_a_round = || {
            sent.clear();
            wait_until("a canary to each range", || {
                sent.extend(at_end.take_all().into_iter().filter(|packet| packet.outgoing && packet.is_canary()));
                sent.iter().map(|packet| packet.destination).collect::<std::collections::BTreeSet<_>>().len() >= 3
            });
        };
        wait_for_a_round();
        agents.seeds[0].wait_for_canaries();

        // Not even a far end that has lost its agent and its rules passes one on.
        agents.shoots.clear();
        lab.shoots().iter().for_each(|end| drop(end.nft("flush ruleset")));
        holds_for("no host sees a canary", Duration::from_secs(5), || {
            at_hosts.iter_mut().flat_map(Capture::take_all).all(|packet| !packet.is_canary())
        });
    }
}

#[test]
fn a_far_end_with_canaries_off_gets_none_and_is_watched_by_probes() {
    let lab = Lab::builder().build();
    let mut capture = lab.shoot().capture();
    let (shoot, seed) = (lab.shoot().agent().set("canary", "off").start(), lab.seed().agent().start());
    seed.wait_for_reachable(true);
    holds_for("no canary comes", Duration::from_secs(5), || !capture.take_all().iter().any(Captured::is_canary));
    drop(shoot);
    assert_lost(lab.seed(), &seed, "stopped answering probes");
}

#[test]
fn a_far_agent_that_is_gone_or_behind_a_host_firewall_is_no_broken_path() {
    let (lab, mut agents) = watched(Lab::builder());
    let seed = agents.seeds.remove(0);
    lab.shoot().run("iptables-nft -A INPUT -i tun0 -j DROP");
    agents.shoots[0].wait_for_log("drops the canaries");
    wait_until("the canaries to stop", || seed.status()["reachability"][0]["canary_hop_limit"].is_null());
    lab.shoot().run("iptables-nft -F INPUT");
    seed.wait_for_canaries();

    agents.shoots[0].stop(Signal::SIGKILL);
    seed.wait_for_peer("silent");
    holds_for("the far end counts as reachable", Duration::from_secs(8), || {
        seed.metrics().count("peer_reachable", &[]) == 1
    });
    lab.seed().proxy().assert_reaches_shoot(NODE);
    assert!(!seed.log().contains("unreachable"), "{}", seed.log());

    lab.set_end_cut_off(Side::Shoot, 0, true);
    seed.wait_for_reachable(false);
}

#[test]
fn a_minute_under_load_raises_no_false_alarm() {
    let (lab, agents) = watched(Lab::builder());
    let beside_vpn2 = Lab::builder().build();
    beside_vpn2.shoot().install_vpn2(Iptables::Legacy);
    let mut at_vpn2 = beside_vpn2.shoot_hosts().capture();
    let alone = beside_vpn2.seed().agent().start();

    let bulk = Pulse::saturating(lab.seed().proxy().connect(NODE).unwrap());
    let loads = [&lab, &beside_vpn2].map(|lab| Load::tcp(lab.seed().proxy(), "10.96.0.1"));
    holds_for("no peer is lost", Duration::from_secs(60), || {
        std::thread::sleep(brief());
        assert!(!at_vpn2.take_all().iter().any(Captured::is_canary));
        [&agents.seeds[0], &agents.shoots[0], &alone].iter().all(|agent| !agent.log().contains("unreachable"))
    });
    for end in [lab.seed(), lab.shoot(), beside_vpn2.seed()] {
        end.twinat(["status"]).success();
        end.twinat(["doctor"]).success();
    }
    assert_eq!(alone.metrics().get("peer_reachable", &[]), None, "a peer that was never heard has no series");
    assert_eq!(alone.status()["reachability"][0]["state"], "never-heard");
    assert_eq!(bulk.finish().broken, None);
    loads.into_iter().for_each(|load| load.finish().assert_all_reached("shoot"));
}

/// Veth pairs stand in for the bond, and for an ip6tnl device, which keeps its carrier while the bond has none.
#[test]
fn the_tunnel_is_down_while_gardeners_bond_is() {
    let [seed, shoot] = [Bare::seed(), Bare::shoot()];
    seed.link("bond0", &shoot, "bond0");
    seed.link("bond0-ip6tnl0", &shoot, "bond0ip6tnl0a01");
    let agent = seed.agent().vpn2_environment(Side::Seed, &Networks::default(), true).start();
    agent.wait_for_count("tunnel_up", &[], 2);

    shoot.ip("link set bond0 down");
    wait_until("every tunnel device to count as down", || agent.metrics().get("tunnel_up", &[]) == Some(0.0));
    assert!(seed.twinat(["doctor"]).stdout.contains("fail  tunnel"));
}

#[test]
fn a_drop_names_its_sender_and_its_target_in_real_addresses() {
    let (lab, agents) = watched(Lab::builder());
    let stranger = Host::new("stranger");
    lab.seed().attach("lan0", &stranger, &[ip("192.0.2.7")]);
    assert_eq!(agents.seeds[0].status()["dropped"], json!([]));
    stranger.client().assert_unreachable("242.0.1.1");

    let dropped = &agents.seeds[0].status()["dropped"][0];
    assert_eq!(dropped["reason"], "unmapped-source");
    assert_eq!(dropped["source"], json!({"address": "192.0.2.7", "alias": null}));
    assert_eq!(dropped["destination"], json!({"address": NODE, "alias": "242.0.1.1"}));
    for command in ["status", "doctor"] {
        let text = lab.seed().twinat([command]).success();
        assert!(text.contains("unmapped-source: 192.0.2.7 -> 10.250.9.1 (as 242.0.1.1)"), "{text}");
    }
}

#[test]
fn a_flood_of_drops_fills_only_a_small_sample_and_logs_nothing() {
    let seed = Bare::seed();
    let (tun, agent) = (seed.tun(), seed.agent().start());
    wait_until("the routes", || seed.twinat_routes().iter().any(|route| route.contains("tun0")));
    for number in 0..5000 {
        let source = (Ipv4Addr::from(244 << 24 | number), 9).into();
        tun.send(&packet::udp(source, socket_address("241.100.23.42", 9), b"unasked"));
    }
    agent.wait_for_count("dropped_packets_total", &[("reason", "from-tunnel")], 5000);
    assert!(!agent.log().contains("244.0.0.1") && agent.log().lines().count() < 20, "{}", agent.log());

    // The flood leaves room for the other reasons.
    seed.ip("address add 192.0.2.7 dev eth0");
    let _ = seed.client().source("192.0.2.7", 0).udp("242.0.1.1", 9).unwrap().send(b"no alias");
    let status = agent.status();
    let count =
        |reason| status["dropped"].as_array().unwrap().iter().filter(|sample| sample["reason"] == reason).count();
    assert_eq!((count("from-tunnel"), count("unmapped-source")), (32, 1));
    assert!(seed.run("nft list set inet twinat dropped_from_tunnel").contains("timeout 5m"));
}
