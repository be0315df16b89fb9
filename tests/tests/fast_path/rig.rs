//! A shoot end between a tun device and a veth, with the test as both the seed and the shoot's hosts.

use std::net::SocketAddr;
use std::time::Duration;

use twinat_lab::*;

/// With fewer packets, a direction is not busy.
pub const BUSY: usize = 128;

pub struct Rig {
    pub end: Bare,
    pub tun: Tun,
    pub agent: Agent,
    cluster: Capture,
}

/// The client and the server of a connection, as one device sees them.
pub type Ends = (SocketAddr, SocketAddr);

/// A flow of datagrams from the default seed to the default shoot.
#[derive(Clone, Copy)]
pub struct Datagrams(pub u16);

impl Rig {
    pub fn new(networks: &Networks, adjust: impl FnOnce(AgentBuilder) -> AgentBuilder) -> Self {
        let end = Bare::new(Side::Shoot, networks);
        end.cluster.nft("table inet mute { chain in { type filter hook prerouting priority -400; policy drop; }; }");
        end.set_sysctl("net.ipv4.icmp_ratemask", "0");
        let (tun, cluster) = (end.tun(), end.cluster.capture());
        let agent = adjust(end.agent().config_file()).start();
        Rig { end, tun, agent, cluster }
    }

    pub fn usual() -> Self {
        Rig::new(&Networks::default(), |agent| agent)
    }

    /// Sends packets from the tunnel, and returns all that left the end by either device.
    pub fn send_from_tunnel(&mut self, packets: &[Vec<u8>]) -> Vec<Captured> {
        packets.iter().for_each(|packet| self.tun.send(packet));
        self.take()
    }

    /// Like [`Rig::send_from_tunnel`]. A tun device queues at most 500 packets.
    pub fn send_from_cluster(&mut self, packets: &[Vec<u8>]) -> Vec<Captured> {
        self.end.cluster.inject_burst("end0", self.end.mac("eth0"), packets);
        self.take()
    }

    /// How many of `count` datagrams get to the server, and how many answers to the client.
    pub fn exchange(&mut self, flow: Datagrams, count: usize) -> (usize, usize) {
        let passed = |left: Vec<Captured>| {
            left.iter().filter(|packet| packet.carries("datagram") && packet.ports().is_some()).count()
        };
        let there = passed(self.send_from_tunnel(&vec![flow.question(); count]));
        (there, passed(self.send_from_cluster(&vec![flow.answer(); count])))
    }

    /// Keeps a flow busy until the fast path carries both its directions.
    pub fn cache(&mut self, flow: Datagrams) {
        wait_until("the flow to be cached", || {
            let before = self.agent.cached_packets();
            assert_eq!(self.exchange(flow, BUSY), (BUSY, BUSY));
            self.agent.cached_packets() - before > 3 * BUSY as u64 / 2
        });
    }

    fn take(&mut self) -> Vec<Captured> {
        let mut left = self.cluster.take_on("end0");
        left.retain(|packet| !packet.outgoing && packet.source.is_ipv4());
        left.extend(std::iter::from_fn(|| self.tun.receive(Duration::ZERO, |packet| packet.source.is_ipv4())));
        left
    }
}

impl Datagrams {
    pub fn question(self) -> Vec<u8> {
        packet::udp(socket_address("241.100.0.9", self.0), socket_address("242.0.1.1", 9), b"datagram")
    }

    /// The masquerade keeps the client's port.
    pub fn answer(self) -> Vec<u8> {
        packet::udp(socket_address("10.250.9.1", 9), socket_address("10.100.0.2", self.0), b"datagram")
    }
}
