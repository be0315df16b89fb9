//! Opens one TCP connection as the proxy would, and finds it in conntrack.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use socket2::{Domain, Socket, Type};

use crate::config::Proxy;
use crate::desired::DOCTOR_MARK;
use crate::kernel::conntrack::{Conntrack, Flow};
use crate::kernel::{Error, NewFlows};

/// What came of dialling.
pub struct Call {
    /// Whom the socket passed for.
    pub identity: Option<Proxy>,
    /// `None` if the kernel had no route to choose one by.
    pub source: Option<SocketAddr>,
    /// `None` if the first packet never left, or was not tracked.
    pub flow: Option<Flow>,
    pub result: io::Result<()>,
}

/// No data is sent. With no `proxies`, the socket is an ordinary one.
pub fn dial(target: SocketAddr, proxies: &[Proxy], timeout: Duration) -> Result<Call, Error> {
    let (socket, identity) = open(target, proxies).map_err(Error::at("open a socket like the proxy's"))?;
    let news = NewFlows::open()?;
    // The SYN has passed every hook by the time that this returns.
    let started = socket.connect(&target.into());
    let source = socket.local_addr().ok().and_then(|own| own.as_socket()).filter(|own| !own.ip().is_unspecified());
    let is_ours = |flow: &Flow| {
        (i32::from(flow.protocol), Some(flow.original.source), flow.original.destination)
            == (nix::libc::IPPROTO_TCP, source, target)
    };
    let mut flow = news.find(is_ours);
    let result = match started {
        Err(error) if error.raw_os_error() == Some(Errno::EINPROGRESS as i32) => finish(&socket, timeout),
        started => started,
    };
    if flow.is_none() {
        Conntrack::open()?.for_each(0, |entry| flow = flow.or(Some(entry.flow).filter(is_ours)))?;
    }
    Ok(Call { identity, source, flow, result })
}

/// A socket keeps the file-system ids of the thread that made it, so a thread is spent on them.
fn open(target: SocketAddr, proxies: &[Proxy]) -> io::Result<(Socket, Option<Proxy>)> {
    let open = || {
        // Each call returns the former id, and never an error.
        let assume = |proxy: &Proxy| match *proxy {
            Proxy::Gid(gid) => [(); 2].map(|()| setfsgid(Gid::from_raw(gid)))[1].as_raw() == gid,
            Proxy::Uid(uid) => [(); 2].map(|()| setfsuid(Uid::from_raw(uid)))[1].as_raw() == uid,
            Proxy::Mark(_) => true,
        };
        let identity = proxies.iter().copied().find(assume).or(proxies.first().map(|_| Proxy::Mark(DOCTOR_MARK)));
        let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
        if let Some(Proxy::Mark(mark)) = identity {
            socket.set_mark(mark)?;
        }
        Ok((socket, identity))
    };
    std::thread::scope(|scope| scope.spawn(open).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn finish(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let ready = ppoll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], Some(timeout.into()), None)?;
    match socket.take_error()? {
        Some(error) => Err(error),
        None if ready == 0 => Err(io::ErrorKind::TimedOut.into()),
        None => Ok(()),
    }
}
