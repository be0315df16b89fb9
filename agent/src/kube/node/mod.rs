//! Node mode: one process programs the network namespaces of the selected pods on its node.
//!
//! ```text
//! pods ------> controller ---> pod_task, one for each pod ---> pod_agent: the daemon of `twinat run`,
//! (watches)    (selects pods)    | asks lifecycle what to do              in the pod's namespace
//!                                | asks sandbox where the pod is
//!                                v
//!                              pod_state ---> publisher: the pod's condition in the API server
//!                                        |--> notifier: its Events
//!                                        \--> registry: /status, /readyz and /metrics
//! ```

pub mod api;
mod cleanup;
mod controller;
mod lifecycle;
pub mod netns;
mod notifier;
mod pod_agent;
mod pod_state;
mod pod_task;
mod pods;
mod publisher;
mod registry;
mod sandbox;
pub mod selector;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::info;

pub use cleanup::{CleanedPod, cleanup};
pub use controller::Selection;

use super::cluster::Cluster;
use super::events::Events;
use crate::daemon::http;

/// Keeps the selected pods programmed until the future is dropped. Their rules then stay.
pub async fn run(
    selection: Selection,
    mode: api::Mode,
    grace: Duration,
    owner: Option<String>,
    no_fast_path: bool,
    listen: SocketAddr,
) -> anyhow::Result<Infallible> {
    let cluster = Cluster::connect().await?;
    let sandboxes = sandbox::SandboxResolver::new()?;
    let listener = http::bind(listen)?;
    // A pod takes about a dozen descriptors, and the usual soft limit is 1,024.
    _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));

    let selectors: Vec<_> = selection.pods.iter().map(ToString::to_string).collect();
    info!("watching the node {} for pods with {}", selection.node, selectors.join(" or "));
    let registry = Arc::new(registry::PodRegistry::new(&selection.node, mode));
    let events = Events::new(&cluster, &selection.node);
    tokio::select! {
        Err(error) = http::serve(listener, None, registry.clone()) => Err(error.into()),
        () = controller::run(pod_task::TaskContext { cluster, events, sandboxes, mode, grace, owner, no_fast_path }, registry, selection) => {
            bail!("the watch ended; all rules stay in place")
        }
    }
}
