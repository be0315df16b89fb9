//! Writes an Event on a pod when something goes wrong with its rules or its peer, and when that is over.

use std::convert::Infallible;

use tokio::sync::watch;

use super::api::Reason;
use super::pod_state::{PodReport, PodUpdate};
use crate::kube::events::{Events, Notice};
use crate::status::peer_fault;

pub async fn publish_events(
    events: &Events,
    updates: watch::Receiver<PodUpdate>,
    mut reports: watch::Receiver<Option<PodReport>>,
) -> Infallible {
    let mut last_warning: Option<Notice> = None;
    while reports.changed().await.is_ok() {
        let PodUpdate { pod, is_anothers, .. } = updates.borrow().clone();
        let report = reports.borrow_and_update().clone().filter(|report| !is_anothers || report.observer.is_some());
        let Some(notice) = report.as_ref().and_then(notice) else { continue };
        if last_warning.as_ref() != notice.is_warning.then_some(&notice) {
            last_warning = notice.is_warning.then(|| notice.clone());
            events.publish(&*pod, notice).await;
        }
    }
    std::future::pending().await
}

/// `None` while the pod is neither well nor in trouble.
fn notice(report: &PodReport) -> Option<Notice> {
    let state = report.state.as_ref()?;
    match state.reason {
        Reason::InvalidSettings | Reason::Failed | Reason::HostNetwork => {
            Some(Notice::warning(state.reason, &state.message))
        }
        Reason::Programmed => {
            let snapshot = report.observer.as_ref()?.snapshot();
            Some(match peer_fault(&snapshot.peer, &snapshot.reachability) {
                Some(fault) => Notice::warning(fault.reason, fault.message),
                None => Notice::normal("Recovered", format!("{}, and no fault of its peer is known", state.message)),
            })
        }
        _ => None,
    }
}
