//! For random plans and packets, the same bytes leave with the cache, without it, and from nat-core's rewriter.

use std::net::SocketAddr;

use etherparse::{IpDscp, IpEcn, TcpOptionElement};
use fastrand::Rng;
use nat_core::Direction::ToAlias;
use twinat_lab::packet::{edit, udp_summing_to_zero, without_udp_checksum};
use twinat_lab::*;

use crate::rig::{BUSY, Ends, Rig};

const PLANS: u64 = 3;
const FLOWS: u16 = 4;
const PACKETS: usize = 150;
/// Below the uplink's, so that some answers are too large for it.
const TUNNEL_MTU: usize = 1400;

/// Two ends with the same plan, of which one has the cache.
struct Twins {
    plan: RandomPlan,
    cached: Rig,
    uncached: Rig,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Question,
    Answer,
}

/// One connection, with its real addresses and with those that the shoot's hosts see.
#[derive(Clone, Copy)]
struct Flow {
    is_tcp: bool,
    real: Ends,
    masqueraded: Ends,
}

/// One packet, as it would be between any two addresses.
type Template = Box<dyn Fn(SocketAddr, SocketAddr) -> Vec<u8>>;

impl Twins {
    fn new(seed: u64) -> Self {
        let plan = RandomPlan::new(seed);
        let [cached, uncached] = ["require", "off"].map(|mode| {
            let rig = Rig::new(&plan.networks, |agent| agent.set("fast-path", mode));
            rig.end.ip(&format!("link set tun0 mtu {TUNNEL_MTU}"));
            rig
        });
        Twins { plan, cached, uncached }
    }

    /// The packet on its way into the end, and on its way out.
    fn on_the_wire(&self, flow: Flow, way: Way, template: &Template) -> (Vec<u8>, Vec<u8>) {
        let ((client, server), (own, _)) = (flow.real, flow.masqueraded);
        match way {
            Way::Question => {
                (self.plan.rewritten(ToAlias(nat_core::Side::Seed), &template(client, server)), template(own, server))
            }
            Way::Answer => {
                (template(server, own), self.plan.rewritten(ToAlias(nat_core::Side::Shoot), &template(server, client)))
            }
        }
    }

    /// Sends the packets to both ends, which must do the same with them. It returns what left.
    #[track_caller]
    fn send(&mut self, way: Way, packets: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let [cached, uncached] = [&mut self.cached, &mut self.uncached].map(|rig| {
            let left =
                if way == Way::Question { rig.send_from_tunnel(packets) } else { rig.send_from_cluster(packets) };
            left.into_iter().map(comparable).collect::<Vec<_>>()
        });
        assert_eq!(cached.len(), uncached.len(), "in {:?}", self.plan.networks);
        cached.iter().zip(&uncached).for_each(|(with, without)| assert_eq!(with, without, "{:?}", self.plan.networks));
        cached
    }

    /// Every packet must leave as the rewriter writes it. It returns how many the cache carried.
    #[track_caller]
    fn assert_forwarded(&mut self, flow: Flow, way: Way, templates: &[Template]) -> usize {
        let (sent, expected): (Vec<_>, Vec<_>) = templates.iter().map(|each| self.on_the_wire(flow, way, each)).unzip();
        let before = self.cached.agent.cached_packets();
        let left = self.send(way, &sent);
        assert_eq!(left.len(), sent.len());
        for (left, expected) in left.into_iter().zip(expected) {
            assert_eq!(left, edit(&expected, |header| header.time_to_live -= 1));
        }
        (self.cached.agent.cached_packets() - before) as usize
    }

    /// Opens a connection, and keeps it busy until both directions are cached.
    fn open(&mut self, number: u16) -> Flow {
        let own = self.cached.end.address();
        let (client, server) = self.plan.hosts(own);
        let ends = |client| (SocketAddr::new(client, 20_000 + number), SocketAddr::new(server, 443));
        let flow = Flow { is_tcp: number.is_multiple_of(2), real: ends(client), masqueraded: ends(own) };
        for way in [Way::Question, Way::Answer].into_iter().filter(|_| flow.is_tcp) {
            let syn: Template = Box::new(move |from, to| {
                packet::tcp(from, to, &[], |tcp| {
                    (tcp.syn, tcp.sequence_number, tcp.ack) = (true, 0, way == Way::Answer);
                    tcp.acknowledgment_number = u32::from(tcp.ack);
                })
            });
            assert_eq!(self.assert_forwarded(flow, way, &[syn]), 0);
        }
        wait_until("the flow to be cached", || {
            let carried = [Way::Question, Way::Answer].map(|way| {
                let templates: Vec<_> = (0..BUSY).map(|_| ordinary(flow, vec![0; 8], &mut self.plan.rng)).collect();
                self.assert_forwarded(flow, way, &templates)
            });
            carried.iter().all(|&count| count > BUSY / 2)
        });
        flow
    }
}

/// The header of an ICMP error is the end's own, with a random id.
fn comparable(packet: Captured) -> Vec<u8> {
    let is_icmp = packet.bytes[9] == 1;
    if is_icmp { edit(&packet.bytes, |header| header.identification = 0) } else { packet.bytes }
}

/// Every segment repeats the first, so it is inside the window that conntrack knows.
fn ordinary(flow: Flow, data: Vec<u8>, rng: &mut Rng) -> Template {
    let (id, ttl, ecn, may_fragment, variant) = (rng.u16(1..), rng.u8(2..), rng.u8(..4), rng.bool(), rng.u8(..4));
    Box::new(move |from, to| {
        let packet = match (flow.is_tcp, variant) {
            (true, _) => packet::tcp(from, to, &data, |tcp| {
                (tcp.ack, tcp.acknowledgment_number, tcp.psh, tcp.ece) = (true, 1, variant == 1, variant == 2);
                tcp.set_options(&[TcpOptionElement::Timestamp(id.into(), 1)][..usize::from(variant % 2)]).unwrap();
            }),
            (false, 0) => without_udp_checksum(packet::udp(from, to, &data)),
            (false, _) => packet::udp(from, to, &data),
        };
        edit(&packet, |header| {
            (header.identification, header.time_to_live, header.dont_fragment) = (id, ttl, !may_fragment);
            header.ecn = IpEcn::try_new(ecn).unwrap();
        })
    })
}

/// Packets that only the slow path can judge, made from one that is ordinary and one that is too large.
fn odd(small: &[u8], large: &[u8]) -> Vec<Vec<u8>> {
    let with_byte = |offset: usize, change: fn(u8) -> u8| {
        let mut packet = small.to_vec();
        packet[offset] = change(packet[offset]);
        packet
    };
    let mut packets = vec![
        edit(small, |header| header.time_to_live = 1),
        edit(small, |header| header.time_to_live = 0),
        edit(small, |header| header.options = [1, 1, 1, 1].as_slice().try_into().unwrap()),
        edit(large, |header| header.dont_fragment = true),
        edit(large, |header| header.dont_fragment = false),
        with_byte(10, |checksum| !checksum),
        small[..small.len() - 1].to_vec(),
        [small, &[0; 40]].concat(),
        edit(&small[..24], |_| {}),
    ];
    // Of fragments that differ in size, the kernel keeps the sizes only if no other socket shares the packet.
    packets.extend(packet::in_two(&edit(&small[..52], |_| {})));
    packets
}

#[test]
fn the_same_bytes_leave_with_the_cache_without_it_and_from_the_rewriter() {
    for seed in 0..PLANS {
        let mut twins = Twins::new(seed);
        for number in 0..FLOWS {
            let flow = twins.open(number);
            for way in [Way::Question, Way::Answer] {
                let mut template = |lengths| ordinary(flow, twins.plan.data(lengths), &mut twins.plan.rng);
                let templates: Vec<_> = (0..PACKETS).map(|_| template(0..TUNNEL_MTU - 60)).collect();
                let (small, large) = (template(40..41), template(TUNNEL_MTU..TUNNEL_MTU + 1));
                let carried = twins.assert_forwarded(flow, way, &templates);
                assert!(carried > PACKETS * 3 / 4, "the cache carried only {carried}");

                let [small, large] = [small, large].map(|template| twins.on_the_wire(flow, way, &template).0);
                let left = twins.send(way, &odd(&small, &large));
                assert!(left.len() >= 4, "{left:?}");
            }
        }
        assert_eq!(twins.uncached.agent.cached_packets(), 0);
    }
}

#[test]
fn padding_a_zero_checksum_and_another_dscp_come_out_as_without_the_cache() {
    let mut twins = Twins::new(PLANS);
    let flow = twins.open(1);
    let empty: Template = Box::new(|from, to| packet::udp(from, to, &[]));
    let (answer, expected) = twins.on_the_wire(flow, Way::Answer, &empty);
    let ((client, server), (own, _)) = (flow.real, flow.masqueraded);
    let in_tunnel = |packet: &[u8]| {
        twins.plan.rewritten(ToAlias(nat_core::Side::Shoot), &packet::udp(server, client, &packet[28..]))
    };
    let summing_to_zero = udp_summing_to_zero(server, own, in_tunnel);

    let before = twins.cached.agent.cached_packets();
    let padded = [&answer[..], &[0xee; 18]].concat();
    let left = twins.send(Way::Answer, &[vec![padded; 10], vec![summing_to_zero; 10]].concat());
    assert_eq!(left[9], edit(&expected, |header| header.time_to_live -= 1));
    assert_eq!(left[19][26..28], [0xff, 0xff]);
    assert!(twins.cached.agent.cached_packets() - before >= 15);

    for rig in [&twins.cached, &twins.uncached] {
        rig.end.ip("rule add tos 0x10 blackhole");
    }
    let urgent = edit(&answer, |header| header.dscp = IpDscp::try_new(4).unwrap());
    assert_eq!(twins.send(Way::Answer, &[answer.clone(), answer.clone(), urgent, answer]).len(), 3);
}
