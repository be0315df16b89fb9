//! Compares the kernel's table with the desired one, by content, and works out the operations between them.

use std::collections::BTreeSet;

use super::expressions::OBJECT_COUNTER;
use super::model::{Chain, Element, Set, Table};
use super::name::{CounterName, SetName, TableName};
use super::observe::{DORMANT, Observed};
use super::ops::{ELEMENTS_PER_MESSAGE, Op};
use crate::difference::{Difference, ObjectKind};
use crate::message::{Attrs, messages};

const CHAIN_HOOK: u16 = 4;
/// These attributes of a set are not compared: its id lasts for one transaction, and its user data is for nft alone.
const SET_ID_AND_USERDATA: [u16; 2] = [10, 13];

pub(super) struct Diff<'a> {
    pub differences: Vec<Difference>,
    /// `None` if the table cannot be edited into shape, and must be replaced.
    pub edits: Option<Vec<Op<'a>>>,
}

pub(super) fn diff<'a>(desired: &'a Table, observed: Option<&'a Observed>) -> Diff<'a> {
    let mut edits = Edits::default();
    match observed {
        None => edits.needs_replacement(ObjectKind::Table, "the table is missing".into()),
        // The kernel does not wake a table and change its hooks in one transaction.
        Some(table) if table.flags & DORMANT != 0 => {
            edits.needs_replacement(ObjectKind::Table, "the table is dormant".into())
        }
        Some(table) => edits.table(desired, table),
    }
    let differences = std::mem::take(&mut edits.differences);
    Diff { differences, edits: (!edits.must_replace).then(|| edits.in_order()) }
}

/// Makes the table anew. Packets see the old one or the new one, and counters carry over.
pub(super) fn replace<'a>(desired: &'a Table, observed: Option<&Observed>, flags: u32) -> Vec<Op<'a>> {
    let mut edits = Edits::default();
    for counter in &desired.counters {
        let packets = observed.and_then(|table| packets_counted(table, counter));
        edits.additions.push(Op::AddCounter(counter, packets.unwrap_or(0)));
    }
    desired.sets.iter().for_each(|set| edits.add_set(set));
    edits.additions.extend(dynamic_sets(desired).map(|(_, add)| add));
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
    /// A verdict map's elements name chains, so these come before the other additions.
    chains: Vec<Op<'a>>,
    additions: Vec<Op<'a>>,
    rules: Vec<Op<'a>>,
}

impl<'a> Edits<'a> {
    fn table(&mut self, desired: &'a Table, table: &'a Observed) {
        for counter in desired.counters.iter().filter(|counter| packets_counted(table, counter).is_none()) {
            self.note(ObjectKind::Counter, format!("the counter {counter} is missing"));
            self.additions.push(Op::AddCounter(counter, 0));
        }
        desired.sets.iter().for_each(|set| self.set(set, table));
        dynamic_sets(desired).for_each(|(name, add)| self.dynamic_set(name, add, table));
        desired.chains.iter().for_each(|chain| self.chain(chain, table));

        let desired_sets = desired.sets.iter().map(|set| &set.name).chain(dynamic_sets(desired).map(|(name, _)| name));
        let desired_sets: BTreeSet<_> = desired_sets.map(SetName::as_c_str).collect();
        let desired_chains: BTreeSet<_> = desired.chains.iter().map(|chain| chain.name.as_c_str()).collect();
        for name in table.sets.keys().filter(|name| !desired_sets.contains(name.as_c_str())) {
            self.note(ObjectKind::Set, format!("the set {name:?} does not belong"));
            self.deletions.push(Op::DeleteSet(name));
        }
        for name in table.chains.keys().filter(|name| !desired_chains.contains(name.as_c_str())) {
            self.note(ObjectKind::Chain, format!("the chain {name:?} does not belong"));
            self.flushes.push(Op::FlushChain(name));
            self.deletions.push(Op::DeleteChain(name));
        }
        for (name, kind) in table.stateful.keys() {
            if *kind != OBJECT_COUNTER || !desired.counters.iter().any(|counter| counter.as_c_str() == name.as_c_str())
            {
                self.note(ObjectKind::Counter, format!("the object {name:?} does not belong"));
                self.deletions.push(Op::DeleteStateful(name, *kind));
            }
        }
    }

    fn set(&mut self, set: &'a Set, table: &Observed) {
        let name = &set.name;
        let Some(found) = table.sets.get(name.as_c_str()) else {
            self.note(ObjectKind::Set, format!("the set {name} is missing"));
            return self.add_set(set);
        };
        if !is_made_by(&found.definition, &table.name, Op::AddSet(set), &SET_ID_AND_USERDATA) {
            return self.needs_replacement(ObjectKind::Set, format!("the set {name} has another type"));
        }
        let Some(found) = &found.elements else {
            self.note(ObjectKind::Element, format!("{name} holds elements that are no intervals"));
            self.flushes.push(Op::FlushSet(&set.name));
            return self.additions.extend(in_messages(&set.elements).map(|part| Op::AddElements(&set.name, part)));
        };
        let (missing, extra) = (without(&set.elements, found), without(found, &set.elements));
        for (elements, verb) in [(&missing, "lacks"), (&extra, "should not hold")] {
            if let [first, rest @ ..] = &elements[..] {
                let value = first.value.as_ref().map(|value| format!(" : {value}")).unwrap_or_default();
                let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
                self.note(ObjectKind::Element, format!("{name} {verb} {}{value}{more}", first.key));
            }
        }
        self.deletions.extend(in_messages(&extra).map(|part| Op::DeleteElements(&set.name, part)));
        self.additions.extend(in_messages(&missing).map(|part| Op::AddElements(&set.name, part)));
    }

    fn dynamic_set(&mut self, name: &'a SetName, add: Op<'a>, table: &Observed) {
        match table.sets.get(name.as_c_str()) {
            None => {
                self.note(ObjectKind::Set, format!("the set {name} is missing"));
                self.additions.push(add);
            }
            Some(found) if is_made_by(&found.definition, &table.name, add, &SET_ID_AND_USERDATA) => {}
            Some(_) => self.needs_replacement(ObjectKind::Set, format!("the set {name} has another type")),
        }
    }

    fn chain(&mut self, chain: &'a Chain, table: &Observed) {
        let name = &chain.name;
        let Some(found) = table.chains.get(name.as_c_str()) else {
            self.note(ObjectKind::Chain, format!("the chain {name} is missing"));
            return self.add_chain(chain);
        };
        let hooked = Attrs(&found.definition).get(CHAIN_HOOK).is_some();
        if hooked != chain.hook.is_some() || !is_made_by(&found.definition, &table.name, Op::AddChain(chain), &[]) {
            return self.needs_replacement(
                ObjectKind::Chain,
                format!("the chain {name} has another hook, priority or policy"),
            );
        }
        let rules = || chain.rules.iter().map(|rule| Op::AddRule(name, rule));
        if found.rules.len() != chain.rules.len() {
            self.note(
                ObjectKind::Rule,
                format!("the chain {name} has {} rules, not {}", found.rules.len(), chain.rules.len()),
            );
        } else if let Some(index) =
            found.rules.iter().zip(rules()).position(|(found, rule)| !is_made_by(found, &table.name, rule, &[]))
        {
            self.note(
                ObjectKind::Rule,
                format!("rule {} of the chain {name} is not `{}`", index + 1, chain.rules[index]),
            );
        } else {
            return;
        }
        self.flushes.push(Op::FlushChain(name.as_c_str()));
        self.rules.extend(rules());
    }

    fn add_set(&mut self, set: &'a Set) {
        self.additions.push(Op::AddSet(set));
        self.additions.extend(in_messages(&set.elements).map(|part| Op::AddElements(&set.name, part)));
    }

    fn add_chain(&mut self, chain: &'a Chain) {
        self.chains.push(Op::AddChain(chain));
        self.rules.extend(chain.rules.iter().map(|rule| Op::AddRule(&chain.name, rule)));
    }

    fn note(&mut self, object: ObjectKind, detail: String) {
        self.differences.push(Difference { object, detail });
    }

    fn needs_replacement(&mut self, object: ObjectKind, detail: String) {
        self.note(object, detail);
        self.must_replace = true;
    }

    fn in_order(self) -> Vec<Op<'a>> {
        [self.flushes, self.deletions, self.chains, self.additions, self.rules].into_iter().flatten().collect()
    }
}

/// The sets that the rules fill, each with the operation that makes it.
fn dynamic_sets(table: &Table) -> impl Iterator<Item = (&SetName, Op<'_>)> {
    let ports = table.port_sets.iter().map(|name| (name, Op::AddPortSet(name)));
    ports.chain(table.sample_sets.iter().map(|set| (&set.name, Op::AddSampleSet(set))))
}

/// Whether an object in the kernel is the one that `op` would make.
fn is_made_by(found: &[u8], table: &TableName, op: Op<'_>, except: &[u16]) -> bool {
    let mut sent = Vec::new();
    op.write(&mut sent, table, 0);
    messages(&sent).next().is_some_and(|sent| Attrs(found).includes(sent.netfilter().1, except))
}

/// `None` if there is no such counter.
fn packets_counted(table: &Observed, counter: &CounterName) -> Option<u64> {
    table.stateful.get(&(counter.as_c_str().into(), OBJECT_COUNTER)).copied()
}

/// The elements that are not among `others`. Both lists are in order.
fn without(elements: &[Element], others: &[Element]) -> Vec<Element> {
    let mut others = others.iter().peekable();
    let absent = |element: &&Element| {
        while others.next_if(|other| other < element).is_some() {}
        others.peek() != Some(element)
    };
    elements.iter().filter(absent).cloned().collect()
}

fn in_messages(elements: &[Element]) -> impl Iterator<Item = Vec<Element>> + '_ {
    elements.chunks(ELEMENTS_PER_MESSAGE).map(<[Element]>::to_vec)
}
