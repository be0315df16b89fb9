//! The vocabulary of the nftables table. It knows prefixes and devices, and nothing of seeds and shoots.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv4Subnets};
use serde::{Deserialize, Serialize};

use super::Word;
use crate::config::{DevicePattern, Proxy};

/// The whole table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ruleset {
    pub counters: Vec<DropReason>,
    pub sets: Vec<Set>,
    pub chains: Vec<Chain>,
}

pub type ChainName = &'static str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    pub name: ChainName,
    pub hook: Option<Hook>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook {
    pub kind: ChainKind,
    pub point: HookPoint,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    From(DevicePattern),
    To(DevicePattern),
    /// This host sent the packet.
    Local,
    SentBy(Proxy),
    /// A process sent the packet, and not the kernel or a socket that is already closed.
    Owned,
    Within(Field, Interval),
    InSet(Field, SetName),
    Ipv6,
    /// Any part of a fragmented IPv4 packet. It is seen only ahead of conntrack, which joins the parts.
    Fragment,
    Fragment6,
    Protocol(u8),
    Tcp(TcpFlags),
    /// ICMP with a type in this inclusive range.
    Icmp(u8, u8),
    Icmp6(u8, u8),
    /// The IPv6 hop limit is 255, so no router has forwarded the packet.
    OnLink,
    InState(State),
    Original,
    Reply,
    DestinationWasTranslated,
    Marked(u32),
    Unmarked(u32),
    Glance(Word),

    Mark(u32),
    /// Lowers TCP's segment size to this, or to what the routes to both addresses carry.
    ClampMss(Option<u16>),
    Count(DropReason),
    /// Swaps the address's prefix for the one that the map gives, and ends the chain. Without an entry it fails.
    Translate(Field, SetName),
    Masquerade,
    Accept,
    Drop,
    /// Drops, and answers with a TCP reset.
    Reset,
    /// Drops, and answers with ICMP "administratively prohibited".
    Prohibit,
    Jump(ChainName),
    Goto(ChainName),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Source,
    Destination,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcpFlags {
    /// SYN or SYN-ACK.
    AnySyn,
    /// The packet that opens a connection.
    BareSyn,
    /// Any other.
    Later,
    Reset,
}

impl TcpFlags {
    /// Which bits of the flags' byte are looked at, their value, and whether that value is the one that passes.
    pub fn bits(self) -> (u8, u8, bool) {
        match self {
            TcpFlags::AnySyn => (0x02, 0x02, true),
            TcpFlags::BareSyn => (0x17, 0x02, true),
            TcpFlags::Later => (0x17, 0x02, false),
            TcpFlags::Reset => (0x04, 0x04, true),
        }
    }
}

/// What conntrack makes of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Established,
    Related,
    /// It fits no connection, so NAT passes it by.
    Invalid,
    /// Invalid, or exempt from tracking.
    Untracked,
}

/// Why a packet was dropped. Each reason is a named counter, and a label value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DropReason {
    UnmappedAlias,
    UnmappedSource,
    FromTunnel,
    AliasLeak,
    Untracked,
    Untranslated,
    Mismatch,
}

/// A set or map of disjoint intervals, in address order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    pub name: SetName,
    pub elements: Vec<Element>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetName {
    /// The shoot's real IPv4 addresses.
    ShootRanges,
    ShootRanges6,
    /// From the seed's real addresses to their aliases.
    SeedAliases,
    /// From the shoot's real addresses to their aliases.
    ShootAliases,
    /// From the shoot's aliases to its real addresses. Each entry counts its lookups, which saves one in `Connections`.
    ShootReals,
    /// The same for a plan with too many mappings to count each.
    UncountedReals,
    /// Aliases, each with a counter of its lookups.
    Connections,
    /// Aliases that the other end maps differently.
    Mismatched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Element {
    pub key: Interval,
    pub value: Option<Interval>,
}

/// An inclusive run of addresses of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl DropReason {
    pub const ALL: [DropReason; 7] = [
        Self::UnmappedAlias,
        Self::UnmappedSource,
        Self::FromTunnel,
        Self::AliasLeak,
        Self::Untracked,
        Self::Untranslated,
        Self::Mismatch,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::UnmappedAlias => "unmapped-alias",
            Self::UnmappedSource => "unmapped-source",
            Self::FromTunnel => "from-tunnel",
            Self::AliasLeak => "alias-leak",
            Self::Untracked => "untracked",
            Self::Untranslated => "untranslated",
            Self::Mismatch => "mismatch",
        }
    }
}

impl SetName {
    /// Those whose elements count connections. A table has at most one of them.
    pub const COUNTING: [SetName; 2] = [Self::Connections, Self::ShootReals];

    pub fn name(self) -> &'static str {
        match self {
            Self::ShootRanges => "shoot_ranges",
            Self::ShootRanges6 => "shoot_ranges6",
            Self::SeedAliases => "seed_aliases",
            Self::ShootAliases => "shoot_aliases",
            Self::ShootReals => "shoot_reals",
            Self::UncountedReals => "uncounted_reals",
            Self::Connections => "connections",
            Self::Mismatched => "mismatched",
        }
    }

    pub fn is_map(self) -> bool {
        matches!(self, Self::SeedAliases | Self::ShootAliases | Self::ShootReals | Self::UncountedReals)
    }

    pub fn is_ipv6(self) -> bool {
        self == Self::ShootRanges6
    }

    pub fn counts(self) -> bool {
        Self::COUNTING.contains(&self)
    }
}

impl Interval {
    /// The interval as a prefix, if it is one.
    pub fn as_prefix(self) -> Option<IpNet> {
        Some(self.enclosing_prefix()).filter(|&net| Interval::from(net) == self)
    }

    /// The smallest prefix that holds the interval.
    pub fn enclosing_prefix(self) -> IpNet {
        let host_bits = u128::BITS - (bits(self.first) ^ bits(self.last)).leading_zeros();
        IpNet::new_assert(self.first, IpNet::from(self.first).max_prefix_len().saturating_sub(host_bits as u8)).trunc()
    }

    /// The prefixes that make up an IPv4 interval.
    pub fn ipv4_prefixes(self) -> Vec<Ipv4Net> {
        match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Ipv4Subnets::new(first, last, 0).collect(),
            _ => Vec::new(),
        }
    }

    /// The same addresses in as few intervals as can hold them, in order.
    pub fn merge(nets: impl IntoIterator<Item = IpNet>) -> Vec<Interval> {
        let mut intervals: Vec<_> = nets.into_iter().map(Interval::from).collect();
        intervals.sort_unstable();
        intervals.dedup_by(|next, run| {
            let joins =
                next.first.is_ipv4() == run.last.is_ipv4() && bits(next.first) <= bits(run.last).saturating_add(1);
            if joins {
                run.last = run.last.max(next.last);
            }
            joins
        });
        intervals
    }
}

impl From<IpNet> for Interval {
    fn from(net: IpNet) -> Self {
        Interval { first: net.network(), last: net.broadcast() }
    }
}

impl From<Ipv4Net> for Interval {
    fn from(net: Ipv4Net) -> Self {
        IpNet::V4(net).into()
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
