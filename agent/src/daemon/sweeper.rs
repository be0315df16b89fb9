//! Decides when conntrack is swept, and how much of it.

use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use tracing::warn;

use crate::dataplane::{self, DataPlane, SweepScope};
use crate::intent::{Classifier, EssentialAddress, Host, Intent};
use crate::status::DropReason;

const RETRY: Duration = Duration::from_secs(5);
/// How often the agent looks whether the rules have marked an entry as stale. TCP repeats a SYN after a second.
const STALE_CHECK: Duration = Duration::from_millis(500);

pub(super) struct Sweeper {
    wanted: Option<SweepScope>,
    /// The sweep that was started, until its result is taken.
    started: Option<SweepScope>,
    retry_at: Option<Instant>,
    /// The rules count a packet as untranslated whenever they mark an entry as stale. This is the count last seen.
    untranslated: u64,
    next_stale_check: Instant,
}

impl Sweeper {
    /// A full sweep is wanted from the start.
    pub fn new(now: Instant) -> Self {
        Sweeper { wanted: Some(SweepScope::All), started: None, retry_at: None, untranslated: 0, next_stale_check: now }
    }

    pub fn request(&mut self, scope: SweepScope) {
        self.wanted = self.wanted.max(Some(scope));
    }

    /// Call this before the Intent changes: a sweep by the old one would delete the connections of the new one.
    pub fn restart(&mut self, plane: &mut impl DataPlane) {
        plane.cancel_sweep();
        self.started = None;
        self.request(SweepScope::All);
    }

    pub fn deadline(&self, intent: &Intent) -> Option<Instant> {
        // Only a caller's rules mark entries as stale.
        let stale_check = intent.is_outbound().then_some(self.next_stale_check);
        stale_check.into_iter().chain(self.retry_at).min()
    }

    /// Whether every connection has been checked against the present Intent.
    pub fn has_swept_all(&self) -> bool {
        self.wanted.max(self.started) != Some(SweepScope::All) && self.retry_at.is_none()
    }

    /// Waits for the sweep that is running.
    pub fn join(&mut self, plane: &mut impl DataPlane) -> Result<(), dataplane::Error> {
        self.started = None;
        plane.join_sweep()
    }

    /// Collects the sweep that has ended, and requests those that are due by the clock.
    pub fn poll(&mut self, plane: &mut impl DataPlane, intent: &Intent) {
        let now = plane.now();
        if self.started.is_some()
            && !plane.sweep_is_running()
            && let Err(error) = self.join(plane)
        {
            self.retry_later(&error, now);
        }
        if self.retry_at.take_if(|at| now >= *at).is_some() {
            self.request(SweepScope::All);
        }
        if intent.is_outbound() && now >= self.next_stale_check {
            self.next_stale_check = now + STALE_CHECK;
            let count = plane.drops().ok().and_then(|drops| drops.get(&DropReason::Untranslated).copied());
            if let Some(count) = count.filter(|&count| count != self.untranslated) {
                self.untranslated = count;
                self.request(SweepScope::Stale);
            }
        }
    }

    /// Starts the sweep that is wanted, unless one is running. The rules must be in force: otherwise a deleted entry
    /// would only be made again, and as wrong as before.
    pub fn start_if_wanted(
        &mut self,
        plane: &mut impl DataPlane,
        intent: &Intent,
        essential: &[EssentialAddress],
        reassigned: &[Ipv4Net],
    ) -> Result<(), dataplane::Error> {
        let Some(scope) = self.wanted.take_if(|_| self.started.is_none()) else { return Ok(()) };
        let result = plane.network().and_then(|network| {
            let classifier = Classifier::new(&Host::new(intent, &network, essential));
            plane.start_sweep(classifier.with_reassigned(reassigned), scope)
        });
        match &result {
            Ok(()) => self.started = Some(scope),
            Err(error) => self.retry_later(error, plane.now()),
        }
        result
    }

    fn retry_later(&mut self, error: &dataplane::Error, now: Instant) {
        warn!("{error}; trying the sweep again");
        self.retry_at = Some(now + RETRY);
    }
}
