//! Reads tables from the kernel.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nix::errno::Errno;
use nix::libc::{self, NFNL_SUBSYS_NFTABLES, NFPROTO_INET};
use rtnetlink::packet_core::NLM_F_DUMP;

use super::expressions::{OBJECT_COUNTER, c_name};
use super::{Nft, OWNER, TABLE, features, is_ours};
use crate::desired::{DropReason, Element, Interval, SetName};
use crate::kernel::message::{Attrs, Message, push_attr};
use crate::kernel::{Error, is};

// Attribute numbers, from linux/netfilter/nf_tables.h.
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
const ELEMENT_FLAGS: u16 = 3;
const ELEMENT_PACKETS: [u16; 3] = [7, 2, 2];
const OBJECT_NAME: u16 = 2;
const OBJECT_TYPE: u16 = 3;
const OBJECT_PACKETS: [u16; 2] = [4, 2];

/// twinat's table as the kernel has it. Definitions stay in the kernel's own encoding.
#[derive(Debug, Default)]
pub(super) struct Observed {
    pub flags: u32,
    /// The netlink port that has locked it.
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

/// What the table has counted.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub drops: BTreeMap<DropReason, u64>,
    /// By the first alias of the series.
    pub connections: BTreeMap<IpAddr, u64>,
}

/// The kinds of object that can be listed.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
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
    value: Option<Interval>,
}

impl Nft {
    /// What `read` makes of each object of a kind, in every table of every family.
    pub fn list_all<T>(&mut self, kind: Kind, read: impl Fn(Message<'_>) -> Option<T>) -> Result<Vec<T>, Error> {
        self.socket.dump(message_type(kind as i32), &[0; 4], read).map_err(Error::at("list the nftables ruleset"))
    }

    pub fn counters(&mut self) -> Result<Counters, Error> {
        let mut counters = Counters { drops: self.drops()?, ..Counters::default() };
        for set in SetName::COUNTING {
            self.each_element(c_name(set.name()), |element| {
                let address = element.at(&ELEMENT_KEY).and_then(Attrs::ip);
                counters.connections.extend(address.zip(element.at(&ELEMENT_PACKETS).and_then(Attrs::be64)));
            })?;
        }
        Ok(counters)
    }

    pub fn drops(&mut self) -> Result<BTreeMap<DropReason, u64>, Error> {
        let stateful = self.stateful()?;
        let count =
            |reason: DropReason| Some((reason, *stateful.get(&(c_name(reason.name()).into(), OBJECT_COUNTER))?));
        Ok(DropReason::ALL.into_iter().filter_map(count).collect())
    }

    /// The elements of one of twinat's sets, or none if it is missing or damaged.
    pub fn elements(&mut self, set: SetName) -> Result<Vec<Element>, Error> {
        Ok(self.elements_of(c_name(set.name()))?.unwrap_or_default())
    }

    pub fn has_table(&mut self) -> Result<bool, Error> {
        Ok(self.table()?.is_some())
    }

    pub(super) fn observe(&mut self) -> Result<Option<Observed>, Error> {
        let Some(mut table) = self.table()? else { return Ok(None) };
        // Anonymous chains and sets belong to a rule, and go with it.
        let named = |name, flags, anonymous| {
            move |attrs: Attrs<'_>| {
                let flags = attrs.get(flags).and_then(Attrs::be32).unwrap_or(0);
                (flags & anonymous == 0).then_some((attrs.get(name)?.name()?.to_owned(), attrs.0.to_vec()))
            }
        };
        for (name, definition) in self.list(Kind::Chains, named(CHAIN_NAME, CHAIN_FLAGS, CHAIN_IS_BINDING))? {
            table.chains.insert(name, ObservedChain { definition, rules: Vec::new() });
        }
        for (chain, rule) in self.list(Kind::Rules, named(RULE_CHAIN, 0, 0))? {
            table.chains.get_mut(&chain).into_iter().for_each(|chain| chain.rules.push(rule.clone()));
        }
        for (name, definition) in self.list(Kind::Sets, named(SET_NAME, SET_FLAGS, libc::NFT_SET_ANONYMOUS as u32))? {
            let elements = self.elements_of(&name)?;
            table.sets.insert(name, ObservedSet { definition, elements });
        }
        table.stateful = self.stateful()?;
        Ok(Some(table))
    }

    /// The table without its contents.
    pub(super) fn table(&mut self) -> Result<Option<Observed>, Error> {
        let mut table = None;
        let read = self.socket.request(message_type(libc::NFT_MSG_GETTABLE), 0, &in_table(), |message| {
            let number = |kind| message.netfilter().1.get(kind).and_then(Attrs::be32);
            let flags = number(TABLE_FLAGS).unwrap_or(0);
            table = Some(Observed {
                flags,
                owner: number(TABLE_OWNER).filter(|_| flags & OWNER != 0),
                ..Observed::default()
            });
        });
        match read {
            // nfnetlink's answer for a subsystem that it does not have.
            Err(error) if is(&error, Errno::EINVAL) => Err(features::no_nftables()),
            read => unless_gone(read).map(|()| table),
        }
    }

    fn stateful(&mut self) -> Result<BTreeMap<(CString, u32), u64>, Error> {
        let objects = self.list(Kind::Stateful, |attrs| {
            let key = (attrs.get(OBJECT_NAME)?.name()?.to_owned(), attrs.get(OBJECT_TYPE)?.be32()?);
            Some((key, attrs.at(&OBJECT_PACKETS).and_then(Attrs::be64).unwrap_or(0)))
        })?;
        Ok(objects.into_iter().collect())
    }

    fn list<T>(&mut self, kind: Kind, read: impl Fn(Attrs<'_>) -> Option<T>) -> Result<Vec<T>, Error> {
        // The kernel does not filter every kind by table.
        let ours = |message: Message<'_>| is_ours(message).then(|| read(message.netfilter().1))?;
        unless_gone(self.socket.dump(message_type(kind as i32), &in_table(), ours))
    }

    fn elements_of(&mut self, set: &CStr) -> Result<Option<Vec<Element>>, Error> {
        let mut bounds = Some(Vec::new());
        self.each_element(set, |element| match (&mut bounds, bound(element)) {
            (Some(bounds), Some(bound)) => bounds.push(bound),
            _ => bounds = None,
        })?;
        Ok(bounds.and_then(pair_up))
    }

    /// Any commit in the namespace marks a dump as interrupted, but only one to this set can disturb it, and that
    /// one prompts a new comparison anyway.
    fn each_element(&mut self, set: &CStr, mut each: impl FnMut(Attrs<'_>)) -> Result<(), Error> {
        let mut request = in_table();
        push_attr(&mut request, SET_NAME, set.to_bytes_with_nul());
        let kind = message_type(libc::NFT_MSG_GETSETELEM);
        unless_gone(self.socket.request(kind, NLM_F_DUMP, &request, |message| listed(message).for_each(&mut each)))
    }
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
    let value = element.at(&ELEMENT_VALUE).and_then(|value| {
        let (first, last) = value.0.split_at_checked(4)?;
        Some(Interval { first: Attrs(first).ip()?, last: Attrs(last).ip()? })
    });
    let starts = flags & libc::NFT_SET_ELEM_INTERVAL_END as u32 == 0;
    Some(Bound { address: element.at(&ELEMENT_KEY)?.ip()?, starts, value })
}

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

fn in_table() -> Vec<u8> {
    let mut request = vec![NFPROTO_INET as u8, 0, 0, 0];
    push_attr(&mut request, 1, TABLE.to_bytes_with_nul());
    request
}

/// What does not exist is empty.
fn unless_gone<T: Default>(read: io::Result<T>) -> Result<T, Error> {
    match read {
        Err(error) if is(&error, Errno::ENOENT) => Ok(T::default()),
        read => read.map_err(Error::at("read the table inet twinat")),
    }
}
