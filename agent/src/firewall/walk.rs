//! Follows a packet through a chain. Where a test is unknown, it follows both ways.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Bound, RangeBounds};

use super::{Action, Packet, Rewrite, Span, Table, Test};

/// nftables allows 16 nested jumps. iptables-legacy has no limit, and a walk gives up at this one.
const MAX_DEPTH: usize = 64;

/// All that may become of a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fate<'a> {
    /// It may be accepted as it is.
    pub passes: bool,
    /// The last place that may drop it. If it cannot pass, that is the one that surely does.
    pub dropped: Option<Place<'a>>,
    pub rewritten: Option<(Place<'a>, Rewrite)>,
    /// It may come back to the calling chain.
    returns: bool,
}

/// A rule, or a chain's policy.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub table: &'a Table,
    pub chain: &'a str,
    pub rule: Option<usize>,
}

struct Walk<'a, 'p> {
    table: &'a Table,
    packet: &'p Packet<'p>,
    /// A chain can be reached in exponentially many ways.
    seen: BTreeMap<&'a str, Fate<'a>>,
}

impl Table {
    /// What the base chain `name` does to the packet.
    pub fn fate<'a>(&'a self, name: &'a str, packet: &Packet<'_>) -> Fate<'a> {
        let mut fate = Walk { table: self, packet, seen: BTreeMap::new() }.chain(name, 0);
        match self.chains.get(name).is_some_and(|chain| chain.policy_drops) {
            true if fate.returns => fate.dropped = Some(Place { table: self, chain: name, rule: None }),
            _ => fate.passes |= fate.returns,
        }
        fate
    }
}

impl<'a> Walk<'a, '_> {
    fn chain(&mut self, name: &'a str, depth: usize) -> Fate<'a> {
        if let Some(&fate) = self.seen.get(name) {
            return fate;
        }
        let Some(chain) = self.table.chains.get(name).filter(|_| depth < MAX_DEPTH) else {
            return Fate { passes: true, returns: true, ..Fate::default() };
        };
        let (mut fate, mut reaches_end) = (Fate::default(), true);
        for rule in &chain.rules {
            let mut results = rule.tests.iter().map(|test| test.holds(self.packet));
            let Some(surely) = results.try_fold(true, and) else { continue };
            let place = Place { table: self.table, chain: name, rule: Some(rule.number) };
            let mut goes_on = false;
            match &rule.action {
                Action::Accept => fate.passes = true,
                Action::Drop => fate.dropped = Some(place),
                Action::Return => fate.returns = true,
                Action::Rewrite(rewrite) => fate.rewritten = Some((place, *rewrite)),
                Action::Goto(next) => fate.add(self.chain(next, depth + 1)),
                Action::Jump(next) => {
                    let inner = self.chain(next, depth + 1);
                    goes_on = inner.returns;
                    fate.add(Fate { returns: false, ..inner });
                }
            }
            if surely && !goes_on {
                reaches_end = false;
                break;
            }
        }
        fate.returns |= reaches_end;
        self.seen.insert(name, fate);
        fate
    }
}

impl<'a> Fate<'a> {
    fn add(&mut self, other: Fate<'a>) {
        self.passes |= other.passes;
        self.returns |= other.returns;
        self.dropped = other.dropped.or(self.dropped);
        self.rewritten = other.rewritten.or(self.rewritten);
    }
}

/// `None` once a test fails, and until then whether all surely hold.
fn and(surely: bool, result: Option<bool>) -> Option<bool> {
    (result != Some(false)).then_some(surely && result.is_some())
}

impl Test {
    /// `None` if that is unknown.
    fn holds(&self, packet: &Packet<'_>) -> Option<bool> {
        let Test::Among { property, mask, spans, negated } = self else { return None };
        let mut value = packet.value(*property)?;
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

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Some(number) => write!(f, "rule {number}")?,
            None => write!(f, "the policy")?,
        }
        write!(f, " of the chain {} in the {}", self.chain, self.table)
    }
}
