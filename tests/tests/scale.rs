//! Ten thousand ranges.

use std::net::Ipv4Addr;

use twinat_lab::*;

#[test]
fn ten_thousand_ranges_take_one_transaction_and_no_more_rules() {
    let lab = Lab::builder().build();
    lab.shoot_hosts().answer_for([net("172.16.0.0/12")]);
    let mut agents = Vec::new();
    for end in [lab.shoot(), lab.seed()] {
        let few = Bare::new(end.side(), lab.networks());
        // Like the lab's ends, it has an address without an alias, which takes one rule at a seed end.
        few.ip("address add 192.0.2.9/32 dev eth0");
        few.agent().once().success();

        let generation = end.nft_generation();
        agents.push(end.agent().change(with_many_nodes).config_file().start());
        assert_eq!(end.nft_generation(), generation + 1);
        assert!(end.twinat_objects("rule").len() <= few.twinat_objects("rule").len());
    }
    for index in [0, 1, 4999, 9999] {
        lab.seed().proxy().assert_reaches_shoot(node(index));
    }
    lab.seed().proxy().assert_unreachable(Ipv4Addr::from(node(4999).to_bits() + 16));
}

#[test]
fn ten_thousand_ranges_apply_in_a_user_namespace_and_are_never_duplicated() {
    // There the socket buffers cannot be forced past the machine's limits.
    let outside = Netns::new("outside");
    let settings = with_many_nodes(Settings::default().set("side", "seed").networks(&Networks::default()));
    let agent = AgentBuilder::new(&outside, settings.set("lock-table", "off").set("listen", "0.0.0.0:9470"));
    let agent = agent.config_file().through("unshare --user --map-root-user --net").spawn();
    wait_until("the agent to start", || !agent.log().is_empty());
    let inside = Netns::of_process("inside", &agent);
    inside.ip("link set lo up\naddress add 10.100.23.42/32 dev lo");
    let readiness = || inside.http_get(socket_address("127.0.0.1", 9470), "/readyz").map(|response| response.status);
    wait_until("the agent to be ready", || readiness().is_ok_and(|status| status == 200));
    assert_eq!(inside.nft_generation(), outside.nft_generation() + 1);

    let table = inside.twinat_table();
    assert!([0, 4999, 9999].iter().all(|index| table.contains(&node(*index).to_string())));
    inside.nft("flush ruleset");
    wait_until("the repair", || inside.twinat_table() == table);

    let tun = Tun::new(&inside, "tun0");
    let socket = wait_for("a route", || inside.client().udp("242.2.112.240", 9).ok());
    socket.send(b"to the last range").unwrap();
    assert_eq!(tun.expect(|packet| packet.carries("last range")).source, ip("241.100.23.42"));
}

/// Every other /28 of 172.16.0.0/12, so that no two can be merged.
fn node(index: u32) -> Ipv4Addr {
    Ipv4Addr::from(Ipv4Addr::new(172, 16, 0, 0).to_bits() + index * 32)
}

fn with_many_nodes(settings: Settings) -> Settings {
    (0..10_000).fold(settings.unset("shoot-nodes"), |all, index| all.push("shoot-nodes", format!("{}/28", node(index))))
}
