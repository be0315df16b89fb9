//! Decides when a pod gets its rules and when it loses them. A pure state machine: the caller supplies the time.
//!
//! The pod's condition is the only state that survives a restart of the agent. Any pod that has the condition may
//! have rules.

use std::time::{Duration, Instant, SystemTime};

use super::api::Reason;
use crate::kube::pod::PodCondition;

/// What the labels of a pod and of its namespace ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelState {
    Selected,
    Unselected,
    /// It has the label `twinat/enabled=false`.
    Disabled,
}

/// What to do about a pod now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifecycleAction {
    Program,
    /// The pod is in its grace period: leave its rules as they are.
    Hold {
        since: SystemTime,
        until: Instant,
    },
    /// Set the reason `Removing`, and change nothing else. The rules go only when the watch shows that condition,
    /// which proves that the labels are current. So an agent that is cut off from the API server removes nothing.
    AnnounceRemoval,
    Remove,
    Ignore,
}

/// The time on both clocks. Deadlines use the monotonic one, but a condition can store only the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    pub monotonic: Instant,
    pub wall: SystemTime,
}

pub struct Lifecycle {
    grace: Duration,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    /// It has not been selected, and has no condition that would suggest rules.
    Unmanaged,
    Active,
    InGracePeriod {
        since: SystemTime,
        until: Instant,
    },
    /// Its rules must be removed now.
    RemovalDue,
    /// Its rules have been removed.
    Removed,
}

impl ClockReading {
    pub fn read() -> Self {
        ClockReading { monotonic: Instant::now(), wall: SystemTime::now() }
    }
}

impl Lifecycle {
    /// Carries on from the condition that an earlier agent left.
    pub fn resume(grace: Duration, condition: Option<&PodCondition>, now: ClockReading) -> Self {
        let phase = match condition {
            None => Phase::Unmanaged,
            Some(condition) if condition.has_reason(Reason::Removing) => Phase::RemovalDue,
            Some(condition) => {
                match condition.last_probe_time.as_ref().filter(|_| condition.has_reason(Reason::GracePeriod)) {
                    Some(time) => {
                        let since = SystemTime::from(time.0);
                        let passed = now.wall.duration_since(since).unwrap_or_default();
                        Phase::InGracePeriod { since, until: now.monotonic + grace.saturating_sub(passed) }
                    }
                    None => Phase::Active,
                }
            }
        };
        Lifecycle { grace, phase }
    }

    /// Advances the state, and says what to do.
    pub fn next_action(
        &mut self,
        labels: LabelState,
        condition: Option<&PodCondition>,
        now: ClockReading,
    ) -> LifecycleAction {
        let announced = condition.is_some_and(|condition| condition.has_reason(Reason::Removing));
        self.phase = match (labels, self.phase) {
            (LabelState::Selected, _) => Phase::Active,
            (_, Phase::Removed) => Phase::Removed,
            (LabelState::Disabled, _) => Phase::RemovalDue,
            (_, Phase::Active) => {
                let since = next_second(now.wall);
                let until = now.monotonic + since.duration_since(now.wall).unwrap_or_default() + self.grace;
                Phase::InGracePeriod { since, until }
            }
            (_, Phase::InGracePeriod { until, .. }) if announced && now.monotonic >= until => Phase::RemovalDue,
            (_, phase) => phase,
        };
        match self.phase {
            Phase::Unmanaged | Phase::Removed => LifecycleAction::Ignore,
            Phase::Active => LifecycleAction::Program,
            Phase::InGracePeriod { since, until } if now.monotonic < until => LifecycleAction::Hold { since, until },
            Phase::InGracePeriod { .. } => LifecycleAction::AnnounceRemoval,
            Phase::RemovalDue => LifecycleAction::Remove,
        }
    }

    pub fn mark_removed(&mut self) {
        self.phase = Phase::Removed;
    }
}

/// Rounds up. A condition stores whole seconds, and rounding down would let a restart shorten the grace period.
fn next_second(time: SystemTime) -> SystemTime {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds + 1)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::LabelState::*;
    use super::*;

    const GRACE: Duration = Duration::from_secs(120);

    fn clock() -> impl Fn(u64) -> ClockReading {
        let monotonic = Instant::now();
        move |seconds| {
            let passed = Duration::from_secs(seconds);
            ClockReading { monotonic: monotonic + passed, wall: SystemTime::UNIX_EPOCH + passed }
        }
    }

    fn condition(reason: Reason, since: Option<u64>) -> PodCondition {
        let mut condition = PodCondition::new(true, reason, String::new());
        condition.last_probe_time = since.map(|seconds| Time(clock()(seconds).wall.try_into().unwrap()));
        condition
    }

    #[test]
    fn rules_go_after_the_grace_period_and_only_with_the_api_servers_word() {
        let (at, removing) = (clock(), condition(Reason::Removing, None));
        let mut lifecycle = Lifecycle::resume(GRACE, None, at(0));
        assert_eq!(lifecycle.next_action(Unselected, None, at(0)), LifecycleAction::Ignore);
        assert_eq!(lifecycle.next_action(Selected, None, at(1)), LifecycleAction::Program);
        let hold = LifecycleAction::Hold { since: at(11).wall, until: at(131).monotonic };
        assert_eq!(lifecycle.next_action(Unselected, None, at(10)), hold);
        assert_eq!(lifecycle.next_action(Unselected, Some(&removing), at(129)), hold);
        assert_eq!(lifecycle.next_action(Unselected, None, at(9999)), LifecycleAction::AnnounceRemoval);
        assert_eq!(lifecycle.next_action(Unselected, Some(&removing), at(9999)), LifecycleAction::Remove);
        lifecycle.mark_removed();
        assert_eq!(lifecycle.next_action(Unselected, Some(&removing), at(9999)), LifecycleAction::Ignore);
    }

    #[test]
    fn matching_again_cancels_the_removal_and_the_next_period_is_whole() {
        let (at, leaving) = (clock(), condition(Reason::GracePeriod, Some(0)));
        let mut lifecycle = Lifecycle::resume(GRACE, Some(&leaving), at(500));
        assert_eq!(lifecycle.next_action(Selected, Some(&leaving), at(500)), LifecycleAction::Program);
        let hold = LifecycleAction::Hold { since: at(502).wall, until: at(622).monotonic };
        assert_eq!(lifecycle.next_action(Unselected, Some(&leaving), at(501)), hold);
    }

    #[test]
    fn a_restart_carries_on_with_the_period_whatever_the_wall_clock_did() {
        let at = clock();
        for (since, until) in [(100, 220), (9000, 270)] {
            let leaving = condition(Reason::GracePeriod, Some(since));
            let next_action =
                Lifecycle::resume(GRACE, Some(&leaving), at(150)).next_action(Unselected, Some(&leaving), at(150));
            assert_eq!(next_action, LifecycleAction::Hold { since: at(since).wall, until: at(until).monotonic });
        }
    }

    #[test]
    fn disabling_removes_at_once_and_once() {
        let at = clock();
        let mut lifecycle = Lifecycle::resume(GRACE, None, at(0));
        for _ in 0..2 {
            assert_eq!(lifecycle.next_action(Disabled, None, at(0)), LifecycleAction::Remove);
            lifecycle.mark_removed();
            assert_eq!(lifecycle.next_action(Disabled, None, at(0)), LifecycleAction::Ignore);
            assert_eq!(lifecycle.next_action(Selected, None, at(0)), LifecycleAction::Program);
        }
    }
}
