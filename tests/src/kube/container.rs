//! The image from `make image`, run by crun as a pod's spec says.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::cluster::{ADDRESS, PORT};
use super::{Node, NodeAgent, Release, Task, repository, strings};
use crate::{Netns, Outcome, Scratch, twinat_binary};

/// What CRI-O and Podman mean by `RuntimeDefault`.
const SECCOMP_PROFILE: &str = "/usr/share/containers/seccomp.json";

/// The image, built from the binary under test and unpacked by umoci, which checks every digest.
pub struct Image {
    folder: Scratch,
}

impl Image {
    /// Builds and unpacks it.
    pub fn build() -> Self {
        let folder = Scratch::new();
        let script = r#"GZIP_LEVEL=1 make -s -C "$0" image BINARY="$1" IMAGE="$PWD/image.tar" && mkdir layout &&
            tar -xf image.tar -C layout && umoci unpack --image "layout:$(umoci list --layout layout)" bundle"#;
        let mut command = Netns::new("builder").command("sh");
        command
            .args(["-c", script])
            .arg(repository("deploy").join(".."))
            .arg(twinat_binary())
            .current_dir(folder.path());
        Outcome::of(command, "").success();
        Self { folder }
    }

    /// The OCI archive.
    pub fn archive(&self) -> std::path::PathBuf {
        self.folder.path().join("image.tar")
    }

    /// The unpacked files.
    pub fn root(&self) -> std::path::PathBuf {
        self.folder.path().join("bundle/rootfs")
    }

    /// Starts a container of the pod `spec` in `netns`. `mounts` are read-only, from the first path to the second.
    pub fn start(&self, node: &Node, netns: &Netns, spec: &Value, container: &Value, mounts: &[(&Path, &str)]) -> Task {
        Task::spawn("crun", self.command(node, netns, spec, container, mounts))
    }

    /// Starts the release's agent, with in-cluster credentials and the API server's name in `/etc/hosts`.
    pub fn start_node_agent<'a>(&self, release: &Release<'a>) -> NodeAgent<'a> {
        let (node, mut container) = (release.node, release.spec["containers"][0].clone());
        let account = node.folder.path().join("account");
        std::fs::create_dir_all(&account).expect("making a folder");
        std::fs::copy(node.cluster.authority(), account.join("ca.crt")).expect("copying the certificates");
        for (name, text) in [("token", release.token.trim()), ("namespace", node.name())] {
            std::fs::write(account.join(name), text).expect("writing the credentials");
        }
        let hosts = node.folder.write("hosts", format!("{ADDRESS} kubernetes.default.svc\n"));
        container["env"].as_array_mut().expect("the agent has variables").extend([
            json!({"name": "KUBERNETES_SERVICE_HOST", "value": "kubernetes.default.svc"}),
            json!({"name": "KUBERNETES_SERVICE_PORT", "value": PORT.to_string()}),
        ]);
        let mounts = [(&*account, "/var/run/secrets/kubernetes.io/serviceaccount"), (&*hosts, "/etc/hosts")];
        NodeAgent { node, task: self.start(node, node.agent_netns(), &release.spec, &container, &mounts) }
    }

    fn command(
        &self,
        node: &Node,
        netns: &Netns,
        spec: &Value,
        container: &Value,
        mounts: &[(&Path, &str)],
    ) -> Command {
        let image = read_json(&self.folder.path().join("bundle/config.json"))["process"].take();
        let security = &container["securityContext"];
        assert_eq!(security["capabilities"]["drop"], json!(["ALL"]));
        assert_eq!(security["seccompProfile"]["type"], "RuntimeDefault");
        let capabilities: Vec<_> =
            strings(&security["capabilities"]["add"]).map(|name| format!("CAP_{name}")).collect();
        let variables = node.environment(container).into_iter().map(|(name, value)| format!("{name}={value}"));
        let mut namespaces = vec![json!({"type": "mount"}), json!({"type": "cgroup"}), json!({"type": "ipc"})];
        namespaces.extend((spec["hostPID"] != true).then(|| json!({"type": "pid"})));
        let mut all_mounts = vec![
            json!({"destination": "/proc", "type": "proc", "source": "proc"}),
            json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}),
        ];
        let bind = |(from, to): &(&Path, &str)| json!({"source": from, "destination": to, "options": ["rbind", "ro"]});
        all_mounts.extend(mounts.iter().map(bind));
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": self.root(), "readonly": security["readOnlyRootFilesystem"] == true},
            "mounts": all_mounts,
            "process": {
                "cwd": "/",
                "args": strings(&image["args"]).chain(strings(&container["args"])).collect::<Vec<_>>(),
                "env": strings(&image["env"]).map(String::from).chain(variables).collect::<Vec<_>>(),
                "user": {"uid": security["runAsUser"], "gid": security["runAsGroup"].as_u64().unwrap_or(0)},
                "noNewPrivileges": security["allowPrivilegeEscalation"] == false,
                "capabilities": {"bounding": capabilities, "permitted": capabilities, "effective": capabilities},
            },
            "linux": {"namespaces": namespaces, "readonlyPaths": ["/proc/sys"], "seccomp": seccomp(&capabilities)},
        });
        let bundle = tempfile::tempdir_in(node.folder.path()).expect("making a folder").keep();
        std::fs::write(bundle.join("config.json"), config.to_string()).expect("writing a bundle");
        let mut command = node.command(netns);
        command.args(["crun", "--cgroup-manager=disabled", "--root"]).arg(bundle.join("state"));
        command.args(["run", "--no-new-keyring", "--bundle"]).arg(&bundle).arg("twinat");
        command
    }
}

impl Task {
    /// For a task that is crun: a field of the container's `/proc/PID/status`.
    pub fn container_status(&self, field: &str) -> String {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid()));
        let pid = children.expect("listing crun's children").trim().parse().expect("crun has one child");
        super::node::process_status(pid, field)
    }
}

/// The profile's rules that apply to a container with these capabilities. The runtime skips calls that it does not know.
fn seccomp(capabilities: &[String]) -> Value {
    let mut profile = read_json(Path::new(SECCOMP_PROFILE));
    let has = |name: &str| capabilities.iter().any(|capability| capability == name);
    let mut rules = profile["syscalls"].as_array_mut().map(std::mem::take).expect("a profile has rules");
    rules.retain(|rule| strings(&rule["includes"]["caps"]).all(has) && !strings(&rule["excludes"]["caps"]).any(has));
    json!({"defaultAction": profile["defaultAction"], "defaultErrnoRet": profile["defaultErrnoRet"], "syscalls": rules})
}

fn read_json(path: &Path) -> Value {
    let text =
        std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}; run `make cluster-deps`", path.display()));
    serde_json::from_slice(&text).expect("the file is JSON")
}
