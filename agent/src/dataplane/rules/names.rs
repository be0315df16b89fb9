//! The names of the tables, their chains and their counters. An agent adopts the table that an earlier release left, and
//! keeps every object whose name and contents have not changed.

use std::str::FromStr;

use twinat_netlink::nft::{ChainKind, ChainName, CounterName, Hook, HookPoint, InvalidName, SetName, Step, TableName};

use crate::status::DropReason;

/// The first NAT chain to translate a connection decides, so twinat's run just ahead of the standard -100 and 100.
const DNAT_PRIORITY: i32 = -101;
const SNAT_PRIORITY: i32 = 99;
/// Ahead of the reassembly of fragments at -400, and so of conntrack.
const BEFORE_REASSEMBLY: i32 = -410;
/// After conntrack, and before any translation.
const BEFORE_DNAT: i32 = -150;
const FILTER_PRIORITY: i32 = 0;
/// Sees the addresses that go on the wire.
pub const AFTER_SNAT: i32 = 110;
/// After that check, in the guard table too.
const AFTER_THE_LAST_CHECK: i32 = 120;

/// How a dropped packet's sender is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Nothing,
    Reset,
    Prohibit,
}

impl Answer {
    pub fn verdict(self) -> Step {
        match self {
            Answer::Nothing => Step::Drop,
            Answer::Reset => Step::Reset,
            Answer::Prohibit => Step::Prohibit,
        }
    }
}

/// Every chain that the table can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChainId {
    // The base chains, in the order in which a packet can meet them.
    Screen,
    Prerouting,
    NatPrerouting,
    Input,
    Forward,
    NatOutput,
    Output,
    NatPostrouting,
    Postrouting,
    Egress,

    /// A packet that came from a tunnel, before conntrack has seen it.
    TunnelScreen,
    /// One from a range that both sites use.
    SharedSource,
    /// A fragment that came from a tunnel.
    TunnelFragment,
    /// One with an address of a peer as its source.
    FragmentLimit,
    /// A packet from a tunnel that holds another packet.
    Wrapped,
    /// A packet that came from a tunnel.
    FromTunnel,
    /// A packet that leaves by a tunnel, with its final addresses.
    ToTunnel,
    /// The first packet of a connection that came from a tunnel.
    TunnelDnat,
    /// The first packet of a connection that leaves by a tunnel.
    TunnelSnat,
    /// The first packet of the proxy's connection to a peer's real address.
    ProxyDnat,
    /// A packet of the proxy that still has a peer's real address after NAT.
    ProxyStray,
    /// A packet of a connection that was translated for the proxy.
    ProxyOnly,
    /// A SYN or SYN-ACK that this host sends, on a connection that is not translated for the proxy.
    ForgetPort,
    /// A local packet to a peer's real address that has no conntrack entry.
    Ownerless,
    /// A packet of a connection that the sweep has cut.
    Cut,
    /// The first packet of a connection from a tunnel to an address of this site that is not translated.
    Routed,
    /// A packet to an alias that the peer maps differently.
    Mismatch,
    /// A packet that fits no tracked connection.
    Invalid,
    /// A forwarded or received SYN.
    Clamp,
    /// A packet from an alias, which leaves by a device that is no tunnel.
    AliasSource,
    /// A packet that would show an alias outside a tunnel.
    Leak,
    /// The first packet of a canary that came from a tunnel.
    Canary,
    /// The first packet of a canary, or of a connection that is not translated, once its source is known to be a caller.
    Admitted,
    /// A packet to the canary's port that leaves by a device that is no tunnel.
    StrayCanary,
    /// A SYN of a connection that was translated for the proxy.
    RecordPort,
    /// A packet from the dedicated tunnel at this position, before conntrack has seen it.
    DedicatedScreen(usize),
    /// A packet from a shared tunnel whose source is no site's.
    Stranger,
    /// An ICMP error from a site with no agent.
    QuoteIn,
    /// An ICMP error to such a site.
    QuoteOut,
    /// A packet from a tunnel whose connection was not admitted.
    Unadmitted,
    /// A packet for a tunnel whose connection was not admitted yet.
    Outbound,
    /// The first packet to the probes' port that came from a tunnel.
    Probe,
    /// A packet that is dropped.
    Dropped(DropReason, Answer),
}

impl ChainId {
    pub fn name(self) -> ChainName {
        name(match self {
            Self::Screen => "screen",
            Self::Prerouting => "prerouting",
            Self::NatPrerouting => "nat_prerouting",
            Self::Input => "input",
            Self::Forward => "forward",
            Self::NatOutput => "nat_output",
            Self::Output => "output",
            Self::NatPostrouting => "nat_postrouting",
            Self::Postrouting => "postrouting",
            Self::Egress => "egress",
            Self::DedicatedScreen(position) => return name(&format!("dedicated_screen_{position}")),
            Self::Stranger => "stranger",
            Self::QuoteIn => "quote_in",
            Self::QuoteOut => "quote_out",
            Self::Unadmitted => "unadmitted",
            Self::Outbound => "outbound",
            Self::Probe => "probe",
            Self::TunnelFragment => "tunnel_fragment",
            Self::FromTunnel => "from_tunnel",
            Self::ToTunnel => "to_tunnel",
            Self::TunnelDnat => "tunnel_dnat",
            Self::TunnelSnat => "tunnel_snat",
            Self::ProxyDnat => "proxy_dnat",
            Self::ProxyStray => "proxy_stray",
            Self::ProxyOnly => "proxy_only",
            Self::Mismatch => "mismatch",
            Self::TunnelScreen => "tunnel_screen",
            Self::SharedSource => "shared_source",
            Self::FragmentLimit => "fragment_limit",
            Self::Wrapped => "wrapped",
            Self::ForgetPort => "forget_port",
            Self::Ownerless => "ownerless",
            Self::Cut => "cut",
            Self::Routed => "routed",
            Self::Invalid => "invalid",
            Self::Clamp => "clamp",
            Self::AliasSource => "alias_source",
            Self::Leak => "leak",
            Self::Canary => "canary",
            Self::Admitted => "admitted",
            Self::StrayCanary => "stray_canary",
            Self::RecordPort => "record_port",
            Self::Dropped(reason, answer) => {
                let verb = match answer {
                    Answer::Nothing => "drop",
                    Answer::Reset => "reset",
                    Answer::Prohibit => "prohibit",
                };
                return name(&format!("{verb}_{}", reason.name().replace('-', "_")));
            }
        })
    }

    /// Where a base chain is attached.
    pub fn hook(self) -> Option<Hook> {
        use ChainKind::{Filter, Nat};
        let (kind, point, priority) = match self {
            Self::Screen => (Filter, HookPoint::Prerouting, BEFORE_REASSEMBLY),
            Self::Prerouting => (Filter, HookPoint::Prerouting, BEFORE_DNAT),
            Self::NatPrerouting => (Nat, HookPoint::Prerouting, DNAT_PRIORITY),
            Self::Input => (Filter, HookPoint::Input, FILTER_PRIORITY),
            Self::Forward => (Filter, HookPoint::Forward, FILTER_PRIORITY),
            Self::NatOutput => (Nat, HookPoint::Output, DNAT_PRIORITY),
            Self::Output => (Filter, HookPoint::Output, FILTER_PRIORITY),
            Self::NatPostrouting => (Nat, HookPoint::Postrouting, SNAT_PRIORITY),
            Self::Postrouting => (Filter, HookPoint::Postrouting, AFTER_SNAT),
            Self::Egress => (Filter, HookPoint::Postrouting, AFTER_THE_LAST_CHECK),
            _ => return None,
        };
        Some(Hook { kind, point, priority })
    }
}

/// The priority of twinat's NAT at a hook.
pub fn nat_priority(point: HookPoint) -> i32 {
    if matches!(point, HookPoint::Prerouting | HookPoint::Output) { DNAT_PRIORITY } else { SNAT_PRIORITY }
}

pub fn table_name() -> TableName {
    name("twinat")
}

pub fn guard_table_name() -> TableName {
    name("twinat-guard")
}

pub fn arp_table_name() -> TableName {
    guard_table_name().for_arp()
}

/// Every table that an agent may make.
pub fn own_tables() -> [TableName; 3] {
    [table_name(), guard_table_name(), arp_table_name()]
}

/// The set of the ports from which the proxy has dialled a peer.
pub fn proxy_ports() -> SetName {
    name("proxy_ports")
}

pub fn counter_name(reason: DropReason) -> CounterName {
    name(reason.name())
}

/// For names that are made of fixed words and site names, and so are always valid.
pub fn name<Name: FromStr<Err = InvalidName>>(text: &str) -> Name {
    text.parse().expect("a valid name")
}
