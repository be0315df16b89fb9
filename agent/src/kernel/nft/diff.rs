//! Compares the kernel's table with the desired one, by content, and works out the operations between them.

use std::ffi::CStr;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::expressions::{OBJECT_COUNTER, c_name};
use super::observe::Observed;
use super::ops::{ELEMENTS_PER_MESSAGE, Op};
use super::{DORMANT, TABLE};
use crate::desired::{Chain, DropReason, Element, Ruleset, Set};
use crate::kernel::message::{Attrs, messages};

const CHAIN_HOOK: u16 = 4;
/// A set's id lasts for one transaction, and its notes are for nft alone.
const SET_ID_AND_NOTES: [u16; 2] = [10, 13];

/// One way in which the kernel is not as it should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub object: Object,
    pub detail: String,
}

/// The kinds of thing that twinat keeps in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Object {
    Table,
    Chain,
    Rule,
    Set,
    Element,
    Counter,
    Route,
}

pub(super) struct Diff<'a> {
    pub differences: Vec<Difference>,
    /// `None` if the table cannot be edited into shape, and must be replaced.
    pub edits: Option<Vec<Op<'a>>>,
}

pub(super) fn diff<'a>(desired: &'a Ruleset, observed: Option<&'a Observed>) -> Diff<'a> {
    let mut edits = Edits::default();
    match observed {
        None => edits.beyond_repair(Object::Table, "the table is missing".into()),
        // The kernel does not wake a table and change its hooks in one transaction.
        Some(table) if table.flags & DORMANT != 0 => edits.beyond_repair(Object::Table, "the table is dormant".into()),
        Some(table) => edits.table(desired, table),
    }
    let differences = std::mem::take(&mut edits.differences);
    Diff { differences, edits: (!edits.must_replace).then(|| edits.in_order()) }
}

/// Makes the table anew. Packets see the old one or the new one, and drop counts carry over.
pub(super) fn replace<'a>(desired: &'a Ruleset, observed: Option<&Observed>, flags: u32) -> Vec<Op<'a>> {
    let mut edits = Edits::default();
    for &reason in &desired.counters {
        let packets = observed.and_then(|table| counted(table, reason));
        edits.additions.push(Op::AddCounter(reason, packets.unwrap_or(0)));
    }
    desired.sets.iter().for_each(|set| edits.add_set(set));
    desired.chains.iter().for_each(|chain| edits.add_chain(chain));
    let clear = observed.map(|_| Op::DeleteTable);
    clear.into_iter().chain([Op::AddTable(flags)]).chain(edits.in_order()).collect()
}

/// Operations in the phases that the kernel needs: nothing goes while it is used, or is used before it exists.
#[derive(Default)]
struct Edits<'a> {
    differences: Vec<Difference>,
    must_replace: bool,
    flushes: Vec<Op<'a>>,
    deletions: Vec<Op<'a>>,
    additions: Vec<Op<'a>>,
    rules: Vec<Op<'a>>,
}

impl<'a> Edits<'a> {
    fn table(&mut self, desired: &'a Ruleset, table: &'a Observed) {
        for &reason in desired.counters.iter().filter(|&&reason| counted(table, reason).is_none()) {
            self.note(Object::Counter, format!("the counter {} is missing", reason.name()));
            self.additions.push(Op::AddCounter(reason, 0));
        }
        desired.sets.iter().for_each(|set| self.set(set, table));
        desired.chains.iter().for_each(|chain| self.chain(chain, table));

        let is = |name: &CStr, ours: &str| name.to_bytes() == ours.as_bytes();
        for name in table.sets.keys().filter(|name| !desired.sets.iter().any(|set| is(name, set.name.name()))) {
            self.note(Object::Set, format!("the set {name:?} does not belong"));
            self.deletions.push(Op::DeleteSet(name));
        }
        for name in table.chains.keys().filter(|name| !desired.chains.iter().any(|chain| is(name, chain.name))) {
            self.note(Object::Chain, format!("the chain {name:?} does not belong"));
            self.flushes.push(Op::FlushChain(name));
            self.deletions.push(Op::DeleteChain(name));
        }
        for (name, kind) in table.stateful.keys() {
            if *kind != OBJECT_COUNTER || !desired.counters.iter().any(|reason| is(name, reason.name())) {
                self.note(Object::Counter, format!("the object {name:?} does not belong"));
                self.deletions.push(Op::DeleteStateful(name, *kind));
            }
        }
    }

    fn set(&mut self, set: &'a Set, table: &Observed) {
        let name = set.name.name();
        let Some(found) = table.sets.get(c_name(name)) else {
            self.note(Object::Set, format!("the set {name} is missing"));
            return self.add_set(set);
        };
        if !confirms(&found.definition, Op::AddSet(set.name), &SET_ID_AND_NOTES) {
            return self.beyond_repair(Object::Set, format!("the set {name} has another type"));
        }
        let Some(found) = &found.elements else {
            self.note(Object::Element, format!("{name} holds elements that are no intervals"));
            self.flushes.push(Op::FlushSet(set.name));
            return self.additions.extend(in_messages(&set.elements).map(|part| Op::AddElements(set.name, part)));
        };
        let (missing, extra) = (without(&set.elements, found), without(found, &set.elements));
        for (elements, verb) in [(&missing, "lacks"), (&extra, "should not hold")] {
            if let [first, rest @ ..] = &elements[..] {
                let value = first.value.map(|value| format!(" : {value}")).unwrap_or_default();
                let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
                self.note(Object::Element, format!("{name} {verb} {}{value}{more}", first.key));
            }
        }
        self.deletions.extend(in_messages(&extra).map(|part| Op::DeleteElements(set.name, part)));
        self.additions.extend(in_messages(&missing).map(|part| Op::AddElements(set.name, part)));
    }

    fn chain(&mut self, chain: &'a Chain, table: &Observed) {
        let name = chain.name;
        let Some(found) = table.chains.get(c_name(name)) else {
            self.note(Object::Chain, format!("the chain {name} is missing"));
            return self.add_chain(chain);
        };
        let hooked = Attrs(&found.definition).get(CHAIN_HOOK).is_some();
        if hooked != chain.hook.is_some() || !confirms(&found.definition, Op::AddChain(chain), &[]) {
            return self.beyond_repair(Object::Chain, format!("the chain {name} has another hook, priority or policy"));
        }
        let rules = || chain.rules.iter().map(|rule| Op::AddRule(name, rule));
        if found.rules.len() != chain.rules.len() {
            self.note(
                Object::Rule,
                format!("the chain {name} has {} rules, not {}", found.rules.len(), chain.rules.len()),
            );
        } else if let Some(index) =
            found.rules.iter().zip(rules()).position(|(found, rule)| !confirms(found, rule, &[]))
        {
            self.note(Object::Rule, format!("rule {} of the chain {name} is not `{}`", index + 1, chain.rules[index]));
        } else {
            return;
        }
        self.flushes.push(Op::FlushChain(c_name(name)));
        self.rules.extend(rules());
    }

    fn add_set(&mut self, set: &'a Set) {
        self.additions.push(Op::AddSet(set.name));
        self.additions.extend(in_messages(&set.elements).map(|part| Op::AddElements(set.name, part)));
    }

    fn add_chain(&mut self, chain: &'a Chain) {
        self.additions.push(Op::AddChain(chain));
        self.rules.extend(chain.rules.iter().map(|rule| Op::AddRule(chain.name, rule)));
    }

    fn note(&mut self, object: Object, detail: String) {
        self.differences.push(Difference { object, detail });
    }

    fn beyond_repair(&mut self, object: Object, detail: String) {
        self.note(object, detail);
        self.must_replace = true;
    }

    fn in_order(self) -> Vec<Op<'a>> {
        [self.flushes, self.deletions, self.additions, self.rules].into_iter().flatten().collect()
    }
}

impl Object {
    pub const ALL: [Object; 7] =
        [Self::Table, Self::Chain, Self::Rule, Self::Set, Self::Element, Self::Counter, Self::Route];

    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Chain => "chain",
            Self::Rule => "rule",
            Self::Set => "set",
            Self::Element => "element",
            Self::Counter => "counter",
            Self::Route => "route",
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

/// Whether an object in the kernel is the one that `op` would make.
fn confirms(found: &[u8], op: Op<'_>, except: &[u16]) -> bool {
    let mut sent = Vec::new();
    op.write(&mut sent, TABLE, 0);
    messages(&sent).next().is_some_and(|sent| Attrs(found).confirms(sent.netfilter().1, except))
}

fn counted(table: &Observed, reason: DropReason) -> Option<u64> {
    table.stateful.get(&(c_name(reason.name()).into(), OBJECT_COUNTER)).copied()
}

/// Both lists are in order.
fn without(elements: &[Element], others: &[Element]) -> Vec<Element> {
    let mut others = others.iter().peekable();
    let absent = |element: &&Element| {
        while others.next_if(|other| other < element).is_some() {}
        others.peek() != Some(element)
    };
    elements.iter().filter(absent).copied().collect()
}

fn in_messages(elements: &[Element]) -> impl Iterator<Item = Vec<Element>> + '_ {
    elements.chunks(ELEMENTS_PER_MESSAGE).map(<[Element]>::to_vec)
}
