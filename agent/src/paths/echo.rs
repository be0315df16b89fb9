//! ICMP echoes to one next hop. The far kernel answers them, so they do not depend on the far agent.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use crate::kernel::{Datagrams, Envelope, Error};
use crate::network::LinkIndex;
use crate::peer::nonce;

/// An answer to an older echo than this many is not recognised.
const REMEMBERED: usize = 64;
/// Waking is most of what an idle agent costs. On a steady path only one echo in this many is waited for, and timed.
/// The other answers are read at the start of the next round, before any counts as missed.
const AWAITED: u16 = 10;

/// Each path has a socket of its own: echoes that wait for a dead neighbour count against their socket's buffer.
pub struct Echoer {
    socket: Datagrams,
    next_hop: IpAddr,
    /// Fixed, so that all echoes are one connection to conntrack.
    id: u16,
    sequence: u16,
    /// The nonces that have no answer yet, the latest first. Those that are waited for have their time.
    sent: VecDeque<(u64, Option<Instant>)>,
}

/// One or more echoes came back.
pub struct Answer {
    /// Of the latest that was waited for.
    pub rtt: Option<Duration>,
}

impl Echoer {
    pub fn open(next_hop: IpAddr) -> Result<Self, Error> {
        let socket = Datagrams::icmp(next_hop.is_ipv6()).map_err(Error::CannotEcho)?;
        Ok(Echoer { socket, next_hop, id: nonce() as u16, sequence: 0, sent: VecDeque::new() })
    }

    /// An echo that cannot be sent is one that goes unanswered.
    pub fn send(&mut self, link: LinkIndex, steady: bool, now: Instant) {
        let nonce = nonce();
        self.sequence = self.sequence.wrapping_add(1);
        self.sent.truncate(REMEMBERED - 1);
        self.sent.push_front((nonce, (!steady || self.sequence.is_multiple_of(AWAITED)).then_some(now)));

        let kind = if self.socket.is_ipv6() { 128 } else { 8 };
        let mut echo =
            [&[kind, 0, 0, 0][..], &self.id.to_be_bytes(), &self.sequence.to_be_bytes(), &nonce.to_be_bytes()].concat();
        // The kernel overwrites the checksum, but for IPv4 on a raw socket.
        let sum: u32 = echo.as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum();
        let sum = (sum & 0xffff) + (sum >> 16);
        echo[2..4].copy_from_slice(&(!((sum + (sum >> 16)) as u16)).to_be_bytes());
        _ = self.socket.send(&echo, Envelope { remote: SocketAddr::new(self.next_hop, 0), local: None, link });
    }

    /// Whether an answer should be read as soon as it comes.
    pub fn is_waiting(&self) -> bool {
        self.sent.iter().any(|(_, at)| at.is_some())
    }

    /// Reads what has come. Only answers that came in over `link` count.
    pub fn receive(&mut self, link: Option<LinkIndex>, now: Instant) -> Option<Answer> {
        let (mut buffer, mut answer) = ([0; 128], None);
        let reply = if self.socket.is_ipv6() { 129 } else { 0 };
        for _ in 0..2 * REMEMBERED {
            let Some((bytes, envelope)) = self.socket.receive(&mut buffer) else { break };
            // A raw IPv4 socket gets the IP header too, and all of the namespace's ICMP.
            if let Some(&[kind, _, _, _, _, _, _, _, nonce @ ..]) = bytes.last_chunk::<16>()
                && (kind, envelope.remote.ip(), Some(envelope.link)) == (reply, self.next_hop, link)
                && let Some(index) = self.sent.iter().position(|&(sent, _)| sent.to_be_bytes() == nonce)
            {
                let rtt = self.sent[index].1.map(|sent| now.saturating_duration_since(sent));
                let answer = answer.get_or_insert(Answer { rtt });
                answer.rtt = rtt.or(answer.rtt);
                self.sent.truncate(index);
            }
        }
        answer
    }
}

impl AsFd for Echoer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
