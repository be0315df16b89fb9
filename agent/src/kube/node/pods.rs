//! The node's pods in the API server, and twinat's conditions on them.

use anyhow::Context;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::runtime::watcher;
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::sync::mpsc;

use super::api::PodName;
use crate::kube::cluster::{Cluster, WatchEvent};
use crate::kube::objects::Kind;
use crate::kube::pod::names::{CONDITION, OWNER_CONDITION};
use crate::kube::pod::{Pod, PodCondition};

pub async fn list(cluster: &Cluster, node: &str) -> anyhow::Result<Vec<Pod>> {
    let pods = cluster.list_all(Kind::POD, None, ListParams::default().fields(&on_node(node)), Pod::trimmed).await;
    pods.context("cannot list this node's pods")
}

/// Watches all pods of the node, and leaves selecting to the caller. A watch by label would not show a pod in its grace
/// period, and would report a pod that lost its label as deleted.
pub fn watch(cluster: &Cluster, node: &str) -> mpsc::Receiver<WatchEvent<Pod>> {
    cluster.watch(watcher::Config::default().fields(&on_node(node)), Pod::trimmed)
}

/// Sets or removes twinat's condition, unless `pod` already has the wanted one. Returns whether it wrote.
///
/// The pod's owner comes and goes with that condition. Without an `owner`, the present one stays.
pub async fn set_condition(
    cluster: &Cluster,
    pod: &Pod,
    wanted: Option<&PodCondition>,
    owner: Option<&str>,
) -> Result<bool, String> {
    let present = pod.condition();
    let wanted = wanted.cloned().map(|mut wanted| {
        // The transition time changes only when the status does.
        let same = present.filter(|present| present.is_true() == wanted.is_true());
        let since = same.and_then(|present| present.last_transition_time.clone());
        wanted.last_transition_time = since.or_else(|| Some(Time(Timestamp::now())));
        wanted
    });
    let new_owner = owner.filter(|&owner| wanted.is_some() && pod.owner() != Some(owner));
    if wanted.as_ref() == present && new_owner.is_none() {
        return Ok(false);
    }
    let entries: Vec<_> = match wanted {
        Some(condition) => {
            [condition].into_iter().chain(new_owner.map(PodCondition::owned_by)).map(|entry| json!(entry)).collect()
        }
        None => [CONDITION, OWNER_CONDITION].map(|kind| json!({"$patch": "delete", "type": kind})).into(),
    };
    // With the UID the patch fails on a later pod of the same name.
    let patch = json!({"metadata": {"uid": pod.uid().0}, "status": {"conditions": entries}});
    let name = name_of(pod);
    match cluster.patch_strategically(&Kind::POD.named(&name.namespace, &name.name).status(), &patch).await {
        Err(cause) if !cause.is_not_found() => Err(format!("cannot set the condition {CONDITION}: {cause}")),
        _ => Ok(true),
    }
}

pub fn name_of(pod: &Pod) -> PodName {
    PodName { namespace: pod.namespace().unwrap_or_default(), name: pod.meta().name.clone().unwrap_or_default() }
}

fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}
