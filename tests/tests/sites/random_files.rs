//! The kernel's verdict on random packets, under random files, against a model that reads `allow` rule by rule.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use twinat_lab::*;

const FILES: u64 = 12;
const PACKETS: u16 = 400;
/// Enough for `*` to name more networks than a rule maps one by one.
const SITES: u8 = 20;
/// Each site has 192.168.0.0/24 and 192.168.1.0/24.
const NETWORKS: u8 = 2;
const HUB: u8 = 0;
/// This site has no agent, and at the hub a tunnel of its own.
const DEDICATED: u8 = 1;
const PORTS: [u16; 5] = [21, 22, 23, 80, 443];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Endpoint {
    site: u8,
    network: u8,
    host: u8,
}

#[derive(Clone, Copy)]
enum Selector {
    All,
    Site(u8),
    /// The upper half of one network.
    Half(u8, u8),
}

struct AllowRule {
    from: Vec<Selector>,
    to: Vec<Selector>,
    /// Whether it is TCP, and the first and the last port.
    ports: Vec<(bool, u16, u16)>,
}

impl Endpoint {
    fn random(rng: &mut Rng) -> Self {
        Endpoint { site: random_site(rng), network: rng.u8(..NETWORKS), host: rng.choice([2, 127, 128, 254]).unwrap() }
    }

    fn real(self) -> IpAddr {
        Ipv4Addr::new(192, 168, self.network, self.host).into()
    }

    fn alias(self) -> IpAddr {
        Ipv4Addr::new(10, 100 + self.site, self.network, self.host).into()
    }
}

impl Selector {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..12) {
            0 => Selector::All,
            1..7 => Selector::Site(random_site(rng)),
            _ => Selector::Half(random_site(rng), rng.u8(..NETWORKS)),
        }
    }

    fn holds(self, end: Endpoint) -> bool {
        match self {
            Selector::All => true,
            Selector::Site(site) => site == end.site,
            Selector::Half(site, network) => (site, network) == (end.site, end.network) && end.host >= 128,
        }
    }

    fn text(self) -> String {
        match self {
            Selector::All => "*".into(),
            Selector::Site(site) => format!("s{site}"),
            Selector::Half(site, network) => format!("s{site}:192.168.{network}.128/25"),
        }
    }
}

impl AllowRule {
    fn random(rng: &mut Rng) -> Self {
        let [from, to] = [(); 2].map(|()| (0..rng.u8(1..=3)).map(|_| Selector::random(rng)).collect());
        let count = rng.u8(..5);
        let mut port = |_| {
            let first = rng.choice(PORTS).unwrap();
            (rng.bool(), first, first + rng.u16(..2))
        };
        AllowRule { from, to, ports: (0..count).map(&mut port).collect() }
    }

    fn allows(&self, from: Endpoint, to: Endpoint, is_tcp: bool, port: u16) -> bool {
        let lists = |&(tcp, first, last): &(bool, u16, u16)| tcp == is_tcp && (first..=last).contains(&port);
        self.from.iter().any(|selector| selector.holds(from))
            && self.to.iter().any(|selector| selector.holds(to))
            && (self.ports.is_empty() || self.ports.iter().any(lists))
    }
}

/// Mostly one of a few, so that rules and packets meet.
fn random_site(rng: &mut Rng) -> u8 {
    let among = if rng.u8(..8) == 0 { SITES } else { 4 };
    rng.u8(..among)
}

fn file(rules: &[AllowRule]) -> String {
    let mut text = format!("hub: s{HUB}\nsites:\n");
    for site in 0..SITES {
        let networks: Vec<_> = (0..NETWORKS).map(|n| format!("192.168.{n}.0/24=10.{}.{n}.0/24", 100 + site)).collect();
        let more = if site == DEDICATED { ", agent: none, tunnel: tun1" } else { "" };
        _ = writeln!(text, "  s{site}: {{networks: {networks:?}{more}}}");
    }
    text += "allow:\n";
    for AllowRule { from, to, ports } in rules {
        let [from, to] = [from, to].map(|list| list.iter().map(|selector| selector.text()).collect::<Vec<_>>());
        let port =
            |&(tcp, first, last): &(bool, u16, u16)| format!("{}/{first}-{last}", if tcp { "tcp" } else { "udp" });
        let ports: Vec<_> = ports.iter().map(port).collect();
        let ports = if ports.is_empty() { String::new() } else { format!(", ports: {ports:?}") };
        _ = writeln!(text, "  - {{from: {from:?}, to: {to:?}{ports}}}");
    }
    text
}

/// One agent takes each file by a reload, so the edits between two tables are tested too.
fn compare_with_the_model(own: u8, lock: &str) {
    let (netns, folder) = (Netns::new("gateway"), Scratch::new());
    netns.set_forwarding(true);
    let devices = ["lan0", "tun0", "tun1"].map(|name| Tun::new(&netns, name));
    netns.ip("address add 192.168.0.1/24 dev lan0\naddress add 192.168.1.1/24 dev lan0");
    // The device that leads to a host, and the address that the host has there.
    let place = |end: Endpoint| match end.site {
        site if site == own => (0, end.real()),
        DEDICATED if own == HUB => (2, end.real()),
        _ => (1, end.alias()),
    };

    let settings = Settings::default().set("site", format!("s{own}")).set("canary", "off").set("lock-table", lock);
    let path = folder.write("sites.yaml", file(&[AllowRule::random(&mut Rng::with_seed(FILES))]));
    let agent = AgentBuilder::new(&netns, settings).arg("--config").arg(path.display()).start();
    let mut verdicts = [0; 2];
    for seed in 0..FILES {
        let mut rng = Rng::with_seed(seed);
        let rules: Vec<_> = (0..rng.u8(1..10)).map(|_| AllowRule::random(&mut rng)).collect();
        let text = file(&rules);
        folder.write("sites.yaml", &text);
        agent.wait_for_count("config_reloads_total", &[("result", "success")], seed + 1);

        for number in 0..PACKETS {
            let (from, to) = (Endpoint::random(&mut rng), Endpoint::random(&mut rng));
            let (is_tcp, port) = (rng.bool(), rng.choice(PORTS).unwrap());
            if from.site == to.site {
                continue;
            }
            let ((entry, source), (exit, destination)) = (place(from), place(to));
            let source = SocketAddr::new(source, 10_000 + seed as u16 * PACKETS + number);
            let dialled = SocketAddr::new(to.alias(), port);
            devices[entry].send(&if is_tcp {
                packet::syn(source, dialled)
            } else {
                packet::udp(source, dialled, b"hi")
            });

            let is_the_packet = |packet: &Captured| packet.ports() == Some((source.port(), port));
            let seen = |(index, device): (usize, &Tun)| {
                device.receive(Duration::ZERO, is_the_packet).map(|packet| (index, packet.source, packet.destination))
            };
            let passes = (own == HUB || [from.site, to.site].contains(&own))
                && rules.iter().any(|rule| rule.allows(from, to, is_tcp, port));
            let expected = Vec::from_iter(passes.then_some((exit, from.alias(), destination)));
            let seen: Vec<_> = devices.iter().enumerate().filter_map(seen).collect();
            assert_eq!(seen, expected, "{from:?} to {to:?}, port {port}, TCP: {is_tcp}, under\n{text}");
            verdicts[usize::from(passes)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 100), "too few packets were dropped or passed: {verdicts:?}");
}

#[test]
fn a_hub_passes_and_translates_exactly_what_allow_lists() {
    compare_with_the_model(HUB, "auto");
}

#[test]
fn so_does_a_hub_with_the_guard_table() {
    compare_with_the_model(HUB, "guard");
}

#[test]
fn a_customers_gateway_does_too_and_forwards_for_no_other_site() {
    compare_with_the_model(2, "auto");
}
