//! Child processes that die with the lab.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait::{wait_for, wait_until};

/// A program in the background. It is killed when dropped; if the test is failing, the end of its log is printed.
pub struct Process {
    name: String,
    pid: u32,
    child: Mutex<Child>,
    log: File,
}

impl Process {
    /// Starts `command`, usually one from [`Netns::command`](crate::Netns::command), with stdout and stderr as its log.
    pub fn spawn(name: impl Into<String>, mut command: Command) -> Self {
        let log = anonymous_file();
        command.stdin(Stdio::null()).stdout(duplicate(&log)).stderr(duplicate(&log));
        let child = spawn_from_permanent_thread(command);
        Self { name: name.into(), pid: child.id(), child: Mutex::new(child), log }
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&self, signal: Signal) {
        let mut child = lock(&self.child);
        if matches!(child.try_wait(), Ok(None)) {
            kill(Pid::from_raw(self.pid.cast_signed()), signal).expect("signalling a child");
        }
    }

    /// How the process ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().expect("asking for a child's status")
    }

    /// Waits until the process has ended.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.name), || self.exit_status())
    }

    /// Sends `signal`, and waits until the process has ended.
    #[track_caller]
    pub fn stop(&self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    /// All that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        contents(&self.log)
    }

    /// Waits until the log holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log of {}", self.name), || {
            let status = self.exit_status();
            let found = self.log().contains(text);
            assert!(found || status.is_none(), "{} ended with {status:?} before it logged {text:?}", self.name);
            found
        });
    }

    /// A field of `/proc/PID/status` that is given in kB, such as `VmRSS` or `VmHWM`.
    pub fn memory_kib(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid)).expect("reading a child's status");
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        line.and_then(|line| line.split_whitespace().next()?.parse().ok()).unwrap_or_else(|| panic!("no {field}"))
    }

    /// The number of open descriptors.
    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid)).expect("listing a child's descriptors").count()
    }

    /// The processor time that its threads have used.
    pub fn cpu_time(&self) -> Duration {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid)).expect("listing a child's threads");
        let used = threads.flatten().filter_map(|thread| {
            let text = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
            text.split_whitespace().next()?.parse().ok().map(Duration::from_nanos)
        });
        used.sum()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
        if thread::panicking() {
            let log = contents(&self.log);
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- end of the log of {}\n{}", self.name, lines[lines.len().saturating_sub(25)..].join("\n"));
        }
    }
}

/// What a finished command left.
#[derive(Debug, Clone)]
pub struct Outcome {
    /// The command line.
    pub command: String,
    /// The exit status, or `None` after a signal.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Runs `command` to its end, with `input` on stdin. Panics if that takes longer than the lab's patience.
    #[track_caller]
    pub fn of(mut command: Command, input: &str) -> Self {
        let line = std::iter::once(command.get_program()).chain(command.get_args()).map(|word| word.to_string_lossy());
        let line = line.collect::<Vec<_>>().join(" ");
        let (mut stdin, stdout, stderr) = (anonymous_file(), anonymous_file(), anonymous_file());
        stdin.write_all_at(input.as_bytes(), 0).and_then(|()| stdin.flush()).expect("writing a command's input");
        command.stdin(stdin).stdout(duplicate(&stdout)).stderr(duplicate(&stderr));
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{}", cannot_start(&command, &error)));
        let start = std::time::Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait().expect("asking for a child's status") {
                break status;
            }
            if start.elapsed() > 3 * crate::patience() {
                let _ = child.kill();
                let _ = child.wait();
                panic!("`{line}` did not end:\n{}", contents(&stderr));
            }
            thread::sleep((start.elapsed() / 10).max(Duration::from_micros(500)));
        };
        Self { command: line, code: status.code(), stdout: contents(&stdout), stderr: contents(&stderr) }
    }

    /// Whether it exited with 0.
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Its standard output. Panics unless it exited with 0.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.succeeded(), "`{}` ended with {:?}:\n{}{}", self.command, self.code, self.stdout, self.stderr);
        self.stdout
    }

    /// Panics unless it exited with `code` and its standard error holds each of `words`.
    #[track_caller]
    pub fn assert_fails(&self, code: i32, words: &[&str]) {
        assert_eq!(self.code, Some(code), "`{}` said:\n{}", self.command, self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "`{}` does not mention {word:?}:\n{}", self.command, self.stderr);
        }
    }
}

/// Locks `mutex` even if a failing test poisoned it, so that the lab can still be taken down.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The parent-death signal fires when the *thread* that forked ends, so one thread that never ends forks every daemon.
fn spawn_from_permanent_thread(command: Command) -> Child {
    type Request = (Command, Sender<Result<Child, String>>);
    static REQUESTS: LazyLock<Sender<Request>> = LazyLock::new(|| {
        let (requests, queue) = mpsc::channel::<Request>();
        thread::spawn(move || {
            for (mut command, reply) in queue {
                let _ = reply.send(command.spawn().map_err(|error| cannot_start(&command, &error)));
            }
        });
        requests
    });
    let (reply, result) = mpsc::channel();
    REQUESTS.send((command, reply)).expect("the spawning thread never ends");
    result.recv().expect("the spawning thread always replies").unwrap_or_else(|message| panic!("{message}"))
}

fn cannot_start(command: &Command, error: &io::Error) -> String {
    let remedy = if error.kind() == ErrorKind::NotFound { "; `make deps` installs what the lab needs" } else { "" };
    format!("cannot start {}: {error}{remedy}", command.get_program().display())
}

fn anonymous_file() -> File {
    tempfile::tempfile().expect("making a temporary file")
}

fn duplicate(file: &File) -> File {
    file.try_clone().expect("duplicating a descriptor")
}

/// Reads by position, because the child shares the file's offset.
fn contents(file: &File) -> String {
    let length = file.metadata().expect("measuring a log").len();
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, 0).expect("reading a log");
    String::from_utf8_lossy(&bytes).into_owned()
}
