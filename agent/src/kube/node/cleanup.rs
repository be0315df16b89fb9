//! The uninstall: removes twinat's rules, routes and condition from every pod on the node.

use anyhow::{Result, bail};
use futures_util::StreamExt;
use serde::Serialize;

use super::api::PodName;
use super::cluster::Cluster;
use super::end;
use super::finder::{Finder, Unfound};
use super::pod::Pod;
use super::shape::Exemption;
use crate::daemon::Removed;

const AT_ONCE: usize = 16;

/// A pod that had something to remove, or could not be cleaned.
#[derive(Debug, Serialize)]
pub struct Cleaned {
    #[serde(flatten)]
    pub pod: PodName,
    #[serde(flatten)]
    pub removed: Option<Removed>,
    pub error: Option<String>,
}

/// After one pod's failure it goes on with the others.
pub async fn cleanup(node: &str) -> Result<Vec<Cleaned>> {
    let (cluster, finder) = (Cluster::connect().await?, Finder::new()?);
    let pods = cluster.pods(node).await?;
    let outcomes = futures_util::stream::iter(&pods).map(|pod| clean(&cluster, &finder, pod)).buffered(AT_ONCE);
    let outcomes: Vec<_> = outcomes.collect().await;
    let cleaned = pods.iter().zip(outcomes).filter_map(|(pod, outcome)| match outcome {
        Ok(None | Some(Removed { table: false, routes: 0 })) => None,
        Ok(removed) => Some(Cleaned { pod: pod.name(), removed, error: None }),
        Err(error) => Some(Cleaned { pod: pod.name(), removed: None, error: Some(format!("{error:#}")) }),
    });
    Ok(cleaned.collect())
}

async fn clean(cluster: &Cluster, finder: &Finder, pod: &Pod) -> Result<Option<Removed>> {
    let mut removed = None;
    if !pod.has_ended() && Exemption::of(pod).is_none() {
        let is_programmed = pod.condition().is_some_and(|condition| condition.is_true());
        match finder.find(&pod.uid()).await {
            Err(Unfound::NoProcess | Unfound::OnlyInNode) if !is_programmed => {}
            place => removed = end::clean(place?.netns).await?,
        }
        if is_programmed && removed.is_none() {
            bail!("a node agent still keeps it; stop that first");
        }
    }
    cluster.set_condition(pod, None).await.map_err(anyhow::Error::msg)?;
    Ok(removed)
}
