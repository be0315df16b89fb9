//! Pod templates that really run, in the lab's image of tools.

use std::collections::BTreeSet;

use super::*;

/// Gives every container of a template the lab's image, in which it sleeps. Init containers end at once.
pub fn runnable(mut template: Value) -> Value {
    for (list, command) in [("initContainers", "true"), ("containers", "exec sleep 86400")] {
        for container in template["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            run(container, command);
        }
    }
    template["spec"]["terminationGracePeriodSeconds"] = 1.into();
    template["spec"]["automountServiceAccountToken"] = false.into();
    template
}

pub fn run(container: &mut Value, script: &str) {
    (container["image"], container["command"]) = (TOOLS_IMAGE.into(), json!(["sh", "-ec", script]));
}

/// Makes it a proxy that dials the shared address at its first instant, and then tells the witness that it has.
pub fn dial_at_once(container: &mut Value) {
    let [host, witness] =
        [FullCluster::HOST, FullCluster::WITNESS].map(|address| format!("nc -w 1 {address} {ECHO_PORT}"));
    run(container, &format!("{host} || true; until {witness}; do sleep 1; done; exec sleep 86400"));
    container["securityContext"] = json!({"runAsUser": 65532, "runAsGroup": PROXY_GID});
}

/// How many sandboxes have reached the cluster's host at the witness's address. Each has an address of its own.
pub fn witnessed(cluster: &FullCluster) -> usize {
    let visits = cluster.host.visits().into_iter().filter(|visit| visit.local == ip(FullCluster::WITNESS));
    visits.map(|visit| visit.peer).collect::<BTreeSet<_>>().len()
}

/// How many connections the cluster's host has had at the address that both clusters have.
pub fn visits(cluster: &FullCluster) -> usize {
    cluster.host.visits().iter().filter(|visit| visit.local == ip(FullCluster::HOST)).count()
}

pub fn deployment(namespace: &str, name: &str, replicas: usize, template: Value) -> Value {
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// One end as Gardener runs it: an init container with vpn2's rules, and OpenVPN with the keys in the Secret `vpn-keys`.
pub fn gardeners_end(side: Side) -> Value {
    let networks = Networks::overlapping();
    let vpn2 = Vpn2::new(side, &networks);
    let (template, role) = match side {
        Side::Seed => {
            let routes = vpn2
                .routes
                .iter()
                .map(|alias| format!("echo iroute {} {} >>/tmp/DEFAULT; ", alias.network(), alias.netmask()));
            let server = "--proto tcp4-server --topology subnet --server-ipv6 fd8f:6d53:b97a:1::/96 --dh none \
                          --client-config-dir /tmp --max-routes-per-client 10000 --keepalive 1 20";
            (workloads::seed_server(&networks), format!("{}exec openvpn {server}", routes.collect::<String>()))
        }
        Side::Shoot => {
            let client =
                format!("--client --proto tcp4-client --remote {BALANCER} --connect-retry 1 1 --connect-timeout 2");
            (workloads::shoot_client(&networks), format!("exec openvpn {client}"))
        }
    };
    let mut template = runnable(template);
    let spec = &mut template["spec"];

    let setup = ["echo 1 >/proc/sys/net/ipv4/ip_forward; openvpn --mktun --dev tun0; ip link set tun0 up".to_owned()];
    let rules = vpn2.rules.iter().map(|(table, rule)| format!("iptables -t {table} -A {rule}"));
    let routes = vpn2.routes.iter().map(|alias| format!("ip route replace {alias} dev tun0"));
    run(&mut spec["initContainers"][0], &setup.into_iter().chain(rules).chain(routes).collect::<Vec<_>>().join("\n"));
    spec["initContainers"][0]["securityContext"] = json!({"privileged": true});

    let vpn = &mut spec["containers"][0];
    run(vpn, &format!("{role} --dev tun0 --disable-dco --ca /keys/ca.crt --cert /keys/tls.crt --key /keys/tls.key"));
    vpn["securityContext"] = json!({"capabilities": {"add": ["NET_ADMIN"]}});
    vpn["volumeMounts"] = json!([{"name": "keys", "mountPath": "/keys"}, {"name": "tun", "mountPath": "/dev/net/tun"}]);
    spec["volumes"] = json!([{"name": "keys", "secret": {"secretName": "vpn-keys"}}, {"name": "tun", "hostPath": {"path": "/dev/net/tun"}}]);
    if side == Side::Seed {
        dial_at_once(&mut spec["containers"][1]);
    }
    template
}

/// Creates the Secret `vpn-keys` at both ends, as the example's instructions say.
pub fn create_keys(ends: [(&FullCluster, &str); 2]) {
    let folder = Scratch::new();
    let keys = folder.path().join("keys");
    Netns::new("keys").run(&format!("{} {}", repository("deploy/example/make-keys").display(), keys.display()));
    for ((cluster, namespace), name) in ends.into_iter().zip(["seed", "shoot"]) {
        cluster.kubectl(&format!(
            "create -n {namespace} secret generic vpn-keys --from-file={}",
            keys.join(name).display()
        ));
    }
}
