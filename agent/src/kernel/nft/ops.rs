//! The operations of a transaction, and their netlink messages.

use std::ffi::CStr;
use std::net::IpAddr;
use std::{fmt, io};

use nftnl::nftnl_sys::*;
use nix::errno::Errno;
use nix::libc::{self, NFNL_MSG_BATCH_BEGIN, NFNL_MSG_BATCH_END, NFNL_SUBSYS_NFTABLES};
use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST};

use super::TABLE;
use super::expressions::{OBJECT_COUNTER, c_name, expressions, octets};
use crate::desired::{Chain, ChainKind, ChainName, DropReason, Element, Rule, SetName};
use crate::kernel::message::push_message;
use crate::kernel::netlink::Socket;
use crate::kernel::raw::Value::{Bytes, Name, U32, U64};
use crate::kernel::raw::{Attributes, Expression, Object, write_message};
use crate::kernel::{Error, is};

/// As many as surely fit one attribute.
pub(super) const ELEMENTS_PER_MESSAGE: usize = 200;

// nft's numbers for its types. The kernel only stores them.
const TYPE_IPV4: u32 = 7;
const TYPE_IPV6: u32 = 8;

#[derive(Clone, Debug)]
pub(super) enum Op<'a> {
    /// On a table that exists, this sets its flags.
    AddTable(u32),
    DeleteTable,
    /// With the packets that it has counted so far.
    AddCounter(DropReason, u64),
    /// By name and type.
    DeleteStateful(&'a CStr, u32),
    AddSet(SetName),
    FlushSet(SetName),
    DeleteSet(&'a CStr),
    AddElements(SetName, Vec<Element>),
    DeleteElements(SetName, Vec<Element>),
    AddChain(&'a Chain),
    FlushChain(&'a CStr),
    DeleteChain(&'a CStr),
    AddRule(ChainName, &'a Rule),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Commit {
    Yes,
    /// The kernel checks each operation, and then undoes all.
    DryRun,
}

/// Sends one transaction. If the kernel refuses it, this returns why, and which operation was at fault if any was.
pub(super) fn send<'o, 'a>(
    socket: &mut Socket,
    ops: &'o [Op<'a>],
    commit: Commit,
) -> Result<Option<(Option<&'o Op<'a>>, io::Error)>, Error> {
    let table = if commit == Commit::Yes { TABLE } else { c"twinat-probe" };
    let subsystem = [0, 0, 0, NFNL_SUBSYS_NFTABLES as u8];
    let mut batch = Vec::new();
    push_message(&mut batch, NFNL_MSG_BATCH_BEGIN as u16, NLM_F_REQUEST, 0, &subsystem);
    (1..).zip(ops).for_each(|(sequence, op)| op.write(&mut batch, table, sequence));
    if commit == Commit::Yes {
        push_message(&mut batch, NFNL_MSG_BATCH_END as u16, NLM_F_REQUEST, 0, &subsystem);
    }
    match socket.send_batch(&batch) {
        Ok(refusal) => Ok(refusal.map(|refusal| {
            // A commit that fails as a whole is reported against the first message.
            ((refusal.sequence as usize).checked_sub(1).and_then(|index| ops.get(index)), refusal.cause)
        })),
        Err(cause) if is(&cause, Errno::EMSGSIZE) => Err(Error::TooLarge(batch.len())),
        Err(cause) => Err(Error::at("send the rules")(cause)),
    }
}

impl Op<'_> {
    pub fn write(&self, out: &mut Vec<u8>, table: &CStr, sequence: u32) {
        let table_as = |attribute| (attribute, Name(table));
        let stateful =
            |name, kind| vec![table_as(NFTNL_OBJ_TABLE), (NFTNL_OBJ_NAME, Name(name)), (NFTNL_OBJ_TYPE, U32(kind))];
        let set = |name| vec![table_as(NFTNL_SET_TABLE), (NFTNL_SET_NAME, Name(name))];
        let chain = |name| vec![table_as(NFTNL_CHAIN_TABLE), (NFTNL_CHAIN_NAME, Name(name))];
        let rules = |name| vec![table_as(NFTNL_RULE_TABLE), (NFTNL_RULE_CHAIN, Name(name))];
        let (kind, flags, object) = match *self {
            Op::AddTable(flags) => {
                let attributes = vec![table_as(NFTNL_TABLE_NAME), (NFTNL_TABLE_FLAGS, U32(flags))];
                (libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, Object::Table(attributes))
            }
            Op::DeleteTable => (libc::NFT_MSG_DELTABLE, 0, Object::Table(vec![table_as(NFTNL_TABLE_NAME)])),
            Op::AddCounter(reason, packets) => {
                let mut attributes = stateful(c_name(reason.name()), OBJECT_COUNTER);
                attributes.push((NFTNL_OBJ_CTR_PKTS, U64(packets)));
                (libc::NFT_MSG_NEWOBJ, NLM_F_CREATE, Object::Stateful(attributes))
            }
            Op::DeleteStateful(name, kind) => (libc::NFT_MSG_DELOBJ, 0, Object::Stateful(stateful(name, kind))),
            Op::AddSet(name) => {
                let attributes = [set(c_name(name.name())), set_shape(name, sequence)].concat();
                let counter = name.counts().then(|| Expression(c"counter", Vec::new()));
                (libc::NFT_MSG_NEWSET, NLM_F_CREATE, Object::Set(attributes, counter))
            }
            Op::FlushSet(name) => (libc::NFT_MSG_DELSETELEM, 0, Object::Elements(set(c_name(name.name())), Vec::new())),
            Op::DeleteSet(name) => (libc::NFT_MSG_DELSET, 0, Object::Set(set(name), None)),
            Op::AddElements(name, ref elements) => {
                let elements = elements.iter().flat_map(|&element| bounds(element)).collect();
                (libc::NFT_MSG_NEWSETELEM, NLM_F_CREATE, Object::Elements(set(c_name(name.name())), elements))
            }
            Op::DeleteElements(name, ref elements) => {
                let keys = elements.iter().flat_map(|&element| bounds(Element { value: None, ..element })).collect();
                (libc::NFT_MSG_DELSETELEM, 0, Object::Elements(set(c_name(name.name())), keys))
            }
            Op::AddChain(Chain { name, hook, .. }) => {
                let mut attributes = chain(c_name(name));
                attributes.extend(hook.iter().flat_map(|hook| {
                    [
                        (NFTNL_CHAIN_TYPE, Name(if hook.kind == ChainKind::Nat { c"nat" } else { c"filter" })),
                        (NFTNL_CHAIN_HOOKNUM, U32(hook.point as u32)),
                        (NFTNL_CHAIN_PRIO, U32(hook.priority as u32)),
                        (NFTNL_CHAIN_POLICY, U32(libc::NF_ACCEPT as u32)),
                    ]
                }));
                (libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, Object::Chain(attributes))
            }
            Op::FlushChain(name) => (libc::NFT_MSG_DELRULE, 0, Object::Rule(rules(name), Vec::new())),
            Op::DeleteChain(name) => (libc::NFT_MSG_DELCHAIN, 0, Object::Chain(chain(name))),
            Op::AddRule(name, rule) => (
                libc::NFT_MSG_NEWRULE,
                NLM_F_CREATE | NLM_F_APPEND,
                Object::Rule(rules(c_name(name)), expressions(rule)),
            ),
        };
        write_message(out, kind as u16, flags, sequence, &object);
    }
}

impl fmt::Display for Op<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Op::AddTable(_) => write!(f, "add the table inet {}", TABLE.to_string_lossy()),
            Op::DeleteTable => write!(f, "delete the table inet {}", TABLE.to_string_lossy()),
            Op::AddCounter(reason, _) => write!(f, "add the counter {}", reason.name()),
            Op::DeleteStateful(name, _) => write!(f, "delete the object {name:?}"),
            Op::AddSet(set) => write!(f, "add the set {}", set.name()),
            Op::FlushSet(set) | Op::DeleteElements(set, _) => write!(f, "delete elements of {}", set.name()),
            Op::DeleteSet(name) => write!(f, "delete the set {name:?}"),
            Op::AddElements(set, _) => write!(f, "add elements to {}", set.name()),
            Op::AddChain(chain) => write!(f, "add the chain {}", chain.name),
            Op::FlushChain(name) => write!(f, "flush the chain {name:?}"),
            Op::DeleteChain(name) => write!(f, "delete the chain {name:?}"),
            Op::AddRule(chain, rule) => write!(f, "add `{rule}` to the chain {chain}"),
        }
    }
}

fn set_shape(set: SetName, id: u32) -> Attributes<'static> {
    let (kind, length) = if set.is_ipv6() { (TYPE_IPV6, 16) } else { (TYPE_IPV4, 4) };
    // nft needs these notes to print the set, and old versions crash on notes that they do not know. They say that
    // keys (0) and values (1) are big-endian (2), and that values are intervals (6).
    let notes: &[(u8, u32)] = if set.is_map() { &[(0, 2), (1, 2), (6, 1)] } else { &[(0, 2)] };
    let notes = notes.iter().flat_map(|&(kind, value)| [kind, 4].into_iter().chain(value.to_ne_bytes())).collect();
    let flags = libc::NFT_SET_INTERVAL | if set.is_map() { libc::NFT_SET_MAP } else { 0 };
    let mut shape = vec![
        (NFTNL_SET_ID, U32(id)),
        (NFTNL_SET_FLAGS, U32(flags as u32)),
        (NFTNL_SET_KEY_TYPE, U32(kind)),
        (NFTNL_SET_KEY_LEN, U32(length)),
        (NFTNL_SET_USERDATA, Bytes(notes)),
    ];
    if set.is_map() {
        shape.extend([(NFTNL_SET_DATA_TYPE, U32(TYPE_IPV4)), (NFTNL_SET_DATA_LEN, U32(8))]);
    }
    shape
}

/// The kernel holds an interval as its first address, and the address after its last if there is one.
fn bounds(Element { key, value }: Element) -> impl Iterator<Item = Attributes<'static>> {
    let mut start = vec![(NFTNL_SET_ELEM_KEY, Bytes(octets(key.first)))];
    start.extend(value.map(|value| (NFTNL_SET_ELEM_DATA, Bytes([octets(value.first), octets(value.last)].concat()))));
    let after: Option<IpAddr> = match key.last {
        IpAddr::V4(last) => last.to_bits().checked_add(1).map(|bits| bits.to_be_bytes().into()),
        IpAddr::V6(last) => last.to_bits().checked_add(1).map(|bits| bits.to_be_bytes().into()),
    };
    let end = after.map(|after| {
        vec![
            (NFTNL_SET_ELEM_KEY, Bytes(octets(after))),
            (NFTNL_SET_ELEM_FLAGS, U32(libc::NFT_SET_ELEM_INTERVAL_END as u32)),
        ]
    });
    [start].into_iter().chain(end)
}
