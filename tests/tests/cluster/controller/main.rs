//! `twinat controller` against a real API server, under the chart's service account. No kubelet runs here.

mod admission;
mod contract;
mod replicas;

use std::sync::LazyLock;

use serde_json::{Value, json};
use twinat_lab::kube::{Cluster, ControllerRelease, Replica, Webhook, items, workloads};
use twinat_lab::*;

/// A seed with one replica. The tests keep apart by their shoots.
struct Seed {
    cluster: Cluster,
    release: ControllerRelease,
    replica: Replica,
}

static SEED: LazyLock<Seed> = LazyLock::new(|| {
    let cluster = Cluster::start();
    cluster.define_gardeners_kinds();
    let release = cluster.install_controller(&[
        "--set=imagePullSecrets[0].name=for-the-seed",
        r#"--set-literal=registryCredentials.for-the-seed={"auths": {}}"#,
        "--set=controller.shootImage=mirror.invalid/twinat:1,controller.shootImagePullSecret=for-shoots",
        "--set=controller.healthInterval=1s,controller.fallbackAfter=2s",
    ]);
    cluster.kubectl("create -n twinat secret generic for-shoots --from-literal=for-shoots=secret");
    Seed { replica: release.start(), cluster, release }
});

impl Seed {
    fn webhook(&self) -> Webhook {
        self.replica.connect(&self.release.bundle()).unwrap()
    }
}

fn seed_server() -> Value {
    workloads::seed_server(&Networks::overlapping())
}

fn is_injected(response: &Value) -> bool {
    assert_eq!(response["allowed"], true, "{response}");
    items(&response["patch"]).any(|change| change["path"].as_str().unwrap().starts_with("/spec/initContainers"))
}
