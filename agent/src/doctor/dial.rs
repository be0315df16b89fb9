//! Opens one TCP connection as the proxy would, and finds it in conntrack.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use socket2::{Domain, Socket, Type};
use twinat_netlink::Error;
use twinat_netlink::conntrack::{Conntrack, Flow, NewFlows};
use twinat_netlink::nft::Sender;

use crate::intent::DOCTOR_MARK;

/// What came of dialling.
pub struct DialResult {
    /// The sender that the socket posed as.
    pub identity: Option<Sender>,
    /// `None` if the kernel had no route to choose one by.
    pub source: Option<SocketAddr>,
    /// `None` if the first packet never left, or was not tracked.
    pub flow: Option<Flow>,
    pub result: io::Result<()>,
}

/// No data is sent. With no `proxies`, the socket is an ordinary one.
pub fn dial(target: SocketAddr, proxies: &[Sender], timeout: Duration) -> Result<DialResult, Error> {
    let (socket, identity) = open(target, proxies).map_err(Error::at("open a socket like the proxy's"))?;
    let new_flows = NewFlows::open()?;
    // The SYN has passed every hook by the time that this returns.
    let started = socket.connect(&target.into());
    let source = socket.local_addr().ok().and_then(|own| own.as_socket()).filter(|own| !own.ip().is_unspecified());
    let is_ours = |flow: &Flow| {
        (i32::from(flow.protocol), Some(flow.original.source), flow.original.destination)
            == (nix::libc::IPPROTO_TCP, source, target)
    };
    let mut flow = new_flows.find(is_ours);
    let result = match started {
        Err(error) if error.raw_os_error() == Some(Errno::EINPROGRESS as i32) => finish(&socket, timeout),
        started => started,
    };
    if flow.is_none() {
        Conntrack::open()?.for_each(0, |entry| flow = flow.or(Some(entry.flow).filter(is_ours)))?;
    }
    Ok(DialResult { identity, source, flow, result })
}

/// A socket takes its owner from the file-system ids of the thread that makes it. A new thread changes its own, so that
/// the caller keeps its privileges.
fn open(target: SocketAddr, proxies: &[Sender]) -> io::Result<(Socket, Option<Sender>)> {
    let open = || {
        // Without the privilege to change its ids, doctor uses its own mark, which the rules take for the proxy too.
        let own_mark = proxies.first().map(|_| Sender::Mark(DOCTOR_MARK));
        let identity = proxies.iter().copied().find(|&sender| pose_as(sender)).or(own_mark);
        let socket = Socket::new(Domain::for_address(target), Type::STREAM.nonblocking(), None)?;
        if let Some(Sender::Mark(mark)) = identity {
            socket.set_mark(mark)?;
        }
        Ok((socket, identity))
    };
    std::thread::scope(|scope| scope.spawn(open).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Changes this thread's file-system ids, and returns whether that worked. The system calls never fail, but return the
/// former id, so a second call shows what the first one did.
fn pose_as(sender: Sender) -> bool {
    match sender {
        Sender::Gid(gid) => {
            setfsgid(Gid::from_raw(gid));
            setfsgid(Gid::from_raw(gid)).as_raw() == gid
        }
        Sender::Uid(uid) => {
            setfsuid(Uid::from_raw(uid));
            setfsuid(Uid::from_raw(uid)).as_raw() == uid
        }
        Sender::Mark(_) => true,
    }
}

fn finish(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let ready = ppoll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], Some(timeout.into()), None)?;
    match socket.take_error()? {
        Some(error) => Err(error),
        None if ready == 0 => Err(io::ErrorKind::TimedOut.into()),
        None => Ok(()),
    }
}
