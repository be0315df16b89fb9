//! Cgroups of the lab's own, which vanish even when the process is killed.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::Scratch;

/// A cgroup hierarchy that is mounted on this machine.
pub(super) struct Hierarchy {
    pub mount_point: PathBuf,
    /// For version 1, its controllers or its name, as `mount -o` takes them.
    pub controllers: Option<String>,
    /// This process's cgroup.
    pub own: PathBuf,
}

/// A new cgroup. A shell removes it and all below it when its stdin closes, as for [`Scratch`].
pub(super) struct Cgroup {
    pub path: PathBuf,
    cleaner: Child,
}

impl Hierarchy {
    pub fn all() -> Vec<Hierarchy> {
        let read = |path| fs::read_to_string(path).expect("reading /proc");
        let mounts = read("/proc/self/mounts");
        let mounts: Vec<Vec<_>> = mounts.lines().map(|line| line.split(' ').collect()).collect();
        let hierarchy = |line: &str| {
            let (controllers, own) = line.split_once(':')?.1.split_once(":/")?;
            let mount = mounts.iter().find(|words| match controllers.split(',').next() {
                Some("") => words[2] == "cgroup2",
                first => words[2] == "cgroup" && words[3].split(',').any(|option| Some(option) == first),
            })?;
            let controllers = (!controllers.is_empty()).then(|| controllers.to_owned());
            Some(Hierarchy { mount_point: mount[1].into(), controllers, own: Path::new(mount[1]).join(own) })
        };
        read("/proc/self/cgroup").lines().filter_map(hierarchy).collect()
    }

    pub fn version_2() -> Hierarchy {
        let found = Self::all().into_iter().find(|hierarchy| hierarchy.controllers.is_none());
        found.expect("the Kubernetes tests need cgroup2 to be mounted")
    }
}

impl Cgroup {
    /// It takes its name from `unique`.
    pub fn new(parent: &Path, unique: &Scratch) -> Self {
        let path = parent.join(unique.path().file_name().expect("a folder has a name"));
        fs::create_dir(&path).unwrap_or_else(|error| panic!("the lab cannot make {}: {error}", path.display()));
        // In version 1, a new cpuset takes no process until it has processors and memory.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            _ = fs::read(parent.join(file)).and_then(|inherited| fs::write(path.join(file), inherited));
        }
        let script = r#"trap '' INT TERM HUP; read -r _
            for _ in $(seq 600); do find "$0" -depth -type d -delete && exit; sleep 0.1; done"#;
        let mut cleaner = Command::new("sh");
        cleaner.args(["-c", script]).arg(&path).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { cleaner: cleaner.process_group(0).spawn().expect("starting sh"), path }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = self.cleaner.wait();
    }
}
