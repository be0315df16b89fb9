//! Conntrack ignores devices, so it must not see a tunnel packet that imitates a connection inside the seed.

use twinat_lab::*;

use crate::{Update, tracked};

#[derive(Debug, Clone, Copy)]
enum Forgery {
    Handshake,
    Reset,
}

#[test]
fn tunnel_packets_leave_an_ipv4_connection_inside_the_seed_alone() {
    assert_only_twinat_shields("10.100.9.9");
}

#[test]
fn tunnel_packets_leave_an_ipv6_connection_inside_the_seed_alone() {
    assert_only_twinat_shields("2001:db8:5eed::909");
}

#[test]
fn a_part_of_a_shoot_range_that_is_routed_elsewhere_stays_the_seeds() {
    const SERVER: &str = "10.250.9.1";
    for forgery in [Forgery::Handshake, Forgery::Reset] {
        let seed = Bare::new(Side::Seed, &Networks::disjoint());
        let default_route = seed.ip("route show default");
        seed.ip(&default_route.replace("default", "route add 10.250.9.0/24"));
        let mut agent = seed.agent().set("translate", "on-overlap").start();
        let (connection, entry) = forge(&seed, SERVER, forgery);
        assert_is_open(&entry, &format!("{forgery:?}"));
        // The rest of the range is the shoot's.
        seed.client().assert_unreachable("10.250.8.1");

        // A new agent sweeps all connections.
        Update::Restart.set(&seed, &mut agent, "translate", "on-overlap");
        holds_for("the connection to stay open", brief(), || connection.echo(100).is_ok());
    }
}

#[test]
fn the_shoot_end_still_answers_on_the_transfer_network() {
    for builder in [Lab::builder(), Lab::builder().ha_over(Family::V4), Lab::builder().ha_over(Family::V6)] {
        let lab = builder.build();
        let agents = lab.start_agents();
        agents.seeds[0].wait_for_peer("agree");
        let [seed, shoot] = [Side::Seed, Side::Shoot].map(|side| lab.tunnel_address(side, 0, 0));
        lab.seed().client().ping(shoot).unwrap();
        assert_eq!(lab.seed().client().who(shoot), "shoot-end");
        lab.shoot().client().assert_unreachable(seed);
    }
}

#[track_caller]
fn assert_only_twinat_shields(server: &str) {
    for forgery in [Forgery::Handshake, Forgery::Reset] {
        let seed = Bare::new(Side::Seed, &Networks::overlapping().dual_stack());
        seed.enable_conntrack();
        seed.nft("table inet late { chain drops { type filter hook prerouting priority 0; iifname tun0 drop; }; }");
        let (_, entry) = forge(&seed, server, forgery);
        assert!(!entry.contains("ESTABLISHED"), "with a drop after conntrack, {forgery:?} left {entry}");

        for (networks, translate) in [(Networks::overlapping(), "always"), (Networks::disjoint(), "on-overlap")] {
            let seed = Bare::new(Side::Seed, &networks.dual_stack());
            let _agent = seed.agent().set("translate", translate).start();
            let (connection, entry) = forge(&seed, server, forgery);
            assert_is_open(&entry, &format!("{forgery:?}, translate {translate}"));
            connection.assert_alive();
        }
    }
}

#[track_caller]
fn assert_is_open(entry: &str, case: &str) {
    // The third word is the time left, which is days for an open connection.
    let seconds: u32 = entry.split_whitespace().nth(2).unwrap().parse().unwrap();
    assert!(entry.contains("ESTABLISHED") && seconds > 3600, "{case}: {entry}");
}

/// Connects to `server` in the seed, and imitates that connection from the tunnel. Returns it and its conntrack entry.
fn forge(seed: &Bare, server: &str, forgery: Forgery) -> (Connection, String) {
    let (tun, mut capture) = (seed.tun(), seed.capture());
    let connection = seed.client().connect(server).unwrap();
    assert_eq!(connection.greeting.host, "decoy");
    let (client, server) = (connection.stream.local_addr().unwrap(), connection.stream.peer_addr().unwrap());
    // Conntrack takes a reset only if it has the server's next sequence number.
    let greeting = capture.take_on("eth0").into_iter().rfind(|packet| packet.carries("decoy")).unwrap();
    let next = greeting.tcp().map(|tcp| tcp.sequence_number().wrapping_add(tcp.payload().len() as u32)).unwrap();

    match forgery {
        Forgery::Handshake => {
            tun.send(&packet::syn(client, server));
            tun.send(&packet::tcp(server, client, &[], |tcp| {
                (tcp.syn, tcp.ack, tcp.acknowledgment_number) = (true, true, 2);
            }));
        }
        Forgery::Reset => {
            tun.send(&packet::tcp(server, client, &[], |tcp| (tcp.rst, tcp.sequence_number) = (true, next)))
        }
    }
    (connection, tracked(seed, client.port()).concat())
}
