//! Throughput and connections through real OpenVPN, with twinat's rules and with those of gardener/vpn2.

use std::net::{Ipv4Addr, TcpStream};

use serde_json::Value;
use twinat_bench::{Comparison, Group, Target, Unit, wall_seconds};
use twinat_lab::{Agents, Connection, ECHO_PORT, Greeting, Iptables, Lab, PROXY_GID, Process};

const CONNECTIONS: u8 = 200;

/// A lab with one kind of rules at both ends.
struct Tunnel {
    _agents: Option<Agents>,
    _iperf: Process,
    lab: Lab,
}

fn main() -> anyhow::Result<()> {
    let [twinat, legacy, nft] = [None, Some(Iptables::Legacy), Some(Iptables::Nft)].map(Tunnel::new);
    let mut group = Group::new("openvpn");
    for (work, unit, sample) in [
        ("iperf3", "Mbit/s", Tunnel::throughput as fn(&Tunnel) -> f64),
        ("new connections", "a second", Tunnel::connection_rate),
    ] {
        group.add(
            Comparison::new(format!("Through OpenVPN: {work}"), Unit::rate(unit), Target::NotSlower)
                .rounds(21)
                .ours("twinat", || sample(&twinat))
                .baseline("iptables-legacy", || sample(&legacy))
                .baseline("iptables-nft", || sample(&nft)),
        );
    }
    group.save()
}

impl Tunnel {
    fn new(vpn2: Option<Iptables>) -> Tunnel {
        let lab = Lab::builder().build();
        if let Some(iptables) = vpn2 {
            [lab.seed(), lab.shoot()].iter().for_each(|end| end.install_vpn2(iptables));
        }
        let agents = vpn2.is_none().then(|| lab.start_agents());
        lab.seed().proxy().wait_for_host("10.100.9.9", "shoot");
        // The decoy runs no iperf3, so an untranslated client is refused.
        let iperf = lab.shoot_hosts().spawn("iperf3 --server --forceflush");
        iperf.wait_for_log("listening");
        Tunnel { _agents: agents, _iperf: iperf, lab }
    }

    fn throughput(&self) -> f64 {
        let client =
            format!("setpriv --regid {PROXY_GID} --clear-groups iperf3 --client 10.100.9.9 --bytes 32M --json");
        let report: Value = serde_json::from_str(&self.lab.seed().run(&client)).expect("iperf3 writes JSON");
        let rate = report["end"]["sum_received"]["bits_per_second"].as_f64();
        rate.unwrap_or_else(|| panic!("iperf3 failed: {}", report["error"])) / 1e6
    }

    /// One after another: connect, read the host's greeting, close.
    fn connection_rate(&self) -> f64 {
        let masqueraded = self.lab.shoot().address();
        let connect = |host| {
            let address = Ipv4Addr::new(10, 100, 9, host);
            let connection = TcpStream::connect((address, ECHO_PORT)).and_then(Connection::over).expect("connect");
            assert_eq!(connection.greeting, Greeting::new("shoot", address, masqueraded));
        };
        f64::from(CONNECTIONS) / self.lab.seed().proxy().enter(|| wall_seconds(|| (1..=CONNECTIONS).for_each(connect)))
    }
}
