//! The shoot end's sockets, joined to the responder.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use ipnet::Ipv4Net;

use super::role::{PORTION, Role, RoleReport};
use crate::config::Settings;
use crate::desired::Steering;
use crate::kernel::{Datagrams, Error, Rtnl};
use crate::network::{LinkIndex, Network, Way};
use crate::peer::wire::{MAX_BYTES, Probe};
use crate::peer::{Responder, nonce};
use crate::status::LearnedReport;

pub struct Shoot {
    settings: Arc<Settings>,
    sockets: Vec<Datagrams>,
    responder: Responder,
    tunnels: BTreeMap<LinkIndex, String>,
}

/// The routes to single addresses that are in the kernel.
pub fn learned_routes(network: &Network) -> impl Iterator<Item = (IpAddr, Way)> + '_ {
    let single = network.own_routes.iter().filter(|route| route.destination == route.destination.addr().into());
    single.filter_map(|route| Some((route.destination.addr(), route.way()?)))
}

impl Shoot {
    /// It carries on with the learned routes that it finds in the kernel.
    pub fn new(settings: &Arc<Settings>, network: &Network, now: Instant) -> Result<Self, Error> {
        let mut responder = Responder::new(settings.clone(), end_id());
        learned_routes(network).for_each(|(address, way)| responder.adopt(address, way, now));
        Ok(Shoot { settings: settings.clone(), sockets: listen(settings)?, responder, tunnels: BTreeMap::new() })
    }
}

impl Role for Shoot {
    fn reconfigure(&mut self, settings: &Arc<Settings>, _now: Instant) -> Result<(), Error> {
        if settings.probe_port != self.settings.probe_port {
            self.sockets = listen(settings)?;
        }
        self.responder.reconfigure(settings.clone());
        self.settings = settings.clone();
        Ok(())
    }

    fn see(&mut self, network: &Network, _now: Instant) {
        let tunnels = network.links.iter().filter(|link| self.settings.is_tunnel(&link.name));
        self.tunnels = tunnels.map(|link| (link.index, link.name.clone())).collect();
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets.iter().map(AsFd::as_fd).collect()
    }

    fn deadline(&self) -> Option<Instant> {
        self.responder.deadline()
    }

    fn work(&mut self, _rtnl: &mut Rtnl, fault: Option<&str>, now: Instant) {
        let mut buffer = [0; MAX_BYTES];
        for socket in &self.sockets {
            for _ in 0..PORTION {
                let Some((bytes, envelope)) = socket.receive(&mut buffer) else { break };
                if let Some(probe) = Probe::parse(bytes).filter(|_| self.tunnels.contains_key(&envelope.link)) {
                    let reply = self.responder.answer(envelope.remote.ip(), envelope.link, probe, fault, now);
                    _ = socket.send(&reply.encode(), envelope);
                }
            }
        }
        self.responder.expire(now);
    }

    fn steering(&self) -> Steering {
        let mut learned = self.responder.learned();
        learned.retain(|_, way| self.tunnels.contains_key(&way.link));
        Steering { active_path: None, learned }
    }

    fn refused(&self, _now: Instant) -> Vec<Ipv4Net> {
        Vec::new()
    }

    fn report(&self, _now: Instant) -> RoleReport {
        let learned = self.responder.learned().into_iter().filter_map(|(address, Way { link, next_hop })| {
            Some(LearnedReport { address, device: self.tunnels.get(&link)?.clone(), next_hop })
        });
        RoleReport { peer: self.responder.report(), paths: Vec::new(), learned: learned.collect() }
    }
}

fn listen(settings: &Settings) -> Result<Vec<Datagrams>, Error> {
    Datagrams::udp(settings.probe_port).map_err(|cause| Error::ProbePort(settings.probe_port, cause))
}

/// Stands for this namespace, which holds the NAT state, and so outlasts the agent.
fn end_id() -> u64 {
    match (std::fs::read("/proc/sys/kernel/random/boot_id"), std::fs::read_link("/proc/thread-self/ns/net")) {
        (Ok(boot), Ok(namespace)) => BuildHasherDefault::<DefaultHasher>::new().hash_one((boot, namespace)),
        _ => nonce(),
    }
}
