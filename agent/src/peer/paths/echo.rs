//! ICMP echoes to one path's gateway. The far kernel answers them, so they do not depend on the far agent.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use twinat_netlink::route::LinkIndex;

use crate::peer::error::Error;
use crate::peer::socket::{DatagramSocket, Envelope, Received};
use crate::peer::wire::nonce;

const ICMP_ECHO_REQUEST: u8 = 8;
const ICMP_ECHO_REPLY: u8 = 0;
const ICMPV6_ECHO_REQUEST: u8 = 128;
const ICMPV6_ECHO_REPLY: u8 = 129;

/// An answer to an older echo than this many is not recognised.
const REMEMBERED: usize = 64;
/// Waking up is most of what an idle agent costs. On a steady path only one echo in this many is waited for, and timed.
/// The other answers are read at the start of the next round, before any counts as missed.
const AWAITED: u16 = 10;

/// Each path has a socket of its own: echoes that wait for a dead neighbour count against their socket's buffer.
pub struct Pinger {
    socket: DatagramSocket,
    gateway: IpAddr,
    /// Fixed, so that all echoes are one connection to conntrack.
    id: u16,
    sequence: u16,
    /// The nonces that have no answer yet, the latest first. Those that are waited for have their time.
    sent: VecDeque<(u64, Option<Instant>)>,
}

/// One or more echoes came back.
pub struct EchoReply {
    /// Of the latest that was waited for.
    pub rtt: Option<Duration>,
}

impl Pinger {
    pub fn open(gateway: IpAddr) -> Result<Self, Error> {
        let socket = DatagramSocket::icmp(gateway.is_ipv6()).map_err(Error::CannotEcho)?;
        Ok(Pinger { socket, gateway, id: nonce() as u16, sequence: 0, sent: VecDeque::new() })
    }

    /// An echo that cannot be sent is one that goes unanswered.
    pub fn send(&mut self, link: LinkIndex, steady: bool, now: Instant) {
        let nonce = nonce();
        self.sequence = self.sequence.wrapping_add(1);
        self.sent.truncate(REMEMBERED - 1);
        let is_awaited = !steady || self.sequence.is_multiple_of(AWAITED);
        self.sent.push_front((nonce, is_awaited.then_some(now)));

        let kind = if self.socket.is_ipv6() { ICMPV6_ECHO_REQUEST } else { ICMP_ECHO_REQUEST };
        let mut echo =
            [&[kind, 0, 0, 0][..], &self.id.to_be_bytes(), &self.sequence.to_be_bytes(), &nonce.to_be_bytes()].concat();
        // The kernel fills in the checksum itself, except for IPv4 on a raw socket.
        let checksum = internet_checksum::checksum(&echo);
        echo[2..4].copy_from_slice(&checksum);
        _ = self.socket.send(&echo, Envelope { remote: SocketAddr::new(self.gateway, 0), local: None, link });
    }

    /// Whether an answer should be read as soon as it comes.
    pub fn is_waiting(&self) -> bool {
        self.sent.iter().any(|(_, at)| at.is_some())
    }

    /// Reads what has come. Only answers that came in over `link` count.
    pub fn receive(&mut self, link: Option<LinkIndex>, now: Instant) -> Option<EchoReply> {
        let mut buffer = [0; 128];
        let mut answer = None;
        let reply = if self.socket.is_ipv6() { ICMPV6_ECHO_REPLY } else { ICMP_ECHO_REPLY };
        for _ in 0..2 * REMEMBERED {
            let Some(Received { bytes, envelope, .. }) = self.socket.receive(&mut buffer) else { break };
            // A raw IPv4 socket gets the IP header too, and all of the namespace's ICMP.
            if let Some(&[kind, _, _, _, _, _, _, _, nonce @ ..]) = bytes.last_chunk::<16>()
                && (kind, envelope.remote.ip(), Some(envelope.link)) == (reply, self.gateway, link)
                && let Some(index) = self.sent.iter().position(|&(sent, _)| sent.to_be_bytes() == nonce)
            {
                let rtt = self.sent[index].1.map(|sent| now.saturating_duration_since(sent));
                let answer = answer.get_or_insert(EchoReply { rtt });
                answer.rtt = rtt.or(answer.rtt);
                self.sent.truncate(index);
            }
        }
        answer
    }
}

impl AsFd for Pinger {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
