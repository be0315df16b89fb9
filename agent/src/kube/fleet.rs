//! Gathers a row for each shoot that has the extension, and for each other pod that has twinat.

use std::collections::BTreeSet;

use anyhow::Context;
use futures_util::StreamExt;
use kube::ResourceExt;
use kube::api::ListParams;
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::controller::gardener::{Extension, PeerSummary};
use super::node::api::{NodeStatus, PodSummary};
use super::objects::Kind;
use super::pod::Pod;
use super::pod::names::{SIDECAR_CONTAINER, SIDECAR_PORT};
use crate::status::{Status, peer_fault};

const CONCURRENT_PODS: usize = 16;

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub kind: RowKind,
    /// A shoot's control-plane namespace, or a pod's `NAMESPACE/NAME`.
    pub name: String,
    pub healthy: bool,
    pub version: Option<String>,
    pub plan_id: Option<String>,
    pub peer: Option<PeerSummary>,
    pub last_fault: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RowKind {
    Shoot,
    Pod,
}

/// What a container called `twinat` serves.
#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Node(NodeStatus),
    End(Box<Status>),
}

impl RowKind {
    pub fn name(self) -> &'static str {
        if self == RowKind::Shoot { "shoot" } else { "pod" }
    }
}

pub async fn rows(namespace: Option<&str>) -> anyhow::Result<Vec<Row>> {
    let cluster = Cluster::connect().await?;
    let mut extensions =
        match cluster.list_all(Kind::EXTENSION, namespace, ListParams::default(), Extension::trimmed).await {
            Err(cause) if cause.is_not_found() => Vec::new(),
            listed => listed.context("cannot list the Extensions")?,
        };
    extensions.retain(Extension::is_ours);
    let mut rows: Vec<_> = extensions.iter().map(shoot_row).collect();

    let mut pods = cluster
        .list_all(Kind::POD, namespace, ListParams::default(), Pod::trimmed)
        .await
        .context("cannot list the pods")?;
    if namespace.is_some() && pods.iter().any(|pod| pod.condition().is_some()) {
        let node_agents = ListParams::default().labels("app.kubernetes.io/name=twinat");
        let found = cluster
            .list_all(Kind::POD, None, node_agents, Pod::trimmed)
            .await
            .context("cannot list the node agents")?;
        pods.extend(found.into_iter().filter(|agent| agent.namespace().as_deref() != namespace));
    }
    let shoots: BTreeSet<_> = extensions.iter().map(Extension::namespace).collect();
    let is_a_shoots =
        |pod: &Pod| pod.injection_digest().is_some() && shoots.contains(&*pod.namespace().unwrap_or_default());
    pods.retain(|pod| !pod.has_ended() && !is_a_shoots(pod));

    let agents = pods.iter().filter(|pod| pod.has_container(SIDECAR_CONTAINER));
    let answers = futures_util::stream::iter(agents).map(|pod| ask(&cluster, pod)).buffered(CONCURRENT_PODS);
    rows.extend(answers.concat().await);
    // These were programmed once, and no node agent speaks for them now.
    let heard: BTreeSet<_> = rows.iter().map(|row| row.name.clone()).collect();
    let unheard = pods.iter().filter(|pod| pod.condition().is_some() && !heard.contains(&name_of(pod)));
    rows.extend(unheard.map(|pod| faulty_pod(pod, "no node agent answers for it".into())));

    rows.retain(|row| namespace.is_none_or(|wanted| row.name.split('/').next() == Some(wanted)));
    rows.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    Ok(rows)
}

fn shoot_row(extension: &Extension) -> Row {
    let report = extension.report();
    let error = extension.status.last_error["description"].as_str();
    Row {
        kind: RowKind::Shoot,
        name: extension.namespace().into(),
        healthy: error.is_none() && extension.health().is_some_and(|condition| condition["status"] == "True"),
        version: report.version,
        plan_id: report.plan_id,
        peer: report.peer,
        last_fault: error.map(String::from).or(report.last_fault),
    }
}

async fn ask(cluster: &Cluster, pod: &Pod) -> Vec<Row> {
    let object = Kind::POD.named(&pod.namespace().unwrap_or_default(), &pod.name_any());
    match cluster.ask_pod(&object, pod.agent_port().unwrap_or(SIDECAR_PORT)).await {
        Ok(Answer::Node(node)) => node.pods.iter().map(|summary| programmed_pod(&node.version, summary)).collect(),
        Ok(Answer::End(status)) => {
            let fault = status
                .faults
                .first()
                .cloned()
                .or_else(|| Some(peer_fault(&status.peer, &status.reachability)?.message));
            let repair = status.last_repair.as_ref().map(|repair| format!("repaired: {}", repair.damage.join("; ")));
            vec![Row {
                kind: RowKind::Pod,
                name: name_of(pod),
                healthy: fault.is_none(),
                peer: Some(PeerSummary::of(&status)),
                last_fault: fault.or(status.reload_error).or(repair),
                version: Some(status.version),
                plan_id: Some(status.plan.id),
            }]
        }
        Err(cause) => vec![faulty_pod(
            pod,
            pod.injection_trouble().unwrap_or_else(|| format!("its agent cannot be asked: {cause}")),
        )],
    }
}

fn programmed_pod(version: &str, summary: &PodSummary) -> Row {
    let peer = summary.peer.map(|state| PeerSummary::new(state, summary.peer_lost));
    let peer_fault = match peer {
        Some(PeerSummary::Mismatch) => Some("the two ends map addresses differently".into()),
        Some(PeerSummary::Lost) => Some("the other end is unreachable".into()),
        _ => None,
    };
    Row {
        kind: RowKind::Pod,
        name: summary.pod.to_string(),
        healthy: summary.is_fine(),
        version: Some(version.into()),
        plan_id: summary.plan_id.clone(),
        peer,
        last_fault: (!summary.programmed).then(|| format!("{}: {}", summary.reason, summary.message)).or(peer_fault),
    }
}

fn faulty_pod(pod: &Pod, fault: String) -> Row {
    Row {
        kind: RowKind::Pod,
        name: name_of(pod),
        healthy: false,
        version: None,
        plan_id: None,
        peer: None,
        last_fault: Some(fault),
    }
}

fn name_of(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}
