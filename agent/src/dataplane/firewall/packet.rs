//! A TCP or UDP packet as a rule sees it.

use std::net::{IpAddr, SocketAddr};

use nix::libc::{IFNAMSIZ, IPPROTO_TCP, IPPROTO_UDP, NFPROTO_IPV4, NFPROTO_IPV6};
use twinat_netlink::nft::{Field, IpVersion};
use twinat_netlink::route::Link;

use super::marks::{MarkKind, Marks};

// Conntrack's state bits, which nftables and iptables share, and the two that only iptables counts as states.
const ESTABLISHED: u32 = 1 << 1;
const NEW: u32 = 1 << 3;
const XT_DNAT: u32 = 1 << 7;
// Its status bits.
const SEEN_REPLY_AND_CONFIRMED: u32 = 1 << 1 | 1 << 3;
const DST_NAT: u32 = 1 << 5;

const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

/// The SYN that opens a connection, the SYN-ACK that answers it, or a later segment in either direction.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub input: Option<&'a Link>,
    pub output: Option<&'a Link>,
    pub is_reply: bool,
    /// A datagram stands in for each of those segments.
    pub is_udp: bool,
    /// The length of a packet with data. `None` for the handshake.
    pub full_length: Option<u16>,
    pub marks: Marks,
    /// The connection's destination has been translated.
    pub translated: bool,
    /// Those of the sending socket, where they are known.
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

/// Something that a rule can ask about a packet. Values are the bytes that nftables would load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    Family,
    EtherType,
    Protocol,
    InputName,
    OutputName,
    InputIndex,
    OutputIndex,
    Network {
        offset: usize,
        length: usize,
    },
    Transport {
        offset: usize,
        length: usize,
    },
    Uid,
    Gid,
    State,
    /// The state as iptables' conntrack match has it.
    XtState,
    Status,
    Direction,
    Mark(MarkKind),
    Length,
    BigEndianLength,
}

impl Property {
    pub const SOURCE_PORT: Property = Property::Transport { offset: 0, length: 2 };
    pub const DESTINATION_PORT: Property = Property::Transport { offset: 2, length: 2 };
    pub const TCP_FLAGS: Property = Property::Transport { offset: 13, length: 1 };

    pub fn address(field: Field, version: IpVersion) -> Self {
        Property::Network { offset: field.offset(version) as usize, length: version.address_bytes() as usize }
    }
}

impl Packet<'_> {
    /// `None` for what this packet leaves open, such as its TTL. Of a mark, only the bits under `mask` need be known.
    pub fn value(&self, property: Property, mask: &[u8]) -> Option<Vec<u8>> {
        let ipv6 = self.source.is_ipv6();
        let word = |value: u32| value.to_ne_bytes().to_vec();
        let name = |link: Option<&Link>| {
            link.map_or("", |link| &link.name).bytes().chain(std::iter::repeat(0)).take(IFNAMSIZ).collect()
        };
        let index = |link: Option<&Link>| word(link.map_or(0, |link| link.index.0));
        let flag = |set: bool, bits: u32| if set { bits } else { 0 };
        let is_established = self.is_reply || self.full_length.is_some();
        let state = if is_established { ESTABLISHED } else { NEW };
        Some(match property {
            Property::Family => vec![if ipv6 { NFPROTO_IPV6 } else { NFPROTO_IPV4 } as u8],
            Property::EtherType => if ipv6 { [0x86, 0xdd] } else { [0x08, 0x00] }.into(),
            Property::Protocol => vec![self.protocol()],
            Property::InputName => name(self.input),
            Property::OutputName => name(self.output),
            Property::InputIndex => index(self.input),
            Property::OutputIndex => index(self.output),
            Property::Network { offset, length } => known(&self.network_header(), offset, length)?,
            Property::Transport { offset, length } => known(&self.transport_header(), offset, length)?,
            Property::Uid => word(self.uid?),
            Property::Gid => word(self.gid?),
            Property::State => word(state),
            Property::XtState => word(state | flag(self.translated, XT_DNAT)),
            Property::Status => word(flag(is_established, SEEN_REPLY_AND_CONFIRMED) | flag(self.translated, DST_NAT)),
            Property::Direction => vec![self.is_reply.into()],
            Property::Mark(kind) => {
                word(self.marks.get(kind).masked(mask.try_into().map_or(u32::MAX, u32::from_ne_bytes))?)
            }
            Property::Length => word(self.length().into()),
            Property::BigEndianLength => u32::from(self.length()).to_be_bytes().into(),
        })
    }

    fn protocol(&self) -> u8 {
        (if self.is_udp { IPPROTO_UDP } else { IPPROTO_TCP }) as u8
    }

    /// A SYN has a TCP header of 40 bytes.
    fn length(&self) -> u16 {
        self.full_length.unwrap_or(if self.source.is_ipv6() { 80 } else { 60 })
    }

    fn network_header(&self) -> Vec<Option<u8>> {
        let octets = |address: SocketAddr| match address.ip() {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let protocol = Some(self.protocol());
        // Up to the addresses. IPv4 has no options, and has "don't fragment" set.
        let [high, low] = (self.length() - if self.source.is_ipv6() { 40 } else { 0 }).to_be_bytes().map(Some);
        let start: &[_] = match self.source.is_ipv6() {
            true => &[None, None, None, None, high, low, protocol, None],
            false => &[Some(0x45), None, high, low, None, None, Some(0x40), Some(0), None, protocol, None, None],
        };
        let addresses = [self.source, self.destination].into_iter().flat_map(octets);
        start.iter().copied().chain(addresses.map(Some)).collect()
    }

    fn transport_header(&self) -> Vec<Option<u8>> {
        let ports = [self.source, self.destination].into_iter().flat_map(|end| end.port().to_be_bytes());
        let flags = match (self.full_length, self.is_reply) {
            (Some(_), _) => ACK,
            (None, true) => SYN | ACK,
            (None, false) => SYN,
        };
        ports.map(Some).chain([None; 9]).chain([(!self.is_udp).then_some(flags)]).collect()
    }
}

fn known(header: &[Option<u8>], offset: usize, length: usize) -> Option<Vec<u8>> {
    header.get(offset..)?.get(..length)?.iter().copied().collect()
}
