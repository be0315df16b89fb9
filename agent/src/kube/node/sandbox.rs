//! Finds a pod's sandbox: the process that holds its network namespace.
//!
//! The cgroup of each process names its pod's UID, so this needs only `/proc`, and no container runtime's socket. It
//! reads three small things there, too few to justify a crate that models all of procfs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use tokio::sync::Mutex;

use super::api::PodNetns;
use crate::kube::pod::PodUid;

/// The shortest pause between two scans of `/proc`.
const MIN_SCAN_PAUSE: Duration = Duration::from_millis(20);
const MAX_RESOLV_CONF: u64 = 16 << 10;

pub struct SandboxResolver {
    node: Arc<HostIdentity>,
    last_scan: Mutex<Option<ProcScan>>,
}

#[derive(Clone, Debug)]
pub struct Sandbox {
    pub netns: PodNetns,
    pub resolv_conf: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("it has no process on this node")]
    NoProcess,
    #[error("its processes are in the node's network namespace, which is never programmed")]
    OnlyHostNamespace,
    #[error("cannot look at its processes: {0}")]
    Unreadable(String),
}

/// What belongs to the node itself, and must not be taken for a pod.
struct HostIdentity {
    /// The inodes of the network namespaces of the node and of this process.
    namespaces: [u64; 2],
    /// The pods that the node itself runs in, as in a cluster inside a cluster.
    outer_pods: BTreeSet<PodUid>,
}

struct ProcScan {
    started: Instant,
    ended: Instant,
    pods: BTreeMap<PodUid, Result<PodNetns, SandboxError>>,
}

impl SandboxResolver {
    pub fn new() -> anyhow::Result<Self> {
        if std::process::id() == 1 {
            bail!("this process has a PID namespace of its own, and sees no pod; set hostPID: true");
        }
        let node = inode(1).context("cannot tell the node's network namespace (that takes CAP_SYS_PTRACE)")?;
        let own = inode("self").context("cannot tell this process's network namespace")?;
        let outer_pods = cgroups(1).lines().flat_map(pods_in).collect();
        Ok(SandboxResolver {
            node: Arc::new(HostIdentity { namespaces: [node, own], outer_pods }),
            last_scan: Mutex::new(None),
        })
    }

    /// The answer is never stale: it comes from a scan that began after the call. Callers that wait together share one.
    pub async fn find(&self, pod: &PodUid) -> Result<Sandbox, SandboxError> {
        let asked = Instant::now();
        let netns = {
            let mut last = self.last_scan.lock().await;
            if last.as_ref().is_none_or(|scan| scan.started < asked) {
                if let Some(scan) = &*last {
                    // Pausing for twice as long as the last scan took limits scanning to a third of the time.
                    let pause = MIN_SCAN_PAUSE.max(2 * (scan.ended - scan.started));
                    tokio::time::sleep_until((scan.ended + pause).into()).await;
                }
                let node = self.node.clone();
                *last = Some(blocking(move || node.scan()).await??);
            }
            last.as_ref().and_then(|scan| scan.pods.get(pod).cloned()).ok_or(SandboxError::NoProcess)??
        };
        // The pause container may have no `resolv.conf`. This process is in the same cluster, so its own is the best
        // guess.
        let own = || fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        blocking(move || Sandbox { netns, resolv_conf: resolv_conf(netns.pid).unwrap_or_else(|_| own()) }).await
    }
}

impl Sandbox {
    /// Whether its process is still in the namespace.
    pub fn is_current(&self) -> bool {
        inode(self.netns.pid).is_ok_and(|inode| inode == self.netns.inode)
    }
}

impl HostIdentity {
    fn scan(&self) -> Result<ProcScan, SandboxError> {
        let started = Instant::now();
        let mut processes = BTreeMap::<PodUid, Vec<u32>>::new();
        for entry in
            fs::read_dir("/proc").map_err(|error| SandboxError::Unreadable(format!("/proc: {error}")))?.flatten()
        {
            if let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                && let Some(pod) = self.pod_of(&cgroups(pid))
            {
                processes.entry(pod).or_default().push(pid);
            }
        }
        let pods = processes.into_iter().map(|(pod, pids)| {
            let netns = self.netns_of(&pod, pids);
            (pod, netns)
        });
        Ok(ProcScan { started, pods: pods.collect(), ended: Instant::now() })
    }

    /// The outermost pod counts, since a pod may name the cgroups inside its own as it likes.
    fn pod_of(&self, cgroups: &str) -> Option<PodUid> {
        cgroups.lines().find_map(|line| pods_in(line).find(|pod| !self.outer_pods.contains(pod)))
    }

    /// The oldest process is the sandbox's; a later one may have made a namespace for itself. The runtime's helpers,
    /// such as CRI-O's conmon, are in the pod's cgroup but in the node's namespace.
    fn netns_of(&self, pod: &PodUid, mut pids: Vec<u32>) -> Result<PodNetns, SandboxError> {
        pids.sort_by_cached_key(|&pid| (start_time(pid).unwrap_or(u64::MAX), pid));
        let mut failure = SandboxError::NoProcess;
        for pid in pids {
            match inode(pid) {
                Ok(inode) if self.namespaces.contains(&inode) => failure = SandboxError::OnlyHostNamespace,
                // Check the cgroup again: the process id may have been reused since the scan read it.
                Ok(inode) if self.pod_of(&cgroups(pid)).as_ref() == Some(pod) => return Ok(PodNetns { pid, inode }),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && start_time(pid).is_some() => {
                    return Err(SandboxError::Unreadable("that takes CAP_SYS_PTRACE, and no AppArmor profile".into()));
                }
                _ => {}
            }
        }
        Err(failure)
    }
}

/// The pods in a line of `/proc/PID/cgroup`, outermost first. cgroupfs spells one `podUID`, and systemd
/// `kubepods-burstable-podUID.slice` with underscores for the dashes. In a cgroup namespace the path starts with `..`s.
fn pods_in(line: &str) -> impl Iterator<Item = PodUid> {
    line.splitn(3, ':').nth(2).unwrap_or_default().split(['/', ':']).filter_map(|part| {
        let uid = match part.strip_suffix(".slice") {
            Some(slice) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
            None => part.strip_prefix("pod")?.into(),
        };
        // A static pod's is a hash, with no dashes.
        (uid.len() >= 32 && uid.chars().all(|c| c.is_ascii_hexdigit() || c == '-')).then_some(PodUid(uid))
    })
}

fn cgroups(pid: u32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default()).into_owned()
}

fn inode(process: impl std::fmt::Display) -> io::Result<u64> {
    Ok(fs::metadata(format!("/proc/{process}/ns/net"))?.ino())
}

/// Field 22 of `stat`. Field 2, the program's name in brackets, may hold any character, so counting starts after it.
fn start_time(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}

/// The pod's owner controls its files. So links are resolved inside the pod's root, where they cannot reach the node's
/// files, and only a regular file is opened, since a pipe or a device could block.
fn resolv_conf(pid: u32) -> io::Result<String> {
    let root = File::open(format!("/proc/{pid}/root"))?;
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
    let path = File::from(openat2(&root, "etc/resolv.conf", how)?);
    if !path.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut text = String::new();
    File::open(format!("/proc/self/fd/{}", path.as_raw_fd()))?.take(MAX_RESOLV_CONF).read_to_string(&mut text)?;
    // `/status` shows this, so it keeps the resolvers and nothing else.
    let resolvers = crate::daemon::essential::from(&text, None);
    Ok(resolvers.iter().map(|resolver| format!("nameserver {}\n", resolver.address)).collect())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, SandboxError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| SandboxError::Unreadable(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "2c48913c-b29f-11e7-9350-020968147796";
    const OTHER: &str = "ffffffff-b29f-11e7-9350-020968147796";

    fn pod_of(outer: &[&str], cgroups: &str) -> Option<String> {
        let node =
            HostIdentity { namespaces: [0; 2], outer_pods: outer.iter().map(|&uid| PodUid(uid.into())).collect() };
        let cgroups = cgroups.replace("U_D", &UID.replace('-', "_")).replace("UID", UID).replace("OTHER", OTHER);
        node.pod_of(&cgroups).map(|uid| uid.0)
    }

    #[test]
    fn every_spelling_of_a_pods_cgroup_is_read() {
        for cgroups in [
            "0::/kubepods/burstable/podUID/9bca8d",
            "0::/kubepods.slice/kubepods-podU_D.slice/cri-containerd-9bca8d.scope",
            "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_D.slice/crio-9bca8d.scope",
            "0::/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_D.slice/cri-containerd-9bca8d.scope",
            "0::/../../podUID/9bca8d",
            "0::/../../../kubepods-besteffort.slice/kubepods-besteffort-podU_D.slice/docker-9bca8d.scope",
            "12:rdma:/\n4:cpu,cpuacct:/kubepods/besteffort/podUID/9bca8d\n0::/system.slice/containerd.service",
            "5:memory:/system.slice/containerd.service/kubepods-burstable-podU_D.slice:cri-containerd:9bca8d",
            "1:name=systemd:/kubepods.slice/kubepods-podU_D.slice/docker-9bca8d.scope",
        ] {
            assert_eq!(pod_of(&[], cgroups).as_deref(), Some(UID), "{cgroups}");
        }
        for cgroups in ["", "0::/", "0::/system.slice/podman.service", "0::/user.slice/UID", "0::/podUID-x"] {
            assert_eq!(pod_of(&[], cgroups), None, "{cgroups}");
        }
    }

    #[test]
    fn a_cgroup_inside_a_pod_is_that_pods_unless_the_node_runs_there() {
        let nested = "0::/kubepods/podOTHER/9bca8d/kubepods/podUID/77aa01";
        assert_eq!(pod_of(&[], nested).as_deref(), Some(OTHER));
        assert_eq!(pod_of(&[OTHER], nested).as_deref(), Some(UID));
    }
}
