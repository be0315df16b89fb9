//! The API server: the connection, the watches, and the pods' conditions.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::mpsc;

use super::api::PodName;
use super::backoff::Backoff;
use crate::input::BadInput;
use crate::kube::pod::names::CONDITION;
use crate::kube::pod::{Pod, PodCondition};
use crate::text::escape;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A watch is renewed after this many seconds, which is how a connection that died silently is noticed.
const WATCH_SECONDS: u32 = 60;
const PAGE_SIZE: u32 = 100;

#[derive(Clone)]
pub struct Cluster(Client);

pub enum WatchEvent<K> {
    /// Every object that exists. This is the first event, and the first after each `Lost`.
    Listed(Vec<K>),
    Changed(K),
    Deleted(K),
    /// The watch failed for this reason, and will be tried again.
    Lost(String),
}

impl Cluster {
    /// From `KUBECONFIG` or `~/.kube/config`, or else the pod's service account. It sends nothing yet.
    pub async fn connect() -> anyhow::Result<Self> {
        // `infer` falls back to the service account. A broken `KUBECONFIG` must not lead to some other cluster that
        // way.
        let config = if std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty()) {
            kube::Config::from_kubeconfig(&Default::default()).await.map_err(|error| describe(&error))
        } else {
            kube::Config::infer().await.map_err(|error| describe(&error))
        };
        let remedy = "set KUBECONFIG to a valid file, or run in a pod with a service account";
        let mut config =
            config.map_err(|cause| BadInput::new(format!("cannot find the cluster: {cause}; {remedy}")))?;
        config.connect_timeout = Some(Duration::from_secs(5));
        Ok(Cluster(Client::try_from(config).context("cannot set up the connection to the API server")?))
    }

    pub async fn pods(&self, node: &str) -> anyhow::Result<Vec<Pod>> {
        let api = Api::<Pod>::all(self.0.clone());
        let params = ListParams::default().fields(&on_node(node));
        let pods = with_timeout(api.list(&params)).await.map_err(anyhow::Error::msg);
        Ok(pods.context("cannot list this node's pods")?.items)
    }

    /// Watches all pods of the node, and leaves selecting to the caller. A watch by label would not show a pod in its
    /// grace period, and would report a pod that lost its label as deleted.
    pub fn watch_pods(&self, node: &str) -> mpsc::Receiver<WatchEvent<Pod>> {
        self.watch(watcher::Config::default().fields(&on_node(node)), Pod::trimmed)
    }

    /// Watches objects of any kind. `convert` reduces each to the part that the caller needs.
    pub fn watch<K, T>(&self, config: watcher::Config, convert: fn(K) -> T) -> mpsc::Receiver<WatchEvent<T>>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        T: Send + 'static,
    {
        let api = Api::<K>::all(self.0.clone());
        let config = config.timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
        let (sender, receiver) = mpsc::channel(64);
        tokio::spawn(forward_events(api, config, convert, sender));
        receiver
    }

    /// Sets or removes twinat's condition, unless `pod` already has the wanted one. Returns whether it wrote.
    pub async fn set_condition(&self, pod: &Pod, wanted: Option<&PodCondition>) -> Result<bool, String> {
        let present = pod.condition();
        let wanted = wanted.cloned().map(|mut wanted| {
            // The transition time changes only when the status does.
            let same = present.filter(|present| present.is_true() == wanted.is_true());
            let since = same.and_then(|present| present.last_transition_time.clone());
            wanted.last_transition_time = since.or_else(|| Some(Time(Timestamp::now())));
            wanted
        });
        if wanted.as_ref() == present {
            return Ok(false);
        }
        let entry = match wanted {
            Some(condition) => json!(condition),
            None => json!({"$patch": "delete", "type": CONDITION}),
        };
        // With the UID the patch fails on a later pod of the same name.
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid().0}, "status": {"conditions": [entry]}}));
        let name = name_of(pod);
        let params = PatchParams { field_manager: Some("twinat".into()), ..Default::default() };
        let api = Api::<Pod>::namespaced(self.0.clone(), &name.namespace);
        let patched = async {
            match api.patch_status(&name.name, &params, &patch).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
                result => result.map(drop),
            }
        };
        with_timeout(patched)
            .await
            .map(|()| true)
            .map_err(|cause| format!("cannot set the condition {CONDITION}: {cause}"))
    }
}

pub fn name_of(pod: &Pod) -> PodName {
    PodName { namespace: pod.namespace().unwrap_or_default(), name: pod.meta().name.clone().unwrap_or_default() }
}

/// Lists the objects and then watches them, and starts over after each error. It ends when the receiver is gone.
async fn forward_events<K, T>(
    api: Api<K>,
    config: watcher::Config,
    convert: fn(K) -> T,
    sender: mpsc::Sender<WatchEvent<T>>,
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));
    // kube's watcher can resume after an error, but gives no sign when it has. So each error gets a new watcher, whose
    // first list shows that the server is back.
    loop {
        let mut events = watcher::watcher(api.clone(), config.clone()).boxed();
        let mut listed = Vec::new();
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(Event::Init) => continue,
                Ok(Event::InitApply(object)) => {
                    listed.push(convert(object));
                    continue;
                }
                Ok(Event::InitDone) => WatchEvent::Listed(std::mem::take(&mut listed)),
                Ok(Event::Apply(object)) => {
                    backoff.reset();
                    WatchEvent::Changed(convert(object))
                }
                Ok(Event::Delete(object)) => WatchEvent::Deleted(convert(object)),
                // 410 Gone: the watch's resource version has expired. The watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
                Err(error) => WatchEvent::Lost(format!("cannot watch {}: {}", K::plural(&()), cause_of(&error))),
            };
            let is_lost = matches!(event, WatchEvent::Lost(_));
            if sender.send(event).await.is_err() {
                return;
            }
            if is_lost {
                break;
            }
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(result) => result.map_err(|error| cause_of(&error)),
        Err(_) => Err(format!("the API server did not answer within {REQUEST_TIMEOUT:?}")),
    }
}

/// The innermost error: each of kube's layers repeats it.
fn cause_of(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| describe(error), cause_of)
}

fn describe(error: &dyn std::error::Error) -> String {
    escape(&error.to_string()).into_owned()
}
