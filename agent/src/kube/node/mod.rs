//! Node mode: one process programs the network namespaces of the selected pods on its node.
//!
//! ```text
//! cluster (watches) -> controller (who is selected) -> one tenant task a pod -> end (the reconciler of `run`)
//!                                                        |-> the pod's condition, and the board (HTTP)
//! ```

pub mod api;
mod board;
mod cleanup;
mod cluster;
mod controller;
mod end;
mod finder;
mod pod;
pub mod selector;
mod shape;
mod tenant;
mod tenure;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::info;

pub use cleanup::{Cleaned, cleanup};
pub use controller::Selection;

use crate::daemon::http;

/// Keeps the selected pods programmed until the future is dropped. Their rules then stay.
pub async fn keep(
    selection: Selection,
    mode: api::Mode,
    grace: Duration,
    listen: SocketAddr,
) -> anyhow::Result<Infallible> {
    let (cluster, finder) = (cluster::Cluster::connect().await?, finder::Finder::new()?);
    let listener = http::bind(listen)?;
    // A pod takes about a dozen descriptors, and the usual soft limit is 1,024.
    _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));

    let selectors: Vec<_> = selection.pods.iter().map(ToString::to_string).collect();
    info!("watching the node {} for pods with {}", selection.node, selectors.join(" or "));
    let board = Arc::new(board::Board::new(&selection.node, mode));
    tokio::select! {
        Err(error) = http::serve(listener, board.clone()) => Err(error.into()),
        () = controller::run(tenant::Context { cluster, finder, mode, grace }, board, selection) => {
            bail!("the watch ended; all rules stay in place")
        }
    }
}
