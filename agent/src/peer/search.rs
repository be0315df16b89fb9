//! Looks for a peer's agent that is at none of the likely addresses, by probing the rest of the tunnel's subnet.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use twinat_netlink::route::LinkIndex;

use super::targets::ProbeTarget;
use super::timing::INTERVAL;
use super::wire::nonce;

/// The most probes in one interval. Those that wait for ARP fill the socket's buffer, which has room for about 250.
pub(super) const BATCH: usize = 64;
/// The pause after each pass over the candidates doubles up to this, since the peer may have no agent at all.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// No more addresses are remembered. The oldest gives way.
const MAX_FOUND: usize = 4;

pub(super) struct Search {
    candidates: Vec<ProbeTarget>,
    /// How many of them this pass has dealt with.
    position: usize,
    next_batch: Instant,
    pause: Duration,
    /// A reply only earns its sender ordinary probes, so one nonce serves for all.
    nonce: u64,
    found: VecDeque<IpAddr>,
}

impl Search {
    /// `found` is where an earlier agent knew the peer to be.
    pub fn new(found: impl IntoIterator<Item = IpAddr>, now: Instant) -> Self {
        let found = found.into_iter().take(MAX_FOUND).collect();
        Search { candidates: Vec::new(), position: 0, next_batch: now, pause: INTERVAL, nonce: nonce(), found }
    }

    /// New candidates start the search anew. It first leaves the likely addresses one interval to answer.
    pub fn set_candidates(&mut self, candidates: Vec<ProbeTarget>, now: Instant) {
        if candidates != self.candidates {
            self.candidates = candidates;
            self.start_over(now);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!self.candidates.is_empty()).then_some(self.next_batch)
    }

    /// The candidates to probe now. It leaves out those for which `is_wanted` is false.
    pub fn poll(&mut self, is_wanted: impl Fn(&ProbeTarget) -> bool, now: Instant) -> Vec<ProbeTarget> {
        if self.deadline().is_none_or(|due| now < due) {
            return Vec::new();
        }
        if !self.candidates.iter().any(&is_wanted) {
            self.start_over(now);
            return Vec::new();
        }
        let rest = self.candidates.iter().copied().enumerate().skip(self.position);
        let mut rest = rest.filter(|(_, candidate)| is_wanted(candidate));
        let batch = rest.by_ref().take(BATCH).map(|(_, candidate)| candidate).collect();
        if let Some((next, _)) = rest.next() {
            self.position = next;
            self.next_batch = now + INTERVAL;
        } else {
            self.position = 0;
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
            self.next_batch = now + self.pause;
        }
        batch
    }

    pub fn nonce(&self) -> u64 {
        self.nonce
    }

    /// Takes in a reply, and returns whether it shows an agent at a new address.
    pub fn receive(&mut self, address: IpAddr, link: LinkIndex, nonce: u64) -> bool {
        let is_new = nonce == self.nonce
            && !self.found.contains(&address)
            && self.candidates.iter().any(|candidate| (candidate.address, candidate.link) == (address, link));
        if is_new {
            self.found.push_front(address);
            self.found.truncate(MAX_FOUND);
        }
        is_new
    }

    /// The candidates at which an agent has answered.
    pub fn found(&self) -> impl Iterator<Item = ProbeTarget> + '_ {
        self.candidates.iter().copied().filter(|candidate| self.found.contains(&candidate.address))
    }

    fn start_over(&mut self, now: Instant) {
        self.position = 0;
        self.pause = INTERVAL;
        self.next_batch = now + INTERVAL;
    }
}
