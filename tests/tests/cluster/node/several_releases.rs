//! A cluster that is both a seed and a shoot.

use super::*;

/// A seed end and a shoot end without the label `twinat/enabled`, in a namespace that the seed's preset selects.
fn run_both_ends<'a>(node: &'a Node, namespaces: &[Netns; 2]) -> Vec<Pod<'a>> {
    Cluster::shared().kubectl(&format!("label namespace {} gardener.cloud/role=shoot", node.name()));
    namespaces[1].set_forwarding(true);
    let networks = Networks::overlapping();
    let mut pods = node.create_pods([
        ("server".into(), workloads::seed_server(&networks)),
        ("client".into(), workloads::shoot_client(&networks)),
    ]);
    pods.iter_mut().zip(namespaces).for_each(|(pod, netns)| pod.start_process(netns));
    pods
}

#[test]
fn each_of_two_releases_keeps_to_its_own_pods() {
    let (node, namespaces) = (Node::new(Cluster::shared()), ["server", "client"].map(Netns::new));
    let pods = run_both_ends(&node, &namespaces);
    let of_the_seed = node.install(&["--values=values-seed.yaml", "--set=deletionGracePeriod=0s"]);
    let scope = format!("--set=namespaceSelector=kubernetes.io/metadata.name={}", node.name());
    let of_the_shoot = node
        .install_as("twinat-shoot", &["--values=values-shoot.yaml", &scope, "--set=deletionGracePeriod=0s,port=9480"]);
    let (first, second) = (of_the_seed.start(), of_the_shoot.spawn());
    pods.iter().for_each(|pod| _ = pod.wait_for("Programmed"));

    // With its own agent gone, nothing but the owner's name protects the shoot end.
    drop((first, second));
    let first = of_the_seed.start();
    holds_for("both keep their rules", 4 * brief(), || namespaces.iter().all(is_programmed));
    assert_eq!((first.pods().len(), pods[1].condition()["reason"].take()), (1, json!("Programmed")));
    drop(first);
    of_the_seed.exec("node --cleanup").success();
    assert_eq!(namespaces.each_ref().map(is_programmed), [false, true]);
    of_the_shoot.exec("node --cleanup").success();
    assert!(!is_programmed(&namespaces[1]));
}

#[test]
fn one_release_serves_both() {
    let (node, namespaces) = (Node::new(Cluster::shared()), ["server", "client"].map(Netns::new));
    let _pods = run_both_ends(&node, &namespaces);
    let agent = node.install(&["--values=values-seed.yaml", "--values=values-both.yaml"]).start();
    assert_eq!(["server", "client"].map(|name| agent.wait_for(name, "Programmed")["side"].take()), ["seed", "shoot"]);

    Cluster::shared().kubectl(&format!("label namespace {} gardener.cloud/role-", node.name()));
    agent.wait_for("client", "GracePeriod");
    drop(agent);
    let second = format!("--set=namespaceSelectors[0]=kubernetes.io/metadata.name={}", node.name());
    node.install(&["--values=values-seed.yaml", "--values=values-both.yaml", &second])
        .start()
        .wait_for("client", "Programmed");
}
