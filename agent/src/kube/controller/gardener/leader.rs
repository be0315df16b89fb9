//! What the leading replica does for Gardener: the heartbeat, the seed's webhook, and a task for each shoot.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{Instrument, error_span, warn};

use super::cache::Extensions;
use super::context::Context;
use super::extension::Extension;
use super::supervisor::Supervisor;
use super::{operation, resources};
use crate::kube::backoff::Backoff;
use crate::kube::cluster::with_timeout;
use crate::kube::controller::lease::held_by;
use crate::kube::objects::Kind;
use crate::text::escape;

/// gardenlet takes the conditions for outdated when this Lease is not renewed.
const HEARTBEAT_LEASE: &str = "gardener-extension-heartbeat";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Dropping the future ends every task.
pub async fn lead(context: Arc<Context>, extensions: watch::Receiver<Option<Extensions>>) -> Infallible {
    _ = context.certificates.clone().wait_for(Option::is_some).await;
    // Until the seed's webhook is in place, a shoot's pods would be replaced for nothing.
    while !announce(&context).await {
        tokio::time::sleep(if is_gardener(&context).await { RETRY_DELAY } else { HEARTBEAT_INTERVAL / 3 }).await;
    }
    let heartbeat = async {
        let mut certificates = context.certificates.clone();
        loop {
            _ = tokio::time::timeout(HEARTBEAT_INTERVAL, certificates.changed()).await;
            announce(&context).await;
        }
    };
    tokio::select! {
        never = heartbeat => never,
        never = run_tasks(context.clone(), extensions) => never,
    }
}

async fn is_gardener(context: &Context) -> bool {
    with_timeout(context.seed.client().list_api_group_resources(Kind::EXTENSION.api_version)).await.is_ok()
}

/// Renews the heartbeat and the seed's webhook configuration, and returns whether that was done.
async fn announce(context: &Context) -> bool {
    let (seed, settings) = (&context.seed, &context.settings);
    let renew = async {
        let heartbeat = json!({"spec": held_by(&context.identity, HEARTBEAT_INTERVAL)});
        seed.apply(&Kind::LEASE.named(&settings.namespace, HEARTBEAT_LEASE), heartbeat).await?;
        // The configuration belongs to the chart's ClusterRole, and so goes when the chart is uninstalled.
        let role = Kind::CLUSTER_ROLE.cluster_wide(&settings.name);
        let owner: Value = seed.get(&role).await?.with_context(|| format!("{role} is missing"))?;
        let mut fields = resources::seed_webhook(settings, &context.bundle()?);
        fields["metadata"] = resources::owned_by(&role, &owner["metadata"]["uid"]);
        seed.apply(&Kind::WEBHOOKS.cluster_wide(&format!("{}-gardener", settings.name)), fields).await?;
        anyhow::Ok(())
    };
    is_gardener(context).await
        && renew.await.inspect_err(|cause| warn!("cannot register with the seed: {cause:#}")).is_ok()
}

async fn run_tasks(context: Arc<Context>, mut extensions: watch::Receiver<Option<Extensions>>) -> Infallible {
    let mut tasks = JoinSet::new();
    // Dropping a sender ends its task.
    let mut senders = BTreeMap::<String, watch::Sender<Arc<Extension>>>::new();
    loop {
        let all = extensions.borrow_and_update().clone().unwrap_or_default();
        senders.retain(|uid, sender| all.contains_key(uid) && !sender.is_closed());
        for (uid, extension) in all {
            if let Some(sender) = senders.get(&uid) {
                sender.send_if_modified(|known| !Arc::ptr_eq(&std::mem::replace(known, extension.clone()), &extension));
                continue;
            }
            // A span at the error level is never filtered out, so every line that the task logs names its shoot.
            let span = error_span!("shoot", namespace = extension.namespace());
            let (sender, updates) = watch::channel(extension);
            tasks.spawn(serve_shoot(context.clone(), updates).instrument(span));
            senders.insert(uid, sender);
        }
        tokio::select! {
            Ok(()) = extensions.changed() => {}
            Some(_) = tasks.join_next() => tokio::time::sleep(Duration::from_millis(10)).await,
            else => std::future::pending().await,
        }
    }
}

async fn serve_shoot(context: Arc<Context>, mut updates: watch::Receiver<Arc<Extension>>) {
    let mut supervisor = Supervisor::default();
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
    // Only these ask for work. The task's own writes to the status do not.
    let trigger = |of: &Extension| {
        (of.metadata.generation, of.request().map(String::from), of.metadata.deletion_timestamp.is_some())
    };
    loop {
        let extension = updates.borrow_and_update().clone();
        let pause = match step(&context, &extension, &mut supervisor).await {
            Ok(pause) => {
                backoff.reset();
                pause
            }
            Err(cause) => {
                warn!("{}", escape(&format!("{cause:#}")));
                backoff.next_delay()
            }
        };
        if let Ok(Err(_)) =
            tokio::time::timeout(pause, updates.wait_for(|latest| trigger(latest) != trigger(&extension))).await
        {
            return;
        }
    }
}

/// Returns how long to wait before the next step.
async fn step(context: &Context, cached: &Extension, supervisor: &mut Supervisor) -> anyhow::Result<Duration> {
    // The cache may not show this task's own last write yet.
    let Some(mut extension) = context.seed.get::<Extension>(&cached.object()).await? else { return Ok(RETRY_DELAY) };
    let operated = match extension.due_operation() {
        Some(due) => operation::perform(context, &mut extension, due, supervisor).await,
        None => Ok(()),
    };
    // A bad providerConfig fails the operation, but the VPN is looked after all the same.
    let pause = match extension.is_active() && extension.has_finalizer() {
        true => supervisor.round(context, &mut extension).await?,
        false if extension.due_operation().is_some() => RETRY_DELAY,
        false => context.settings.health_interval,
    };
    operated.map(|()| pause)
}
