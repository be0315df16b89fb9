//! The HA kube-apiserver, with twinat from the kustomize component and from `twinat inject`.

use super::pods::{deployment, dial_at_once, runnable, visits, witnessed};
use super::*;

const SELECTOR: &str = "role=apiserver";

fn api_server(networks: &Networks) -> Value {
    let mut template = runnable(workloads::ha_api_server(networks));
    dial_at_once(&mut template["spec"]["containers"][0]);
    template
}

fn apply_component(cluster: &FullCluster, namespace: &str, template: &Value) {
    let manifests = cluster.kustomize("kube-apiserver no-scrape-config", "Deployment", "kube-apiserver", template);
    let manifests = manifests.replace("image: twinat:", &format!("image: {}:", FullCluster::TWINAT_REPOSITORY));
    assert!(!manifests.contains("ScrapeConfig"));
    cluster.try_kubectl(&format!("apply -n {namespace} -f -"), &manifests).success();
}

#[test]
fn with_a_bad_range_the_proxy_never_starts() {
    let turn = Turn::take();
    let (seed, _) = turn.clusters();
    seed.kubectl("create namespace bad-range");
    let template = api_server(&Networks::overlapping()).to_string().replace("10.250.8.0/22", "10.250.8.0/33");
    let before = witnessed(seed);
    apply_component(seed, "bad-range", &template.parse().unwrap());
    seed.kubectl("scale -n bad-range deployment kube-apiserver --replicas=4");

    let has_failed_twice = |pod: &Value| {
        let status = &pod["status"]["initContainerStatuses"][0];
        status["restartCount"].as_u64() >= Some(2) && status["lastState"].to_string().contains("10.250.8.0/33")
    };
    wait_for_cluster("twinat-init to fail", || {
        (seed.pods("bad-range", SELECTOR).iter().filter(|pod| has_failed_twice(pod)).count() == 4).then_some(())
    });
    assert_eq!(witnessed(seed), before);
    delete_workloads(seed, "bad-range");
}

#[test]
fn kube_apiserver_stays_ready_when_its_agent_is_killed() {
    let turn = Turn::take();
    let (seed, _) = turn.clusters();
    seed.kubectl("create namespace killed");
    let (mut template, strays) = (api_server(&Networks::overlapping()), visits(seed));
    // It lets the pod's own shell see the agent, and kill it.
    template["spec"]["shareProcessNamespace"] = true.into();
    template["spec"]["containers"][1]["securityContext"] = json!({"runAsUser": 0, "runAsNonRoot": false});
    apply_component(seed, "killed", &template);
    template["metadata"]["labels"]["way"] = "injected".into();
    let manifest = deployment("killed", "injected", 1, template).to_string();
    let mut inject = Netns::new("inject").command(twinat_binary());
    inject.args(["inject", "-", "--image", &twinat_image()]);
    seed.try_kubectl("apply -f -", &Outcome::of(inject, &manifest).success()).success();

    let before = seed.wait_for_pods("killed", SELECTOR, 2, has_twinat);
    for pod in &before {
        let exec = |container: &str, line: &str| {
            seed.try_kubectl(&format!("exec -n killed {} -c {container} -- {line}", name_of(pod)), "")
        };
        let agent = || {
            let processes = exec("vpn-client-0", "ps -o pid,args").success();
            let line = processes.lines().find(|line| line.contains("twinat run") && !line.contains("--restart"))?;
            line.split_whitespace().next().map(String::from)
        };
        let first = wait_for_cluster("the agent", agent);
        exec("vpn-client-0", &format!("kill -KILL {first}")).success();
        wait_for_cluster("another agent", || agent().filter(|next| *next != first));
        wait_for_cluster("it to be ready", || {
            exec("vpn-client-0", "wget -qO- 127.0.0.1:9470/readyz").succeeded().then_some(())
        });
    }
    let statuses = |pods: &[Value]| pods.iter().map(|pod| pod["status"].clone()).collect::<Vec<_>>();
    assert_eq!(statuses(&seed.pods("killed", SELECTOR)), statuses(&before));
    assert_eq!(visits(seed), strays);
    delete_workloads(seed, "killed");
}
