//! One canary, from its SYN to its outcome.

use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use twinat_netlink::nft::Sender;

use crate::dataplane::open_as;
use crate::intent::MAX_CANARY_HOPS;

/// What the callee's agent sends first.
pub(super) const GREETING: &[u8] = b"TWNT\x01";
/// The most that is echoed, which is more than any segment holds.
pub(super) const MAX_ECHO: usize = 1 << 16;
/// An attempt ends after this long, at both ends.
pub(super) const LIFETIME: Duration = Duration::from_secs(3);

const ICMP_TIME_EXCEEDED: u8 = 11;
const ICMPV6_TIME_EXCEEDED: u8 = 3;

/// What to send.
#[derive(Clone, Copy, Debug)]
pub struct Canary<'a> {
    pub destination: SocketAddr,
    pub senders: &'a [Sender],
    pub hop_limit: u8,
    /// Whether a segment of the largest size goes there and back too.
    pub is_full_sized: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered,
    /// The greeting came, but the echo of the full-sized segment did not.
    TooLarge,
    /// Something accepted the connection, and did not greet as an agent does.
    Accepted,
    /// A reset came back.
    Refused,
    /// Its hop limit ran out, so no rule handed it to an agent.
    Expired,
    /// It could not be sent, or another ICMP error came back.
    Failed(Errno),
    Silent,
}

pub struct Attempt {
    socket: Socket,
    destination: SocketAddr,
    is_full_sized: bool,
    /// How many bytes have come, and how many are expected with the echo.
    received: usize,
    expected: usize,
    deadline: Instant,
}

/// The hop limit that runs out at the callee's end, from the one with which its reply to a probe arrived. That reply
/// left with the largest hop limit, and has passed as many routers as a canary will.
pub fn hop_limit_after(reply_hop_limit: u8) -> u8 {
    (u8::MAX - reply_hop_limit).saturating_add(1)
}

impl Attempt {
    /// Opens the socket, and sends nothing yet.
    pub fn new(canary: Canary<'_>, now: Instant) -> io::Result<Self> {
        let Canary { destination, senders, hop_limit, is_full_sized } = canary;
        let open = || Socket::new(Domain::for_address(destination), Type::STREAM.nonblocking(), None);
        let (socket, _) = open_as(senders, open)?;
        let hop_limit = hop_limit.clamp(1, MAX_CANARY_HOPS).into();
        if destination.is_ipv6() {
            socket.set_unicast_hops_v6(hop_limit)?;
            setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?;
        } else {
            socket.set_ttl_v4(hop_limit)?;
            setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?;
        }
        // Closing then sends a reset, which leaves nothing behind that could be sent again or wait in TIME_WAIT.
        socket.set_linger(Some(Duration::ZERO))?;
        let deadline = now + LIFETIME;
        Ok(Attempt { socket, destination, is_full_sized, received: 0, expected: GREETING.len(), deadline })
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Sends the SYN. The outcome is known at once if that fails.
    pub(super) fn start(&self) -> Option<Outcome> {
        let error = self.socket.connect(&self.destination.into()).err()?;
        (error.raw_os_error() != Some(libc::EINPROGRESS)).then(|| self.outcome_of(&error))
    }

    /// Reads what has come, and returns the outcome once it is known.
    pub(super) fn poll(&mut self, now: Instant) -> Option<Outcome> {
        let mut buffer = [0; 2048];
        while self.received < self.expected {
            let length = match self.socket.read(&mut buffer) {
                Ok(0) => return Some(self.outcome_so_far()),
                Ok(length) => length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    // An ICMP error that does not end the connection would keep the socket readable.
                    self.has_expired();
                    return (now >= self.deadline).then(|| self.outcome_so_far());
                }
                Err(error) => return Some(self.outcome_of(&error)),
            };
            let rest_of_greeting = GREETING.get(self.received..).unwrap_or_default();
            if buffer[..length].iter().zip(rest_of_greeting).any(|(byte, expected)| byte != expected) {
                return Some(Outcome::Accepted);
            }
            self.received += length;
            if self.is_full_sized && self.received == GREETING.len() {
                match self.send_a_full_segment() {
                    Ok(length) => self.expected += length,
                    Err(_) => return Some(Outcome::TooLarge),
                }
            }
        }
        Some(Outcome::Answered)
    }

    /// Starts it, and waits for the outcome for this long at most.
    pub fn run(&mut self, wait: Duration) -> Outcome {
        self.deadline = Instant::now() + wait;
        let mut outcome = self.start();
        loop {
            if let Some(outcome) = outcome {
                return outcome;
            }
            let remaining = self.deadline.saturating_duration_since(Instant::now());
            _ = ppoll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], Some(remaining.into()), None);
            outcome = self.poll(Instant::now());
        }
    }

    /// Its size is what this connection would use for any data, so it follows `--mss` and the VPN's own clamping.
    fn send_a_full_segment(&self) -> io::Result<usize> {
        let size = (self.socket.tcp_mss()? as usize).min(MAX_ECHO);
        self.socket.send_with_flags(&vec![0; size], libc::MSG_NOSIGNAL)
    }

    fn outcome_so_far(&self) -> Outcome {
        match self.socket.peer_addr() {
            _ if self.received >= GREETING.len() => Outcome::TooLarge,
            Ok(_) => Outcome::Accepted,
            Err(_) => Outcome::Silent,
        }
    }

    fn outcome_of(&self, error: &io::Error) -> Outcome {
        match (Errno::from_raw(error.raw_os_error().unwrap_or(0)), self.has_expired()) {
            _ if self.received >= GREETING.len() => Outcome::TooLarge,
            (_, Some(true)) => Outcome::Expired,
            (Errno::ECONNREFUSED | Errno::ECONNRESET, None) => Outcome::Refused,
            (errno, _) => Outcome::Failed(errno),
        }
    }

    /// Takes the next ICMP error that has come, if any, and tells whether it says "time exceeded".
    fn has_expired(&self) -> Option<bool> {
        let mut control = nix::cmsg_space!(libc::sock_extended_err, libc::sockaddr_in6);
        let message =
            recvmsg::<()>(self.socket.as_raw_fd(), &mut [], Some(&mut control), MsgFlags::MSG_ERRQUEUE).ok()?;
        message.cmsgs().ok()?.find_map(|control| match control {
            ControlMessageOwned::Ipv4RecvErr(error, _) => Some(error.ee_type == ICMP_TIME_EXCEEDED),
            ControlMessageOwned::Ipv6RecvErr(error, _) => Some(error.ee_type == ICMPV6_TIME_EXCEEDED),
            _ => None,
        })
    }
}

impl AsFd for Attempt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Outcome {
    /// What became of the canary, to follow "the canary".
    pub fn describe(self) -> String {
        match self {
            Outcome::Answered => "is answered".into(),
            Outcome::TooLarge => "is answered, but its full-sized packets are lost, so an MTU is too large".into(),
            Outcome::Accepted => "is accepted by something that is no agent".into(),
            Outcome::Refused => "is reset".into(),
            Outcome::Expired => "is not handed to an agent".into(),
            Outcome::Failed(errno) => format!("fails: {}", errno.desc().to_lowercase()),
            Outcome::Silent => "gets no answer".into(),
        }
    }
}
