//! Throughput and connections through real OpenVPN, with twinat's rules and with those of gardener/vpn2.

use std::net::Ipv4Addr;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use twinat_bench::Group;
use twinat_bench::vpn::{compare, connection_rate, iperf3, iperf3_server};
use twinat_lab::{Agents, Dialer, ECHO_PORT, Greeting, Iptables, Lab, PROXY_GID, Process};

/// OpenVPN gets faster after a second without traffic. A datagram at this interval keeps every tunnel from that state,
/// so that all contenders are measured in the same one.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// Long enough to hold a second without traffic, even though twinat sends its probes.
const IDLE_TIME: Duration = Duration::from_secs(12);

/// A lab with one kind of rules at both ends.
struct Tunnel {
    /// The heartbeat ends when this is dropped.
    heartbeat: Option<mpsc::Sender<()>>,
    _agents: Option<Agents>,
    _iperf: Process,
    lab: Lab,
}

fn main() -> anyhow::Result<()> {
    let mut tunnels = [None, Some(Iptables::Legacy), Some(Iptables::Nft)].map(Tunnel::new);
    let mut group = Group::new("openvpn");
    group.add(compare("Through OpenVPN: iperf3", "Mbit/s", &tunnels, |tunnel| || tunnel.throughput()).rounds(41));
    group.add(
        compare("Through OpenVPN: new connections", "a second", &tunnels, |tunnel| || tunnel.connection_rate())
            .rounds(101),
    );
    tunnels.iter_mut().for_each(|tunnel| tunnel.heartbeat = None);
    group.add(
        compare("Through OpenVPN: iperf3 after a rest", "Mbit/s", &tunnels, Tunnel::throughput_after_idling).rounds(11),
    );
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
        let beat = lab.seed().proxy().udp("10.100.9.9", ECHO_PORT).expect("a socket");
        let (heartbeat, ended) = mpsc::channel();
        assert_eq!(Dialer::exchange(&beat, b"beat").expect("an answer").host, "shoot");
        thread::spawn(move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                _ = beat.send(b"beat");
            }
        });
        // The decoy runs no iperf3, so an untranslated client is refused.
        let iperf = iperf3_server(lab.shoot_hosts());
        Tunnel { heartbeat: Some(heartbeat), _agents: agents, _iperf: iperf, lab }
    }

    fn throughput(&self) -> f64 {
        iperf3(
            self.lab.seed(),
            &format!("setpriv --regid {PROXY_GID} --clear-groups"),
            Ipv4Addr::new(10, 100, 9, 9).into(),
        )
    }

    /// A tunnel also idles while the others are measured, so a whole round takes little more than `IDLE_TIME`.
    fn throughput_after_idling(&self) -> impl FnMut() -> f64 {
        let mut used = Instant::now();
        move || {
            thread::sleep(IDLE_TIME.saturating_sub(used.elapsed()));
            let rate = self.throughput();
            used = Instant::now();
            rate
        }
    }

    fn connection_rate(&self) -> f64 {
        let masqueraded = self.lab.shoot().address();
        connection_rate(&self.lab.seed().proxy(), |number| {
            let address = Ipv4Addr::new(10, 100, 9, number);
            (address.into(), Greeting::new("shoot", address, masqueraded))
        })
    }
}
