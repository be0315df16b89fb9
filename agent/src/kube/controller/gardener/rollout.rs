//! Decides which pod of one end to replace next, and when to give twinat up there. The pods and the time are passed in.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kube::ResourceExt;

use crate::kube::pod::{Pod, PodUid};

/// If a replacement comes out wrong again, the webhook is not reached. The pause before the next then grows fourfold, so
/// that the VPN is not restarted over and over.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// A VPN pod that is not on its way out.
pub struct Member {
    pub pod: Pod,
    /// The digest of the injection that it should have.
    pub wanted: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Every pod is as it should be.
    Settled,
    Wait,
    /// Evict the member at this position.
    Replace(usize),
    /// twinat keeps this end's VPN down, for this reason.
    FallBack(String),
}

#[derive(Default)]
pub struct Rollout {
    /// Whether a pod with an older injection is replaced too. That waits for an operation, so that an upgrade reaches each
    /// shoot in its own maintenance window.
    pub may_upgrade: bool,
    troubled_since: BTreeMap<PodUid, Instant>,
    /// Since when a workload has lacked pods that are to have twinat, and what it says.
    shortage: Option<(Instant, String)>,
    /// The number of pods when none was last missing.
    full_strength: Option<usize>,
    last_eviction: Option<Eviction>,
    fruitless_evictions: u32,
}

struct Eviction {
    at: Instant,
    /// How many pods there were before it, and how many of them were wrong.
    pods: usize,
    wrong: usize,
    /// Whether the replacement is to have twinat.
    injects: bool,
}

impl Rollout {
    /// Whether the workloads must be read to tell if pods are missing. Most of the time the number of pods is enough.
    pub fn may_be_short(&self, members: &[Member]) -> bool {
        members.is_empty() || self.full_strength != Some(members.len())
    }

    /// Takes what the workloads say.
    pub fn note_shortage(&mut self, cause: Option<String>, members: &[Member], now: Instant) {
        let since = self.shortage.as_ref().map_or(now, |&(since, _)| since);
        self.full_strength = cause.is_none().then_some(members.len());
        self.shortage = cause.map(|cause| (since, cause));
    }

    /// Makes the next round read the workloads.
    pub fn forget_strength(&mut self) {
        self.full_strength = None;
    }

    /// `patience` is how long twinat may hold a pod up.
    pub fn next(&mut self, members: &[Member], patience: Duration, now: Instant) -> Step {
        let troubled = members.iter().filter(|member| member.wanted.is_some() && !self.is_wrong(member));
        let troubled: Vec<_> =
            troubled.filter_map(|Member { pod, .. }| Some((pod, pod.injection_trouble()?))).collect();
        let since = |pod: &Pod| self.troubled_since.get(&pod.uid()).copied().unwrap_or(now);
        self.troubled_since = troubled.iter().map(|&(pod, _)| (pod.uid(), since(pod))).collect();
        if let Some((pod, trouble)) = troubled.iter().find(|(pod, _)| now >= self.troubled_since[&pod.uid()] + patience)
        {
            return Step::FallBack(format!("in the pod {}, {trouble}", pod.name_any()));
        }

        if let Some((since, cause)) = &self.shortage {
            return if now < *since + patience { Step::Wait } else { Step::FallBack(cause.clone()) };
        }
        if self.last_eviction.as_ref().is_some_and(|last| members.len() < last.pods && now < last.at + patience) {
            return Step::Wait;
        }
        let wrong = members.iter().enumerate().filter(|(_, member)| self.is_wrong(member));
        // Replacing a pod that serves nobody costs nothing.
        let Some((position, member)) = wrong.min_by_key(|(_, member)| member.pod.is_ready()) else {
            (self.last_eviction, self.fruitless_evictions, self.may_upgrade) = (None, 0, false);
            return if troubled.is_empty() { Step::Settled } else { Step::Wait };
        };
        let pause = FIRST_PAUSE.saturating_mul(4u32.saturating_pow(self.fruitless_evictions)).min(MAX_PAUSE);
        let is_too_soon = self
            .last_eviction
            .as_ref()
            .is_some_and(|last| self.was_fruitless(last, members, member) && now < last.at + pause);
        let would_disrupt = member.pod.is_ready() && !members.iter().all(|other| other.pod.is_ready());
        if is_too_soon || would_disrupt { Step::Wait } else { Step::Replace(position) }
    }

    /// Call it once the eviction that `next` asked for has been accepted.
    pub fn note_eviction(&mut self, members: &[Member], position: usize, now: Instant) {
        let was_fruitless =
            self.last_eviction.as_ref().is_some_and(|last| self.was_fruitless(last, members, &members[position]));
        self.fruitless_evictions = if was_fruitless { self.fruitless_evictions + 1 } else { 0 };
        let injects = members[position].wanted.is_some();
        self.last_eviction = Some(Eviction { at: now, pods: members.len(), wrong: self.count_wrong(members), injects });
    }

    fn was_fruitless(&self, last: &Eviction, members: &[Member], next: &Member) -> bool {
        self.count_wrong(members) >= last.wrong && last.injects == next.wanted.is_some()
    }

    fn count_wrong(&self, members: &[Member]) -> usize {
        members.iter().filter(|member| self.is_wrong(member)).count()
    }

    fn is_wrong(&self, Member { pod, wanted }: &Member) -> bool {
        let differs = match (pod.injection_digest(), wanted) {
            (Some(present), Some(wanted)) => {
                present != wanted && (self.may_upgrade || pod.injection_trouble().is_some())
            }
            (present, wanted) => present.is_some() != wanted.is_some(),
        };
        differs && pod.has_controller()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(90);

    /// `state` is "ready", "starting", or why twinat's init container waits.
    fn member(uid: &str, digest: Option<&str>, state: &str) -> Member {
        let mut pod = json!({
            "metadata": {"name": uid, "uid": uid, "ownerReferences": [{"apiVersion": "", "kind": "", "name": "", "uid": "", "controller": true}]},
            "status": {"conditions": [{"type": "Ready", "status": if state == "ready" { "True" } else { "False" }}]},
        });
        if let Some(digest) = digest {
            pod["metadata"]["annotations"] = json!({"twinat/injected": digest});
            pod["spec"] = json!({"initContainers": [{"name": "twinat"}]});
            let reason = if state == "starting" { "PodInitializing" } else { state };
            pod["status"]["initContainerStatuses"] =
                json!([{"name": "twinat-init", "ready": state == "ready", "state": {"waiting": {"reason": reason}}}]);
        }
        Member { pod: serde_json::from_value(pod).unwrap(), wanted: Some("new".into()) }
    }

    /// Plays the steps, each at its second, and evicts when told to.
    fn play(rollout: &mut Rollout, steps: Vec<(u64, Vec<Member>)>) -> Vec<Step> {
        let start = Instant::now();
        let play = |(second, members): (u64, Vec<Member>)| {
            let now = start + Duration::from_secs(second);
            let step = rollout.next(&members, PATIENCE, now);
            if let Step::Replace(position) = step {
                rollout.note_eviction(&members, position, now);
            }
            step
        };
        steps.into_iter().map(play).collect()
    }

    #[test]
    fn replicas_are_replaced_one_at_a_time() {
        let (plain, new) = (|uid| member(uid, None, "ready"), |uid, state| member(uid, Some("new"), state));
        let steps = play(
            &mut Rollout::default(),
            vec![
                (0, vec![plain("a"), plain("b")]),
                (1, vec![plain("b")]),
                (2, vec![plain("b"), new("c", "starting")]),
                (3, vec![plain("b"), new("c", "ready")]),
                (4, vec![new("c", "ready"), new("d", "ready")]),
            ],
        );
        assert_eq!(steps, [Step::Replace(0), Step::Wait, Step::Wait, Step::Replace(0), Step::Settled]);
    }

    #[test]
    fn a_webhook_that_is_never_reached_costs_a_handful_of_restarts_in_a_day() {
        let day = (0..8640).map(|tick| (tick * 10, vec![member("a", None, "ready")])).collect();
        assert_eq!(play(&mut Rollout::default(), day).iter().filter(|step| **step != Step::Wait).count(), 8);
    }

    #[test]
    fn an_upgrade_waits_for_an_operation() {
        let old = || vec![(0, vec![member("a", Some("old"), "ready")])];
        assert_eq!(play(&mut Rollout::default(), old()), [Step::Settled]);
        assert_eq!(play(&mut Rollout { may_upgrade: true, ..Rollout::default() }, old()), [Step::Replace(0)]);
    }

    #[test]
    fn it_falls_back_when_twinat_holds_a_pod_up_or_no_pod_comes() {
        let stuck = |state| [0, 89, 90].map(|second| (second, vec![member("a", Some("new"), state)])).into();
        assert!(matches!(
            &play(&mut Rollout::default(), stuck("ErrImagePull"))[..],
            [Step::Wait, Step::Wait, Step::FallBack(_)]
        ));
        assert_eq!(play(&mut Rollout::default(), stuck("starting"))[2], Step::Settled);

        let (mut rollout, start, survivor) = (Rollout::default(), Instant::now(), [member("b", None, "ready")]);
        let steps = [0, 89, 90].map(|second| {
            let now = start + Duration::from_secs(second);
            assert!(rollout.may_be_short(&survivor));
            rollout.note_shortage(Some("refused".into()), &survivor, now);
            rollout.next(&survivor, PATIENCE, now)
        });
        assert_eq!(steps, [Step::Wait, Step::Wait, Step::FallBack("refused".into())]);
    }
}
