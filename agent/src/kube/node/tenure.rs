//! How long a pod keeps its rules. A pure state machine: the caller supplies the time.
//!
//! The pod's condition is the only memory that outlives the agent. A pod that has one may have rules.

use std::time::{Duration, Instant, SystemTime};

use super::api::Reason;
use super::pod::Condition;

/// What the labels say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Selected,
    Unselected,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Program,
    /// Change nothing.
    Hold {
        since: SystemTime,
        until: Instant,
    },
    /// Set the reason `Removing`, and change nothing else. When the watch brings that back, the labels are known to
    /// be current, so an agent that is cut off from the API server removes nothing.
    Announce,
    Remove,
    Ignore,
}

/// Deadlines are monotonic, and what is stored in a condition cannot be.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub steady: Instant,
    pub wall: SystemTime,
}

pub struct Tenure {
    grace: Duration,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    /// Nothing says that it has rules.
    Unknown,
    Held,
    Leaving {
        since: SystemTime,
        until: Instant,
    },
    Due,
    Clean,
}

impl Now {
    pub fn read() -> Self {
        Now { steady: Instant::now(), wall: SystemTime::now() }
    }
}

impl Tenure {
    /// Carries on from the condition that an earlier agent left.
    pub fn resume(grace: Duration, condition: Option<&Condition>, now: Now) -> Self {
        let state = match condition {
            None => State::Unknown,
            Some(condition) if condition.is(Reason::Removing) => State::Due,
            Some(condition) => match condition.last_probe_time.as_ref().filter(|_| condition.is(Reason::GracePeriod)) {
                Some(time) => {
                    let since = SystemTime::from(time.0);
                    let passed = now.wall.duration_since(since).unwrap_or_default();
                    State::Leaving { since, until: now.steady + grace.saturating_sub(passed) }
                }
                None => State::Held,
            },
        };
        Tenure { grace, state }
    }

    pub fn order(&mut self, standing: Standing, condition: Option<&Condition>, now: Now) -> Order {
        let announced = condition.is_some_and(|condition| condition.is(Reason::Removing));
        self.state = match (standing, self.state) {
            (Standing::Selected, _) => State::Held,
            (_, State::Clean) => State::Clean,
            (Standing::Disabled, _) => State::Due,
            (_, State::Held) => {
                let since = next_second(now.wall);
                let until = now.steady + since.duration_since(now.wall).unwrap_or_default() + self.grace;
                State::Leaving { since, until }
            }
            (_, State::Leaving { until, .. }) if announced && now.steady >= until => State::Due,
            (_, state) => state,
        };
        match self.state {
            State::Unknown | State::Clean => Order::Ignore,
            State::Held => Order::Program,
            State::Leaving { since, until } if now.steady < until => Order::Hold { since, until },
            State::Leaving { .. } => Order::Announce,
            State::Due => Order::Remove,
        }
    }

    pub fn removed(&mut self) {
        self.state = State::Clean;
    }
}

/// A condition holds whole seconds, and a restart must not shorten the grace period.
fn next_second(time: SystemTime) -> SystemTime {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds + 1)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::Standing::*;
    use super::*;

    const GRACE: Duration = Duration::from_secs(120);

    fn clock() -> impl Fn(u64) -> Now {
        let steady = Instant::now();
        move |seconds| {
            let passed = Duration::from_secs(seconds);
            Now { steady: steady + passed, wall: SystemTime::UNIX_EPOCH + passed }
        }
    }

    fn condition(reason: Reason, since: Option<u64>) -> Condition {
        let mut condition = Condition::new(true, reason, String::new());
        condition.last_probe_time = since.map(|seconds| Time(clock()(seconds).wall.try_into().unwrap()));
        condition
    }

    #[test]
    fn rules_go_after_the_grace_period_and_only_with_the_api_servers_word() {
        let (at, removing) = (clock(), condition(Reason::Removing, None));
        let mut tenure = Tenure::resume(GRACE, None, at(0));
        assert_eq!(tenure.order(Unselected, None, at(0)), Order::Ignore);
        assert_eq!(tenure.order(Selected, None, at(1)), Order::Program);
        let hold = Order::Hold { since: at(11).wall, until: at(131).steady };
        assert_eq!(tenure.order(Unselected, None, at(10)), hold);
        assert_eq!(tenure.order(Unselected, Some(&removing), at(129)), hold);
        assert_eq!(tenure.order(Unselected, None, at(9999)), Order::Announce);
        assert_eq!(tenure.order(Unselected, Some(&removing), at(9999)), Order::Remove);
        tenure.removed();
        assert_eq!(tenure.order(Unselected, Some(&removing), at(9999)), Order::Ignore);
    }

    #[test]
    fn matching_again_cancels_the_removal_and_the_next_period_is_whole() {
        let (at, leaving) = (clock(), condition(Reason::GracePeriod, Some(0)));
        let mut tenure = Tenure::resume(GRACE, Some(&leaving), at(500));
        assert_eq!(tenure.order(Selected, Some(&leaving), at(500)), Order::Program);
        let hold = Order::Hold { since: at(502).wall, until: at(622).steady };
        assert_eq!(tenure.order(Unselected, Some(&leaving), at(501)), hold);
    }

    #[test]
    fn a_restart_carries_on_with_the_period_whatever_the_wall_clock_did() {
        let at = clock();
        for (since, until) in [(100, 220), (9000, 270)] {
            let leaving = condition(Reason::GracePeriod, Some(since));
            let order = Tenure::resume(GRACE, Some(&leaving), at(150)).order(Unselected, Some(&leaving), at(150));
            assert_eq!(order, Order::Hold { since: at(since).wall, until: at(until).steady });
        }
    }

    #[test]
    fn disabling_removes_at_once_and_once() {
        let at = clock();
        let mut tenure = Tenure::resume(GRACE, None, at(0));
        for _ in 0..2 {
            assert_eq!(tenure.order(Disabled, None, at(0)), Order::Remove);
            tenure.removed();
            assert_eq!(tenure.order(Disabled, None, at(0)), Order::Ignore);
            assert_eq!(tenure.order(Selected, None, at(0)), Order::Program);
        }
    }
}
