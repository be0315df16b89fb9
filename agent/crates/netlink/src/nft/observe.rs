//! Reads tables from the kernel.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{self, NFNL_SUBSYS_NFTABLES};
use rtnetlink::packet_core::NLM_F_DUMP;

use super::expressions::OBJECT_COUNTER;
use super::interval::Interval;
use super::model::{Counted, Element, MapValue, Sample};
use super::name::{CounterName, SetName, TableName};
use crate::error::{Error, is_errno};
use crate::message::{Attrs, Message, netfilter_header, push_attr};
use crate::socket::Socket;

// Table flags, from linux/netfilter/nf_tables.h.
pub(super) const DORMANT: u32 = 1;
pub(super) const OWNER: u32 = 2;
pub(super) const PERSIST: u32 = 4;

// Attribute numbers, from the same file.
/// The same for every kind of object.
const TABLE_NAME: u16 = 1;
const TABLE_FLAGS: u16 = 2;
const TABLE_OWNER: u16 = 7;
const CHAIN_NAME: u16 = 3;
const CHAIN_FLAGS: u16 = 10;
const CHAIN_IS_BINDING: u32 = 4;
const RULE_CHAIN: u16 = 2;
const SET_NAME: u16 = 2;
const SET_FLAGS: u16 = 3;
const ELEMENTS: u16 = 3;
const ELEMENT_KEY: [u16; 2] = [1, 1];
const ELEMENT_VALUE: [u16; 2] = [2, 1];
const ELEMENT_VERDICT: [u16; 3] = [2, 2, 1];
const ELEMENT_CHAIN: [u16; 3] = [2, 2, 2];
const ELEMENT_FLAGS: u16 = 3;
const ELEMENT_EXPIRATION: u16 = 5;
const ELEMENT_BYTES: [u16; 3] = [7, 2, 1];
const ELEMENT_PACKETS: [u16; 3] = [7, 2, 2];
const OBJECT_NAME: u16 = 2;
const OBJECT_TYPE: u16 = 3;
const OBJECT_PACKETS: [u16; 2] = [4, 2];

/// A table as the kernel has it. Definitions stay in the kernel's own encoding.
#[derive(Debug)]
pub(super) struct Observed {
    pub name: TableName,
    pub flags: u32,
    /// The netlink port that owns it.
    pub owner: Option<u32>,
    pub chains: BTreeMap<CString, ObservedChain>,
    pub sets: BTreeMap<CString, ObservedSet>,
    /// By name and type, with the packets that a counter has counted.
    pub stateful: BTreeMap<(CString, u32), u64>,
}

#[derive(Debug)]
pub(super) struct ObservedChain {
    pub definition: Vec<u8>,
    pub rules: Vec<Vec<u8>>,
}

#[derive(Debug)]
pub(super) struct ObservedSet {
    pub definition: Vec<u8>,
    /// `None` if they are not intervals of addresses.
    pub elements: Option<Vec<Element>>,
}

/// The kinds of object that can be listed.
#[derive(Clone, Copy, Debug)]
pub enum Listing {
    Tables = libc::NFT_MSG_GETTABLE as isize,
    Chains = libc::NFT_MSG_GETCHAIN as isize,
    Rules = libc::NFT_MSG_GETRULE as isize,
    Sets = libc::NFT_MSG_GETSET as isize,
    Stateful = libc::NFT_MSG_GETOBJ as isize,
}

/// One end of an interval, as the kernel lists it. Of two at one address, the end comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Bound {
    address: IpAddr,
    starts: bool,
    value: Option<MapValue>,
}

/// The family and the name of the table that a message is about.
pub fn table_of(message: Message<'_>) -> Option<(u8, &CStr)> {
    let (family, attrs) = message.netfilter();
    Some((family, attrs.get(TABLE_NAME)?.name()?))
}

pub(super) fn list_all<T>(
    socket: &mut Socket,
    kind: Listing,
    read: impl Fn(Message<'_>) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let any_family = netfilter_header(libc::NFPROTO_UNSPEC as u8);
    socket.dump(message_type(kind as i32), &any_family, read).map_err(Error::at("list the nftables ruleset"))
}

pub(super) fn list_elements<T>(
    socket: &mut Socket,
    family: u8,
    table: &[u8],
    set: &[u8],
    read: impl Fn(Message<'_>) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let mut request = netfilter_header(family);
    push_attr(&mut request, TABLE_NAME, table);
    push_attr(&mut request, SET_NAME, set);
    socket.dump(message_type(libc::NFT_MSG_GETSETELEM), &request, read).map_err(Error::at("list a set's elements"))
}

/// A table's flags and owner, without its contents.
pub(super) fn table(socket: &mut Socket, name: &TableName) -> Result<Option<Observed>, Error> {
    let mut table = None;
    let read = socket.request(message_type(libc::NFT_MSG_GETTABLE), 0, &request_in(name), |message| {
        let number = |kind| message.netfilter().1.get(kind).and_then(Attrs::be32);
        let flags = number(TABLE_FLAGS).unwrap_or(0);
        table = Some(Observed {
            name: name.clone(),
            flags,
            owner: number(TABLE_OWNER).filter(|_| flags & OWNER != 0),
            chains: BTreeMap::new(),
            sets: BTreeMap::new(),
            stateful: BTreeMap::new(),
        });
    });
    match read {
        // nfnetlink's answer for a subsystem that it does not have.
        Err(error) if is_errno(&error, Errno::EINVAL) => Err(Error::no_nftables()),
        read => empty_if_missing(name, read).map(|()| table),
    }
}

pub(super) fn whole_table(socket: &mut Socket, name: &TableName) -> Result<Option<Observed>, Error> {
    let Some(mut observed) = table(socket, name)? else { return Ok(None) };
    // Anonymous chains and sets are left out: they belong to a rule, and are deleted with it.
    let chains = list(socket, name, Listing::Chains, |chain| {
        named(chain, CHAIN_NAME).filter(|_| !has_flag(chain, CHAIN_FLAGS, CHAIN_IS_BINDING))
    })?;
    for (chain, definition) in chains {
        observed.chains.insert(chain, ObservedChain { definition, rules: Vec::new() });
    }
    for (chain, rule) in list(socket, name, Listing::Rules, |rule| named(rule, RULE_CHAIN))? {
        if let Some(chain) = observed.chains.get_mut(&chain) {
            chain.rules.push(rule);
        }
    }
    let sets = list(socket, name, Listing::Sets, |set| {
        named(set, SET_NAME).filter(|_| !has_flag(set, SET_FLAGS, libc::NFT_SET_ANONYMOUS as u32))
    })?;
    for (set, definition) in sets {
        // What the rules put into a set is never compared, and may be a lot to read.
        let is_dynamic = has_flag(Attrs(&definition), SET_FLAGS, libc::NFT_SET_EVAL as u32);
        let elements = if is_dynamic { None } else { elements(socket, name, &set)? };
        observed.sets.insert(set, ObservedSet { definition, elements });
    }
    observed.stateful = stateful(socket, name)?;
    Ok(Some(observed))
}

pub(super) fn counters(socket: &mut Socket, table: &TableName) -> Result<BTreeMap<CounterName, u64>, Error> {
    let counters = stateful(socket, table)?.into_iter().filter(|&((_, kind), _)| kind == OBJECT_COUNTER);
    Ok(counters.filter_map(|((name, _), packets)| Some((name.to_str().ok()?.parse().ok()?, packets))).collect())
}

/// `None` if they are not intervals of addresses.
pub(super) fn elements(socket: &mut Socket, table: &TableName, set: &CStr) -> Result<Option<Vec<Element>>, Error> {
    let mut bounds = Some(Vec::new());
    for_each_element(socket, table, set, |element| match (&mut bounds, bound(element)) {
        (Some(bounds), Some(bound)) => bounds.push(bound),
        _ => bounds = None,
    })?;
    Ok(bounds.and_then(pair_up))
}

pub(super) fn ports(socket: &mut Socket, table: &TableName, set: &SetName) -> Result<Vec<u16>, Error> {
    let mut ports = Vec::new();
    for_each_element(socket, table, set.as_c_str(), |element| {
        ports.extend(element.at(&ELEMENT_KEY).and_then(Attrs::be16))
    })?;
    Ok(ports)
}

pub(super) fn samples(socket: &mut Socket, table: &TableName, set: &SetName) -> Result<Vec<Sample>, Error> {
    let sample = |element: Attrs<'_>| {
        let key = element.at(&ELEMENT_KEY)?.0;
        let (source, destination) = key.split_at(key.len() / 2);
        let expires_in = Duration::from_millis(element.get(ELEMENT_EXPIRATION)?.be64()?);
        Some(Sample { source: Attrs(source).ip()?, destination: Attrs(destination).ip()?, expires_in })
    };
    let mut samples = Vec::new();
    for_each_element(socket, table, set.as_c_str(), |element| samples.extend(sample(element)))?;
    Ok(samples)
}

pub(super) fn element_counters(
    socket: &mut Socket,
    table: &TableName,
    set: &SetName,
) -> Result<BTreeMap<IpAddr, Counted>, Error> {
    let mut counters = BTreeMap::new();
    for_each_element(socket, table, set.as_c_str(), |element| {
        let address = element.at(&ELEMENT_KEY).and_then(Attrs::ip);
        let [packets, bytes] = [ELEMENT_PACKETS, ELEMENT_BYTES].map(|path| element.at(&path).and_then(Attrs::be64));
        counters.extend(address.zip(packets.zip(bytes).map(|(packets, bytes)| Counted { packets, bytes })));
    })?;
    Ok(counters)
}

fn stateful(socket: &mut Socket, table: &TableName) -> Result<BTreeMap<(CString, u32), u64>, Error> {
    let objects = list(socket, table, Listing::Stateful, |attrs| {
        let key = (attrs.get(OBJECT_NAME)?.name()?.to_owned(), attrs.get(OBJECT_TYPE)?.be32()?);
        Some((key, attrs.at(&OBJECT_PACKETS).and_then(Attrs::be64).unwrap_or(0)))
    })?;
    Ok(objects.into_iter().collect())
}

fn list<T>(
    socket: &mut Socket,
    table: &TableName,
    kind: Listing,
    read: impl Fn(Attrs<'_>) -> Option<T>,
) -> Result<Vec<T>, Error> {
    let objects = socket.dump(message_type(kind as i32), &request_in(table), |message| {
        // The kernel does not filter every kind of object by table.
        let is_in_table = table_of(message).is_some_and(|(family, name)| table.is(family, name));
        if is_in_table { read(message.netfilter().1) } else { None }
    });
    empty_if_missing(table, objects)
}

/// An interrupted dump is not repeated. Any commit in the namespace marks it as interrupted, but only one to this set
/// can disturb it, and the caller hears of that one as an event.
fn for_each_element(
    socket: &mut Socket,
    table: &TableName,
    set: &CStr,
    mut each: impl FnMut(Attrs<'_>),
) -> Result<(), Error> {
    let mut request = request_in(table);
    push_attr(&mut request, SET_NAME, set.to_bytes_with_nul());
    let kind = message_type(libc::NFT_MSG_GETSETELEM);
    empty_if_missing(table, socket.request(kind, NLM_F_DUMP, &request, |message| listed(message).for_each(&mut each)))
}

/// The name in the attribute `kind`, and a copy of all attributes.
fn named(attrs: Attrs<'_>, kind: u16) -> Option<(CString, Vec<u8>)> {
    Some((attrs.get(kind)?.name()?.to_owned(), attrs.0.to_vec()))
}

fn has_flag(attrs: Attrs<'_>, kind: u16, flag: u32) -> bool {
    attrs.get(kind).and_then(Attrs::be32).is_some_and(|flags| flags & flag != 0)
}

/// The intervals in one message of a set's dump.
pub fn parse_elements(message: Message<'_>) -> Option<Vec<Element>> {
    pair_up(listed(message).map(bound).collect::<Option<_>>()?)
}

fn listed(message: Message<'_>) -> impl Iterator<Item = Attrs<'_>> {
    message.netfilter().1.get(ELEMENTS).unwrap_or_default().iter().map(|(_, element)| element)
}

fn bound(element: Attrs<'_>) -> Option<Bound> {
    let flags = element.get(ELEMENT_FLAGS).and_then(Attrs::be32).unwrap_or(0);
    let value = mapped_addresses(element).or_else(|| jump(element));
    let starts = flags & libc::NFT_SET_ELEM_INTERVAL_END as u32 == 0;
    Some(Bound { address: element.at(&ELEMENT_KEY)?.ip()?, starts, value })
}

fn mapped_addresses(element: Attrs<'_>) -> Option<MapValue> {
    let (first, last) = element.at(&ELEMENT_VALUE)?.0.split_at_checked(4)?;
    Some(MapValue::Addresses(Interval { first: Attrs(first).ip()?, last: Attrs(last).ip()? }))
}

fn jump(element: Attrs<'_>) -> Option<MapValue> {
    let is_jump = element.at(&ELEMENT_VERDICT)?.be32()? == libc::NFT_JUMP as u32;
    let chain = element.at(&ELEMENT_CHAIN)?.name()?.to_str().ok()?.parse().ok()?;
    is_jump.then_some(MapValue::Jump(chain))
}

/// Joins each start with the end that follows it. An end is the address after the last.
fn pair_up(mut bounds: Vec<Bound>) -> Option<Vec<Element>> {
    bounds.sort_unstable();
    let mut bounds = bounds.into_iter().peekable();
    // nft starts a set with an end at address zero.
    bounds.next_if(|bound| !bound.starts && bound.address.is_unspecified());
    let mut elements = Vec::with_capacity(bounds.len() / 2);
    while let Some(start) = bounds.next() {
        let last: IpAddr = match (start.starts, start.address, bounds.next().map(|end| (end.starts, end.address))) {
            (true, IpAddr::V4(_), Some((false, IpAddr::V4(end)))) => {
                Ipv4Addr::from_bits(end.to_bits().checked_sub(1)?).into()
            }
            (true, IpAddr::V6(_), Some((false, IpAddr::V6(end)))) => {
                Ipv6Addr::from_bits(end.to_bits().checked_sub(1)?).into()
            }
            (true, IpAddr::V4(_), None) => Ipv4Addr::BROADCAST.into(),
            _ => return None,
        };
        elements.push(Element { key: Interval { first: start.address, last }, value: start.value });
    }
    Some(elements)
}

fn message_type(kind: i32) -> u16 {
    (NFNL_SUBSYS_NFTABLES << 8 | kind) as u16
}

fn request_in(table: &TableName) -> Vec<u8> {
    let mut request = netfilter_header(table.family_number());
    push_attr(&mut request, TABLE_NAME, table.as_c_str().to_bytes_with_nul());
    request
}

fn empty_if_missing<T: Default>(table: &TableName, read: io::Result<T>) -> Result<T, Error> {
    match read {
        Err(error) if is_errno(&error, Errno::ENOENT) => Ok(T::default()),
        read => read.map_err(Error::at(format_args!("read the table {table}"))),
    }
}
