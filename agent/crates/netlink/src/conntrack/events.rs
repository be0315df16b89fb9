//! Listens for changes to the connection tracking table.

use std::os::fd::{AsFd, BorrowedFd};

use nix::libc::{self, BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, nlmsghdr};
use socket2::{SockFilter, SockRef};

use super::{Flow, FlowId, parse};
use crate::error::Error;
use crate::socket::Socket;

/// One call reads no more datagrams, since a busy host never runs out of them.
const MAX_DATAGRAMS: usize = 10_000;

/// Hears of connections as conntrack takes them in. A refused one is forgotten too soon for a dump to show it.
pub struct NewFlows {
    socket: Socket,
}

/// Hears of the entries that a program deletes, as `conntrack -D` does. Those that merely expire wake no one.
///
/// Unless `nf_conntrack_events` is 1, only entries that were made while someone listened are heard of.
pub struct Deletions {
    socket: Socket,
}

/// The kernel dropped events, so any entry may be gone.
#[derive(Debug)]
pub struct EventsLost;

impl NewFlows {
    pub fn open() -> Result<Self, Error> {
        Ok(NewFlows { socket: Socket::netfilter(&[libc::NFNLGRP_CONNTRACK_NEW as u32])? })
    }

    /// Searches the connections made since the last call. There are none where `nf_conntrack_events` is 0.
    pub fn find(&self, wanted: impl Fn(&Flow) -> bool) -> Option<Flow> {
        let mut found = None;
        _ = self.socket.drain(MAX_DATAGRAMS, |message| {
            found = found.or(parse(message).map(|entry| entry.flow).filter(&wanted));
        });
        found
    }
}

impl Deletions {
    pub fn open() -> Result<Self, Error> {
        let socket = Socket::netfilter(&[libc::NFNLGRP_CONNTRACK_DESTROY as u32])?;
        // The event carries the port of the socket that asked for the deletion, or zero.
        let filter = [
            SockFilter::new((BPF_LD | BPF_W | BPF_ABS) as u16, 0, 0, std::mem::offset_of!(nlmsghdr, nlmsg_pid) as u32),
            SockFilter::new((BPF_JMP | BPF_JEQ | BPF_K) as u16, 0, 1, 0),
            SockFilter::new((BPF_RET | BPF_K) as u16, 0, 0, 0),
            SockFilter::new((BPF_RET | BPF_K) as u16, 0, 0, u32::MAX),
        ];
        SockRef::from(&socket).attach_filter(&filter).map_err(Error::at("filter conntrack's events"))?;
        Ok(Deletions { socket })
    }

    /// The entries that were deleted since the last call. It never blocks.
    pub fn read(&self) -> Result<Vec<FlowId>, EventsLost> {
        let mut deleted = Vec::new();
        let read = self.socket.drain(MAX_DATAGRAMS, |message| deleted.extend(parse(message).map(|entry| entry.id())));
        read.map(|()| deleted).map_err(|_| EventsLost)
    }
}

impl AsFd for Deletions {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
