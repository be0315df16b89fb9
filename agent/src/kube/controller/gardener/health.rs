//! A shoot's health, from what the agents at its seed end say.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::kube::events::Notice;
use crate::kube::pod::Pod;
use crate::kube::pod::names::SIDECAR_PORT;
use crate::status::{PeerState, Status, peer_fault};

const ANSWER_TIME: Duration = Duration::from_secs(5);

/// How the other end is, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PeerSummary {
    Agree,
    Silent,
    Lost,
    Mismatch,
}

/// One pod at the seed end, and what its agent says.
pub struct Reading {
    pub pod: String,
    pub status: anyhow::Result<Status>,
}

impl PeerSummary {
    pub fn new(state: PeerState, is_lost: bool) -> Self {
        match state {
            PeerState::Mismatch => PeerSummary::Mismatch,
            _ if is_lost => PeerSummary::Lost,
            PeerState::Agree => PeerSummary::Agree,
            PeerState::Silent => PeerSummary::Silent,
        }
    }

    pub fn of(status: &Status) -> Self {
        PeerSummary::new(status.peer.state, status.reachability.iter().any(|peer| peer.is_lost()))
    }

    pub fn name(self) -> &'static str {
        match self {
            PeerSummary::Agree => "agree",
            PeerSummary::Silent => "silent",
            PeerSummary::Lost => "lost",
            PeerSummary::Mismatch => "mismatch",
        }
    }
}

pub async fn ask(pod: &Pod) -> Reading {
    let ask = async {
        let address = SocketAddr::new(pod.address().context("it has no address")?, SIDECAR_PORT);
        let (_, body) = crate::fetch::get(TcpStream::connect(address).await?, &address.to_string(), "/status").await?;
        Ok(serde_json::from_slice(&body)?)
    };
    let status = tokio::time::timeout(ANSWER_TIME, ask)
        .await
        .unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within {ANSWER_TIME:?}")));
    Reading { pod: kube::ResourceExt::name_any(pod), status }
}

/// The first fault that an agent reports.
pub fn reported_fault(readings: &[Reading]) -> Option<Notice> {
    readings.iter().find_map(|Reading { pod, status }| {
        let status = status.as_ref().ok()?;
        let unready =
            status.faults.first().map(|fault| Notice::warning("AgentUnready", format!("in the pod {pod}: {fault}")));
        let peer = || peer_fault(&status.peer, &status.reachability);
        unready.or_else(|| {
            peer().map(|fault| Notice::warning(fault.reason, format!("in the pod {pod}: {}", fault.message)))
        })
    })
}

/// A silence, which is normal for a moment while a pod starts. `expects_a_peer` says that the shoot end has twinat.
pub fn silence(readings: &[Reading], expects_a_peer: bool) -> Option<Notice> {
    readings.iter().find_map(|Reading { pod, status }| match status {
        Err(cause) => {
            Some(Notice::warning("AgentSilent", format!("the agent in the pod {pod} cannot be asked: {cause:#}")))
        }
        Ok(status) if expects_a_peer && status.reachability.iter().any(|peer| peer.since.is_none()) => {
            Some(Notice::warning("PeerLost", format!("the agent in the pod {pod} has never heard the shoot end")))
        }
        Ok(_) => None,
    })
}

/// The condition in Gardener's form. It is `present` itself if that says the same.
pub fn condition(kind: &str, health: &Notice, present: Option<&Value>) -> Value {
    let (status, now) = (if health.is_warning { "False" } else { "True" }, json!(Time(Timestamp::now())));
    let same_status = present.filter(|present| present["status"] == status);
    if let Some(same) =
        same_status.filter(|present| present["reason"] == health.reason && present["message"] == health.message)
    {
        return same.clone();
    }
    json!({
        "type": kind, "status": status, "reason": health.reason, "message": health.message,
        "lastUpdateTime": now, "lastTransitionTime": same_status.map_or(&now, |present| &present["lastTransitionTime"]),
    })
}
