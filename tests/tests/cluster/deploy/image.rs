//! The image under crun, with the security settings of the manifests.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use twinat_lab::kube::{Image, Task};

use super::*;

static IMAGE: LazyLock<Image> = LazyLock::new(Image::build);

/// As the kubelet does before it starts the next container.
fn wait_for_startup(netns: &Netns, container: &Value, task: &Task) {
    let probe = &container["startupProbe"]["httpGet"];
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, probe["port"].as_u64().unwrap() as u16));
    wait_until("the startup probe", || {
        assert_eq!(task.parent.exit_status(), None, "the container ended");
        netns.http_get(address, probe["path"].as_str().unwrap()).is_ok_and(|response| response.status == 200)
    });
}

const NET_ADMIN: u64 = 1 << 12;
const SYS_PTRACE: u64 = 1 << 19;
const SYS_ADMIN: u64 = 1 << 21;
const BPF: u64 = 1 << 39;

/// It has just these capabilities, can gain no more, and has a seccomp filter.
#[track_caller]
fn assert_confined(task: &Task, capabilities: u64) {
    let found = ["CapEff", "CapBnd", "NoNewPrivs", "Seccomp"].map(|field| task.container_status(field));
    let mask = format!("{capabilities:016x}");
    assert_eq!(found, [&mask, &mask, "1", "2"]);
}

#[test]
fn the_sidecars_carry_traffic_with_net_admin_and_at_the_shoot_end_bpf() {
    let (cluster, lab) = (Cluster::shared(), Lab::builder().build());
    let (node, proxy) = (Node::new(cluster.clone()), lab.seed().proxy());
    assert_eq!(proxy.who("10.100.23.42"), "seed-end");

    let ends = [
        ("vpn-seed-server", workloads::seed_server(lab.networks()), lab.seed(), NET_ADMIN),
        ("vpn-shoot", workloads::shoot_client(lab.networks()), lab.shoot(), NET_ADMIN | BPF),
    ];
    let sidecars = ends.map(|(name, template, end, capabilities)| {
        let objects = cluster.admit(&cluster.kustomize(name, "Deployment", name, &template));
        let spec = pod_spec(&objects);
        assert_eq!(sidecar(spec)["securityContext"]["readOnlyRootFilesystem"], true);
        let task = IMAGE.start(&node, end, spec, sidecar(spec), &[]);
        wait_for_startup(end, sidecar(spec), &task);
        assert_confined(&task, capabilities);
        task
    });
    proxy.assert_reaches_shoot("10.100.23.42");
    assert_eq!(lab.seed().client().who("10.100.23.42"), "seed-end");
    // As PID 1 it gets only the signals that it handles.
    assert!(sidecars.iter().all(|task| task.stop(Signal::SIGTERM).success()));
    proxy.assert_reaches_shoot("10.96.0.1");
}

#[test]
fn the_node_agent_carries_traffic_with_the_charts_settings_and_in_cluster_credentials() {
    let (lab, node) = (Lab::builder().build(), Node::new(Cluster::shared()));
    let _pods = [
        node.run_pod("seed", workloads::seed_server(lab.networks()), lab.seed()),
        node.run_pod("shoot", workloads::shoot_client(lab.networks()), lab.shoot()),
    ];
    assert_eq!(lab.seed().proxy().who("10.100.23.42"), "seed-end");

    let agent = IMAGE.start_node_agent(&node.install(&[]));
    agent.wait_ready();
    assert_confined(&agent, NET_ADMIN | SYS_PTRACE | SYS_ADMIN | BPF);
    lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
}

#[test]
fn the_image_has_one_program_and_the_licences_of_its_libraries() {
    let root = IMAGE.root();
    assert_eq!(fs::read_dir(root.join("usr/bin")).unwrap().count(), 1);
    let sources = fs::read_to_string(root.join("usr/share/doc/twinat/library-sources")).unwrap();
    assert!(["libnftnl=", "libmnl=", "glibc="].iter().all(|source| sources.contains(source)), "{sources}");
    assert!(fs::read_to_string(root.join("usr/share/doc/libnftnl11/copyright")).unwrap().contains("GPL"));
    assert!(root.join("usr/share/common-licenses/GPL-2").is_file());

    let version = env!("CARGO_PKG_VERSION");
    assert!(read("deploy/chart/Chart.yaml").contains(&format!("appVersion: {version}\n")));
    for file in ["vpn-seed-server", "vpn-shoot", "kube-apiserver"].map(|name| format!("kustomize/{name}/sidecar.yaml"))
    {
        assert!(read(&format!("deploy/{file}")).contains(&format!("image: twinat:{version}\n")), "{file}");
    }
}
