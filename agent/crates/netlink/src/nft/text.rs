//! A table in nft's language.

use std::fmt::{self, Display, Formatter};

use super::interval::Interval;
use super::model::{
    Addresses, Chain, ChainKind, CtState, Field, Header, Hook, HookPoint, IpVersion, MapValue, Rate, RateUnit, Rule,
    SampleSet, Sender, Set, SetKind, Step, Table, TcpFlags, Transport, WordTest,
};

/// A script for `nft -f` that replaces the table in one transaction.
impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        writeln!(f, "table {name}\ndelete table {name}\n\ntable {name} {{")?;
        self.counters.iter().try_for_each(|counter| writeln!(f, "\tcounter {counter} {{}}"))?;
        self.sets.iter().try_for_each(|set| write!(f, "\n{set}"))?;
        for set in &self.port_sets {
            writeln!(f, "\n\tset {set} {{\n\t\ttype inet_service\n\t\tflags dynamic\n\t}}")?;
        }
        self.sample_sets.iter().try_for_each(|set| write!(f, "\n{set}"))?;
        self.chains.iter().try_for_each(|chain| write!(f, "\n{chain}"))?;
        writeln!(f, "}}")
    }
}

impl Display for Set {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (kind, value) = match self.kind {
            SetKind::Addresses(_) => ("set", ""),
            SetKind::PrefixMap => ("map", " : interval ipv4_addr"),
            SetKind::VerdictMap(_) => ("map", " : verdict"),
        };
        let key = if self.kind.key_version() == IpVersion::V6 { "ipv6_addr" } else { "ipv4_addr" };
        writeln!(f, "\t{kind} {} {{\n\t\ttype {key}{value}\n\t\tflags interval", self.name)?;
        if self.counts {
            writeln!(f, "\t\tcounter")?;
        }
        if !self.elements.is_empty() {
            writeln!(f, "\t\telements = {{")?;
            for element in &self.elements {
                match &element.value {
                    // nft takes a bare address as a value of the wrong width.
                    Some(MapValue::Addresses(value)) if value.first == value.last => {
                        writeln!(f, "\t\t\t{} : {value}/32,", element.key)?
                    }
                    Some(value) => writeln!(f, "\t\t\t{} : {value},", element.key)?,
                    None => writeln!(f, "\t\t\t{},", element.key)?,
                }
            }
            writeln!(f, "\t\t}}")?;
        }
        writeln!(f, "\t}}")
    }
}

impl Display for SampleSet {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let SampleSet { name, version, size, timeout } = self;
        let address = if *version == IpVersion::V6 { "ipv6_addr" } else { "ipv4_addr" };
        writeln!(f, "\tset {name} {{\n\t\ttype {address} . {address}\n\t\tsize {size}\n\t\tflags dynamic,timeout")?;
        writeln!(f, "\t\ttimeout {}s\n\t\tgc-interval {}s\n\t}}", timeout.as_secs(), Self::GC_INTERVAL.as_secs())
    }
}

impl Display for Chain {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\tchain {} {{", self.name)?;
        if let Some(Hook { kind, point, priority }) = self.hook {
            writeln!(f, "\t\ttype {kind} hook {point} priority {priority}; policy accept;")?;
        }
        self.rules.iter().try_for_each(|rule| writeln!(f, "\t\t{rule}"))?;
        writeln!(f, "\t}}")
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Step::to_string).collect::<Vec<_>>().join(" "))
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ip = |version| if version == IpVersion::V6 { "ip6" } else { "ip" };

        match self {
            Step::InputDevice(device) => write!(f, "iifname \"{device}\""),
            Step::OutputDevice(device) => write!(f, "oifname \"{device}\""),
            Step::FromThisHost => f.write_str("meta iif 0"),
            Step::SentBy(Sender::Gid(gid)) => write!(f, "meta skgid {gid}"),
            Step::SentBy(Sender::Uid(uid)) => write!(f, "meta skuid {uid}"),
            Step::SentBy(Sender::Mark(mark)) => write!(f, "meta mark {mark:#010x}"),
            Step::HasOwner => write!(f, "meta skuid != {}", u32::MAX),
            Step::Within(field, interval) => write!(f, "{} {field} {interval}", ip(IpVersion::of(interval.first))),
            Step::InSet(field, version, set) => write!(f, "{} {field} @{set}", ip(*version)),
            Step::NotInSet(field, version, set) => write!(f, "{} {field} != @{set}", ip(*version)),
            Step::Ipv6 => f.write_str("meta nfproto ipv6"),
            Step::Fragment(IpVersion::V4) => f.write_str("ip frag-off & 0x3fff != 0"),
            Step::Fragment(IpVersion::V6) => f.write_str("meta nfproto ipv6 exthdr frag exists"),
            Step::Protocol(6) => f.write_str("meta l4proto tcp"),
            Step::Protocol(number) => write!(f, "meta l4proto {number}"),
            Step::Tcp(TcpFlags::AnySyn) => f.write_str("tcp flags & syn == syn"),
            Step::Tcp(TcpFlags::BareSyn) => f.write_str("tcp flags & (fin | syn | rst | ack) == syn"),
            Step::Tcp(TcpFlags::NotBareSyn) => f.write_str("tcp flags & (fin | syn | rst | ack) != syn"),
            Step::Tcp(TcpFlags::SynAck) => f.write_str("tcp flags & (syn | ack) == syn | ack"),
            Step::Tcp(TcpFlags::Reset) => f.write_str("tcp flags & rst == rst"),
            Step::Icmp(first, last) => write!(f, "icmp type {}", span(first, last)),
            Step::Icmp6(first, last) => write!(f, "icmpv6 type {}", span(first, last)),
            Step::OnLink => f.write_str("ip6 hoplimit 255"),
            Step::InState(CtState::Established) => f.write_str("ct state established"),
            Step::InState(CtState::Related) => f.write_str("ct state related"),
            Step::InState(CtState::Invalid) => f.write_str("ct state invalid"),
            Step::InState(CtState::Untracked) => f.write_str("ct state invalid,untracked"),
            Step::Original => f.write_str("ct direction original"),
            Step::Reply => f.write_str("ct direction reply"),
            Step::DestinationWasTranslated => f.write_str("ct status dnat"),
            Step::Marked(bit) => write!(f, "ct mark & {bit:#010x} != 0"),
            Step::Unmarked(bit) => write!(f, "ct mark & {bit:#010x} == 0"),
            Step::Word(WordTest { header, offset, mask, value, equal }) => {
                let header = if *header == Header::Network { "nh" } else { "th" };
                write!(f, "@{header},{},32 & {mask:#x} {} {value:#x}", offset * 8, if *equal { "==" } else { "!=" })
            }
            Step::Confirmed => f.write_str("ct status confirmed"),
            Step::SourceRoutedOver(device) => write!(f, "fib saddr oifname \"{device}\""),
            Step::FailsReversePath => f.write_str("fib saddr . iif oif 0"),
            Step::NotForwarded => f.write_str("fib daddr type != unicast"),
            Step::ToLinkLocalMac => f.write_str("meta pkttype multicast @ll,0,48 & 0xfffffffffff0 == 0x0180c2000000"),
            Step::SourcePortNotIn(set) => write!(f, "tcp sport != @{set}"),
            Step::Port(Field::Source, port) => write!(f, "tcp sport {port}"),
            Step::Port(Field::Destination, port) => write!(f, "tcp dport {port}"),
            Step::Ports(transport, field, first, last) => {
                let protocol = if *transport == Transport::Tcp { "tcp" } else { "udp" };
                let port = if *field == Field::Source { "sport" } else { "dport" };
                write!(f, "{protocol} {port} {}", span(first, last))
            }
            Step::HopLimitAtMost(IpVersion::V4, limit) => write!(f, "ip ttl <= {limit}"),
            Step::HopLimitAtMost(IpVersion::V6, limit) => write!(f, "ip6 hoplimit <= {limit}"),
            Step::ArpRequest => f.write_str("arp operation request"),
            Step::Exceeds(Rate { per_second, burst, unit }) => match unit {
                RateUnit::Packets => write!(f, "limit rate over {per_second}/second burst {burst} packets"),
                RateUnit::Bytes => write!(f, "limit rate over {per_second} bytes/second burst {burst} bytes"),
            },
            Step::SetMark(bit) => write!(f, "ct mark set ct mark | {bit:#010x}"),
            Step::ClampMss(Some(size)) => write!(f, "tcp option maxseg size set {size}"),
            Step::ClampMss(None) => f.write_str("tcp option maxseg size set rt mtu"),
            Step::Count(counter) => write!(f, "counter name \"{counter}\""),
            Step::Translate(Field::Source, map) => write!(f, "snat ip prefix to ip saddr map @{map}"),
            Step::Translate(Field::Destination, map) => write!(f, "dnat ip prefix to ip daddr map @{map}"),
            Step::TranslateTo(Field::Source, prefix) => write!(f, "snat ip prefix to {prefix}"),
            Step::TranslateTo(Field::Destination, prefix) => write!(f, "dnat ip prefix to {prefix}"),
            Step::SetSource(address) => write!(f, "snat ip to {address}"),
            Step::SetDestination(address) => write!(f, "dnat {} to {address}", ip(IpVersion::of(*address))),
            Step::KeepSource(version) => write!(f, "snat {0} to {0} saddr", ip(*version)),
            Step::Rewrite(field, prefix) => {
                write!(f, "ip {field} set ip {field} & {} | {}", prefix.hostmask(), prefix.network())
            }
            Step::RewriteQuote(field, prefix) => {
                let (mask, value) = (prefix.hostmask().to_bits(), prefix.network().to_bits());
                write!(f, "@th,{0},32 set @th,{0},32 & {mask:#x} | {value:#x}", field.quoted_offset() * 8)
            }
            Step::Masquerade => f.write_str("masquerade"),
            Step::AddSourcePort(set) => write!(f, "add @{set} {{ tcp sport }}"),
            Step::DeleteSourcePort(set) => write!(f, "delete @{set} {{ tcp sport }}"),
            Step::Record(Addresses::Packet(version), set) => {
                write!(f, "update @{set} {{ {0} saddr . {0} daddr }}", ip(*version))
            }
            Step::Record(Addresses::Connection, set) => {
                write!(f, "update @{set} {{ ct original ip saddr . ct original ip daddr }}")
            }
            Step::Accept => f.write_str("accept"),
            Step::Drop => f.write_str("drop"),
            Step::Reset => f.write_str("reject with tcp reset"),
            Step::Prohibit => f.write_str("reject with icmpx admin-prohibited"),
            Step::Return => f.write_str("return"),
            Step::Jump(chain) => write!(f, "jump {chain}"),
            Step::Goto(chain) => write!(f, "goto {chain}"),
            Step::JumpBy(field, version, map) => write!(f, "{} {field} vmap @{map}", ip(*version)),
        }
    }
}

fn span<T: Display + PartialEq>(first: T, last: T) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

impl Display for MapValue {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            MapValue::Addresses(interval) => interval.fmt(f),
            MapValue::Jump(chain) => write!(f, "jump {chain}"),
        }
    }
}

impl Display for Interval {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.as_prefix() {
            _ if self.first == self.last => self.first.fmt(f),
            Some(prefix) => prefix.fmt(f),
            None => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Field::Source => "saddr",
            Field::Destination => "daddr",
        })
    }
}

impl Display for ChainKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            ChainKind::Filter => "filter",
            ChainKind::Nat => "nat",
        })
    }
}

impl Display for HookPoint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            HookPoint::Prerouting => "prerouting",
            HookPoint::Input => "input",
            HookPoint::Forward => "forward",
            HookPoint::Output => "output",
            HookPoint::Postrouting => "postrouting",
        })
    }
}
