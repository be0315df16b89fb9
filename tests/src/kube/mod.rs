//! Kubernetes in the lab, in two sizes.
//!
//! A [`FullCluster`] has every component, down to a kubelet and containerd. A plain [`Cluster`] is a kube-apiserver and
//! etcd, and the lab plays kubelet on its [`Node`]s. That is much quicker, and can put a pod into any lab namespace:
//!
//! ```no_run
//! use twinat_lab::kube::{Cluster, Node, workloads};
//! # let lab = twinat_lab::Lab::builder().build();
//! let node = Node::new(Cluster::shared());
//! let _agent = node.install(&[]).start();
//! let pod = node.run_pod("vpn", workloads::seed_server(lab.networks()), lab.seed());
//! pod.wait_for("Programmed");
//! ```

mod cgroups;
mod cluster;
mod container;
mod controller;
mod full_cluster;
mod gardener;
mod machine;
mod node;
mod pod;
mod release;
mod tools_image;
pub mod workloads;

use std::path::{Path, PathBuf};

pub use cluster::Cluster;
pub use container::Image;
pub use controller::{ControllerRelease, Replica, Webhook};
pub use full_cluster::FullCluster;
pub use gardener::Shoot;
pub use node::{Node, Task};
pub use pod::Pod;
pub use release::{NodeAgent, Release};
pub use tools_image::TOOLS_IMAGE;

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A program or a folder that `make cluster-deps` has put into `.tools`.
fn installed(path: &str) -> PathBuf {
    let path = repository(".tools").join(path);
    assert!(path.exists(), "{} is missing: run `make cluster-deps`", path.display());
    path
}

/// The items of a JSON list, which may be absent.
pub fn items(list: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> {
    list.as_array().into_iter().flatten()
}

/// The strings of a JSON list, which may be absent.
fn strings(list: &serde_json::Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(serde_json::Value::as_str)
}
