//! Pods whose proxy dials from its first instant. Without rules, that connection reaches the seed's own host.

use super::pods::{deployment, dial_at_once, runnable, visits, witnessed};
use super::*;

const PODS: usize = 50;
const CONFIG: &str = "side: seed\nseed-pods: 10.100.0.0/16\nshoot-pods: 10.100.0.0/16\n";

/// Counts from the moment at which it is made.
struct Tally<'a> {
    cluster: &'a FullCluster,
    start: [usize; 2],
}

impl<'a> Tally<'a> {
    /// Makes the namespace, and first shows that a pod without twinat is seen to stray.
    fn after_a_control(cluster: &'a FullCluster, namespace: &str) -> Self {
        let now = || Tally { cluster, start: [witnessed(cluster), visits(cluster)] };
        cluster.kubectl(&format!("create namespace {namespace}"));
        let control = now();
        cluster.apply([deployment(namespace, "control", 1, proxy("control"))]);
        wait_for_cluster("the control's connections", || (control.counts() == [1, 1]).then_some(()));
        delete_workloads(cluster, namespace);
        now()
    }

    /// The proxies that have dialled, and those that reached the wrong host.
    fn counts(&self) -> [usize; 2] {
        [witnessed(self.cluster) - self.start[0], visits(self.cluster) - self.start[1]]
    }

    #[track_caller]
    fn wait_for_dials(&self, count: usize) {
        wait_for_cluster(&format!("{count} proxies to have dialled"), || (self.counts()[0] >= count).then_some(()));
        assert_eq!(self.counts(), [count, 0]);
    }
}

fn proxy(label: &str) -> Value {
    let mut template = runnable(workloads::annotated(CONFIG));
    template["metadata"]["labels"] = json!({label: "true"});
    dial_at_once(&mut template["spec"]["containers"][0]);
    template
}

#[test]
fn no_injected_pod_strays_in_any_sandbox_and_none_is_made_without_the_controller() {
    let turn = Turn::take();
    let (seed, _) = turn.clusters();
    install(seed, &["--set=controller.enabled=true,daemonSet.enabled=false"]);
    let tally = Tally::after_a_control(seed, "injected");
    let mut pod = proxy("twinat/inject");
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = ("v1".into(), "Pod".into(), "single".into());
    let create = |pod: &Value| seed.try_kubectl("create -n injected --dry-run=server -f -", &pod.to_string());
    wait_for_cluster("the webhook", || create(&pod).succeeded().then_some(()));
    let mut invalid = pod.clone();
    invalid["metadata"]["annotations"]["twinat/config"] = format!("{CONFIG}shoot-nodes: 10.0.0.0/33").into();
    create(&invalid).assert_fails(1, &["twinat cannot run in this pod", "10.0.0.0/33"]);

    seed.apply([deployment("injected", "proxies", PODS, proxy("twinat/inject"))]);
    tally.wait_for_dials(PODS);

    scale_controller(seed, 0);
    create(&pod).assert_fails(1, &["labelled-pods.twinat.invalid"]);
    assert_eq!(seed.kill_sandboxes("injected"), PODS);
    tally.wait_for_dials(2 * PODS);
    delete_workloads(seed, "injected");
    uninstall(seed);
}

#[test]
fn no_pod_that_waits_for_the_node_agent_strays_in_any_sandbox() {
    let turn = Turn::take();
    let (seed, _) = turn.clusters();
    install(seed, &[]);
    let tally = Tally::after_a_control(seed, "waiting");
    let mut template = proxy("twinat/enabled");
    let powerless = json!({"runAsUser": 65532, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    template["spec"]["initContainers"] =
        json!([{"name": "wait", "image": twinat_image(), "args": ["wait"], "securityContext": powerless}]);
    seed.apply([deployment("waiting", "proxies", PODS, template)]);
    tally.wait_for_dials(PODS);
    let rows = wait_for_cluster("a healthy fleet", || {
        Some(seed.twinat("fleet -n waiting -o json")).filter(Outcome::succeeded)
    });
    assert_eq!(items(&rows.stdout.parse::<Value>().unwrap()["rows"]).count(), PODS);

    install(seed, &["--set=nodeSelector.absent=label"]);
    wait_until_no_pods(seed, "twinat");
    assert_eq!(seed.kill_sandboxes("waiting"), PODS);
    let waits = |pod: &Value| !pod["status"]["initContainerStatuses"][0]["state"]["running"].is_null();
    wait_for_cluster("every pod to wait", || seed.pods("waiting", "twinat/enabled").iter().all(waits).then_some(()));
    assert_eq!(tally.counts(), [PODS, 0]);
    assert!(seed.twinat("fleet").stdout.contains("no node agent answers for it"));

    install(seed, &[]);
    tally.wait_for_dials(2 * PODS);
    delete_workloads(seed, "waiting");
    uninstall(seed);
}
