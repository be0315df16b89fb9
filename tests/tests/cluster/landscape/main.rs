//! Two full clusters, a seed and a shoot, whose pods a real kubelet and containerd run.

mod example;
mod extension;
mod first_packet;
mod pods;
mod sidecars;

use std::net::Ipv4Addr;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::thread;

use serde_json::{Value, json};
use twinat_lab::kube::{FullCluster, TOOLS_IMAGE, items, repository, workloads};
use twinat_lab::*;

/// Where the seed's load balancers are.
const BALANCER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 11);

struct Landscape {
    seed: FullCluster,
    shoot: FullCluster,
}

/// The tests take turns, because they stop controllers and load the node.
struct Turn(MutexGuard<'static, Landscape>);

impl Turn {
    fn take() -> Self {
        static LANDSCAPE: LazyLock<Mutex<Landscape>> = LazyLock::new(|| {
            let starting = thread::spawn(|| FullCluster::start("shoot", 2));
            let (seed, shoot) = (FullCluster::start("seed", 1), starting.join().unwrap());
            seed.link(&shoot);
            Mutex::new(Landscape { seed, shoot })
        });
        Turn(LANDSCAPE.lock().expect("an earlier test has failed, and may have left things behind"))
    }

    fn clusters(&self) -> (&FullCluster, &FullCluster) {
        (&self.0.seed, &self.0.shoot)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        for cluster in [&self.0.seed, &self.0.shoot].into_iter().filter(|_| thread::panicking()) {
            let controller = "logs -n twinat -l app.kubernetes.io/instance=twinat --tail=30";
            for line in
                ["get pods -A", "get events -A --field-selector=type=Warning,reason!=MissingClusterDNS", controller]
            {
                eprintln!("{}", cluster.try_kubectl(line, "").stdout);
            }
        }
    }
}

/// Installs or upgrades the chart in the namespace `twinat`, with the lab's image.
fn install(cluster: &FullCluster, args: &[&str]) {
    let image = format!("--set=image.repository={}", FullCluster::TWINAT_REPOSITORY);
    let line = "upgrade --install twinat . -n twinat --create-namespace".split(' ');
    cluster.helm(line.chain(args.iter().copied()).chain([&*image])).success();
}

fn uninstall(cluster: &FullCluster) {
    cluster.helm("uninstall twinat -n twinat".split(' ')).success();
    wait_until_no_pods(cluster, "twinat");
}

fn scale_controller(cluster: &FullCluster, replicas: usize) {
    cluster.kubectl(&format!("scale -n twinat deployment twinat-controller --replicas={replicas}"));
    cluster.wait_for_pods("twinat", "app.kubernetes.io/name=twinat-controller", replicas, |_| true);
    if replicas == 0 {
        wait_until_no_pods(cluster, "twinat");
    }
}

fn wait_until_no_pods(cluster: &FullCluster, namespace: &str) {
    wait_for_cluster("the pods to go", || cluster.list(&format!("-n {namespace} pods")).is_empty().then_some(()));
}

fn delete_workloads(cluster: &FullCluster, namespace: &str) {
    cluster.kubectl(&format!("delete -n {namespace} deployments,services,pods --all --wait=false"));
    wait_until_no_pods(cluster, namespace);
}

fn twinat_image() -> String {
    format!("{}:{}", FullCluster::TWINAT_REPOSITORY, env!("CARGO_PKG_VERSION"))
}

fn has_twinat(pod: &Value) -> bool {
    items(&pod["spec"]["initContainers"]).any(|container| container["name"] == "twinat")
}

fn name_of(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap()
}

/// Dials the address that both clusters have, from a container. Returns the name of the host that answers.
fn who(cluster: &FullCluster, namespace: &str, pod: &str, container: &str) -> Option<String> {
    let line = format!("exec -n {namespace} {pod} -c {container} -- nc -w 2 {} {ECHO_PORT}", FullCluster::HOST);
    Some(Greeting::parse(cluster.try_kubectl(&line, "").stdout.as_bytes()).ok()?.host)
}
