//! A cluster of one node with all its components: a real kubelet runs real containers.

use std::net::Ipv4Addr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::machine::Machine;
use super::{Cluster, Image, TOOLS_IMAGE, items, tools_image};
use crate::{Host, Netns, Outcome, Process, Scratch, wait_for_cluster, wait_until};

/// Every cluster's pods are in this range, as is its [`FullCluster::host`].
const POD_RANGE: &str = "10.100.0.0/16";

/// It has the images [`TOOLS_IMAGE`] and [`FullCluster::TWINAT_REPOSITORY`], and no DNS.
pub struct FullCluster {
    daemons: Vec<Process>,
    cluster: Cluster,
    netns: Netns,
    /// It has the cluster's name, and answers at [`FullCluster::HOST`] and at [`FullCluster::WITNESS`].
    pub host: Host,
}

impl FullCluster {
    /// The image of the binary under test, without its tag.
    pub const TWINAT_REPOSITORY: &str = "lab.invalid/twinat";
    /// An address in the pod range.
    pub const HOST: &str = "10.100.23.42";
    /// An address that no VPN of the lab translates.
    pub const WITNESS: &str = "198.51.100.7";

    /// Starts a cluster whose node has the address 192.0.2.`number`, and waits until it can run pods.
    pub fn start(name: &str, number: u8) -> Self {
        let netns = Netns::new(name);
        let cluster = Cluster::start_at(Ipv4Addr::new(192, 0, 2, number), &netns, Some(Machine::start(name, &netns)));
        let host = connect_host(name, &netns);
        let daemons = vec![start_containerd(&cluster)];
        let mut full = FullCluster { daemons, cluster, netns, host };
        full.import_images();
        full.start_kubernetes();
        full
    }

    /// Puts the two nodes on one link.
    pub fn link(&self, other: &FullCluster) {
        self.netns.link("wan", &other.netns, "wan");
        [self, other].iter().for_each(|cluster| _ = cluster.netns.ip("link set wan master switch"));
    }

    /// Serves a port of the selected pods at another address of the node, as a load balancer would.
    pub fn expose(&self, namespace: &str, selector: Value, address: Ipv4Addr, port: u16, target_port: u16) {
        self.netns.ip(&format!("address replace {address}/24 dev switch"));
        self.apply([json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": format!("exposed-{port}")},
            "spec": {"selector": selector, "externalIPs": [address], "ports": [{"port": port, "targetPort": target_port}]},
        })]);
    }

    /// Lets the API server and the other daemons resolve this one name.
    pub fn set_host_name(&self, address: Ipv4Addr, name: &str) {
        self.machine().set_hosts(&format!("{address} {name}"));
    }

    /// The selected pods that are not on their way out.
    #[track_caller]
    pub fn pods(&self, namespace: &str, selector: &str) -> Vec<Value> {
        let mut pods = self.list(&format!("-n {namespace} pods -l {selector}"));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// Waits until there are `count` such pods, all ready and `is_wanted`.
    #[track_caller]
    pub fn wait_for_pods(
        &self,
        namespace: &str,
        selector: &str,
        count: usize,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Vec<Value> {
        let is_ready =
            |pod: &Value| items(&pod["status"]["conditions"]).any(|of| of["type"] == "Ready" && of["status"] == "True");
        wait_for_cluster(&format!("{count} ready pods with {selector}"), || {
            Some(self.pods(namespace, selector))
                .filter(|pods| pods.len() == count && pods.iter().all(|pod| is_ready(pod) && is_wanted(pod)))
        })
    }

    /// Kills the sandbox of every pod in the namespace, and returns how many there were. The kubelet makes new ones.
    pub fn kill_sandboxes(&self, namespace: &str) -> usize {
        let filter =
            format!(r#"labels."io.kubernetes.pod.namespace"=={namespace},labels."io.cri-containerd.kind"==sandbox"#);
        let sandboxes = self.ctr(&format!("containers list --quiet {filter}")).success();
        sandboxes.lines().filter(|id| self.ctr(&format!("tasks kill --signal KILL {id}")).succeeded()).count()
    }

    /// Runs a program on the node, outside of any container.
    #[track_caller]
    pub fn on_node(&self, program: &str, line: &str) -> Outcome {
        let mut command = self.machine().command(program);
        command.args(line.split_whitespace());
        Outcome::of(command, "")
    }

    fn ctr(&self, line: &str) -> Outcome {
        self.on_node("ctr", &format!("--namespace k8s.io {line}"))
    }

    fn import_images(&self) {
        static TWINAT: LazyLock<Image> = LazyLock::new(Image::build);
        static TOOLS: LazyLock<(PathBuf, Scratch)> = LazyLock::new(|| {
            let folder = Scratch::new();
            (tools_image::build(&folder), folder)
        });
        wait_until("containerd", || self.ctr("--connect-timeout 1s version").succeeded());
        let import = |name: &str, archive: &Path| {
            self.ctr(&format!("images import --base-name {name} {}", archive.display())).success()
        };
        import(TOOLS_IMAGE.trim_end_matches(":1"), &TOOLS.0);
        import(Self::TWINAT_REPOSITORY, &TWINAT.archive());
    }

    fn start_kubernetes(&mut self) {
        // Without CAP_SYS_RESOURCE a process cannot lower this.
        let oom_score: i32 = std::fs::read_to_string("/proc/self/oom_score_adj")
            .expect("reading /proc")
            .trim()
            .parse()
            .expect("a number");
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs", "failSwapOn": false, "failCgroupV1": false, "oomScoreAdj": oom_score,
            // The first makes it go on when it may not raise its limits.
            "featureGates": {"KubeletInUserNamespace": true, "KubeletCrashLoopBackOffMax": true},
            "crashLoopBackOff": {"maxContainerRestartPeriod": "3s"},
            "resolvConf": self.folder().write("resolv.conf", ""),
            "volumePluginDir": "/run/volume-plugins",
            "evictionHard": {"memory.available": "10Mi"}, "imageGCHighThresholdPercent": 100,
        });
        self.folder().write("kubelet.json", config.to_string());
        let alone = "--leader-elect=false --secure-port=0";
        for (name, flags) in [
            ("kubelet", format!("--config=kubelet.json --node-ip={}", self.address())),
            (
                "kube-controller-manager",
                format!(
                    "{alone} --root-ca-file=ca.crt --service-account-private-key-file=accounts.pem \
                     --flex-volume-plugin-dir=/run/volume-plugins --kube-api-qps=200 --kube-api-burst=200"
                ),
            ),
            ("kube-scheduler", alone.into()),
            // The zeros keep it away from conntrack's sysctls, of which some are not per namespace.
            (
                "kube-proxy",
                format!(
                    "--proxy-mode=nftables --masquerade-all --oom-score-adj={oom_score} --conntrack-max-per-core=0 \
                     --conntrack-min=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0"
                ),
            ),
        ] {
            let mut command = self.daemon(name);
            command.arg("--kubeconfig=admin").args(flags.split_whitespace());
            self.daemons.push(Process::spawn(name, command));
        }
        wait_for_cluster("the node to take pods", || {
            assert!(self.daemons.iter().all(|daemon| daemon.exit_status().is_none()), "a daemon has ended");
            self.list("nodes").pop().filter(|node| node["spec"]["taints"].is_null())
        });
    }
}

impl Deref for FullCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// Sets up the node's routing, with a host behind it.
fn connect_host(name: &str, node: &Netns) -> Host {
    let host = Host::new(name);
    node.set_forwarding(true);
    node.link("to-host", &host, "eth0");
    node.ip("route add default dev switch\naddress add 198.51.100.1/24 dev to-host");
    node.ip(&format!("route add {} via {}", FullCluster::HOST, FullCluster::WITNESS));
    host.ip(&format!("address add {}/24 dev eth0\naddress add {} dev lo", FullCluster::WITNESS, FullCluster::HOST));
    host.ip("route add default via 198.51.100.1");
    node.nft(&format!(
        "table ip node {{ chain out {{ type nat hook postrouting priority 110; ip saddr {POD_RANGE} oifname switch masquerade; }}; }}"
    ));
    host
}

fn start_containerd(cluster: &Cluster) -> Process {
    let (networks, folder) = (cluster.folder().path().join("cni"), cluster.folder());
    let addresses =
        json!({"type": "host-local", "ranges": [[{"subnet": "10.100.0.0/22"}]], "routes": [{"dst": "0.0.0.0/0"}]});
    let bridge = json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": addresses});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
    std::fs::create_dir(&networks)
        .and_then(|()| std::fs::write(networks.join("pods.conflist"), network.to_string()))
        .expect("writing a file");
    let unused = [
        "internal.v1.opt",
        "snapshotter.v1.aufs",
        "snapshotter.v1.btrfs",
        "snapshotter.v1.zfs",
        "snapshotter.v1.devmapper",
    ];
    let config = format!(
        r#"version = 2
        disabled_plugins = {}
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{TOOLS_IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        disable_hugetlb_controller = true
        cni = {{bin_dir = "/usr/lib/cni", conf_dir = {}}}"#,
        json!(unused.map(|name| format!("io.containerd.{name}"))),
        json!(networks),
    );
    let mut command = cluster.machine().command("containerd");
    command.arg("--config").arg(folder.write("containerd.toml", config));
    Process::spawn("containerd", command)
}
