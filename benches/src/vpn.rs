//! Measures what gets through a real VPN, with twinat at both ends and with iptables.

use std::net::{IpAddr, TcpStream};

use serde_json::Value;
use twinat_lab::{Connection, Dialer, ECHO_PORT, Greeting, Netns, Process};

use crate::{Comparison, Target, Unit, wall_seconds};

const CONNECTIONS: u8 = 200;

pub fn compare<'a, T, S: FnMut() -> f64 + 'a>(
    work: &str,
    unit: &str,
    [twinat, legacy, nft]: &'a [T; 3],
    sampler: impl Fn(&'a T) -> S,
) -> Comparison<'a> {
    Comparison::new(work, Unit::rate(unit), Target::NotSlower)
        .ours("twinat", sampler(twinat))
        .baseline("iptables-legacy", sampler(legacy))
        .baseline("iptables-nft", sampler(nft))
}

pub fn iperf3_server(netns: &Netns) -> Process {
    let server = netns.spawn("iperf3 --server --forceflush");
    server.wait_for_log("listening");
    server
}

/// In Mbit/s. `wrapper` is a command that runs the client, or empty.
pub fn iperf3(netns: &Netns, wrapper: &str, server: IpAddr) -> f64 {
    let report = netns.run(&format!("{wrapper} iperf3 --client {server} --bytes 32M --json"));
    let report: Value = serde_json::from_str(&report).expect("iperf3 writes JSON");
    let rate = report["end"]["sum_received"]["bits_per_second"].as_f64();
    rate.unwrap_or_else(|| panic!("iperf3 failed: {}", report["error"])) / 1e6
}

/// A second, one after another: connect, read the host's greeting, close. `target` gives each address and its greeting.
pub fn connection_rate(dialer: &Dialer, target: impl Fn(u8) -> (IpAddr, Greeting) + Sync) -> f64 {
    let connect = |number| {
        let (address, greeting) = target(number);
        let connection = TcpStream::connect((address, ECHO_PORT)).and_then(Connection::over).expect("connect");
        assert_eq!(connection.greeting, greeting);
    };
    f64::from(CONNECTIONS) / dialer.enter(|| wall_seconds(|| (1..=CONNECTIONS).for_each(connect)))
}
