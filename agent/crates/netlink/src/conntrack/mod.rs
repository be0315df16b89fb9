//! The connection tracking table, streamed: an entry borrows from the datagram that it came in.

mod events;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{AF_INET, AF_INET6, IPPROTO_TCP};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_ECHO, NLM_F_EXCL};

use crate::error::{Error, is_errno};
use crate::message::{Attrs, Message, netfilter_header, push_attr, push_nested};
use crate::socket::Socket;

pub use events::{Deletions, EventsLost, NewFlows};

// From linux/netfilter/nfnetlink_conntrack.h.
const NEW: u16 = 0x100;
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const GET_STATS: u16 = 0x105;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_STATUS: u16 = 3;
const CTA_PROTOINFO: u16 = 4;
const CTA_PROTOINFO_TCP: u16 = 1;
const CTA_PROTOINFO_TCP_STATE: u16 = 1;
const CTA_PROTOINFO_TCP_FLAGS_ORIGINAL: u16 = 4;
const CTA_PROTOINFO_TCP_FLAGS_REPLY: u16 = 5;
const CTA_TCP_STATE: [u16; 3] = [CTA_PROTOINFO, CTA_PROTOINFO_TCP, CTA_PROTOINFO_TCP_STATE];
const CTA_HELP: u16 = 5;
const CTA_NAT_SRC: u16 = 6;
const CTA_NAT_V4_MINIP: u16 = 1;
const CTA_NAT_V6_MINIP: u16 = 4;
const CTA_TIMEOUT: u16 = 7;
const CTA_MARK: u16 = 8;
const CTA_ID: u16 = 12;
const CTA_ZONE: u16 = 18;
const CTA_MARK_MASK: u16 = 21;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
const CTA_IP_V4_SRC: u16 = 1;
const CTA_IP_V4_DST: u16 = 2;
const CTA_IP_V6_SRC: u16 = 3;
const CTA_IP_V6_DST: u16 = 4;
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTO_SRC_PORT: u16 = 2;
const CTA_PROTO_DST_PORT: u16 = 3;
const CTA_STATS_GLOBAL_ENTRIES: u16 = 1;
const CTA_STATS_GLOBAL_MAX_ENTRIES: u16 = 2;
const IPS_SEEN_REPLY: u32 = 1 << 1;
const IPS_ASSURED: u32 = 1 << 2;
const IPS_CONFIRMED: u32 = 1 << 3;
const IPS_SEQ_ADJUST: u32 = 1 << 6;
const IP_CT_TCP_FLAG_BE_LIBERAL: u8 = 0x08;
const IP_CT_TCP_FLAG_DATA_UNACKNOWLEDGED: u8 = 0x10;
const IP_CT_TCP_FLAG_MAXACK_SET: u8 = 0x20;
const ANY_FAMILY: u8 = 0;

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

/// The kernel's number for an entry. It is a hash, so it tells nothing of the connection, and two may rarely share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlowId(pub u32);

/// The ports are zero for a protocol that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

/// A flow, with the attributes by which the kernel finds it again.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub flow: Flow,
    family: u8,
    attrs: Attrs<'a>,
}

/// How full the table is.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub entries: u32,
    pub limit: u32,
}

impl Conntrack {
    pub fn open() -> Result<Self, Error> {
        Ok(Conntrack { socket: Socket::netfilter(&[])? })
    }

    /// Passes on each entry that has all the bits of `mark`.
    pub fn for_each(&mut self, mark: u32, mut each: impl FnMut(Entry<'_>)) -> Result<(), Error> {
        let mut request = netfilter_header(ANY_FAMILY);
        if mark != 0 {
            push_mark(&mut request, mark, mark);
        }
        let dumped = self.socket.request(GET, NLM_F_DUMP, &request, |message| {
            if let Some(entry) = parse(message) {
                each(entry);
            }
        });
        dumped.map_err(failed("list connections"))
    }

    /// What `read` makes of the entry that has this tuple in either direction, in the default zone.
    pub fn find<T>(&mut self, protocol: u8, tuple: Tuple, read: impl Fn(Entry<'_>) -> T) -> Result<Option<T>, Error> {
        let mut result = None;
        let asked = self.socket.request(GET, 0, &key(protocol, tuple), |message| result = parse(message).map(&read));
        found(asked).map(|_| result).map_err(failed("look up a connection"))
    }

    /// Tells conntrack that it misses some of a connection's packets, so that it no longer judges TCP's sequence numbers.
    /// With `timeout`, the entry gets that lifetime too.
    ///
    /// It returns whether the entry exists and reports its changes, which [`Deletions`] depends on.
    pub fn loosen(&mut self, protocol: u8, tuple: Tuple, timeout: Option<Duration>) -> Result<bool, Error> {
        let mut request = key(protocol, tuple);
        if protocol == IPPROTO_TCP as u8 {
            push_liberal_tcp(&mut request, None);
        }
        if let Some(timeout) = timeout {
            push_timeout(&mut request, timeout);
        }
        let mut was_echoed = false;
        let changed = self.socket.request(NEW, NLM_F_ECHO, &request, |_| was_echoed = true);
        found(changed).map(|_| was_echoed).map_err(failed("loosen the tracking of a connection"))
    }

    /// False if the entry was gone already. Its id is sent along, so a newer one with the same addresses stays.
    pub fn delete(&mut self, entry: &Entry<'_>) -> Result<bool, Error> {
        let mut request = entry.key();
        if let Some(id) = entry.attrs.get(CTA_ID) {
            push_attr(&mut request, CTA_ID, id.0);
        }
        found(self.socket.request(DELETE, 0, &request, |_| {})).map_err(failed("delete a connection"))
    }

    /// Sets and clears these bits of the entry's mark, and leaves the others.
    pub fn mark(&mut self, entry: &Entry<'_>, set: u32, clear: u32) -> Result<bool, Error> {
        let mut request = entry.key();
        push_mark(&mut request, set, set | clear);
        found(self.socket.request(NEW, 0, &request, |_| {})).map_err(failed("mark a connection"))
    }

    /// Makes the entry of a connection whose start conntrack has missed. False if it has one already, in either direction.
    ///
    /// If the reply goes to another address than the original's source, the source is translated to that. No other
    /// translation is taken from `flow`. TCP's windows are unknown, so they are not checked.
    pub fn create(&mut self, flow: &Flow, timeout: Duration) -> Result<bool, Error> {
        let source = flow.original.source.ip();
        let mut request = key(flow.protocol, flow.original);
        // The kernel applies the translation to this tuple.
        push_tuple(&mut request, CTA_TUPLE_REPLY, flow.protocol, flow.original.reversed());
        let new_source = flow.reply.destination.ip();
        if new_source != source {
            let mut range = Vec::new();
            push_address(&mut range, CTA_NAT_V4_MINIP, CTA_NAT_V6_MINIP, new_source);
            push_nested(&mut request, CTA_NAT_SRC, Attrs(&range));
        }
        let status = IPS_CONFIRMED | if flow.replied { IPS_SEEN_REPLY | IPS_ASSURED } else { 0 };
        push_attr(&mut request, CTA_STATUS, &status.to_be_bytes());
        push_timeout(&mut request, timeout);
        push_attr(&mut request, CTA_MARK, &flow.mark.to_be_bytes());
        if flow.tcp_state.is_some() {
            push_liberal_tcp(&mut request, flow.tcp_state);
        }
        match self.socket.request(NEW, NLM_F_CREATE | NLM_F_EXCL, &request, |_| {}) {
            Err(error) if is_errno(&error, Errno::EEXIST) => Ok(false),
            result => result.map(|()| true).map_err(failed("track a connection")),
        }
    }

    pub fn usage(&mut self) -> Result<Usage, Error> {
        let mut usage = Usage { entries: 0, limit: 0 };
        let read = self.socket.request(GET_STATS, 0, &netfilter_header(ANY_FAMILY), |message| {
            let number = |kind| message.netfilter().1.get(kind).and_then(Attrs::be32).unwrap_or(0);
            usage = Usage { entries: number(CTA_STATS_GLOBAL_ENTRIES), limit: number(CTA_STATS_GLOBAL_MAX_ENTRIES) };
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

impl Tuple {
    pub fn reversed(self) -> Tuple {
        Tuple { source: self.destination, destination: self.source }
    }
}

impl Entry<'_> {
    pub fn id(&self) -> FlowId {
        FlowId(self.attrs.get(CTA_ID).and_then(Attrs::be32).unwrap_or(0))
    }

    /// Whether conntrack reads or changes more of its packets than addresses and ports, as the helper for FTP does.
    pub fn has_helper(&self) -> bool {
        let status = self.attrs.get(CTA_STATUS).and_then(Attrs::be32).unwrap_or(0);
        self.attrs.get(CTA_HELP).is_some() || status & IPS_SEQ_ADJUST != 0
    }

    /// Until the entry expires, unless a packet comes.
    pub fn time_left(&self) -> Duration {
        Duration::from_secs(self.attrs.get(CTA_TIMEOUT).and_then(Attrs::be32).unwrap_or(0).into())
    }

    /// Whether TCP's sequence numbers go unchecked, as after [`Conntrack::loosen`].
    pub fn is_liberal(&self) -> bool {
        let flags = self.attrs.at(&[CTA_PROTOINFO, CTA_PROTOINFO_TCP, CTA_PROTOINFO_TCP_FLAGS_ORIGINAL]);
        flags.and_then(|flags| flags.0.first().copied()).is_some_and(|flags| flags & IP_CT_TCP_FLAG_BE_LIBERAL != 0)
    }

    fn key(&self) -> Vec<u8> {
        let mut key = netfilter_header(self.family);
        // `parse` saw the tuple. A request without one would be taken as "all entries".
        push_nested(&mut key, CTA_TUPLE_ORIG, self.attrs.get(CTA_TUPLE_ORIG).unwrap_or_default());
        if let Some(zone) = self.attrs.get(CTA_ZONE) {
            push_attr(&mut key, CTA_ZONE, zone.0);
        }
        key
    }
}

/// The protocol number, and the addresses and ports.
fn tuple(attrs: Attrs<'_>) -> Option<(u8, Tuple)> {
    let addresses = attrs.get(CTA_TUPLE_IP)?;
    let protocol = attrs.get(CTA_TUPLE_PROTO)?;
    let endpoint = |v4, v6, port| {
        let ip = addresses.get(v4).or_else(|| addresses.get(v6))?.ip()?;
        Some(SocketAddr::new(ip, protocol.get(port).and_then(Attrs::be16).unwrap_or(0)))
    };
    let tuple = Tuple {
        source: endpoint(CTA_IP_V4_SRC, CTA_IP_V6_SRC, CTA_PROTO_SRC_PORT)?,
        destination: endpoint(CTA_IP_V4_DST, CTA_IP_V6_DST, CTA_PROTO_DST_PORT)?,
    };
    Some((*protocol.get(CTA_PROTO_NUM)?.0.first()?, tuple))
}

/// The start of a request about the entry with this tuple.
fn key(protocol: u8, tuple: Tuple) -> Vec<u8> {
    let mut request = netfilter_header(if tuple.source.is_ipv4() { AF_INET } else { AF_INET6 } as u8);
    push_tuple(&mut request, CTA_TUPLE_ORIG, protocol, tuple);
    request
}

fn push_timeout(request: &mut Vec<u8>, timeout: Duration) {
    push_attr(request, CTA_TIMEOUT, &u32::try_from(timeout.as_secs()).unwrap_or(u32::MAX).to_be_bytes());
}

fn push_tuple(request: &mut Vec<u8>, kind: u16, protocol: u8, Tuple { source, destination }: Tuple) {
    let mut addresses = Vec::new();
    push_address(&mut addresses, CTA_IP_V4_SRC, CTA_IP_V6_SRC, source.ip());
    push_address(&mut addresses, CTA_IP_V4_DST, CTA_IP_V6_DST, destination.ip());
    let mut ports = Vec::new();
    push_attr(&mut ports, CTA_PROTO_NUM, &[protocol]);
    push_attr(&mut ports, CTA_PROTO_SRC_PORT, &source.port().to_be_bytes());
    push_attr(&mut ports, CTA_PROTO_DST_PORT, &destination.port().to_be_bytes());
    let mut tuple = Vec::new();
    push_nested(&mut tuple, CTA_TUPLE_IP, Attrs(&addresses));
    push_nested(&mut tuple, CTA_TUPLE_PROTO, Attrs(&ports));
    push_nested(request, kind, Attrs(&tuple));
}

fn push_address(attrs: &mut Vec<u8>, v4: u16, v6: u16, address: IpAddr) {
    match address {
        IpAddr::V4(address) => push_attr(attrs, v4, &address.octets()),
        IpAddr::V6(address) => push_attr(attrs, v6, &address.octets()),
    }
}

/// Two more flags rest on sequence numbers, and are cleared: one shortens the timeout, and one makes a reset invalid.
fn push_liberal_tcp(request: &mut Vec<u8>, state: Option<u8>) {
    let mut tcp = Vec::new();
    if let Some(state) = state {
        push_attr(&mut tcp, CTA_PROTOINFO_TCP_STATE, &[state]);
    }
    let mask = IP_CT_TCP_FLAG_BE_LIBERAL | IP_CT_TCP_FLAG_DATA_UNACKNOWLEDGED | IP_CT_TCP_FLAG_MAXACK_SET;
    for direction in [CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, CTA_PROTOINFO_TCP_FLAGS_REPLY] {
        push_attr(&mut tcp, direction, &[IP_CT_TCP_FLAG_BE_LIBERAL, mask]);
    }
    let mut info = Vec::new();
    push_nested(&mut info, CTA_PROTOINFO_TCP, Attrs(&tcp));
    push_nested(request, CTA_PROTOINFO, Attrs(&info));
}

fn push_mark(request: &mut Vec<u8>, value: u32, mask: u32) {
    push_attr(request, CTA_MARK, &value.to_be_bytes());
    push_attr(request, CTA_MARK_MASK, &mask.to_be_bytes());
}

fn found(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if is_errno(&error, Errno::ENOENT) => Ok(false),
        result => result.map(|()| true),
    }
}

/// nfnetlink answers EINVAL for a subsystem that it does not have.
fn failed(step: &'static str) -> impl FnOnce(io::Error) -> Error {
    move |cause| match is_errno(&cause, Errno::EINVAL) && Conntrack::is_missing() {
        true => {
            Error::MissingFeatures(vec!["conntrack over netlink (CONFIG_NF_CT_NETLINK, nf_conntrack_netlink)".into()])
        }
        false => Error::at(step)(cause),
    }
}

impl Conntrack {
    fn is_missing() -> bool {
        Conntrack::open()
            .is_ok_and(|mut other| other.socket.request(GET_STATS, 0, &netfilter_header(ANY_FAMILY), |_| {}).is_err())
    }
}
