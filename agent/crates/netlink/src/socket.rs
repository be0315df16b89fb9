//! A netlink socket. The kernel answers while it takes a request, so the socket never has to wait.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::packet_core::{NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_ECHO, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};

use crate::error::{Error, is_errno};
use crate::ffi::MnlSocket;
use crate::message::{Message, messages, push_message};

/// The kernel fills a dump's datagrams up to 32 KiB.
const DATAGRAM: usize = 36 << 10;
/// How often a dump is repeated because its objects changed meanwhile.
const DUMP_TRIES: usize = 4;

pub(crate) struct Socket {
    socket: MnlSocket,
    sequence: u32,
}

/// The kernel's refusal of one message.
pub(crate) struct BatchError {
    pub sequence: u32,
    pub cause: io::Error,
}

impl Socket {
    /// `groups` are the multicast groups to hear, by number.
    pub fn open(bus: mnl::Bus, groups: &[u32]) -> io::Result<Self> {
        let socket = MnlSocket::open(bus, groups.iter().map(|group| 1 << (group - 1)).sum())?;
        fcntl(&socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        Ok(Socket { socket, sequence: 0 })
    }

    pub fn netfilter(groups: &[u32]) -> Result<Self, Error> {
        Socket::open(mnl::Bus::Netfilter, groups).map_err(|cause| match is_errno(&cause, Errno::EPROTONOSUPPORT) {
            true => Error::no_nftables(),
            false => Error::at("open a netfilter socket")(cause),
        })
    }

    pub fn port(&self) -> u32 {
        self.socket.0.portid()
    }

    /// Sends one request, and passes each answer to `each`.
    pub fn request(
        &mut self,
        kind: u16,
        flags: u16,
        payload: &[u8],
        mut each: impl FnMut(Message<'_>),
    ) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut request = Vec::new();
        push_message(&mut request, kind, NLM_F_REQUEST | flags, self.sequence, payload);
        self.socket.0.send(&request)?;
        let mut result = Ok(());
        self.drain(usize::MAX, |message| match message.kind {
            // Conntrack echoes a change as an event, which has no sequence number.
            _ if message.sequence != self.sequence && flags & NLM_F_ECHO == 0 => {}
            NLMSG_ERROR | NLMSG_DONE => result = status(message),
            _ => each(message),
        })?;
        result
    }

    /// Gathers what `read` makes of each object in a dump. An interrupted dump may have skipped some, so it is
    /// repeated; not for ever, because other programs may never pause.
    pub fn dump<T>(
        &mut self,
        kind: u16,
        payload: &[u8],
        read: impl Fn(Message<'_>) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let mut found = Vec::new();
        for _ in 0..DUMP_TRIES {
            found.clear();
            let mut interrupted = false;
            self.request(kind, NLM_F_DUMP, payload, |message| {
                interrupted |= message.flags & NLM_F_DUMP_INTR != 0;
                found.extend(read(message));
            })?;
            if !interrupted {
                break;
            }
        }
        Ok(found)
    }

    /// Sends messages that ask for no acknowledgement in one datagram, and returns the first refusal.
    pub fn send_batch(&mut self, batch: &[u8]) -> io::Result<Option<BatchError>> {
        let mut sent = self.socket.0.send(batch);
        if sent.as_ref().is_err_and(|error| is_errno(error, Errno::EMSGSIZE)) {
            // Going past net.core.wmem_max takes privilege in the initial user namespace.
            let size = batch.len() + 4096;
            setsockopt(&self.socket, sockopt::SndBufForce, &size)
                .or_else(|_| setsockopt(&self.socket, sockopt::SndBuf, &size))?;
            sent = self.socket.0.send(batch);
        }
        sent?;
        let mut first = None;
        let drained = self.drain(usize::MAX, |message| {
            if let (NLMSG_ERROR, None, Err(cause)) = (message.kind, &first, status(message)) {
                first = Some(BatchError { sequence: message.sequence, cause });
            }
        });
        if first.is_none() {
            drained?;
        }
        Ok(first)
    }

    /// Reads up to `datagrams` of what is waiting. If some were lost, it reads on and then fails with ENOBUFS.
    pub fn drain(&self, datagrams: usize, mut each: impl FnMut(Message<'_>)) -> io::Result<()> {
        /// libmnl reads headers in place.
        #[repr(align(8))]
        struct Buffer([u8; DATAGRAM]);
        let mut buffer = Buffer([0; DATAGRAM]);
        let mut result = Ok(());
        for _ in 0..datagrams {
            match self.socket.0.recv_raw(&mut buffer.0) {
                Ok(length) => messages(&buffer.0[..length]).for_each(&mut each),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if is_errno(&error, Errno::ENOBUFS) || is_errno(&error, Errno::ENOSPC) => {
                    result = Err(error)
                }
                Err(error) => return Err(error),
            }
        }
        result
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Error and done messages both start with zero or a negated errno.
fn status(message: Message<'_>) -> io::Result<()> {
    match message.split().map(|(code, _)| i32::from_ne_bytes(*code)) {
        Some(code @ ..0) => Err(io::Error::from_raw_os_error(code.saturating_neg())),
        _ => Ok(()),
    }
}
