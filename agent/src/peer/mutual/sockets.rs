//! The two UDP sockets: one sends probes and takes their replies, and the other answers other sites' probes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::socket::{getsockopt, setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use twinat_netlink::route::LinkIndex;

use crate::intent::{AGENT_MARK, Intent};
use crate::peer::error::Error;
use crate::peer::socket::{DatagramSocket, Envelope, Received};
use crate::peer::wire::MAX_BYTES;
use crate::peer::wire::mutual::{Probe, Reply};

/// No message is padded further, even on a tunnel with a larger MTU. It is enough for jumbo frames.
const MAX_PADDED_BYTES: usize = 9216;
const IP_AND_UDP_HEADERS: usize = 28;
const IP_AND_TCP_HEADERS: usize = 40;
/// Room for what a thousand sites send while the agent is busy. The kernel takes only what is used.
const RECEIVE_BUFFER: usize = 4 << 20;
/// The routes choose the device, since they are part of what a probe tests.
const ANY_LINK: LinkIndex = LinkIndex(0);

pub(super) struct ProbeSocket(DatagramSocket);

pub(super) struct Listener(DatagramSocket);

impl ProbeSocket {
    pub fn open() -> Result<Self, Error> {
        open(0).map(ProbeSocket).map_err(Error::ProbeSocket)
    }

    /// A probe that cannot be sent shows as silence.
    pub fn send(&self, intent: &Intent, to: SocketAddr, probe: Probe) {
        let size = if probe.is_full_sized { full_size(intent, to) } else { Ok(0) };
        let envelope = Envelope { remote: to, local: None, link: ANY_LINK };
        _ = size.and_then(|size| self.0.send(&probe.encode(size), envelope));
    }

    /// Hands the replies among the next `limit` datagrams to `take`, each with its sender.
    pub fn read_replies(&self, limit: usize, mut take: impl FnMut(Ipv4Addr, Reply)) {
        let mut buffer = [0; MAX_BYTES];
        for _ in 0..limit {
            let Some(Received { bytes, envelope, .. }) = self.0.receive(&mut buffer) else { break };
            if let (IpAddr::V4(from), Some(reply)) = (envelope.remote.ip(), Reply::parse(bytes)) {
                take(from, reply);
            }
        }
    }
}

impl Listener {
    pub fn open(port: u16) -> Result<Self, Error> {
        open(port).map(Listener).map_err(|cause| Error::ProbePort(port, cause))
    }

    /// Asks `answer` about the probes among the next `limit` datagrams, each with its sender and the device that it
    /// came in by. A reply leaves from the address to which its probe came.
    pub fn answer_probes(&self, limit: usize, mut answer: impl FnMut(Ipv4Addr, LinkIndex, Probe) -> Option<Reply>) {
        let mut buffer = [0; MAX_PADDED_BYTES];
        for _ in 0..limit {
            let Some(Received { bytes, envelope, .. }) = self.0.receive(&mut buffer) else { break };
            if let (IpAddr::V4(from), Some(probe)) = (envelope.remote.ip(), Probe::parse(bytes))
                && let Some(reply) = answer(from, envelope.link, probe)
            {
                let size = if probe.is_full_sized { bytes.len() } else { 0 };
                _ = self.0.send(&reply.encode(size), Envelope { link: ANY_LINK, ..envelope });
            }
        }
    }
}

impl AsFd for ProbeSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn open(port: u16) -> io::Result<DatagramSocket> {
    let socket = DatagramSocket::udp4(port)?;
    setsockopt(&socket, sockopt::Mark, &AGENT_MARK)?;
    // In a user namespace, only net.core.rmem_max can be had.
    if setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER).is_err() {
        setsockopt(&socket, sockopt::RcvBuf, &RECEIVE_BUFFER)?;
    }
    Ok(socket)
}

/// The payload that makes a probe as large as the largest TCP segment to that address. The kernel sets "don't fragment"
/// on a datagram that fits the route. It lowers the route's MTU when a router asks for that, so only a path that drops
/// large packets silently loses these probes for long.
fn full_size(intent: &Intent, to: SocketAddr) -> io::Result<usize> {
    let route = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    route.set_mark(AGENT_MARK)?;
    route.connect(&to.into())?;
    let mtu = getsockopt(&route, sockopt::IpMtu)? as usize;
    let packet = intent.mss.map_or(mtu, |mss| mtu.min(usize::from(mss) + IP_AND_TCP_HEADERS));
    Ok(packet.saturating_sub(IP_AND_UDP_HEADERS).min(MAX_PADDED_BYTES))
}
