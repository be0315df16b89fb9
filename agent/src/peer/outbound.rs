//! The session with a peer that this site calls: the prober, the path selector and the canaries, and their sockets.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use ipnet::Ipv4Net;
use nat_core::{AddressPlan, Real, SiteId};
use tracing::{info, warn};
use twinat_netlink::route::LinkIndex;

use super::canary::{CanarySender, hop_limit_after};
use super::error::Error;
use super::gateways::Gateways;
use super::paths::{PathSelector, Pinger, Switch};
use super::prober::Prober;
use super::reachability::ReachabilityTracker;
use super::search::Search;
use super::session::{MAX_DATAGRAMS, OwnState, Session, SessionReport, SessionStart};
use super::socket::{DatagramSocket, Envelope, Received};
use super::targets::{ProbeTarget, probe_targets, search_candidates};
use super::wire::{MAX_BYTES, Probe, Reply};
use crate::intent::{Host, Intent, MAX_PATHS, Path, Peer, RouteChoice};
use crate::status::Reachability;

/// More packets in one interval than the answers to every echo and probe, and their neighbour discovery, add up to.
const BULK_PACKETS: u64 = 3 * MAX_PATHS as u64;

pub(super) struct OutboundSession {
    intent: Arc<Intent>,
    peer: SiteId,
    address_plan: AddressPlan,
    sockets: Vec<DatagramSocket>,
    prober: Prober,
    /// The addresses that are probed even if no agent has ever answered there.
    likely_targets: Vec<ProbeTarget>,
    search: Search,
    /// This host's addresses as they appear in the tunnel.
    own_addresses: Vec<IpAddr>,
    shared_links: Vec<LinkIndex>,
    gateways: Gateways,
    selector: PathSelector,
    /// One for each path that has a gateway.
    pingers: Vec<Option<Pinger>>,
    /// Each path's device.
    links: Vec<Option<LinkIndex>>,
    /// Taken when an echo on the active path was last overdue.
    last_sample: Option<TrafficSample>,
    canaries: CanarySender,
    reachability: ReachabilityTracker,
}

/// How many packets a device had received at some time.
#[derive(Clone, Copy)]
struct TrafficSample {
    link: LinkIndex,
    packets: u64,
    at: Instant,
}

/// Stands in for [`OutboundSession`] where nothing will be sent. It keeps the path and the gateways that the routes
/// take, or else takes the first path that is up. It refuses no alias, since no probe would ever lift that.
pub(super) struct OfflineSession {
    peer: SiteId,
    active_path: Option<usize>,
    gateways: BTreeSet<IpAddr>,
}

impl OutboundSession {
    /// It carries on with the path, the gateways and the refusals of an earlier agent.
    pub fn open(SessionStart { intent, peer: id, choice, refused, now }: SessionStart<'_>) -> Result<Self, Error> {
        let peer = &intent.peers[&id];
        let mut selector = PathSelector::new(peer.paths(), peer.echoes, now);
        if let Some(path) = choice.active_path {
            selector.adopt(path);
        }
        Ok(OutboundSession {
            intent: intent.clone(),
            peer: id,
            address_plan: intent.address_plan(),
            sockets: DatagramSocket::udp(0).map_err(Error::ProbeSocket)?,
            prober: Prober::new(intent.clone(), id, refused.into(), now),
            likely_targets: Vec::new(),
            search: Search::new(choice.gateways.iter().copied(), now),
            own_addresses: Vec::new(),
            shared_links: Vec::new(),
            gateways: Gateways::new(choice.gateways, now),
            selector,
            pingers: open_pingers(peer.paths())?,
            links: vec![None; peer.paths().len()],
            last_sample: None,
            canaries: CanarySender::new(id, now),
            reachability: ReachabilityTracker::new(&intent.site(id).name, now),
        })
    }

    fn peer(&self) -> &Peer {
        &self.intent.peers[&self.peer]
    }

    fn read_replies(&mut self, now: Instant) {
        let mut buffer = [0; MAX_BYTES];
        let mut has_found_an_agent = false;
        for socket in &self.sockets {
            for _ in 0..MAX_DATAGRAMS {
                let Some(Received { bytes, envelope, hop_limit }) = socket.receive(&mut buffer) else { break };
                if let Some(reply) = Reply::parse(bytes) {
                    if reply.answers_canaries && self.prober.expects(envelope.remote.ip(), envelope.link, reply.nonce) {
                        self.canaries.set_hop_limit(hop_limit_after(hop_limit));
                    }
                    has_found_an_agent |= self.search.receive(envelope.remote.ip(), envelope.link, reply.nonce);
                    self.prober.receive(envelope.remote.ip(), envelope.link, reply, now);
                }
            }
        }
        if has_found_an_agent {
            self.update_targets(now);
        }
        self.gateways.follow(|| self.prober.report(now).peers, now);
    }

    fn update_targets(&mut self, now: Instant) {
        let targets: BTreeSet<_> = self.likely_targets.iter().copied().chain(self.search.found()).collect();
        self.prober.set_targets(&Vec::from_iter(targets), self.own_addresses.clone(), now);
    }

    /// Searches each device on which no agent answers. A shared link needs a gateway for each IP version, so there an
    /// answer counts for its own version only.
    fn send_search_probes(&mut self, now: Instant) {
        let is_wanted = |candidate: &ProbeTarget| {
            let is_shared = self.shared_links.contains(&candidate.link);
            !self.prober.answering(now).any(|(address, link)| {
                link == candidate.link && (!is_shared || address.is_ipv6() == candidate.address.is_ipv6())
            })
        };
        for ProbeTarget { address, link, .. } in self.search.poll(is_wanted, now) {
            self.send_probe(address, link, &self.prober.search_probe(self.search.nonce()));
        }
    }

    /// A probe that cannot be sent shows as silence.
    fn send_probe(&self, address: IpAddr, link: LinkIndex, probe: &Probe) {
        let remote = SocketAddr::new(address, self.peer().probing.port);
        if let Some(socket) = self.sockets.iter().find(|socket| socket.is_ipv6() == address.is_ipv6()) {
            _ = socket.send(&probe.encode(), Envelope { remote, local: None, link });
        }
    }

    fn read_echoes(&mut self, now: Instant) {
        for (index, pinger) in self.pingers.iter_mut().enumerate() {
            if let Some(answer) = pinger.as_mut().and_then(|pinger| pinger.receive(self.links[index], now)) {
                self.selector.mark_alive(index, answer.rtt);
            }
            self.selector.set_replica(index, self.prober.replica_on(index, now));
        }
    }

    /// A full tunnel drops echoes like any other packet. So a path whose echo is overdue still counts as alive if much
    /// other traffic has come in since the last look.
    fn count_traffic_as_life(&mut self, received_packets: &mut dyn FnMut(LinkIndex) -> Option<u64>, now: Instant) {
        let Some(active) = self.selector.active().filter(|_| self.selector.echo_is_overdue(now)) else { return };
        let Some(link) = self.links[active] else { return };
        let Some(packets) = received_packets(link) else { return };
        let former = self.last_sample.replace(TrafficSample { link, packets, at: now });
        let is_recent =
            |former: &TrafficSample| former.link == link && now < former.at + self.peer().echoes.interval * 2;
        if former.filter(is_recent).is_some_and(|former| packets > former.packets + BULK_PACKETS) {
            self.selector.mark_alive(active, None);
        }
    }

    fn send_echoes(&mut self, now: Instant) {
        for index in self.selector.poll(now) {
            if let (Some(pinger), Some(link)) = (&mut self.pingers[index], self.links[index]) {
                pinger.send(link, self.selector.is_steady(index), now);
            }
        }
    }

    fn select_path(&mut self, now: Instant) {
        let switch = self.selector.select();
        let paths = self.peer().paths();
        match switch {
            Some(Switch { from: Some(from), to }) => {
                let site = &self.intent.site(self.peer).name;
                let cause = self.selector.fault(from).map(|fault| fault.describe(site)).unwrap_or_default();
                warn!("moving from the path {} to {}, because {cause}", paths[from], paths[to]);
            }
            Some(Switch { from: None, to }) => info!("using the path {}", paths[to]),
            None => {}
        }
        self.prober.set_active_path(self.selector.active(), now);
    }

    fn own_address_in_tunnel(&self, address: IpAddr) -> IpAddr {
        let IpAddr::V4(real) = address else { return address };
        self.address_plan.to_alias(self.intent.local, Real(real)).map_or(address, |alias| alias.0.into())
    }
}

impl Session for OutboundSession {
    fn reconfigure(&mut self, intent: &Arc<Intent>, now: Instant) -> Result<(), Error> {
        let peer = &intent.peers[&self.peer];
        if peer.paths() != self.peer().paths() {
            self.pingers = open_pingers(peer.paths())?;
            self.links = vec![None; peer.paths().len()];
        }
        if peer.probing.addresses != self.peer().probing.addresses {
            // What was heard at the former addresses says nothing of these.
            self.canaries = CanarySender::new(self.peer, now);
            self.reachability = ReachabilityTracker::new(&intent.site(self.peer).name, now);
        }
        self.selector.reconfigure(peer.paths(), peer.echoes, now);
        self.prober.reconfigure(intent.clone(), now);
        self.address_plan = intent.address_plan();
        self.intent = intent.clone();
        Ok(())
    }

    fn observe(&mut self, host: &Host<'_>, now: Instant) {
        let peer = &self.intent.peers[&self.peer];
        for (index, path) in peer.paths().iter().enumerate() {
            let link = host.network.link_named(path.device.stem());
            self.links[index] = link.map(|link| link.index);
            self.selector.set_carrier(index, link.is_some_and(|link| link.running));
        }
        self.own_addresses = host.caller_addresses().into_iter().map(|own| self.own_address_in_tunnel(own)).collect();
        self.shared_links = host.tunnels().filter(|link| link.uses_arp).map(|link| link.index).collect();
        self.gateways.observe(host, peer);
        self.canaries.observe(host);
        self.likely_targets = probe_targets(host, peer);
        self.search.set_candidates(search_candidates(host, peer), now);
        self.update_targets(now);
        self.select_path(now);
    }

    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        let waiting = self.pingers.iter().flatten().filter(|pinger| pinger.is_waiting());
        self.sockets.iter().map(AsFd::as_fd).chain(waiting.map(AsFd::as_fd)).chain(self.canaries.sockets()).collect()
    }

    fn deadline(&self) -> Option<Instant> {
        let probes = [self.selector.deadline(), self.prober.deadline(), self.search.deadline()];
        probes.into_iter().chain([self.canaries.deadline(), self.reachability.deadline()]).flatten().min()
    }

    fn poll(&mut self, _: OwnState<'_>, received_packets: &mut dyn FnMut(LinkIndex) -> Option<u64>, now: Instant) {
        self.read_replies(now);
        self.canaries.receive(&self.intent, now);
        self.read_echoes(now);
        self.count_traffic_as_life(received_packets, now);
        self.send_echoes(now);
        self.select_path(now);
    }

    fn announce(&mut self, own: OwnState<'_>, now: Instant) {
        let news = self.prober.agents_in_use(now);
        self.canaries.send(&self.intent, news.as_ref(), &self.prober.refused(now), own.fault.is_none(), now);
        self.reachability.update(self.canaries.evidence(news.as_ref()), now);
        while let Some((address, link, probe)) = self.prober.poll(now) {
            // Canaries take only the active path.
            let canaries = if probe.active { self.canaries.news() } else { probe.canaries };
            self.send_probe(address, link, &Probe { canaries, ..probe });
        }
        self.send_search_probes(now);
    }

    fn route_choice(&self) -> RouteChoice {
        RouteChoice { active_path: self.selector.active(), gateways: self.gateways.chosen(), ..RouteChoice::default() }
    }

    fn refused(&self, now: Instant) -> Vec<Ipv4Net> {
        self.prober.refused(now)
    }

    fn report(&self, now: Instant) -> SessionReport {
        let reachability = Reachability { canary_hop_limit: self.canaries.hop_limit(), ..self.reachability.report() };
        SessionReport {
            agents: self.prober.report(now).peers,
            reachability: vec![reachability],
            paths: self.selector.report(),
            ..SessionReport::default()
        }
    }
}

impl OfflineSession {
    pub fn new(start: SessionStart<'_>) -> Self {
        OfflineSession { peer: start.peer, active_path: start.choice.active_path, gateways: start.choice.gateways }
    }
}

impl Session for OfflineSession {
    fn reconfigure(&mut self, _: &Arc<Intent>, _: Instant) -> Result<(), Error> {
        self.active_path = None;
        Ok(())
    }

    /// A carrier is not required: the VPN may attach to its device later, when no agent is left to add the route.
    fn observe(&mut self, host: &Host<'_>, _: Instant) {
        let is_up = |path: &Path| host.network.link_named(path.device.stem()).is_some_and(|link| link.up);
        self.active_path = self.active_path.or_else(|| host.intent.peers[&self.peer].paths().iter().position(is_up));
    }

    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn poll(&mut self, _: OwnState<'_>, _: &mut dyn FnMut(LinkIndex) -> Option<u64>, _: Instant) {}

    fn route_choice(&self) -> RouteChoice {
        RouteChoice { active_path: self.active_path, gateways: self.gateways.clone(), ..RouteChoice::default() }
    }

    fn report(&self, _: Instant) -> SessionReport {
        SessionReport::default()
    }
}

fn open_pingers(paths: &[Path]) -> Result<Vec<Option<Pinger>>, Error> {
    paths.iter().map(|path| path.gateway.map(Pinger::open).transpose()).collect()
}
