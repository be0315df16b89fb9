//! Records when a namespace's rules and routes change, by listening to the kernel's netlink notifications.

use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, sockopt};
use nix::sys::time::TimeVal;
use twinat_lab::{Netns, patience};

/// The times of changes, in order. Listening ends when it is dropped.
pub struct Changes {
    times: Receiver<Instant>,
    _socket: Arc<OwnedFd>,
}

impl Changes {
    /// Each nftables transaction. The kernel announces it just after it has come into force.
    pub fn to_rules(netns: &Netns) -> Changes {
        const NEW_GENERATION: u16 = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_NEWGEN) as u16;
        Changes::listen(netns, SockProtocol::NetlinkNetFilter, 1 << (libc::NFNLGRP_NFTABLES - 1), &[NEW_GENERATION])
    }

    /// Each IPv4 route that is added, replaced or deleted.
    pub fn to_routes(netns: &Netns) -> Changes {
        let kinds = &[libc::RTM_NEWROUTE, libc::RTM_DELROUTE];
        Changes::listen(netns, SockProtocol::NetlinkRoute, libc::RTMGRP_IPV4_ROUTE as u32, kinds)
    }

    /// Waits for the next change.
    ///
    /// # Panics
    ///
    /// If none comes.
    #[track_caller]
    pub fn wait(&self) -> Instant {
        self.times.recv_timeout(patience()).expect("the kernel announced no change")
    }

    /// Consumes all pending changes, and returns the time of the last.
    pub fn latest(&self) -> Option<Instant> {
        self.times.try_iter().last()
    }

    fn listen(netns: &Netns, protocol: SockProtocol, groups: u32, kinds: &'static [u16]) -> Changes {
        let open = || {
            let socket = socket::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
            socket::setsockopt(&socket, sockopt::RcvBufForce, &(64 << 20))?;
            socket::setsockopt(&socket, sockopt::ReceiveTimeout, &TimeVal::new(1, 0))?;
            socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups)).map(|()| Arc::new(socket))
        };
        let socket = netns.enter(open).expect("listen to netlink");
        let (sender, times) = mpsc::channel();
        let thread_socket = Arc::clone(&socket);
        thread::spawn(move || record_times(&thread_socket, kinds, &sender));
        let changes = Changes { times, _socket: socket };
        // The thread's first message is no change: it signals that the thread is ready.
        changes.wait();
        changes
    }
}

fn record_times(socket: &Arc<OwnedFd>, kinds: &[u16], times: &Sender<Instant>) {
    // Netlink messages carry no timestamp, so this thread reads the clock. Real-time priority lets it do so at once.
    let priority = Command::new("chrt").args(["--fifo", "--pid", "1", &nix::unistd::gettid().to_string()]).status();
    if !priority.is_ok_and(|status| status.success()) {
        eprintln!("warning: without real-time priority, changes may be noticed late");
    }
    _ = times.send(Instant::now());
    // The length and the type of a datagram's first message.
    let mut header = [0; 6];
    // The other reference belongs to `Changes`, so the loop ends when that is dropped.
    while Arc::strong_count(socket) > 1 {
        match socket::recv(socket.as_raw_fd(), &mut header, MsgFlags::empty()) {
            Ok(_) if kinds.contains(&u16::from_ne_bytes([header[4], header[5]])) => _ = times.send(Instant::now()),
            Ok(_) | Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(error) => panic!("reading netlink: {error}"),
        }
    }
}
