//! Whatever ends or changes a connection on the slow path does so on the fast path too.

use twinat_lab::*;

use crate::rig::{BUSY, Datagrams, Rig};

const FLOW: Datagrams = Datagrams(4000);

#[test]
fn a_reload_that_removes_the_range_cuts_the_very_next_packet() {
    let mut rig = Rig::usual();
    rig.cache(FLOW);
    let (agent, tun) = (&rig.agent, &rig.tun);
    std::fs::write(agent.config_path(), agent.settings().unset("shoot-nodes").yaml()).unwrap();
    agent.signal(Signal::SIGHUP);
    // These keep the lease running. The slow path too carries the flow until the sweep has deleted its entry.
    wait_until("the sweep", || {
        tun.send(&FLOW.question());
        agent.metrics().count("conntrack_deleted_total", &[]) > 0
    });
    rig.send_from_tunnel(&[]);
    assert_eq!(rig.exchange(FLOW, 10), (0, 0));
}

#[test]
fn a_deleted_conntrack_entry_takes_its_own_flow_along_and_no_other() {
    let mut rig = Rig::usual();
    let other = Datagrams(4001);
    rig.cache(FLOW);
    rig.cache(other);
    assert_eq!(rig.agent.cached_flows(), 2);
    rig.end.run("conntrack -D -p udp --sport 4000");
    // The event is in the agent's queue by now. An entry that is merely unused would outlive this wait's first look.
    wait_until("the flow to go", || rig.agent.cached_flows() < 2);
    assert_eq!(rig.agent.cached_flows(), 1);
    assert!(rig.send_from_cluster(&[FLOW.answer()]).iter().all(|packet| packet.device != "tun0"));
    assert_eq!(rig.send_from_cluster(&[other.answer()])[0].device, "tun0");

    rig.end.run("conntrack -F");
    wait_until("the other flow to go", || rig.agent.cached_flows() == 0);
    assert!(rig.send_from_cluster(&[other.answer()]).iter().all(|packet| packet.device != "tun0"));
}

#[test]
fn other_programs_drops_and_routes_take_hold_of_a_cached_flow() {
    let mut rig = Rig::usual();
    let wall =
        "nft add table inet wall\nnft add chain inet wall gate '{ type filter hook forward priority 0; policy drop; }'";
    for (plant, cure, passes) in [
        (wall, "nft delete table inet wall", (0, 0)),
        ("iptables-legacy -A FORWARD -i tun0 -j DROP", "iptables-legacy -F", (0, 10)),
        ("ip route add blackhole 10.250.9.1", "ip route delete blackhole 10.250.9.1", (0, 10)),
        ("ip rule add iif eth0 blackhole", "ip rule delete iif eth0 blackhole", (10, 0)),
        ("echo 0 >/proc/sys/net/ipv4/ip_forward", "echo 1 >/proc/sys/net/ipv4/ip_forward", (0, 0)),
    ] {
        rig.cache(FLOW);
        rig.end.feed("sh -e", plant).success();
        wait_until(plant, || rig.exchange(FLOW, 10) == passes);
        rig.end.feed("sh -e", cure).success();
    }
    rig.cache(FLOW);
}

#[test]
fn a_flow_that_the_rules_drop_or_that_is_not_answered_is_never_cached() {
    let mut rig = Rig::usual();
    let unmapped = packet::udp(socket_address("241.100.0.9", 4002), socket_address("242.9.9.9", 9), b"datagram");
    for _ in 0..3 {
        assert_eq!(rig.send_from_tunnel(&vec![unmapped.clone(); BUSY]).len(), 0);
        assert_eq!(rig.send_from_tunnel(&vec![Datagrams(4003).question(); BUSY]).len(), BUSY);
    }
    assert_eq!(rig.exchange(Datagrams(4004), BUSY - 1), (BUSY - 1, BUSY - 1));
    // The agent takes nominations in order, so it has judged those before this one.
    rig.cache(FLOW);
    assert_eq!(rig.agent.cached_flows(), 1);
}

#[test]
fn the_same_addresses_from_another_device_or_for_another_host_miss_the_cache() {
    let mut rig = Rig::usual();
    rig.cache(FLOW);
    let before = rig.agent.cached_packets();
    rig.send_from_cluster(&[FLOW.question()]);
    rig.end.cluster.inject_to("end0", [2, 0, 0, 0, 0, 9], &FLOW.answer());
    assert_eq!(rig.send_from_tunnel(&[]).len(), 0);
    assert_eq!(rig.agent.cached_packets(), before);
}

#[test]
fn a_frozen_agents_leases_end_and_a_dead_agent_leaves_no_program() {
    let mut rig = Rig::usual();
    rig.end.nft("table inet count { chain seen { type filter hook forward priority 0; counter; }; }");
    let counted = |rig: &Rig| {
        let listing = rig.end.run("nft list table inet count");
        listing.split("packets ").nth(1).unwrap().split(' ').next().unwrap().parse::<usize>().unwrap()
    };
    rig.cache(FLOW);
    rig.agent.signal(Signal::SIGSTOP);
    rig.end.run("iptables-nft -A FORWARD -j DROP");
    wait_until("the leases to end", || rig.exchange(FLOW, 10) == (0, 0));
    rig.end.run("iptables-nft -F");
    rig.agent.signal(Signal::SIGCONT);

    rig.cache(FLOW);
    let before = counted(&rig);
    assert_eq!(rig.exchange(FLOW, BUSY), (BUSY, BUSY));
    assert!(counted(&rig) - before < BUSY);
    rig.agent.stop(Signal::SIGKILL);
    let before = counted(&rig);
    assert_eq!(rig.exchange(FLOW, BUSY), (BUSY, BUSY));
    assert_eq!(counted(&rig) - before, 2 * BUSY);
}
