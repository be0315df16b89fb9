//! A machine for a kubelet: new network, mount, PID, UTS, IPC and cgroup namespaces. All in it ends with its first process.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cgroups::{Cgroup, Hierarchy};
use super::{Task, installed};
use crate::{Netns, Scratch};

/// These are not per namespace, and the kubelet would write them. It gets files with the values that it wants.
const HOST_SYSCTLS: [(&str, u32); 6] = [
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/keys/root_maxbytes", 25_000_000),
];

/// In version 2, a cgroup that passes controllers on cannot hold processes itself.
const UNIFIED_CGROUPS: &str = r#"mount -t cgroup2 cgroup2 /sys/fs/cgroup
    cd /sys/fs/cgroup
    mkdir daemons
    echo $$ >daemons/cgroup.procs"#;

const LOCALHOST: &str = "127.0.0.1 localhost\n";

/// Joins the cgroups that come before `--`, and runs the command that follows.
const JOIN: &str = r#"while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@""#;

pub(super) struct Machine {
    init: Task,
    netns: Netns,
    /// The cgroups that its daemons run in.
    memberships: Vec<PathBuf>,
    _cgroups: Vec<Cgroup>,
    folder: Scratch,
}

impl Machine {
    pub fn start(name: &str, netns: &Netns) -> Self {
        let (folder, hierarchies) = (Scratch::new(), Hierarchy::all());
        let is_unified = hierarchies.len() == 1;
        // For the same reason as above, this process's own cgroup has no controllers to give in version 2.
        let parent = |hierarchy: &Hierarchy| if is_unified { &hierarchy.mount_point } else { &hierarchy.own }.clone();
        let cgroups: Vec<_> = hierarchies.iter().map(|hierarchy| Cgroup::new(&parent(hierarchy), &folder)).collect();
        let mut memberships: Vec<_> = cgroups.iter().map(|cgroup| cgroup.path.clone()).collect();

        let hide = HOST_SYSCTLS.map(|(key, value)| {
            let file = folder.write(&key.replace('/', "."), format!("{value}\n"));
            format!("mount --bind {} /proc/sys/{key}", file.display())
        });
        let script = format!(
            "set -e
            echo {name} >/proc/sys/kernel/hostname
            mount --bind {} /etc/hosts
            mount -t sysfs sysfs /sys
            for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
            {}
            {}
            mount --make-rshared /
            echo up
            # As the first process, the shell also reaps the orphans.
            sleep infinity & wait",
            folder.write("hosts", LOCALHOST).display(),
            if is_unified { UNIFIED_CGROUPS.into() } else { mount_version_1(&hierarchies) },
            hide.join("\n"),
        );
        let mut command = in_cgroups(netns, &memberships);
        command
            .args("unshare --mount --pid --uts --ipc --cgroup --kill-child --mount-proc bash -c".split(' '))
            .arg(script);
        let init = Task::spawn(&format!("the first process of {name}"), command);
        init.parent.wait_for_log("up\n");
        if is_unified {
            let root = memberships.remove(0);
            pass_controllers_on(&root, init.parent.pid());
            memberships.push(root.join("daemons"));
        }
        Machine { init, netns: netns.clone(), memberships, _cgroups: cgroups, folder }
    }

    /// Replaces the lines of its own `/etc/hosts`.
    pub fn set_hosts(&self, lines: &str) {
        // The mount holds on to the file, so that is written in place.
        fs::write(self.folder.path().join("hosts"), format!("{LOCALHOST}{lines}\n")).expect("writing a file");
    }

    /// A command that runs in the machine, with containerd's programs on its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = in_cgroups(&self.netns, &self.memberships);
        let tools = installed("containers").canonicalize().expect("the folder exists");
        let path = format!("{0}/usr/bin:{0}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin", tools.display());
        command.env("PATH", path).args("nsenter --mount --pid --uts --ipc --cgroup --wd=. --target".split(' '));
        command.args([&self.init.pid().to_string(), "--"]).arg(program);
        command
    }
}

fn in_cgroups(netns: &Netns, cgroups: &[PathBuf]) -> Command {
    let mut command = netns.command("sh");
    command.args(["-c", JOIN, "join"]).args(cgroups).arg("--");
    command
}

/// Mounts the hierarchies where this machine has them. In the new namespace each starts at the lab's cgroup.
fn mount_version_1(hierarchies: &[Hierarchy]) -> String {
    let mount = |Hierarchy { mount_point, controllers, .. }: &Hierarchy| {
        let kind = match controllers {
            Some(name) if name.starts_with("name=") => format!("cgroup -o none,{name}"),
            Some(controllers) => format!("cgroup -o {controllers}"),
            None => "cgroup2".into(),
        };
        format!("mkdir {0}\nmount -t {kind} cgroup {0}\n", mount_point.display())
    };
    "mount -t tmpfs tmpfs /sys/fs/cgroup\n".to_owned() + &hierarchies.iter().map(mount).collect::<String>()
}

/// Moves the last process out of `root`, and then gives its controllers to the cgroups below.
fn pass_controllers_on(root: &Path, pid: u32) {
    let moved = fs::write(root.join("daemons/cgroup.procs"), pid.to_string());
    let passed = moved.and_then(|()| fs::read_to_string(root.join("cgroup.controllers"))).and_then(|controllers| {
        let wanted: String = controllers.split_whitespace().map(|name| format!("+{name} ")).collect();
        fs::write(root.join("cgroup.subtree_control"), wanted)
    });
    passed.unwrap_or_else(|error| panic!("setting up {}: {error}", root.display()));
}
