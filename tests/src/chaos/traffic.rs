//! The traffic that runs while the faults strike.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use crate::{
    Captured, Connection, Dialer, ECHO_PORT, Greeting, Lab, Load, Netns, Networks, Pulse, Side, Tally, brief, ip,
};

/// Two node ranges of one size. Their aliases follow their order in the list.
pub const SWAPPABLE_RANGES: [&str; 2] = ["10.250.8.0/22", "10.250.16.0/22"];
/// A host in each of the [`SWAPPABLE_RANGES`].
pub const SWAPPABLE_TARGETS: [&str; 2] = ["10.250.9.1", "10.250.17.2"];
/// A host whose alias no fault changes.
pub const STEADY_TARGET: &str = "10.100.9.9";
/// All that the proxy dials. Each ends in another byte, which translation keeps. So a packet that is translated into a
/// wrong range arrives at an address that is not in this list.
pub const TARGETS: [&str; 3] = [STEADY_TARGET, SWAPPABLE_TARGETS[0], SWAPPABLE_TARGETS[1]];
/// The payload of all that the shoot sends to the seed unasked.
pub const INTRUSION: &str = "intrusion";

/// A pod that the seed end would forward to.
const SEED_POD: &str = "10.100.77.7";
/// Between two attempts of one load. It is shorter than any fault, and long enough for six labs to share two cores.
pub const PAUSE: Duration = Duration::from_millis(50);
/// A connection costs five times the packets of a datagram and its answer.
const TCP_PAUSE: Duration = Duration::from_millis(120);

pub fn networks() -> Networks {
    Networks::new("10.100.0.0/16", "10.100.0.0/16", "", &SWAPPABLE_RANGES.join(","))
}

/// New flows from the proxy at every seed end, and intrusions from the first shoot end.
pub struct Traffic {
    proxies: Vec<Load>,
    intruder: Load,
}

impl Traffic {
    pub fn start(lab: &Lab, ha: bool) -> Self {
        let mut proxies = Vec::new();
        for seed in lab.seeds() {
            let proxy = seed.proxy().timeout(brief() / 4);
            for target in TARGETS {
                let proxy = proxy.clone();
                proxies.push(Load::of(TCP_PAUSE, move || proxy.ask(target)));
            }
            // Datagrams from one port are one flow, which outlives every change of the plan.
            for target in SWAPPABLE_TARGETS {
                let socket = proxy.udp(target, ECHO_PORT).expect("opening a UDP socket");
                proxies.push(Load::of(PAUSE, move || Dialer::exchange(&socket, b"one port")));
            }
            proxies.push(Load::of(PAUSE, move || proxy.ask_udp(STEADY_TARGET, b"new port")));
        }
        let (shoot, device) = (Netns::clone(lab.shoot()), if ha { "tap0" } else { "tun0" });
        let seed = lab.seed().address();
        let targets = [lab.tunnel_address(Side::Seed, 0, 0), lab.networks().seed_alias(seed), seed, ip(SEED_POD)];
        Self { proxies, intruder: Load::of(PAUSE, move || shoot.enter(|| intrude(device, &targets))) }
    }

    /// Waits until every load has ended one more attempt.
    pub fn wait_for_progress(&self) {
        Load::wait_for_all(self.proxies.iter().chain([&self.intruder]));
    }

    /// What came of the proxy's loads.
    pub fn finish(self) -> Vec<Tally> {
        self.proxies.iter().map(Load::tally).collect()
    }
}

/// Sends a datagram to each target through `device`, whatever the routes say. It awaits no answer: the seed's hosts
/// know what got in.
fn intrude(device: &str, targets: &[IpAddr]) -> io::Result<Greeting> {
    for target in targets.iter().map(|target| SocketAddr::new(*target, ECHO_PORT)) {
        let socket = Socket::new(Domain::for_address(target), Type::DGRAM, None)?;
        socket.bind_device(Some(device.as_bytes()))?;
        // A missing route, or a rule of the shoot end, may stop one target and not the next.
        let _ = socket.send_to(INTRUSION.as_bytes(), &target.into());
    }
    Err(ErrorKind::TimedOut.into())
}

/// Keeps a connection busy, at the pace of the other loads.
pub fn pulse(connection: Connection) -> Pulse {
    Pulse::of(connection, 64, PAUSE)
}

/// One connection from the first seed end to the [`STEADY_TARGET`].
pub struct LongLived {
    pub pulse: Pulse,
    /// The client as the tunnel sees it.
    client: SocketAddr,
    /// The address of the shoot end that holds its NAT state.
    shoot_end: IpAddr,
    /// In HA: whether the route has led it to the other shoot end, which cannot carry it on.
    pub changed_shoot_end: bool,
}

impl LongLived {
    pub fn open(lab: &Lab) -> Self {
        let connection = lab.seed().proxy().connect(STEADY_TARGET).expect("opening the long-lived connection");
        // After a conntrack flush only the client can make the flow known again, so it must not wait in silence.
        let second = Duration::from_secs(1);
        let keepalive = TcpKeepalive::new().with_time(second).with_interval(second).with_retries(100);
        SockRef::from(&connection.stream).set_tcp_keepalive(&keepalive).expect("setting TCP keepalive");
        let local = connection.stream.local_addr().expect("a connected socket has an address");
        Self {
            client: SocketAddr::new(lab.networks().seed_alias(local.ip()), local.port()),
            shoot_end: connection.greeting.peer,
            changed_shoot_end: false,
            pulse: pulse(connection),
        }
    }

    /// Looks for this connection among the `packets` that the shoot end with the address `shoot_end` saw.
    pub fn observe(&mut self, shoot_end: IpAddr, packets: &[Captured]) {
        let is_ours = |packet: &Captured| {
            packet.source == self.client.ip()
                && packet.tcp().is_some_and(|tcp| tcp.source_port() == self.client.port() && !tcp.syn())
        };
        self.changed_shoot_end |= shoot_end != self.shoot_end && packets.iter().any(is_ours);
    }
}
