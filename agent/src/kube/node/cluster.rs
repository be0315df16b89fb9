//! The API server: the connection, the watches, and the pods' conditions.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::mpsc;

use super::pod::{CONDITION, Condition, Pod};
use crate::input::BadInput;
use crate::text::escape;

const REQUEST_TIME: Duration = Duration::from_secs(15);
/// A watch is renewed after this many seconds, which is how a connection that died silently is noticed.
const WATCH_SECONDS: u32 = 60;
const PAGE: u32 = 100;

#[derive(Clone)]
pub struct Cluster(Client);

/// What a watch brings.
pub enum News<K> {
    /// All that there is. It comes first, and after each `Lost`.
    Listed(Vec<K>),
    Changed(K),
    Deleted(K),
    Lost(String),
}

/// Doubles a delay up to a limit.
pub struct Backoff {
    first: Duration,
    next: Duration,
    limit: Duration,
}

impl Cluster {
    /// From `KUBECONFIG` or `~/.kube/config`, or else the pod's service account. It sends nothing yet.
    pub async fn connect() -> anyhow::Result<Self> {
        // A `KUBECONFIG` that is broken must not lead to some other cluster.
        let config = match std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty()) {
            true => kube::Config::from_kubeconfig(&Default::default()).await.map_err(|error| describe(&error)),
            false => kube::Config::infer().await.map_err(|error| describe(&error)),
        };
        let remedy = "set KUBECONFIG to a valid file, or run in a pod with a service account";
        let mut config =
            config.map_err(|cause| BadInput::new(format!("cannot find the cluster: {cause}; {remedy}")))?;
        config.connect_timeout = Some(Duration::from_secs(5));
        Ok(Cluster(Client::try_from(config).context("cannot set up the connection to the API server")?))
    }

    pub async fn pods(&self, node: &str) -> anyhow::Result<Vec<Pod>> {
        let (api, params) = (Api::<Pod>::all(self.0.clone()), ListParams::default().fields(&on_node(node)));
        let pods = timely(api.list(&params)).await.map_err(anyhow::Error::msg);
        Ok(pods.context("cannot list this node's pods")?.items)
    }

    /// The selectors are left to the caller. A watch by label would not show a pod in its grace period, nor tell one
    /// that lost its label from one that is gone.
    pub fn watch_pods(&self, node: &str) -> mpsc::Receiver<News<Pod>> {
        self.watch(watcher::Config::default().fields(&on_node(node)), Pod::trimmed)
    }

    pub fn watch<K, T>(&self, config: watcher::Config, keep: fn(K) -> T) -> mpsc::Receiver<News<T>>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        T: Send + 'static,
    {
        let (api, config) = (Api::<K>::all(self.0.clone()), config.timeout(WATCH_SECONDS).page_size(PAGE));
        let (sender, receiver) = mpsc::channel(64);
        tokio::spawn(async move {
            let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));
            // A watcher that resumes does not say so. A new one ends with a list, which shows that the server is back.
            loop {
                let (mut events, mut listed) = (watcher::watcher(api.clone(), config.clone()).boxed(), Vec::new());
                while let Some(event) = events.next().await {
                    let news = match event {
                        Ok(Event::Init) => continue,
                        Ok(Event::InitApply(object)) => {
                            listed.push(keep(object));
                            continue;
                        }
                        Ok(Event::InitDone) => News::Listed(std::mem::take(&mut listed)),
                        Ok(Event::Apply(object)) => News::Changed(keep(object)),
                        Ok(Event::Delete(object)) => News::Deleted(keep(object)),
                        // Its place in the history has expired. It lists again by itself.
                        Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
                        Err(error) => News::Lost(format!("cannot watch {}: {}", K::plural(&()), cause_of(&error))),
                    };
                    let lost = matches!(news, News::Lost(_));
                    if matches!(news, News::Changed(_)) {
                        backoff.reset();
                    }
                    if sender.send(news).await.is_err() {
                        return;
                    }
                    if lost {
                        break;
                    }
                }
                tokio::time::sleep(backoff.next()).await;
            }
        });
        receiver
    }

    /// Sets or removes twinat's condition, unless `pod` shows it so already. Returns whether it wrote.
    pub async fn set_condition(&self, pod: &Pod, wanted: Option<&Condition>) -> Result<bool, String> {
        let present = pod.condition();
        let wanted = wanted.cloned().map(|mut wanted| {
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
            None => json!(BTreeMap::from([("type", CONDITION), ("$patch", "delete")])),
        };
        // With the UID the patch fails on a later pod of the same name.
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid().0}, "status": {"conditions": [entry]}}));
        let (name, params) = (pod.name(), PatchParams { field_manager: Some("twinat".into()), ..Default::default() });
        let api = Api::<Pod>::namespaced(self.0.clone(), &name.namespace);
        let patched = async {
            match api.patch_status(&name.name, &params, &patch).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
                outcome => outcome.map(drop),
            }
        };
        timely(patched).await.map(|()| true).map_err(|cause| format!("cannot set the condition {CONDITION}: {cause}"))
    }
}

impl Backoff {
    pub fn new(first: Duration, limit: Duration) -> Self {
        Backoff { first, next: first, limit }
    }

    /// Between half the delay and all of it, so that a cluster's nodes do not return together.
    pub fn next(&mut self) -> Duration {
        let delay = self.next;
        self.next = self.limit.min(2 * delay);
        delay.mul_f64(1.0 - f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX) / 2.0)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

async fn timely<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    match tokio::time::timeout(REQUEST_TIME, request).await {
        Ok(outcome) => outcome.map_err(|error| cause_of(&error)),
        Err(_) => Err(format!("the API server did not answer within {REQUEST_TIME:?}")),
    }
}

/// The innermost error: each of kube's layers repeats it.
fn cause_of(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| describe(error), cause_of)
}

fn describe(error: &dyn std::error::Error) -> String {
    escape(&error.to_string()).into_owned()
}
