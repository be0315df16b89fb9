//! A shoot end between two tun devices. The benchmark plays the seed at one, and the shoot's hosts at the other.
//!
//! The kernel forwards a packet within the `write` that delivers it, so the writer's CPU time is the packet's cost.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use twinat_bench::forwarding::{BATCHES, FLOWS, assert_forwarded, end_between_tuns, forward, make_syn, nanos_each};
use twinat_bench::workload::random_address;
use twinat_lab::{Agent, Mapping, Netns, Networks, Side, Tun, packet};

use crate::rules::Rules;

/// The TCP payload. With the headers, a packet is 64 bytes long.
pub const DATA: &[u8] = &[0x5a; 24];
const OWN_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 100, 0, 2));

pub struct Router {
    rules: Rules,
    netns: Netns,
    tunnel: Tun,
    uplink: Tun,
    _agent: Option<Agent>,
    seed: Mapping,
    shoot: Vec<Mapping>,
    rng: Rng,
    last_port: u16,
    open: Vec<Flow>,
    /// The next sequence number of every open flow, in both directions.
    sequence: u32,
}

/// Nanoseconds for a packet.
pub struct Costs {
    pub from_tunnel: f64,
    pub into_tunnel: f64,
}

/// A TCP connection, as each device sees it.
struct Flow {
    tunnel: Endpoints,
    uplink: Endpoints,
}

#[derive(Clone, Copy)]
struct Endpoints {
    client: SocketAddr,
    server: SocketAddr,
}

impl Router {
    pub fn new(rules: Rules, networks: &Networks) -> Router {
        let (netns, tunnel, uplink) = end_between_tuns("shoot-end", OWN_ADDRESS);
        let agent = rules.install(&netns, Side::Shoot, networks);
        Router {
            rules,
            netns,
            tunnel,
            uplink,
            _agent: agent,
            seed: networks.seed_mappings()[0],
            shoot: networks.shoot_mappings(),
            rng: Rng::with_seed(1),
            last_port: 0,
            open: vec![],
            sequence: 2,
        }
    }

    /// Nanoseconds for a SYN that opens a connection.
    pub fn new_flows(&mut self) -> f64 {
        let spent: Duration = (0..BATCHES).map(|_| self.open_flows().1).sum();
        // All namespaces share one conntrack hash table. Old flows would fill it and slow every contender.
        self.netns.run("conntrack -F");
        nanos_each(spent)
    }

    /// Each connection carries a segment one way, and then one back.
    pub fn established(&mut self) -> Costs {
        if self.open.is_empty() {
            self.open = self.open_flows().0;
            self.toward_seed(|Endpoints { client, server }| {
                packet::tcp(server, client, &[], |tcp| {
                    make_syn(tcp);
                    (tcp.ack, tcp.acknowledgment_number) = (true, 2);
                })
            });
        }
        let (mut from_tunnel, mut into_tunnel) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..BATCHES {
            let (this, next) = (self.sequence, self.sequence + DATA.len() as u32);
            let segment = |from, to, acknowledged| {
                packet::tcp(from, to, DATA, |tcp| {
                    (tcp.sequence_number, tcp.ack, tcp.acknowledgment_number) = (this, true, acknowledged);
                })
            };
            from_tunnel += self.toward_shoot(|endpoints| segment(endpoints.client, endpoints.server, this));
            into_tunnel += self.toward_seed(|endpoints| segment(endpoints.server, endpoints.client, next));
            self.sequence = next;
        }
        Costs { from_tunnel: nanos_each(from_tunnel), into_tunnel: nanos_each(into_tunnel) }
    }

    fn open_flows(&mut self) -> (Vec<Flow>, Duration) {
        let mut flows: Vec<_> = (0..FLOWS).map(|_| self.flow()).collect();
        let syn = |endpoints: Endpoints| packet::tcp(endpoints.client, endpoints.server, &[], make_syn);
        let (arrived, spent) = forward(&self.tunnel, flows.iter().map(|flow| syn(flow.tunnel)), &self.uplink);
        for (flow, packet) in flows.iter_mut().zip(arrived) {
            // The masquerade chooses the port.
            flow.uplink.client.set_port(u16::from_be_bytes([packet[20], packet[21]]));
            assert_forwarded(&packet, syn(flow.uplink));
        }
        (flows, spent)
    }

    /// From a random seed pod to a random host in a random range.
    fn flow(&mut self) -> Flow {
        // The ports from 1024 to 65535 in turn.
        self.last_port = self.last_port.checked_add(1).unwrap_or(0).max(1024);
        let client = SocketAddr::from((random_address(&mut self.rng, self.seed.alias), self.last_port));
        let mapping = self.shoot[self.rng.usize(..self.shoot.len())];
        let alias = random_address(&mut self.rng, mapping.alias);
        let real = mapping.real.network() | (alias & mapping.real.hostmask());
        if real == OWN_ADDRESS {
            return self.flow();
        }
        let tunnel = Endpoints { client, server: (alias, 443).into() };
        let translated = Endpoints { client: (OWN_ADDRESS, 0).into(), server: (real, 443).into() };
        Flow { tunnel, uplink: if self.rules == Rules::None { tunnel } else { translated } }
    }

    fn toward_shoot(&self, packet: impl Fn(Endpoints) -> Vec<u8>) -> Duration {
        let (arrived, spent) = forward(&self.tunnel, self.open.iter().map(|flow| packet(flow.tunnel)), &self.uplink);
        arrived.iter().zip(&self.open).for_each(|(arrived, flow)| assert_forwarded(arrived, packet(flow.uplink)));
        spent
    }

    fn toward_seed(&self, packet: impl Fn(Endpoints) -> Vec<u8>) -> Duration {
        let (arrived, spent) = forward(&self.uplink, self.open.iter().map(|flow| packet(flow.uplink)), &self.tunnel);
        arrived.iter().zip(&self.open).for_each(|(arrived, flow)| assert_forwarded(arrived, packet(flow.tunnel)));
        spent
    }
}
