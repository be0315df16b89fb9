//! Kubernetes in the lab: a real kube-apiserver and etcd, with the lab playing kubelet.
//!
//! ```no_run
//! use twinat_lab::kube::{Cluster, Node, workloads};
//! # let lab = twinat_lab::Lab::builder().build();
//! let node = Node::new(Cluster::shared());
//! let _agent = node.install(&[]).start();
//! let pod = node.run_pod("vpn", workloads::seed_server(lab.networks()), lab.seed());
//! pod.wait_for("Programmed");
//! ```

mod cluster;
mod container;
mod node;
mod pod;
mod release;
pub mod workloads;

use std::path::{Path, PathBuf};

pub use cluster::Cluster;
pub use container::Image;
pub use node::{Node, Task};
pub use pod::Pod;
pub use release::{NodeAgent, Release};

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// The strings of a JSON list, which may be absent.
fn strings(list: &serde_json::Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(serde_json::Value::as_str)
}
