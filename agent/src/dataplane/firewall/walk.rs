//! Follows a packet through a chain. Where a test is unknown, it follows both ways.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Bound, RangeBounds};

use super::marks::Marks;
use super::model::{Action, Rewrite, Span, Table, Test};
use super::packet::Packet;

/// nftables allows 16 nested jumps. iptables-legacy has no limit, and a walk gives up at this one.
const MAX_DEPTH: usize = 64;
/// Rules that set marks can make a chain be walked many times. A walk gives up after this many.
const MAX_WALKS: usize = 100_000;

/// All that may become of a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prediction<'a> {
    /// It may be accepted as it is.
    pub passes: bool,
    /// The last rule that may drop it. If it cannot pass, that is the one that surely does.
    pub dropped: Option<RuleRef<'a>>,
    pub rewritten: Option<(RuleRef<'a>, Rewrite)>,
    /// The last rule that has changed the conntrack mark, or may have.
    pub marked: Option<RuleRef<'a>>,
    /// It may come back to the calling chain.
    returns: bool,
}

/// A rule, or a chain's policy.
#[derive(Clone, Copy, Debug)]
pub struct RuleRef<'a> {
    pub table: &'a Table,
    pub chain: &'a str,
    pub rule: Option<usize>,
}

struct Walk<'a, 'p> {
    table: &'a Table,
    /// Its marks change as the walk goes on.
    packet: Packet<'p>,
    /// A chain can be reached in exponentially many ways. So its result is kept, with the marks after it, by its name,
    /// the marks before it, and whether it is surely reached.
    seen: BTreeMap<(&'a str, Marks, bool), (Prediction<'a>, Marks)>,
}

impl Table {
    /// What the base chain `name` does to the packet, and the marks that it leaves.
    pub(super) fn predict<'a>(&'a self, name: &'a str, packet: Packet<'_>) -> (Prediction<'a>, Marks) {
        let mut walk = Walk { table: self, packet, seen: BTreeMap::new() };
        let mut prediction = walk.chain(name, 0, true);
        match self.chains.get(name).is_some_and(|chain| chain.policy_drops) {
            true if prediction.returns => prediction.dropped = Some(RuleRef { table: self, chain: name, rule: None }),
            _ => prediction.passes |= prediction.returns,
        }
        (prediction, walk.packet.marks)
    }
}

impl<'a> Walk<'a, '_> {
    fn chain(&mut self, name: &'a str, depth: usize, mut is_surely_reached: bool) -> Prediction<'a> {
        let key = (name, self.packet.marks, is_surely_reached);
        if let Some(&(prediction, marks)) = self.seen.get(&key) {
            self.packet.marks = marks;
            return prediction;
        }
        let Some(chain) = self.table.chains.get(name).filter(|_| depth < MAX_DEPTH && self.seen.len() < MAX_WALKS)
        else {
            return Prediction { passes: true, returns: true, ..Prediction::default() };
        };
        let mut prediction = Prediction::default();
        let mut reaches_end = true;
        for rule in &chain.rules {
            let results: Vec<_> = rule.tests.iter().map(|test| test.holds(&self.packet)).collect();
            if results.contains(&Some(false)) {
                continue;
            }
            let surely = !results.contains(&None);
            let this_rule = RuleRef { table: self.table, chain: name, rule: Some(rule.number) };
            let mut goes_on = false;
            match &rule.action {
                Action::Accept => prediction.passes = true,
                Action::Drop => prediction.dropped = Some(this_rule),
                Action::Return => prediction.returns = true,
                Action::Rewrite(rewrite) => prediction.rewritten = Some((this_rule, *rewrite)),
                &Action::SetMark(kind, value) => {
                    let before = self.packet.marks.connection;
                    self.packet.marks.set(kind, value, is_surely_reached && surely);
                    if self.packet.marks.connection != before {
                        prediction.marked = Some(this_rule);
                    }
                    continue;
                }
                Action::Goto(next) => prediction.add(self.chain(next, depth + 1, is_surely_reached && surely)),
                Action::Jump(next) => {
                    let inner = self.chain(next, depth + 1, is_surely_reached && surely);
                    goes_on = inner.returns;
                    prediction.add(Prediction { returns: false, ..inner });
                }
            }
            if surely && !goes_on {
                reaches_end = false;
                break;
            }
            // What is dropped needs no mark, so only the other ways out of the chain put the later rules in doubt.
            is_surely_reached &= !prediction.passes && !prediction.returns && prediction.rewritten.is_none();
        }
        prediction.returns |= reaches_end;
        self.seen.insert(key, (prediction, self.packet.marks));
        prediction
    }
}

impl<'a> Prediction<'a> {
    fn add(&mut self, other: Prediction<'a>) {
        self.passes |= other.passes;
        self.returns |= other.returns;
        self.dropped = other.dropped.or(self.dropped);
        self.rewritten = other.rewritten.or(self.rewritten);
        self.marked = other.marked.or(self.marked);
    }
}

impl Test {
    /// `None` if that is unknown.
    fn holds(&self, packet: &Packet<'_>) -> Option<bool> {
        let Test::Among { property, mask, spans, negated } = self else { return None };
        let mut value = packet.value(*property, mask)?;
        value.iter_mut().zip(mask).for_each(|(byte, mask)| *byte &= mask);
        let mut found = Some(false);
        for span in spans.iter() {
            match within(&value, span) {
                Some(true) => return Some(!negated),
                Some(false) => {}
                None => found = None,
            }
        }
        found.map(|_| *negated)
    }
}

/// A key that is longer than the value joins several properties, and only the first is known.
fn within(value: &[u8], (first, last): &Span) -> Option<bool> {
    match (first, last) {
        (Bound::Included(first), Bound::Included(last)) if first.len() > value.len() => {
            let may_be = first[..value.len()] <= *value && *value <= last[..value.len().min(last.len())];
            if may_be { None } else { Some(false) }
        }
        // A comparison with a shorter key looks at the value's start, as for the wildcard in a device's name.
        (Bound::Included(first), Bound::Included(last)) => {
            Some((&first[..]..=&last[..]).contains(&&value[..first.len()]))
        }
        _ => Some(RangeBounds::<[u8]>::contains(
            &(first.as_ref().map(Vec::as_slice), last.as_ref().map(Vec::as_slice)),
            value,
        )),
    }
}

impl fmt::Display for RuleRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Some(number) => write!(f, "rule {number}")?,
            None => write!(f, "the policy")?,
        }
        write!(f, " of the chain {} in the {}", self.chain, self.table)
    }
}
