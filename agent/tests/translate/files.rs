//! Input and output files, and the terminal.

use std::fs::{self, File};
use std::io::Read;
use std::process::Command;

use tempfile::TempDir;

use crate::captures::{ALIAS, LITTLE, RAW, REAL, tcp};
use crate::{Ran, command, run};

/// A directory that holds the file `in`.
struct Directory(TempDir);

impl Directory {
    fn with(input: &[u8]) -> Directory {
        let directory = Directory(tempfile::tempdir().unwrap());
        fs::write(directory.path("in"), input).unwrap();
        directory
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, input: &str, output: &str) -> Command {
        let mut command = command(&["--pcap", input, "--write", output]);
        command.current_dir(&self.0);
        command
    }

    fn rewrite(&self, input: &str, output: &str) -> Ran {
        run(&mut self.command(input, output))
    }
}

fn capture() -> Vec<u8> {
    LITTLE.pcap(RAW, &[tcp(ALIAS)])
}

#[test]
fn tcpdump_reads_the_result_and_finds_its_checksums_correct() {
    let directory = Directory::with(&capture());
    fs::write(directory.path("out"), [0; 1000]).unwrap();
    directory.rewrite("in", "out").assert(0, "1 rewritten");
    assert_eq!(fs::read(directory.path("out")).unwrap(), LITTLE.pcap(RAW, &[tcp(REAL)]));

    let mut tcpdump = Command::new("tcpdump");
    let output = tcpdump.args(["-nvvr", "-"]).stdin(File::open(directory.path("out")).unwrap()).output();
    let text = String::from_utf8(output.expect("install tcpdump").stdout).unwrap();
    assert!(text.contains("10.100.0.9.40312 > 10.100.1.2.443") && text.contains("(correct)"), "{text}");
    assert!(!text.contains("bad cksum"), "{text}");
}

#[test]
fn the_input_is_never_overwritten() {
    let directory = Directory::with(&capture());
    fs::hard_link(directory.path("in"), directory.path("hard")).unwrap();
    std::os::unix::fs::symlink("in", directory.path("soft")).unwrap();
    let open = || File::options().read(true).append(true).open(directory.path("in")).unwrap();
    for ran in [
        directory.rewrite("in", "in"),
        directory.rewrite("in", "./hard"),
        directory.rewrite("in", "soft"),
        directory.rewrite("soft", "in"),
        run(directory.command("-", "in").stdin(open())),
        run(directory.command("in", "-").stdout(open())),
        run(command(&["--text"]).stdin(open()).stdout(open())),
    ] {
        ran.assert(2, "is the same file as the input");
    }
    assert_eq!(fs::read(directory.path("in")).unwrap(), capture());
}

#[test]
fn input_that_is_no_capture_is_named_and_leaves_the_output_alone() {
    for (input, words) in [
        (&b""[..], "it is empty"),
        (b"12:00:01 IP 244.0.1.2", "use --text"),
        (b"\x1f\x8b\x08\0\0\0", "gzip -dc"),
        (&capture()[..23], "truncated"),
        (&LITTLE.pcap(105, &[]), "link type 105"),
    ] {
        let directory = Directory::with(input);
        fs::write(directory.path("out"), "precious").unwrap();
        directory.rewrite("in", "out").assert(2, words);
        assert_eq!(fs::read(directory.path("out")).unwrap(), b"precious");
    }
}

#[test]
fn files_that_cannot_be_used_are_named() {
    let directory = Directory::with(&capture());
    directory.rewrite("missing", "out").assert(2, "cannot read missing: No such file");
    directory.rewrite(".", "out").assert(2, "is a directory");
    directory.rewrite("in", "missing/out").assert(2, "cannot write missing/out");
    directory.rewrite("in", "/dev/full").assert(1, "No space left");
    assert!(!directory.path("out").exists());
}

#[test]
fn progress_shows_only_on_a_terminal_and_a_capture_never_does() {
    let large = Directory::with(&LITTLE.pcap(RAW, &vec![[tcp(ALIAS), vec![0; 60_000]].concat(); 300]));
    let on_terminal = |directory: &Directory, output| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let (stdout, stderr) = (terminal.slave.try_clone().unwrap(), terminal.slave);
        let mut child = directory.command("in", output).stdout(stdout).stderr(stderr).spawn().unwrap();
        let mut shown = String::new();
        // A terminal that nobody holds any more ends with EIO.
        _ = File::from(terminal.master).read_to_string(&mut shown);
        (child.wait().unwrap().code().unwrap(), shown)
    };
    let (code, shown) = on_terminal(&large, "/dev/null");
    assert!(code == 0 && shown.contains("MiB of 17 MiB (") && shown.contains("\r\x1b[K300 packets:"), "{shown:?}");
    assert_eq!(large.rewrite("in", "/dev/null").stderr, "300 packets: 300 rewritten, 0 skipped\n");

    let small = Directory::with(&capture());
    assert_eq!(on_terminal(&small, "/dev/null"), (0, "1 packet: 1 rewritten, 0 skipped\r\n".into()));
    let (code, shown) = on_terminal(&small, "-");
    assert!(code == 2 && shown.contains("not written to a terminal"), "{shown:?}");
}
