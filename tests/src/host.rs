//! Servers that say who they are and whom they saw.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::net::{IpAddr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::socket::{self as sys, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn6, sockopt};
use socket2::{Domain, Socket, Type};

use crate::netns::Netns;
use crate::process::lock;

/// TCP and UDP: the host sends its [`Greeting`] as a line, then echoes what it receives.
pub const ECHO_PORT: u16 = 7000;
/// TCP: the host sends its [`Greeting`], then a byte every 10 ms until the client leaves.
pub const DOWNLOAD_PORT: u16 = 7001;

/// How often an idle connection checks whether its host has stopped.
const IDLE_CHECK: Duration = Duration::from_millis(200);

/// What a host says first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Greeting {
    /// The host's name.
    pub host: String,
    /// The destination address, as the host saw it.
    pub local: IpAddr,
    /// The source address, as the host saw it.
    pub peer: IpAddr,
}

impl Greeting {
    /// The greeting of `host`, reached at `local` from `peer`.
    pub fn new(host: &str, local: impl ToString, peer: impl ToString) -> Self {
        Self { host: host.to_owned(), local: crate::ip(local), peer: crate::ip(peer) }
    }

    /// Reads the line that a host sent.
    pub fn parse(line: &[u8]) -> io::Result<Self> {
        let line = String::from_utf8_lossy(line);
        let mut words = line.split_whitespace();
        let mut parse = || {
            let host = words.next()?.to_owned();
            Some(Self { host, local: words.next()?.parse().ok()?, peer: words.next()?.parse().ok()? })
        };
        parse().ok_or_else(|| io::Error::other(format!("not a greeting: {line:?}")))
    }
}

/// A namespace that serves [`ECHO_PORT`] and [`DOWNLOAD_PORT`] on all its addresses, until it is dropped.
pub struct Host {
    netns: Netns,
    shared: Arc<Shared>,
    services: Vec<(Arc<Socket>, JoinHandle<()>)>,
}

impl Host {
    /// Makes a namespace, and serves in it under `name`.
    pub fn new(name: &str) -> Self {
        let netns = Netns::new(name);
        // Replies may come from any address of a `local` route.
        netns.set_sysctl("net.ipv6.ip_nonlocal_bind", "1");
        let shared = Arc::new(Shared { name: name.to_owned(), visits: Mutex::default(), stopped: false.into() });
        let services = [(Type::STREAM, ECHO_PORT), (Type::STREAM, DOWNLOAD_PORT), (Type::DGRAM, ECHO_PORT)];
        let services = services.map(|(kind, port)| {
            let socket = Arc::new(netns.enter(|| listen(kind, port)).expect("opening a host's socket"));
            let (shared, served) = (Arc::clone(&shared), Arc::clone(&socket));
            let serve =
                move || if kind == Type::STREAM { shared.accept(&served, port) } else { shared.answer(&served) };
            (socket, thread::spawn(serve))
        });
        Self { netns, shared, services: services.into() }
    }

    /// Every connection and datagram that it has served.
    pub fn visits(&self) -> Vec<Greeting> {
        lock(&self.shared.visits).clone()
    }
}

impl Deref for Host {
    type Target = Netns;

    fn deref(&self) -> &Netns {
        &self.netns
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::Relaxed);
        for (socket, thread) in self.services.drain(..) {
            // This wakes a blocked reader, even on a UDP socket, where it also reports an error.
            let _ = socket.shutdown(Shutdown::Both);
            let _ = thread.join();
        }
    }
}

struct Shared {
    name: String,
    visits: Mutex<Vec<Greeting>>,
    stopped: AtomicBool,
}

impl Shared {
    fn running(&self) -> bool {
        !self.stopped.load(Ordering::Relaxed)
    }

    fn greet(&self, local: IpAddr, peer: IpAddr) -> Vec<u8> {
        let (local, peer) = (local.to_canonical(), peer.to_canonical());
        lock(&self.visits).push(Greeting { host: self.name.clone(), local, peer });
        format!("{} {local} {peer}\n", self.name).into_bytes()
    }

    fn accept(self: Arc<Self>, listener: &Socket, port: u16) {
        while self.running() {
            if let Ok((socket, _)) = listener.accept() {
                let shared = Arc::clone(&self);
                thread::spawn(move || shared.converse(socket.into(), port));
            }
        }
    }

    fn converse(&self, mut stream: TcpStream, port: u16) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(IDLE_CHECK))?;
        stream.set_write_timeout(Some(crate::patience()))?;
        stream.write_all(&self.greet(stream.local_addr()?.ip(), stream.peer_addr()?.ip()))?;
        let mut buffer = vec![0; 1 << 16];
        while self.running() {
            if port == DOWNLOAD_PORT {
                stream.write_all(b".")?;
                thread::sleep(Duration::from_millis(10));
                continue;
            }
            match stream.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => stream.write_all(&buffer[..length])?,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn answer(&self, socket: &Socket) {
        let mut buffer = vec![0; 1 << 16];
        while self.running() {
            // A datagram that cannot be answered is lost, as UDP allows.
            let _ = self.answer_one(socket, &mut buffer);
        }
    }

    /// The reply must come from the address that was asked, which only the packet info tells.
    fn answer_one(&self, socket: &Socket, buffer: &mut [u8]) -> nix::Result<()> {
        let mut control = nix::cmsg_space!(nix::libc::in6_pktinfo);
        let mut slices = [IoSliceMut::new(buffer)];
        let message =
            sys::recvmsg::<SockaddrIn6>(socket.as_raw_fd(), &mut slices, Some(&mut control), MsgFlags::empty())?;
        let (length, info) = (message.bytes, message.cmsgs()?.next());
        let (Some(peer), Some(ControlMessageOwned::Ipv6PacketInfo(mut info))) = (message.address, info) else {
            return Ok(());
        };
        info.ipi6_ifindex = 0;
        let greeting = self.greet(info.ipi6_addr.s6_addr.into(), peer.ip().into());
        let reply = [IoSlice::new(&greeting), IoSlice::new(&buffer[..length])];
        let source = [ControlMessage::Ipv6PacketInfo(&info)];
        sys::sendmsg(socket.as_raw_fd(), &reply, &source, MsgFlags::empty(), Some(&peer)).map(drop)
    }
}

fn listen(kind: Type, port: u16) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV6, kind, None)?;
    socket.set_only_v6(false)?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
    if kind == Type::STREAM {
        socket.listen(4096)?;
    } else {
        sys::setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
    }
    Ok(socket)
}
