//! When to send which canary, and what their outcomes mean. Outcomes and the time are passed in.

use std::time::{Duration, Instant};

use twinat_netlink::nft::IpVersion;

use super::attempt::Outcome;
use crate::intent::CanaryTarget;
use crate::peer::prober::AgentNews;
use crate::peer::timing::INTERVAL;
use crate::peer::wire::CanaryNews;

/// The least time between two rounds. A round starts with the next reply to a probe, which is every third one. That
/// leaves the pauses between the probes empty, as OpenVPN needs them.
const PERIOD: Duration = Duration::from_secs(3);
/// If no reply comes, a round starts this much later all the same.
const MAX_DELAY: Duration = Duration::from_millis(600);
/// A target is lost once this many canaries in a row, over this long, have gone unanswered. A full tunnel loses single
/// ones.
const LOST_ATTEMPTS: u32 = 4;
const LOST_AFTER: Duration = Duration::from_millis(4800);
/// An agent that has not answered for this long has missed a probe.
const QUIET: Duration = Duration::from_secs(2);
/// After a canary has met a replica with no agent, none is sent for this long.
const PAUSE: Duration = Duration::from_secs(300);

pub(super) struct Watch {
    checks: Vec<Check>,
    /// The peer's agent has said that it answers canaries. That still holds while it is silent.
    is_offered: bool,
    heard_at: Option<Instant>,
    next_round: Instant,
    paused_until: Option<Instant>,
}

/// The state of one target.
struct Check {
    target: CanaryTarget,
    is_full_sized: bool,
    has_worked: bool,
    unanswered: Option<Unanswered>,
    is_lost: bool,
}

/// The canaries to one target since its last answer.
struct Unanswered {
    first_sent: Instant,
    last_sent: Instant,
    count: u32,
    /// That of the latest one that has ended.
    outcome: Outcome,
}

/// A target whose canaries are not answered.
pub struct Loss<'a> {
    pub target: &'a CanaryTarget,
    pub outcome: Outcome,
    pub since: Instant,
    pub has_worked: bool,
}

impl Watch {
    pub fn new(now: Instant) -> Self {
        Watch { checks: Vec::new(), is_offered: false, heard_at: None, next_round: now, paused_until: None }
    }

    /// Keeps the first target of each class and IP version. The first of each version gets the full-sized canaries.
    pub fn set_targets(&mut self, mut targets: Vec<CanaryTarget>) {
        let version = |target: &CanaryTarget| IpVersion::of(target.real);
        let is_alike = |a: &CanaryTarget, b: &CanaryTarget| a.class == b.class && version(a) == version(b);
        targets.dedup_by(|a, b| is_alike(a, b));
        let mut former = std::mem::take(&mut self.checks);
        for target in targets {
            let is_full_sized = self.checks.iter().all(|check| version(&check.target) != version(&target));
            // A new address does not mend a path.
            let known = former.iter().position(|check| is_alike(&check.target, &target));
            self.checks.push(match known.map(|index| former.swap_remove(index)) {
                Some(known) => Check { target, is_full_sized, ..known },
                None => Check { target, is_full_sized, has_worked: false, unanswered: None, is_lost: false },
            });
        }
    }

    /// Whether canaries are being sent.
    pub fn is_active(&self) -> bool {
        self.is_offered && !self.checks.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let failing = self.checks.iter().filter(|check| !check.is_lost).filter_map(|check| check.unanswered.as_ref());
        let due = failing.map(|unanswered| match unanswered.count < LOST_ATTEMPTS {
            true => unanswered.last_sent + INTERVAL,
            false => (unanswered.last_sent + INTERVAL).min(unanswered.first_sent + LOST_AFTER),
        });
        due.chain([self.next_round + MAX_DELAY]).min().filter(|_| self.is_active())
    }

    /// The canaries that are due, each with whether it is full-sized. Those for which `may_send` is false are left out,
    /// and stay as they were: answered or lost.
    pub fn poll(
        &mut self,
        news: Option<&AgentNews<'_>>,
        may_send: impl Fn(&CanaryTarget) -> bool,
        now: Instant,
    ) -> Vec<(CanaryTarget, bool)> {
        let was_just_heard = news.is_some_and(|news| Some(news.heard_at) > self.heard_at);
        self.paused_until.take_if(|until| now >= *until);
        if let Some(news) = news {
            self.heard_at = Some(news.heard_at);
            self.set_offered(news.answers_canaries && self.paused_until.is_none());
        }
        let is_round = now >= self.next_round + if was_just_heard { Duration::ZERO } else { MAX_DELAY };
        if is_round && self.is_offered {
            self.next_round = now + PERIOD;
        }

        let mut due = Vec::new();
        for check in self.checks.iter_mut().filter(|_| self.is_offered) {
            if !may_send(&check.target) {
                check.unanswered.take_if(|_| !check.is_lost);
            } else if check.poll(is_round, now) {
                due.push((check.target.clone(), check.is_full_sized));
            }
        }
        due
    }

    /// `may_lack_an_agent` says that the route may lead to another replica than those that answer probes.
    pub fn finish(&mut self, target: &CanaryTarget, outcome: Outcome, may_lack_an_agent: bool, now: Instant) {
        let agent_is_quiet = self.heard_at.is_none_or(|at| now >= at + QUIET);
        let Some(check) = self.checks.iter_mut().find(|check| check.target == *target) else { return };
        match outcome {
            Outcome::Answered => {
                check.forget();
                check.has_worked = true;
            }
            // The peer's rules outlive its agent, and its kernel answers instead. A local firewall could answer alike,
            // so this never counts as a recovery.
            Outcome::Refused | Outcome::Accepted if agent_is_quiet && !check.is_lost => check.forget(),
            // The way there and back works, and ends at an end that has no twinat rules.
            Outcome::Expired if agent_is_quiet || may_lack_an_agent => {
                self.paused_until = (!agent_is_quiet).then(|| now + PAUSE);
                self.heard_at = self.heard_at.filter(|_| !agent_is_quiet);
                self.set_offered(false);
            }
            _ => check.unanswered.iter_mut().for_each(|unanswered| unanswered.outcome = outcome),
        }
    }

    /// Whether an agent is known to be there, or to have been.
    pub fn knows_an_agent(&self) -> bool {
        self.heard_at.is_some()
    }

    pub fn losses(&self) -> impl Iterator<Item = Loss<'_>> {
        self.checks.iter().filter(|check| check.is_lost).filter_map(|check| {
            let &Unanswered { first_sent: since, outcome, .. } = check.unanswered.as_ref()?;
            Some(Loss { target: &check.target, outcome, since, has_worked: check.has_worked })
        })
    }

    /// The targets that have answered, and are not lost.
    pub fn working(&self) -> impl Iterator<Item = &CanaryTarget> {
        self.checks.iter().filter(|check| check.has_worked && !check.is_lost).map(|check| &check.target)
    }

    pub fn news(&self) -> CanaryNews {
        let is_missed = |check: &Check| check.unanswered.as_ref().is_some_and(|unanswered| unanswered.count > 1);
        if self.losses().next().is_some() {
            CanaryNews::Lost
        } else if self.checks.iter().any(is_missed) {
            CanaryNews::Missed
        } else {
            CanaryNews::None
        }
    }

    fn set_offered(&mut self, is_offered: bool) {
        self.is_offered = is_offered;
        for check in self.checks.iter_mut().filter(|_| !is_offered) {
            check.forget();
            check.has_worked = false;
        }
    }
}

impl Check {
    /// Whether to send a canary now. One that is overdue is followed by another, until the target counts as lost.
    fn poll(&mut self, is_round: bool, now: Instant) -> bool {
        let Some(unanswered) = &mut self.unanswered else {
            let first = Unanswered { first_sent: now, last_sent: now, count: 1, outcome: Outcome::Silent };
            self.unanswered = is_round.then_some(first);
            return is_round;
        };
        self.is_lost |= unanswered.count >= LOST_ATTEMPTS && now >= unanswered.first_sent + LOST_AFTER;
        let is_due = if self.is_lost { is_round } else { now >= unanswered.last_sent + INTERVAL };
        if is_due {
            unanswered.last_sent = now;
            unanswered.count = unanswered.count.saturating_add(1);
        }
        is_due
    }

    fn forget(&mut self) {
        self.unanswered = None;
        self.is_lost = false;
    }
}

#[cfg(test)]
mod tests;
