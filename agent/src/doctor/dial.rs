//! Opens one TCP connection or sends one ping as the proxy would, and finds it in conntrack.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use twinat_netlink::Error;
use twinat_netlink::conntrack::{Conntrack, Flow, NewFlows};
use twinat_netlink::nft::Sender;

use super::context::Target;
use crate::dataplane::open_as;
use crate::peer::{Echo, open_icmp};

/// A socket that has sent nothing yet.
pub struct Dialer {
    pub socket: Socket,
    identity: Option<Sender>,
    target: Target,
}

/// What came of dialling.
pub struct DialResult {
    /// The sender that the socket posed as.
    pub identity: Option<Sender>,
    /// `None` if the kernel had no route to choose one by.
    pub source: Option<Target>,
    /// `None` if the first packet never left, or was not tracked.
    pub flow: Option<Flow>,
    pub result: io::Result<()>,
}

/// Has the kernel choose a socket's port before it connects, and returns that.
pub fn bind_to_a_port(socket: &Socket) -> io::Result<u16> {
    let any = if socket.domain()? == Domain::IPV6 {
        IpAddr::from(Ipv6Addr::UNSPECIFIED)
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    };
    socket.bind(&SocketAddr::new(any, 0).into())?;
    Ok(socket.local_addr()?.as_socket().map_or(0, |own| own.port()))
}

impl Dialer {
    /// With no `proxies`, the socket is an ordinary one.
    pub fn open(target: Target, proxies: &[Sender]) -> io::Result<Self> {
        let (socket, identity) = open_as(proxies, || match target.port {
            Some(_) => Socket::new(Domain::for_address(target.into()), Type::STREAM.nonblocking(), None),
            None => open_icmp(target.address.is_ipv6()),
        })?;
        // Otherwise a ping would not hear of an ICMP error.
        match target {
            Target { port: Some(_), .. } => {}
            Target { address: IpAddr::V4(_), .. } => setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?,
            Target { address: IpAddr::V6(_), .. } => setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?,
        }
        Ok(Dialer { socket, identity, target })
    }

    /// A connection sends no data.
    pub fn dial(&self, timeout: Duration) -> Result<DialResult, Error> {
        let target = self.target;
        let echo = target.port.is_none().then(|| Echo::new(target.address.is_ipv6()));
        let new_flows = NewFlows::open()?;
        // The first packet has passed every hook by the time that this is done.
        let connected = self.socket.connect(&SocketAddr::from(target).into());
        let started = connected.and_then(|()| echo.map_or(Ok(()), |echo| self.socket.send(&echo.request()).map(drop)));

        let own =
            self.socket.local_addr().ok().and_then(|own| own.as_socket()).filter(|own| !own.ip().is_unspecified());
        let source = own.map(|own| Target { address: own.ip(), port: target.port.map(|_| own.port()) });
        let is_ours = |flow: &Flow| {
            (Some(flow.original.source.into()), flow.original.destination.into()) == (source, target)
                && flow.tcp_state.is_some() == target.port.is_some()
        };
        let mut flow = new_flows.find(is_ours);
        let result = match (started, echo) {
            (Ok(()), Some(echo)) => self.await_echo(echo, Instant::now() + timeout),
            (Err(error), None) if error.raw_os_error() == Some(Errno::EINPROGRESS as i32) => {
                self.await_event(PollFlags::POLLOUT, timeout)
            }
            (started, _) => started,
        };
        if flow.is_none() {
            Conntrack::open()?.for_each(0, |entry| flow = flow.or(Some(entry.flow).filter(is_ours)))?;
        }
        Ok(DialResult { identity: self.identity, source, flow, result })
    }

    fn await_echo(&self, echo: Echo, deadline: Instant) -> io::Result<()> {
        let mut buffer = [0; 128];
        while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
            self.await_event(PollFlags::POLLIN, remaining)?;
            if (&self.socket).read(&mut buffer).is_ok_and(|length| echo.is_answered_by(&buffer[..length])) {
                return Ok(());
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    fn await_event(&self, event: PollFlags, timeout: Duration) -> io::Result<()> {
        let ready = ppoll(&mut [PollFd::new(self.socket.as_fd(), event)], Some(timeout.into()), None)?;
        match self.socket.take_error()? {
            Some(error) => Err(error),
            None if ready == 0 => Err(io::ErrorKind::TimedOut.into()),
            None => Ok(()),
        }
    }
}
