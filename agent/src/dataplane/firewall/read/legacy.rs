//! iptables-legacy's tables, which netlink does not show. The layouts are those of linux/netfilter_ipv4/ip_tables.h
//! and its IPv6 twin.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::libc::{IFNAMSIZ, IPPROTO_IP, IPPROTO_IPV6};
use socket2::{Domain, Socket, Type};
use twinat_netlink::nft::{ChainKind, Field, Hook, HookPoint, IpVersion};
use twinat_netlink::{Error, get_socket_option};

use super::xt::{Extension, c_text};
use crate::dataplane::firewall::model::{Action, Backend, Chain, Family, Rule, Table, Test};
use crate::dataplane::firewall::packet::Property;

const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
/// A table's name, with its NUL.
const NAME: usize = 32;
/// The name, the hooks in use, five starts and five ends of base chains, the number of entries, and their size.
const INFO: usize = NAME + 13 * 4;
/// The name and the size, before the entries.
const ENTRIES: usize = (NAME + 4).next_multiple_of(align_of::<u64>());
/// A match's or a target's size, name and revision.
const EXTENSION: usize = 32;
/// How often a table is read again because it was replaced meanwhile.
const TRIES: usize = 8;

// An entry's flag for `-f`, and the bits that invert each of its tests.
const FRAGMENTS_ONLY: u8 = 0x01;
const INVERT_INPUT: u8 = 0x01;
const INVERT_OUTPUT: u8 = 0x02;
const INVERT_SOURCE: u8 = 0x08;
const INVERT_DESTINATION: u8 = 0x10;
const INVERT_FRAGMENT: u8 = 0x20;
const INVERT_PROTOCOL: u8 = 0x40;

/// Where `struct ipt_entry` and `struct ip6t_entry` differ.
struct EntryLayout {
    flags_at: usize,
    /// The offsets of the target and of the next entry.
    offsets_at: usize,
    goto_flag: u8,
}

/// One entry of a table: a rule, a policy, or the head of a user's chain.
struct Entry<'a> {
    offset: usize,
    next: usize,
    goes_to: bool,
    tests: Vec<Test>,
    target: Extension<'a>,
}

pub fn legacy_tables() -> Result<Vec<Table>, Error> {
    tables_where(|_, _| true)
}

/// Asking for a table would make it, so only those that `/proc` lists are read.
pub(super) fn tables_where(is_wanted: impl Fn(Family, &str) -> bool) -> Result<Vec<Table>, Error> {
    let mut tables = Vec::new();
    for (family, list) in [(Family::Ip, "ip_tables_names"), (Family::Ip6, "ip6_tables_names")] {
        let names = match std::fs::read_to_string(format!("/proc/thread-self/net/{list}")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            names => names.map_err(Error::at(format_args!("read /proc/net/{list}")))?,
        };
        for name in names.lines().filter(|name| is_wanted(family, name)) {
            let table = read(family, name).and_then(|(info, entries)| {
                parse(family, name, &info, &entries[ENTRIES..]).ok_or_else(|| io::Error::other("its layout is unknown"))
            });
            tables.push(table.map_err(Error::at(format_args!("read iptables-legacy's table {name}")))?);
        }
    }
    Ok(tables)
}

/// iptables itself asks on a raw socket, but the kernel answers on any IP socket, given CAP_NET_ADMIN.
fn read(family: Family, name: &str) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let (domain, level) = if family == Family::Ip6 { (Domain::IPV6, IPPROTO_IPV6) } else { (Domain::IPV4, IPPROTO_IP) };
    let socket = Socket::new(domain, Type::DGRAM, None)?;
    let request = |size| name.bytes().take(NAME - 1).chain(std::iter::repeat(0)).take(size).collect::<Vec<_>>();
    for _ in 0..TRIES {
        let mut info = request(INFO);
        get_socket_option(socket.as_fd(), level, GET_INFO, &mut info)?;
        let mut entries = request(ENTRIES + word(&info, INFO - 4).unwrap_or(0));
        entries[NAME..NAME + 4].copy_from_slice(&info[INFO - 4..]);
        match get_socket_option(socket.as_fd(), level, GET_ENTRIES, &mut entries) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => return read.map(|()| (info, entries)),
        }
    }
    Err(Errno::EAGAIN.into())
}

fn parse(family: Family, name: &str, info: &[u8], blob: &[u8]) -> Option<Table> {
    let mut entries = Vec::new();
    let mut offset = 0;
    while offset < blob.len() {
        let entry = entry(if family == Family::Ip6 { IpVersion::V6 } else { IpVersion::V4 }, blob, offset)?;
        offset = entry.next;
        entries.push(entry);
    }

    // The chains by the offset of their first rule, which is what a jump names.
    let mut starts = BTreeMap::new();
    let mut policies = Vec::new();
    let hooks = word(info, NAME)?;
    for number in (0..5).filter(|number| hooks & 1 << number != 0) {
        let hook = hook(name, HookPoint::from_number(number as u32)?);
        starts.insert(word(info, NAME + 4 + 4 * number)?, (hook.point.to_string().to_uppercase(), Some(hook)));
        policies.push(word(info, NAME + 24 + 4 * number)?);
    }
    let is_head = |entry: &&Entry<'_>| entry.target.name == "ERROR";
    starts.extend(entries.iter().filter(is_head).map(|head| (head.next, (c_text(head.target.info), None))));

    let mut chains = BTreeMap::new();
    let mut number = 0;
    for entry in entries.iter().filter(|entry| !is_head(entry)) {
        let (&start, (name, hook)) = starts.range(..=entry.offset).next_back()?;
        let chain = chains.entry(name.clone()).or_insert(Chain { hook: *hook, ..Chain::default() });
        number = if start == entry.offset { 1 } else { number + 1 };
        let mut tests = entry.tests.clone();
        let action = match entry.target.name.as_str() {
            "" => standard_action(entry, |offset| starts.get(&offset).map(|(name, _)| name.clone())),
            _ => entry.target.action(&mut tests),
        };
        match policies.contains(&entry.offset) {
            true => chain.policy_drops = action == Some(Action::Drop),
            false => chain.rules.extend(action.map(|action| Rule { number, tests, action })),
        }
    }
    Some(Table { backend: Backend::Legacy, family, name: name.into(), chains, owner: None })
}

/// An entry starts with two addresses and two device names, the masks of each pair after it, a protocol and flags.
fn entry(version: IpVersion, blob: &[u8], offset: usize) -> Option<Entry<'_>> {
    let bytes = blob.get(offset..)?;
    let width = version.address_bytes() as usize;
    let EntryLayout { flags_at, offsets_at, goto_flag } = match version {
        IpVersion::V4 => EntryLayout { flags_at: 82, offsets_at: 88, goto_flag: 2 },
        IpVersion::V6 => EntryLayout { flags_at: 131, offsets_at: 140, goto_flag: 4 },
    };
    let &[flags, inverted] = bytes.get(flags_at..)?.first_chunk()?;
    let mut tests = Vec::new();
    let devices = 4 * width;
    for (property, at, length, bit) in [
        (Property::address(Field::Source, version), 0, width, INVERT_SOURCE),
        (Property::address(Field::Destination, version), width, width, INVERT_DESTINATION),
        (Property::InputName, devices, IFNAMSIZ, INVERT_INPUT),
        (Property::OutputName, devices + IFNAMSIZ, IFNAMSIZ, INVERT_OUTPUT),
    ] {
        let (value, mask) = (bytes.get(at..at + length)?, bytes.get(at + 2 * length..at + 3 * length)?);
        let value: Vec<_> = value.iter().zip(mask).map(|(byte, mask)| byte & mask).collect();
        if mask.iter().any(|&byte| byte != 0) || inverted & bit != 0 {
            tests.push(Test::equals(property, mask, &value, inverted & bit != 0));
        }
    }
    let protocol = half_word(bytes, devices + 4 * IFNAMSIZ)? as u8;
    tests.extend(
        (protocol != 0).then(|| Test::equals(Property::Protocol, &[], &[protocol], inverted & INVERT_PROTOCOL != 0)),
    );
    if version == IpVersion::V4 && flags & FRAGMENTS_ONLY != 0 {
        let fragment_offset = Property::Network { offset: 6, length: 2 };
        tests.push(Test::equals(fragment_offset, &[0x1f, 0xff], &[0, 0], inverted & INVERT_FRAGMENT == 0));
    }

    // The two offsets are followed by a word of the kernel's, and by two counters.
    let (target_at, size) = (half_word(bytes, offsets_at)?, half_word(bytes, offsets_at + 2)?);
    let mut matches = bytes.get((offsets_at + 8).next_multiple_of(align_of::<u64>()) + 16..target_at)?;
    while !matches.is_empty() {
        let extension = extension(matches)?;
        matches = &matches[EXTENSION + extension.info.len()..];
        tests.extend(extension.tests());
    }
    let target = extension(bytes.get(target_at..size)?)?;
    Some(Entry { offset, next: offset + size, goes_to: flags & goto_flag != 0, tests, target })
}

fn extension(bytes: &[u8]) -> Option<Extension<'_>> {
    let info = bytes.get(EXTENSION..half_word(bytes, 0)?)?;
    Some(Extension { name: c_text(&bytes[2..EXTENSION - 1]), revision: bytes[EXTENSION - 1].into(), info })
}

/// A verdict is stored as `-verdict - 1`. A number that is not negative is the offset of the chain to jump to.
fn standard_action(entry: &Entry<'_>, chain_at: impl Fn(usize) -> Option<String>) -> Option<Action> {
    match i32::from_ne_bytes(*entry.target.info.first_chunk()?) {
        -1 => Some(Action::Drop),
        -5 => Some(Action::Return),
        ..0 => Some(Action::Accept),
        offset => chain_at(offset as usize).map(if entry.goes_to { Action::Goto } else { Action::Jump }),
    }
}

fn hook(table: &str, point: HookPoint) -> Hook {
    let (kind, priority) = match (table, point) {
        ("nat", HookPoint::Prerouting | HookPoint::Output) => (ChainKind::Nat, -100),
        ("nat", _) => (ChainKind::Nat, 100),
        ("raw", _) => (ChainKind::Filter, -300),
        ("mangle", _) => (ChainKind::Filter, -150),
        ("security", _) => (ChainKind::Filter, 50),
        _ => (ChainKind::Filter, 0),
    };
    Hook { kind, point, priority }
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    bytes.get(at..)?.first_chunk().map(|&bytes| u32::from_ne_bytes(bytes) as usize)
}

fn half_word(bytes: &[u8], at: usize) -> Option<usize> {
    bytes.get(at..)?.first_chunk().map(|&bytes| u16::from_ne_bytes(bytes).into())
}
