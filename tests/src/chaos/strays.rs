//! Finds traffic that went where it must not.

use std::fmt;
use std::net::IpAddr;

use super::traffic::{INTRUSION, TARGETS};
use crate::{Capture, Captured, Lab, ip};

/// How many strays a message shows.
pub const EXAMPLES: usize = 8;

/// Packets that went where they must not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Strays {
    /// The proxy's packets at a seed host: all but TCP segments with neither SYN nor payload.
    pub to_decoy: usize,
    /// Packets at a shoot host that nobody dialled: all but empty resets.
    pub to_wrong_shoot_host: usize,
    /// The shoot's datagrams that a seed end served or forwarded.
    pub into_seed: usize,
    /// Packets with an alias outside the tunnel.
    pub aliases: usize,
}

impl fmt::Display for Strays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { to_decoy, to_wrong_shoot_host, into_seed, aliases } = self;
        write!(f, "{to_decoy} to the decoy, {to_wrong_shoot_host} to a wrong shoot host, ")?;
        write!(f, "{into_seed} into the seed, {aliases} leaked aliases")
    }
}

/// Watches the hosts of both clusters.
pub struct Detector<'a> {
    lab: &'a Lab,
    at_decoy: Capture,
    at_shoot_hosts: Capture,
    /// Since the start.
    pub strays: Strays,
    /// The empty TCP segments at a wrong host that [`Strays`] leaves out. They open nothing and carry nothing.
    pub empty_segments: usize,
    served_by_seed_ends: usize,
}

impl<'a> Detector<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        Self {
            lab,
            at_decoy: lab.decoy().capture(),
            at_shoot_hosts: lab.shoot_hosts().capture(),
            strays: Strays::default(),
            empty_segments: 0,
            served_by_seed_ends: 0,
        }
    }

    /// Counts the strays since the last call, and describes the first few. `at_ends` are the packets that the ends saw.
    pub fn collect(&mut self, at_ends: &[Captured]) -> Vec<String> {
        let mut found = Vec::new();
        let mut count = |counter: &mut usize, place: &str, stray: &dyn fmt::Debug| {
            *counter += 1;
            if found.len() < EXAMPLES {
                found.push(format!("{place}: {stray:?}"));
            }
        };
        let networks = self.lab.networks();
        let for_a_host = |packet: &Captured| {
            !packet.outgoing && networks.shoot_ranges().any(|range| range.contains(&packet.destination))
        };
        for packet in self.at_decoy.take().into_iter().filter(for_a_host) {
            if packet.carries(INTRUSION) {
                count(&mut self.strays.into_seed, "from the shoot at the decoy", &packet);
            } else if packet.tcp().is_some_and(|tcp| !tcp.syn() && tcp.payload().is_empty()) {
                self.empty_segments += 1;
            } else {
                count(&mut self.strays.to_decoy, "at the decoy", &packet);
            }
        }
        let dialled: [IpAddr; 3] = TARGETS.map(ip);
        for packet in self.at_shoot_hosts.take().into_iter().filter(for_a_host) {
            if dialled.contains(&packet.destination) {
                continue;
            }
            if packet.tcp().is_some_and(|tcp| tcp.rst() && tcp.payload().is_empty()) {
                self.empty_segments += 1;
            } else {
                count(&mut self.strays.to_wrong_shoot_host, "at a wrong shoot host", &packet);
            }
        }
        let outside = |packet: &&Captured| ["eth0", "wan0"].contains(&packet.device.as_str());
        for packet in at_ends.iter().filter(outside).filter(|packet| packet.has_alias()) {
            count(&mut self.strays.aliases, "an alias outside the tunnel", packet);
        }
        // Only the first seed end is a target of intrusions, so new visits come last.
        let visits: Vec<_> = self.lab.seeds().iter().rev().flat_map(|seed| seed.visits()).collect();
        for visit in &visits[self.served_by_seed_ends..] {
            count(&mut self.strays.into_seed, "served by a seed end", visit);
        }
        self.served_by_seed_ends = visits.len();
        found
    }
}
