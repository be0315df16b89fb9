//! Remembers which aliases have changed their meaning, so that no older connection follows one to another host.

use ipnet::Ipv4Net;
use nat_core::MAX_RANGES;

use crate::dataplane::rules::Recovered;
use crate::intent::{AliasChanges, AliasPair, Intent, Site};

#[derive(Clone)]
pub(super) struct AliasHistory {
    /// The callees' mappings under the latest Intent.
    mappings: Vec<AliasPair>,
    /// At a callee, all aliases that have ever lost or changed their meaning. A connection may be idle for any length
    /// of time, so they are never forgotten.
    pub moved: Vec<Ipv4Net>,
    /// The aliases that were given to other hosts since the last full sweep.
    pub unswept: Vec<Ipv4Net>,
}

impl AliasHistory {
    /// Carries on from the table that an earlier agent left. A table without mappings tells nothing.
    pub fn new(Recovered { inputs, mappings }: Recovered, intent: &Intent) -> Self {
        let mappings = if mappings.is_empty() { intent.callee_pairs() } else { mappings };
        AliasHistory { mappings, moved: inputs.moved, unswept: inputs.unswept }
    }

    /// Takes in a new Intent, and returns the aliases whose present meaning is new.
    pub fn advance(&mut self, intent: &Intent) -> Vec<Ipv4Net> {
        let mappings = intent.callee_pairs();
        let AliasChanges { reassigned, removed, added } = AliasChanges::between(&self.mappings, &mappings);
        self.mappings = mappings;
        self.unswept = union(&[&self.unswept, &reassigned]);
        if !intent.is_outbound() {
            self.moved = union(&[&self.moved, &reassigned, &removed]);
            if self.moved.len() > MAX_RANGES {
                self.moved = union(&[&intent.callees().flat_map(Site::pools).collect::<Vec<_>>()]);
            }
        }
        union(&[&reassigned, &added])
    }
}

/// In as few prefixes as can hold them.
pub(super) fn union(lists: &[&[Ipv4Net]]) -> Vec<Ipv4Net> {
    Ipv4Net::aggregate(&lists.concat())
}
