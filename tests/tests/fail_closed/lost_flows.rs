//! An open connection whose conntrack entry is gone goes on, unless that could take it to another host.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::time::Duration;

use socket2::SockRef;
use twinat_lab::*;

use crate::{SWAPPED_NODES, Update, tracked, with_two_node_ranges};

const REAL: &str = "10.250.8.7";
const ALIAS: &str = "242.0.0.7";

/// What the seed end does when the shoot end changes its plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum SeedEnd {
    Disagrees,
    Follows,
    IsSilent,
}

#[test]
fn a_connection_goes_on_after_a_flush_at_the_shoot_end() {
    assert_connections_outlast_a_flush(&[Side::Shoot]);
}

#[test]
fn a_connection_goes_on_after_a_flush_at_the_seed_end() {
    assert_connections_outlast_a_flush(&[Side::Seed]);
}

#[test]
fn a_connection_goes_on_after_a_flush_at_both_ends() {
    assert_connections_outlast_a_flush(&[Side::Seed, Side::Shoot]);
}

#[test]
fn a_connection_goes_on_after_damage_a_new_guard_and_a_flush() {
    let lab = lab();
    let mut agents = lab.start_agents_with(|agent| agent.set("lock-table", "guard"));
    let agent = &mut agents.seeds[0];
    for damage in ["flush ruleset", "add table inet twinat { flags dormant; }", "flush chain inet twinat output"] {
        let before = lab.seed().proxy().connect(REAL).unwrap();
        agent.signal(Signal::SIGSTOP);
        lab.seed().nft(damage);
        let meanwhile = lab.seed().proxy().connect(REAL).unwrap();
        agent.signal(Signal::SIGCONT);
        agent.wait_for_count("drift_repairs_total", &[], 1);

        agent.restart(Signal::SIGKILL);
        lab.seed().run("conntrack -F");
        [before, meanwhile].iter().for_each(Connection::assert_alive);
    }
    assert_eq!(lab.decoy().visits(), []);
    assert_eq!(lab.seed().client().who(REAL), "decoy");
}

#[test]
fn data_still_arrives_long_after_the_server_has_half_closed() {
    let lab = lab();
    let _agents = lab.start_agents();
    let ends = [lab.seed(), lab.shoot()];
    ends.iter().for_each(|end| end.set_sysctl("net.netfilter.nf_conntrack_tcp_timeout_close_wait", "1"));
    let listener = lab.shoot_hosts().enter(|| TcpListener::bind("0.0.0.0:7443")).unwrap();
    let mut client = lab.seed().proxy().tcp(REAL, 7443).unwrap();
    let mut server = listener.accept().unwrap().0;
    server.set_read_timeout(Some(patience())).unwrap();
    server.shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    wait_until("both ends to forget the flow", || ends.iter().all(|end| tracked(end, 7443).is_empty()));

    let mut at_decoy = lab.decoy().capture();
    client.write_all(b"late").unwrap();
    let mut received = [0; 4];
    server.read_exact(&mut received).expect("the late data");
    assert_eq!(&received, b"late");
    assert!(!at_decoy.take().iter().any(|packet| packet.carries("late")));
}

#[test]
fn beside_vpn2_a_connection_goes_on_after_idling_past_the_timeout() {
    let lab = lab();
    lab.shoot().install_vpn2(Iptables::Legacy);
    let _agents = lab.start_agents();
    lab.shoot().set_sysctl("net.netfilter.nf_conntrack_tcp_timeout_established", "1");
    let connection = lab.seed().proxy().connect(REAL).unwrap();
    assert_eq!(connection.greeting.host, "shoot");
    wait_until("the shoot end to forget the flow", || tracked(lab.shoot(), ECHO_PORT).is_empty());
    connection.assert_alive();
}

#[test]
fn a_connection_is_reset_if_its_alias_changed_and_the_seed_end_disagrees() {
    Update::BOTH.into_iter().for_each(|update| assert_a_changed_alias_resets(update, SeedEnd::Disagrees));
}

#[test]
fn a_connection_is_reset_if_its_alias_changed_and_the_seed_end_follows() {
    Update::BOTH.into_iter().for_each(|update| assert_a_changed_alias_resets(update, SeedEnd::Follows));
}

#[test]
fn a_connection_is_reset_if_its_alias_changed_and_the_seed_end_is_silent() {
    Update::BOTH.into_iter().for_each(|update| assert_a_changed_alias_resets(update, SeedEnd::IsSilent));
}

#[test]
fn a_socket_accepted_on_a_port_that_the_proxy_dialled_from_sends_nothing_to_the_shoot() {
    let lab = lab();
    let _agents = lab.start_agents();
    let (seed, proxy) = (lab.seed(), lab.seed().proxy());
    let mut capture = seed.capture();
    let _server = lab.shoot_hosts().enter(|| TcpListener::bind("0.0.0.0:7443")).unwrap();
    let mut dialled = proxy.clone().source(seed.address(), 40_000).tcp("10.100.9.9", 7443).unwrap();
    dialled.write_all(b"for the shoot").unwrap();
    wait_until("the payload in the tunnel", || {
        capture.take_on("tun0").iter().any(|sent| sent.carries("for the shoot"))
    });
    // A reset frees the port at once.
    SockRef::from(&dialled).set_linger(Some(Duration::ZERO)).unwrap();
    drop(dialled);
    seed.run("conntrack -F");

    let listener = proxy.enter(|| TcpListener::bind("0.0.0.0:40000")).unwrap();
    // The first client has the very addresses and ports of the dialled connection.
    for client_port in [7443, 7444] {
        let mut client = lab.decoy().client().source("10.100.9.9", client_port).tcp(seed.address(), 40_000).unwrap();
        let mut accepted = proxy.enter(|| listener.accept()).unwrap().0;
        accepted.write_all(b"secret").unwrap();
        client.read_exact(&mut [0; 6]).unwrap();
        // The client's ACK must not come after the flush, where it would make a new flow.
        client.write_all(b"?").unwrap();
        accepted.read_exact(&mut [0]).unwrap();

        seed.run("conntrack -F");
        let _ = accepted.write_all(b"secret");
        holds_for(&format!("no secret in the tunnel, with the client at port {client_port}"), 2 * brief(), || {
            !capture.take_on("tun0").iter().any(|packet| packet.carries("secret"))
        });
    }
}

#[test]
fn a_connection_to_a_changed_alias_does_not_follow_it_through_a_new_shoot_end() {
    let lab = lab();
    let mut agents = lab.start_agents_with(AgentBuilder::config_file);
    let mut connection = lab.seed().client().connect(ALIAS).unwrap();
    assert_eq!(connection.greeting.local, ip(REAL));

    // Like a new pod, the shoot end now remembers neither its flows nor its aliases.
    let settings = agents.shoots[0].settings().set("shoot-nodes", SWAPPED_NODES);
    agents.shoots[0].stop(Signal::SIGTERM);
    lab.shoot().run("nft delete table inet twinat");
    lab.shoot().run("conntrack -F");
    agents.shoots[0] = AgentBuilder::new(lab.shoot(), settings).start();
    Update::Reload.set(lab.seed(), &mut agents.seeds[0], "shoot-nodes", SWAPPED_NODES);
    lab.seed().client().wait_for_host(ALIAS, "shoot");

    let mut capture = lab.shoot_hosts().capture();
    let echo = connection.stream.write_all(b"secret").and_then(|()| connection.stream.read_exact(&mut [0; 6]));
    assert!(!capture.take().iter().any(|packet| packet.carries("secret")));
    assert_eq!(echo.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
}

fn lab() -> Lab {
    Lab::builder().networks(with_two_node_ranges(Networks::overlapping())).build()
}

fn assert_connections_outlast_a_flush(sides: &[Side]) {
    let lab = lab();
    let _agents = lab.start_agents();
    let connections = [REAL, ALIAS, "10.100.9.9"].map(|address| lab.seed().proxy().connect(address).unwrap());
    assert!(connections.iter().all(|connection| connection.greeting.host == "shoot"));
    let mut at_decoy = lab.decoy().capture();
    // The second round shows that a connection which has gone on once can do so again.
    for _ in 0..2 {
        for end in [lab.seed(), lab.shoot()].into_iter().filter(|end| sides.contains(&end.side())) {
            end.run("conntrack -F");
        }
        connections.iter().for_each(Connection::assert_alive);
        connections[0].echo(200_000).unwrap();
    }
    assert!(!at_decoy.take().iter().any(|packet| packet.tcp().is_some()));
    assert_eq!(lab.seed().client().who(REAL), "decoy");
}

fn assert_a_changed_alias_resets(update: Update, seed_end: SeedEnd) {
    let lab = lab();
    let mut agents = lab.start_agents_with(AgentBuilder::config_file);
    let (seed, shoot) = (&mut agents.seeds[0], &mut agents.shoots[0]);
    shoot.wait_for_peer("agree");
    let connections = [REAL, ALIAS].map(|address| (address, lab.seed().proxy().connect(address).unwrap()));
    assert!(connections.iter().all(|(_, connection)| connection.greeting.local == ip(REAL)));
    if seed_end == SeedEnd::IsSilent {
        seed.signal(Signal::SIGSTOP);
    }

    // With the flows gone, nothing in conntrack says what the alias meant.
    lab.shoot().run("conntrack -F");
    update.set(lab.shoot(), shoot, "shoot-nodes", SWAPPED_NODES);
    if seed_end == SeedEnd::Follows {
        Update::Reload.set(lab.seed(), seed, "shoot-nodes", SWAPPED_NODES);
    }
    if seed_end == SeedEnd::Disagrees {
        shoot.wait_for_peer("mismatch");
    } else {
        lab.seed().client().wait_for_host(ALIAS, "shoot");
    }

    let mut captures = [lab.decoy().capture(), lab.shoot_hosts().capture()];
    for (address, mut connection) in connections {
        let case = format!("{update:?}, dialled as {address}");
        let echo = connection.stream.write_all(b"secret").and_then(|()| connection.stream.read_exact(&mut [0; 6]));
        let [in_seed, in_shoot] = captures.each_mut().map(Capture::take);
        let elsewhere = in_shoot.iter().filter(|packet| !packet.outgoing && packet.destination != ip(REAL));
        let strays: Vec<_> = in_seed.iter().chain(elsewhere).filter(|packet| packet.carries("secret")).collect();
        assert!(strays.is_empty(), "{case}: {strays:?}");
        // A seed end that has followed may take a connection to the real address there by the new alias.
        let went_on = echo.is_ok() && seed_end == SeedEnd::Follows && address == REAL;
        let outcome = echo.map_err(|error| error.kind());
        let reset = matches!(outcome, Err(ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted));
        assert!(reset || went_on, "{case}: {outcome:?}");
    }
}
