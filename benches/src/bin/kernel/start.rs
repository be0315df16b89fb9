//! The time from a process's start until its rules are in force, in a new namespace.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use twinat_bench::{Changes, Comparison, Target, Unit, twinat};
use twinat_lab::{Bare, Iptables, Networks, Side, Tun, Vpn2, ip, packet, socket_address, wait_for, wait_until};

pub fn comparison(side: Side) -> Comparison<'static> {
    let contender = |iptables: Option<Iptables>| {
        // Deleting a namespace keeps the kernel busy, which would slow the next sample. So all are kept.
        let mut used = Vec::new();
        move || {
            let end = Bare::new(side, &Networks::default());
            let tun = end.tun();
            let took = match iptables {
                None => time_agent(&end),
                Some(iptables) => time_restore(&end, iptables),
            };
            assert_translates(&end, &tun);
            used.push((end, tun));
            took.as_secs_f64() * 1e3
        }
    };
    Comparison::new(format!("Start to rules in force, {} end", side.name()), Unit::cost("ms"), Target::None)
        .rounds(15)
        .ours("twinat", contender(None))
        .baseline("iptables-legacy-restore", contender(Some(Iptables::Legacy)))
        .baseline("iptables-nft-restore", contender(Some(Iptables::Nft)))
}

/// Spawns the agent directly, as iptables is spawned below. The lab would fork, which takes longer.
fn time_agent(end: &Bare) -> Duration {
    let commits = Changes::to_rules(end);
    let mut command = Command::new(twinat());
    command.arg("run").args(end.settings().flags()).env_clear().stderr(Stdio::null());
    let (start, _agent) = end.enter(|| (Instant::now(), KillOnDrop(command.spawn().expect("start twinat"))));
    let took = commits.wait() - start;
    let readiness = || end.http_get(socket_address("127.0.0.1", 9470), "/readyz");
    wait_until("the agent to be ready", || readiness().is_ok_and(|response| response.status == 200));
    assert_eq!(commits.latest(), None, "the rules took more than one transaction");
    took
}

/// Kills the process when dropped.
struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Installs vpn2's rules with one process, which is the fastest way that iptables has.
fn time_restore(end: &Bare, iptables: Iptables) -> Duration {
    let vpn2 = Vpn2::new(end.side(), &Networks::default());
    let (name, script) = (format!("{}-restore", iptables.program()), vpn2.restore_script());
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    let program = std::env::split_paths(&path).map(|folder| folder.join(&name)).find(|file| file.exists());
    let mut command = Command::new(program.expect("iptables is missing: run `make deps`"));
    command.args(["--wait", "--noflush"]).env_clear().stdin(Stdio::piped());
    let took = end.enter(|| {
        let start = Instant::now();
        let mut restore = command.spawn().expect("start iptables-restore");
        restore.stdin.take().expect("a pipe").write_all(script.as_bytes()).expect("write the rules");
        assert!(restore.wait().expect("wait for iptables-restore").success(), "{script}");
        start.elapsed()
    });
    vpn2.install_routes(end);
    took
}

fn assert_translates(end: &Bare, tun: &Tun) {
    let packet = match end.side() {
        Side::Seed => {
            let socket = end.proxy().udp("10.100.9.9", 9).expect("open a socket");
            socket.send(b"probe").expect("send a datagram");
            tun.expect(|packet| packet.carries("probe"))
        }
        Side::Shoot => {
            let mut capture = end.capture();
            tun.send(&packet::udp(socket_address("241.100.0.9", 9), socket_address("244.0.9.9", 9), b"probe"));
            wait_for("the datagram", || capture.take_on("eth0").into_iter().find(|packet| packet.carries("probe")))
        }
    };
    let expected = if end.side() == Side::Seed { ["241.100.23.42", "244.0.9.9"] } else { ["10.100.0.2", "10.100.9.9"] };
    assert_eq!([packet.source, packet.destination], expected.map(ip));
}
