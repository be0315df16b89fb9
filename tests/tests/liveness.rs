//! The agent under a log that nobody reads, and `/healthz` under a loop that is stuck.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::stat::Mode;
use serde_json::json;
use twinat_lab::*;

/// Longer than an exit waits for the log.
const PROMPTLY: Duration = Duration::from_secs(5);

#[test]
fn with_a_full_log_pipe_the_agent_repairs_counts_lost_lines_and_stops() {
    let (seed, pipe) = (Bare::seed(), FullPipe::new());
    let agent = seed.agent().set("lock-table", "off").config_file().through(&pipe.wrapper()).start();
    let state = seed.twinat_state();
    assert_eq!(agent.metrics().get("log_lines_lost_total", &[]), Some(0.0));

    // Each unknown key is one line of the log at each reload.
    fs::write(agent.config_path(), (0..90).map(|key| format!("k{key}: 1\n")).collect::<String>()).unwrap();
    for reloads in 1..=30 {
        agent.signal(Signal::SIGHUP);
        agent.wait_for_count("config_reloads_total", &[], reloads);
    }
    assert!(agent.metrics().count("log_lines_lost_total", &[]) > 0);
    for count in 1..=2 {
        seed.nft("delete table inet twinat");
        agent.wait_for_count("drift_repairs_total", &[("object", "table")], count);
        assert_eq!(seed.twinat_state(), state);
    }
    assert_eq!(agent.get("/healthz").unwrap().status, 200);

    let start = Instant::now();
    assert!(agent.stop(Signal::SIGTERM).success());
    assert!(start.elapsed() < scaled(PROMPTLY), "{:?}", start.elapsed());
}

#[test]
fn with_a_full_log_pipe_the_node_agent_serves_and_stops() {
    let (netns, pipe, folder) = (Netns::new("node"), FullPipe::new(), Scratch::new());
    let kubeconfig = json!({
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
        "clusters": [{"name": "lab", "cluster": {"server": "http://127.0.0.1:1"}}],
    });
    // In a PID namespace of its own, the agent sees none of the machine's processes. The shell passes SIGTERM on.
    let script = format!(r#"{} "$0" node & until [ -e stop ]; do sleep 0.05; done; kill $!; wait $!"#, pipe.wrapper());
    let mut command = netns.command("unshare");
    command.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", &script]).arg(twinat_binary());
    command.env("NODE_NAME", "lab").env("KUBECONFIG", folder.write("kubeconfig", kubeconfig.to_string()));
    command.current_dir(folder.path());
    let agent = Process::spawn("twinat node", command);

    let get = |path| netns.http_get(socket_address("127.0.0.1", 9470), path);
    wait_until("the node agent to answer", || get("/healthz").is_ok_and(|response| response.status == 200));
    assert_eq!(Metrics { text: get("/metrics").unwrap().body }.get("log_lines_lost_total", &[]), Some(0.0));
    let start = Instant::now();
    folder.write("stop", "");
    assert!(agent.wait().success());
    assert!(start.elapsed() < scaled(PROMPTLY), "{:?}", start.elapsed());
}

#[test]
fn the_last_lines_reach_a_reader_that_was_behind() {
    let (seed, mut pipe) = (Bare::seed(), FullPipe::new());
    let agent = seed.agent().through(&pipe.wrapper()).start();

    let mut refused = FullPipe::new();
    let second = seed.agent().through(&refused.wrapper()).spawn();
    holds_for("the second agent waiting for its log", brief(), || second.exit_status().is_none());
    assert!(refused.read_until_exit(&second).contains("error: a twinat agent is running"));
    assert_eq!(second.wait().code(), Some(1));

    agent.signal(Signal::SIGTERM);
    let log = pipe.read_until_exit(&agent);
    assert!(log.contains("keeping") && log.ends_with("stay in place\n"), "{log}");
}

#[test]
fn healthz_fails_for_a_stuck_loop_and_not_for_a_sleeping_one() {
    let (idle_end, stuck_end) = (Bare::shoot(), Bare::seed());
    let idle = idle_end.agent().set("resync-interval", "1h").start();
    let stuck = stuck_end.agent().start();
    let health = |agent: &Agent| agent.get("/healthz").unwrap();

    let frozen = FrozenThread::new(&stuck, "agent");
    wait_until("/healthz to fail", || {
        assert_eq!(health(&idle).status, 200);
        health(&stuck).status == 503
    });
    assert!(health(&stuck).body.contains("stuck"));
    assert_eq!(health(&idle).status, 200);
    drop(frozen);
    wait_until("/healthz to recover", || health(&stuck).status == 200);
}

/// A named pipe with no room left.
struct FullPipe {
    ends: File,
    script: PathBuf,
    _folder: Scratch,
}

impl FullPipe {
    fn new() -> Self {
        let folder = Scratch::new();
        let path = folder.path().join("pipe");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let mut ends = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap();
        while ends.write(&[b' '; 4096]).is_ok() {}
        let script = folder.write("redirect", format!(r#"exec "$@" >{} 2>&1"#, path.display()));
        FullPipe { ends, script, _folder: folder }
    }

    /// Runs the command that follows it with the pipe as standard output and standard error.
    fn wrapper(&self) -> String {
        format!("sh {}", self.script.display())
    }

    fn read_until_exit(&mut self, process: &Process) -> String {
        let mut text = Vec::new();
        wait_until("the process to exit", || {
            let has_exited = process.exit_status().is_some();
            assert_eq!(self.ends.read_to_end(&mut text).unwrap_err().kind(), ErrorKind::WouldBlock);
            has_exited
        });
        String::from_utf8(text).unwrap().trim_start().into()
    }
}

/// One thread of a process, stopped as by a debugger until this is dropped.
struct FrozenThread(libc::pid_t);

impl FrozenThread {
    fn new(process: &Process, name: &str) -> Self {
        let thread = wait_for("the thread", || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
            threads.find(|thread| fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name))
        });
        let frozen = FrozenThread(thread.file_name().to_str().unwrap().parse().unwrap());
        assert!(frozen.request(libc::PTRACE_SEIZE) && frozen.request(libc::PTRACE_INTERRUPT));
        frozen
    }

    #[allow(unsafe_code)]
    fn request(&self, request: libc::c_uint) -> bool {
        // SAFETY: the requests that are made here take no address.
        unsafe { libc::ptrace(request, self.0, 0usize, 0usize) == 0 }
    }
}

impl Drop for FrozenThread {
    fn drop(&mut self) {
        self.request(libc::PTRACE_DETACH);
    }
}
