//! What a node agent says about its pods, and how a command follows that into a pod.
//!
//! `/status` is a [`NodeStatus`]. `/status?pod=NAMESPACE/NAME` is a [`PodStatus`], or 404 with the cause as text.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::{fmt, io};

use nat_core::Side;
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use serde::{Deserialize, Serialize};

use crate::desired::EssentialAddress;
use crate::status::{PeerState, Status};

/// The state of `twinat node`. The key `pods` tells it from a [`Status`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub version: String,
    pub node: String,
    pub mode: Mode,
    /// Why the agent is not ready. One pod's trouble is never among these.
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
    /// Escaped already.
    pub message: String,
    pub side: Option<Side>,
    pub plan_id: Option<String>,
    pub peer: Option<PeerState>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodStatus {
    #[serde(flatten)]
    pub summary: PodSummary,
    /// `None` while the pod has no process.
    pub netns: Option<PodNetns>,
    /// The addresses that the pod cannot do without, as the text of a `resolv.conf` and the API server's host.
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
    /// It has no process yet, or its first round is under way.
    Pending,
    InvalidSettings,
    HostNetwork,
    /// The kernel or the namespace stands in the way.
    Failed,
    /// Its rules are to go, and have not yet.
    Removing,
}

/// `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

/// A pod's network namespace, by a process that is in it. Holding this keeps nothing alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodNetns {
    /// In the node's PID namespace.
    pub pid: u32,
    /// Tells the namespace from that of a later process with the same id.
    pub inode: u64,
}

impl PodName {
    /// The path and query that ask for this pod's [`PodStatus`].
    pub fn status_path(&self) -> String {
        format!("/status?pod={self}")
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

impl PodStatus {
    /// What `daemon::essential::own` would find inside the pod.
    pub fn essential(&self) -> Vec<EssentialAddress> {
        crate::daemon::essential::from(&self.resolv_conf, self.api_server.as_deref())
    }
}

impl PodNetns {
    /// Moves the calling thread, and the threads that it starts from then on, into the namespace.
    pub fn enter(&self) -> io::Result<()> {
        let gone = || {
            let cause =
                "the pod's process is gone, or this is not the node's PID namespace; run this in the node agent";
            io::Error::new(io::ErrorKind::NotFound, cause)
        };
        let lacks = |capability| {
            let cause = format!("entering a pod's network namespace takes {capability}, which this process lacks");
            io::Error::new(io::ErrorKind::PermissionDenied, cause)
        };
        let file = File::open(format!("/proc/{}/ns/net", self.pid)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => gone(),
            io::ErrorKind::PermissionDenied => lacks("CAP_SYS_PTRACE"),
            _ => error,
        })?;
        if file.metadata()?.ino() != self.inode {
            return Err(gone());
        }
        setns(file, CloneFlags::CLONE_NEWNET).map_err(|errno| match errno {
            Errno::EPERM => lacks("CAP_SYS_ADMIN"),
            errno => errno.into(),
        })
    }
}

/// Whether Kubernetes could have a node, a namespace or a pod of this name. Such a name is safe in a query.
pub fn is_object_name(text: &str) -> bool {
    (1..=253).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}
