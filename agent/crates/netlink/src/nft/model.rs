//! A table and its contents, as plain values.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};

use super::device::DevicePattern;
use super::interval::Interval;
use super::name::{ChainName, CounterName, SetName, TableName};

/// A whole table. It prints as a script for `nft -f` that replaces the table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub name: TableName,
    pub counters: Vec<CounterName>,
    pub sets: Vec<Set>,
    /// Sets of ports that the rules themselves fill. Their contents are never compared.
    pub port_sets: Vec<SetName>,
    pub sample_sets: Vec<SampleSet>,
    pub chains: Vec<Chain>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    pub name: ChainName,
    /// `None` for a chain that only jumps lead to. A base chain's policy is always to accept.
    pub hook: Option<Hook>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook {
    pub kind: ChainKind,
    pub point: HookPoint,
    /// Lower numbers run first.
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainKind {
    Filter,
    /// Sees only the first packet of a connection.
    Nat,
}

/// The numbers are netfilter's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookPoint {
    Prerouting = 0,
    Input = 1,
    Forward = 2,
    Output = 3,
    Postrouting = 4,
}

/// Steps run in order, and a test that fails ends the rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule(pub Vec<Step>);

/// A test of the packet or, from [`Step::SetMark`] on, an action.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    InputDevice(DevicePattern),
    OutputDevice(DevicePattern),
    /// This host sent the packet.
    FromThisHost,
    SentBy(Sender),
    /// A process sent the packet, and not the kernel or a socket that is already closed.
    HasOwner,
    Within(Field, Interval),
    InSet(Field, IpVersion, SetName),
    /// The address is of this IP version, and is not in the set.
    NotInSet(Field, IpVersion, SetName),
    Ipv6,
    /// Any part of a fragmented packet. It is seen only ahead of conntrack, which joins the parts.
    Fragment(IpVersion),
    Protocol(u8),
    Tcp(TcpFlags),
    /// ICMP with a type in this inclusive range.
    Icmp(u8, u8),
    Icmp6(u8, u8),
    /// The IPv6 hop limit is 255, so no router has forwarded the packet.
    OnLink,
    InState(CtState),
    /// The packet travels in the direction of its connection's first packet.
    Original,
    Reply,
    DestinationWasTranslated,
    /// The connection's mark has one of these bits.
    Marked(u32),
    Unmarked(u32),
    Word(WordTest),
    /// Conntrack has seen an earlier packet of the connection.
    Confirmed,
    /// The route to the packet's source leaves by this device.
    SourceRoutedOver(DevicePattern),
    /// No route to the packet's source leaves by the device that it came in by.
    FailsReversePath,
    /// The destination is this host, a broadcast or a multicast group, or is unreachable.
    NotForwarded,
    /// The frame is for one of the Ethernet addresses 01:80:c2:00:00:00 to 0f, which bridges and bonds leave to the
    /// device that received it.
    ToLinkLocalMac,
    /// The TCP source port is not in this port set.
    SourcePortNotIn(SetName),
    /// The TCP port.
    Port(Field, u16),
    /// The port is in this inclusive range.
    Ports(Transport, Field, u16, u16),
    /// The TTL or the hop limit is no greater than this.
    HopLimitAtMost(IpVersion, u8),
    /// Only for a table of the `arp` family.
    ArpRequest,
    /// The packets that get this far in the rule come faster than this.
    Exceeds(Rate),

    /// Sets these bits of the connection's mark.
    SetMark(u32),
    /// Lowers TCP's segment size to this, or to what the routes to both addresses carry.
    ClampMss(Option<u16>),
    Count(CounterName),
    /// Swaps the IPv4 address's prefix for the one that the map gives, and ends the chain. If the map has no entry
    /// for the address, the next rule runs.
    Translate(Field, SetName),
    /// The same with one prefix for every IPv4 address.
    TranslateTo(Field, Ipv4Net),
    /// Translates the IPv4 source to this address, and ends the chain.
    SetSource(Ipv4Addr),
    /// Translates the destination to this address, and ends the chain. It passes over packets of the other IP version.
    SetDestination(IpAddr),
    /// Translates the source to itself, so that no later NAT chain changes it, and ends the chain.
    KeepSource(IpVersion),
    /// Swaps the IPv4 address's prefix for this one in the packet alone, unknown to conntrack, and corrects the checksums.
    Rewrite(Field, Ipv4Net),
    /// The same for the IPv4 header that an ICMP error quotes. An earlier step must have tested for such an error.
    RewriteQuote(Field, Ipv4Net),
    /// Translates the source to the address of the output device. The port is kept where it is free.
    Masquerade,
    /// Adds the TCP source port to a port set.
    AddSourcePort(SetName),
    DeleteSourcePort(SetName),
    /// Puts the source and the destination into a sample set, or renews them there. If it is full, the next rule runs.
    Record(Addresses, SetName),
    Accept,
    Drop,
    /// Drops, and answers with a TCP reset.
    Reset,
    /// Drops, and answers with ICMP "administratively prohibited".
    Prohibit,
    /// Goes back to the chain that jumped here.
    Return,
    Jump(ChainName),
    Goto(ChainName),
    /// Jumps to the chain that a verdict map gives for the address. If it has no entry, the next rule runs.
    JumpBy(Field, IpVersion, SetName),
}

/// A protocol that has ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp = 6,
    Udp = 17,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Source,
    Destination,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IpVersion {
    V4,
    V6,
}

/// Where a source and a destination are read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addresses {
    Packet(IpVersion),
    /// The first packet of its IPv4 connection, before any translation.
    Connection,
}

/// A way to recognise the packets of a local process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Gid(u32),
    Uid(u32),
    /// The packet mark, which a privileged process can set on its socket.
    Mark(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcpFlags {
    /// SYN or SYN-ACK.
    AnySyn,
    /// The packet that opens a connection.
    BareSyn,
    /// The answer to it.
    SynAck,
    /// Any packet but the one that opens a connection.
    NotBareSyn,
    Reset,
}

/// How the byte of TCP's flags is tested.
pub(super) struct FlagTest {
    pub mask: u8,
    pub value: u8,
    /// Whether the masked byte must equal `value`, or differ from it.
    pub equal: bool,
}

/// What conntrack makes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CtState {
    Established,
    Related,
    /// It fits no connection, so NAT passes it by.
    Invalid,
    /// Invalid, or exempt from tracking.
    Untracked,
}

/// A test of four aligned bytes of a header, whatever the packet's family and protocol.
///
/// The kernel runs this test inline, and every other one by function calls. Put ahead of an exact test, it spares most
/// packets that one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WordTest {
    pub header: Header,
    /// In bytes.
    pub offset: u32,
    pub mask: u32,
    pub value: u32,
    /// Whether the masked bytes must equal `value`, or differ from it.
    pub equal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Network,
    Transport,
}

/// A token bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub per_second: u32,
    /// How much may come at once after a pause.
    pub burst: u32,
    pub unit: RateUnit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateUnit {
    Packets,
    Bytes,
}

/// A set or map of disjoint intervals, in address order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    pub name: SetName,
    pub kind: SetKind,
    /// Whether each element counts the lookups that find it.
    pub counts: bool,
    pub elements: Vec<Element>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetKind {
    Addresses(IpVersion),
    /// From IPv4 addresses to IPv4 prefixes, for [`Step::Translate`].
    PrefixMap,
    /// From addresses to chains, for [`Step::JumpBy`].
    VerdictMap(IpVersion),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Element {
    pub key: Interval,
    /// Only a map's elements have one.
    pub value: Option<MapValue>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MapValue {
    Addresses(Interval),
    Jump(ChainName),
}

/// What an element of a counting set has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counted {
    pub packets: u64,
    pub bytes: u64,
}

/// Pairs of a source and a destination, which the rules fill. Its contents are never compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SampleSet {
    pub name: SetName,
    pub version: IpVersion,
    /// The most pairs that it holds.
    pub size: u32,
    /// A pair expires this long after it was last recorded.
    pub timeout: Duration,
}

/// An element of a [`SampleSet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub expires_in: Duration,
}

impl SampleSet {
    /// How often the kernel frees the expired pairs. By default it would wake for that every second.
    pub(super) const GC_INTERVAL: Duration = Duration::from_secs(20);
}

impl Addresses {
    pub fn version(self) -> IpVersion {
        match self {
            Addresses::Packet(version) => version,
            Addresses::Connection => IpVersion::V4,
        }
    }
}

impl Element {
    /// An element of a set that is no map.
    pub fn of(key: impl Into<Interval>) -> Self {
        Element { key: key.into(), value: None }
    }

    /// An element of a [`SetKind::PrefixMap`].
    pub fn mapping(key: impl Into<Interval>, value: Ipv4Net) -> Self {
        Element { key: key.into(), value: Some(MapValue::Addresses(value.into())) }
    }

    /// The value of such an element.
    pub fn mapped_prefix(&self) -> Option<Ipv4Net> {
        match &self.value {
            Some(MapValue::Addresses(interval)) => interval.as_ipv4_prefix(),
            Some(MapValue::Jump(_)) | None => None,
        }
    }
}

impl Table {
    pub fn empty(name: TableName) -> Self {
        Table {
            name,
            counters: Vec::new(),
            sets: Vec::new(),
            port_sets: Vec::new(),
            sample_sets: Vec::new(),
            chains: Vec::new(),
        }
    }
}

impl HookPoint {
    /// By netfilter's number.
    pub fn from_number(number: u32) -> Option<Self> {
        let all = [Self::Prerouting, Self::Input, Self::Forward, Self::Output, Self::Postrouting];
        all.into_iter().find(|&point| point as u32 == number)
    }
}

impl Field {
    /// Where the address starts in an ICMP error, which quotes an IPv4 header after its own eight bytes.
    pub(super) fn quoted_offset(self) -> u32 {
        8 + self.offset(IpVersion::V4)
    }

    /// Where the address starts in the IP header, in bytes.
    pub fn offset(self, version: IpVersion) -> u32 {
        match (version, self) {
            (IpVersion::V4, Field::Source) => 12,
            (IpVersion::V4, Field::Destination) => 16,
            (IpVersion::V6, Field::Source) => 8,
            (IpVersion::V6, Field::Destination) => 24,
        }
    }
}

impl IpVersion {
    pub const ALL: [IpVersion; 2] = [IpVersion::V4, IpVersion::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv6() { IpVersion::V6 } else { IpVersion::V4 }
    }

    /// The length of an address, in bytes.
    pub fn address_bytes(self) -> u32 {
        match self {
            IpVersion::V4 => 4,
            IpVersion::V6 => 16,
        }
    }
}

impl SetKind {
    pub fn key_version(self) -> IpVersion {
        match self {
            SetKind::Addresses(version) | SetKind::VerdictMap(version) => version,
            SetKind::PrefixMap => IpVersion::V4,
        }
    }
}

impl TcpFlags {
    pub(super) fn test(self) -> FlagTest {
        const FIN: u8 = 0x01;
        const SYN: u8 = 0x02;
        const RST: u8 = 0x04;
        const ACK: u8 = 0x10;
        match self {
            TcpFlags::AnySyn => FlagTest { mask: SYN, value: SYN, equal: true },
            TcpFlags::BareSyn => FlagTest { mask: FIN | SYN | RST | ACK, value: SYN, equal: true },
            TcpFlags::NotBareSyn => FlagTest { mask: FIN | SYN | RST | ACK, value: SYN, equal: false },
            TcpFlags::SynAck => FlagTest { mask: SYN | ACK, value: SYN | ACK, equal: true },
            TcpFlags::Reset => FlagTest { mask: RST, value: RST, equal: true },
        }
    }
}

impl WordTest {
    /// Passes every IPv4 packet that is no fragment. It tells nothing about IPv6.
    pub const NO_IPV4_FRAGMENT: WordTest =
        WordTest { header: Header::Network, offset: 4, mask: 0x3fff, value: 0, equal: true };

    /// Passes every TCP segment with these flags, and some packets of other protocols.
    pub fn for_flags(flags: TcpFlags) -> WordTest {
        let FlagTest { mask, value, equal } = flags.test();
        // The flags are the second byte of the TCP header's fourth word.
        let in_word = |byte: u8| u32::from(byte) << 16;
        WordTest { header: Header::Transport, offset: 12, mask: in_word(mask), value: in_word(value), equal }
    }

    /// Passes every TCP segment to this port, and some packets of other protocols.
    pub fn for_destination_port(port: u16) -> WordTest {
        WordTest { header: Header::Transport, offset: 0, mask: 0xffff, value: port.into(), equal: true }
    }

    /// After a test for an ICMP error: the IPv4 header that it quotes has an address in `net`.
    pub fn for_quote(field: Field, net: Ipv4Net) -> WordTest {
        let (mask, value) = (net.netmask().to_bits(), net.network().to_bits());
        WordTest { header: Header::Transport, offset: field.quoted_offset(), mask, value, equal: true }
    }

    /// Passes every packet whose address is in `addresses`, and some others. `None` for IPv6.
    pub fn for_addresses(field: Field, addresses: Interval) -> Option<WordTest> {
        let IpNet::V4(net) = addresses.enclosing_prefix() else { return None };
        Some(WordTest {
            header: Header::Network,
            offset: field.offset(IpVersion::V4),
            mask: net.netmask().to_bits(),
            value: net.network().to_bits(),
            equal: true,
        })
    }
}
