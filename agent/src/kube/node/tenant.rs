//! One task for each pod that concerns twinat. No task waits for another, so one pod's trouble stays its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tracing::{debug, info, warn};

use super::api::{Mode, Reason};
use super::board::{Report, Verdict};
use super::cluster::{Backoff, Cluster};
use super::end::{self, End};
use super::finder::{Finder, Place, Unfound};
use super::pod::Pod;
use super::shape::{self, Exemption};
use super::tenure::{Now, Order, Standing, Tenure};
use crate::config::Settings;
use crate::daemon::{Config, essential};
use crate::input::BadInput;

/// How often a task looks whether its pod's process is still there. This needs no API server.
const PULSE: Duration = Duration::from_secs(1);

/// What all tasks share.
pub struct Context {
    pub cluster: Cluster,
    pub finder: Finder,
    pub mode: Mode,
    pub grace: Duration,
}

/// A pod as the API server last showed it.
#[derive(Clone)]
pub struct View {
    pub pod: Arc<Pod>,
    pub standing: Standing,
}

struct Tenant<'a> {
    context: &'a Context,
    tenure: Tenure,
    /// The annotation, and the settings that follow from it.
    settings: Option<(Option<String>, Result<Config, BadInput>)>,
    place: Option<Place>,
    end: Option<End>,
    verdict: Option<Verdict>,
    /// When to take another turn although nothing has happened.
    alarm: Option<Instant>,
    backoff: Backoff,
}

/// Runs until `views` closes, which means that the pod is gone.
pub async fn run(context: Arc<Context>, mut views: watch::Receiver<View>, reports: watch::Sender<Option<Report>>) {
    let mut tenant = Tenant {
        context: &context,
        tenure: Tenure::resume(context.grace, views.borrow().pod.condition(), Now::read()),
        settings: None,
        place: None,
        end: None,
        verdict: None,
        alarm: None,
        backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(5)),
    };
    let telling = tell(&context, views.clone(), reports.subscribe());
    let keeping = async {
        loop {
            let view = views.borrow_and_update().clone();
            reports.send_replace(Some(tenant.turn(&view).await));
            tokio::select! {
                changed = views.changed() => if changed.is_err() { break },
                () = tenant.wait() => {}
            }
        }
    };
    tokio::select! {
        () = keeping => {}
        never = telling => match never {},
    }
    if tenant.end.is_some() {
        info!("released: the pod is gone");
    }
    tenant.stop().await;
}

impl Tenant<'_> {
    async fn turn(&mut self, view: &View) -> Report {
        self.alarm = None;
        let verdict = self.judge(view).await;
        if verdict != self.verdict {
            verdict.iter().for_each(log);
            self.verdict = verdict.clone();
        }
        if self.alarm.is_none() {
            self.backoff.reset();
        }
        Report {
            verdict,
            place: self.place.clone(),
            api_server: shape::api_server(&view.pod),
            config: self.settings.as_ref().and_then(|(_, config)| config.as_ref().ok().cloned()),
            observer: self.end.as_ref().map(|end| end.observer.clone()),
        }
    }

    async fn judge(&mut self, View { pod, standing }: &View) -> Option<Verdict> {
        if let Some(exemption) = Exemption::of(pod) {
            let reason = if exemption == Exemption::HostNetwork { Reason::HostNetwork } else { Reason::NotNeeded };
            return (*standing == Standing::Selected).then(|| Verdict::new(reason, exemption.describe()));
        }
        if self.context.mode == Mode::DryRun && *standing != Standing::Selected {
            self.place = None;
            return pod.condition().map(|_| Verdict::new(Reason::DryRun, "would remove its rules"));
        }
        match self.tenure.order(*standing, pod.condition(), Now::read()) {
            Order::Program => Some(self.program(pod).await.unwrap_or_else(|verdict| verdict)),
            Order::Hold { since, until } => {
                if self.place.is_some() {
                    _ = self.locate(pod).await;
                }
                self.alarm = Some(until);
                let was_true = pod.condition().is_some_and(|condition| condition.is_true());
                let programmed = self.verdict.as_ref().map_or(was_true, |verdict| verdict.programmed);
                let end = humantime::format_rfc3339_seconds(since + self.context.grace);
                let message = format!("it is no longer selected, and keeps its rules until {end}");
                Some(Verdict { programmed, since: Some(since), ..Verdict::new(Reason::GracePeriod, message) })
            }
            Order::Announce => {
                if self.place.is_some() {
                    _ = self.locate(pod).await;
                }
                Some(Verdict::new(Reason::Removing, "the grace period is over"))
            }
            Order::Remove => self.remove(pod).await.err().map(|cause| Verdict::new(Reason::Removing, cause)),
            Order::Ignore => None,
        }
    }

    async fn program(&mut self, pod: &Arc<Pod>) -> Result<Verdict, Verdict> {
        let config = self.config(pod).await;
        let invalid = |BadInput(faults): &BadInput| Verdict::new(Reason::InvalidSettings, faults.join("; "));
        let place = self.locate(pod).await.map_err(|unfound| match (&config, unfound) {
            (Err(bad), _) => invalid(bad),
            (_, unfound @ Unfound::NoProcess) => Verdict::new(Reason::Pending, unfound),
            (_, unfound) => Verdict::new(Reason::Failed, unfound),
        })?;
        if self.context.mode == Mode::DryRun {
            let what = describe(&config.as_ref().map_err(invalid)?.settings);
            return Ok(Verdict::new(Reason::DryRun, format!("would program {what}")));
        }

        if let (Some(end), Ok(config)) = (&self.end, &config)
            && end.observer.snapshot().config.settings.side != config.settings.side
        {
            self.stop().await;
        }
        let end = match &mut self.end {
            Some(end) => end,
            None => {
                let essential = essential::from(&place.resolv_conf, shape::api_server(pod).as_deref());
                match End::start(place.netns, config.as_ref().map_err(invalid)?.clone(), essential).await {
                    Ok(end) => self.end.insert(end),
                    Err(cause) => {
                        self.retry();
                        return Err(Verdict::new(Reason::Failed, cause));
                    }
                }
            }
        };
        end.follow(&config).await;
        let now = end.observer.snapshot();
        let refused = |cause| format!("the former settings stay in force: {cause}");
        match (now.stats.reload_error, &now.faults[..]) {
            (Some(cause), _) if config.is_err() => Err(Verdict::new(Reason::InvalidSettings, refused(cause))),
            (Some(cause), _) => Err(Verdict::new(Reason::Failed, refused(cause))),
            (None, []) => Ok(Verdict::new(Reason::Programmed, describe(&now.config.settings))),
            (None, faults) => Err(Verdict::new(Reason::Failed, faults.join("; "))),
        }
    }

    async fn remove(&mut self, pod: &Pod) -> anyhow::Result<()> {
        self.stop().await;
        let removed = match self.locate(pod).await {
            // Without a condition and without a process, there is no sign of any rules.
            Err(Unfound::NoProcess | Unfound::OnlyInNode) if pod.condition().is_none() => None,
            place => end::clean(place?.netns).await.inspect_err(|_| self.retry())?,
        };
        if removed.is_some_and(|removed| removed.table || removed.routes > 0) {
            info!("removed its rules and routes");
        }
        self.tenure.removed();
        (self.place, self.settings, self.alarm) = (None, None, None);
        Ok(())
    }

    /// A large annotation takes a while, so it is parsed once, and on another thread.
    async fn config(&mut self, pod: &Arc<Pod>) -> Result<Config, BadInput> {
        match &self.settings {
            Some((annotation, config)) if annotation.as_deref() == pod.annotation() => config.clone(),
            _ => {
                let (annotation, pod) = (pod.annotation().map(String::from), pod.clone());
                let parsed = tokio::task::spawn_blocking(move || shape::config(&pod)).await;
                let config = parsed.unwrap_or_else(|error| Err(BadInput::new(error.to_string())));
                self.settings.insert((annotation, config)).1.clone()
            }
        }
    }

    /// Follows the pod from process to process. It lets go of a namespace that the pod has left.
    async fn locate(&mut self, pod: &Pod) -> Result<Place, Unfound> {
        if let Some(place) = self.place.as_ref().filter(|place| place.is_current()) {
            return Ok(place.clone());
        }
        let found = self.context.finder.find(&pod.uid()).await;
        let former = std::mem::replace(&mut self.place, found.clone().ok());
        if former.map(|place| place.netns.inode) != self.place.as_ref().map(|place| place.netns.inode) {
            self.stop().await;
        }
        found.inspect_err(|_| self.retry())
    }

    async fn stop(&mut self) {
        if let Some(end) = self.end.take() {
            end.stop().await;
        }
    }

    fn retry(&mut self) {
        self.alarm = Some(Instant::now() + self.backoff.next());
    }

    /// Waits for anything but news from the API server.
    async fn wait(&mut self) {
        let Tenant { place, end, alarm, .. } = self;
        let moved = async {
            while place.as_ref()?.is_current() {
                tokio::time::sleep(PULSE).await;
            }
            Some(())
        };
        let ended = tokio::select! {
            Some(alive) = async { Some(end.as_mut()?.observer.changed().await) } => !alive,
            Some(()) = async { tokio::time::sleep_until((*alarm)?.into()).await; Some(()) } => false,
            Some(()) = moved => false,
            else => std::future::pending().await,
        };
        if ended {
            warn!("its reconciler ended; starting another");
            self.end = None;
            tokio::time::sleep(PULSE).await;
        }
    }
}

/// Keeps the pod's condition as the reports say. An API server that is slow or gone delays only this.
async fn tell(
    context: &Context,
    mut views: watch::Receiver<View>,
    mut reports: watch::Receiver<Option<Report>>,
) -> std::convert::Infallible {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
    let mut last_error = None;
    loop {
        let pod = views.borrow_and_update().pod.clone();
        let verdict = reports.borrow_and_update().as_ref().map(|report| report.verdict.clone());
        if let (Some(verdict), Mode::Program) = (verdict, context.mode) {
            // A pod that needs nothing is told so only if it waits for that.
            let verdict = verdict.filter(|verdict| verdict.reason != Reason::NotNeeded || pod.has_readiness_gate());
            match context.cluster.set_condition(&pod, verdict.as_ref().map(Verdict::condition).as_ref()).await {
                Ok(false) => backoff.reset(),
                // The watch gets time to bring the change back, and a fight with another writer stays slow.
                Ok(true) => tokio::time::sleep(backoff.next()).await,
                Err(error) => {
                    if last_error.replace(error.clone()).as_ref() != Some(&error) {
                        warn!("{error}; still trying");
                    }
                    tokio::time::sleep(backoff.next()).await;
                    continue;
                }
            }
            last_error = None;
        }
        tokio::select! {
            Ok(()) = views.changed() => {}
            Ok(()) = reports.changed() => {}
            else => std::future::pending().await,
        }
    }
}

fn log(Verdict { reason, message, .. }: &Verdict) {
    match reason {
        Reason::NotNeeded | Reason::Programmed => debug!("{reason}: {message}"),
        Reason::GracePeriod | Reason::DryRun | Reason::Pending | Reason::Removing => info!("{reason}: {message}"),
        Reason::InvalidSettings | Reason::HostNetwork | Reason::Failed => warn!("{reason}: {message}"),
    }
}

fn describe(Settings { side, plan, .. }: &Settings) -> String {
    format!("the {side} end of plan {}, with {} mappings", plan.id(), plan.mappings().len())
}
