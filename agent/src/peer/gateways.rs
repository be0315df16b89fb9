//! On a shared link, such as a tap device, the routes to a peer lead to the address at which its agent is heard.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Instant;

use ipnet::IpNet;

use super::timing::SILENCE;
use crate::intent::{Host, Peer};
use crate::status::{PeerEnd, PeerState};

pub(super) struct Gateways {
    /// Those of the shared tunnel devices.
    subnets: Vec<IpNet>,
    chosen: BTreeSet<IpAddr>,
    /// Until then, an earlier agent's gateways have had no time to be heard.
    adopted_until: Instant,
}

impl Gateways {
    /// `adopted` are the gateways of the routes in the kernel.
    pub fn new(adopted: BTreeSet<IpAddr>, now: Instant) -> Self {
        Gateways { subnets: Vec::new(), chosen: adopted, adopted_until: now + SILENCE }
    }

    /// Replicas are reached by paths or by host routes, so they get no gateway here.
    pub fn observe(&mut self, host: &Host<'_>, peer: &Peer) {
        let links = host.tunnels().filter(|link| link.uses_arp && !peer.replicated);
        self.subnets = links.flat_map(|link| host.addresses_on(link.index)).map(|own| own.net).collect();
    }

    /// A gateway stays until it is silent and another agent is heard. So a restart of the peer's agent moves no route,
    /// and another client of the VPN cannot take the routes from a peer that answers.
    pub fn follow(&mut self, heard: impl FnOnce() -> Vec<PeerEnd>, now: Instant) {
        if self.subnets.is_empty() {
            return;
        }
        let mut heard = heard();
        heard.retain(|agent| self.subnets.iter().any(|subnet| subnet.contains(&agent.address)));
        heard.sort_by_key(|agent| agent.state != PeerState::Agree);
        if !heard.is_empty() && now >= self.adopted_until {
            self.chosen.retain(|&gateway| heard.iter().any(|agent| agent.address == gateway));
        }
        for subnet in &self.subnets {
            if !self.chosen.iter().any(|gateway| subnet.contains(gateway)) {
                self.chosen.extend(heard.iter().map(|agent| agent.address).find(|address| subnet.contains(address)));
            }
        }
    }

    pub fn chosen(&self) -> BTreeSet<IpAddr> {
        self.chosen.clone()
    }
}
