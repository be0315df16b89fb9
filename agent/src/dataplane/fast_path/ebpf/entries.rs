//! Adds entries to the cache and removes them, and keeps conntrack fit to take their connections back.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use nix::libc::IPPROTO_TCP;
use twinat_netlink::conntrack::{Conntrack, FlowId};
use zerocopy::transmute;

use super::admission::Passage;
use super::devices::Devices;
use super::filter::{Filter, Group};
use super::hand_back::HandBack;
use super::layout::{Crossing, Entry, Report};
use super::loader::EntryMap;
use super::site_counters::SiteCounters;
use crate::intent::Intent;

/// An entry's connection, and its key.
pub type Position = (FlowId, Crossing);

/// The flag of bpf(2) that keeps an update from replacing an entry.
const NO_EXIST: u64 = 1;

pub struct Entries {
    map: EntryMap,
    filter: Filter,
    /// Each entry of the map.
    index: BTreeMap<Position, Indexed>,
    flow_count: u32,
    max_flows: u32,
    site_counters: SiteCounters,
    conntrack: Conntrack,
    hand_back: HandBack,
    intent: Arc<Intent>,
}

struct Indexed {
    group: Group,
    /// The low bits of its lease's end when it was last checked for use.
    lease: Option<u32>,
}

impl Entries {
    pub fn new(
        map: EntryMap,
        filter: Filter,
        site_counters: SiteCounters,
        max_flows: u32,
        intent: Arc<Intent>,
    ) -> anyhow::Result<Self> {
        let (index, conntrack, hand_back) = (BTreeMap::new(), Conntrack::open()?, HandBack::new());
        Ok(Entries { map, filter, index, flow_count: 0, max_flows, site_counters, conntrack, hand_back, intent })
    }

    pub fn set_intent(&mut self, intent: Arc<Intent>) {
        self.intent = intent;
    }

    pub fn flow_count(&self) -> u32 {
        self.flow_count
    }

    pub fn flows(&self) -> Vec<FlowId> {
        let mut flows: Vec<_> = self.index.keys().map(|&(flow, _)| flow).collect();
        flows.dedup();
        flows
    }

    pub fn site_counters(&self) -> &SiteCounters {
        &self.site_counters
    }

    pub fn shortage(&self) -> Option<String> {
        let limit = self.max_flows;
        (self.flow_count >= limit).then(|| format!("it is full, with the {limit} flows of --fast-path-flows"))
    }

    /// Gives a nominated direction its entry, if it may have one. A later sample gives that its first lease.
    pub fn admit(&mut self, Report { key, outcome, group, .. }: Report, devices: &Devices) -> Option<()> {
        let (input, output) = (devices.name_of(key.device())?, devices.name_of(outcome.out.device())?);
        let intent = self.intent.clone();
        let passage = Passage::new(&intent, (input, key.tuple()), (output, outcome.out.tuple()));
        let IpAddr::V4(tracked_source) = passage.arrived.source.ip() else { return None };
        let judged = self.conntrack.find(key.protocol(), passage.arrived, |found| {
            (passage.may_be_cached_for(&found.flow) && !found.has_helper()).then(|| found.id())
        });
        let flow = judged.ok()???;
        let is_new = !self.holds(flow);
        if is_new && self.flow_count >= self.max_flows {
            return None;
        }
        let (received_counter, sent_counter) = self.site_counters.places(passage.from_site, passage.to_site)?;
        let reports_its_deletion = self.conntrack.loosen(key.protocol(), passage.arrived, None).ok()?;
        if !reports_its_deletion {
            return None;
        }

        let entry = Entry {
            key,
            outcome,
            received_counter,
            sent_counter,
            flow_id: flow.0,
            tracked_source: tracked_source.octets(),
            ..zerocopy::FromZeros::new_zeroed()
        };
        let group = Group(group);
        self.filter.add(group).ok()?;
        let bytes: ([u8; _], [u8; _]) = (transmute!(key), transmute!(entry));
        self.map.insert(bytes.0, bytes.1, NO_EXIST).inspect_err(|_| self.filter.remove(group)).ok()?;
        self.index.insert((flow, key), Indexed { group, lease: None });
        self.flow_count += u32::from(is_new);
        Some(())
    }

    /// Answers the program's request: the entry is closed, or conntrack's sequence numbers are far behind.
    pub fn review(&mut self, key: Crossing) {
        match self.get(key) {
            Some(entry) if entry.is_closed != 0 => self.release(&entry),
            Some(entry) => _ = self.conntrack.loosen(key.protocol(), entry.tracked_tuple(), None),
            None => {}
        }
    }

    /// Checks up to `count` entries after a position, and releases those that no packet has used since their last check.
    /// It returns the position to go on from, if there are more.
    pub fn release_unused(&mut self, after: Option<Position>, count: usize) -> Option<Position> {
        if after.is_none() {
            self.hand_back = HandBack::new();
        }
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let slice: Vec<_> = self.index.range((start, Bound::Unbounded)).take(count).map(|(&at, _)| at).collect();
        for &position in &slice {
            let Some(entry) = self.get(position.1) else { continue };
            let lease = entry.lease_end as u32;
            if self.index.get_mut(&position).and_then(|known| known.lease.replace(lease)) == Some(lease)
                || entry.is_closed != 0
            {
                self.release(&entry);
            }
        }
        slice.last().copied().filter(|_| slice.len() == count)
    }

    /// False if there was none.
    pub fn release_one(&mut self) -> bool {
        let entry = self.index.first_key_value().and_then(|(&(_, key), _)| self.get(key));
        entry.inspect(|entry| self.release(entry)).is_some()
    }

    /// Removes the entries of a connection that conntrack no longer has.
    pub fn forget(&mut self, flow: FlowId) {
        while let Some((&position, _)) = self.index.range(positions_of(flow)).next() {
            self.remove(position);
        }
    }

    /// Hands a direction back to the slow path.
    fn release(&mut self, entry: &Entry) {
        let (flow, protocol, tuple) = (FlowId(entry.flow_id), entry.key.protocol(), entry.tracked_tuple());
        self.remove((flow, entry.key));
        if protocol != IPPROTO_TCP as u8 {
            return;
        }
        if entry.is_closed != 0 {
            // A closing connection's timeout is the slow path's business: its FIN may be on the way through.
            _ = self.conntrack.loosen(protocol, tuple, None);
        } else if !self.holds(flow) {
            self.hand_back.connection(&mut self.conntrack, tuple);
        }
    }

    fn remove(&mut self, position @ (flow, key): Position) {
        _ = self.map.remove(&transmute!(key));
        if let Some(Indexed { group, .. }) = self.index.remove(&position) {
            self.filter.remove(group);
            self.flow_count -= u32::from(!self.holds(flow));
        }
    }

    fn get(&self, key: Crossing) -> Option<Entry> {
        Some(transmute!(self.map.get(&transmute!(key), 0).ok()?))
    }

    fn holds(&self, flow: FlowId) -> bool {
        self.index.range(positions_of(flow)).next().is_some()
    }
}

fn positions_of(flow: FlowId) -> RangeInclusive<Position> {
    (flow, Crossing::LOWEST)..=(flow, Crossing::HIGHEST)
}
