//! Finds traffic that reached a wrong site or host, or that `allow` forbids.

use std::fmt;
use std::net::IpAddr;

use super::traffic::{ALLOWED, FORBIDDEN_PAYLOAD, payload};
use crate::chaos::strays::EXAMPLES;
use crate::sites::SitesLab;
use crate::{Capture, Captured, DOWNLOAD_PORT, ECHO_PORT, Greeting, net};

/// Every alias of the lab lies in this range.
const ALIASES: &str = "10.200.0.0/13";

/// Packets that went where they must not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Strays {
    /// An allowed flow's packets at a site, a host or an address that they were not meant for.
    pub to_wrong_host: usize,
    /// Packets at a host that `allow` keeps from it, or that show a false source.
    pub forbidden: usize,
    /// Packets with an alias that left a gateway by its default route.
    pub aliases: usize,
}

impl fmt::Display for Strays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { to_wrong_host, forbidden, aliases } = self;
        write!(f, "{to_wrong_host} to a wrong host, {forbidden} forbidden, {aliases} leaked aliases")
    }
}

/// Watches the hosts of every LAN.
pub struct Detector {
    at_hosts: Vec<(String, Capture)>,
    /// The host, the address and the source with which each allowed flow arrives.
    allowed: Vec<Greeting>,
    /// Since the start.
    pub strays: Strays,
    /// The empty TCP segments at a wrong host that [`Strays`] leaves out. They open nothing and carry nothing.
    pub empty_segments: usize,
}

impl Detector {
    pub fn start(lab: &SitesLab) -> Self {
        let hosts = lab.gateways().iter().flat_map(|gateway| [20, 50].map(|number| gateway.host(number)));
        Self {
            at_hosts: hosts.map(|host| (host.name().to_owned(), host.capture())).collect(),
            allowed: ALLOWED.iter().map(|flow| flow.greeting(lab)).collect(),
            strays: Strays::default(),
            empty_segments: 0,
        }
    }

    /// Counts the strays since the last call, and describes the first few. `at_gateways` are the packets that the
    /// gateways with an agent saw.
    pub fn collect(&mut self, at_gateways: &[Captured]) -> Vec<String> {
        let mut found = Vec::new();
        let mut count = |counter: &mut usize, place: &str, packet: &Captured| {
            *counter += 1;
            if found.len() < EXAMPLES {
                found.push(format!("{place}: {packet:?}"));
            }
        };
        for (host, capture) in &mut self.at_hosts {
            for packet in capture.take_all().iter().filter(|packet| !packet.outgoing) {
                let Some((_, port @ (ECHO_PORT | DOWNLOAD_PORT))) = packet.ports() else { continue };
                let arrival = Greeting::new(host, packet.destination, packet.source);
                let is_expected = port == ECHO_PORT && self.allowed.contains(&arrival);
                if packet.carries("meant for") && !packet.carries(&payload(host, packet.destination)) {
                    count(&mut self.strays.to_wrong_host, &format!("not meant for {host}"), packet);
                } else if !is_expected && packet.tcp().is_some_and(|tcp| !tcp.syn() && tcp.payload().is_empty()) {
                    self.empty_segments += 1;
                } else if !is_expected || packet.carries(FORBIDDEN_PAYLOAD) {
                    count(&mut self.strays.forbidden, &format!("forbidden at {host}"), packet);
                }
            }
        }
        let aliases = net(ALIASES);
        let is_alias = |address: &IpAddr| aliases.contains(address);
        for packet in at_gateways.iter().filter(|packet| packet.outgoing && ["eth0", "wan0"].contains(&&*packet.device))
        {
            if [packet.source, packet.destination].iter().any(is_alias) {
                count(&mut self.strays.aliases, "an alias outside the tunnel", packet);
            }
        }
        found
    }
}
