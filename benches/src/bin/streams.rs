//! `twinat translate` on a capture and on a log, against `cat` of the same file.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::Result;
use fastrand::Rng;
use nat_core::{Direction, Translator};
use twinat_bench::workload::{USUAL, tunnel_packet, usual_plan};
use twinat_bench::{Comparison, Group, Target, Unit, Usage, child_usage, twinat};

const FILE_SIZE: usize = 256 << 20;
const ROUNDS: usize = 11;

/// A file that starts with `head` and repeats `body`, and what `body` must become.
struct TestFile {
    head: Vec<u8>,
    body: Vec<u8>,
    rewritten: Vec<u8>,
}

fn main() -> Result<()> {
    // The files are in memory, so that the speed of a disk does not hide the difference between the contenders.
    let directory = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
    let (input, output) = (directory.path().join("in"), directory.path().join("out"));
    let settings = USUAL.map(|(class, range)| format!("--{class}={range}"));
    let translate = |mode: &[&str]| {
        let args: Vec<_> = ["translate"].iter().chain(mode).copied().chain(settings.iter().map(|s| &**s)).collect();
        run(twinat(), &args, &input, &output)
    };
    let (pcap, text) = (&["--pcap", "-", "--write", "-"][..], &["--text"][..]);

    let mut group = Group::new("streams");
    for (work, contents, mode, target) in [
        ("Text filter, tcpdump's output", log(), text, Target::None),
        ("Capture rewrite, 64 to 1,400 bytes a packet", capture(&[64, 64, 576, 1400]), pcap, Target::Cost(3.0)),
        ("Capture rewrite, 64 bytes a packet", capture(&[64]), pcap, Target::Cost(3.0)),
    ] {
        let repeats = FILE_SIZE / contents.body.len();
        let mut file = BufWriter::new(File::create(&input)?);
        file.write_all(&contents.head)?;
        (0..repeats).try_for_each(|_| file.write_all(&contents.body))?;
        file.flush()?;

        translate(mode);
        assert!(fs::read(&output)? == [contents.head, contents.rewritten.repeat(repeats)].concat(), "wrong output");
        group.add(
            Comparison::new(work, Unit::cost("ms"), target)
                .rounds(ROUNDS)
                .ours("twinat", || translate(mode).wall_seconds * 1e3)
                .baseline("cat", || run("cat", &[], &input, &output).wall_seconds * 1e3),
        );
    }
    let memory = Comparison::new("Capture rewrite, peak memory", Unit::cost("MiB"), Target::None).rounds(3);
    group.add(memory.ours("twinat", || translate(pcap).peak_rss_mib));
    group.save()
}

fn run(program: impl AsRef<OsStr>, args: &[&str], input: &Path, output: &Path) -> Usage {
    let (input, output) =
        (File::open(input).expect("open the input"), File::create(output).expect("create the output"));
    let usage = child_usage(program, |command| command.args(args).stdin(input).stdout(output).stderr(Stdio::null()));
    assert_eq!(usage.exit_code, Some(0), "{args:?}");
    usage
}

/// pcap of raw IP, as tcpdump writes it on a tun device.
fn capture(sizes: &[usize]) -> TestFile {
    // The magic number, version 2.4, two unused fields, the snap length, and the link type for raw IP.
    let head = [0xa1b2_c3d4_u32, 0x0004_0002, 0, 0, 262_144, 101].map(u32::to_le_bytes).concat();
    test_file(head, sizes, |packet| {
        let length = packet.len() as u32;
        // Two fields of the timestamp, the captured length and the original length.
        let record_header = [0, 0, length, length].map(u32::to_le_bytes);
        [record_header.as_flattened(), packet].concat()
    })
}

fn log() -> TestFile {
    test_file(Vec::new(), &[64], |packet| {
        let address_at = |at: usize| packet[at..at + 4].iter().map(|octet| format!("{octet}.")).collect::<String>();
        let rest = "Flags [P.], seq 1:518, ack 1, win 502, options [nop,nop,TS val 18211 ecr 977], length 517";
        format!("12:00:01.123456 IP {}40312 > {}443: {rest}\n", address_at(12), address_at(16)).into_bytes()
    })
}

fn test_file(head: Vec<u8>, sizes: &[usize], record: impl Fn(&[u8]) -> Vec<u8>) -> TestFile {
    let (plan, rng) = (usual_plan(), &mut Rng::with_seed(1));
    let translator = Translator::new(&plan);
    let mut contents = TestFile { head, body: Vec::new(), rewritten: Vec::new() };
    for _ in 0..50_000 {
        let size = sizes[rng.usize(..sizes.len())];
        let mut packet = tunnel_packet(rng, &plan, size);
        contents.body.extend(record(&packet));
        assert_eq!(translator.rewrite_packet(Direction::ToReal, &mut packet), Ok(2));
        contents.rewritten.extend(record(&packet));
    }
    contents
}
