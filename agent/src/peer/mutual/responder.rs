//! Answers the probes of other sites.

use nat_core::{Site, SiteName};

use super::agreement::networks_of;
use crate::peer::wire::Pair;
use crate::peer::wire::mutual::{Probe, Reply};

pub(super) struct Responder {
    name: SiteName,
    /// In the order of their addresses in the tunnel.
    networks: Vec<Pair>,
}

impl Responder {
    pub fn new(own: &Site) -> Self {
        let networks = networks_of(own).into_iter().map(|pair| Pair { alias: pair.alias, real: pair.real }).collect();
        Responder { name: own.name.clone(), networks }
    }

    /// `fault` is why this gateway is unready.
    pub fn answer(&self, probe: Probe, fault: Option<&str>) -> Reply {
        Reply {
            nonce: probe.nonce,
            site: self.name.clone(),
            unready: fault.map(String::from),
            networks: self.networks.clone(),
        }
    }
}
