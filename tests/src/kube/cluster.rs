//! The control plane. No controller, scheduler or kubelet runs.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::machine::Machine;
use super::{installed, items, repository};
use crate::process::lock;
use crate::{Netns, Outcome, Process, Scratch, patience};

pub(super) const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub(super) const PORT: u16 = 443;
/// The names under which pods and controllers dial an API server.
const SERVER_NAMES: &str = "IP:203.0.113.1,DNS:kubernetes.default.svc,DNS:kube-apiserver.shoot--lab--a.svc";
const ADMIN_TOKEN: &str = "lab";

/// etcd and kube-apiserver with RBAC, in a namespace of their own. Clones refer to the same cluster.
#[derive(Clone)]
pub struct Cluster(Arc<ControlPlane>);

struct ControlPlane {
    server: Mutex<Option<Process>>,
    _etcd: Process,
    /// Where the daemons run, if the cluster is to have a kubelet.
    machine: Option<Machine>,
    address: Ipv4Addr,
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
        Self::start_at(ADDRESS, &Netns::new("control-plane"), None)
    }

    pub(super) fn start_at(address: Ipv4Addr, netns: &Netns, machine: Option<Machine>) -> Self {
        let folder = Scratch::new();
        // Unless it is given an Ethernet address, a bridge takes its ports' lowest, and so changes it as nodes come and go.
        netns.ip(&format!("link add switch address 02:00:00:00:00:{:02x} type bridge", address.octets()[3]));
        netns.ip(&format!("address add {address}/24 dev switch\nlink set switch up"));
        folder.write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        write_keys(netns, &folder, address);
        let mut etcd = daemon(netns, machine.as_ref(), &folder, "etcd");
        etcd.args(["--data-dir=etcd", "--unsafe-no-fsync"]);
        let (server, _etcd, netns) = (Mutex::new(None), Process::spawn("etcd", etcd), netns.clone());
        let cluster = Self(Arc::new(ControlPlane { server, _etcd, machine, address, netns, folder, hosts: 1.into() }));
        cluster.0.folder.write("admin", cluster.kubeconfig(ADMIN_TOKEN));
        cluster.start_api_server();
        cluster
    }

    /// Starts the API server, after [`Cluster::kill_api_server`], and waits until it is ready.
    pub fn start_api_server(&self) {
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:2379 --advertise-address={} --secure-port={PORT} \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --kubelet-preferred-address-types=InternalIP \
             --service-cluster-ip-range=203.0.113.0/24 --authorization-mode=RBAC --token-auth-file=tokens.csv \
             --service-account-issuer=lab --service-account-key-file=accounts.pem \
             --service-account-signing-key-file=accounts.pem --allow-privileged \
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            self.address()
        );
        let mut command = self.daemon("kube-apiserver");
        command.args(flags.split_whitespace());
        // It would wait for the controller manager to make each namespace's account.
        command.args(self.0.machine.is_none().then_some("--disable-admission-plugins=ServiceAccount"));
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

    /// The objects that `kubectl get LINE` lists.
    #[track_caller]
    pub fn list(&self, line: &str) -> Vec<Value> {
        items(&self.json(&format!("get {line}"))["items"]).cloned().collect()
    }

    /// Creates or changes the objects.
    #[track_caller]
    pub fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        let manifests: String = objects.into_iter().map(|object| object.to_string()).collect();
        self.try_kubectl("apply --server-side --force-conflicts -f -", &manifests).success();
    }

    /// Sends a JSON merge patch to the object that `words` name.
    #[track_caller]
    pub fn merge(&self, words: &str, patch: Value) {
        self.try_kubectl(&format!("patch {words} --type=merge --patch-file=/dev/stdin"), &patch.to_string()).success();
    }

    /// The namespace's Events that twinat wrote, each as `REASON: NOTE`.
    #[track_caller]
    pub fn events(&self, namespace: &str) -> Vec<String> {
        let events =
            self.list(&format!("-n {namespace} events.events.k8s.io --field-selector=reportingController=twinat"));
        let text = |field: &Value| field.as_str().unwrap_or_default().to_owned();
        events.iter().map(|event| format!("{}: {}", text(&event["reason"]), text(&event["note"]))).collect()
    }

    /// Runs twinat as the administrator, and does not require it to succeed.
    #[track_caller]
    pub fn twinat(&self, line: &str) -> Outcome {
        Outcome::of(self.as_administrator(crate::twinat_binary(), line.split_whitespace()), "")
    }

    /// Installs the custom resource definitions in this file or folder.
    #[track_caller]
    pub fn define(&self, path: &Path) {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = lock(&ALONE);
        self.kubectl(&format!("apply --server-side -f {}", path.display()));
        self.kubectl(&format!("wait --for=condition=Established -f {}", path.display()));
    }

    /// The API server's address.
    pub fn address(&self) -> Ipv4Addr {
        self.0.address
    }

    /// Runs helm as the administrator in the chart's folder, and does not require it to succeed.
    #[track_caller]
    pub fn helm<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Outcome {
        let mut command = self.client("helm", args);
        command.current_dir(repository("deploy/chart"));
        Outcome::of(command, "")
    }

    /// Applies components from deploy/kustomize, separated by spaces, to a workload of this kind and name. Returns all
    /// manifests.
    #[track_caller]
    pub fn kustomize(&self, components: &str, kind: &str, name: &str, template: &Value) -> String {
        let spec = json!({"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
        let workload = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let folder = Scratch::new();
        folder.write("workload.json", workload.to_string());
        let components: Vec<_> = components.split(' ').collect();
        for name in &components {
            let source = repository("deploy/kustomize").join(name);
            std::os::unix::fs::symlink(source, folder.path().join(name)).expect("linking a component");
        }
        folder
            .write("kustomization.yaml", json!({"resources": ["workload.json"], "components": components}).to_string());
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
        if manifests.contains("monitoring.coreos.com") {
            self.define(&repository("tests/data/monitoring-crds.yaml"));
        }
        let text = self.dry_run(manifests).success();
        serde_json::Deserializer::from_str(&text).into_iter().map(|object| object.expect("JSON")).collect()
    }

    /// The certificate that the API server's is checked against.
    pub fn authority(&self) -> PathBuf {
        self.0.folder.path().join("ca.crt")
    }

    pub(super) fn kubeconfig(&self, token: &str) -> String {
        let cluster =
            json!({"server": format!("https://{}:{PORT}", self.address()), "certificate-authority": self.authority()});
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

    /// A program of Kubernetes that runs beside the API server, in the folder with its keys and the file `admin`.
    pub(super) fn daemon(&self, name: &str) -> Command {
        daemon(&self.0.netns, self.0.machine.as_ref(), &self.0.folder, name)
    }

    pub(super) fn machine(&self) -> &Machine {
        self.0.machine.as_ref().expect("the cluster has a machine")
    }

    pub(super) fn folder(&self) -> &Scratch {
        &self.0.folder
    }

    fn client<'a>(&self, name: &str, args: impl IntoIterator<Item = &'a str>) -> Command {
        self.as_administrator(tool(name), args)
    }

    fn as_administrator<'a>(&self, program: impl AsRef<Path>, args: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = self.0.netns.command(program.as_ref());
        command.args(args).env("HOME", self.0.folder.path()).env("KUBECONFIG", self.0.folder.path().join("admin"));
        command
    }
}

fn daemon(netns: &Netns, machine: Option<&Machine>, folder: &Scratch, name: &str) -> Command {
    let mut command = machine.map_or_else(|| netns.command(tool(name)), |machine| machine.command(tool(name)));
    command.current_dir(folder.path()).env("HOME", folder.path());
    command
}

/// The server needs an authority apart from itself, since rustls takes no authority's certificate for a server's.
fn write_keys(netns: &Netns, folder: &Scratch, address: Ipv4Addr) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2";
    for line in [
        "ecparam -name prime256v1 -genkey -noout -out accounts.pem".to_owned(),
        format!("{request} -subj /CN=authority -keyout ca.key -out ca.crt"),
        format!(
            "{request} -subj /CN=server -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{address},{SERVER_NAMES}"
        ),
    ] {
        let mut command = netns.command("openssl");
        command.args(line.split_whitespace()).current_dir(folder.path());
        Outcome::of(command, "").success();
    }
}

fn tool(name: &str) -> PathBuf {
    installed("kubernetes/bin").join(name)
}
