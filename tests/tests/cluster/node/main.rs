//! `twinat node` against a real API server, under the chart's service account and capabilities.

mod reporting;
mod several_releases;

use std::time::{Duration, Instant};

use serde_json::json;
use twinat_lab::kube::{Cluster, Node, NodeAgent, Pod, workloads};
use twinat_lab::*;

const SEED: &str = "side: seed\nseed-pods: 10.100.0.0/16\nshoot-pods: 10.100.0.0/16\n";

fn run_vpn<'a>(node: &'a Node, lab: &Lab) -> [Pod<'a>; 2] {
    let pods = [
        node.run_pod("vpn-seed-server", workloads::seed_server(lab.networks()), lab.seed()),
        node.run_pod("vpn-shoot0", workloads::shoot_client(lab.networks()), lab.shoot()),
    ];
    pods.iter().for_each(|pod| assert_eq!(pod.wait_for("Programmed")["status"], "True"));
    pods
}

fn everything(netns: &Netns) -> (String, Vec<String>) {
    (netns.ruleset(), netns.routes())
}

fn is_programmed(netns: &Netns) -> bool {
    !netns.twinat_table().is_empty()
}

/// Whether some agent has sockets in the namespace, which would keep it alive.
fn is_held(netns: &Netns) -> bool {
    netns.run("cat /proc/self/net/unix").contains("@twinat")
}

fn programmed(agent: &NodeAgent) -> u64 {
    agent.metrics().count("node_pods_programmed", &[])
}

#[test]
fn gardeners_pods_carry_traffic_follow_their_annotation_and_end_as_they_began() {
    let (lab, node) = (Lab::builder().build(), Node::new(Cluster::shared()));
    [lab.seed(), lab.shoot()].iter().for_each(|end| end.enable_conntrack());
    let namespaces: [&Netns; 4] = [lab.seed(), lab.shoot(), node.netns(), node.agent_netns()];
    let (before, proxy) = (namespaces.map(everything), lab.seed().proxy());
    let release = node.install(&[]);
    let agent = release.start();
    assert_eq!(agent.metrics().get("node_pods_programmed", &[]), Some(0.0));
    assert_eq!((namespaces.map(everything), proxy.who("10.100.23.42")), (before.clone(), "seed-end".into()));

    let pods = run_vpn(&node, &lab);
    proxy.assert_reaches_shoot("10.100.23.42");
    assert_eq!(lab.seed().client().who("10.100.23.42"), "seed-end");
    assert_eq!((programmed(&agent), agent.status("CapEff")), (2, "0000008000281000".into()));
    let labels = [("vpn_namespace", node.name()), ("vpn_pod", "vpn-seed-server"), ("class", "shoot-pods")];
    assert_eq!(agent.metrics().count("connections_total", &labels), 1);
    assert_eq!(namespaces.map(everything)[2..], before[2..]);

    let open = Pulse::start(proxy.connect("10.100.23.42").unwrap());
    lab.shoot_hosts().answer_for([net("10.77.0.0/24")]);
    lab.decoy().answer_for([net("10.77.0.0/24")]);
    assert_eq!(proxy.who("10.77.0.1"), "decoy");
    pods.iter().rev().for_each(|pod| pod.configure("shoot-nodes: [10.250.8.0/22, 10.77.0.0/24]"));
    proxy.wait_for_host("10.77.0.1", "shoot");
    open.assert_alive();
    drop(open);

    release.exec("node --cleanup").assert_fails(1, &["vpn-seed-server", "still keeps it"]);
    assert!(agent.stop(Signal::SIGTERM).success());
    proxy.assert_reaches_shoot("10.100.23.42");
    let agent = node.install(&["--set=cleanup=true"]).start();
    assert_eq!(release.exec("node --cleanup").success(), "There was nothing to remove.\n");
    drop(agent);
    node.uninstall();
    assert_eq!(namespaces.map(everything), before);
    assert!(pods.iter().all(|pod| pod.condition().is_null()));
    assert_eq!(proxy.who("10.100.23.42"), "seed-end");
}

#[test]
fn a_rollout_beside_vpn2_and_back_drops_no_connection() {
    let (lab, node) = (Lab::builder().build(), Node::new(Cluster::shared()));
    let (ends, proxy) = ([lab.seed(), lab.shoot()], lab.seed().proxy());
    ends.iter().for_each(|end| end.install_vpn2(Iptables::Legacy));
    let (before, agent) = (ends.map(|end| everything(end)), node.install(&[]).start());
    let mut open = Vec::new();
    let mut check = || {
        open.push(proxy.connect("10.100.23.42").unwrap());
        open.iter().for_each(|connection| {
            assert_eq!((&*connection.greeting.host, connection.echo(100).is_ok()), ("shoot", true))
        });
    };
    let peer = || agent.wait_for("seed", "Programmed")["peer"].take();
    check();

    let seed = node.run_pod("seed", workloads::seed_server(lab.networks()), lab.seed());
    assert_eq!(peer(), "silent");
    check();
    let shoot = node.run_pod("shoot", workloads::shoot_client(lab.networks()), lab.shoot());
    wait_until("the ends to agree", || peer() == "agree");
    check();
    assert_eq!(agent.metrics().count("connections_total", &[("vpn_pod", "seed")]), 2);
    for (pod, end) in [(seed, lab.seed()), (shoot, lab.shoot())] {
        pod.label("twinat/enabled=false");
        wait_until("the rules to go", || end.twinat_state().is_empty());
        check();
    }
    assert_eq!(ends.map(|end| everything(end)), before);
}

#[test]
fn status_doctor_flows_and_translate_look_into_a_pod() {
    let (lab, node) = (Lab::builder().build(), Node::new(Cluster::shared()));
    let release = node.install(&[]);
    let _agent = release.start();
    let [seed, shoot] = run_vpn(&node, &lab).map(|pod| (pod.id(), pod));
    let open = lab.seed().proxy().connect("10.100.23.42").unwrap();
    let json = |line: String| release.exec(&format!("{line} -o json")).success().parse::<serde_json::Value>().unwrap();

    let list = release.exec("status").success();
    assert!(list.contains("2 of 2 programmed") && list.contains(&seed.0) && list.contains(&shoot.0), "{list}");
    assert_eq!(json(format!("status --pod {}", shoot.0))["status"]["side"], "shoot");
    assert!(release.exec(&format!("translate --pod {} 243.0.0.1", seed.0)).success().contains("10.96.0.1"));
    let port = open.stream.local_addr().unwrap().port().to_string();
    for (id, _) in [&seed, &shoot] {
        let flows = release.exec(&format!("flows --pod {id}")).success();
        assert!(flows.contains("244.0.23.42") && flows.contains(&port), "{flows}");
    }

    let doctor = format!("doctor --pod {} --target 10.96.0.1:{ECHO_PORT}", seed.0);
    assert_eq!(json(doctor)["target"]["outcome"], "connected");
    json(format!("doctor --pod {}", shoot.0));
    lab.shoot().set_forwarding(false);
    let found = release.exec(&format!("doctor --pod {}", shoot.0));
    assert!(found.code == Some(1) && found.stdout.contains("ip_forward"), "{found:?}");
    release.exec("flows").assert_fails(2, &["--pod"]);
    release.exec(&format!("status --pod {}/other", node.name())).assert_fails(2, &["not a selected pod"]);
}

#[test]
fn restarts_of_the_agent_and_of_the_api_server_drop_no_connection() {
    let (cluster, lab) = (Cluster::start(), Lab::builder().build());
    let node = Node::new(cluster.clone());
    let release = node.install(&["--set=deletionGracePeriod=0s"]);
    let mut agent = release.start();
    let pods = run_vpn(&node, &lab);
    let state = || [lab.seed(), lab.shoot()].map(|end| end.twinat_state());
    let (before, version) =
        (state(), || cluster.kubectl("get pods -A -o jsonpath={.items[*].metadata.resourceVersion}"));
    let (open, versions) = (Pulse::start(lab.seed().proxy().connect("10.100.23.42").unwrap()), version());
    let load = Load::tcp(lab.seed().proxy(), "10.250.9.1");

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        agent.stop(signal);
        agent = release.start();
        assert_eq!(programmed(&agent), 2);
        open.assert_alive();
    }
    assert_eq!(version(), versions, "a restart wrote to a pod");

    cluster.kill_api_server();
    wait_until("the agent to miss the server", || agent.metrics().count("node_api_up", &[]) == 0);
    assert!(agent.get("/readyz").is_some());
    let route = lab.seed().twinat_routes().into_iter().find(|route| route.starts_with("unreachable")).unwrap();
    lab.seed().ip(&format!("route delete {route}"));
    wait_until("a repair without the server", || state() == before);
    drop(agent);
    let agent = release.spawn();
    agent.parent.wait_for_log("all rules stay in place");
    assert_eq!(agent.get("/readyz"), None);
    load.wait_for_progress();
    load.finish().assert_all_reached("shoot");

    cluster.start_api_server();
    agent.wait_ready();
    assert_eq!((programmed(&agent), state()), (2, before));
    open.assert_alive();
    pods[0].label("twinat/enabled-");
    wait_until("the agent to follow the server again", || !is_programmed(lab.seed()));
}

#[test]
fn rules_go_after_the_grace_period_and_not_before_also_across_a_restart() {
    let node = Node::new(Cluster::shared());
    let release = node.install(&["--set=deletionGracePeriod=1h"]);
    let agent = release.start();
    let namespaces = ["leaves", "returns", "unseen"].map(Netns::new);
    let [leaves, returns, unseen] = namespaces.each_ref().map(|netns| {
        let pod = node.run_pod(netns.name(), workloads::annotated(SEED), netns);
        pod.wait_for("Programmed");
        pod
    });
    let state = namespaces[0].twinat_state();

    returns.label("twinat/enabled-");
    leaves.label("twinat/enabled-");
    let condition = leaves.wait_for("GracePeriod");
    assert_eq!(condition["status"], "True");
    drop(agent);
    let unlabelled = Instant::now();
    unseen.label("twinat/enabled-");
    unseen.configure(&format!("{SEED}shoot-nodes: 10.9.0.0/16"));
    returns.label("twinat/enabled=true");
    let agent = release.start();
    assert_eq!(agent.wait_for("leaves", "GracePeriod")["message"], condition["message"], "the period began anew");
    unseen.wait_for("GracePeriod");
    returns.wait_for("Programmed");
    assert_eq!(namespaces.each_ref().map(is_programmed), [true; 3]);
    drop(agent);

    let grace = Duration::from_secs(unlabelled.elapsed().as_secs() + 5);
    let agent = node.install(&[&format!("--set=deletionGracePeriod={}s", grace.as_secs())]).start();
    holds_for("the rules, unchanged", grace.saturating_sub(unlabelled.elapsed()), || {
        let table = namespaces[2].twinat_table();
        // The lock went with the first agent.
        let mut lines = table.lines().filter(|line| !line.starts_with("\tflags"));
        !table.is_empty() && lines.all(|line| state.contains(line)) || unlabelled.elapsed() >= grace
    });
    wait_until("the conditions to go", || leaves.condition().is_null() && unseen.condition().is_null());
    assert_eq!(namespaces.each_ref().map(|netns| netns.twinat_state()), ["", &state, ""]);
    wait_until("the agent to list only the pod that returned", || (programmed(&agent), agent.pods().len()) == (1, 1));
}

#[test]
fn an_agent_that_is_cut_off_removes_nothing_and_matching_again_cancels() {
    let (node, netns) = (Node::new(Cluster::shared()), Netns::new("pod"));
    let agent = node.install(&["--set=deletionGracePeriod=4s"]).start();
    let pod = node.run_pod("vpn", workloads::annotated(SEED), &netns);
    pod.wait_for("Programmed");
    let generation = netns.nft_generation();

    pod.label("twinat/enabled-");
    agent.wait_for("vpn", "GracePeriod");
    node.set_cut_off(true);
    pod.label("twinat/enabled=true");
    agent.wait_for("vpn", "Removing");
    holds_for("the rules stay", brief(), || is_programmed(&netns));
    node.set_cut_off(false);
    agent.wait_for("vpn", "Programmed");
    pod.wait_for("Programmed");
    assert_eq!(netns.nft_generation(), generation);
}

#[test]
fn the_presets_pick_gardeners_pods_one_namespace_at_a_time() {
    let (cluster, networks) = (Cluster::shared(), Networks::overlapping());
    let node = Node::new(cluster.clone());
    let mut gated = workloads::api_server();
    gated["spec"]["readinessGates"] = json!([{"conditionType": "twinat/Programmed"}]);
    let templates = [
        ("server", workloads::seed_server(&networks)),
        ("ha-api-server", workloads::ha_api_server(&networks)),
        ("ha-server", workloads::ha_seed_server(&networks)),
        ("api-server", workloads::api_server()),
        ("gated", gated),
        ("shoot", workloads::ha_shoot_client(&networks)),
    ];
    let namespaces = templates.each_ref().map(|(name, _)| Netns::new(name));
    namespaces[5].set_forwarding(true);
    let mut pods = node.create_pods(templates.map(|(name, template)| (name.to_owned(), template)));
    pods.iter_mut().zip(&namespaces).for_each(|(pod, netns)| pod.start_process(netns));
    let tables = || namespaces.each_ref().map(is_programmed);

    let agent = node.install(&["--values=values-seed.yaml", "--set=dryRun=true"]).start();
    assert_eq!(agent.pods().len(), 0);
    cluster.kubectl(&format!("label namespace {} gardener.cloud/role=shoot", node.name()));
    let planned = agent.wait_for("server", "DryRun");
    agent.parent.wait_for_log(&format!("would program the seed end of plan {}", planned["plan_id"].as_str().unwrap()));
    agent.wait_for("ha-api-server", "DryRun");
    assert_eq!((tables(), pods[0].condition(), programmed(&agent)), ([false; 6], json!(null), 0));
    drop(agent);

    let agent = node.install(&["--values=values-seed.yaml"]).start();
    assert_eq!(agent.wait_for("server", "Programmed")["plan_id"], planned["plan_id"]);
    assert_eq!((tables(), programmed(&agent)), ([true, true, false, false, false, false], 2));
    assert!(namespaces[1].twinat_table().contains("bond0*"));
    assert_eq!(pods[4].wait_for("NotNeeded")["status"], "True");
    assert!(pods[2].condition().is_null() && pods[3].condition().is_null());
    assert!(!agent.parent.log().contains("ha-server"), "{}", agent.parent.log());

    pods[0].label("twinat/enabled=false");
    wait_until("the label to remove the rules", || namespaces[0].twinat_state().is_empty());
    cluster.kubectl(&format!("label namespace {} gardener.cloud/role-", node.name()));
    pods[1].wait_for("GracePeriod");
    pods[1].label("twinat/enabled=false");
    wait_until("the label to end the grace period", || tables() == [false; 6]);
    drop(agent);

    let scope = format!("--set=namespaceSelector=kubernetes.io/metadata.name={}", node.name());
    let agent = node.install(&["--values=values-shoot.yaml", &scope]).start();
    assert_eq!(agent.wait_for("shoot", "Programmed")["side"], "shoot");
    assert_eq!(tables(), [false, false, false, false, false, true]);
}

#[test]
fn one_pods_trouble_is_its_own_and_the_nodes_namespace_is_never_programmed() {
    let (node, other) = (Node::new(Cluster::shared()), Node::new(Cluster::shared()));
    let agent = node.install(&[]).start();
    let [good, bad, taken, closed, elsewhere] = ["good", "bad", "taken", "closed", "elsewhere"].map(Netns::new);
    let _elsewhere = other.run_pod("elsewhere", workloads::annotated(SEED), &elsewhere);
    let own =
        AgentBuilder::new(&taken, Settings::default().set("side", "seed").networks(&Networks::disjoint())).start();
    let theirs = taken.twinat_state();
    let mut host = workloads::annotated(SEED);
    host["spec"]["hostNetwork"] = true.into();
    let annotated = |more: &str| workloads::annotated(&format!("{SEED}{more}"));

    let refusals = [
        ("host", host, node.netns(), "HostNetwork", "hostNetwork"),
        ("in-node", annotated(""), node.netns(), "Failed", "the node's network namespace"),
        ("in-agent", annotated(""), node.agent_netns(), "Failed", "the node's network namespace"),
        ("listener", annotated("listen: 127.0.0.1:9000"), &bad, "InvalidSettings", "belongs to the node agent"),
        ("garbled", annotated("mss: \"\\e[2J\""), &bad, "InvalidSettings", "\\u{1b}[2J"),
        ("long", annotated(&format!("shoot-nodes: {}", "x,".repeat(5_000))), &bad, "InvalidSettings", "..."),
        ("echoes", annotated("path: tap0@192.168.1.2"), &bad, "Failed", "CAP_NET_RAW"),
        ("taken", annotated(""), &taken, "Failed", "agent is running"),
        ("closed", workloads::annotated(&SEED.replace("side: seed", "side: shoot")), &closed, "Failed", "ip_forward"),
    ];
    let pods =
        refusals.map(|(name, template, netns, reason, words)| (node.run_pod(name, template, netns), reason, words));
    let pod = node.run_pod("good", annotated(""), &good);
    pod.wait_for("Programmed");
    for (pod, reason, words) in &pods {
        let condition = pod.wait_for(reason);
        let message = condition["message"].as_str().unwrap();
        assert!(condition["status"] == "False" && message.contains(words) && message.len() <= 1024, "{condition}");
    }
    assert_eq!([node.netns(), node.agent_netns(), &bad, &elsewhere].map(Netns::twinat_state), [""; 4]);
    assert_eq!((taken.twinat_state(), programmed(&agent), agent.pods().len()), (theirs, 1, 10));
    assert!(agent.get("/readyz").is_some());

    let state = good.twinat_state();
    pod.configure("side: [seed");
    assert!(pod.wait_for("InvalidSettings")["message"].as_str().unwrap().contains("former settings stay in force"));
    assert_eq!(good.twinat_state(), state);
    good.set_forwarding(true);
    pod.configure(&SEED.replace("side: seed", "side: shoot"));
    assert_eq!(agent.wait_for("good", "Programmed")["side"], "shoot");
    drop(own);
    agent.wait_for("taken", "Programmed");
}

#[test]
fn a_pod_is_followed_from_sandbox_to_sandbox_and_released_when_it_is_gone() {
    let node = Node::new(Cluster::shared());
    let agent = node.install(&[]).start();
    let descriptors = || {
        let all = std::fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap();
        all.count() - node.agent_netns().run("ss -Htn").lines().count()
    };
    let idle = descriptors();
    let [first, private, second, third] = ["first", "private", "second", "third"].map(Netns::new);
    let mut template = workloads::annotated(SEED);
    template["metadata"]["labels"] = json!({"twinat/enabled": "true"});
    let mut pod = node.create_pod("vpn", template.clone());
    assert_eq!(pod.wait_for("Pending")["status"], "False");

    // As under CRI-O, whose helper is older than the sandbox.
    [node.netns(), &first, &first].into_iter().for_each(|netns| pod.start_process(netns));
    pod.wait_for("Programmed");
    pod.start_process(&private);
    let generation = first.nft_generation();
    let process = || {
        let status: serde_json::Value =
            agent.get(&format!("/status?pod={}/vpn", node.name())).unwrap().parse().unwrap();
        status["netns"]["pid"].as_u64()
    };
    let former = process();
    (0..2).for_each(|_| pod.end_process());
    wait_until("the agent to find the next process", || process() != former);
    assert_eq!((first.nft_generation(), is_held(&first), is_programmed(&private)), (generation, true, false));

    node.set_cut_off(true);
    (0..2).for_each(|_| pod.end_process());
    wait_until("a release without the API server", || !is_held(&first) && !is_held(&private));
    pod.start_process(&second);
    wait_until("the new sandbox's rules", || is_programmed(&second));
    node.set_cut_off(false);

    pod.delete();
    let successor = node.run_pod("vpn", template, &third);
    successor.wait_for("Programmed");
    wait_until("the deleted pod's release", || !is_held(&second) && is_held(&third));
    successor.set_phase("Failed");
    wait_until("every descriptor to be closed", || !is_held(&third) && descriptors() <= idle);
    assert_eq!((agent.pods().len(), programmed(&agent)), (0, 0));
}

#[test]
fn four_shoot_ends_get_the_fast_path_unless_the_chart_switches_it_off() {
    let node = Node::new(Cluster::shared());
    let names = ["a", "b", "c", "d", "e"];
    let settings = SEED.replace("side: seed", "side: shoot");
    let _pods = names.map(|name| {
        let netns = Netns::new(name);
        netns.set_forwarding(true);
        (node.run_pod(name, workloads::annotated(&settings), &netns), netns)
    });
    for (value, with_it) in [(true, 4), (false, 0)] {
        let release = node.install(&[&format!("--set=fastPath={value}")]);
        assert_eq!(release.spec["containers"][0]["securityContext"].to_string().contains("BPF"), value);
        let agent = release.start();
        wait_until("every pod's agent", || agent.metrics().count("ready", &[]) == 5);
        assert_eq!(agent.metrics().get("fast_path", &[]), Some(f64::from(with_it)));
    }
}

#[test]
fn each_of_the_charts_capabilities_is_needed_and_named_when_missing() {
    let (node, netns) = (Node::new(Cluster::shared()), Netns::new("pod"));
    let release = node.install(&[]);
    let pod = node.run_pod("vpn", workloads::annotated(SEED), &netns);
    let without = |name: &str| {
        let mut release = release.clone();
        let added = &mut release.spec["containers"][0]["securityContext"]["capabilities"]["add"];
        added.as_array_mut().unwrap().retain(|added| added != name);
        release
    };
    for name in ["NET_ADMIN", "SYS_ADMIN"] {
        let message = without(name).start().wait_for("vpn", "Failed")["message"].to_string();
        assert!(message.contains(name), "{message}");
    }
    without("SYS_PTRACE").exec("node").assert_fails(1, &["CAP_SYS_PTRACE"]);
    assert!(!is_programmed(&netns));

    pod.configure(&format!("{SEED}path: tap0@192.168.1.2"));
    node.install(&["--set=pathEchoes=true"]).start().wait_for("vpn", "Programmed");
}

#[test]
fn bad_arguments_are_refused_before_anything_starts() {
    let netns = Netns::new("node");
    for (line, words) in [
        ("", "--node-name"),
        ("--node-name a,spec.x=y", "not a node's name"),
        ("--node-name a --selector app:vpn", "not a label's key"),
        ("--node-name a --selector=", "not a label's key"),
        ("--node-name a --deletion-grace-period 120", "with a unit"),
        ("--node-name a --deletion-grace-period 999years", "at most 7 days"),
        ("--node-name a --cleanup --dry-run", "cannot be used with"),
        ("--node-name a --cleanup --selector a=b", "cannot be used with"),
        ("--node-name a", "set KUBECONFIG"),
    ] {
        let mut command = netns.command(twinat_binary());
        command.arg("node").args(line.split_whitespace()).env("KUBECONFIG", Scratch::new().path().join("missing"));
        Outcome::of(command, "").assert_fails(2, &[words]);
    }
}
