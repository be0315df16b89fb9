//! `twinat translate`, run as a user runs it.

mod addresses;
mod captures;
mod files;
mod sites;
mod text;

use std::io::{self, Read, Seek, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nat_core::{Class, Plan, Request, Translator};

const RANGES: [(Class, &str); 3] =
    [(Class::SeedPods, "10.100.0.0/16"), (Class::ShootPods, "10.100.0.0/16"), (Class::ShootNodes, "192.168.123.0/24")];

struct Ran {
    code: i32,
    stdout: Vec<u8>,
    stderr: String,
}

/// The ranges come from the environment, so that flags can replace them.
fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_twinat"));
    let variable = |class: Class| format!("TWINAT_{}", class.name().to_uppercase().replace('-', "_"));
    command.env_clear().envs(RANGES.map(|(class, range)| (variable(class), range))).arg("translate").args(args);
    command
}

fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    Ran {
        code: output.status.code().unwrap(),
        stdout: output.stdout,
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn translate(args: &[&str], stdin: &[u8]) -> Ran {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(stdin).unwrap();
    file.rewind().unwrap();
    run(command(args).stdin(file))
}

impl Ran {
    #[track_caller]
    fn assert(&self, code: i32, words: &str) {
        assert!(self.code == code && self.stderr.contains(words), "status {}: {}", self.code, self.stderr);
    }

    fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stdout).unwrap()
    }
}

fn translator() -> Translator {
    let mut request = Request::default();
    request.ranges.extend(RANGES.map(|(class, range)| (class, range.parse().unwrap())));
    Translator::new(&Plan::new(&request).unwrap())
}

/// Gives out its bytes in pieces of at most `.1`.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.1);
        self.0.read(&mut buffer[..most])
    }
}

/// The command between two pipes that stay open.
struct Live(Child);

impl Live {
    fn start(args: &[&str]) -> Live {
        Live(command(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// `expected` must come out with no further input.
    #[track_caller]
    fn exchange(&mut self, input: &[u8], expected: &[u8]) {
        let (mut stdout, mut bytes) = (self.0.stdout.take().unwrap(), vec![0; expected.len()]);
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(stdout.read_exact(&mut bytes).map(|()| (stdout, bytes))));
        self.0.stdin.as_ref().unwrap().write_all(input).unwrap();
        let (stdout, bytes) = receiver.recv_timeout(Duration::from_secs(60)).expect("output is held back").unwrap();
        assert!(bytes == expected, "{}", bytes[..bytes.len().min(200)].escape_ascii());
        self.0.stdout = Some(stdout);
    }

    fn peak_memory_kib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
