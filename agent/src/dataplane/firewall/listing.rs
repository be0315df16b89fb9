//! A table as text, for a bug report. It shows what the model has understood, which is not all that the rules say.

use std::net::IpAddr;
use std::ops::Bound;

use super::model::{Chain, Span, Table, Test};
use super::packet::Property;
use crate::text::few;

const LEFT_OUT: &str = "a value that is left out";

impl Table {
    pub fn listing(&self) -> impl Iterator<Item = String> + '_ {
        let owner = self.owner.map(|port| format!(", owned by the netlink port {port}")).unwrap_or_default();
        let chains = self.chains.iter().flat_map(|(name, chain)| chain_lines(name, chain));
        [format!("{self}{owner}")].into_iter().chain(chains)
    }
}

fn chain_lines<'a>(name: &str, chain: &'a Chain) -> impl Iterator<Item = String> + use<'a> {
    let policy = if chain.policy_drops { "drop" } else { "accept" };
    let hook = chain
        .hook
        .map(|hook| format!(": {:?} at {:?}, priority {}, policy {policy}", hook.kind, hook.point, hook.priority));
    let rules = chain.rules.iter().map(|rule| {
        let tests: String = rule.tests.iter().map(|test| test_text(test) + "; ").collect();
        format!("    {}: {tests}{:?}", rule.number, rule.action)
    });
    [format!("  chain {name}{}", hook.unwrap_or_default())].into_iter().chain(rules)
}

fn test_text(test: &Test) -> String {
    let Test::Among { property, mask, spans, negated } = test else { return "a test that is not understood".into() };
    let bound = |bound: &Bound<Vec<u8>>| match bound {
        Bound::Included(value) => value_text(*property, value),
        Bound::Excluded(value) => format!("{} (excluded)", value_text(*property, value)),
        Bound::Unbounded => "any".into(),
    };
    let span = |(first, last): &Span| {
        if first == last { bound(first) } else { format!("{} to {}", bound(first), bound(last)) }
    };
    let mask = if mask.iter().all(|&byte| byte == u8::MAX) { String::new() } else { format!(" & {mask:02x?}") };
    format!("{property:?}{mask} is {}{}", if *negated { "not " } else { "" }, few(spans.iter().map(span)))
}

fn value_text(property: Property, value: &[u8]) -> String {
    match property {
        // A rule that looks beyond the ports may hold a password.
        Property::Transport { offset, length } if offset + length > 4 && property != Property::TCP_FLAGS => {
            LEFT_OUT.into()
        }
        Property::Network { offset, length } if offset + length > 40 => LEFT_OUT.into(),
        Property::InputName | Property::OutputName => String::from_utf8_lossy(value).trim_end_matches('\0').into(),
        Property::Network { .. } if let Ok(octets) = <[u8; 4]>::try_from(value) => IpAddr::from(octets).to_string(),
        Property::Network { .. } if let Ok(octets) = <[u8; 16]>::try_from(value) => IpAddr::from(octets).to_string(),
        Property::SOURCE_PORT | Property::DESTINATION_PORT if let Ok(port) = value.try_into() => {
            u16::from_be_bytes(port).to_string()
        }
        _ => format!("{value:02x?}"),
    }
}
