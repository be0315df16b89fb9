//! The session with a peer that calls this site: the responder and the listener for canaries, and their sockets.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use ipnet::Ipv4Net;
use nat_core::SiteId;
use tracing::warn;
use twinat_netlink::route::LinkIndex;

use super::canary::Listener;
use super::error::Error;
use super::gateways::Gateways;
use super::hold::Hold;
use super::reachability::{Evidence, ReachabilityTracker};
use super::responder::Responder;
use super::session::{MAX_DATAGRAMS, OwnState, Session, SessionReport, SessionStart};
use super::socket::{DatagramSocket, Received};
use super::timing::SILENCE;
use super::wire::{CanaryNews, MAX_BYTES, Probe, Reply, nonce};
use crate::intent::{AddressSet, Host, Intent, Probing, RouteChoice};
use crate::status::{LearnedReport, PeerState};

pub(super) struct InboundSession {
    peer: SiteId,
    probing: Probing,
    sockets: Vec<DatagramSocket>,
    responder: Responder,
    gateways: Gateways,
    /// `None` without sockets, since no probe could end it.
    hold: Option<Hold>,
    own_pools: Vec<Ipv4Net>,
    /// The names of the tunnel devices. A probe that comes in by any other is ignored.
    tunnels: BTreeMap<LinkIndex, String>,
    canaries: Option<Listener>,
    canary_news: CanaryNews,
    /// The peer's addresses as they appear in the tunnel.
    caller_addresses: AddressSet,
    /// When an agent's probe or canary last came.
    heard_at: Option<Instant>,
    /// The agent that last said that its canaries are lost, and when it did.
    loss: Option<(IpAddr, Instant)>,
    reachability: ReachabilityTracker,
}

impl InboundSession {
    /// It keeps those of an earlier agent's learned routes that the Intent still allows.
    pub fn new(SessionStart { intent, peer, choice, now, .. }: SessionStart<'_>) -> Self {
        let mut responder = Responder::new(intent.clone(), peer, namespace_id());
        for (address, hop) in choice.learned {
            responder.adopt(address, hop, now);
        }
        InboundSession {
            peer,
            probing: intent.peers[&peer].probing.clone(),
            sockets: Vec::new(),
            responder,
            gateways: Gateways::new(choice.gateways, now),
            hold: None,
            own_pools: intent.local().pools().collect(),
            tunnels: BTreeMap::new(),
            canaries: None,
            canary_news: CanaryNews::None,
            caller_addresses: intent.ranges_in_tunnel(intent.site(peer)).collect(),
            heard_at: None,
            loss: None,
            reachability: ReachabilityTracker::new(&intent.site(peer).name, now),
        }
    }

    /// It also carries on with an earlier agent's hold.
    pub fn listening(start: SessionStart<'_>) -> Result<Self, Error> {
        let mut hold = Hold::new(start.intent.peers[&start.peer].replicated, start.now);
        hold.extend(start.refused, start.now);
        let session = InboundSession::new(start);
        let sockets = listen(session.probing.port)?;
        Ok(InboundSession { sockets, canaries: listen_for_canaries(&session.probing), hold: Some(hold), ..session })
    }

    fn answer_probes(&mut self, own: OwnState<'_>, now: Instant) {
        let mut buffer = [0; MAX_BYTES];
        let answers_canaries = self.canaries.is_some() && !own.canaries_are_blocked;
        for socket in &self.sockets {
            for _ in 0..MAX_DATAGRAMS {
                let Some(Received { bytes, envelope, .. }) = socket.receive(&mut buffer) else { break };
                let Some(probe) = Probe::parse(bytes).filter(|_| self.tunnels.contains_key(&envelope.link)) else {
                    continue;
                };
                if let Some(hold) = &mut self.hold {
                    hold.note_probe(envelope.remote.ip(), self.responder.was_compared_by(&probe), now);
                }
                // The probes of a command have no sequence number, and do not go on.
                if probe.sequence > 0 {
                    self.heard_at = Some(now);
                    self.loss.take_if(|(address, _)| *address == envelope.remote.ip());
                }
                if probe.canaries == CanaryNews::Lost {
                    self.loss = Some((envelope.remote.ip(), now));
                }
                if probe.canaries != CanaryNews::None {
                    self.canary_news = probe.canaries;
                }
                let reply = self.responder.answer(envelope.remote.ip(), envelope.link, probe, own.fault, now);
                _ = socket.send(&Reply { answers_canaries, ..reply }.encode(), envelope);
            }
        }
    }

    /// A callee may not open connections, so it knows only what the callers' probes tell it.
    fn evidence(&self, now: Instant) -> Evidence {
        let is_recent = |at: &Instant| now < *at + SILENCE;
        match (self.heard_at, self.loss.map(|(_, at)| at).filter(is_recent)) {
            (_, Some(since)) => Evidence::Broken { cause: "its agent says that its canaries are lost".into(), since },
            (Some(at), None) if is_recent(&at) => Evidence::Working("its agent is heard".into()),
            (Some(_), None) => Evidence::Doubtful("its agent's probes have stopped".into()),
            (None, None) => Evidence::None,
        }
    }
}

impl Session for InboundSession {
    fn reconfigure(&mut self, intent: &Arc<Intent>, now: Instant) -> Result<(), Error> {
        let probing = &intent.peers[&self.peer].probing;
        if probing.port != self.probing.port {
            self.sockets = listen(probing.port)?;
        }
        if (probing.port, probing.canary) != (self.probing.port, self.probing.canary) {
            self.canaries = listen_for_canaries(probing);
        }
        if probing.addresses != self.probing.addresses {
            self.heard_at = None;
            self.reachability = ReachabilityTracker::new(&intent.site(self.peer).name, now);
        }
        self.probing = probing.clone();
        self.caller_addresses = intent.ranges_in_tunnel(intent.site(self.peer)).collect();
        self.responder.reconfigure(intent.clone());
        self.own_pools = intent.local().pools().collect();
        Ok(())
    }

    fn observe(&mut self, host: &Host<'_>, _now: Instant) {
        self.tunnels = host.tunnels().map(|link| (link.index, link.name.clone())).collect();
        self.gateways.observe(host, &host.intent.peers[&self.peer]);
    }

    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets.iter().map(AsFd::as_fd).chain(self.canaries.iter().flat_map(Listener::sockets)).collect()
    }

    fn deadline(&self) -> Option<Instant> {
        let optional =
            [self.hold.as_ref().and_then(Hold::deadline), self.canaries.as_ref().and_then(Listener::deadline)];
        optional.into_iter().chain([self.responder.deadline(), self.reachability.deadline()]).flatten().min()
    }

    fn poll(&mut self, own: OwnState<'_>, _: &mut dyn FnMut(LinkIndex) -> Option<u64>, now: Instant) {
        self.answer_probes(own, now);
        let sources = self.canaries.as_mut().map(|canaries| canaries.poll(now)).unwrap_or_default();
        if sources.into_iter().any(|source| self.caller_addresses.contains(source)) {
            self.heard_at = Some(now);
        }
        self.reachability.update(self.evidence(now), now);
        self.responder.expire(now);
        if let Some(hold) = &mut self.hold {
            hold.expire(now);
        }
        self.gateways.follow(|| self.responder.report().peers, now);
    }

    fn take_canary_news(&mut self) -> CanaryNews {
        std::mem::take(&mut self.canary_news)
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
        SessionReport {
            agents: self.responder.report().peers,
            reachability: vec![self.reachability.report()],
            learned: learned.collect(),
            ..SessionReport::default()
        }
    }
}

fn listen(port: u16) -> Result<Vec<DatagramSocket>, Error> {
    let open = || {
        let sockets = DatagramSocket::udp(port)?;
        sockets.iter().try_for_each(DatagramSocket::use_the_largest_hop_limit)?;
        Ok(sockets)
    };
    open().map_err(|cause| Error::ProbePort(port, cause))
}

/// The rules work without canaries, so a port that is taken is no error.
fn listen_for_canaries(&Probing { port, canary, .. }: &Probing) -> Option<Listener> {
    let warn = |cause: &std::io::Error| {
        warn!(
            "no canary is answered: cannot listen on TCP port {port}: {cause}; free it, or give both ends another --probe-port"
        )
    };
    canary.then(|| Listener::open(port).inspect_err(warn).ok())?
}

/// Tells this replica from the others. It is the namespace that holds the NAT state, so the id outlasts the agent.
fn namespace_id() -> u64 {
    match (std::fs::read("/proc/sys/kernel/random/boot_id"), std::fs::read_link("/proc/thread-self/ns/net")) {
        (Ok(boot), Ok(namespace)) => BuildHasherDefault::<DefaultHasher>::new().hash_one((boot, namespace)),
        _ => nonce(),
    }
}
