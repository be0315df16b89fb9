//! The bytes of probes and replies. docs/ha.md describes the format.
//!
//! A recording is a conversation between two released agents: each distinct probe, and its reply. The test plays one
//! end from the recording, through a tun device, against the binary at the other.

use std::net::SocketAddr;
use std::ops::Range;

use etherparse::TransportSlice;
use twinat_lab::recording::{ARROW, recorded};
use twinat_lab::*;

use crate::samples::expand;

const PROBE_PORT: u16 = 9471;
const SEED_ADDRESS: &str = "fd8f:6d53:b97a:1::1";
const SHOOT_ADDRESS: &str = "fd8f:6d53:b97a:1::1000";

const FLAGS: usize = 6;
const NONCE: Range<usize> = 7..15;
/// The other fields that differ from run to run: a probe's instance and sequence number, and a reply's id of its end.
const PROBE_IDS: Range<usize> = 23..39;
const REPLY_ID: Range<usize> = 23..31;
const RELEASED_PROBE_FLAGS: u8 = 0x1f;
const RELEASED_REPLY_FLAGS: u8 = 0x07;

#[derive(Default)]
struct Scenario {
    name: &'static str,
    networks: Networks,
    ha: bool,
    /// The node ranges at the seed end and at the shoot end, in place of those in `networks`.
    nodes: Option<[&'static str; 2]>,
    shoot_cannot_forward: bool,
    /// The `peer_state` that both ends come to.
    state: &'static str,
}

struct Exchange {
    probe: Vec<u8>,
    reply: Vec<u8>,
}

#[test]
fn equal_plans() {
    Scenario { name: "equal", state: "agree", ..Scenario::default() }.check();
}

#[test]
fn plans_that_conflict_on_their_second_page() {
    let nodes = ["172.16.0.0/24*120,10.8.0.0/24,10.9.0.0/24", "172.16.0.0/24*120,10.9.0.0/24,10.8.0.0/24"];
    Scenario { name: "conflict", nodes: Some(nodes), state: "mismatch", ..Scenario::default() }.check();
}

#[test]
fn plans_that_differ_without_a_conflict() {
    let nodes = ["10.8.0.0/24", "10.8.0.0/24,10.9.0.0/24"];
    Scenario { name: "superset", nodes: Some(nodes), state: "agree", ..Scenario::default() }.check();
}

#[test]
fn an_unready_shoot_end() {
    Scenario { name: "unready", shoot_cannot_forward: true, state: "agree", ..Scenario::default() }.check();
}

#[test]
fn ha_with_aliases() {
    Scenario { name: "ha", ha: true, state: "agree", ..Scenario::default() }.check();
}

#[test]
fn ha_with_real_addresses_of_both_families() {
    let networks = Networks::disjoint().dual_stack();
    Scenario { name: "ha-routed", networks, ha: true, state: "agree", ..Scenario::default() }.check();
}

impl Scenario {
    fn check(&self) {
        let text = recorded(&format!("probes-{}.txt", self.name), || self.record());
        let exchanges = text.lines().map(|line| {
            let (probe, reply) = line.split_once(ARROW).expect("a probe and its reply");
            Exchange { probe: from_hex(probe), reply: from_hex(reply) }
        });
        let conversation: Vec<_> = exchanges.collect();
        self.play_the_seed_end(&conversation);
        self.play_the_shoot_end(&conversation);
    }

    fn play_the_seed_end(&self, conversation: &[Exchange]) {
        let (_end, tun, agent) = self.start(Side::Shoot);
        assert_eq!(agent.status()["peer"]["state"], "silent");
        let (from, to) = (socket_address(SEED_ADDRESS, 40000), socket_address(SHOOT_ADDRESS, PROBE_PORT));
        for (nonce, exchange) in (1u64..).zip(conversation) {
            tun.send(&packet::udp(from, to, &with_nonce(&exchange.probe, &nonce.to_be_bytes())));
            let reply = payload(&tun.expect(is_probe_traffic));
            assert_eq!(reply[NONCE], nonce.to_be_bytes());
            let reply = blank(reply, REPLY_ID);
            if self.shoot_cannot_forward {
                // The reason may be reworded, so the comparison ends before it.
                assert!(extends(&reply, &exchange.reply[..REPLY_ID.end], RELEASED_REPLY_FLAGS), "{}", to_hex(&reply));
                assert!((1..=reply.len() - REPLY_ID.end - 1).contains(&reply[REPLY_ID.end].into()));
            } else {
                assert!(extends(&reply, &exchange.reply, RELEASED_REPLY_FLAGS), "a changed reply: {}", to_hex(&reply));
            }
        }
        agent.wait_for_peer(self.state);
    }

    fn play_the_shoot_end(&self, conversation: &[Exchange]) {
        let (_end, tun, agent) = self.start(Side::Seed);
        assert_eq!(agent.status()["peer"]["state"], "silent");
        let mut seen = vec![false; conversation.len()];
        wait_until("every recorded probe", || {
            let packet = tun.expect(is_probe_traffic);
            let (sent, (from, to)) = (payload(&packet), addresses(&packet));
            let probe = blank(sent.clone(), PROBE_IDS);
            let index = conversation.iter().position(|known| extends(&probe, &known.probe, RELEASED_PROBE_FLAGS));
            let index = index.unwrap_or_else(|| panic!("the release never sent the probe {}", to_hex(&probe)));
            tun.send(&packet::udp(to, from, &with_nonce(&conversation[index].reply, &sent[NONCE])));
            seen[index] = true;
            !seen.contains(&false)
        });
        agent.wait_for_peer(self.state);
        assert_eq!(agent.status()["peer"]["peers"][0]["unready"].is_string(), self.shoot_cannot_forward);
    }

    /// Passes packets between two agents until the seed end has nothing new to say.
    fn record(&self) -> String {
        let (_shoot, shoot_tun, _shoot_agent) = self.start(Side::Shoot);
        let (_seed, seed_tun, _seed_agent) = self.start(Side::Seed);
        let (mut lines, mut repeats) = (Vec::new(), 0);
        while repeats < 3 {
            let probe = seed_tun.expect(is_probe_traffic);
            shoot_tun.send(&probe.bytes);
            let reply = shoot_tun.expect(is_probe_traffic);
            seed_tun.send(&reply.bytes);
            let (probe, reply) = (blank(payload(&probe), PROBE_IDS), blank(payload(&reply), REPLY_ID));
            let line = format!("{}{ARROW}{}\n", to_hex(&probe), to_hex(&reply));
            if lines.contains(&line) {
                repeats += 1;
            } else {
                lines.push(line);
                repeats = 0;
            }
        }
        lines.concat()
    }

    fn start(&self, side: Side) -> (Bare, Tun, Agent) {
        let end = Bare::new(side, &self.networks);
        let tun = end.tun();
        let mut agent = end.agent();
        if self.ha {
            agent = agent.set("topology", "ha").set(if side == Side::Seed { "path" } else { "tunnel" }, "tun0");
        }
        if let Some([at_seed, at_shoot]) = self.nodes {
            agent = agent.set("shoot-nodes", expand(if side == Side::Seed { at_seed } else { at_shoot }));
        }
        let agent = match side {
            Side::Seed => agent.set("peer", SHOOT_ADDRESS).start(),
            Side::Shoot if self.shoot_cannot_forward => {
                let agent = agent.start();
                end.set_forwarding(false);
                wait_until("the shoot end to be unready", || !agent.is_ready());
                agent
            }
            Side::Shoot => agent.start(),
        };
        (end, tun, agent)
    }
}

/// Whether `message` is `released`, apart from what the format lets a later release add: flags, and bytes at the end.
fn extends(message: &[u8], released: &[u8], released_flags: u8) -> bool {
    let mut message = message.to_vec();
    message[FLAGS] &= released_flags;
    message.starts_with(released)
}

/// Zeroes the nonce and `ids`.
fn blank(mut message: Vec<u8>, ids: Range<usize>) -> Vec<u8> {
    message[NONCE].fill(0);
    message[ids].fill(0);
    message
}

fn with_nonce(message: &[u8], nonce: &[u8]) -> Vec<u8> {
    let mut message = message.to_vec();
    message[NONCE].copy_from_slice(nonce);
    message
}

fn is_probe_traffic(packet: &Captured) -> bool {
    packet.tcp().is_none() && packet.ports().is_some_and(|(from, to)| from == PROBE_PORT || to == PROBE_PORT)
}

fn payload(packet: &Captured) -> Vec<u8> {
    let Some(TransportSlice::Udp(datagram)) = packet.transport() else { panic!("{packet:?} is no datagram") };
    datagram.payload().to_vec()
}

fn addresses(packet: &Captured) -> (SocketAddr, SocketAddr) {
    let (from, to) = packet.ports().expect("a datagram has ports");
    ((packet.source, from).into(), (packet.destination, to).into())
}

fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn from_hex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}
