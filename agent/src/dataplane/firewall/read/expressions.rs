//! Reads an nftables rule: a program that loads registers, compares them, and ends in a verdict.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::rc::Rc;

use nix::libc;
use twinat_netlink::message::Attrs;

use super::xt::{self, c_text};
use crate::dataplane::firewall::marks::{MarkKind, MarkValue};
use crate::dataplane::firewall::model::{Action, Rewrite, Rule, Span, Test, span};
use crate::dataplane::firewall::packet::Property;

const VERDICT_REGISTER: u32 = 0;

// Attribute numbers, from linux/netfilter/nf_tables.h. Each expression numbers its own.
const EXPR_NAME: u16 = 1;
const EXPR_DATA: u16 = 2;
const DATA_VALUE: u16 = 1;
const DATA_VERDICT: u16 = 2;
const VERDICT_CODE: u16 = 1;
const VERDICT_CHAIN: u16 = 2;
/// For meta, ct, payload and immediate.
const LOAD_DREG: u16 = 1;
/// For meta and ct.
const LOAD_KEY: u16 = 2;
const META_SREG: u16 = 3;
const CT_SREG: u16 = 4;
const BYTEORDER_SREG: u16 = 1;
const BYTEORDER_DREG: u16 = 2;
const PAYLOAD_BASE: u16 = 2;
const PAYLOAD_OFFSET: u16 = 3;
const PAYLOAD_LEN: u16 = 4;
const BITWISE_SREG: u16 = 1;
const BITWISE_DREG: u16 = 2;
const BITWISE_MASK: u16 = 4;
const BITWISE_XOR: u16 = 5;
const BITWISE_OP: u16 = 6;
const CMP_SREG: u16 = 1;
const CMP_OP: u16 = 2;
const CMP_DATA: u16 = 3;
const RANGE_SREG: u16 = 1;
const RANGE_OP: u16 = 2;
const RANGE_FROM: u16 = 3;
const RANGE_TO: u16 = 4;
const LOOKUP_SET: u16 = 1;
const LOOKUP_SREG: u16 = 2;
const LOOKUP_DREG: u16 = 3;
const LOOKUP_FLAGS: u16 = 5;
const IMMEDIATE_DATA: u16 = 2;
const NAT_TYPE: u16 = 1;
const NAT_ADDRESS_REG: u16 = 3;
/// For match and target.
const XT_NAME: u16 = 1;
const XT_REVISION: u16 = 2;
const XT_INFO: u16 = 3;
/// The value of `RANGE_OP` and of `LOOKUP_FLAGS` that inverts the test.
const INVERTED: u32 = 1;

/// A set's keys and, in a verdict map, the verdict for each.
pub struct Set {
    pub spans: Rc<[Span]>,
    pub verdicts: Vec<Option<Action>>,
}

/// A rule that is being read.
struct Program<'a> {
    number: usize,
    sets: &'a BTreeMap<String, Set>,
    /// What each register is known to hold, under which mask.
    registers: BTreeMap<u32, (Property, Vec<u8>)>,
    /// The registers that hold a constant of four bytes, or something that is computed from a mark.
    words: BTreeMap<u32, MarkValue>,
    tests: Vec<Test>,
    rules: Vec<Rule>,
}

/// A rule that only counts or logs gives none, and a verdict map gives many.
pub fn rules(number: usize, expressions: Attrs<'_>, sets: &BTreeMap<String, Set>) -> Vec<Rule> {
    let mut program = Program {
        number,
        sets,
        registers: BTreeMap::new(),
        words: BTreeMap::new(),
        tests: Vec::new(),
        rules: Vec::new(),
    };
    for (_, expression) in expressions.iter() {
        let [name, data] = [EXPR_NAME, EXPR_DATA].map(|kind| expression.get(kind).unwrap_or_default());
        program.step(&c_text(name.0), data);
    }
    program.rules
}

/// The verdict in a piece of data, if it is one that ends a rule.
pub fn verdict(data: Attrs<'_>) -> Option<Action> {
    let [code, chain] = [VERDICT_CODE, VERDICT_CHAIN].map(|kind| data.at(&[DATA_VERDICT, kind]));
    match code?.be32()?.cast_signed() {
        libc::NF_DROP => Some(Action::Drop),
        libc::NF_ACCEPT => Some(Action::Accept),
        libc::NFT_RETURN => Some(Action::Return),
        libc::NFT_JUMP => Some(Action::Jump(c_text(chain?.0))),
        libc::NFT_GOTO => Some(Action::Goto(c_text(chain?.0))),
        _ => None,
    }
}

impl Program<'_> {
    fn step(&mut self, name: &str, data: Attrs<'_>) {
        let number = |kind| data.get(kind).and_then(Attrs::be32);
        let value = |kind| data.at(&[kind, DATA_VALUE]).unwrap_or_default().0;
        match name {
            "meta" => self.load_or_set(number(LOAD_KEY).and_then(meta), number(LOAD_DREG), number(META_SREG)),
            "ct" => self.load_or_set(number(LOAD_KEY).and_then(conntrack), number(LOAD_DREG), number(CT_SREG)),
            "byteorder" => {
                let is_length = self.held(number(BYTEORDER_SREG)) == Some((Property::Length, Vec::new()));
                self.load(number(BYTEORDER_DREG), is_length.then_some(Property::BigEndianLength));
            }
            "payload" => self.load(number(LOAD_DREG), payload([PAYLOAD_BASE, PAYLOAD_OFFSET, PAYLOAD_LEN].map(number))),
            "bitwise" => {
                let only_masks =
                    number(BITWISE_OP).unwrap_or(0) == 0 && value(BITWISE_XOR).iter().all(|&byte| byte == 0);
                let source =
                    self.held(number(BITWISE_SREG)).filter(|(_, former_mask)| only_masks && former_mask.is_empty());
                let operands = word(value(BITWISE_MASK)).zip(word(value(BITWISE_XOR)));
                let computed =
                    self.word(number(BITWISE_SREG)).zip(operands).filter(|_| number(BITWISE_OP).unwrap_or(0) == 0);
                // After anything but a first mask, no test of the register is understood.
                self.load(number(BITWISE_DREG), None);
                self.store(number(BITWISE_DREG), computed.map(|(held, (and, xor))| held.and_xor(and, xor)));
                if let (Some(to), Some((property, _))) = (number(BITWISE_DREG), source) {
                    self.registers.insert(register(to), (property, value(BITWISE_MASK).into()));
                }
            }
            "cmp" => {
                let operation = number(CMP_OP).unwrap_or(0).cast_signed();
                let key = value(CMP_DATA);
                let keys = match operation {
                    libc::NFT_CMP_LT => (Unbounded, Excluded(key.into())),
                    libc::NFT_CMP_LTE => (Unbounded, Included(key.into())),
                    libc::NFT_CMP_GT => (Excluded(key.into()), Unbounded),
                    libc::NFT_CMP_GTE => (Included(key.into()), Unbounded),
                    _ => span(key, key),
                };
                self.tests.push(self.among(number(CMP_SREG), [keys].into(), operation == libc::NFT_CMP_NEQ));
            }
            "range" => {
                let keys = span(value(RANGE_FROM), value(RANGE_TO));
                self.tests.push(self.among(number(RANGE_SREG), [keys].into(), number(RANGE_OP) == Some(INVERTED)));
            }
            "lookup" => {
                let set = self.sets.get(&c_text(data.get(LOOKUP_SET).unwrap_or_default().0));
                self.look_up(set, number(LOOKUP_SREG), number(LOOKUP_DREG), number(LOOKUP_FLAGS) == Some(INVERTED));
            }
            "immediate" if number(LOAD_DREG) == Some(VERDICT_REGISTER) => {
                self.end(data.get(IMMEDIATE_DATA).and_then(verdict))
            }
            "immediate" => {
                self.load(number(LOAD_DREG), None);
                let constant = word(value(IMMEDIATE_DATA));
                self.store(number(LOAD_DREG), constant.map(|constant| MarkValue { constant, ..MarkValue::default() }));
            }
            "reject" => self.end(Some(Action::Drop)),
            "nat" if number(NAT_TYPE) == Some(libc::NFT_NAT_SNAT as u32) => {
                let address =
                    self.word(number(NAT_ADDRESS_REG)).map(|held| Ipv4Addr::from(held.constant.to_ne_bytes()));
                self.end(Some(Action::Rewrite(Rewrite::Source(address))))
            }
            "nat" => self.end(Some(Action::Rewrite(Rewrite::Destination))),
            "redir" => self.end(Some(Action::Rewrite(Rewrite::Redirect))),
            "masq" => self.end(Some(Action::Rewrite(Rewrite::Masquerade))),
            "notrack" => self.end(Some(Action::Rewrite(Rewrite::Untrack))),
            // The program that listens to the queue may accept the packet.
            "queue" => {
                self.tests.push(Test::Unknown);
                self.end(Some(Action::Accept));
            }
            "match" | "target" => {
                let [extension, info] = [XT_NAME, XT_INFO].map(|kind| data.get(kind).unwrap_or_default().0);
                let extension =
                    xt::Extension { name: c_text(extension), revision: number(XT_REVISION).unwrap_or(0), info };
                if name == "match" {
                    self.tests.extend(extension.tests());
                } else {
                    let action = extension.action(&mut self.tests);
                    self.end(action);
                }
            }
            "counter" | "log" | "objref" => {}
            "limit" | "quota" | "connlimit" | "dynset" | "inner" | "tproxy" => self.tests.push(Test::Unknown),
            // It may have written to any register.
            _ => {
                self.registers.clear();
                self.words.clear();
            }
        }
    }

    fn look_up(&mut self, set: Option<&Set>, from: Option<u32>, to: Option<u32>, negated: bool) {
        let Some(set) = set else { return self.tests.push(Test::Unknown) };
        if to != Some(VERDICT_REGISTER) {
            self.tests.push(self.among(from, set.spans.clone(), negated));
            return self.load(to, None);
        }
        for (keys, verdict) in set.spans.iter().zip(&set.verdicts) {
            self.tests.push(self.among(from, [keys.clone()].into(), false));
            self.end(verdict.clone());
            self.tests.pop();
        }
    }

    /// Of all that a rule can set, only the marks are followed.
    fn load_or_set(&mut self, property: Option<Property>, to: Option<u32>, from: Option<u32>) {
        match (property, from) {
            (Some(Property::Mark(kind)), Some(_)) => self.end(Some(Action::SetMark(kind, self.word(from)))),
            _ => self.load(to, property),
        }
    }

    /// An expression with no register to load changes the packet instead.
    fn load(&mut self, to: Option<u32>, property: Option<Property>) {
        let mark = if let Some(Property::Mark(kind)) = property { Some(MarkValue::of(kind, u32::MAX)) } else { None };
        self.store(to, mark);
        match (to.map(register), property) {
            (Some(to), Some(property)) => _ = self.registers.insert(to, (property, Vec::new())),
            (Some(to), None) => _ = self.registers.remove(&to),
            (None, _) => {}
        }
    }

    fn store(&mut self, to: Option<u32>, value: Option<MarkValue>) {
        match (to.map(register), value) {
            (Some(to), Some(value)) => _ = self.words.insert(to, value),
            (Some(to), None) => _ = self.words.remove(&to),
            (None, _) => {}
        }
    }

    fn word(&self, from: Option<u32>) -> Option<MarkValue> {
        self.words.get(&register(from?)).copied()
    }

    fn held(&self, from: Option<u32>) -> Option<(Property, Vec<u8>)> {
        self.registers.get(&register(from?)).cloned()
    }

    fn among(&self, from: Option<u32>, spans: Rc<[Span]>, negated: bool) -> Test {
        match self.held(from) {
            Some((property, mask)) => Test::Among { property, mask, spans, negated },
            // Nothing is in an empty set.
            None if spans.is_empty() => Test::Among { property: Property::Family, mask: Vec::new(), spans, negated },
            None => Test::Unknown,
        }
    }

    fn end(&mut self, action: Option<Action>) {
        self.rules.extend(action.map(|action| Rule { number: self.number, tests: self.tests.clone(), action }));
    }
}

/// The four wide registers, 1 to 4, overlay the narrow ones, which start at 8.
fn register(number: u32) -> u32 {
    if (1..=4).contains(&number) { 4 + 4 * number } else { number }
}

fn word(bytes: &[u8]) -> Option<u32> {
    bytes.try_into().ok().map(u32::from_ne_bytes)
}

fn meta(key: u32) -> Option<Property> {
    Some(match key.cast_signed() {
        libc::NFT_META_NFPROTO => Property::Family,
        libc::NFT_META_PROTOCOL => Property::EtherType,
        libc::NFT_META_L4PROTO => Property::Protocol,
        libc::NFT_META_IIFNAME => Property::InputName,
        libc::NFT_META_OIFNAME => Property::OutputName,
        libc::NFT_META_IIF => Property::InputIndex,
        libc::NFT_META_OIF => Property::OutputIndex,
        libc::NFT_META_SKUID => Property::Uid,
        libc::NFT_META_SKGID => Property::Gid,
        libc::NFT_META_MARK => Property::Mark(MarkKind::Packet),
        libc::NFT_META_LEN => Property::Length,
        _ => return None,
    })
}

fn conntrack(key: u32) -> Option<Property> {
    match key.cast_signed() {
        libc::NFT_CT_STATE => Some(Property::State),
        libc::NFT_CT_STATUS => Some(Property::Status),
        libc::NFT_CT_DIRECTION => Some(Property::Direction),
        libc::NFT_CT_MARK => Some(Property::Mark(MarkKind::Connection)),
        _ => None,
    }
}

fn payload([base, offset, length]: [Option<u32>; 3]) -> Option<Property> {
    let (offset, length) = (offset? as usize, length? as usize);
    match base?.cast_signed() {
        libc::NFT_PAYLOAD_NETWORK_HEADER => Some(Property::Network { offset, length }),
        libc::NFT_PAYLOAD_TRANSPORT_HEADER => Some(Property::Transport { offset, length }),
        _ => None,
    }
}
