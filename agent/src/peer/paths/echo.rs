//! ICMP echoes to one path's gateway. The far kernel answers them, so they do not depend on the far agent.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use twinat_netlink::route::LinkIndex;

use crate::peer::error::Error;
use crate::peer::icmp::Echo;
use crate::peer::socket::{DatagramSocket, Envelope, Received};

/// An answer to an older echo than this many is not recognised.
const REMEMBERED: usize = 64;
/// Waking up is most of what an idle agent costs. On a steady path only one echo in this many is waited for, and timed.
/// The other answers are read at the start of the next round, before any counts as missed.
const AWAITED: u16 = 10;

/// Each path has a socket of its own: echoes that wait for a dead neighbour count against their socket's buffer.
pub struct Pinger {
    socket: DatagramSocket,
    gateway: IpAddr,
    latest: Echo,
    /// The echoes that have no answer yet, the latest first. Those that are waited for have their time.
    sent: VecDeque<(Echo, Option<Instant>)>,
}

/// One or more echoes came back.
pub struct EchoReply {
    /// Of the latest that was waited for.
    pub rtt: Option<Duration>,
}

impl Pinger {
    pub fn open(gateway: IpAddr) -> Result<Self, Error> {
        let socket = DatagramSocket::icmp(gateway).map_err(Error::CannotEcho)?;
        Ok(Pinger { socket, gateway, latest: Echo::new(gateway.is_ipv6()), sent: VecDeque::new() })
    }

    /// An echo that cannot be sent is one that goes unanswered.
    pub fn send(&mut self, link: LinkIndex, steady: bool, now: Instant) {
        self.latest = self.latest.successor();
        self.sent.truncate(REMEMBERED - 1);
        let is_awaited = !steady || self.latest.sequence().is_multiple_of(AWAITED);
        self.sent.push_front((self.latest, is_awaited.then_some(now)));
        let envelope = Envelope { remote: SocketAddr::new(self.gateway, 0), local: None, link };
        _ = self.socket.send(&self.latest.request(), envelope);
    }

    /// Whether an answer should be read as soon as it comes.
    pub fn is_waiting(&self) -> bool {
        self.sent.iter().any(|(_, at)| at.is_some())
    }

    /// Reads what has come. Only answers that came in over `link` count.
    pub fn receive(&mut self, link: Option<LinkIndex>, now: Instant) -> Option<EchoReply> {
        let mut buffer = [0; 128];
        let mut answer = None;
        for _ in 0..2 * REMEMBERED {
            let Some(Received { bytes, envelope, .. }) = self.socket.receive(&mut buffer) else { break };
            if (envelope.remote.ip(), Some(envelope.link)) == (self.gateway, link)
                && let Some(index) = self.sent.iter().position(|(echo, _)| echo.is_answered_by(bytes))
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
