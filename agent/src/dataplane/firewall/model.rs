//! The form that the tables of nftables and of iptables-legacy are both read into.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Bound;
use std::rc::Rc;

use ipnet::Ipv4Net;
use twinat_netlink::nft::{Field, Hook, IpVersion};

use super::marks::{MarkKind, MarkValue};
use super::packet::Property;

#[derive(Clone, Debug)]
pub struct Table {
    pub backend: Backend,
    pub family: Family,
    pub name: String,
    pub chains: BTreeMap<String, Chain>,
    /// The netlink port of the one program that may change it. That is usually the program's process id.
    pub owner: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// iptables-nft keeps its rules here too.
    Nftables,
    Legacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ip,
    Ip6,
    Inet,
}

#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub hook: Option<Hook>,
    pub policy_drops: bool,
    pub rules: Vec<Rule>,
}

/// The action is taken if every test holds. A verdict map becomes one of these for each of its elements.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Its place in the chain, from 1.
    pub number: usize,
    pub tests: Vec<Test>,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Test {
    /// The property's bytes, under the mask, lie in one of the spans. A short mask leaves the other bytes alone.
    Among {
        property: Property,
        mask: Vec<u8>,
        spans: Rc<[Span]>,
        negated: bool,
    },
    Unknown,
}

/// A run of byte strings, in the order of a dictionary.
pub type Span = (Bound<Vec<u8>>, Bound<Vec<u8>>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Accept,
    /// Silently, or with a rejection.
    Drop,
    Return,
    Jump(String),
    Goto(String),
    Rewrite(Rewrite),
    /// The next rule still runs. `None` is a value that is not understood.
    SetMark(MarkKind, Option<MarkValue>),
}

/// What keeps a later NAT rule from applying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// To this IPv4 address, if it is known.
    Source(Option<Ipv4Addr>),
    Destination,
    /// To this host.
    Redirect,
    Masquerade,
    /// iptables' NETMAP, to this prefix.
    Netmap(Ipv4Net),
    Untrack,
}

impl Table {
    /// Whether its family fits packets of this IP version.
    pub fn sees(&self, version: IpVersion) -> bool {
        self.family == Family::Inet || (self.family == Family::Ip6) == (version == IpVersion::V6)
    }

    /// The iptables program that manages the table, if any does.
    pub fn iptables(&self) -> Option<&'static str> {
        let hooked = || self.chains.iter().filter(|(_, chain)| chain.hook.is_some());
        let as_iptables = ["filter", "nat", "mangle", "raw", "security"].contains(&self.name.as_str())
            && hooked().all(|(name, _)| name.bytes().all(|byte| byte.is_ascii_uppercase()));
        match (self.backend, self.family) {
            (Backend::Legacy, Family::Ip6) => Some("ip6tables-legacy"),
            (Backend::Legacy, _) => Some("iptables-legacy"),
            (Backend::Nftables, Family::Ip) if as_iptables => Some("iptables-nft"),
            (Backend::Nftables, Family::Ip6) if as_iptables => Some("ip6tables-nft"),
            (Backend::Nftables, _) => None,
        }
    }
}

impl Rule {
    /// The IPv4 prefix that the rule requires the address to be in.
    pub fn prefix(&self, field: Field) -> Option<Ipv4Net> {
        let wanted = Property::address(field, IpVersion::V4);
        self.tests.iter().find_map(|test| {
            let Test::Among { property: Property::Network { offset, .. }, mask, spans, negated: false } = test else {
                return None;
            };
            let [(Bound::Included(value), _)] = &spans[..] else { return None };
            let mut octets = [0; 4];
            octets.get_mut(..value.len())?.copy_from_slice(value);
            let bits: u32 = (0..value.len()).map(|at| mask.get(at).map_or(8, |byte| byte.count_ones())).sum();
            let net = Ipv4Net::new(Ipv4Addr::from(octets), bits as u8).ok();
            net.filter(|_| wanted == Property::Network { offset: *offset, length: 4 })
        })
    }
}

impl Test {
    pub fn equals(property: Property, mask: &[u8], value: &[u8], negated: bool) -> Self {
        Test::Among { property, mask: mask.into(), spans: [span(value, value)].into(), negated }
    }
}

/// From `first` to `last`, both included.
pub fn span(first: &[u8], last: &[u8]) -> Span {
    (Bound::Included(first.into()), Bound::Included(last.into()))
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Family::Ip => "ip",
            Family::Ip6 => "ip6",
            Family::Inet => "inet",
        })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.iptables() {
            Some(program) => write!(f, "{program} table {}", self.name),
            None => write!(f, "nftables table {} {}", self.family, self.name),
        }
    }
}
