//! Sockets that the rules take for the proxy's.

use std::io;

use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use socket2::Socket;
use twinat_netlink::nft::Sender;

use crate::intent::DOCTOR_MARK;

/// Calls `open` as the first of the `senders` that this process may pose as, and returns the socket and that sender.
/// Without the privilege to change its ids it uses twinat's own mark, which the rules take for the proxy too. With no
/// `senders`, the socket is an ordinary one.
pub fn open_as(senders: &[Sender], open: impl Fn() -> io::Result<Socket>) -> io::Result<(Socket, Option<Sender>)> {
    let own_mark = senders.first().map(|_| Sender::Mark(DOCTOR_MARK));
    for sender in senders.iter().copied().chain(own_mark) {
        // A socket takes its owner from the file-system ids, which belong to the thread. The calls that set them never
        // fail, but return the former id. So the call that restores an id also shows whether the change had worked.
        let (socket, has_posed) = match sender {
            Sender::Gid(gid) => {
                let own = setfsgid(Gid::from_raw(gid));
                (open(), setfsgid(own).as_raw() == gid)
            }
            Sender::Uid(uid) => {
                let own = setfsuid(Uid::from_raw(uid));
                (open(), setfsuid(own).as_raw() == uid)
            }
            Sender::Mark(mark) => (open().and_then(|socket| socket.set_mark(mark).map(|()| socket)), true),
        };
        if has_posed {
            return Ok((socket?, Some(sender)));
        }
    }
    Ok((open()?, None))
}
