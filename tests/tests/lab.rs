//! The lab itself, without twinat: other tests are only as good as these.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::kill;
use nix::unistd::Pid;
use twinat_lab::*;

#[test]
fn vpn2_rules_on_both_ends_carry_the_proxy_to_the_shoot() {
    for iptables in [Iptables::Legacy, Iptables::Nft] {
        let lab = Lab::builder().build();
        let proxy = lab.seed().proxy();
        assert_eq!(proxy.who("10.100.23.42"), "seed-end");
        assert_eq!(proxy.who("10.250.8.1"), "decoy");

        lab.seed().install_vpn2(iptables);
        lab.shoot().install_vpn2(iptables);
        let mut capture = lab.seed().capture();
        let expected = Greeting { host: "shoot".into(), local: ip("10.100.23.42"), peer: lab.shoot().address() };
        assert_eq!(proxy.ask("10.100.23.42").unwrap(), expected);
        assert_eq!(proxy.ask_udp("10.100.23.42", b"hello").unwrap(), expected);
        proxy.ping("10.250.8.1").unwrap();
        proxy.connect("10.96.0.10").unwrap().echo(100_000).unwrap();
        assert_eq!(lab.seed().client().who("10.100.23.42"), "seed-end");

        let first = capture.take_on("tun0").into_iter().find(|packet| packet.tcp().is_some()).unwrap();
        assert_eq!((first.source, first.destination), (ip("241.100.23.42"), ip("244.0.23.42")));
    }
}

#[test]
fn ha_servers_are_independent_ways_to_each_shoot_end() {
    for family in [Family::V4, Family::V6] {
        let lab = Lab::builder().ha_over(family).build();
        let through = |server| lab.tunnel_address(Side::Shoot, 1, server);
        assert_eq!(lab.seeds()[1].client().who(through(0)), "shoot-end-1");

        lab.set_server_cut_off(0, true);
        lab.seed().client().assert_unreachable(through(0));
        assert_eq!(lab.seed().client().who(through(1)), "shoot-end-1");

        lab.set_server_cut_off(0, false);
        lab.servers()[1].restart();
        lab.wait_for_tunnels();
    }
}

#[test]
fn a_test_can_play_the_far_end_in_both_families() {
    let shoot = Bare::new(Side::Shoot, &Networks::overlapping().dual_stack());
    assert_eq!(shoot.client().ask_udp("2001:db8:2::a", b"hello").unwrap().local, ip("2001:db8:2::a"));
    assert_eq!(shoot.client().who("2001:db8:3::1"), "shoot");

    let tun = shoot.tun();
    shoot.install_vpn2(Iptables::Legacy);
    let (from, to) = ("241.100.23.42:5000".parse().unwrap(), "242.0.0.7:7000".parse().unwrap());
    tun.send(&packet::udp(from, to, b"hello"));
    assert!(tun.expect(|packet| packet.source == to.ip()).carries("shoot 10.250.8.7 10.100.0.2"));

    shoot.inject("tun0", &packet::syn(to, from));
    assert!(tun.expect(|packet| packet.source == to.ip()).tcp().unwrap().syn());
}

/// Runs this same test in a child, which builds a lab and waits to be ended.
#[test]
fn nothing_outlives_the_process_however_it_ends() {
    const ROLE: &str = "LAB_TEST_CHILD";
    if std::env::var_os(ROLE).is_some() {
        let _lab = Lab::builder().build();
        println!("built");
        std::io::stdin().read_line(&mut String::new()).unwrap();
        panic!("as asked");
    }
    for signal in [None, Some(Signal::SIGINT), Some(Signal::SIGKILL)] {
        let folder = Scratch::new();
        // A shell may have left SIGINT ignored.
        let mut child = Command::new("env")
            .arg("--default-signal=INT")
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", "nothing_outlives_the_process_however_it_ends", "--nocapture"])
            .envs([(ROLE, Path::new("1")), ("TMPDIR", folder.path())])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("built")));
        let namespaces = namespaces_held_by(child.id());
        assert_eq!(namespaces.len(), 5);
        assert_eq!(processes_in(&namespaces, folder.path()), 2, "the OpenVPN server and client");

        if let Some(signal) = signal {
            kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        }
        assert!(!child.wait().unwrap().success());
        wait_until("its processes to end", || processes_in(&namespaces, folder.path()) == 0);
        wait_until("its files to go", || folder.path().read_dir().unwrap().next().is_none());
    }
}

fn namespaces_held_by(pid: u32) -> Vec<std::path::PathBuf> {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let targets = descriptors.filter_map(|descriptor| descriptor.path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().starts_with("net:")).collect()
}

/// The kernel reuses the numbers of dead namespaces, so the command line must name `folder` as well.
fn processes_in(namespaces: &[std::path::PathBuf], folder: &Path) -> usize {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    processes
        .filter(|process| process.join("ns/net").read_link().is_ok_and(|netns| namespaces.contains(&netns)))
        .filter_map(|process| std::fs::read_to_string(process.join("cmdline")).ok())
        .filter(|line| line.contains(folder.to_str().unwrap()))
        .count()
}
