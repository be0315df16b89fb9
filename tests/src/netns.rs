//! Network namespaces without a name.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};

use crate::process::{Outcome, Process};

/// A new namespace inherits IPv4 settings from the machine, so the ones that matter are set here.
const SYSCTLS: [(&str, &str); 9] = [
    ("net.ipv4.ip_forward", "0"),
    ("net.ipv4.conf.all.rp_filter", "0"),
    ("net.ipv4.conf.default.rp_filter", "0"),
    ("net.ipv4.conf.all.arp_ignore", "0"),
    ("net.ipv4.conf.default.arp_ignore", "0"),
    ("net.ipv4.icmp_ratelimit", "0"),
    ("net.ipv6.icmp.ratelimit", "0"),
    ("net.ipv6.conf.default.accept_dad", "0"),
    ("net.ipv6.conf.default.router_solicitations", "0"),
];

/// A network namespace that holds only a loopback device at first. Clones refer to the same namespace.
#[derive(Debug, Clone)]
pub struct Netns {
    name: Arc<str>,
    handle: Arc<File>,
}

impl Netns {
    /// Makes a namespace. `name` appears only in messages.
    pub fn new(name: &str) -> Self {
        let made = thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        });
        let handle = made.join().expect("unsharing does not panic").unwrap_or_else(|error| {
            panic!(
                "the lab cannot make a network namespace: {error}. It needs root, with CAP_SYS_ADMIN and \
                 CAP_NET_ADMIN: run it through `make test` or `make demo`, which use sudo"
            )
        });
        let netns = Self { name: name.into(), handle: Arc::new(handle) };
        for (key, value) in SYSCTLS {
            netns.set_sysctl(key, value);
        }
        netns.ip("link set lo up");
        netns
    }

    /// The namespace that a process of the lab's made for itself.
    pub fn of_process(name: &str, process: &Process) -> Self {
        let identity = |path: &str| std::fs::read_link(path).expect("reading a process's namespace");
        let path = format!("/proc/{}/ns/net", process.pid());
        assert_ne!(identity(&path), identity("/proc/self/ns/net"), "{name} is the machine's own namespace");
        Self { name: name.into(), handle: Arc::new(File::open(path).expect("opening a process's namespace")) }
    }

    /// The name given to [`Netns::new`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A path that opens the namespace, for `nsenter --net=PATH`, `ip link set DEVICE netns PATH` or a container.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.handle.as_raw_fd()).into()
    }

    /// Runs `work` on a new thread inside the namespace. Sockets that it opens stay in the namespace.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let result = thread::scope(|scope| {
            let inside = scope.spawn(|| {
                setns(&*self.handle, CloneFlags::CLONE_NEWNET).expect("entering a namespace");
                work()
            });
            inside.join()
        });
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// A command that runs inside the namespace with only `PATH` in its environment, and dies with this process.
    /// Finish it with [`Outcome::of`] or [`Process::spawn`].
    #[allow(unsafe_code)]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = std::env::var("PATH").unwrap_or_default();
        command.env_clear().env("PATH", format!("{path}:/usr/sbin:/usr/bin:/sbin:/bin"));
        let (handle, parent) = (Arc::clone(&self.handle), Pid::this());
        let prepare = move || {
            setns(&*handle, CloneFlags::CLONE_NEWNET)?;
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            // The parent may have died before the signal was armed.
            if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
        };
        // SAFETY: between fork and exec the closure makes three system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };
        command
    }

    /// Starts a program in the background. The words of `line` are split at white space, with no quoting.
    pub fn spawn(&self, line: &str) -> Process {
        Process::spawn(format!("`{line}` in {}", self.name), self.command_line(line))
    }

    /// Runs a program to its end, whatever its status. The words of `line` are split at white space, with no quoting.
    #[track_caller]
    pub fn try_run(&self, line: &str) -> Outcome {
        Outcome::of(self.command_line(line), "")
    }

    /// Like [`Netns::try_run`], but it must succeed. Returns its output.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.try_run(line).success()
    }

    /// Like [`Netns::try_run`], with `input` on stdin.
    #[track_caller]
    pub fn feed(&self, line: &str, input: &str) -> Outcome {
        Outcome::of(self.command_line(line), input)
    }

    /// Runs `ip` commands, one a line and without the leading `ip`. They must succeed.
    #[track_caller]
    pub fn ip(&self, commands: &str) -> String {
        self.feed("ip -batch -", &format!("{commands}\n")).success()
    }

    /// Runs an `nft` script as one transaction. It must succeed.
    #[track_caller]
    pub fn nft(&self, script: &str) -> String {
        self.try_nft(script).success()
    }

    /// Runs an `nft` script as one transaction, and does not require it to succeed.
    #[track_caller]
    pub fn try_nft(&self, script: &str) -> Outcome {
        self.feed("nft -f -", &format!("{script}\n"))
    }

    /// Reads a sysctl such as `net.ipv4.ip_forward`.
    pub fn sysctl(&self, key: &str) -> String {
        let value = self.enter(|| std::fs::read_to_string(sysctl_path(key)));
        value.unwrap_or_else(|error| panic!("reading {key} in {}: {error}", self.name)).trim().to_owned()
    }

    /// Sets a sysctl such as `net.ipv4.ip_forward`.
    pub fn set_sysctl(&self, key: &str, value: &str) {
        let result = self.enter(|| std::fs::write(sysctl_path(key), value));
        result.unwrap_or_else(|error| panic!("setting {key} in {}: {error}", self.name));
    }

    /// Switches forwarding in both families.
    pub fn set_forwarding(&self, on: bool) {
        for key in ["net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"] {
            self.set_sysctl(key, if on { "1" } else { "0" });
        }
    }

    /// Joins two namespaces with a veth pair, up and without addresses.
    pub fn link(&self, device: &str, other: &Netns, other_device: &str) {
        let there = other.path();
        self.ip(&format!("link add {device} type veth peer name {other_device} netns {}", there.display()));
        other.ip(&format!("link set {other_device} up"));
        self.ip(&format!("link set {device} up"));
    }

    /// The routes of the main table in both families, sorted, as `ip route` prints them.
    pub fn routes(&self) -> Vec<String> {
        let text = self.run("ip -4 route show") + &self.run("ip -6 route show");
        let mut routes: Vec<_> = text.lines().map(|line| line.trim().to_owned()).collect();
        routes.sort();
        routes
    }

    /// The routes that carry twinat's protocol number.
    pub fn twinat_routes(&self) -> Vec<String> {
        self.routes().into_iter().filter(|route| route.contains("proto 241")).collect()
    }

    /// The whole nftables ruleset as `nft` lists it, without counter values.
    pub fn ruleset(&self) -> String {
        let listing = self.run("nft --stateless list ruleset");
        // nft names a table's owner in a comment, if its search through /proc happens to find that process.
        listing.lines().flat_map(|line| [line.split_once(" # progname").map_or(line, |(kept, _)| kept), "\n"]).collect()
    }

    /// The conntrack table in both families, an entry a line.
    pub fn conntrack(&self) -> Vec<String> {
        self.run("conntrack -L").lines().map(str::to_owned).collect()
    }

    fn command_line(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = self.command(words.next().expect("a command line names a program"));
        command.args(words);
        command
    }
}

fn sysctl_path(key: &str) -> String {
    format!("/proc/sys/{}", key.replace('.', "/"))
}
