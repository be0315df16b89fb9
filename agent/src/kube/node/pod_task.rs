//! Reconciles one pod. Each pod has its own task, and no task waits for another, so one pod cannot hold up the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tracing::{debug, info, warn};

use super::api::{Mode, Reason};
use super::lifecycle::{ClockReading, LabelState, Lifecycle, LifecycleAction};
use super::notifier::publish_events;
use super::pod_agent::{self, PodAgent};
use super::pod_state::{PodReport, PodState, PodUpdate};
use super::publisher::publish_condition;
use super::sandbox::{Sandbox, SandboxError, SandboxResolver};
use crate::daemon::essential;
use crate::input::BadInput;
use crate::intent::Intent;
use crate::kube::backoff::Backoff;
use crate::kube::cluster::Cluster;
use crate::kube::events::Events;
use crate::kube::pod::{Exemption, Pod, settings};
use crate::profile::Config;
use crate::status::FastPathMode;

/// How often a task checks that its pod's process is still there. This needs no API server.
const SANDBOX_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A pod without a process is searched for this often at first, and after `EAGER_SEARCH_TIME` as often as one is checked.
const SEARCH_INTERVAL: Duration = Duration::from_millis(50);
const EAGER_SEARCH_TIME: Duration = Duration::from_secs(60);
/// The pause before a daemon that ended by itself is started again.
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// What all tasks share.
pub struct TaskContext {
    pub cluster: Cluster,
    pub events: Events,
    pub sandboxes: SandboxResolver,
    pub mode: Mode,
    pub grace: Duration,
    /// The name of this installation.
    pub owner: Option<String>,
    pub no_fast_path: bool,
}

impl TaskContext {
    /// The pods' caches are charged to the node agent, so a pod's settings may only ask for less.
    fn restrict(&self, mut config: Config) -> Config {
        const MAX_CACHED_FLOWS: u32 = 1 << 15;
        let fast_path = &mut config.daemon.fast_path;
        fast_path.max_flows = fast_path.max_flows.min(MAX_CACHED_FLOWS);
        if self.no_fast_path {
            fast_path.mode = FastPathMode::Off;
        }
        config
    }
}

struct PodTask<'a> {
    context: &'a TaskContext,
    lifecycle: Lifecycle,
    parsed: Option<ParsedConfig>,
    sandbox: Option<Sandbox>,
    /// Since when the pod has had no process.
    searching_since: Option<Instant>,
    agent: Option<PodAgent>,
    /// The result of the last reconciliation.
    state: Option<PodState>,
    /// When to reconcile again even if nothing has happened.
    requeue_at: Option<Instant>,
    backoff: Backoff,
}

/// A pod's settings, with the annotation that they came from. Their other sources cannot change.
struct ParsedConfig {
    annotation: Option<String>,
    config: Result<Config, BadInput>,
}

/// Runs until `updates` closes, which means that the pod is gone.
pub async fn run(
    context: Arc<TaskContext>,
    mut updates: watch::Receiver<PodUpdate>,
    reports: watch::Sender<Option<PodReport>>,
) {
    let mut task = PodTask {
        context: &context,
        lifecycle: Lifecycle::resume(context.grace, updates.borrow().pod.condition(), ClockReading::read()),
        parsed: None,
        sandbox: None,
        searching_since: None,
        agent: None,
        state: None,
        requeue_at: None,
        backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
    };
    let publishing =
        publish_condition(&context.cluster, context.owner.as_deref(), updates.clone(), reports.subscribe());
    let notifying = publish_events(&context.events, updates.clone(), reports.subscribe());
    let reconciling = async {
        loop {
            let update = updates.borrow_and_update().clone();
            reports.send_replace(Some(task.reconcile(&update).await));
            tokio::select! {
                changed = updates.changed() => if changed.is_err() { break },
                () = task.wait_for_local_event() => {}
            }
        }
    };
    tokio::select! {
        () = reconciling => {}
        never = publishing, if context.mode == Mode::Program => match never {},
        never = notifying, if context.mode == Mode::Program => match never {},
    }
    if task.agent.is_some() {
        info!("released: the pod is gone");
    }
    task.stop_agent().await;
}

impl PodTask<'_> {
    async fn reconcile(&mut self, update: &PodUpdate) -> PodReport {
        self.requeue_at = None;
        let state = self.act(update).await;
        if let Some(state) = &state
            && self.state.as_ref() != Some(state)
        {
            log(state);
        }
        self.state = state.clone();
        if self.requeue_at.is_none() {
            self.backoff.reset();
        }
        PodReport {
            state,
            sandbox: self.sandbox.clone(),
            api_server: settings::api_server(&update.pod),
            config: self.parsed.as_ref().and_then(|parsed| parsed.config.clone().ok()),
            observer: self.agent.as_ref().map(|agent| agent.observer.clone()),
        }
    }

    /// Does what the pod needs now. It returns `None` if twinat does not manage the pod.
    async fn act(&mut self, PodUpdate { pod, labels, .. }: &PodUpdate) -> Option<PodState> {
        if let Some(exemption) = Exemption::of(pod) {
            let reason = if exemption == Exemption::HostNetwork { Reason::HostNetwork } else { Reason::NotNeeded };
            return (*labels == LabelState::Selected).then(|| PodState::new(reason, exemption.describe()));
        }
        if self.context.mode == Mode::DryRun && *labels != LabelState::Selected {
            self.sandbox = None;
            return pod.condition().map(|_| PodState::new(Reason::DryRun, "would remove its rules"));
        }
        match self.lifecycle.next_action(*labels, pod.condition(), ClockReading::read()) {
            LifecycleAction::Program => Some(self.program(pod).await.unwrap_or_else(|state| state)),
            LifecycleAction::Hold { since, until } => {
                self.refresh_sandbox(pod).await;
                self.requeue_at = Some(until);
                let was_true = pod.condition().is_some_and(|condition| condition.is_true());
                let programmed = self.state.as_ref().map_or(was_true, |state| state.programmed);
                let deadline = humantime::format_rfc3339_seconds(since + self.context.grace);
                let message = format!("it is no longer selected, and keeps its rules until {deadline}");
                Some(PodState { programmed, grace_start: Some(since), ..PodState::new(Reason::GracePeriod, message) })
            }
            LifecycleAction::AnnounceRemoval => {
                self.refresh_sandbox(pod).await;
                Some(PodState::new(Reason::Removing, "the grace period is over"))
            }
            LifecycleAction::Remove => self.remove(pod).await.err().map(|cause| PodState::new(Reason::Removing, cause)),
            LifecycleAction::Ignore => None,
        }
    }

    /// Both results are a state to report. `Err` means that the pod's present settings are not in force.
    async fn program(&mut self, pod: &Arc<Pod>) -> Result<PodState, PodState> {
        let config = self.config(pod).await;
        let invalid = |BadInput(faults): &BadInput| PodState::new(Reason::InvalidSettings, faults.join("; "));
        let sandbox = self.locate(pod).await.map_err(|error| match (&config, &error) {
            // Invalid settings are reported first, since they can be corrected before the pod has a process.
            (Err(bad), _) => invalid(bad),
            (Ok(_), SandboxError::NoProcess) => PodState::new(Reason::Pending, error),
            (Ok(_), _) => PodState::new(Reason::Failed, error),
        })?;
        if self.context.mode == Mode::DryRun {
            let what = describe(&config.as_ref().map_err(invalid)?.intent);
            return Ok(PodState::new(Reason::DryRun, format!("would program {what}")));
        }

        // A running daemon cannot change its side, so that takes a new one.
        if let (Some(agent), Ok(config)) = (&self.agent, &config)
            && agent.observer.snapshot().config.intent.local != config.intent.local
        {
            self.stop_agent().await;
        }
        let agent = match &mut self.agent {
            Some(agent) => agent,
            None => {
                let essential = essential::from(&sandbox.resolv_conf, settings::api_server(pod).as_deref());
                match PodAgent::start(sandbox.netns, config.as_ref().map_err(invalid)?.clone(), essential).await {
                    Ok(agent) => self.agent.insert(agent),
                    Err(cause) => {
                        self.schedule_retry();
                        return Err(PodState::new(Reason::Failed, cause));
                    }
                }
            }
        };
        agent.reconfigure(&config).await;
        let snapshot = agent.observer.snapshot();
        let refused = |cause| format!("the former settings stay in force: {cause}");
        match (snapshot.stats.reload_error, &snapshot.faults[..]) {
            (Some(cause), _) if config.is_err() => Err(PodState::new(Reason::InvalidSettings, refused(cause))),
            (Some(cause), _) => Err(PodState::new(Reason::Failed, refused(cause))),
            (None, []) => Ok(PodState::new(Reason::Programmed, describe(&snapshot.config.intent))),
            (None, faults) => Err(PodState::new(Reason::Failed, faults.join("; "))),
        }
    }

    async fn remove(&mut self, pod: &Pod) -> anyhow::Result<()> {
        self.stop_agent().await;
        let removed = match self.locate(pod).await {
            // Without a condition and without a process, there is no sign of any rules.
            Err(SandboxError::NoProcess | SandboxError::OnlyHostNamespace) if pod.condition().is_none() => None,
            sandbox => pod_agent::remove_rules(sandbox?.netns).await.inspect_err(|_| self.schedule_retry())?,
        };
        if removed.is_some_and(|removed| removed.table || removed.routes > 0) {
            info!("removed its rules and routes");
        }
        self.lifecycle.mark_removed();
        self.sandbox = None;
        self.parsed = None;
        self.requeue_at = None;
        Ok(())
    }

    /// A large annotation takes a while, so it is parsed once, and on another thread.
    async fn config(&mut self, pod: &Arc<Pod>) -> Result<Config, BadInput> {
        if let Some(parsed) = &self.parsed
            && parsed.annotation.as_deref() == pod.config_annotation()
        {
            return parsed.config.clone();
        }
        let annotation = pod.config_annotation().map(String::from);
        let pod = pod.clone();
        let parsing = tokio::task::spawn_blocking(move || settings::config(&pod));
        let config = parsing.await.unwrap_or_else(|error| Err(BadInput::new(error.to_string())));
        let config = config.map(|config| self.context.restrict(config));
        self.parsed = Some(ParsedConfig { annotation, config: config.clone() });
        config
    }

    /// Stops the daemon if the pod has left the namespace in which it was last found.
    async fn refresh_sandbox(&mut self, pod: &Pod) {
        if self.sandbox.is_some() {
            _ = self.locate(pod).await;
        }
    }

    /// The pod's sandbox, which is looked up again if its process is gone. If the namespace has changed, this stops the
    /// daemon, which would otherwise keep the old one alive.
    async fn locate(&mut self, pod: &Pod) -> Result<Sandbox, SandboxError> {
        if let Some(sandbox) = self.sandbox.as_ref().filter(|sandbox| sandbox.is_current()) {
            return Ok(sandbox.clone());
        }
        let found = self.context.sandboxes.find(&pod.uid()).await;
        let old_namespace = self.sandbox.as_ref().map(|sandbox| sandbox.netns.inode);
        self.sandbox = found.clone().ok();
        let new_namespace = self.sandbox.as_ref().map(|sandbox| sandbox.netns.inode);
        if old_namespace != new_namespace {
            self.stop_agent().await;
        }
        let now = Instant::now();
        self.searching_since =
            matches!(found, Err(SandboxError::NoProcess)).then(|| self.searching_since.unwrap_or(now));
        match self.searching_since {
            Some(since) if now < since + EAGER_SEARCH_TIME => self.requeue_at = Some(now + SEARCH_INTERVAL),
            Some(_) => self.requeue_at = Some(now + SANDBOX_CHECK_INTERVAL),
            None if found.is_err() => self.schedule_retry(),
            None => {}
        }
        found
    }

    async fn stop_agent(&mut self) {
        if let Some(agent) = self.agent.take() {
            agent.stop().await;
        }
    }

    fn schedule_retry(&mut self) {
        self.requeue_at = Some(Instant::now() + self.backoff.next_delay());
    }

    /// Waits until the daemon's state changes, the requeue time comes, or the pod's process is gone.
    async fn wait_for_local_event(&mut self) {
        // Each of these three yields `None` at once if there is nothing to wait for, which disables its branch.
        let daemon_changed = async {
            let is_running = self.agent.as_mut()?.observer.changed().await;
            Some(is_running)
        };
        let requeue_time = async {
            tokio::time::sleep_until(self.requeue_at?.into()).await;
            Some(())
        };
        let sandbox_gone = async {
            while self.sandbox.as_ref()?.is_current() {
                tokio::time::sleep(SANDBOX_CHECK_INTERVAL).await;
            }
            Some(())
        };
        let daemon_has_ended = tokio::select! {
            Some(is_running) = daemon_changed => !is_running,
            Some(()) = requeue_time => false,
            Some(()) = sandbox_gone => false,
            else => std::future::pending().await,
        };
        if daemon_has_ended {
            warn!("its reconciler ended; starting another");
            self.agent = None;
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }
}

fn log(PodState { reason, message, .. }: &PodState) {
    match reason {
        Reason::NotNeeded | Reason::Programmed => debug!("{reason}: {message}"),
        Reason::GracePeriod | Reason::DryRun | Reason::Pending | Reason::Removing => info!("{reason}: {message}"),
        Reason::InvalidSettings | Reason::HostNetwork | Reason::Failed => warn!("{reason}: {message}"),
    }
}

fn describe(intent: &Intent) -> String {
    format!("the {} end of plan {}, with {} mappings", intent.local().name, intent.plan_id, intent.mapping_count())
}
