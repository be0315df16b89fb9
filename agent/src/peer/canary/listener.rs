//! The callee's half of the canary: it greets each connection, and echoes what that sends.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::libc::{EAFNOSUPPORT, MSG_NOSIGNAL};
use socket2::{Domain, Socket, Type};

use super::attempt::{GREETING, LIFETIME, MAX_ECHO};

/// At this limit a new connection closes the oldest one.
const MAX_CONNECTIONS: usize = 128;
/// While the agent is stopped, the kernel completes this many handshakes by itself.
const BACKLOG: i32 = 1024;

pub struct Listener {
    sockets: Vec<Socket>,
    connections: VecDeque<Connection>,
}

struct Connection {
    socket: Socket,
    echoed: usize,
    deadline: Instant,
}

impl Listener {
    /// It listens in each IP version that the kernel has.
    pub fn open(port: u16) -> io::Result<Self> {
        let mut sockets = Vec::new();
        for any in [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()] {
            let address = SocketAddr::new(any, port);
            let socket = match Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None) {
                Err(error) if error.raw_os_error() == Some(EAFNOSUPPORT) => continue,
                opened => opened?,
            };
            if any.is_ipv6() {
                socket.set_only_v6(true)?;
            }
            socket.set_reuse_address(true)?;
            // The connections inherit these. Closing one sends a reset, so that nothing outlasts it.
            socket.set_linger(Some(Duration::ZERO))?;
            socket.set_tcp_nodelay(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            sockets.push(socket);
        }
        Ok(Listener { sockets, connections: VecDeque::new() })
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().chain(self.connections.iter().map(|connection| &connection.socket)).map(AsFd::as_fd)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.connections.front().map(|connection| connection.deadline)
    }

    /// It does a bounded amount of work, so that a flood cannot delay a repair. Returns the new connections' sources.
    pub fn poll(&mut self, now: Instant) -> Vec<IpAddr> {
        let mut sources = Vec::new();
        self.connections.retain_mut(|connection| now < connection.deadline && connection.echo().is_some());
        for listener in &self.sockets {
            for (socket, source) in std::iter::from_fn(|| listener.accept().ok()).take(MAX_CONNECTIONS) {
                sources.extend(source.as_socket().map(|source| source.ip()));
                if socket.set_nonblocking(true).and_then(|()| socket.send_with_flags(GREETING, MSG_NOSIGNAL)).is_err() {
                    continue;
                }
                if self.connections.len() == MAX_CONNECTIONS {
                    self.connections.pop_front();
                }
                self.connections.push_back(Connection { socket, echoed: 0, deadline: now + LIFETIME });
            }
        }
        sources
    }
}

impl Connection {
    /// `None` once the connection is of no more use.
    fn echo(&mut self) -> Option<()> {
        let mut buffer = [0; 16 << 10];
        let length = match self.socket.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Some(()),
            read => read.ok().filter(|&length| length > 0)?,
        };
        self.echoed += length;
        (self.echoed <= MAX_ECHO && self.socket.send_with_flags(&buffer[..length], MSG_NOSIGNAL).ok()? == length)
            .then_some(())
    }
}
