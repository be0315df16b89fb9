//! Reads an nftables rule: a program that loads registers, compares them, and ends in a verdict.
//!
//! The attribute numbers are those of linux/netfilter/nf_tables.h, named where they are used.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::rc::Rc;

use nix::libc;

use super::{text, xt};
use crate::firewall::{Action, Property, Rewrite, Rule, Span, Test, span};
use crate::kernel::message::Attrs;

const VERDICT_REGISTER: u32 = 0;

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
    tests: Vec<Test>,
    rules: Vec<Rule>,
}

/// A rule that only counts or logs gives none, and a verdict map gives many.
pub fn rules(number: usize, expressions: Attrs<'_>, sets: &BTreeMap<String, Set>) -> Vec<Rule> {
    let mut program = Program { number, sets, registers: BTreeMap::new(), tests: Vec::new(), rules: Vec::new() };
    for (_, expression) in expressions.iter() {
        let [name, data] = [1, 2].map(|kind| expression.get(kind).unwrap_or_default());
        program.step(&text(name.0), data);
    }
    program.rules
}

/// The verdict in a piece of data, if it is one that ends a rule.
pub fn verdict(data: Attrs<'_>) -> Option<Action> {
    let [code, chain] = [1, 2].map(|kind| data.at(&[2, kind]));
    match code?.be32()?.cast_signed() {
        libc::NF_DROP => Some(Action::Drop),
        libc::NF_ACCEPT => Some(Action::Accept),
        libc::NFT_RETURN => Some(Action::Return),
        libc::NFT_JUMP => Some(Action::Jump(text(chain?.0))),
        libc::NFT_GOTO => Some(Action::Goto(text(chain?.0))),
        _ => None,
    }
}

impl Program<'_> {
    fn step(&mut self, name: &str, data: Attrs<'_>) {
        let number = |kind| data.get(kind).and_then(Attrs::be32);
        let value = |kind| data.at(&[kind, 1]).unwrap_or_default().0;
        match name {
            "meta" => self.load(number(1), number(2).and_then(meta)),
            "ct" => self.load(number(1), number(2).and_then(conntrack)),
            "payload" => self.load(number(1), payload([2, 3, 4].map(number))),
            "bitwise" => {
                let (from, to, mask, xor, operation) = (number(1), number(2), value(4), value(5), number(6));
                let only_masks = operation.unwrap_or(0) == 0 && xor.iter().all(|&byte| byte == 0);
                let held = self.held(from).filter(|(_, former)| only_masks && former.is_empty());
                self.load(to, None);
                self.registers.extend(to.map(register).zip(held.map(|(property, _)| (property, mask.into()))));
            }
            "cmp" => {
                let (from, operation, key) = (number(1), number(2).unwrap_or(0).cast_signed(), value(3));
                let keys = match operation {
                    libc::NFT_CMP_LT => (Unbounded, Excluded(key.into())),
                    libc::NFT_CMP_LTE => (Unbounded, Included(key.into())),
                    libc::NFT_CMP_GT => (Excluded(key.into()), Unbounded),
                    libc::NFT_CMP_GTE => (Included(key.into()), Unbounded),
                    _ => span(key, key),
                };
                self.tests.push(self.among(from, [keys].into(), operation == libc::NFT_CMP_NEQ));
            }
            "range" => {
                let (from, negated, first, last) = (number(1), number(2) == Some(1), value(3), value(4));
                self.tests.push(self.among(from, [span(first, last)].into(), negated));
            }
            "lookup" => {
                let (set, from, to, negated) = (data.get(1).unwrap_or_default(), number(2), number(3), number(5));
                self.look_up(self.sets.get(&text(set.0)), from, to, negated == Some(1));
            }
            "immediate" if number(1) == Some(VERDICT_REGISTER) => self.end(data.get(2).and_then(verdict)),
            "reject" => self.end(Some(Action::Drop)),
            "nat" if number(1) == Some(libc::NFT_NAT_SNAT as u32) => self.end(Some(Action::Rewrite(Rewrite::Source))),
            "nat" | "redir" => self.end(Some(Action::Rewrite(Rewrite::Destination))),
            "masq" => self.end(Some(Action::Rewrite(Rewrite::Masquerade))),
            "notrack" => self.end(Some(Action::Rewrite(Rewrite::Untrack))),
            // The program that listens to the queue may accept the packet.
            "queue" => {
                self.tests.push(Test::Unknown);
                self.end(Some(Action::Accept));
            }
            "match" | "target" => {
                let [extension, info] = [1, 3].map(|kind| data.get(kind).unwrap_or_default().0);
                let extension = xt::Extension { name: text(extension), revision: number(2).unwrap_or(0), info };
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
            _ => self.registers.clear(),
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

    /// An expression with no register to load changes the packet instead, which is not followed.
    fn load(&mut self, to: Option<u32>, property: Option<Property>) {
        match (to.map(register), property) {
            (Some(to), Some(property)) => _ = self.registers.insert(to, (property, Vec::new())),
            (Some(to), None) => _ = self.registers.remove(&to),
            (None, _) => {}
        }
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
        _ => return None,
    })
}

fn conntrack(key: u32) -> Option<Property> {
    match key.cast_signed() {
        libc::NFT_CT_STATE => Some(Property::State),
        libc::NFT_CT_STATUS => Some(Property::Status),
        libc::NFT_CT_DIRECTION => Some(Property::Direction),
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
