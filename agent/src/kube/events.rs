//! Events, which `kubectl describe` and `kubectl events` show.

use kube::Resource;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use tracing::warn;

use super::cluster::{Cluster, with_timeout};
use crate::text::shortened;

/// The API server takes no longer note. Conditions keep to it too.
pub const MAX_MESSAGE: usize = 1024;

#[derive(Clone)]
pub struct Events(Recorder);

/// What an Event says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: impl ToString, message: impl std::fmt::Display) -> Self {
        Notice {
            is_warning: false,
            reason: reason.to_string(),
            message: shortened(&format!("{message:#}"), MAX_MESSAGE),
        }
    }

    pub fn warning(reason: impl ToString, message: impl std::fmt::Display) -> Self {
        Notice { is_warning: true, ..Notice::normal(reason, message) }
    }
}

impl Events {
    /// `instance` is the node or the pod that reports.
    pub fn new(cluster: &Cluster, instance: &str) -> Self {
        let reporter = Reporter { controller: "twinat".into(), instance: Some(shortened(instance, 128)) };
        Events(Recorder::new(cluster.client().clone(), reporter))
    }

    /// An Event that cannot be written is logged, and not tried again.
    pub async fn publish(
        &self,
        about: &impl Resource<DynamicType = ()>,
        Notice { is_warning, reason, message }: Notice,
    ) {
        let type_ = if is_warning { EventType::Warning } else { EventType::Normal };
        // The recorder takes Events with the same reason and action for repetitions, and keeps the first one's note.
        let action = format!("{reason}-{:x}", crate::text::digest(&message));
        let event = Event { type_, reason, note: Some(message), action, secondary: None };
        if let Err(cause) = with_timeout(self.0.publish(&event, &about.object_ref(&()))).await {
            warn!("cannot write the Event {}: {cause}", event.reason);
        }
    }
}
