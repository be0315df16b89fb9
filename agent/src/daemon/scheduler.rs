//! Decides when to compare the kernel with the desired state. A pure state machine: prompts, outcomes and the time
//! go in, and jobs come out.

use std::time::{Duration, Instant};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// The two halves of the state. The rules come first: without them a route would lead real addresses into the tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Rules,
    Routes,
}

/// Why a job runs. Of several reasons, the first in this list is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    Start,
    Reload,
    /// The active path, a learned route or the refused aliases changed.
    Peer,
    Event,
    Retry,
    Resync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub part: Part,
    pub trigger: Trigger,
    /// How many attempts in a row have failed.
    pub failures: u32,
    pub started: Instant,
}

pub struct Scheduler {
    schedules: [Schedule; 2],
    resync_interval: Duration,
}

/// The next job of one part.
#[derive(Clone, Copy)]
struct Schedule {
    due: Instant,
    trigger: Trigger,
    failures: u32,
    /// Events wait for as long as the last job took, so that a storm of them takes at most half of a core.
    events_wait_until: Instant,
}

impl Scheduler {
    pub fn new(resync_interval: Duration, now: Instant) -> Self {
        let schedule = Schedule { due: now, trigger: Trigger::Start, failures: 0, events_wait_until: now };
        Scheduler { schedules: [schedule; 2], resync_interval }
    }

    /// It applies from the next job on.
    pub fn set_resync_interval(&mut self, interval: Duration) {
        self.resync_interval = interval;
    }

    /// Makes a job due now or, for an event, as soon as the pause after the last job is over.
    pub fn prompt(&mut self, part: Part, trigger: Trigger, now: Instant) {
        let schedule = &mut self.schedules[part as usize];
        schedule.due =
            schedule.due.min(if trigger == Trigger::Event { schedule.events_wait_until.max(now) } else { now });
        schedule.trigger = schedule.trigger.min(trigger);
    }

    pub fn deadline(&self) -> Instant {
        self.schedules[0].due.min(self.schedules[1].due)
    }

    /// The part's job, if one is due. The caller runs it, and then calls `finish`.
    pub fn poll(&self, part: Part, now: Instant) -> Option<Job> {
        let Schedule { due, trigger, failures, .. } = self.schedules[part as usize];
        (due <= now).then_some(Job { part, trigger, failures, started: now })
    }

    pub fn finish(&mut self, job: Job, succeeded: bool, now: Instant) {
        let backoff = FIRST_RETRY.saturating_mul(1 << job.failures.min(16)).min(LAST_RETRY).min(self.resync_interval);
        let (pause, trigger, failures) = match succeeded {
            true => (self.resync_interval, Trigger::Resync, 0),
            false => (backoff, Trigger::Retry, job.failures.saturating_add(1)),
        };
        self.schedules[job.part as usize] =
            Schedule { due: now + pause, trigger, failures, events_wait_until: now + (now - job.started) };
    }
}

impl Trigger {
    pub const ALL: [Trigger; 6] = [Self::Start, Self::Reload, Self::Peer, Self::Event, Self::Retry, Self::Resync];

    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Reload => "reload",
            Self::Peer => "peer",
            Self::Event => "event",
            Self::Retry => "retry",
            Self::Resync => "resync",
        }
    }
}

#[cfg(test)]
mod tests;
