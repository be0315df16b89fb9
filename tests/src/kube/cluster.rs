//! The control plane. No controller, scheduler or kubelet runs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::repository;
use crate::process::lock;
use crate::{Netns, Outcome, Process, Scratch, patience};

pub(super) const ADDRESS: &str = "192.0.2.1";
pub(super) const PORT: u16 = 6443;
const ADMIN_TOKEN: &str = "lab";

/// etcd and kube-apiserver with RBAC, in a namespace of their own. Clones refer to the same cluster.
#[derive(Clone)]
pub struct Cluster(Arc<ControlPlane>);

struct ControlPlane {
    server: Mutex<Option<Process>>,
    _etcd: Process,
    netns: Netns,
    folder: Scratch,
    hosts: AtomicU8,
}

impl Cluster {
    /// One for all tests in this process. They keep apart by their nodes and namespaces.
    pub fn shared() -> Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::start);
        SHARED.clone()
    }

    /// Starts a new one, and waits until it is ready.
    pub fn start() -> Self {
        let (netns, folder) = (Netns::new("control-plane"), Scratch::new());
        // Unless it is given an Ethernet address, a bridge takes its ports' lowest, and so changes it as nodes come and go.
        netns.ip("link add switch address 02:00:00:00:00:01 type bridge");
        netns.ip(&format!("address add {ADDRESS}/24 dev switch\nlink set switch up"));
        folder.write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        let key = folder.path().join("accounts.pem");
        netns.run(&format!("openssl ecparam -name prime256v1 -genkey -noout -out {}", key.display()));
        let mut etcd = netns.command(tool("etcd"));
        etcd.args(["--data-dir=etcd", "--unsafe-no-fsync"]).current_dir(folder.path());
        let _etcd = Process::spawn("etcd", etcd);
        let cluster = Self(Arc::new(ControlPlane { server: Mutex::new(None), _etcd, netns, folder, hosts: 1.into() }));
        cluster.0.folder.write("admin", cluster.kubeconfig(ADMIN_TOKEN));
        cluster.start_api_server();
        cluster
    }

    /// Starts the API server, after [`Cluster::kill_api_server`], and waits until it is ready.
    pub fn start_api_server(&self) {
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:2379 --advertise-address={ADDRESS} --secure-port={PORT} --cert-dir=. \
             --service-cluster-ip-range=203.0.113.0/24 --authorization-mode=RBAC --token-auth-file=tokens.csv \
             --service-account-issuer=lab --service-account-key-file=accounts.pem \
             --service-account-signing-key-file=accounts.pem --disable-admission-plugins=ServiceAccount \
             --allow-privileged"
        );
        let mut command = self.0.netns.command(tool("kube-apiserver"));
        command.args(flags.split_whitespace()).current_dir(self.0.folder.path());
        let (server, start) = (Process::spawn("kube-apiserver", command), std::time::Instant::now());
        let listens = || server.log().contains("Serving securely");
        while !(listens() && self.try_kubectl("get --raw /readyz", "").succeeded()) {
            // Its start takes seconds of processor time, which a busy machine stretches.
            assert!(server.exit_status().is_none() && start.elapsed() < 6 * patience(), "the API server is not ready");
            std::thread::sleep(std::time::Duration::from_millis(250));
        }
        *lock(&self.0.server) = Some(server);
    }

    /// Kills the API server. etcd keeps running.
    pub fn kill_api_server(&self) {
        lock(&self.0.server).take().expect("the API server runs").stop(Signal::SIGKILL);
    }

    /// Runs kubectl as the administrator. It must succeed. The words of `line` are split at white space.
    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.try_kubectl(line, "").success()
    }

    /// Runs kubectl with `input` on stdin, and does not require it to succeed.
    #[track_caller]
    pub fn try_kubectl(&self, line: &str, input: &str) -> Outcome {
        Outcome::of(self.client("kubectl", line.split_whitespace()), input)
    }

    /// Runs kubectl with `-o json`.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("{line} -o json"))).expect("kubectl prints JSON")
    }

    /// Runs helm as the administrator in the chart's folder, and does not require it to succeed.
    #[track_caller]
    pub fn helm<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Outcome {
        let mut command = self.client("helm", args);
        command.current_dir(repository("deploy/chart"));
        Outcome::of(command, "")
    }

    /// Applies a component from deploy/kustomize to a workload of this kind and name, and returns all manifests.
    #[track_caller]
    pub fn kustomize(&self, component: &str, kind: &str, name: &str, template: &Value) -> String {
        let spec = json!({"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
        let workload = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let folder = Scratch::new();
        folder.write("workload.json", workload.to_string());
        let source = repository("deploy/kustomize").join(component);
        std::os::unix::fs::symlink(source, folder.path().join("component")).expect("linking the component");
        folder.write("kustomization.yaml", "resources: [workload.json]\ncomponents: [component]\n");
        self.kubectl(&format!("kustomize {}", folder.path().display()))
    }

    /// Sends manifests through the server's strict dry run. It prints the objects as JSON, one after the other.
    #[track_caller]
    pub fn dry_run(&self, manifests: &str) -> Outcome {
        self.try_kubectl("create --dry-run=server --validate=strict --warnings-as-errors -o json -f -", manifests)
    }

    /// The objects that the server would store for these manifests, which must pass its strict dry run.
    #[track_caller]
    pub fn admit(&self, manifests: &str) -> Vec<Value> {
        static DEFINITIONS: Mutex<()> = Mutex::new(());
        if manifests.contains("monitoring.coreos.com") {
            let (_alone, file) = (lock(&DEFINITIONS), repository("tests/data/monitoring-crds.yaml"));
            self.kubectl(&format!("apply -f {}", file.display()));
            self.kubectl(&format!("wait --for=condition=Established -f {}", file.display()));
        }
        let text = self.dry_run(manifests).success();
        serde_json::Deserializer::from_str(&text).into_iter().map(|object| object.expect("JSON")).collect()
    }

    /// The certificates that the API server's is checked against.
    pub(super) fn authority(&self) -> PathBuf {
        self.0.folder.path().join("apiserver.crt")
    }

    pub(super) fn kubeconfig(&self, token: &str) -> String {
        let cluster = json!({"server": format!("https://{ADDRESS}:{PORT}"), "certificate-authority": self.authority()});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        });
        config.to_string()
    }

    /// Lets `host` reach the API server and nothing else. Returns the host's number.
    pub(super) fn attach(&self, host: &Netns) -> u8 {
        let number = self.0.hosts.fetch_add(1, Ordering::Relaxed) + 1;
        host.link("eth0", &self.0.netns, &format!("port{number}"));
        host.ip(&format!("address add 192.0.2.{number}/24 dev eth0"));
        self.set_cut_off(number, false);
        number
    }

    pub(super) fn set_cut_off(&self, host: u8, cut_off: bool) {
        self.0.netns.ip(&format!("link set port{host} {}", if cut_off { "nomaster" } else { "master switch" }));
    }

    fn client<'a>(&self, program: &str, args: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = self.0.netns.command(tool(program));
        command.args(args).env("HOME", self.0.folder.path()).env("KUBECONFIG", self.0.folder.path().join("admin"));
        command
    }
}

fn tool(name: &str) -> PathBuf {
    let path = repository(".tools").join(Path::new("kubernetes/bin")).join(name);
    assert!(path.is_file(), "{} is missing: run `make cluster-deps`", path.display());
    path
}
