//! What a node agent says when something is wrong.

use std::net::TcpListener;

use super::*;

#[test]
fn events_tell_of_a_mismatch_of_bad_settings_and_of_the_recovery() {
    let (lab, node) = (Lab::builder().build(), Node::new(Cluster::shared()));
    let _agent = node.install(&[]).start();
    let [_seed, shoot] = run_vpn(&node, &lab);
    let events = || Cluster::shared().events(node.name());
    assert_eq!(events(), [""; 0]);

    for (config, reason, words) in [
        ("shoot-nodes: 10.251.0.0/22", "PlanMismatch", "10.251.0.0/22"),
        ("", "Recovered", "no fault"),
        ("shoot-nodes: 10.0.0.0/33", "InvalidSettings", "10.0.0.0/33"),
    ] {
        shoot.configure(config);
        wait_until(reason, || events().iter().any(|event| event.starts_with(reason) && event.contains(words)));
    }
}

#[test]
fn a_list_that_is_never_answered_is_given_up_and_tried_again() {
    let (node, folder) = (Node::new(Cluster::shared()), Scratch::new());
    let silent = node.agent_netns().enter(|| TcpListener::bind("127.0.0.1:8080")).unwrap();
    silent.set_nonblocking(true).unwrap();
    let config = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:8080"}}],
    });
    let mut release = node.install(&[]);
    release.kubeconfig = folder.write("kubeconfig", config.to_string());
    let agent = release.spawn();

    let _held = [1, 2].map(|nth| wait_for_cluster(&format!("request {nth}"), || silent.accept().ok()));
    agent.parent.wait_for_log("did not answer within");
    assert_eq!((agent.metrics().get("node_api_up", &[]), agent.get("/readyz")), (Some(0.0), None));
}
