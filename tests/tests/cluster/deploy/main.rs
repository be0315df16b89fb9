//! The files in deploy/, as a real API server, crun and promtool see them.

mod image;

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use twinat_lab::kube::{Cluster, Node, repository, workloads};
use twinat_lab::*;

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

fn kinds(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| object["kind"].as_str().unwrap()).collect()
}

/// The pod spec of the one workload among `objects`.
fn pod_spec(objects: &[Value]) -> &Value {
    objects.iter().find_map(|object| object.pointer("/spec/template/spec")).expect("a workload")
}

fn sidecar(spec: &Value) -> &Value {
    spec["initContainers"].as_array().unwrap().last().filter(|last| last["name"] == "twinat").expect("the sidecar")
}

#[test]
fn the_chart_passes_the_strict_dry_run_in_every_form() {
    let cluster = Cluster::shared();
    let render = |args: &str| cluster.helm(["template", "twinat", "."].into_iter().chain(args.split_whitespace()));
    cluster.helm(["lint", "--strict", "."]).success();
    let everything = format!(
        "--set=podMonitor.enabled=true,prometheusRule.enabled=true,podMonitor.labels.prometheus=seed,pathEchoes=true \
         --set=imagePullSecrets[0].name=pull,podAnnotations.a=b,maxUnavailable=2,image.digest=sha256:{}",
        "0".repeat(64)
    );
    let base = ["ServiceAccount", "ClusterRole", "ClusterRoleBinding", "DaemonSet"];
    for args in ["", "-f values-seed.yaml", "-f values-shoot.yaml", "--set=cleanup=true", "--set=dryRun=true"] {
        let mut objects = cluster.admit(&render(args).success());
        if args.contains("seed") {
            assert_eq!(objects.remove(0)["kind"], "NetworkPolicy");
        }
        assert_eq!(kinds(&objects), base, "{args}");
        assert_eq!(objects[3]["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"], 0);
    }
    let manifests = render(&everything).success();
    let objects = cluster.admit(&manifests);
    assert_eq!(kinds(&objects)[4..], ["PodMonitor", "PrometheusRule"]);
    assert_eq!(objects[5]["spec"]["groups"][0]["rules"][0]["alert"], "TwinatUnready");
    for field in ["hostPID", "podMetricsEndpoints"] {
        cluster.dry_run(&manifests.replace(field, "mistyped")).assert_fails(1, &["mistyped"]);
    }

    for (args, word) in [
        ("--set=selector=app=vpn", "selector"),
        ("--set=selectors[0]=app:vpn", "selectors"),
        ("--set=namespaceSelector=a=b\\,", "namespaceSelector"),
        ("--set=controller.fallbackAfter=0s", "fallbackAfter"),
        ("--set=deletionGracePeriod=120", "deletionGracePeriod"),
        ("--set-json=selectors=[]", "selectors"),
        ("--set=cleanup=true,dryRun=true", "both set"),
    ] {
        render(args).assert_fails(1, &[word]);
    }
}

#[test]
fn the_chart_takes_gardenlets_values_and_its_presets_have_gardeners_labels() {
    let cluster = Cluster::shared();
    cluster.kubectl("create namespace garden");
    let admit = |args: &str| {
        cluster.admit(&cluster.helm(["template", "twinat", "."].into_iter().chain(args.split(' '))).success())
    };
    let of_kind = |objects: &[Value], kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap().clone();

    let objects = admit("--set=controller.enabled=true,daemonSet.enabled=false,gardener.version=1,dnsPolicy=Default");
    assert!(!kinds(&objects).contains(&"DaemonSet"));
    assert_eq!(
        (&of_kind(&objects, "Deployment")["spec"]["replicas"], &pod_spec(&objects)["dnsPolicy"]),
        (&json!(2), &json!("Default"))
    );

    for preset in ["values-seed.yaml", "values-shoot.yaml"] {
        let objects = admit(&format!("-f {preset} --set=podMonitor.enabled=true"));
        let daemon_set = of_kind(&objects, "DaemonSet");
        let pod_labels = &daemon_set["spec"]["template"]["metadata"]["labels"];
        for labels in [&daemon_set["metadata"]["labels"], pod_labels] {
            assert_eq!(labels["node.gardener.cloud/critical-component"], "true");
        }
        assert_eq!(pod_labels["networking.gardener.cloud/to-apiserver"], "allowed");
        assert!(preset.contains(of_kind(&objects, "PodMonitor")["metadata"]["labels"]["prometheus"].as_str().unwrap()));
        let policies = objects.iter().filter(|object| object["kind"] == "NetworkPolicy");
        assert_eq!(policies.count(), if preset.contains("seed") { 2 } else { 0 });
    }

    // As after `helm upgrade --reuse-values` from a release that lacked these.
    let former = "--set=controller=null,daemonSet=null,networkPolicy=null,namespaceSelectors=null,dnsPolicy=null,hostAliases=null";
    assert_eq!(kinds(&admit(former)), ["ServiceAccount", "ClusterRole", "ClusterRoleBinding", "DaemonSet"]);
}

#[test]
fn the_charts_account_may_do_no_more_than_the_agent_needs() {
    let cluster = Cluster::shared();
    let node = Node::new(cluster.clone());
    let account = node.install(&[]).spec["serviceAccountName"].as_str().unwrap().to_owned();
    let rights = |account: &str| {
        let table = cluster.kubectl(&format!("auth can-i --list --as=system:serviceaccount:{}:{account}", node.name()));
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<BTreeSet<_>>()
    };
    let granted = &rights(&account) - &rights("nobody");
    assert_eq!(
        Vec::from_iter(granted),
        ["events.events.k8s.io [] [] [create patch]", "pods [] [] [list watch]", "pods/status [] [] [patch]"]
    );
}

#[test]
fn the_components_add_a_sidecar_to_each_of_gardeners_workloads() {
    let (cluster, networks) = (Cluster::shared(), Networks::overlapping());
    let scraped = ["Service", "Deployment", "ScrapeConfig"];
    for (name, kind, template, expected) in [
        ("vpn-seed-server", "Deployment", workloads::seed_server(&networks), &scraped[..]),
        ("kube-apiserver", "Deployment", workloads::ha_api_server(&networks), &scraped),
        ("vpn-shoot", "Deployment", workloads::shoot_client(&networks), &["Deployment"]),
        ("vpn-shoot", "StatefulSet", workloads::ha_shoot_client(&networks), &["StatefulSet"]),
    ] {
        let objects = cluster.admit(&cluster.kustomize(name, kind, name, &template));
        assert_eq!(kinds(&objects), expected);
        let (spec, labels) = (pod_spec(&objects), &template["metadata"]["labels"]);
        let sidecar = sidecar(spec);
        assert_eq!(sidecar["env"], spec["containers"][usize::from(name == "kube-apiserver")]["env"]);
        assert_eq!(
            (&spec["initContainers"][0]["name"], &spec["initContainers"][0]["env"]),
            (&json!("twinat-init"), &sidecar["env"])
        );
        assert_eq!(
            (&sidecar["restartPolicy"], &sidecar["securityContext"]["runAsNonRoot"]),
            (&json!("Always"), &json!(false))
        );
        let added = if name == "vpn-shoot" { json!(["NET_ADMIN", "BPF"]) } else { json!(["NET_ADMIN"]) };
        assert_eq!(sidecar["securityContext"]["capabilities"], json!({"drop": ["ALL"], "add": added}));
        assert_eq!(sidecar.to_string().contains("Probe"), name != "kube-apiserver");
        assert!(objects.iter().filter(|of| of["kind"] == "Service").all(|of| of["spec"]["selector"] == *labels));
    }
    let manifests = cluster.kustomize("vpn-shoot-scrape", "Deployment", "other", &workloads::api_server());
    assert_eq!(kinds(&cluster.admit(&manifests)), ["Deployment", "ScrapeConfig"]);
}

#[test]
fn every_metric_of_the_dashboard_and_the_alerts_is_in_a_live_scrape() {
    let (lab, node) = (Lab::builder().ha().build(), Node::new(Cluster::shared()));
    let agent = node.install(&["--set=pathEchoes=true"]).start();
    let _pods = [lab.seed(), &lab.shoots()[0], &lab.shoots()[1]]
        .map(|end| node.run_pod(end.name(), workloads::annotated(&end.settings().yaml()), end));
    lab.seed().proxy().wait_for_host("10.100.23.42", "shoot");
    wait_until("all pods", || agent.metrics().count("node_pods_programmed", &[]) == 3);
    wait_until("an echo", || agent.metrics().get("path_rtt_seconds", &[]).is_some());
    let metrics = agent.metrics();
    Netns::new("promtool").feed("promtool check metrics", &metrics.text).success();

    let text = read("deploy/monitoring/dashboard.json") + &read("deploy/chart/alerts.yaml");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: BTreeSet<_> = words.filter_map(|word| word.strip_prefix("twinat_")).collect();
    assert!(names.len() > 15, "{names:?}");
    // Only a site's gateway has the others, and the test `sites` looks for them there.
    for name in names.into_iter().filter(|name| !name.starts_with("site_")) {
        assert!(metrics.get(name, &[]).is_some(), "twinat_{name} is not served");
    }
    assert_eq!(metrics.get("peer_state", &[("state", "mismatch"), ("vpn_pod", "seed-end")]), Some(0.0));
    assert_eq!(metrics.get("node_pod_condition", &[("reason", "Programmed")]), Some(3.0));
}
