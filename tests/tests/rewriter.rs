//! nat-core's packet rewriter against the kernel: for random plans and packets, both put the same bytes in the tunnel.

use std::net::SocketAddr;

use etherparse::{IpFragOffset, IpNumber, Ipv4Header};
use nat_core::Direction;
use socket2::{Domain, Protocol, Socket, Type};
use twinat_lab::packet::{assemble, edit, udp_summing_to_zero, without_udp_checksum};
use twinat_lab::{Bare, Captured, RandomPlan, Side, Tun, packet, wait_for};

const PLANS: u64 = 6;
const FLOWS: u16 = 60;
const PROXY_MARK: u32 = 0x100;

/// One end with a random plan.
struct Bench {
    end: Bare,
    tun: Tun,
    plan: RandomPlan,
}

impl Bench {
    fn new(side: Side, seed: u64) -> Bench {
        let plan = RandomPlan::new(seed);
        let end = Bare::new(side, &plan.networks);
        // The test speaks for the cluster.
        end.cluster.nft("table inet mute { chain in { type filter hook prerouting priority -400; policy drop; }; }");
        let tun = end.tun();
        end.agent().set("proxy-mark", PROXY_MARK).once().success();
        Bench { end, tun, plan }
    }

    /// The next packet in the tunnel must be what the rewriter makes of `real`, after `hops` routers.
    #[track_caller]
    fn assert_tunnel_carries(&self, sender: nat_core::Side, real: &[u8], hops: u8) {
        let seen = self.tun.expect(|packet| packet.source.is_ipv4()).bytes;
        let real = edit(real, |header| header.time_to_live -= hops);
        assert_eq!(
            seen,
            self.plan.rewritten(Direction::ToAlias(sender), &real),
            "{real:?} in {:?}",
            self.plan.networks
        );
    }
}

/// Pieces of equal size, which is how the kernel cuts the packet again after conntrack has joined it.
fn fragments(packet: &[u8]) -> Vec<Vec<u8>> {
    let (header, payload) = Ipv4Header::from_slice(packet).unwrap();
    let fragment = |(index, piece): (usize, &[u8])| {
        assemble(header.clone(), piece, |header| {
            header.dont_fragment = false;
            header.more_fragments = (index + 1) * 1480 < payload.len();
            header.fragment_offset = IpFragOffset::try_new(index as u16 * 1480 / 8).unwrap();
        })
    };
    payload.chunks(1480).enumerate().map(fragment).collect()
}

#[test]
fn the_proxys_packets_enter_the_tunnel_as_the_rewriter_writes_them() {
    const INTO_TUNNEL: Direction = Direction::ToAlias(nat_core::Side::Seed);
    for seed in 0..PLANS {
        let mut bench = Bench::new(Side::Seed, seed);
        // With IPPROTO_RAW the sender writes the IP header.
        let proxy = bench.end.enter(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(255))).unwrap());
        proxy.set_mark(PROXY_MARK).unwrap();
        for flow in 1..=FLOWS {
            let (source, destination) = bench.plan.hosts(bench.end.address());
            let (from, to) = (SocketAddr::new(source, 20_000 + flow), SocketAddr::new(destination, 443));
            let data = bench.plan.data(1..1300);
            let whole = match flow % 7 {
                0 => packet::tcp(from, to, &data, |tcp| tcp.syn = true),
                1 => packet::udp(from, to, &data),
                2 => without_udp_checksum(packet::udp(from, to, &data)),
                3 => udp_summing_to_zero(from, to, |packet| bench.plan.rewritten(INTO_TUNNEL, packet)),
                4 => packet::icmp(source, destination, (8, 0), [0, flow as u8, 0, 1], &data),
                5 => edit(&packet::udp(from, to, &data), |header| header.protocol = IpNumber(200 + flow as u8 / 7)),
                _ => packet::udp(from, to, &bench.plan.data(1500..8000)),
            };
            let no_operations = vec![1; if whole.len() < 1400 { 4 * bench.plan.rng.usize(..4) } else { 0 }];
            let pieces = fragments(&edit(&whole, |header| {
                header.identification = flow;
                header.options = no_operations[..].try_into().unwrap();
            }));
            for piece in &pieces {
                proxy.send_to(piece, &SocketAddr::new(destination, 0).into()).unwrap();
            }
            for piece in &pieces {
                bench.assert_tunnel_carries(nat_core::Side::Seed, piece, 0);
            }
        }
    }
}

#[test]
fn the_shoots_answers_and_icmp_errors_enter_the_tunnel_as_the_rewriter_writes_them() {
    for seed in 0..PLANS {
        let mut bench = Bench::new(Side::Shoot, seed);
        let (mut capture, mac) = (bench.end.capture(), bench.end.mac("eth0"));
        for flow in 1..=FLOWS {
            let (client, server) = bench.plan.hosts(bench.end.address());
            let (data, error) = (bench.plan.data(1..400), bench.plan.rng.choice([(3, 3), (11, 0), (12, 0)]).unwrap());
            let quoted = bench.plan.rng.choice([28, 500]).unwrap();
            // The client is a parameter since the cluster sees the masqueraded one, and the rewriter the real one.
            let (to, echo) = (SocketAddr::new(server, 443), |port: u16| (u32::from(port) << 16).to_be_bytes());
            let question = |from: SocketAddr| match flow % 4 {
                0 => packet::syn(from, to),
                1 => packet::udp(from, to, &data),
                2 => without_udp_checksum(packet::udp(from, to, &data)),
                _ => packet::icmp(from.ip(), server, (8, 0), echo(from.port()), &data),
            };
            let answer = |from: SocketAddr| match flow % 8 {
                0 => packet::tcp(to, from, &[], |tcp| (tcp.syn, tcp.ack, tcp.acknowledgment_number) = (true, true, 2)),
                1 => packet::udp(to, from, &data),
                2 => without_udp_checksum(packet::udp(to, from, &data)),
                3 => packet::icmp(server, from.ip(), (0, 0), echo(from.port()), &data),
                _ => {
                    let quote = question(from);
                    packet::icmp(server, from.ip(), error, [0; 4], &quote[..quote.len().min(quoted)])
                }
            };

            let real = SocketAddr::new(client, 20_000 + flow);
            bench.tun.send(&bench.plan.rewritten(Direction::ToAlias(nat_core::Side::Seed), &question(real)));
            let arrived: Captured = wait_for("the question to reach the cluster", || {
                capture.take_on("eth0").into_iter().find(|packet| packet.outgoing && packet.destination == server)
            });
            let port_or_id = if flow % 4 == 3 { 24 } else { 20 };
            let port = u16::from_be_bytes([arrived.bytes[port_or_id], arrived.bytes[port_or_id + 1]]);
            let masqueraded = SocketAddr::new(arrived.source, port);
            assert_eq!(arrived.bytes, edit(&question(masqueraded), |header| header.time_to_live -= 1));

            bench.end.cluster.inject_to("end0", mac, &answer(masqueraded));
            bench.assert_tunnel_carries(nat_core::Side::Shoot, &answer(real), 1);
        }
    }
}

#[test]
fn what_tcpdump_captures_in_the_tunnel_is_decoded() {
    let bare = Bare::shoot();
    let (tun, scratch) = (bare.tun(), tempfile::tempdir().unwrap());
    let datagram = |from: &str, to: &str| packet::udp(from.parse().unwrap(), to.parse().unwrap(), b"hello");
    let (aliased, real) = (datagram("241.100.0.9:4000", "242.0.1.2:9"), datagram("10.100.0.9:4000", "10.250.9.2:9"));
    let [input, output] = ["in", "out"].map(|name| scratch.path().join(name).display().to_string());

    for link in ["-i tun0", "-i any -y LINUX_SLL", "-i any -y LINUX_SLL2"] {
        let tcpdump =
            bare.spawn(&format!("tcpdump {link} -Z root --immediate-mode -c 1 -w {input} dst net 242.0.0.0/8"));
        tcpdump.wait_for_log("listening on");
        tun.send(&aliased);
        assert!(tcpdump.wait().success());

        bare.agent().run(&["translate", "--pcap", &input, "--write", &output]).success();
        assert!(std::fs::read(&input).unwrap().ends_with(&aliased), "{link}");
        assert!(std::fs::read(&output).unwrap().ends_with(&real), "{link}");
    }
}
