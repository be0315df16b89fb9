//! Writes a pod's state to the API server, as the condition `twinat/Programmed`.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tracing::warn;

use super::api::Reason;
use super::lifecycle::LabelState;
use super::pod_state::{PodReport, PodState, PodUpdate};
use super::pods::set_condition;
use crate::kube::backoff::Backoff;
use crate::kube::cluster::Cluster;

/// Keeps the condition in step with the reports. It runs beside the reconciliation, so that a slow or missing API
/// server delays only the condition and never the rules.
pub async fn publish_condition(
    cluster: &Cluster,
    owner: Option<&str>,
    mut updates: watch::Receiver<PodUpdate>,
    mut reports: watch::Receiver<Option<PodReport>>,
) -> Infallible {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
    let mut last_error = None;
    loop {
        let PodUpdate { pod, labels, is_anothers } = updates.borrow_and_update().clone();
        // Of two installations that select a pod, the one whose daemon runs there speaks for it.
        let may_speak = |report: &&PodReport| !is_anothers || report.observer.is_some();
        let reported = reports.borrow_and_update().as_ref().filter(may_speak).map(|report| report.state.clone());
        if let Some(state) = reported {
            // A pod that needs no rules gets the condition only if its readiness gate waits for it.
            let state = state.filter(|state| state.reason != Reason::NotNeeded || pod.has_readiness_gate());
            let condition = state.as_ref().map(PodState::condition);
            match set_condition(cluster, &pod, condition.as_ref(), owner.filter(|_| labels == LabelState::Selected))
                .await
            {
                Ok(false) => backoff.reset(),
                // It wrote. Give the watch time to show the change. If another writer keeps undoing it, the growing
                // pause also limits the load on the API server.
                Ok(true) => tokio::time::sleep(backoff.next_delay()).await,
                Err(error) => {
                    if last_error.as_ref() != Some(&error) {
                        warn!("{error}; still trying");
                    }
                    last_error = Some(error);
                    tokio::time::sleep(backoff.next_delay()).await;
                    continue;
                }
            }
            last_error = None;
        }
        tokio::select! {
            Ok(()) = updates.changed() => {}
            Ok(()) = reports.changed() => {}
            else => std::future::pending().await,
        }
    }
}
