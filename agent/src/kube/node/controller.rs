//! Follows the node's pods, and gives a task to each that is selected or may have rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use kube::core::{PartialObjectMeta, Selector, SelectorExt};
use kube::runtime::watcher;
use tokio::sync::watch;
use tracing::{Instrument, error_span, info, warn};

use super::api::PodName;
use super::board::Board;
use super::cluster::News;
use super::pod::{ENABLED_LABEL, Pod};
use super::tenant::{self, Context, View};
use super::tenure::Standing;

type Namespace = PartialObjectMeta<k8s_openapi::api::core::v1::Namespace>;

/// Which pods are programmed.
pub struct Selection {
    pub node: String,
    /// Any may match.
    pub pods: Vec<Selector>,
    pub namespaces: Option<Selector>,
}

struct Controller {
    context: Arc<Context>,
    board: Arc<Board>,
    selection: Selection,
    /// Each is `None` until its first list.
    pods: Option<BTreeMap<PodName, Arc<Pod>>>,
    namespaces: Option<BTreeSet<String>>,
    /// Dropping a sender ends its task.
    tasks: BTreeMap<PodName, watch::Sender<View>>,
    /// Why the pods, and why the namespaces, cannot be watched.
    errors: [Option<String>; 2],
}

/// It returns only if a watch's task has failed.
pub async fn run(context: Context, board: Arc<Board>, selection: Selection) {
    let mut pods = context.cluster.watch_pods(&selection.node);
    let mut namespaces = selection.namespaces.as_ref().map(|selector| {
        let config = watcher::Config::default().labels_from(selector);
        context.cluster.watch(config, |namespace: Namespace| namespace.name_any())
    });
    let (context, tasks, errors) = (Arc::new(context), BTreeMap::new(), [None, None]);
    let mut controller = Controller { context, board, selection, pods: None, namespaces: None, tasks, errors };
    loop {
        tokio::select! {
            news = pods.recv() => match news {
                Some(news) => controller.hear_of_pods(news),
                None => return,
            },
            Some(news) = async { namespaces.as_mut()?.recv().await } => controller.hear_of_namespaces(news),
        }
    }
}

impl Controller {
    fn hear_of_pods(&mut self, news: News<Pod>) {
        self.note(0, &news);
        let name = match (news, &mut self.pods) {
            (News::Listed(pods), _) => {
                self.pods = Some(pods.into_iter().map(|pod| (pod.name(), Arc::new(pod))).collect());
                return self.direct_all();
            }
            (News::Changed(pod), Some(pods)) => {
                let name = pod.name();
                pods.insert(name.clone(), Arc::new(pod));
                name
            }
            (News::Deleted(pod), Some(pods)) => {
                pods.remove(&pod.name());
                pod.name()
            }
            _ => return,
        };
        self.direct(name);
    }

    fn hear_of_namespaces(&mut self, news: News<String>) {
        self.note(1, &news);
        match (news, &mut self.namespaces) {
            (News::Listed(names), _) => self.namespaces = Some(names.into_iter().collect()),
            (News::Changed(name), Some(names)) => _ = names.insert(name),
            (News::Deleted(name), Some(names)) => _ = names.remove(&name),
            _ => return,
        }
        self.direct_all();
    }

    fn note<K>(&mut self, watch: usize, news: &News<K>) {
        let error = match news {
            News::Lost(error) => Some(error.clone()),
            News::Listed(_) => None,
            News::Changed(_) | News::Deleted(_) => return,
        };
        match &error {
            _ if error == self.errors[watch] => return,
            Some(error) => warn!("{error}; all rules stay in place"),
            None => info!("the API server answers again"),
        }
        self.errors[watch] = error;
        self.board.state().api_error = self.errors.iter().flatten().next().cloned();
    }

    fn is_listed(&self) -> bool {
        self.pods.is_some() && self.namespaces.is_some() == self.selection.namespaces.is_some()
    }

    fn direct_all(&mut self) {
        let known = self.pods.iter().flat_map(BTreeMap::keys).chain(self.tasks.keys());
        known.cloned().collect::<BTreeSet<_>>().into_iter().for_each(|name| self.direct(name));
        self.board.state().listed = self.is_listed();
    }

    /// Starts, informs or ends a pod's task.
    fn direct(&mut self, name: PodName) {
        if !self.is_listed() {
            return;
        }
        let pod = self.pods.as_ref().and_then(|pods| pods.get(&name)).filter(|pod| !pod.has_ended());
        let view = pod.map(|pod| View { pod: pod.clone(), standing: self.standing(pod) });
        if let Some(task) = self.tasks.get(&name) {
            match &view {
                Some(view) if !task.is_closed() && task.borrow().pod.uid() == view.pod.uid() => {
                    task.send_replace(view.clone());
                    return;
                }
                _ => {
                    self.tasks.remove(&name);
                    self.board.state().pods.remove(&name);
                }
            }
        }
        if let Some(view) = view.filter(|view| view.standing != Standing::Unselected || view.pod.condition().is_some())
        {
            let ((task, views), (reports, shown)) = (watch::channel(view), watch::channel(None));
            // At this level the span names the pod in every line that is logged.
            tokio::spawn(tenant::run(self.context.clone(), views, reports).instrument(error_span!("vpn", pod = %name)));
            self.board.state().pods.insert(name.clone(), shown);
            self.tasks.insert(name, task);
        }
    }

    fn standing(&self, pod: &Pod) -> Standing {
        let in_scope = self.namespaces.as_ref().is_none_or(|names| names.contains(&pod.name().namespace));
        if pod.labels().get(ENABLED_LABEL).is_some_and(|value| value == "false") {
            Standing::Disabled
        } else if in_scope && self.selection.pods.iter().any(|selector| selector.matches(pod.labels())) {
            Standing::Selected
        } else {
            Standing::Unselected
        }
    }
}
