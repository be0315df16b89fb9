//! Watches the node's pods, and runs a task for each pod that is selected or may have rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use kube::core::{PartialObjectMeta, Selector, SelectorExt};
use kube::runtime::watcher;
use tokio::sync::watch;
use tracing::{Instrument, error_span, info, warn};

use super::api::PodName;
use super::lifecycle::LabelState;
use super::pod_state::PodUpdate;
use super::pod_task::{self, TaskContext};
use super::pods::{self, name_of};
use super::registry::PodRegistry;
use crate::kube::cluster::WatchEvent;
use crate::kube::pod::Pod;
use crate::kube::pod::names::ENABLED_LABEL;

type Namespace = PartialObjectMeta<k8s_openapi::api::core::v1::Namespace>;

/// Which pods are programmed.
pub struct Selection {
    pub node: String,
    /// A pod must match at least one of these.
    pub pods: Vec<Selector>,
    /// If there are any, its namespace must match one.
    pub namespaces: Vec<Selector>,
}

struct NodeController {
    context: Arc<TaskContext>,
    registry: Arc<PodRegistry>,
    selection: Selection,
    /// Every pod on the node. `None` until the first list arrives.
    pod_cache: Option<BTreeMap<PodName, Arc<Pod>>>,
    /// The namespaces that match a selector. `None` until the first list arrives, and always without a selector.
    namespace_cache: Option<BTreeSet<String>>,
    /// Dropping a sender ends its task.
    tasks: BTreeMap<PodName, watch::Sender<PodUpdate>>,
    pod_watch: WatchHealth,
    namespace_watch: WatchHealth,
}

/// Why a watch does not work at present, if it does not.
#[derive(Default)]
struct WatchHealth {
    error: Option<String>,
}

/// Returns only if the task that watches the pods has failed.
pub async fn run(context: TaskContext, registry: Arc<PodRegistry>, selection: Selection) {
    let mut pod_events = pods::watch(&context.cluster, &selection.node);
    let mut namespace_events = (!selection.namespaces.is_empty()).then(|| {
        context.cluster.watch(watcher::Config::default(), |namespace: Namespace| {
            (namespace.name_any(), namespace.labels().clone())
        })
    });
    let mut controller = NodeController {
        context: Arc::new(context),
        registry,
        selection,
        pod_cache: None,
        namespace_cache: None,
        tasks: BTreeMap::new(),
        pod_watch: WatchHealth::default(),
        namespace_watch: WatchHealth::default(),
    };
    loop {
        tokio::select! {
            event = pod_events.recv() => match event {
                Some(event) => controller.on_pod_event(event),
                None => return,
            },
            Some(event) = async { namespace_events.as_mut()?.recv().await } => controller.on_namespace_event(event),
        }
    }
}

impl NodeController {
    fn on_pod_event(&mut self, event: WatchEvent<Pod>) {
        self.pod_watch.observe(&event);
        self.publish_watch_error();
        match (event, &mut self.pod_cache) {
            (WatchEvent::Listed(pods), cache) => {
                *cache = Some(pods.into_iter().map(|pod| (name_of(&pod), Arc::new(pod))).collect());
                self.sync_all_tasks();
            }
            (WatchEvent::Changed(pod), Some(cache)) => {
                let name = name_of(&pod);
                cache.insert(name.clone(), Arc::new(pod));
                self.sync_task(name);
            }
            (WatchEvent::Deleted(pod), Some(cache)) => {
                let name = name_of(&pod);
                cache.remove(&name);
                self.sync_task(name);
            }
            (WatchEvent::Lost(_), _) | (_, None) => {}
        }
    }

    fn on_namespace_event(&mut self, event: WatchEvent<(String, BTreeMap<String, String>)>) {
        self.namespace_watch.observe(&event);
        self.publish_watch_error();
        let is_selected = |labels: &_| self.selection.namespaces.iter().any(|selector| selector.matches(labels));
        match (event, &mut self.namespace_cache) {
            (WatchEvent::Listed(all), cache) => {
                *cache =
                    Some(all.into_iter().filter(|(_, labels)| is_selected(labels)).map(|(name, _)| name).collect());
            }
            (WatchEvent::Changed((name, labels)), Some(cache)) if is_selected(&labels) => _ = cache.insert(name),
            (WatchEvent::Changed((name, _)) | WatchEvent::Deleted((name, _)), Some(cache)) => _ = cache.remove(&name),
            (WatchEvent::Lost(_), _) | (_, None) => return,
        }
        self.sync_all_tasks();
    }

    fn publish_watch_error(&self) {
        self.registry.set_api_error(self.pod_watch.error.clone().or_else(|| self.namespace_watch.error.clone()));
    }

    /// Until every watch has delivered its first list, a selected pod could look unselected.
    fn caches_are_synced(&self) -> bool {
        self.pod_cache.is_some() && (self.namespace_cache.is_some() || self.selection.namespaces.is_empty())
    }

    fn sync_all_tasks(&mut self) {
        let cached = self.pod_cache.iter().flat_map(BTreeMap::keys);
        let names: BTreeSet<_> = cached.chain(self.tasks.keys()).cloned().collect();
        for name in names {
            self.sync_task(name);
        }
        if self.caches_are_synced() {
            self.registry.mark_synced();
        }
    }

    /// Starts, updates or ends a pod's task, as the caches require.
    fn sync_task(&mut self, name: PodName) {
        if !self.caches_are_synced() {
            return;
        }
        let cached = self.pod_cache.as_ref().and_then(|cache| cache.get(&name));
        // A pod that another installation keeps has not been deselected, and its rules are not this one's to remove.
        let is_anothers = |pod: &Pod| pod.owner().is_some_and(|owner| Some(owner) != self.context.owner.as_deref());
        let is_left_alone = |pod: &Pod| is_anothers(pod) && self.label_state(pod) != LabelState::Selected;
        let Some(pod) = cached.filter(|pod| !pod.has_ended() && !is_left_alone(pod)) else {
            self.end_task(&name);
            return;
        };
        let update = PodUpdate { pod: pod.clone(), labels: self.label_state(pod), is_anothers: is_anothers(pod) };
        if let Some(task) = self.tasks.get(&name) {
            if !task.is_closed() && task.borrow().pod.uid() == update.pod.uid() {
                task.send_replace(update);
                return;
            }
            // The task has failed, or it belongs to an earlier pod of the same name.
            self.end_task(&name);
        }
        // An unselected pod with twinat's condition was selected once, and may still have rules.
        if update.labels != LabelState::Unselected || update.pod.condition().is_some() {
            self.start_task(name, update);
        }
    }

    fn start_task(&mut self, name: PodName, update: PodUpdate) {
        let (update_sender, updates) = watch::channel(update);
        let (report_sender, reports) = watch::channel(None);
        // A span at the error level is never filtered out, so every line that the task logs names its pod.
        let span = error_span!("vpn", pod = %name);
        tokio::spawn(pod_task::run(self.context.clone(), updates, report_sender).instrument(span));
        self.registry.insert(name.clone(), reports);
        self.tasks.insert(name, update_sender);
    }

    fn end_task(&mut self, name: &PodName) {
        self.tasks.remove(name);
        self.registry.remove(name);
    }

    fn label_state(&self, pod: &Pod) -> LabelState {
        let in_scope = self.namespace_cache.as_ref().is_none_or(|names| names.contains(&name_of(pod).namespace));
        if pod.labels().get(ENABLED_LABEL).is_some_and(|value| value == "false") {
            LabelState::Disabled
        } else if in_scope && self.selection.pods.iter().any(|selector| selector.matches(pod.labels())) {
            LabelState::Selected
        } else {
            LabelState::Unselected
        }
    }
}

impl WatchHealth {
    /// Logs each new error once, and the recovery.
    fn observe<K>(&mut self, event: &WatchEvent<K>) {
        match event {
            WatchEvent::Lost(error) if self.error.as_ref() != Some(error) => {
                warn!("{error}; all rules stay in place");
                self.error = Some(error.clone());
            }
            WatchEvent::Listed(_) if self.error.is_some() => {
                info!("the API server answers again");
                self.error = None;
            }
            _ => {}
        }
    }
}
