//! The Helm chart, installed for one node, and the agent that its DaemonSet describes.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::{Node, Task, strings};
use crate::{Metrics, Outcome, twinat_binary, wait_for, wait_until};

/// An installed chart. What it starts has the DaemonSet's arguments, variables, capabilities and service account.
#[derive(Clone)]
pub struct Release<'a> {
    pub(super) node: &'a Node,
    /// The DaemonSet's pod spec, as the API server has it.
    pub spec: Value,
    pub(super) token: String,
    /// Its agent's way to the API server.
    pub kubeconfig: PathBuf,
}

/// A running `twinat node`. Dropping it is a SIGKILL.
pub struct NodeAgent<'a> {
    pub(super) node: &'a Node,
    pub(super) task: Task,
}

impl Node {
    /// Installs or upgrades this node's release of the chart. `args` are helm's, such as `--set=dryRun=true`.
    #[track_caller]
    pub fn install(&self, args: &[&str]) -> Release<'_> {
        self.install_as("twinat", args)
    }

    /// The same for another release. Its agent gets its own credentials, but needs a `port` of its own.
    #[track_caller]
    pub fn install_as(&self, prefix: &str, args: &[&str]) -> Release<'_> {
        let (cluster, namespace, name) = (&self.cluster, self.name(), format!("{prefix}-{}", self.name()));
        cluster.helm(["upgrade", "--install", &name, ".", "-n", namespace].into_iter().chain(args.to_vec())).success();
        let spec = cluster.json(&format!("get -n {namespace} daemonset {name}"))["spec"]["template"]["spec"].take();
        let account = spec["serviceAccountName"].as_str().expect("the DaemonSet names its account");
        let token = cluster.kubectl(&format!("create token -n {namespace} {account}"));
        let kubeconfig = self.folder.write(&format!("{prefix}.kubeconfig"), cluster.kubeconfig(token.trim()));
        Release { node: self, spec, token, kubeconfig }
    }

    /// `helm uninstall`.
    #[track_caller]
    pub fn uninstall(&self) {
        self.cluster.helm(["uninstall", &format!("twinat-{}", self.name()), "-n", self.name()]).success();
    }

    /// A container's variables, as the kubelet would resolve them.
    pub(super) fn environment(&self, container: &Value) -> Vec<(String, String)> {
        let resolve = |variable: &Value| {
            let is_node_name = variable["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName";
            let value = if is_node_name { self.name() } else { variable["value"].as_str().unwrap_or_default() };
            (variable["name"].as_str().expect("a variable has a name").to_owned(), value.to_owned())
        };
        container["env"].as_array().into_iter().flatten().map(resolve).collect()
    }
}

impl<'a> Release<'a> {
    /// Runs the init containers and starts the agent, and waits until its readiness probe passes.
    #[track_caller]
    pub fn start(&self) -> NodeAgent<'a> {
        for container in self.spec["initContainers"].as_array().into_iter().flatten() {
            Outcome::of(self.command(container, strings(&container["args"])), "").success();
        }
        let agent = self.spawn();
        agent.wait_ready();
        agent
    }

    /// Starts the agent, and does not wait.
    pub fn spawn(&self) -> NodeAgent<'a> {
        let container = &self.spec["containers"][0];
        let task = Task::spawn("twinat node", self.command(container, strings(&container["args"])));
        NodeAgent { node: self.node, task }
    }

    /// As `kubectl exec ... -- twinat LINE`.
    #[track_caller]
    pub fn exec(&self, line: &str) -> Outcome {
        Outcome::of(self.command(&self.spec["containers"][0], line.split_whitespace()), "")
    }

    fn command<'w>(&self, container: &Value, args: impl Iterator<Item = &'w str>) -> Command {
        assert_eq!(self.spec["hostPID"], true);
        let security = &container["securityContext"];
        assert_eq!((&security["runAsUser"], &security["capabilities"]["drop"][0]), (&0.into(), &"ALL".into()));
        let added: String = strings(&security["capabilities"]["add"]).map(|name| format!(",+{name}")).collect();
        let mut command = self.node.command(self.node.agent_netns());
        command.args([
            "setpriv",
            "--no-new-privs",
            "--inh-caps=-all",
            &format!("--bounding-set=-all{}", added.to_lowercase()),
        ]);
        command.arg(twinat_binary()).args(args).envs(self.node.environment(container));
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }
}

impl NodeAgent<'_> {
    /// The body of a page, if it is served with status 200.
    pub fn get(&self, path: &str) -> Option<String> {
        let response = self.node.agent_netns().http_get(SocketAddr::from((Ipv4Addr::LOCALHOST, 9470)), path);
        response.ok().filter(|response| response.status == 200).map(|response| response.body)
    }

    /// Waits until `/readyz` answers 200.
    #[track_caller]
    pub fn wait_ready(&self) {
        wait_until("the node agent to be ready", || {
            assert_eq!(self.parent.exit_status(), None, "the node agent ended before it was ready");
            self.get("/readyz").is_some()
        });
    }

    /// Scrapes `/metrics`.
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics { text: self.get("/metrics").expect("scraping the node agent") }
    }

    /// The pods in `/status`.
    #[track_caller]
    pub fn pods(&self) -> Vec<Value> {
        let status: Value = serde_json::from_str(&self.get("/status").expect("asking the node agent")).expect("JSON");
        status["pods"].as_array().expect("a list of pods").clone()
    }

    /// Waits until `/status` shows the pod `name` with `reason`, and returns its entry.
    #[track_caller]
    pub fn wait_for(&self, name: &str, reason: &str) -> Value {
        let wanted = |pod: &Value| pod["name"] == name && pod["reason"] == reason;
        wait_for(&format!("{name} to be listed as {reason}"), || self.pods().into_iter().find(wanted))
    }
}

impl Deref for NodeAgent<'_> {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}
