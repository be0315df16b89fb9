//! Pod templates with the labels, container names and variables of Gardener's VPN pods.

use serde_json::{Value, json};

use crate::Networks;

const HA: (&str, &str) = ("IS_HA", "true");
const SHOOT: (&str, &str) = ("IS_SHOOT_CLIENT", "true");

/// vpn-seed-server without HA.
pub fn seed_server(networks: &Networks) -> Value {
    let containers = [vpn2("vpn-seed-server", networks, &[]), plain("envoy-proxy")];
    template(json!({"app": "vpn-seed-server"}), "setup", &containers)
}

/// vpn-seed-server with HA, which never translates.
pub fn ha_seed_server(networks: &Networks) -> Value {
    let containers = [vpn2("vpn-seed-server", networks, &[HA]), plain("openvpn-exporter")];
    template(json!({"app": "vpn-seed-server"}), "setup", &containers)
}

/// vpn-shoot without HA.
pub fn shoot_client(networks: &Networks) -> Value {
    template(json!({"app": "vpn-shoot"}), "vpn-shoot-init", &[vpn2("vpn-shoot", networks, &[SHOOT])])
}

/// vpn-shoot with HA.
pub fn ha_shoot_client(networks: &Networks) -> Value {
    let [first, second] = ["vpn-shoot-s0", "vpn-shoot-s1"].map(|name| vpn2(name, networks, &[SHOOT, HA]));
    template(json!({"app": "vpn-shoot"}), "vpn-shoot-init", &[first, second, plain("tunnel-controller")])
}

/// kube-apiserver without HA, which never translates.
pub fn api_server() -> Value {
    json!({
        "metadata": {"labels": {"app": "kubernetes", "role": "apiserver"}},
        "spec": {
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532},
            "containers": [plain("kube-apiserver")],
        },
    })
}

/// kube-apiserver with HA.
pub fn ha_api_server(networks: &Networks) -> Value {
    let mut pod = api_server();
    let clients = ["vpn-client-0", "vpn-client-1", "vpn-path-controller"].map(|name| vpn2(name, networks, &[HA]));
    pod["spec"]["containers"].as_array_mut().expect("a list").extend(clients);
    pod["spec"]["initContainers"] = json!([vpn2("vpn-client-init", networks, &[HA])]);
    pod
}

/// A pod that knows nothing of vpn2, with `config` as its annotation.
pub fn annotated(config: &str) -> Value {
    json!({"metadata": {"annotations": {"twinat/config": config}}, "spec": {"containers": [plain("openvpn")]}})
}

fn template(labels: Value, init: &str, containers: &[Value]) -> Value {
    json!({"metadata": {"labels": labels}, "spec": {"initContainers": [plain(init)], "containers": containers}})
}

fn plain(name: &str) -> Value {
    json!({"name": name, "image": name})
}

fn vpn2(name: &str, networks: &Networks, more: &[(&str, &str)]) -> Value {
    let mut env = networks.vpn2_variables().map(|(name, value)| json!({"name": name, "value": value})).to_vec();
    env.extend(more.iter().map(|(name, value)| json!({"name": name, "value": value})));
    env.push(json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}));
    json!({"name": name, "image": name, "env": env})
}
