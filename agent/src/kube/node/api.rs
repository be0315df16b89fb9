//! The JSON that a node agent serves about its pods.
//!
//! `/status` is a [`NodeStatus`]. `/status?pod=NAMESPACE/NAME` is a [`PodStatus`], or 404 with the cause as text.

use std::fmt;
use std::str::FromStr;

use nat_core::Side;
use serde::{Deserialize, Serialize};

use crate::status::{PeerState, Status};

/// The state of `twinat node`. A client can tell it from a [`Status`] by the key `pods`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub version: String,
    pub node: String,
    pub mode: Mode,
    /// Why the agent is not ready. A problem with a single pod never makes the agent unready.
    pub faults: Vec<String>,
    /// Why the API server cannot be watched at present.
    pub api_error: Option<String>,
    pub pods: Vec<PodSummary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Program,
    DryRun,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodSummary {
    #[serde(flatten)]
    pub pod: PodName,
    /// The status of the condition `twinat/Programmed`.
    pub programmed: bool,
    pub reason: Reason,
    /// Already escaped for a terminal.
    pub message: String,
    pub side: Option<Side>,
    pub plan_id: Option<String>,
    pub peer: Option<PeerState>,
    /// Traffic no longer gets to a peer and back.
    #[serde(default)]
    pub peer_lost: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodStatus {
    #[serde(flatten)]
    pub summary: PodSummary,
    /// `None` while the pod has no process.
    pub netns: Option<PodNetns>,
    /// The `nameserver` lines of the pod's `resolv.conf`. Like `api_server`, these must never be routed into the
    /// tunnel.
    pub resolv_conf: String,
    pub api_server: Option<String>,
    /// `None` while no reconciler runs for the pod; the summary says why.
    pub status: Option<Status>,
}

/// The reason of the condition `twinat/Programmed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The pod's present settings are in force.
    Programmed,
    /// It no longer matches, and keeps its rules until the grace period ends.
    GracePeriod,
    /// It never translates, or has a twinat of its own.
    NotNeeded,
    /// It would be programmed but for `--dry-run`.
    DryRun,
    /// It has no process yet, or its rules are being applied for the first time.
    Pending,
    InvalidSettings,
    HostNetwork,
    /// Its namespace could not be entered, or its rules could not be applied.
    Failed,
    /// Its rules are due to be removed, but are still there.
    Removing,
}

/// `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

/// Identifies a pod's network namespace by a process that is in it. This does not keep the namespace alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodNetns {
    /// In the node's PID namespace.
    pub pid: u32,
    /// The namespace's inode. It no longer matches if the process id has been reused by another process.
    pub inode: u64,
}

impl PodSummary {
    /// Whether the pod is as intended, and no fault of its peer is known.
    pub fn is_fine(&self) -> bool {
        let as_intended =
            self.programmed || matches!(self.reason, Reason::NotNeeded | Reason::DryRun | Reason::GracePeriod);
        as_intended && !self.peer_lost && self.peer != Some(PeerState::Mismatch)
    }
}

impl FromStr for PodName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('/') {
            Some((namespace, name)) if is_object_name(namespace) && is_object_name(name) => {
                Ok(PodName { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("not a pod; write NAMESPACE/NAME, such as kube-system/vpn-shoot-0".into()),
        }
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Whether Kubernetes could have a node, a namespace or a pod of this name. Such a name is safe in a query.
pub fn is_object_name(text: &str) -> bool {
    (1..=253).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}
