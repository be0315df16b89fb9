//! Times packets that a namespace forwards between its tunnel and its uplink. The benchmark plays the hosts behind both.
//!
//! The kernel forwards a packet within the `write` that delivers it, so the writer's CPU time is the packet's cost. The
//! agent's CPU time in the same span is added.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::{TcpHeader, TcpOptionElement};
use twinat_lab::{Agent, AgentBuilder, Netns, Tun, packet, wait_until};

use crate::device::Device;
use crate::idle::cpu_time;
use crate::measure::thread_cpu_time;

/// Packets written at a time, one for each flow. They fit a device's queue.
pub const FLOWS: usize = 256;
pub const BATCHES: usize = 8;
/// The TCP payload. With the headers, a packet is 64 bytes long.
pub const DATA: &[u8] = &[0x5a; 24];

pub struct Forwarder {
    pub netns: Netns,
    pub tun: Tun,
    tunnel: Device,
    uplink: Device,
    agent: Option<Agent>,
    /// Whether the agent's fast path runs.
    caches: bool,
    open: Vec<Flow>,
    /// The next sequence number of every open flow, in both directions.
    sequence: u32,
}

#[derive(Clone, Copy)]
pub enum Uplink {
    Tun,
    Veth,
}

/// Nanoseconds for a packet.
pub struct Costs {
    pub from_tunnel: f64,
    pub into_tunnel: f64,
}

/// A connection from the tunnel, as each device sees it.
#[derive(Clone, Copy)]
pub struct Flow {
    pub tunnel: Endpoints,
    pub uplink: Endpoints,
}

#[derive(Clone, Copy)]
pub struct Endpoints {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Client,
    Server,
}

impl Forwarder {
    /// A namespace with `address`, the tunnel `tun0`, the uplink `eth0`, and no rules.
    pub fn new(name: &str, address: IpAddr, uplink: Uplink) -> Self {
        let netns = Netns::new(name);
        netns.set_forwarding(true);
        // Without IPv6 the devices send no packets of their own, such as router solicitations.
        netns.set_sysctl("net.ipv6.conf.default.disable_ipv6", "1");
        let tun = Tun::new(&netns, "tun0");
        let uplink = match uplink {
            Uplink::Tun => Device::tun_uplink(&netns),
            Uplink::Veth => Device::veth_uplink(&netns),
        };
        netns.ip(&format!("address add {address}/32 dev eth0"));
        let tunnel = Device::of_tun(&tun);
        Forwarder { netns, tun, tunnel, uplink, agent: None, caches: false, open: Vec::new(), sequence: 2 }
    }

    /// Holds the agent that keeps its rules.
    pub fn keep(&mut self, agent: Option<Agent>) {
        self.caches = agent.as_ref().is_some_and(|agent| agent.metrics().count("fast_path", &[]) == 1);
        self.agent = agent;
        if !self.caches {
            // While any namespace has a listener, the kernel prepares events in all. Only the fast path should pay for that.
            self.netns.set_sysctl("net.netfilter.nf_conntrack_events", "0");
        }
    }

    pub fn agent(&self) -> &Agent {
        self.agent.as_ref().expect("these rules have an agent")
    }

    /// Nanoseconds for a SYN that opens a connection.
    pub fn new_flows(&self, mut flow: impl FnMut() -> Flow) -> f64 {
        self.in_batches(&mut flow, |flows| self.send_syns(flows))
    }

    /// Nanoseconds for all ten packets of a connection that carries one question and its answer.
    pub fn short_connections(&self, mut flow: impl FnMut() -> Flow) -> f64 {
        let end = 2 + DATA.len() as u32;
        self.in_batches(&mut flow, |flows| {
            let opening = self.send_syns(flows) + self.accept(flows);
            let send = |sender, data, sequence, acknowledged, is_last| {
                self.send(sender, flows, |from, to| segment(from, to, data, sequence, acknowledged, is_last))
            };
            let (client, server, none) = (Sender::Client, Sender::Server, &[][..]);
            opening
                + send(client, none, 2, 2, false)
                + send(client, DATA, 2, 2, false)
                + send(server, none, 2, end, false)
                + send(server, DATA, 2, end, false)
                + send(client, none, end, end, false)
                + send(client, none, end, end, true)
                + send(server, none, end, end + 1, true)
                + send(client, none, end + 1, end + 1, false)
        })
    }

    /// Each connection carries a segment one way, and then one back. A fast path must carry nearly all of them.
    pub fn established(&mut self, flow: impl FnMut() -> Flow) -> Costs {
        if self.open.is_empty() {
            let mut open: Vec<_> = std::iter::repeat_with(flow).take(FLOWS).collect();
            _ = self.send_syns(&mut open) + self.accept(&open);
            self.open = open;
            wait_until("the flows to be cached", || (0..4).filter_map(|_| self.exchange()).count() == 4);
        }
        // The first packets after a pause renew the leases, which a flow with packets all the time hardly notices.
        self.exchange();
        (0..3).find_map(|_| self.exchange()).expect("the fast path has lost flows")
    }

    /// Sends one packet of each flow, which must all leave as they should. It returns the CPU time.
    #[track_caller]
    pub fn send(&self, sender: Sender, flows: &[Flow], packet: impl Fn(SocketAddr, SocketAddr) -> Vec<u8>) -> Duration {
        let at = |Endpoints { client, server }| match sender {
            Sender::Client => packet(client, server),
            Sender::Server => packet(server, client),
        };
        let (mut sent, mut expected): (Vec<_>, Vec<_>) =
            flows.iter().map(|flow| (at(flow.tunnel), at(flow.uplink))).unzip();
        if sender == Sender::Server {
            (sent, expected) = (expected, sent);
        }
        let (spent, arrived) = self.forward(sender, &sent);
        arrived.iter().zip(expected).for_each(|(arrived, expected)| assert_forwarded(arrived, expected));
        spent
    }

    /// Like [`Forwarder::send`], but a masquerade may choose the client's port, which the flow then gets.
    pub fn send_syns(&self, flows: &mut [Flow]) -> Duration {
        let syn = |Endpoints { client, server }| packet::tcp(client, server, &[], make_syn);
        let sent: Vec<_> = flows.iter().map(|flow| syn(flow.tunnel)).collect();
        let (spent, arrived) = self.forward(Sender::Client, &sent);
        for (flow, arrived) in flows.iter_mut().zip(arrived) {
            flow.uplink.client.set_port(u16::from_be_bytes([arrived[20], arrived[21]]));
            assert_forwarded(&arrived, syn(flow.uplink));
        }
        spent
    }

    /// The CPU time, and the packets as they left.
    fn forward(&self, sender: Sender, packets: &[Vec<u8>]) -> (Duration, Vec<Vec<u8>>) {
        let (entry, exit) = match sender {
            Sender::Client => (&self.tunnel, &self.uplink),
            Sender::Server => (&self.uplink, &self.tunnel),
        };
        let frames: Vec<_> = packets.iter().map(|packet| entry.frame(packet)).collect();
        let agents_time = || self.agent.as_ref().map_or(Duration::ZERO, |agent| cpu_time(agent));
        let (agent_before, before) = (agents_time(), thread_cpu_time());
        frames.iter().for_each(|frame| entry.write(frame));
        let spent = thread_cpu_time() - before;
        let arrived = packets.iter().map(|packet| exit.read(packet[9])).collect();
        (spent + (agents_time() - agent_before), arrived)
    }

    fn accept(&self, flows: &[Flow]) -> Duration {
        self.send(Sender::Server, flows, |from, to| {
            packet::tcp(from, to, &[], |tcp| {
                make_syn(tcp);
                (tcp.ack, tcp.acknowledgment_number) = (true, 2);
            })
        })
    }

    /// `None` if there is a fast path, and it missed more than a tenth.
    fn exchange(&mut self) -> Option<Costs> {
        let cached = |end: &Self| end.caches.then(|| end.agent().cached_packets());
        let (before, mut from_tunnel, mut into_tunnel) = (cached(self), Duration::ZERO, Duration::ZERO);
        for _ in 0..BATCHES {
            let (this, next) = (self.sequence, self.sequence + DATA.len() as u32);
            from_tunnel += self.send(Sender::Client, &self.open, |from, to| segment(from, to, DATA, this, this, false));
            into_tunnel += self.send(Sender::Server, &self.open, |from, to| segment(from, to, DATA, this, next, false));
            self.sequence = next;
        }
        let carried = cached(self).zip(before).map(|(after, before)| (after - before) as usize);
        let costs = Costs { from_tunnel: nanos_each(from_tunnel), into_tunnel: nanos_each(into_tunnel) };
        carried.is_none_or(|carried| carried >= 2 * BATCHES * FLOWS * 9 / 10).then_some(costs)
    }

    fn in_batches(&self, flow: &mut dyn FnMut() -> Flow, work: impl Fn(&mut [Flow]) -> Duration) -> f64 {
        let spent = (0..BATCHES).map(|_| work(&mut (0..FLOWS).map(|_| flow()).collect::<Vec<_>>())).sum();
        // All namespaces share one conntrack hash table. Old flows would fill it and slow every contender.
        self.netns.run("conntrack -F");
        assert!(self.agent.as_ref().is_none_or(Agent::is_ready), "the agent ended");
        nanos_each(spent)
    }
}

/// Starts an agent with the capabilities that it is deployed with, and waits for its routes into `tun0`. Without
/// CAP_PERFMON, the kernel adds barriers against speculation to the fast path.
pub fn start_agent(builder: AgentBuilder, netns: &Netns) -> Agent {
    let agent = builder.through("setpriv --bounding-set -all,+net_admin,+net_raw,+bpf").start();
    wait_until("the routes into the tunnel", || netns.twinat_routes().concat().contains("dev tun0"));
    agent
}

/// The MSS fits both devices, so the rules that clamp it run but change nothing.
pub fn make_syn(tcp: &mut TcpHeader) {
    tcp.syn = true;
    tcp.set_options(&[TcpOptionElement::MaximumSegmentSize(1460)]).expect("the option fits");
}

fn segment(from: SocketAddr, to: SocketAddr, data: &[u8], sequence: u32, acknowledged: u32, is_last: bool) -> Vec<u8> {
    packet::tcp(from, to, data, |tcp| {
        (tcp.sequence_number, tcp.ack, tcp.acknowledgment_number, tcp.fin) = (sequence, true, acknowledged, is_last);
    })
}

/// Compares every byte, checksums included. Conntrack lets an invalid packet through untranslated, which is fast and
/// would pass for a good result.
#[track_caller]
fn assert_forwarded(arrived: &[u8], expected: Vec<u8>) {
    let expected = packet::edit(&expected, |header| header.time_to_live -= 1);
    assert_eq!(arrived, expected, "a packet was not translated as it should be");
}

pub fn nanos_each(spent: Duration) -> f64 {
    spent.as_nanos() as f64 / (BATCHES * FLOWS) as f64
}
