//! The connection tracking table, streamed: an entry borrows from the datagram that it came in.

use std::io;
use std::net::SocketAddr;

use nix::errno::Errno;
use rtnetlink::packet_core::NLM_F_DUMP;

use super::message::{Attrs, Message, push_attr, push_nested};
use super::netlink::Socket;
use super::{Error, is, nft};

// From linux/netfilter/nfnetlink_conntrack.h.
const NEW: u16 = 0x100;
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const GET_STATS: u16 = 0x105;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_STATUS: u16 = 3;
const CTA_TCP_STATE: [u16; 3] = [4, 1, 1];
const CTA_MARK: u16 = 8;
const CTA_ID: u16 = 12;
const CTA_ZONE: u16 = 18;
const CTA_MARK_MASK: u16 = 21;
const IPS_SEEN_REPLY: u32 = 1 << 1;

pub struct Conntrack {
    socket: Socket,
}

/// One tracked connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub protocol: u8,
    /// The first packet, before any translation.
    pub original: Tuple,
    /// The answer that is expected to it, after all translation.
    pub reply: Tuple,
    pub mark: u32,
    pub replied: bool,
    /// The kernel's `enum tcp_conntrack`.
    pub tcp_state: Option<u8>,
}

/// The ports are zero for a protocol that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

/// A flow, and the kernel's own words for finding it again.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub flow: Flow,
    family: u8,
    attrs: Attrs<'a>,
}

/// How full the table is.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub entries: u32,
    pub limit: u32,
}

impl Conntrack {
    pub fn open() -> Result<Self, Error> {
        Ok(Conntrack { socket: nft::open_socket(&[])? })
    }

    /// Passes on each entry that has all the bits of `mark`.
    pub fn for_each(&mut self, mark: u32, mut each: impl FnMut(Entry<'_>)) -> Result<(), Error> {
        let mut request = vec![0; 4];
        if mark != 0 {
            push_mark(&mut request, mark);
        }
        let dumped =
            self.socket.request(GET, NLM_F_DUMP, &request, |message| parse(message).into_iter().for_each(&mut each));
        dumped.map_err(failed("list connections"))
    }

    /// False if the entry was gone already. Its id is sent along, so a newer one with the same addresses stays.
    pub fn delete(&mut self, entry: &Entry<'_>) -> Result<bool, Error> {
        let mut request = entry.key();
        entry.attrs.get(CTA_ID).into_iter().for_each(|id| push_attr(&mut request, CTA_ID, id.0));
        found(self.socket.request(DELETE, 0, &request, |_| {})).map_err(failed("delete a connection"))
    }

    /// Sets these bits of the entry's mark, and leaves the others.
    pub fn mark(&mut self, entry: &Entry<'_>, bits: u32) -> Result<bool, Error> {
        let mut request = entry.key();
        push_mark(&mut request, bits);
        found(self.socket.request(NEW, 0, &request, |_| {})).map_err(failed("mark a connection"))
    }

    pub fn usage(&mut self) -> Result<Usage, Error> {
        let mut usage = Usage { entries: 0, limit: 0 };
        let read = self.socket.request(GET_STATS, 0, &[0; 4], |message| {
            let number = |kind| message.netfilter().1.get(kind).and_then(Attrs::be32).unwrap_or(0);
            usage = Usage { entries: number(1), limit: number(2) };
        });
        read.map(|()| usage).map_err(failed("count connections"))
    }
}

pub fn parse(message: Message<'_>) -> Option<Entry<'_>> {
    let (family, attrs) = message.netfilter();
    let number = |kind| attrs.get(kind).and_then(Attrs::be32).unwrap_or(0);
    let (protocol, original) = tuple(attrs.get(CTA_TUPLE_ORIG)?)?;
    let flow = Flow {
        protocol,
        original,
        reply: tuple(attrs.get(CTA_TUPLE_REPLY)?)?.1,
        mark: number(CTA_MARK),
        replied: number(CTA_STATUS) & IPS_SEEN_REPLY != 0,
        tcp_state: attrs.at(&CTA_TCP_STATE).and_then(|state| state.0.first().copied()),
    };
    Some(Entry { flow, family, attrs })
}

impl Entry<'_> {
    fn key(&self) -> Vec<u8> {
        let mut key = vec![self.family, 0, 0, 0];
        // `parse` saw the tuple. A request without one would be taken as "all entries".
        push_nested(&mut key, CTA_TUPLE_ORIG, self.attrs.get(CTA_TUPLE_ORIG).unwrap_or_default());
        self.attrs.get(CTA_ZONE).into_iter().for_each(|zone| push_attr(&mut key, CTA_ZONE, zone.0));
        key
    }
}

/// A tuple nests its addresses (1) and its protocol (2), in each of which the source comes before the destination.
fn tuple(attrs: Attrs<'_>) -> Option<(u8, Tuple)> {
    let (addresses, protocol) = (attrs.get(1)?, attrs.get(2)?);
    let end = |v4, v6, port| {
        let ip = addresses.get(v4).or_else(|| addresses.get(v6))?.ip()?;
        Some(SocketAddr::new(ip, protocol.get(port).and_then(Attrs::be16).unwrap_or(0)))
    };
    Some((*protocol.get(1)?.0.first()?, Tuple { source: end(1, 3, 2)?, destination: end(2, 4, 3)? }))
}

fn push_mark(request: &mut Vec<u8>, bits: u32) {
    push_attr(request, CTA_MARK, &bits.to_be_bytes());
    push_attr(request, CTA_MARK_MASK, &bits.to_be_bytes());
}

fn found(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if is(&error, Errno::ENOENT) => Ok(false),
        result => result.map(|()| true),
    }
}

/// nfnetlink answers EINVAL for a subsystem that it does not have.
fn failed(step: &'static str) -> impl FnOnce(io::Error) -> Error {
    move |cause| match is(&cause, Errno::EINVAL) && Conntrack::is_missing() {
        true => {
            Error::MissingFeatures(vec!["conntrack over netlink (CONFIG_NF_CT_NETLINK, nf_conntrack_netlink)".into()])
        }
        false => Error::at(step)(cause),
    }
}

impl Conntrack {
    fn is_missing() -> bool {
        Conntrack::open().is_ok_and(|mut other| other.socket.request(GET_STATS, 0, &[0; 4], |_| {}).is_err())
    }
}
