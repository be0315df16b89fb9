//! The sites, what they allow, and the traffic that runs while the faults strike.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::chaos::traffic::PAUSE;
use crate::sites::{Site, SitesLab, Vpn};
use crate::{DOWNLOAD_PORT, Dialer, ECHO_PORT, Greeting, Load, brief};

/// The site that faults change and remove. The long-lived connections do not involve it.
pub const CHANGING_SITE: &str = "bolt";
/// The payload of every datagram that `allow` forbids.
pub const FORBIDDEN_PAYLOAD: &str = "forbidden";

/// Between two attempts of an allowed load. There are twenty, and several labs must fit on two cores.
const ONE_FLOW_PAUSE: Duration = Duration::from_millis(150);
const NEW_FLOWS_PAUSE: Duration = Duration::from_millis(300);

/// Nothing uses the last rule. It gives the sites with no agent their routes to other customers, so that only the hub
/// stands in the way of their forbidden flows.
pub const ALLOW: &str = r#"
    - {from: "noc:192.168.1.50", to: "*"}
    - {from: "*", to: "noc:192.168.1.50", ports: [tcp/7000, udp/7000]}
    - {from: "acme:192.168.1.50", to: "dune:192.168.1.20"}
    - {from: cole, to: [acme, dune], ports: [udp/514]}"#;

/// In both directions with each kind of site, and through the hub.
pub const ALLOWED: [Flow; 10] = [
    flow(("noc", 50), ("acme", 20)),
    flow(("acme", 20), ("noc", 50)),
    Flow { subnet: 2, ..flow(("noc", 50), ("acme", 50)) },
    flow(("noc", 50), ("bolt", 20)),
    flow(("bolt", 1), ("noc", 50)),
    flow(("noc", 50), ("cole", 20)),
    flow(("cole", 20), ("noc", 50)),
    flow(("noc", 50), ("dune", 20)),
    flow(("dune", 20), ("noc", 50)),
    flow(("acme", 50), ("dune", 20)),
];

/// Those of [`ALLOWED`] that also keep one connection open.
pub const LONG_LIVED: [Flow; 3] =
    [flow(("noc", 50), ("acme", 20)), flow(("cole", 20), ("noc", 50)), flow(("acme", 50), ("dune", 20))];

/// Between customers, from and to the wrong host of the hub, and to the wrong port.
const FORBIDDEN: [Flow; 12] = [
    flow(("acme", 20), ("bolt", 50)),
    flow(("acme", 20), ("cole", 20)),
    flow(("acme", 20), ("dune", 20)),
    flow(("bolt", 1), ("acme", 20)),
    flow(("cole", 20), ("acme", 20)),
    flow(("cole", 20), ("dune", 20)),
    flow(("dune", 20), ("cole", 20)),
    flow(("dune", 20), ("acme", 50)),
    flow(("noc", 20), ("acme", 20)),
    flow(("noc", 20), ("cole", 20)),
    flow(("cole", 20), ("noc", 20)),
    Flow { port: DOWNLOAD_PORT, ..flow(("cole", 20), ("noc", 50)) },
];

/// A site, and the last byte of a host's address.
type HostId = (&'static str, u8);

/// What one host sends to another, over TCP and over UDP.
#[derive(Debug, Clone, Copy)]
pub struct Flow {
    pub from: HostId,
    pub to: HostId,
    /// The third byte of the callee's real address, and of its alias.
    subnet: u8,
    port: u16,
}

const fn flow(from: HostId, to: HostId) -> Flow {
    Flow { from, to, subnet: 1, port: ECHO_PORT }
}

/// A hub, and a customer of each kind. Two networks of one size give a damaged map somewhere else to point.
pub fn lab() -> SitesLab {
    let lab = SitesLab::builder(Vpn::OpenVpn)
        .hub(Site::agent("noc", "10.200.1.0/24").network("192.168.2.0/24=10.200.2.0/24"))
        .site(Site::agent("acme", "10.201.1.0/24").network("192.168.2.0/24=10.201.2.0/24"))
        .site(changing_site("10.202.1.0/24"))
        .site(Site::openvpn_client("cole", "10.203.1.0/24"))
        .site(Site::wireguard_peer("dune", "10.204.1.0/24"))
        .allow(ALLOW)
        .build();
    // An agent adds such a fallback by itself. Without one, the decoy would reset connections while the tunnel is gone.
    for gateway in lab.gateways().iter().filter(|gateway| !gateway.site().has_agent()) {
        gateway.ip("route add unreachable 10.200.0.0/13 metric 1000");
    }
    lab
}

pub fn changing_site(alias: &str) -> Site {
    Site::masquerade(CHANGING_SITE, alias).network("192.168.2.0/24=10.202.2.0/24")
}

impl Flow {
    pub fn dialer(self, lab: &SitesLab) -> Dialer {
        lab[self.from.0].host(self.from.1).client()
    }

    /// The address that the caller dials.
    pub fn alias(self, lab: &SitesLab) -> IpAddr {
        let [first, second, ..] = lab[self.to.0].site().alias.addr().octets();
        Ipv4Addr::new(first, second, self.subnet, self.to.1).into()
    }

    /// What the right host says: its name, its real address, and the caller's alias unless it is masqueraded.
    pub fn greeting(self, lab: &SitesLab) -> Greeting {
        let real = |number| IpAddr::from([192, 168, self.subnet, number]);
        let peer = if self.to.0 == CHANGING_SITE { real(1) } else { lab[self.from.0].alias(self.from.1) };
        Greeting::new(lab[self.to.0].host(self.to.1).name(), real(self.to.1), peer)
    }
}

/// The payload of an allowed datagram names the host that it is meant for.
pub fn payload(host: &str, real: IpAddr) -> String {
    format!("meant for {host} at {real}.")
}

pub struct Traffic {
    allowed: Vec<(Flow, Load)>,
    forbidden: Load,
}

impl Traffic {
    pub fn start(lab: &SitesLab) -> Self {
        let mut allowed = Vec::new();
        for flow in ALLOWED {
            let (dialer, alias, right) = (flow.dialer(lab).timeout(brief() / 2), flow.alias(lab), flow.greeting(lab));
            let payload = payload(&right.host, right.local);
            let check = move |greeting| {
                if greeting == right { Ok(greeting) } else { Err(io::Error::other(format!("{greeting:?}"))) }
            };
            // Datagrams from one port are one flow, which outlives every change of the plan.
            let socket = dialer.udp(alias, ECHO_PORT).expect("opening a UDP socket");
            let (same_payload, same_check) = (payload.clone(), check.clone());
            let one_flow = move || Dialer::exchange(&socket, same_payload.as_bytes()).and_then(&same_check);
            let new_flows = move || {
                let (datagram, connection) = (dialer.ask_udp(alias, payload.as_bytes()), dialer.ask(alias));
                datagram.and_then(&check).and(connection).and_then(&check)
            };
            allowed.extend([(flow, Load::of(ONE_FLOW_PAUSE, one_flow)), (flow, Load::of(NEW_FLOWS_PAUSE, new_flows))]);
        }
        let intruders = FORBIDDEN.map(|flow| {
            let dialer = flow.dialer(lab).timeout(Duration::from_millis(1));
            (dialer.udp(flow.alias(lab), flow.port).expect("opening a UDP socket"), dialer)
        });
        let rounds = AtomicUsize::new(0);
        let forbidden = Load::of(PAUSE, move || intrude(&intruders, rounds.fetch_add(1, Ordering::Relaxed)));
        Self { allowed, forbidden }
    }

    /// For each allowed load, its flow and how often the right host has answered.
    pub fn delivered(&self) -> Vec<(Flow, u64)> {
        self.allowed.iter().map(|(flow, load)| (*flow, load.tally().answers.values().sum())).collect()
    }

    pub fn failed(&self) -> u64 {
        self.allowed.iter().map(|(_, load)| load.tally().failures.values().sum::<u64>()).sum()
    }

    /// Waits until the forbidden flows have ended one more round.
    pub fn wait_for_intrusions(&self) {
        self.forbidden.wait_for_progress();
    }
}

/// Sends a datagram of each flow, and a SYN of one. It awaits no answer: the captures show what got through.
fn intrude(intruders: &[(UdpSocket, Dialer)], round: usize) -> io::Result<Greeting> {
    for (socket, _) in intruders {
        // A refusal of the last datagram would otherwise be reported in place of sending this one.
        socket.take_error()?;
        let _ = socket.send(FORBIDDEN_PAYLOAD.as_bytes());
    }
    let (socket, dialer) = &intruders[round % intruders.len()];
    let target = socket.peer_addr()?;
    let _ = dialer.tcp(target.ip(), target.port());
    Err(ErrorKind::TimedOut.into())
}
