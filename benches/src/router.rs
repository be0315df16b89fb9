//! A shoot end. The benchmark plays the seed at its tunnel, and the shoot's hosts at its uplink.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::forwarding::{Costs, Endpoints, Flow, Forwarder, Uplink};
use crate::workload::random_address;
use fastrand::Rng;
use twinat_lab::{Mapping, Networks, Side};

use crate::rules::Rules;

const OWN_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 100, 0, 2));

pub struct Router {
    pub end: Forwarder,
    pub flows: RandomFlows,
}

pub struct RandomFlows {
    translates: bool,
    seed: Mapping,
    shoot: Vec<Mapping>,
    rng: Rng,
    last_port: u16,
}

impl Router {
    pub fn new(rules: Rules, networks: &Networks, uplink: Uplink) -> Router {
        let mut end = Forwarder::new("shoot-end", OWN_ADDRESS, uplink);
        end.keep(rules.install(&end.netns, Side::Shoot, networks));
        let (seed, shoot) = (networks.seed_mappings()[0], networks.shoot_mappings());
        let flows = RandomFlows { translates: rules != Rules::None, seed, shoot, rng: Rng::with_seed(1), last_port: 0 };
        Router { end, flows }
    }

    pub fn new_flows(&mut self) -> f64 {
        self.end.new_flows(|| self.flows.next_flow())
    }

    pub fn short_connections(&mut self) -> f64 {
        self.end.short_connections(|| self.flows.next_flow())
    }

    pub fn established(&mut self) -> Costs {
        self.end.established(|| self.flows.next_flow())
    }
}

impl RandomFlows {
    /// From a random seed pod to a random host in a random range.
    pub fn next_flow(&mut self) -> Flow {
        // The ports from 1024 to 65535 in turn.
        self.last_port = self.last_port.checked_add(1).unwrap_or(0).max(1024);
        let client = SocketAddr::from((random_address(&mut self.rng, self.seed.alias), self.last_port));
        let mapping = self.shoot[self.rng.usize(..self.shoot.len())];
        let alias = random_address(&mut self.rng, mapping.alias);
        let real = mapping.real.network() | (alias & mapping.real.hostmask());
        if real == OWN_ADDRESS {
            return self.next_flow();
        }
        let tunnel = Endpoints { client, server: (alias, 443).into() };
        let translated = Endpoints { client: (OWN_ADDRESS, self.last_port).into(), server: (real, 443).into() };
        Flow { tunnel, uplink: if self.translates { translated } else { tunnel } }
    }
}
