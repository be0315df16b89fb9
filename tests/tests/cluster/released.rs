//! What `twinat node` says about programmed pods, against a recording of the released binary.

use serde_json::Value;
use twinat_lab::kube::{Cluster, Node, workloads};
use twinat_lab::recording::{ARROW, Facts};
use twinat_lab::*;

#[test]
fn programmed_pods_keep_their_conditions_json_and_metrics() {
    let (lab, node, mut facts) = (Lab::builder().build(), Node::new(Cluster::shared()), Facts::default());
    let release = node.install(&[]);
    let agent = release.start();
    let seed = node.run_pod("seed", workloads::seed_server(lab.networks()), lab.seed());
    let shoot = node.run_pod("shoot", workloads::shoot_client(lab.networks()), lab.shoot());
    wait_until("the ends to agree", || agent.wait_for("seed", "Programmed")["peer"] == "agree");
    let _open = lab.seed().proxy().connect("10.100.23.42").unwrap();
    let json = |line: &str| release.exec(&format!("{line} -o json")).success().parse::<Value>().unwrap();

    shoot.wait_for("Programmed");
    facts.add_metrics("node", &agent.metrics());
    facts.add_json_fields("status ", &json("status"));
    for command in ["status", "doctor", "flows"] {
        facts.add_json_fields(&format!("{command} --pod "), &json(&format!("{command} --pod {}", seed.id())));
    }
    let mut add_condition = |reason: &str| {
        let condition = seed.wait_for(reason);
        facts.add(format!("condition {reason}{ARROW}{}", condition["status"]));
        facts.add_json_fields(&format!("condition {reason} "), &condition);
    };
    add_condition("Programmed");
    seed.label("twinat/enabled-");
    add_condition("GracePeriod");

    assert!(agent.stop(Signal::SIGTERM).success());
    facts.add_json_fields("node --cleanup ", &json("node --cleanup"));
    facts.assert_as_released("node-programmed.txt");
}
