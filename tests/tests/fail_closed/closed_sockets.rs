//! The kernel retransmits for a socket after it is closed, and such a socket has no gid to say that it was the proxy's.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;

use twinat_lab::*;

use crate::{SWAPPED_NODES, Update, with_two_node_ranges};

/// In the second node range. The decoy answers there too.
const TARGET: &str = "10.251.0.9";
const TRANSLATED: &str = "always";
const ROUTED: &str = "on-overlap";

#[test]
fn nothing_strays_when_conntrack_is_flushed() {
    let mut stall = Stall::new(TRANSLATED);
    stall.lab.seed().run("conntrack -F");
    stall.assert_nothing_strays("a flush");
}

#[test]
fn nothing_strays_when_the_alias_moves() {
    for update in Update::BOTH {
        Stall::through(TRANSLATED, update, "shoot-nodes", SWAPPED_NODES);
    }
}

#[test]
fn nothing_strays_when_translation_ends() {
    for update in Update::BOTH {
        Stall::through(TRANSLATED, update, "translate", ROUTED);
    }
}

#[test]
fn nothing_strays_when_translation_begins() {
    for update in Update::BOTH {
        Stall::through(ROUTED, update, "translate", TRANSLATED);
    }
}

#[test]
fn another_clients_connection_is_reset_when_translation_begins() {
    let lab = Lab::builder().networks(with_two_node_ranges(Networks::disjoint())).build();
    let mut agents = lab.start_agents_with(|agent| agent.config_file().set("translate", ROUTED));
    let mut connection = lab.seed().client().connect(TARGET).unwrap();
    assert_eq!(connection.greeting.host, "shoot");
    let mut at_decoy = lab.decoy().capture();

    Update::Reload.set(lab.seed(), &mut agents.seeds[0], "translate", TRANSLATED);
    agents.seeds[0].wait_for_count("conntrack_deleted_total", &[], 1);
    let echo = connection.stream.write_all(b"secret").and_then(|()| connection.stream.read_exact(&mut [0; 6]));
    assert_eq!(echo.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    assert!(!at_decoy.take().iter().any(|packet| packet.carries("secret")));
    // For this client the address is now the seed's own.
    assert_eq!(lab.seed().client().who(TARGET), "decoy");
}

#[test]
fn removing_a_translated_range_ends_its_connections() {
    assert_removal_ends_connections(TRANSLATED);
}

#[test]
fn removing_a_routed_range_ends_its_connections() {
    assert_removal_ends_connections(ROUTED);
}

#[test]
fn another_clients_closed_socket_still_delivers_to_the_seeds_host() {
    let seed = Bare::seed();
    let _tun = seed.tun();
    let _agent = seed.agent().start();
    let listener = seed.cluster.enter(|| TcpListener::bind("0.0.0.0:7443")).unwrap();
    let mut client = seed.client().tcp("10.100.9.9", 7443).unwrap();
    let (mut server, port) = (listener.accept().unwrap().0, client.local_addr().unwrap().port());

    seed.cluster.nft("table ip deaf { chain input { type filter hook input priority 0; tcp dport 7443 drop; }; }");
    client.write_all(b"last words").unwrap();
    drop(client);
    wait_until("a retransmission", || retransmissions(&seed, port) > Some(0));
    seed.cluster.nft("delete table ip deaf");

    let mut received = String::new();
    server.set_read_timeout(Some(patience())).unwrap();
    server.read_to_string(&mut received).unwrap();
    assert_eq!(received, "last words");
    drop(server);
    wait_until("the last ACK", || seed.cluster.run("ss -Htn state last-ack").is_empty());
}

fn assert_removal_ends_connections(translate: &str) {
    for update in Update::BOTH {
        let stall = Stall::through(translate, update, "shoot-nodes", "10.250.8.0/24");
        for mut connection in [Some(stall.busy), (!stall.idle_failed).then_some(stall.idle)].into_iter().flatten() {
            let read = connection.stream.read(&mut [0]).map_err(|error| error.kind());
            assert!(!matches!(read, Ok(_) | Err(ErrorKind::WouldBlock)), "{update:?}: an open socket got {read:?}");
        }
        // The address is now the seed's own, also for the proxy.
        assert_eq!(stall.lab.seed().proxy().who(TARGET), "decoy");
    }
}

/// A tunnel that carries nothing, under three of the proxy's connections to [`TARGET`].
struct Stall {
    agents: Agents,
    lab: Lab,
    at_decoy: Capture,
    /// The port of a socket that was closed with data under way.
    closed: u16,
    /// Open, with data under way.
    busy: Connection,
    /// Open, and quiet until after the change.
    idle: Connection,
    /// Whether the write to `idle` took the socket's error, which a socket reports only once.
    idle_failed: bool,
}

impl Stall {
    fn new(translate: &str) -> Self {
        let lab = Lab::builder().networks(with_two_node_ranges(Networks::disjoint())).build();
        let agents = lab.start_agents_with(|agent| agent.config_file().set("translate", translate));
        let mut at_decoy = lab.decoy().capture();
        let [mut closed, mut busy, idle] = [(); 3].map(|()| lab.seed().proxy().connect(TARGET).unwrap());
        assert_eq!(closed.greeting.host, "shoot");
        assert_eq!(lab.seed().client().who("10.100.9.9"), "decoy");
        assert!(at_decoy.take().iter().any(|packet| packet.tcp().is_some()), "the capture sees what reaches the decoy");

        lab.set_end_cut_off(Side::Shoot, 0, true);
        closed.stream.write_all(b"secret").unwrap();
        busy.stream.write_all(b"secret").unwrap();
        Self { agents, lab, at_decoy, closed: local_port(&closed), busy, idle, idle_failed: false }
    }

    /// Changes a setting of the seed end during a stall, and checks that nothing strays.
    #[track_caller]
    fn through(translate: &str, update: Update, key: &str, value: &str) -> Self {
        let mut stall = Self::new(translate);
        update.set(stall.lab.seed(), &mut stall.agents.seeds[0], key, value);
        stall.assert_nothing_strays(&format!("{update:?}"));
        stall
    }

    /// Watches the decoy until each socket has sent again, or is gone.
    #[track_caller]
    fn assert_nothing_strays(&mut self, cause: &str) {
        let mut strays = || {
            let packets = self.at_decoy.take().into_iter();
            let strays: Vec<_> = packets.filter(|packet| packet.destination == ip(TARGET)).collect();
            assert_eq!(strays, [], "after {cause}; the closed socket has the port {}", self.closed);
        };
        // The sweep may come a little after the change.
        holds_for("no stray", brief(), || {
            strays();
            true
        });
        self.idle_failed = self.idle.stream.write_all(b"secret").is_err();
        let ports = [self.closed, local_port(&self.busy), local_port(&self.idle)];
        for (port, before) in ports.map(|port| (port, retransmissions(self.lab.seed(), port))) {
            wait_until("a socket to send again", || {
                let now = retransmissions(self.lab.seed(), port);
                now.is_none() || now > before
            });
        }
        strays();
    }
}

fn local_port(connection: &Connection) -> u16 {
    connection.stream.local_addr().unwrap().port()
}

/// How often the socket at `port` has retransmitted, or `None` if it has nothing under way.
fn retransmissions(netns: &Netns, port: u16) -> Option<u32> {
    // As in `timer:(on,372ms,2)`.
    let socket = netns.run(&format!("ss -Htno sport = :{port}"));
    let timer = socket.split_once("timer:(")?.1.split_once(')')?.0;
    timer.rsplit(',').next()?.parse().ok()
}
