//! What `twinat node` reads from pods, writes on them and serves, against a stand-in for the API server.
//!
//! No pod has a process here. `make test-cluster` compares what is said about programmed pods.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use serde_json::{Value, json};
use twinat_lab::kube::workloads;
use twinat_lab::recording::{ARROW, Facts};
use twinat_lab::*;

use crate::{exit_code, items, json, run};

/// A pod's name, and a condition that the agent set on it.
type ConditionPatch = (String, Value);

#[test]
fn the_node_agent_keeps_its_labels_annotations_conditions_json_and_metrics() {
    let (netns, folder, pods) = (Netns::new("node"), Scratch::new(), pods());
    let listener = netns.enter(|| TcpListener::bind("127.0.0.1:0")).unwrap();
    let kubeconfig = json!({
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
        "clusters": [{"name": "lab", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
    });
    let patches = serve(listener, pods);

    // In a PID namespace of its own, the agent sees none of the machine's processes. It refuses to be process 1.
    let mut command = netns.command("unshare");
    command.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", r#""$0" node & wait"#]).arg(twinat_binary());
    command.env("NODE_NAME", "lab").env("KUBECONFIG", folder.write("kubeconfig", kubeconfig.to_string()));
    let _agent = Process::spawn("twinat node", command);

    let mut facts = Facts::default();
    let mut awaited = vec!["annotated", "vpn2", "invalid", "host-network", "gated"];
    while !awaited.is_empty() {
        let (pod, condition) =
            patches.recv_timeout(patience()).unwrap_or_else(|_| panic!("no condition on {awaited:?}"));
        awaited.retain(|name| *name != pod);
        facts.add_json_fields("condition ", &condition);
        facts.add(format!(
            "condition of {pod}{ARROW}{} {} {}",
            condition["type"], condition["status"], condition["reason"]
        ));
    }

    let get = |path: &str| netns.http_get(socket_address("127.0.0.1", 9470), path).unwrap();
    wait_until("the node agent to be ready", || get("/readyz").status == 200);
    facts.add_metrics("node", &Metrics { text: get("/metrics").body });
    facts.add_json_fields("/status ", &get("/status").body.parse().unwrap());
    let outcome = run(&netns, "status -o json");
    facts.add(format!("status{ARROW}exit {}", exit_code(&outcome)));
    facts.add_json_fields("status ", &json(&outcome));
    facts.add_json_fields("status --pod ", &json(&run(&netns, "status -o json --pod lab/annotated")));
    let status = json(&outcome);
    for pod in items(&status["pods"]) {
        facts.add(format!("status of {}{ARROW}{} {} {}", pod["name"], pod["reason"], pod["side"], pod["plan_id"]));
    }
    assert!(items(&status["pods"]).iter().all(|pod| pod["name"] != "unlabelled" && pod["name"] != "disabled"));
    facts.assert_as_released("node.txt");
}

fn pods() -> Vec<Value> {
    let annotated = || workloads::annotated("side: seed\nseed-pods: 10.1.0.0/16\nshoot-pods: 10.1.0.0/16\n");
    let mut host_network = annotated();
    host_network["spec"]["hostNetwork"] = true.into();
    let mut gated = workloads::api_server();
    gated["spec"]["readinessGates"] = json!([{"conditionType": "twinat/Programmed"}]);
    let pods = [
        ("annotated", Some("true"), annotated()),
        ("vpn2", Some("true"), workloads::shoot_client(&Networks::overlapping())),
        ("invalid", Some("true"), workloads::annotated("no-such-key: 1")),
        ("host-network", Some("true"), host_network),
        ("gated", Some("true"), gated),
        ("disabled", Some("false"), annotated()),
        ("unlabelled", None, annotated()),
    ];
    let complete = |(index, (name, enabled, mut pod)): (usize, (&str, Option<&str>, Value))| {
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["namespace"] = "lab".into();
        pod["metadata"]["uid"] = format!("00000000-0000-4000-8000-{index:012}").into();
        pod["spec"]["nodeName"] = "lab".into();
        if let Some(enabled) = enabled {
            pod["metadata"]["labels"]["twinat/enabled"] = enabled.into();
        }
        pod
    };
    pods.into_iter().enumerate().map(complete).collect()
}

/// Lists `pods`, keeps watches open and silent, and reports each patch of a pod's status.
fn serve(listener: TcpListener, pods: Vec<Value>) -> Receiver<ConditionPatch> {
    let (sender, patches) = mpsc::channel();
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let (pods, sender) = (pods.clone(), sender.clone());
            thread::spawn(move || answer(&stream, &pods, &sender));
        }
    });
    patches
}

fn answer(mut stream: &TcpStream, pods: &[Value], patches: &Sender<ConditionPatch>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let request = head.first().map_or("", String::as_str);
    if request.contains("watch=true") {
        stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")?;
        return io::copy(&mut reader, &mut io::sink()).map(drop);
    }
    let body =
        match request.strip_prefix("PATCH /api/v1/namespaces/lab/pods/").and_then(|rest| rest.split_once("/status")) {
            Some((name, _)) => {
                let patch: Value =
                    serde_json::Deserializer::from_reader(reader).into_iter().next().expect("a patch")?;
                _ = patches.send((name.to_owned(), patch["status"]["conditions"][0].clone()));
                pods.iter().find(|pod| pod["metadata"]["name"] == name).expect("a listed pod").to_string()
            }
            None => json!({"metadata": {"resourceVersion": "1"}, "items": pods}).to_string(),
        };
    write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}
