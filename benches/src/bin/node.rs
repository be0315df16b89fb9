//! `twinat node` with many pods, against a real API server.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::Result;
use twinat_bench::{Comparison, Group, Target, Unit};
use twinat_lab::kube::{Cluster, Node, Release, workloads};
use twinat_lab::{Netns, Networks, patience};

const ROUNDS: usize = 7;

fn main() -> Result<()> {
    let cluster = Cluster::start();
    let nodes = [200, 20].map(|count| (Node::new(cluster.clone()), count));
    // Each is the installed chart, the pods' namespaces, and the pods, which must stay alive.
    let [large, small] = nodes.each_ref().map(|(node, count)| {
        let mut template = workloads::seed_server(&Networks::overlapping());
        template["metadata"]["labels"]["twinat/enabled"] = "true".into();
        let mut pods = node.create_pods((0..*count).map(|index| (format!("vpn-{index}"), template.clone())));
        let namespaces: Vec<_> = pods.iter().map(|pod| Netns::new(&pod.id())).collect();
        for (pod, netns) in pods.iter_mut().zip(&namespaces) {
            netns.ip("tuntap add tun0 mode tun\nlink set tun0 up\naddress add 10.100.23.42/32 dev lo");
            pod.start_process(netns);
        }
        (node.install(&[]), namespaces, pods)
    });

    let mut group = Group::new("node");
    // The first comparison's runs also give the memory samples for the second.
    let peaks = RefCell::new(Vec::new());
    group.add(
        Comparison::new("`node`, 200 pods: time to program", Unit::cost("ms"), Target::Growth(12.0))
            .rounds(ROUNDS)
            .ours("200 pods", || {
                let (millis, peak) = program(&large.0, &large.1);
                peaks.borrow_mut().push(peak);
                millis
            })
            .baseline("20 pods", || program(&small.0, &small.1).0),
    );
    group.add(
        Comparison::new("`node`, 200 pods: peak memory", Unit::cost("MiB"), Target::Limit(100.0))
            .rounds(ROUNDS)
            .ours("200 pods", || peaks.borrow_mut().remove(0))
            .reference("20 pods", || program(&small.0, &small.1).1),
    );
    group.save()
}

/// Starts an agent on pods without rules. Returns the milliseconds until it is ready, and its peak MiB after a scrape.
fn program(release: &Release<'_>, namespaces: &[Netns]) -> (f64, f64) {
    let is_routed = |netns: &Netns| {
        netns.enter(|| std::fs::read_to_string("/proc/thread-self/net/route")).is_ok_and(|all| all.contains("tun0"))
    };
    let start = Instant::now();
    let agent = release.spawn();
    while agent.get("/readyz").is_none() {
        assert!(start.elapsed() < patience(), "the agent is not ready");
        std::thread::sleep(Duration::from_millis(2));
    }
    let millis = start.elapsed().as_secs_f64() * 1e3;

    assert_eq!(agent.metrics().count("node_pods_programmed", &[]), namespaces.len() as u64);
    assert!(namespaces.iter().all(is_routed));
    let peak = agent.status("VmHWM").parse::<f64>().expect("a number of KiB") / 1024.0;
    drop(agent);
    assert_eq!(release.exec("node --cleanup").success().lines().count(), namespaces.len());
    (millis, peak)
}
