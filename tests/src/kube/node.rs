//! A node: a PID namespace with its own `/proc`, so that an agent there sees none of the machine's processes.

use std::fs;
use std::process::{Command, ExitStatus};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Cluster;
use super::cgroups::{Cgroup, Hierarchy};
use crate::{Netns, Process, Scratch, wait_for};

/// A node, and a Kubernetes namespace of the same name for its pods.
pub struct Node {
    pub(super) cluster: Cluster,
    name: String,
    number: u8,
    init: Task,
    netns: Netns,
    agent_netns: Netns,
    pub(super) folder: Scratch,
    cgroup: Cgroup,
}

/// A process in a [`Node`]. It is killed when dropped.
pub struct Task {
    /// Entering a PID namespace takes a fork. This is the parent, which has the log and ends as the child does.
    pub parent: Process,
    pid: u32,
}

impl Node {
    /// Adds a node to `cluster`.
    pub fn new(cluster: Cluster) -> Self {
        let (netns, agent_netns, folder) = (Netns::new("node"), Netns::new("node-agent"), Scratch::new());
        let number = cluster.attach(&agent_netns);
        let name = format!("node-{number}");
        cluster.kubectl(&format!("create namespace {name}"));
        let cgroup = Cgroup::new(&Hierarchy::version_2().own, &folder);
        // crun refuses a machine that has both cgroup versions mounted, so the node has the lab's subtree alone.
        let script = r#"mount --bind "$0" /sys/fs/cgroup && echo up && exec sleep infinity"#;
        let mut init = netns.command("unshare");
        init.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", script]).arg(&cgroup.path);
        let init = Task::spawn("the node's init", init);
        init.parent.wait_for_log("up\n");
        Self { cluster, name, number, init, netns, agent_netns, folder, cgroup }
    }

    /// Its name, and that of its pods' namespace.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The node's own network namespace, which is as sealed as any other in the lab.
    pub fn netns(&self) -> &Netns {
        &self.netns
    }

    /// The network namespace of the agent's pod.
    pub fn agent_netns(&self) -> &Netns {
        &self.agent_netns
    }

    /// Silently drops, or passes again, all between the agent and the API server.
    pub fn set_cut_off(&self, cut_off: bool) {
        self.cluster.set_cut_off(self.number, cut_off);
    }

    /// A command that runs on the node, in `netns`. Add the program and its arguments.
    pub fn command(&self, netns: &Netns) -> Command {
        let mut command = netns.command("nsenter");
        command.args(["--pid", "--mount", "--target", &self.init.pid.to_string(), "--"]);
        command
    }

    /// Starts a pause process in `netns` and in `cgroup`, as another user than the agent.
    pub(super) fn pause(&self, netns: &Netns, cgroup: &str) -> Task {
        let mut command = self.command(netns);
        command.args("setpriv --reuid=65535 --regid=65535 --clear-groups sleep infinity".split(' '));
        let (task, cgroup) = (Task::spawn("a pause process", command), self.cgroup.path.join(cgroup));
        let joined =
            fs::create_dir_all(&cgroup).and_then(|()| fs::write(cgroup.join("cgroup.procs"), task.pid.to_string()));
        joined.unwrap_or_else(|error| panic!("joining {}: {error}", cgroup.display()));
        task
    }
}

impl Task {
    /// Starts a command from [`Node::command`].
    pub fn spawn(name: &str, command: Command) -> Self {
        let parent = Process::spawn(name, command);
        let children = format!("/proc/{0}/task/{0}/children", parent.pid());
        let pid = wait_for(&format!("{name} to start"), || {
            assert_eq!(parent.exit_status(), None, "{name} ended at once");
            fs::read_to_string(&children).ok()?.trim().parse().ok()
        });
        Self { parent, pid }
    }

    /// Its id as this process sees it.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends `signal`, unless it has ended, and waits for its end.
    pub fn stop(&self, signal: Signal) -> ExitStatus {
        if self.parent.exit_status().is_none() {
            _ = kill(Pid::from_raw(self.pid.cast_signed()), signal);
        }
        self.parent.wait()
    }

    /// A field of `/proc/PID/status`, without its unit.
    pub fn status(&self, field: &str) -> String {
        process_status(self.pid, field)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.stop(Signal::SIGKILL);
    }
}

pub(super) fn process_status(pid: u32, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("reading a process's status");
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.and_then(|line| line.split_whitespace().next()).unwrap_or_else(|| panic!("no {field}")).to_owned()
}
