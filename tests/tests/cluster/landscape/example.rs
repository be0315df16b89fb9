//! deploy/example, by the steps that docs/deploy.md gives.

use super::pods::{create_keys, runnable};
use super::*;

#[test]
fn the_plain_example_joins_two_clusters() {
    let turn = Turn::take();
    let (seed, shoot) = turn.clusters();
    [seed, shoot].iter().for_each(|cluster| _ = cluster.kubectl("create namespace example"));
    create_keys([(seed, "example"), (shoot, "example")]);
    for (cluster, name) in [(seed, "seed"), (shoot, "shoot")] {
        let manifests = cluster
            .kubectl(&format!("kustomize {}", repository("deploy/example").join(name).display()))
            .replace("image: openvpn", &format!("image: {TOOLS_IMAGE}"))
            .replace("image: twinat:", &format!("image: {}:", FullCluster::TWINAT_REPOSITORY))
            .replace("vpn.example.com", &BALANCER.to_string());
        cluster.try_kubectl("apply -n example -f -", &manifests).success();
    }
    seed.expose("example", json!({"app": "vpn"}), BALANCER, 1194, 1194);
    let proxy = json!({"name": "proxy", "securityContext": {"runAsUser": 65532, "runAsGroup": PROXY_GID}});
    let patch = json!({"spec": {"template": runnable(json!({"spec": {"containers": [proxy]}}))}});
    seed.try_kubectl("patch -n example deployment vpn --patch-file=/dev/stdin", &patch.to_string()).success();

    let pod =
        seed.wait_for_pods("example", "app=vpn", 1, |pod| items(&pod["spec"]["containers"]).count() == 2).remove(0);
    assert_eq!(wait_for_cluster("an answer to the proxy", || who(seed, "example", name_of(&pod), "proxy")), "shoot");
    assert_eq!(who(seed, "example", name_of(&pod), "openvpn").as_deref(), Some("seed"));
    [seed, shoot].iter().for_each(|cluster| delete_workloads(cluster, "example"));
}
