//! The nftables tables that can see IP packets, but for twinat's own.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;

use nix::libc::{self, NFNL_SUBSYS_NFTABLES, NFT_MSG_GETSETELEM};

use super::expressions::{Set, rules, verdict};
use super::{hook_point, text};
use crate::desired::{ChainKind, Hook};
use crate::firewall::{Action, Backend, Chain, Family, Span, Table, span};
use crate::kernel::Error;
use crate::kernel::message::{Attrs, Message, push_attr};
use crate::kernel::netlink::Socket;
use crate::kernel::nft::{self, Kind, Nft};

// From linux/netfilter/nf_tables.h.
const TABLE_NAME: u16 = 1;
const TABLE_FLAGS: u16 = 2;
const TABLE_IS_DORMANT: u32 = 1;
const CHAIN_NAME: u16 = 3;
const CHAIN_HOOK_POINT: [u16; 2] = [4, 1];
const CHAIN_PRIORITY: [u16; 2] = [4, 2];
const CHAIN_POLICY: u16 = 5;
const CHAIN_TYPE: u16 = 7;
const RULE_CHAIN: u16 = 2;
const RULE_EXPRESSIONS: u16 = 4;
const SET_NAME: u16 = 2;
const SET_FLAGS: u16 = 3;
const ELEMENTS: u16 = 3;
const ELEMENT_KEY: [u16; 2] = [1, 1];
const ELEMENT_DATA: u16 = 2;
const ELEMENT_FLAGS: u16 = 3;
const ELEMENT_LAST_KEY: [u16; 2] = [10, 1];

/// A table's family, and its name as the kernel spells it.
type TableKey = (u8, Vec<u8>);

struct Element {
    /// `None` for the element that catches all other keys.
    key: Option<Vec<u8>>,
    last_key: Option<Vec<u8>>,
    ends_interval: bool,
    verdict: Option<Action>,
}

pub fn nftables_tables(nft: &mut Nft) -> Result<Vec<Table>, Error> {
    let mut list = |kind| {
        nft.list_all(kind, |message| {
            let (family, attrs) = message.netfilter();
            let table: TableKey = (family, attrs.get(TABLE_NAME)?.0.into());
            (!nft::is_ours(message)).then(|| (table, attrs.0.to_vec()))
        })
    };
    let mut tables: BTreeMap<_, _> = list(Kind::Tables)?
        .into_iter()
        .filter_map(|(key, attrs)| Some((key.clone(), table(&key, Attrs(&attrs))?)))
        .collect();
    for (key, attrs) in list(Kind::Chains)? {
        if let Some(table) = tables.get_mut(&key) {
            table.chains.insert(name(Attrs(&attrs), CHAIN_NAME), chain(Attrs(&attrs)));
        }
    }

    let mut socket = nft::open_socket(&[])?;
    let mut sets: BTreeMap<TableKey, BTreeMap<String, Set>> = BTreeMap::new();
    for (key, attrs) in list(Kind::Sets)?.into_iter().filter(|(key, _)| tables.contains_key(key)) {
        // One that has gone meanwhile makes its lookups unknown.
        let set = read_set(&mut socket, &key, Attrs(&attrs)).map(|set| (name(Attrs(&attrs), SET_NAME), set));
        sets.entry(key).or_default().extend(set);
    }

    let mut numbers = BTreeMap::new();
    for (key, attrs) in list(Kind::Rules)? {
        let (attrs, chain_name) = (Attrs(&attrs), name(Attrs(&attrs), RULE_CHAIN));
        if let Some(chain) = tables.get_mut(&key).and_then(|table| table.chains.get_mut(&chain_name)) {
            let number = numbers.entry((key.clone(), chain_name)).and_modify(|number| *number += 1).or_insert(1);
            let expressions = attrs.get(RULE_EXPRESSIONS).unwrap_or_default();
            chain.rules.extend(rules(*number, expressions, sets.entry(key).or_default()));
        }
    }
    Ok(tables.into_values().collect())
}

fn table((family, name): &TableKey, attrs: Attrs<'_>) -> Option<Table> {
    let family = match i32::from(*family) {
        libc::NFPROTO_IPV4 => Family::Ip,
        libc::NFPROTO_IPV6 => Family::Ip6,
        libc::NFPROTO_INET => Family::Inet,
        _ => return None,
    };
    let awake = attrs.get(TABLE_FLAGS).and_then(Attrs::be32).unwrap_or(0) & TABLE_IS_DORMANT == 0;
    awake.then(|| Table { backend: Backend::Nftables, family, name: text(name), chains: BTreeMap::new() })
}

fn chain(attrs: Attrs<'_>) -> Chain {
    let hook = || {
        Some(Hook {
            kind: if name(attrs, CHAIN_TYPE) == "nat" { ChainKind::Nat } else { ChainKind::Filter },
            point: hook_point(attrs.at(&CHAIN_HOOK_POINT)?.be32()?)?,
            priority: attrs.at(&CHAIN_PRIORITY)?.be32()?.cast_signed(),
        })
    };
    let policy_drops = attrs.get(CHAIN_POLICY).and_then(Attrs::be32) == Some(libc::NF_DROP as u32);
    Chain { hook: hook(), policy_drops, rules: Vec::new() }
}

fn read_set(socket: &mut Socket, (family, table): &TableKey, set: Attrs<'_>) -> Option<Set> {
    let mut request = vec![*family, 0, 0, 0];
    push_attr(&mut request, TABLE_NAME, table);
    push_attr(&mut request, SET_NAME, set.get(SET_NAME)?.0);
    let kind = (NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETSETELEM) as u16;
    let mut elements: Vec<_> = socket.dump(kind, &request, elements).ok()?.into_iter().flatten().collect();
    elements
        .sort_by(|a, b| (a.key.is_none(), &a.key, !a.ends_interval).cmp(&(b.key.is_none(), &b.key, !b.ends_interval)));

    let has_intervals = set.get(SET_FLAGS).and_then(Attrs::be32).unwrap_or(0) & libc::NFT_SET_INTERVAL as u32 != 0;
    let starts = elements.iter().enumerate().filter(|(_, element)| !element.ends_interval);
    let entries = starts.map(|(index, element)| {
        let keys: Span = match (&element.key, &element.last_key) {
            (None, _) => (Bound::Unbounded, Bound::Unbounded),
            (Some(first), Some(last)) => span(first, last),
            (Some(first), None) => match elements.get(index + 1).and_then(|next| next.key.clone()) {
                _ if !has_intervals => span(first, first),
                next => (Bound::Included(first.clone()), next.map_or(Bound::Unbounded, Bound::Excluded)),
            },
        };
        (keys, element.verdict.clone())
    });
    let (spans, verdicts): (Vec<_>, _) = entries.unzip();
    Some(Set { spans: Rc::from(spans), verdicts })
}

fn elements(message: Message<'_>) -> Option<Vec<Element>> {
    let element = |(_, attrs): (u16, Attrs<'_>)| Element {
        key: attrs.at(&ELEMENT_KEY).map(|key| key.0.into()),
        last_key: attrs.at(&ELEMENT_LAST_KEY).map(|key| key.0.into()),
        ends_interval: attrs.get(ELEMENT_FLAGS).and_then(Attrs::be32) == Some(libc::NFT_SET_ELEM_INTERVAL_END as u32),
        verdict: attrs.get(ELEMENT_DATA).and_then(verdict),
    };
    Some(message.netfilter().1.get(ELEMENTS)?.iter().map(element).collect())
}

fn name(attrs: Attrs<'_>, kind: u16) -> String {
    text(attrs.get(kind).unwrap_or_default().0)
}
