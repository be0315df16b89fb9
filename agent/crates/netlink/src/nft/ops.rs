//! The operations of a transaction, and their netlink messages.

use std::ffi::CStr;
use std::io;
use std::net::IpAddr;

use nftnl::nftnl_sys::*;
use nix::errno::Errno;
use nix::libc::{self, NFNL_MSG_BATCH_BEGIN, NFNL_MSG_BATCH_END, NFNL_SUBSYS_NFTABLES};
use rtnetlink::packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST};

use super::expressions::{OBJECT_COUNTER, expressions, octets};
use super::interval::Interval;
use super::model::{Chain, ChainKind, Element, HookPoint, IpVersion, MapValue, Rule, SampleSet, Set, SetKind};
use super::name::{ChainName, CounterName, SetName, TableName};
use crate::error::{Error, is_errno};
use crate::ffi::Value::{Bytes, Name, U32, U64};
use crate::ffi::{Attributes, Expression, Object, write_message};
use crate::message::push_message;
use crate::socket::Socket;

/// As many as surely fit one attribute.
pub(super) const ELEMENTS_PER_MESSAGE: usize = 200;

// nft's numbers for its types. The kernel only stores them.
const TYPE_IPV4: u32 = 7;
const TYPE_IPV6: u32 = 8;
const TYPE_PORT: u32 = 13;
/// The type of a concatenation has this many bits for each part.
const TYPE_BITS: u32 = 6;
// The entries of a set's user data, from libnftnl/udata.h, and nft's number for a byte order.
const USERDATA_KEY_BYTEORDER: u8 = 0;
const USERDATA_DATA_BYTEORDER: u8 = 1;
const USERDATA_DATA_INTERVAL: u8 = 6;
const BIG_ENDIAN: u32 = 2;

#[derive(Clone, Debug)]
pub(super) enum Op<'a> {
    /// On a table that exists, this sets its flags.
    AddTable(u32),
    DeleteTable,
    /// With the packets that it has counted so far.
    AddCounter(&'a CounterName, u64),
    /// By name and type.
    DeleteStateful(&'a CStr, u32),
    AddSet(&'a Set),
    AddPortSet(&'a SetName),
    AddSampleSet(&'a SampleSet),
    AddPorts(&'a SetName, &'a [u16]),
    FlushSet(&'a SetName),
    DeleteSet(&'a CStr),
    AddElements(&'a SetName, Vec<Element>),
    DeleteElements(&'a SetName, Vec<Element>),
    AddChain(&'a Chain),
    FlushChain(&'a CStr),
    DeleteChain(&'a CStr),
    AddRule(&'a ChainName, &'a Rule),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Commit {
    Yes,
    /// The kernel checks each operation, and then undoes all.
    DryRun,
}

/// Operations on any number of tables, which the kernel applies all or not at all.
#[derive(Default)]
pub(super) struct Transaction<'a>(Vec<(&'a TableName, Op<'a>)>);

/// The kernel's refusal of a transaction.
pub(super) struct Refusal {
    /// The operation at fault, as a phrase.
    step: String,
    pub cause: io::Error,
}

impl<'a> Transaction<'a> {
    pub fn extend(&mut self, table: &'a TableName, ops: impl IntoIterator<Item = Op<'a>>) {
        self.0.extend(ops.into_iter().map(|op| (table, op)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { step, cause }: Refusal) -> Self {
        match [Errno::EOPNOTSUPP, Errno::EINVAL, Errno::ENOENT].into_iter().any(|errno| is_errno(&cause, errno)) {
            true => Error::Unsupported { step, cause },
            false => Error::Failed { step, cause },
        }
    }
}

/// Sends one transaction, and returns the kernel's refusal if there is one.
pub(super) fn send(
    socket: &mut Socket,
    transaction: &Transaction<'_>,
    commit: Commit,
) -> Result<Option<Refusal>, Error> {
    let subsystem = [0, 0, 0, NFNL_SUBSYS_NFTABLES as u8];
    let mut batch = Vec::new();
    push_message(&mut batch, NFNL_MSG_BATCH_BEGIN as u16, NLM_F_REQUEST, 0, &subsystem);
    for (sequence, (table, op)) in (1..).zip(&transaction.0) {
        op.write(&mut batch, table, sequence);
    }
    // The kernel undoes a batch that has no end marker.
    if commit == Commit::Yes {
        push_message(&mut batch, NFNL_MSG_BATCH_END as u16, NLM_F_REQUEST, 0, &subsystem);
    }
    let refused = socket.send_batch(&batch).map_err(|cause| match is_errno(&cause, Errno::EMSGSIZE) {
        true => Error::TooLarge(batch.len()),
        false => Error::at("send the rules")(cause),
    })?;
    Ok(refused.map(|refused| {
        // A commit that fails as a whole is reported against the begin message, whose sequence number is 0.
        let culprit = (refused.sequence as usize).checked_sub(1).and_then(|index| transaction.0.get(index));
        let step = culprit.map_or("commit the rules".into(), |(table, op)| op.describe(table));
        Refusal { step, cause: refused.cause }
    }))
}

impl Op<'_> {
    pub fn write(&self, out: &mut Vec<u8>, table: &TableName, sequence: u32) {
        let table_as = |attribute| (attribute, Name(table.as_c_str()));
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
            Op::AddCounter(name, packets) => {
                let mut attributes = stateful(name.as_c_str(), OBJECT_COUNTER);
                attributes.push((NFTNL_OBJ_CTR_PKTS, U64(packets)));
                (libc::NFT_MSG_NEWOBJ, NLM_F_CREATE, Object::Stateful(attributes))
            }
            Op::DeleteStateful(name, kind) => (libc::NFT_MSG_DELOBJ, 0, Object::Stateful(stateful(name, kind))),
            Op::AddSet(Set { name, kind, counts, .. }) => {
                let attributes = [set(name.as_c_str()), set_shape(*kind, sequence)].concat();
                let counter = counts.then(|| Expression(c"counter", Vec::new()));
                (libc::NFT_MSG_NEWSET, NLM_F_CREATE, Object::Set(attributes, counter))
            }
            Op::AddPortSet(name) => {
                let shape = vec![
                    (NFTNL_SET_ID, U32(sequence)),
                    (NFTNL_SET_FLAGS, U32(libc::NFT_SET_EVAL as u32)),
                    (NFTNL_SET_KEY_TYPE, U32(TYPE_PORT)),
                    (NFTNL_SET_KEY_LEN, U32(2)),
                    (NFTNL_SET_USERDATA, Bytes(userdata(&[(USERDATA_KEY_BYTEORDER, BIG_ENDIAN)]))),
                ];
                (libc::NFT_MSG_NEWSET, NLM_F_CREATE, Object::Set([set(name.as_c_str()), shape].concat(), None))
            }
            Op::AddSampleSet(SampleSet { name, version, size, timeout }) => {
                let shape = vec![
                    (NFTNL_SET_ID, U32(sequence)),
                    (NFTNL_SET_FLAGS, U32((libc::NFT_SET_EVAL | libc::NFT_SET_TIMEOUT) as u32)),
                    (NFTNL_SET_KEY_TYPE, U32(address_type(*version) << TYPE_BITS | address_type(*version))),
                    (NFTNL_SET_KEY_LEN, U32(2 * version.address_bytes())),
                    (NFTNL_SET_DESC_SIZE, U32(*size)),
                    (NFTNL_SET_TIMEOUT, U64(timeout.as_millis() as u64)),
                    (NFTNL_SET_GC_INTERVAL, U32(SampleSet::GC_INTERVAL.as_millis() as u32)),
                ];
                (libc::NFT_MSG_NEWSET, NLM_F_CREATE, Object::Set([set(name.as_c_str()), shape].concat(), None))
            }
            Op::AddPorts(name, ports) => {
                let keys = ports.iter().map(|port| vec![(NFTNL_SET_ELEM_KEY, Bytes(port.to_be_bytes().into()))]);
                (libc::NFT_MSG_NEWSETELEM, NLM_F_CREATE, Object::Elements(set(name.as_c_str()), keys.collect()))
            }
            Op::FlushSet(name) => (libc::NFT_MSG_DELSETELEM, 0, Object::Elements(set(name.as_c_str()), Vec::new())),
            Op::DeleteSet(name) => (libc::NFT_MSG_DELSET, 0, Object::Set(set(name), None)),
            Op::AddElements(name, ref elements) => {
                let elements =
                    elements.iter().flat_map(|element| bounds(element.key, element.value.as_ref())).collect();
                (libc::NFT_MSG_NEWSETELEM, NLM_F_CREATE, Object::Elements(set(name.as_c_str()), elements))
            }
            Op::DeleteElements(name, ref elements) => {
                let keys = elements.iter().flat_map(|element| bounds(element.key, None)).collect();
                (libc::NFT_MSG_DELSETELEM, 0, Object::Elements(set(name.as_c_str()), keys))
            }
            Op::AddChain(Chain { name, hook, .. }) => {
                let mut attributes = chain(name.as_c_str());
                attributes.extend(hook.iter().flat_map(|hook| {
                    [
                        (NFTNL_CHAIN_TYPE, Name(if hook.kind == ChainKind::Nat { c"nat" } else { c"filter" })),
                        (NFTNL_CHAIN_HOOKNUM, U32(hook_number(table, hook.point))),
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
                Object::Rule(rules(name.as_c_str()), expressions(rule)),
            ),
        };
        write_message(out, table.family_number(), kind as u16, flags, sequence, &object);
    }

    /// A phrase for error messages.
    fn describe(&self, table: &TableName) -> String {
        match self {
            Op::AddTable(_) => format!("add the table {table}"),
            Op::DeleteTable => format!("delete the table {table}"),
            Op::AddCounter(name, _) => format!("add the counter {name}"),
            Op::DeleteStateful(name, _) => format!("delete the object {name:?}"),
            Op::AddSet(set) => format!("add the set {}", set.name),
            Op::AddPortSet(name) => format!("add the set {name}"),
            Op::AddSampleSet(set) => format!("add the set {}", set.name),
            Op::FlushSet(set) | Op::DeleteElements(set, _) => format!("delete elements of {set}"),
            Op::DeleteSet(name) => format!("delete the set {name:?}"),
            Op::AddElements(set, _) | Op::AddPorts(set, _) => format!("add elements to {set}"),
            Op::AddChain(chain) => format!("add the chain {}", chain.name),
            Op::FlushChain(name) => format!("flush the chain {name:?}"),
            Op::DeleteChain(name) => format!("delete the chain {name:?}"),
            Op::AddRule(chain, rule) => format!("add `{rule}` to the chain {chain}"),
        }
    }
}

fn address_type(version: IpVersion) -> u32 {
    if version == IpVersion::V6 { TYPE_IPV6 } else { TYPE_IPV4 }
}

fn set_shape(set: SetKind, id: u32) -> Attributes<'static> {
    let kind = address_type(set.key_version());
    let length = set.key_version().address_bytes();
    let big_endian_keys = (USERDATA_KEY_BYTEORDER, BIG_ENDIAN);
    let entries: &[(u8, u32)] = match set == SetKind::PrefixMap {
        true => &[big_endian_keys, (USERDATA_DATA_BYTEORDER, BIG_ENDIAN), (USERDATA_DATA_INTERVAL, 1)],
        false => &[big_endian_keys],
    };
    let data = match set {
        SetKind::Addresses(_) => Vec::new(),
        SetKind::PrefixMap => vec![(NFTNL_SET_DATA_TYPE, U32(TYPE_IPV4)), (NFTNL_SET_DATA_LEN, U32(8))],
        SetKind::VerdictMap(_) => vec![(NFTNL_SET_DATA_TYPE, U32(libc::NFT_DATA_VERDICT))],
    };
    let flags = libc::NFT_SET_INTERVAL | if !data.is_empty() { libc::NFT_SET_MAP } else { 0 };
    let mut shape = vec![
        (NFTNL_SET_ID, U32(id)),
        (NFTNL_SET_FLAGS, U32(flags as u32)),
        (NFTNL_SET_KEY_TYPE, U32(kind)),
        (NFTNL_SET_KEY_LEN, U32(length)),
        (NFTNL_SET_USERDATA, Bytes(userdata(entries))),
    ];
    shape.extend(data);
    shape
}

/// nft needs this to print a set, and old versions crash on entries that they do not know. Each entry is a type, a
/// length and a value.
fn userdata(entries: &[(u8, u32)]) -> Vec<u8> {
    entries.iter().flat_map(|&(kind, value)| [kind, 4].into_iter().chain(value.to_ne_bytes())).collect()
}

/// The `arp` family has only the hooks for input and output, with numbers of their own.
fn hook_number(table: &TableName, point: HookPoint) -> u32 {
    match point {
        HookPoint::Input if table.is_arp() => libc::NF_ARP_IN as u32,
        HookPoint::Output if table.is_arp() => libc::NF_ARP_OUT as u32,
        _ => point as u32,
    }
}

/// The kernel holds an interval as its first address, and the address after its last if there is one.
fn bounds(key: Interval, value: Option<&MapValue>) -> impl Iterator<Item = Attributes<'_>> {
    let mut start = vec![(NFTNL_SET_ELEM_KEY, Bytes(octets(key.first)))];
    match value {
        Some(MapValue::Addresses(value)) => {
            start.push((NFTNL_SET_ELEM_DATA, Bytes([octets(value.first), octets(value.last)].concat())))
        }
        Some(MapValue::Jump(chain)) => start.extend([
            (NFTNL_SET_ELEM_VERDICT, U32(libc::NFT_JUMP as u32)),
            (NFTNL_SET_ELEM_CHAIN, Name(chain.as_c_str())),
        ]),
        None => {}
    }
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
