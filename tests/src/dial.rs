//! Clients, under any gid, uid or socket mark.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use socket2::{Domain, Protocol, Socket, Type};

use crate::host::{ECHO_PORT, Greeting};
use crate::netns::Netns;
use crate::networks::ip;
use crate::wait::{brief, patience, wait_until};

/// The gid of Gardener's Envoy, and twinat's default for `--proxy-gid`.
pub const PROXY_GID: u32 = 31415;

impl Netns {
    /// A client that is not the proxy.
    pub fn client(&self) -> Dialer {
        Dialer { netns: self.clone(), uid: 0, gid: 0, mark: 0, source: None, timeout: patience() }
    }

    /// A client with the proxy's gid.
    pub fn proxy(&self) -> Dialer {
        self.client().gid(PROXY_GID)
    }
}

/// Opens sockets in one namespace under one identity. Addresses may be given as text or as an [`IpAddr`].
#[derive(Debug, Clone)]
pub struct Dialer {
    netns: Netns,
    uid: u32,
    gid: u32,
    mark: u32,
    source: Option<SocketAddr>,
    timeout: Duration,
}

impl Dialer {
    /// The gid that owns the sockets.
    pub fn gid(self, gid: u32) -> Self {
        Self { gid, ..self }
    }

    /// The uid that owns the sockets.
    pub fn uid(self, uid: u32) -> Self {
        Self { uid, ..self }
    }

    /// The sockets' mark.
    pub fn mark(self, mark: u32) -> Self {
        Self { mark, ..self }
    }

    /// Binds the sockets. Port 0 leaves the port to the kernel.
    pub fn source(self, address: impl ToString, port: u16) -> Self {
        Self { source: Some((ip(address), port).into()), ..self }
    }

    /// How long to wait for an answer: [`patience`] unless set.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Waits only [briefly](brief), for attempts that should fail or will be repeated.
    pub fn impatient(self) -> Self {
        self.timeout(brief())
    }

    /// Runs `work` in the namespace under this identity, so that the sockets that it opens or accepts carry it.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.netns.enter(|| {
            // netfilter matches the file-system ids of a socket's opener, and those belong to the thread.
            setfsgid(Gid::from_raw(self.gid));
            setfsuid(Uid::from_raw(self.uid));
            work()
        })
    }

    /// An unconnected socket of the family of `like`.
    pub fn socket(&self, like: IpAddr, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket> {
        let socket = self.enter(|| Socket::new(Domain::for_address((like, 0).into()), kind, protocol))?;
        socket.set_mark(self.mark)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        if let Some(source) = self.source {
            socket.set_reuse_address(true)?;
            socket.bind(&source.into())?;
        }
        Ok(socket)
    }

    /// A TCP connection to any server.
    pub fn tcp(&self, address: impl ToString, port: u16) -> io::Result<TcpStream> {
        let address = ip(address);
        let socket = self.socket(address, Type::STREAM, None)?;
        socket.set_tcp_nodelay(true)?;
        socket.connect_timeout(&SocketAddr::new(address, port).into(), self.timeout)?;
        Ok(socket.into())
    }

    /// A connected UDP socket.
    pub fn udp(&self, address: impl ToString, port: u16) -> io::Result<UdpSocket> {
        let address = ip(address);
        let socket = self.socket(address, Type::DGRAM, None)?;
        socket.connect(&SocketAddr::new(address, port).into())?;
        Ok(socket.into())
    }

    /// Connects to a lab host's echo service.
    pub fn connect(&self, address: impl ToString) -> io::Result<Connection> {
        Connection::over(self.tcp(address, ECHO_PORT)?)
    }

    /// Connects to a lab host, and returns its greeting.
    pub fn ask(&self, address: impl ToString) -> io::Result<Greeting> {
        self.connect(address).map(|connection| connection.greeting)
    }

    /// The name of the host that answers at `address`. One must.
    #[track_caller]
    pub fn who(&self, address: impl ToString) -> String {
        let address = ip(address);
        match self.ask(address) {
            Ok(greeting) => greeting.host,
            Err(error) => panic!("{} (gid {}) cannot reach {address}: {error}", self.netns.name(), self.gid),
        }
    }

    /// Panics unless the host `shoot` answers, at the very address that was dialled.
    #[track_caller]
    pub fn assert_reaches_shoot(&self, address: impl ToString) {
        let address = ip(address);
        let reached = self.ask(address).map(|greeting| (greeting.host, greeting.local)).map_err(|error| error.kind());
        assert_eq!(reached, Ok(("shoot".to_owned(), address)), "{} dialled {address}", self.netns.name());
    }

    /// Panics if any host answers at `address` within a brief wait.
    #[track_caller]
    pub fn assert_unreachable(&self, address: impl ToString) {
        let address = ip(address);
        if let Ok(greeting) = self.clone().impatient().ask(address) {
            panic!("{} (gid {}) dialled {address} and reached {greeting:?}", self.netns.name(), self.gid);
        }
    }

    /// Dials again and again, until `host` answers at `address`.
    #[track_caller]
    pub fn wait_for_host(&self, address: impl ToString, host: &str) {
        let (address, dialer) = (ip(address), self.clone().impatient());
        let what = format!("{} to reach {host} at {address}", self.netns.name());
        wait_until(&what, || dialer.ask(address).is_ok_and(|greeting| greeting.host == host));
    }

    /// Sends one datagram to a lab host, checks the echo, and returns the greeting.
    pub fn ask_udp(&self, address: impl ToString, payload: &[u8]) -> io::Result<Greeting> {
        Self::exchange(&self.udp(address, ECHO_PORT)?, payload)
    }

    /// Like [`Dialer::ask_udp`], over a socket from [`Dialer::udp`]. Late echoes of other payloads are passed over.
    pub fn exchange(socket: &UdpSocket, payload: &[u8]) -> io::Result<Greeting> {
        socket.send(payload)?;
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = socket.recv(&mut buffer)?;
            let mut parts = buffer[..length].splitn(2, |byte| *byte == b'\n');
            let greeting = Greeting::parse(parts.next().unwrap_or_default())?;
            if parts.next() == Some(payload) {
                return Ok(greeting);
            }
        }
    }

    /// Sends an ICMP echo request, and waits for the reply from that same address.
    pub fn ping(&self, address: impl ToString) -> io::Result<()> {
        let address = ip(address);
        let (id, payload) = (fastrand::u16(..), fastrand::u64(..).to_be_bytes());
        let (protocol, request, reply) = match address {
            IpAddr::V4(_) => {
                let header = etherparse::IcmpEchoHeader { id, seq: 1 };
                let header =
                    etherparse::Icmpv4Header::with_checksum(etherparse::Icmpv4Type::EchoRequest(header), &payload);
                (Protocol::ICMPV4, header.to_bytes().to_vec(), 0)
            }
            // The kernel fills in the ICMPv6 checksum.
            IpAddr::V6(_) => (Protocol::ICMPV6, [[128, 0], [0, 0], id.to_be_bytes(), [0, 1]].concat(), 129),
        };
        let mut socket = self.socket(address, Type::RAW, Some(protocol))?;
        socket.connect(&SocketAddr::new(address, 0).into())?;
        socket.send(&[&request[..], &payload].concat())?;
        let (start, mut buffer) = (Instant::now(), [0; 1500]);
        while start.elapsed() < self.timeout {
            let length = socket.read(&mut buffer)?;
            let message = &buffer[length.saturating_sub(request.len() + payload.len())..length];
            if message.first() == Some(&reply) && message.ends_with(&payload) {
                return Ok(());
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

/// An open TCP connection to a lab host.
#[derive(Debug)]
pub struct Connection {
    /// What the host said.
    pub greeting: Greeting,
    /// The socket, past the greeting.
    pub stream: TcpStream,
}

impl Connection {
    /// Reads the greeting from `stream`.
    pub fn over(mut stream: TcpStream) -> io::Result<Self> {
        let (mut line, mut byte) = (Vec::new(), [0]);
        while byte != *b"\n" {
            stream.read_exact(&mut byte)?;
            line.extend(byte);
        }
        Ok(Self { greeting: Greeting::parse(&line)?, stream })
    }

    /// Sends `length` random bytes while it reads their echo, and compares the two.
    pub fn echo(&self, length: usize) -> io::Result<()> {
        let (mut sent, mut received) = (vec![0; length], vec![0; length]);
        fastrand::fill(&mut sent);
        if length <= 4096 {
            (&self.stream).write_all(&sent)?;
            (&self.stream).read_exact(&mut received)?;
        } else {
            thread::scope(|scope| {
                let writer = scope.spawn(|| (&self.stream).write_all(&sent));
                (&self.stream).read_exact(&mut received).and(writer.join().expect("writing does not panic"))
            })?;
        }
        if sent == received { Ok(()) } else { Err(io::Error::other("the echo differs from what was sent")) }
    }

    /// Panics unless a few bytes still go there and back.
    #[track_caller]
    pub fn assert_alive(&self) {
        if let Err(error) = self.echo(64) {
            panic!("the connection to {:?} broke: {error}", self.greeting);
        }
    }
}
