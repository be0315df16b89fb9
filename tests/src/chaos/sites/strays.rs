//! Finds traffic that reached a wrong site or host, or that `allow` forbids.

use std::fmt;

use etherparse::TransportSlice;

use super::traffic::{ALLOWED, FORBIDDEN_PAYLOAD, payload};
use crate::chaos::strays::EXAMPLES;
use crate::sites::SitesLab;
use crate::{Capture, Captured, DOWNLOAD_PORT, ECHO_PORT, Greeting};

/// Packets that went where they must not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Strays {
    /// An allowed flow's packets at a site, a host or an address that they were not meant for.
    pub to_wrong_host: usize,
    /// Packets at a host that `allow` keeps from it, or that show a false source.
    pub forbidden: usize,
    /// Packets that left a gateway by its default route. The hosts dial nothing but aliases.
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

    /// Counts the strays since the last call, and describes the first few. `leaks` took a gateway's default route.
    pub fn collect(&mut self, leaks: &[Captured]) -> Vec<String> {
        let mut found = Vec::new();
        let mut count = |counter: &mut usize, place: &str, packet: &Captured| {
            *counter += 1;
            if found.len() < EXAMPLES {
                found.push(format!("{place}: {packet:?}"));
            }
        };
        let forbidden = FORBIDDEN_PAYLOAD.as_bytes();
        for (host, capture) in &mut self.at_hosts {
            for packet in capture.take_all().iter().filter(|packet| !packet.outgoing) {
                let Some((_, port @ (ECHO_PORT | DOWNLOAD_PORT))) = packet.ports() else { continue };
                let datagram = match packet.transport() {
                    Some(TransportSlice::Udp(udp)) => Some(udp.payload()),
                    _ => None,
                };
                let arrival = Greeting::new(host, packet.destination, packet.source);
                let is_expected = port == ECHO_PORT && self.allowed.contains(&arrival);
                if datagram
                    .is_some_and(|text| text != payload(host, packet.destination).as_bytes() && text != forbidden)
                {
                    count(&mut self.strays.to_wrong_host, &format!("not meant for {host}"), packet);
                } else if !is_expected && packet.tcp().is_some_and(|tcp| !tcp.syn() && tcp.payload().is_empty()) {
                    self.empty_segments += 1;
                } else if !is_expected || datagram == Some(forbidden) {
                    count(&mut self.strays.forbidden, &format!("forbidden at {host}"), packet);
                }
            }
        }
        leaks.iter().for_each(|packet| count(&mut self.strays.aliases, "on a default route", packet));
        found
    }
}
