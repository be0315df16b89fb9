//! Policy routing: which routing rule and which route decide where a packet goes.
//!
//! The kernel's answer to a lookup does not name the rule, nor the route if that refuses the packet. [`Policy::decide`]
//! walks the rules as the kernel does, to find them.

use std::cmp::Reverse;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::libc::{IPPROTO_TCP, RT_TABLE_DEFAULT, RT_TABLE_LOCAL, RT_TABLE_MAIN};
use rtnetlink::packet_core::Parseable;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::route::RouteType;
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleFlags, RuleHeader};

use super::model::{LinkIndex, Network, NextHop};
use super::parse::{ListedRoute, attributes};
use crate::message::Message;

/// The numbers of a rule's attributes, from `FRA_DST` to `FRA_DPORT_RANGE`.
const RULE_ATTRIBUTES: std::ops::RangeInclusive<u16> = 1..=24;
/// The priority and the table of each rule that every namespace starts with.
const STANDARD_RULES: [(u32, u8); 3] = [(0, RT_TABLE_LOCAL), (32766, RT_TABLE_MAIN), (32767, RT_TABLE_DEFAULT)];

/// A packet, as far as routing looks at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    pub destination: IpAddr,
    pub source: Option<IpAddr>,
    /// The device that it came in by. `None` if this host sends it.
    pub input: Option<LinkIndex>,
    /// The sender's user. `None` stands for the process that asks.
    pub uid: Option<u32>,
    pub mark: u32,
    /// Its destination port, if it is TCP.
    pub tcp_port: Option<u16>,
}

/// The kernel's answer to a [`Query`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub delivery: Delivery,
    /// The source address that a socket of this host would get.
    pub source: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Via(NextHop),
    Local,
    Broadcast,
}

/// A namespace's routing rules, in the order in which they are tried, and the routes of all its tables.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub rules: Vec<PolicyRule>,
    pub routes: Vec<ListedRoute>,
}

/// It prints as `ip rule` shows it.
#[derive(Clone, Debug)]
pub struct PolicyRule {
    pub priority: u32,
    pub is_ipv6: bool,
    pub from: Option<IpNet>,
    pub to: Option<IpNet>,
    header: RuleHeader,
    table: u32,
    attributes: Vec<RuleAttribute>,
}

/// What settles a packet's way.
#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    pub rule: &'a PolicyRule,
    /// `None` if the rule itself refuses the packet.
    pub route: Option<&'a ListedRoute>,
}

impl Query {
    /// A packet that this process sends.
    pub fn to(destination: IpAddr) -> Self {
        Query { destination, source: None, input: None, uid: None, mark: 0, tcp_port: None }
    }
}

impl Lookup {
    /// The device that the packet leaves by.
    pub fn link(&self) -> Option<LinkIndex> {
        match self.delivery {
            Delivery::Via(hop) => Some(hop.link),
            Delivery::Local | Delivery::Broadcast => None,
        }
    }
}

impl Policy {
    /// `None` if no rule finds a route.
    pub fn decide(&self, query: &Query, network: &Network) -> Option<Decision<'_>> {
        let mut skip_to = 0;
        for rule in self.rules.iter().filter(|rule| rule.matches(query, network)) {
            match rule.header.action {
                _ if rule.priority < skip_to => {}
                RuleAction::ToTable => {
                    let route = self.best_route(rule.table, query.destination);
                    if route.is_some_and(|route| route.kind != RouteType::Throw && !rule.suppresses(route)) {
                        return Some(Decision { rule, route });
                    }
                }
                RuleAction::Goto => skip_to = rule.goto().unwrap_or(0),
                RuleAction::Nop => {}
                _ => return Some(Decision { rule, route: None }),
            }
        }
        None
    }

    fn best_route(&self, table: u32, destination: IpAddr) -> Option<&ListedRoute> {
        let fits = |listed: &&ListedRoute| listed.table == table && listed.route.destination.contains(&destination);
        let routes = self.routes.iter().filter(fits);
        routes.min_by_key(|listed| (Reverse(listed.route.destination.prefix_len()), listed.route.metric))
    }
}

impl PolicyRule {
    /// Whether it is one of the three that every namespace starts with.
    pub fn is_standard(&self) -> bool {
        STANDARD_RULES.iter().any(|&(priority, table)| (priority, table.into()) == (self.priority, self.table))
    }

    /// Whether it leads to the main table.
    pub fn looks_up_main(&self) -> bool {
        self.header.action == RuleAction::ToTable && self.table == u32::from(RT_TABLE_MAIN)
    }

    fn matches(&self, query: &Query, network: &Network) -> bool {
        let holds = |attribute: &RuleAttribute| match attribute {
            RuleAttribute::Iifname(name) => name == query.input.map_or("lo", |link| network.name_of(link)),
            RuleAttribute::FwMask(mask) => (query.mark ^ self.mark()) & mask == 0,
            RuleAttribute::UidRange(range) => {
                (range.start..=range.end).contains(&query.uid.unwrap_or_else(|| nix::unistd::getuid().as_raw()))
            }
            RuleAttribute::IpProtocol(protocol) => query.tcp_port.is_some() && u8::from(*protocol) == IPPROTO_TCP as u8,
            RuleAttribute::DestinationPortRange(range) => {
                query.tcp_port.is_some_and(|port| (range.start..=range.end).contains(&port))
            }
            // A query has none of these.
            RuleAttribute::Oifname(_)
            | RuleAttribute::SourcePortRange(_)
            | RuleAttribute::TunId(_)
            | RuleAttribute::L3MDev(_) => false,
            _ => true,
        };
        let is_selected = self.header.tos == 0
            && self.to.is_none_or(|to| to.contains(&query.destination))
            && self.from.is_none_or(|from| query.source.is_some_and(|source| from.contains(&source)))
            && self.attributes.iter().all(holds);
        self.is_ipv6 == query.destination.is_ipv6() && is_selected != self.header.flags.contains(RuleFlags::Invert)
    }

    fn suppresses(&self, listed: &ListedRoute) -> bool {
        let length = listed.route.destination.prefix_len().into();
        let suppresses = |attribute: &RuleAttribute| matches!(*attribute, RuleAttribute::SuppressPrefixLen(limit) if (length..u32::MAX).contains(&limit));
        listed.route.next_hop().is_some() && self.attributes.iter().any(suppresses)
    }

    fn mark(&self) -> u32 {
        let marks =
            |attribute: &RuleAttribute| if let RuleAttribute::FwMark(mark) = *attribute { Some(mark) } else { None };
        self.attributes.iter().find_map(marks).unwrap_or(0)
    }

    fn goto(&self) -> Option<u32> {
        self.attributes
            .iter()
            .find_map(|attribute| if let RuleAttribute::Goto(to) = *attribute { Some(to) } else { None })
    }
}

impl fmt::Display for PolicyRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let not = if self.header.flags.contains(RuleFlags::Invert) { "not " } else { "" };
        write!(f, "{}: {not}from {}", self.priority, self.from.map_or("all".into(), |from| from.to_string()))?;
        self.to.iter().try_for_each(|to| write!(f, " to {to}"))?;
        for attribute in &self.attributes {
            match attribute {
                RuleAttribute::Iifname(name) => write!(f, " iif {name}")?,
                RuleAttribute::Oifname(name) => write!(f, " oif {name}")?,
                RuleAttribute::FwMask(u32::MAX) => write!(f, " fwmark {:#x}", self.mark())?,
                RuleAttribute::FwMask(mask) => write!(f, " fwmark {:#x}/{mask:#x}", self.mark())?,
                RuleAttribute::UidRange(range) => write!(f, " uidrange {}-{}", range.start, range.end)?,
                RuleAttribute::IpProtocol(protocol) => write!(f, " ipproto {}", u8::from(*protocol))?,
                RuleAttribute::SourcePortRange(range) => write!(f, " sport {}-{}", range.start, range.end)?,
                RuleAttribute::DestinationPortRange(range) => write!(f, " dport {}-{}", range.start, range.end)?,
                RuleAttribute::SuppressPrefixLen(limit) if *limit != u32::MAX => {
                    write!(f, " suppress_prefixlength {limit}")?
                }
                _ => {}
            }
        }
        match self.header.action {
            RuleAction::ToTable => write!(f, " lookup {}", table_name(self.table)),
            RuleAction::Goto => write!(f, " goto {}", self.goto().unwrap_or(0)),
            action => write!(f, " {}", format!("{action:?}").to_lowercase()),
        }
    }
}

impl ListedRoute {
    /// In the words that `ip route delete` takes. `quote` is applied to the device's name.
    pub fn describe(&self, network: &Network, quote: impl Fn(&str) -> String) -> String {
        let mut words = Vec::new();
        words.extend((self.kind != RouteType::Unicast).then(|| format!("{:?}", self.kind).to_lowercase()));
        words.push(self.route.destination.to_string());
        if let Some(NextHop { link, gateway }) = self.route.next_hop() {
            let is_foreign_family = |gateway: IpAddr| gateway.is_ipv6() && self.route.destination.addr().is_ipv4();
            let via = |gateway| format!("via {}{gateway}", if is_foreign_family(gateway) { "inet6 " } else { "" });
            words.extend(gateway.map(via));
            words.push(format!("dev {}", quote(network.name_of(link))));
        }
        words.extend((self.route.metric != 0).then(|| format!("metric {}", self.route.metric)));
        words.extend((self.table != u32::from(RT_TABLE_MAIN)).then(|| format!("table {}", table_name(self.table))));
        words.join(" ")
    }
}

/// An IPv4 or IPv6 routing rule.
pub(super) fn parse_rule(message: Message<'_>) -> Option<PolicyRule> {
    let header = RuleHeader::parse(message.payload).ok()?;
    if !matches!(header.family, AddressFamily::Inet | AddressFamily::Inet6) {
        return None;
    }
    let wanted: Vec<_> = RULE_ATTRIBUTES.collect();
    let parsed = attributes(message, &header, &wanted).filter_map(|attribute| RuleAttribute::parse(&attribute).ok());
    let mut rule = PolicyRule {
        priority: 0,
        is_ipv6: header.family == AddressFamily::Inet6,
        from: None,
        to: None,
        table: header.table.into(),
        attributes: Vec::new(),
        header: header.clone(),
    };
    for attribute in parsed {
        match attribute {
            RuleAttribute::Priority(priority) => rule.priority = priority,
            RuleAttribute::Table(table) => rule.table = table,
            RuleAttribute::Source(address) => rule.from = IpNet::new(address, header.src_len).ok(),
            RuleAttribute::Destination(address) => rule.to = IpNet::new(address, header.dst_len).ok(),
            other => rule.attributes.push(other),
        }
    }
    Some(rule)
}

fn table_name(table: u32) -> String {
    match u8::try_from(table) {
        Ok(RT_TABLE_LOCAL) => "local".into(),
        Ok(RT_TABLE_MAIN) => "main".into(),
        Ok(RT_TABLE_DEFAULT) => "default".into(),
        _ => table.to_string(),
    }
}
