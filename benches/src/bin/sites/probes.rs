//! Plays the customers' agents at a hub's tunnel.

use std::collections::HashMap;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, TryRecvError};

use etherparse::{Ipv4Header, UdpHeader};
use nix::poll::{PollFd, PollFlags, poll};
use twinat_lab::packet;

use crate::customer::{Customer, HUB_ALIAS, LAN};
use crate::hub::Hub;

const PROBE_PORT: u16 = 9471;
/// The port that the customers' own probes come from.
const SOURCE_PORT: u16 = 40000;
// How the messages of agent/src/peer/wire/mutual.rs begin. The flags and the nonce follow.
const PROBE: &[u8] = b"TWNT\x01\x03";
const REPLY: &[u8] = b"TWNT\x01\x04";
const FULL_SIZED: u8 = 1;

/// Answers each probe and sends the same back, as a customer's agent probes the hub just as often. It ends when the
/// sender of `stop` is dropped, and returns how many replies the hub has sent.
pub fn answer(hub: &Hub, stop: &Receiver<()>) -> usize {
    let customers: HashMap<_, _> =
        hub.flows.customers.iter().map(|customer| (customer.alias.network(), customer)).collect();
    let (mut file, mut buffer, mut replies) = (hub.end.tun.file(), [0; 2048], 0);
    while stop.try_recv() != Err(TryRecvError::Disconnected) {
        let Ok(length) = file.read(&mut buffer) else {
            poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], 100u8).expect("poll a tun device");
            continue;
        };
        let (ip, rest) = Ipv4Header::from_slice(&buffer[..length]).expect("an IPv4 packet");
        let (udp, message) = UdpHeader::from_slice(rest).expect("a datagram");
        if message.starts_with(REPLY) {
            replies += 1;
            continue;
        }
        assert_eq!(Ipv4Addr::from(ip.source), HUB_ALIAS.network(), "a probe was not translated");
        let send = |from, to, message: &[u8]| {
            let (from, to) = (SocketAddr::from((ip.destination, from)), SocketAddr::from((ip.source, to)));
            hub.end.tun.send(&packet::udp(from, to, message));
        };
        send(PROBE_PORT, udp.source_port, &reply(customers[&ip.destination.into()], message));
        send(SOURCE_PORT, PROBE_PORT, message);
    }
    replies
}

/// The reply of a ready agent: its name, and its one network.
fn reply(Customer { name, alias, .. }: &Customer, probe: &[u8]) -> Vec<u8> {
    let (flags, rest) = probe.strip_prefix(PROBE).and_then(<[u8]>::split_first).expect("a probe");
    let name = [&[name.len() as u8], name.as_bytes()].concat();
    let networks = [&[1, LAN.prefix_len()][..], &alias.network().octets(), &LAN.network().octets()].concat();
    let mut reply = [REPLY, &[0], &rest[..8], &name, &networks].concat();
    if flags & FULL_SIZED != 0 {
        reply.resize(probe.len(), 0);
    }
    reply
}
