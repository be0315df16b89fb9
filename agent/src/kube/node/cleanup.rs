//! `twinat node --cleanup`: removes twinat's rules, routes and condition from every pod on the node.

use anyhow::{Result, bail};
use futures_util::StreamExt;
use serde::Serialize;

use super::api::PodName;
use super::pod_agent;
use super::pods::{self, name_of};
use super::sandbox::{SandboxError, SandboxResolver};
use crate::daemon::Removed;
use crate::kube::cluster::Cluster;
use crate::kube::pod::{Exemption, Pod};

const CONCURRENT_PODS: usize = 16;

/// A pod that had something to remove, or could not be cleaned.
#[derive(Debug, Serialize)]
pub struct CleanedPod {
    #[serde(flatten)]
    pub pod: PodName,
    #[serde(flatten)]
    pub removed: Option<Removed>,
    pub error: Option<String>,
}

/// A failure in one pod does not stop the others from being cleaned. With an `owner`, the pods of other owners are left.
pub async fn cleanup(node: &str, owner: Option<&str>) -> Result<Vec<CleanedPod>> {
    let cluster = Cluster::connect().await?;
    let sandboxes = SandboxResolver::new()?;
    let mut pods = pods::list(&cluster, node).await?;
    pods.retain(|pod| owner.is_none() || pod.owner().is_none() || pod.owner() == owner);
    let results =
        futures_util::stream::iter(&pods).map(|pod| clean(&cluster, &sandboxes, pod)).buffered(CONCURRENT_PODS);
    let results: Vec<_> = results.collect().await;
    let cleaned = pods.iter().zip(results).filter_map(|(pod, result)| match result {
        Ok(None | Some(Removed { table: false, routes: 0 })) => None,
        Ok(removed) => Some(CleanedPod { pod: name_of(pod), removed, error: None }),
        Err(error) => Some(CleanedPod { pod: name_of(pod), removed: None, error: Some(format!("{error:#}")) }),
    });
    Ok(cleaned.collect())
}

async fn clean(cluster: &Cluster, sandboxes: &SandboxResolver, pod: &Pod) -> Result<Option<Removed>> {
    let mut removed = None;
    if !pod.has_ended() && Exemption::of(pod).is_none() {
        let is_programmed = pod.condition().is_some_and(|condition| condition.is_true());
        match sandboxes.find(&pod.uid()).await {
            // It has no namespace of its own, and nothing says that it ever had rules.
            Err(SandboxError::NoProcess | SandboxError::OnlyHostNamespace) if !is_programmed => {}
            sandbox => removed = pod_agent::remove_rules(sandbox?.netns).await?,
        }
        if is_programmed && removed.is_none() {
            bail!("a node agent still keeps it; stop that first");
        }
    }
    pods::set_condition(cluster, pod, None, None).await.map_err(anyhow::Error::msg)?;
    Ok(removed)
}
