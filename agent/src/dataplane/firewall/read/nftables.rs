//! The nftables tables that can see IP packets, apart from twinat's own.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::rc::Rc;

use nix::libc;
use twinat_netlink::Error;
use twinat_netlink::message::{Attrs, Message};
use twinat_netlink::nft::{ChainKind, Hook, HookPoint, Listing, Nftables, table_of};

use super::expressions::{Set, rules, verdict};
use super::xt::c_text;
use crate::dataplane::firewall::model::{Action, Backend, Chain, Family, Span, Table, span};
use crate::dataplane::rules::own_tables;

// From linux/netfilter/nf_tables.h.
const TABLE_NAME: u16 = 1;
const TABLE_FLAGS: u16 = 2;
const TABLE_OWNER: u16 = 7;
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

pub fn nftables_tables(nftables: &mut Nftables) -> Result<Vec<Table>, Error> {
    tables_where(nftables, |_, _| true)
}

pub(super) fn tables_where(
    nftables: &mut Nftables,
    is_wanted: impl Fn(Family, &str) -> bool,
) -> Result<Vec<Table>, Error> {
    let mut tables: BTreeMap<_, _> = list(nftables, Listing::Tables)?
        .into_iter()
        .filter_map(|(key, attrs)| Some((key.clone(), table(&key, Attrs(&attrs))?)))
        .filter(|(_, table)| is_wanted(table.family, &table.name))
        .collect();
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    for (key, attrs) in list(nftables, Listing::Chains)? {
        if let Some(table) = tables.get_mut(&key) {
            table.chains.insert(name(Attrs(&attrs), CHAIN_NAME), chain(Attrs(&attrs)));
        }
    }

    let mut sets: BTreeMap<TableKey, BTreeMap<String, Set>> = BTreeMap::new();
    for (key, attrs) in list(nftables, Listing::Sets)?.into_iter().filter(|(key, _)| tables.contains_key(key)) {
        // One that has gone meanwhile makes its lookups unknown.
        let set = read_set(nftables, &key, Attrs(&attrs)).map(|set| (name(Attrs(&attrs), SET_NAME), set));
        sets.entry(key).or_default().extend(set);
    }

    let mut numbers = BTreeMap::new();
    for (key, attrs) in list(nftables, Listing::Rules)? {
        let (attrs, chain_name) = (Attrs(&attrs), name(Attrs(&attrs), RULE_CHAIN));
        if let Some(chain) = tables.get_mut(&key).and_then(|table| table.chains.get_mut(&chain_name)) {
            let number = numbers.entry((key.clone(), chain_name)).and_modify(|number| *number += 1).or_insert(1);
            let expressions = attrs.get(RULE_EXPRESSIONS).unwrap_or_default();
            chain.rules.extend(rules(*number, expressions, sets.entry(key).or_default()));
        }
    }
    Ok(tables.into_values().collect())
}

/// The attributes of each object of a kind, with the table that it is in.
fn list(nftables: &mut Nftables, kind: Listing) -> Result<Vec<(TableKey, Vec<u8>)>, Error> {
    let own = own_tables();
    nftables.list_all(kind, |message| {
        let (family, attrs) = message.netfilter();
        let table: TableKey = (family, attrs.get(TABLE_NAME)?.0.into());
        let is_own = table_of(message).is_some_and(|(family, name)| own.iter().any(|own| own.is(family, name)));
        (!is_own).then(|| (table, attrs.0.to_vec()))
    })
}

fn table((family, name): &TableKey, attrs: Attrs<'_>) -> Option<Table> {
    let family = match i32::from(*family) {
        libc::NFPROTO_IPV4 => Family::Ip,
        libc::NFPROTO_IPV6 => Family::Ip6,
        libc::NFPROTO_INET => Family::Inet,
        _ => return None,
    };
    let awake = attrs.get(TABLE_FLAGS).and_then(Attrs::be32).unwrap_or(0) & TABLE_IS_DORMANT == 0;
    let owner = attrs.get(TABLE_OWNER).and_then(Attrs::be32);
    awake.then(|| Table { backend: Backend::Nftables, family, name: c_text(name), chains: BTreeMap::new(), owner })
}

fn chain(attrs: Attrs<'_>) -> Chain {
    let hook = || {
        Some(Hook {
            kind: if name(attrs, CHAIN_TYPE) == "nat" { ChainKind::Nat } else { ChainKind::Filter },
            point: HookPoint::from_number(attrs.at(&CHAIN_HOOK_POINT)?.be32()?)?,
            priority: attrs.at(&CHAIN_PRIORITY)?.be32()?.cast_signed(),
        })
    };
    let policy_drops = attrs.get(CHAIN_POLICY).and_then(Attrs::be32) == Some(libc::NF_DROP as u32);
    Chain { hook: hook(), policy_drops, rules: Vec::new() }
}

fn read_set(nftables: &mut Nftables, (family, table): &TableKey, set: Attrs<'_>) -> Option<Set> {
    let messages = nftables.list_elements(*family, table, set.get(SET_NAME)?.0, elements).ok()?;
    let mut elements: Vec<_> = messages.into_iter().flatten().collect();
    // In the order of their keys, with the catch-all last. At one key, an interval ends before the next one starts.
    elements.sort_by_cached_key(|element| (element.key.is_none(), element.key.clone(), !element.ends_interval));

    let has_intervals = set.get(SET_FLAGS).and_then(Attrs::be32).unwrap_or(0) & libc::NFT_SET_INTERVAL as u32 != 0;
    let starts = elements.iter().enumerate().filter(|(_, element)| !element.ends_interval);
    let entries = starts.map(|(index, element)| {
        let keys: Span = match (&element.key, &element.last_key) {
            (None, _) => (Bound::Unbounded, Bound::Unbounded),
            (Some(first), Some(last)) => span(first, last),
            (Some(first), None) if has_intervals => {
                let end = elements.get(index + 1).and_then(|next| next.key.clone());
                (Bound::Included(first.clone()), end.map_or(Bound::Unbounded, Bound::Excluded))
            }
            (Some(key), None) => span(key, key),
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
    c_text(attrs.get(kind).unwrap_or_default().0)
}
