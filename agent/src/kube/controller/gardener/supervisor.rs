//! Looks after one shoot's VPN pods: gets twinat into them or out of them, and reports their health.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context as _;
use futures_util::future::join_all;
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use nat_core::Side;
use serde_json::json;
use tracing::{info, warn};

use super::context::Context;
use super::extension::{Extension, Fallback, HEALTH_CONDITION, Report};
use super::health::{self, PeerSummary, Reading};
use super::resources;
use super::rollout::{Member, Rollout, Step};
use super::shoot::ShootState;
use super::workloads::Workloads;
use crate::input::BadInput;
use crate::kube::events::Notice;
use crate::kube::inject::Injection;
use crate::kube::pod::Pod;

/// So many messages are remembered as said.
const MAX_ANNOUNCED: usize = 64;
/// The pause between two rounds while pods are being replaced.
const BUSY_INTERVAL: Duration = Duration::from_secs(2);
/// The objects are applied again after this long, in case someone has changed them.
const RESYNC_INTERVAL: Duration = Duration::from_secs(600);
/// twinat is tried again at the first operation that comes this long after a fallback.
const FALLBACK_TIME: Duration = Duration::from_secs(20 * 3600);

#[derive(Default)]
pub struct Supervisor {
    /// When the objects were last applied, from what, and how the shoot was then.
    applied: Option<(Instant, Inputs, ShootState)>,
    has_just_reconciled: bool,
    seed_rollout: Rollout,
    shoot_rollout: Rollout,
    silent_since: Option<Instant>,
    /// What has been said of single pods, so that it is said once.
    announced: BTreeSet<String>,
    /// Why the shoot's pods cannot be read, as it was last logged.
    shoot_error: Option<String>,
}

/// What the objects depend on, apart from what only an operation changes.
#[derive(PartialEq)]
struct Inputs {
    bundle: ByteString,
    ends_with_twinat: [bool; 2],
}

/// One end after a round.
struct End {
    members: Vec<Member>,
    step: Step,
}

impl Supervisor {
    /// The work of an operation. The pods follow in the next rounds.
    pub async fn reconcile(
        &mut self,
        context: &Context,
        extension: &Extension,
        shoot: ShootState,
    ) -> anyhow::Result<()> {
        self.apply(context, extension, shoot).await?;
        (self.has_just_reconciled, self.seed_rollout.may_upgrade, self.shoot_rollout.may_upgrade) = (true, true, true);
        Ok(())
    }

    /// Returns how long to wait before the next round.
    pub async fn round(&mut self, context: &Context, extension: &mut Extension) -> anyhow::Result<Duration> {
        let settings = &context.settings;
        let shoot = self.resync(context, extension).await?;
        let mut report = extension.report();
        let may_retry = std::mem::take(&mut self.has_just_reconciled);
        for side in [Side::Seed, Side::Shoot] {
            let is_over = |fallback: &Fallback| {
                may_retry && SystemTime::from(fallback.since.0).elapsed().is_ok_and(|age| age >= FALLBACK_TIME)
            };
            *report.fallback(side) = extension.fallback(side, settings).filter(|fallback| !is_over(fallback));
        }
        if !shoot.is_awake() {
            (self.seed_rollout, self.shoot_rollout, report.peer) = Default::default();
            let reason = if shoot.is_deleted { "ShootDeleted" } else { "Hibernated" };
            publish(context, extension, report, Notice::normal(reason, "the shoot's VPN is not watched")).await?;
            return Ok(settings.health_interval);
        }

        let seed_end = self.tend(context, extension, Side::Seed).await?;
        let shoot_end = self.tend_the_shoot(context, extension).await;
        for (side, end) in [(Side::Seed, Some(&seed_end)), (Side::Shoot, shoot_end.as_ref())] {
            if let Some(End { step: Step::FallBack(cause), .. }) = end {
                let notice = Notice::warning("FellBack", format!("the {side} end goes on without twinat: {cause}"));
                let attempt = extension.attempt(side, settings);
                *report.fallback(side) =
                    Some(Fallback { since: Time(Timestamp::now()), cause: notice.message.clone(), attempt });
                report.last_fault = Some(notice.message.clone());
                announce(context, extension, notice).await;
            }
        }
        let readings = join_all(seed_end.running_agents().map(health::ask)).await;
        let expects_a_peer = shoot_end.as_ref().is_some_and(|end| end.running_agents().next().is_some());
        // While the seed end runs, the shoot's API server should too.
        let needs_access = !readings.is_empty() && extension.injection(Side::Shoot, settings).is_some();
        let no_access =
            self.shoot_error.as_ref().filter(|_| needs_access).map(|cause| Notice::warning("ShootUnreachable", cause));
        let silence = health::silence(&readings, expects_a_peer).or(no_access);
        let health = self.assess(&readings, silence, &mut report, settings.fallback_after);
        // Gardener takes a VPN down before it tells the extension of a hibernation or a deletion.
        let is_a_new_fault = health.is_warning && extension.health().is_none_or(|present| present["status"] != "False");
        if is_a_new_fault && !ShootState::read(&context.seed, extension.namespace()).await?.is_awake() {
            self.applied = None;
            return Ok(Duration::ZERO);
        }
        publish(context, extension, report, health).await?;

        let is_busy = [Some(&seed_end), shoot_end.as_ref()].into_iter().flatten().any(|end| end.step != Step::Settled);
        Ok(if is_busy { BUSY_INTERVAL.min(settings.health_interval) } else { settings.health_interval })
    }

    /// Takes the next step towards pods without twinat, and returns whether all are so.
    pub async fn remove_from_pods(&mut self, context: &Context, extension: &Extension) -> bool {
        let seed_end = self.tend(context, extension, Side::Seed).await.inspect_err(|cause| warn!("{cause:#}")).ok();
        let shoot_end = self.tend_the_shoot(context, extension).await;
        [seed_end, shoot_end].iter().all(|end| end.as_ref().is_some_and(|end| end.step == Step::Settled))
    }

    /// Applies the objects if that is due, and returns the shoot's state as it was then.
    async fn resync(&mut self, context: &Context, extension: &Extension) -> anyhow::Result<ShootState> {
        let inputs = Inputs::now(context, extension)?;
        if let Some((at, applied, shoot)) = &self.applied
            && at.elapsed() < RESYNC_INTERVAL
            && *applied == inputs
        {
            return Ok(*shoot);
        }
        let shoot = ShootState::read(&context.seed, extension.namespace()).await?;
        self.apply(context, extension, shoot).await?;
        Ok(shoot)
    }

    async fn apply(&mut self, context: &Context, extension: &Extension, shoot: ShootState) -> anyhow::Result<()> {
        let inputs = Inputs::now(context, extension)?;
        if !shoot.is_deleted {
            resources::apply(context, extension).await?;
        }
        self.applied = Some((Instant::now(), inputs, shoot));
        self.seed_rollout.forget_strength();
        self.shoot_rollout.forget_strength();
        Ok(())
    }

    /// `None` while the shoot's API server cannot be used, which is normal until the shoot has come up.
    async fn tend_the_shoot(&mut self, context: &Context, extension: &Extension) -> Option<End> {
        let result = self.tend(context, extension, Side::Shoot).await;
        let error = result.as_ref().err().map(|cause| format!("{cause:#}"));
        if let Some(cause) = error.as_ref().filter(|_| error != self.shoot_error) {
            info!("the shoot end has to wait: {cause}");
        }
        self.shoot_error = error;
        result.ok()
    }

    /// Reads one end's pods, and replaces one if that is due.
    async fn tend(&mut self, context: &Context, extension: &Extension, side: Side) -> anyhow::Result<End> {
        let workloads = Workloads::of(side, &context.seed, extension.namespace()).await?;
        let options = extension.injection(side, &context.settings);
        let mut members = Vec::new();
        for pod in workloads.pods().await.with_context(|| format!("cannot list the {side} end's pods"))? {
            let injection = options.as_ref().map_or(Ok(None), |options| Injection::for_pod(&pod, options));
            if let Err(BadInput(faults)) = &injection {
                let message = format!("the pod {} runs without twinat: {}", pod.name_any(), faults.join("; "));
                self.announce_once(context, extension, Notice::warning("NotInjected", message)).await;
            }
            members.push(Member { wanted: injection.ok().flatten().map(|injection| injection.digest()), pod });
        }

        let rollout = if side == Side::Seed { &mut self.seed_rollout } else { &mut self.shoot_rollout };
        if options.is_none() {
            rollout.note_shortage(None, &members, Instant::now());
        } else if rollout.may_be_short(&members) {
            let shortage =
                workloads.shortage().await.with_context(|| format!("cannot list the {side} end's workloads"))?;
            rollout.note_shortage(shortage, &members, Instant::now());
        }
        let step = rollout.next(&members, context.settings.fallback_after, Instant::now());
        let Step::Replace(position) = step else { return Ok(End { members, step }) };

        let shoot = ShootState::read(&context.seed, extension.namespace()).await?;
        let Member { pod, wanted } = &members[position];
        let (name, with) = (pod.name_any(), if wanted.is_some() { "with" } else { "without" });
        let is_the_last_way_in = side == Side::Shoot && pod.is_ready() && members.len() == 1;
        let notice = if !shoot.is_awake() || shoot.has_problematic_webhooks && is_the_last_way_in {
            let cause = if shoot.is_awake() {
                "a webhook in the shoot could block its successor while the VPN is down"
            } else {
                "the shoot is shutting down"
            };
            self.announce_once(
                context,
                extension,
                Notice::warning("PodNotReplaced", format!("the pod {name} stays: {cause}")),
            )
            .await;
            return Ok(End { members, step: Step::Settled });
        } else if let Err(cause) = workloads.evict(pod).await {
            Notice::warning("PodNotReplaced", format!("the pod {name} cannot be evicted yet: {cause}"))
        } else {
            rollout.note_eviction(&members, position, Instant::now());
            Notice::normal("PodReplaced", format!("the pod {name} is replaced by one {with} twinat"))
        };
        self.announce_once(context, extension, notice).await;
        Ok(End { members, step })
    }

    /// Fills in the report. A silence counts as a fault once it has outlasted `patience`.
    fn assess(
        &mut self,
        readings: &[Reading],
        silence: Option<Notice>,
        report: &mut Report,
        patience: Duration,
    ) -> Notice {
        let statuses = || readings.iter().filter_map(|reading| reading.status.as_ref().ok());
        report.version = statuses().next().map(|status| status.version.clone());
        report.plan_id = statuses().next().map(|status| status.plan.id.clone());
        report.peer = statuses().map(PeerSummary::of).max();

        self.silent_since = silence.as_ref().map(|_| self.silent_since.unwrap_or_else(Instant::now));
        let lasting_silence = silence.filter(|_| self.silent_since.is_some_and(|since| since.elapsed() >= patience));
        if let Some(fault) = health::reported_fault(readings).or(lasting_silence) {
            report.last_fault = Some(fault.message.clone());
            return fault;
        }
        match (report.seed_fallback.as_ref().or(report.shoot_fallback.as_ref()), report.peer) {
            (Some(fallback), _) => Notice::normal("FellBack", &fallback.cause),
            (None, Some(PeerSummary::Agree)) => {
                Notice::normal("EndsAgree", "both ends have twinat, agree, and reach each other")
            }
            (None, Some(_)) => {
                Notice::normal("SeedEndOnly", "the seed end has twinat, and hears none at the shoot end")
            }
            (None, None) => Notice::normal("NoAgent", "no pod at the seed end runs twinat"),
        }
    }

    async fn announce_once(&mut self, context: &Context, extension: &Extension, notice: Notice) {
        // Pods come and go, so the set is emptied now and then.
        if self.announced.len() >= MAX_ANNOUNCED {
            self.announced.clear();
        }
        if self.announced.insert(notice.message.clone()) {
            announce(context, extension, notice).await;
        }
    }
}

impl Inputs {
    fn now(context: &Context, extension: &Extension) -> anyhow::Result<Self> {
        let ends_with_twinat =
            [Side::Seed, Side::Shoot].map(|side| extension.injection(side, &context.settings).is_some());
        Ok(Inputs { bundle: context.bundle()?, ends_with_twinat })
    }
}

impl End {
    /// The pods that have twinat and are meant to.
    fn running_agents(&self) -> impl Iterator<Item = &Pod> {
        let injected =
            self.members.iter().filter(|member| member.wanted.is_some() && member.pod.injection_digest().is_some());
        injected.map(|member| &member.pod).filter(|pod| pod.is_running())
    }
}

/// Writes the report and the condition if either has changed, and an Event for a new fault or its end.
async fn publish(context: &Context, extension: &mut Extension, report: Report, health: Notice) -> anyhow::Result<()> {
    let present = extension.health().cloned().unwrap_or_default();
    let condition = health::condition(HEALTH_CONDITION, &health, extension.health());
    if condition == present && report == extension.report() {
        return Ok(());
    }
    let others = extension.status.conditions.iter().filter(|other| other["type"] != HEALTH_CONDITION);
    let status = json!({"providerStatus": report, "conditions": others.chain([&condition]).collect::<Vec<_>>()});
    let written = context.seed.merge(&extension.object().status(), &json!({"status": status})).await;
    *extension = serde_json::from_value(written.context("cannot write the Extension's status")?)?;
    if (health.is_warning || present["status"] == "False") && present["reason"] != health.reason {
        announce(context, extension, health).await;
    }
    Ok(())
}

async fn announce(context: &Context, extension: &Extension, notice: Notice) {
    if notice.is_warning {
        warn!("{}", notice.message)
    } else {
        info!("{}", notice.message)
    }
    context.events.publish(extension, notice).await;
}
