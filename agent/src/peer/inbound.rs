//! The session with a peer that calls this site: the responder, and its sockets.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use ipnet::Ipv4Net;
use nat_core::SiteId;
use twinat_netlink::route::LinkIndex;

use super::error::Error;
use super::gateways::Gateways;
use super::hold::Hold;
use super::responder::Responder;
use super::session::{MAX_DATAGRAMS, Session, SessionReport, SessionStart};
use super::socket::DatagramSocket;
use super::wire::{MAX_BYTES, Probe, nonce};
use crate::intent::{Host, Intent, RouteChoice};
use crate::status::{LearnedReport, PeerState};

pub(super) struct InboundSession {
    peer: SiteId,
    port: u16,
    sockets: Vec<DatagramSocket>,
    responder: Responder,
    gateways: Gateways,
    /// `None` without sockets, since no probe could end it.
    hold: Option<Hold>,
    own_pools: Vec<Ipv4Net>,
    /// The names of the tunnel devices. A probe that comes in by any other is ignored.
    tunnels: BTreeMap<LinkIndex, String>,
}

impl InboundSession {
    /// It keeps those of an earlier agent's learned routes that the Intent still allows.
    pub fn new(SessionStart { intent, peer, choice, now, .. }: SessionStart<'_>) -> Self {
        let mut responder = Responder::new(intent.clone(), peer, namespace_id());
        for (address, hop) in choice.learned {
            responder.adopt(address, hop, now);
        }
        let port = intent.peers[&peer].probing.port;
        InboundSession {
            peer,
            port,
            sockets: Vec::new(),
            responder,
            gateways: Gateways::new(choice.gateways, now),
            hold: None,
            own_pools: intent.local().pools().collect(),
            tunnels: BTreeMap::new(),
        }
    }

    /// It also carries on with an earlier agent's hold.
    pub fn listening(start: SessionStart<'_>) -> Result<Self, Error> {
        let mut hold = Hold::new(start.intent.peers[&start.peer].replicated, start.now);
        hold.extend(start.refused, start.now);
        let session = InboundSession::new(start);
        Ok(InboundSession { sockets: listen(session.port)?, hold: Some(hold), ..session })
    }
}

impl Session for InboundSession {
    fn reconfigure(&mut self, intent: &Arc<Intent>, _now: Instant) -> Result<(), Error> {
        let port = intent.peers[&self.peer].probing.port;
        if port != self.port {
            self.sockets = listen(port)?;
            self.port = port;
        }
        self.responder.reconfigure(intent.clone());
        self.own_pools = intent.local().pools().collect();
        Ok(())
    }

    fn observe(&mut self, host: &Host<'_>, _now: Instant) {
        self.tunnels = host.tunnels().map(|link| (link.index, link.name.clone())).collect();
        self.gateways.observe(host, &host.intent.peers[&self.peer]);
    }

    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets.iter().map(AsFd::as_fd).collect()
    }

    fn deadline(&self) -> Option<Instant> {
        self.responder.deadline().into_iter().chain(self.hold.as_ref().and_then(Hold::deadline)).min()
    }

    fn poll(&mut self, fault: Option<&str>, _: &mut dyn FnMut(LinkIndex) -> Option<u64>, now: Instant) {
        let mut buffer = [0; MAX_BYTES];
        for socket in &self.sockets {
            for _ in 0..MAX_DATAGRAMS {
                let Some((bytes, envelope)) = socket.receive(&mut buffer) else { break };
                if let Some(probe) = Probe::parse(bytes).filter(|_| self.tunnels.contains_key(&envelope.link)) {
                    if let Some(hold) = &mut self.hold {
                        hold.note_probe(envelope.remote.ip(), self.responder.was_compared_by(&probe), now);
                    }
                    let reply = self.responder.answer(envelope.remote.ip(), envelope.link, probe, fault, now);
                    _ = socket.send(&reply.encode(), envelope);
                }
            }
        }
        self.responder.expire(now);
        if let Some(hold) = &mut self.hold {
            hold.expire(now);
        }
        self.gateways.follow(|| self.responder.report().peers, now);
    }

    fn route_choice(&self) -> RouteChoice {
        let mut learned = self.responder.learned();
        learned.retain(|_, hop| self.tunnels.contains_key(&hop.link));
        RouteChoice { active_path: None, learned, gateways: self.gateways.chosen() }
    }

    fn refused(&self, _now: Instant) -> Vec<Ipv4Net> {
        self.hold.as_ref().map_or_else(Vec::new, |hold| hold.aliases().into())
    }

    /// A probe names only the first few conflicts, so a mismatch puts all aliases in doubt.
    fn disputed(&self) -> Vec<Ipv4Net> {
        if self.responder.report().state == PeerState::Mismatch { self.own_pools.clone() } else { Vec::new() }
    }

    fn aliases_changed(&mut self, aliases: &[Ipv4Net], now: Instant) {
        if let Some(hold) = &mut self.hold {
            hold.extend(aliases, now);
        }
    }

    fn report(&self, _now: Instant) -> SessionReport {
        let learned = self.responder.learned().into_iter().filter_map(|(address, hop)| {
            Some(LearnedReport { address, device: self.tunnels.get(&hop.link)?.clone(), next_hop: hop.gateway })
        });
        SessionReport { agents: self.responder.report().peers, paths: Vec::new(), learned: learned.collect() }
    }
}

fn listen(port: u16) -> Result<Vec<DatagramSocket>, Error> {
    DatagramSocket::udp(port).map_err(|cause| Error::ProbePort(port, cause))
}

/// Tells this replica from the others. It is the namespace that holds the NAT state, so the id outlasts the agent.
fn namespace_id() -> u64 {
    match (std::fs::read("/proc/sys/kernel/random/boot_id"), std::fs::read_link("/proc/thread-self/ns/net")) {
        (Ok(boot), Ok(namespace)) => BuildHasherDefault::<DefaultHasher>::new().hash_one((boot, namespace)),
        _ => nonce(),
    }
}
