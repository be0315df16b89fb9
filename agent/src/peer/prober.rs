//! The seed end's half: when to probe, what to believe of a reply, and which aliases to refuse.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use nat_core::{PlanId, Topology};
use tracing::{info, warn};

use super::compare::{Comparison, Outline, compare};
use super::wire::{Page, Pair, Probe, Reply, Verdict};
use super::{INTERVAL, SILENCE, Target, nonce};
use crate::config::{OnMismatch, Peers, Settings};
use crate::network::LinkIndex;
use crate::status::{PeerEnd, PeerReport, PeerState};
use crate::text::escape;

/// A probe that carries news is repeated this quickly until it is answered, at most `URGENT_TRIES` times.
const URGENT_INTERVAL: Duration = Duration::from_millis(100);
const URGENT_TRIES: u32 = 10;
/// A shoot end that keeps changing its plan's id gets no more of the seed end's time than this allows.
const FETCH_PAUSE: Duration = Duration::from_millis(500);
/// An agent that is silent may only be restarting, with its rules still in force. Its plan counts for this long.
const MEMORY: Duration = Duration::from_secs(300);

pub struct Prober {
    settings: Arc<Settings>,
    ours: Outline,
    instance: u64,
    sequence: u64,
    addresses: Vec<IpAddr>,
    active_path: Option<usize>,
    peers: BTreeMap<(IpAddr, LinkIndex), Peer>,
    /// What an earlier agent refused, and until when that holds if no shoot end is heard.
    inherited: Option<(Vec<Ipv4Net>, Instant)>,
}

/// What is known of the agent at the end of a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShootEnd {
    pub id: Option<u64>,
    pub unready: bool,
    pub mismatch: bool,
}

struct Peer {
    path: Option<usize>,
    /// `None` while its device is gone.
    next_probe: Option<Instant>,
    urgent: u32,
    nonces: VecDeque<(u64, Instant)>,
    heard: Option<Heard>,
    plan: Option<(Outline, Comparison)>,
    /// The plan that is being fetched, and its mappings so far.
    fetch: Option<(PlanId, Vec<Pair>)>,
    next_fetch: Instant,
}

struct Heard {
    at: Instant,
    end: u64,
    unready: Option<String>,
}

impl Prober {
    pub fn new(settings: Arc<Settings>, refused: Vec<Ipv4Net>, now: Instant) -> Self {
        Prober {
            ours: Outline::new(&settings.plan),
            settings,
            instance: nonce(),
            sequence: 0,
            addresses: Vec::new(),
            active_path: None,
            peers: BTreeMap::new(),
            inherited: Some((refused, now + MEMORY)),
        }
    }

    /// Judges the known plans anew, so that a conflict is refused by the very transaction that makes it.
    pub fn reconfigure(&mut self, settings: Arc<Settings>, now: Instant) {
        self.ours = Outline::new(&settings.plan);
        for (&(address, _), peer) in &mut self.peers {
            if let Some(theirs) = peer.plan.as_ref().map(|(theirs, _)| theirs.clone()) {
                peer.judge(address, &settings, &self.ours, theirs);
            }
            peer.hurry(now);
        }
        self.settings = settings;
    }

    /// Sets whom to probe, and this end's addresses as they appear in the tunnel.
    pub fn aim(&mut self, targets: &[Target], addresses: Vec<IpAddr>, now: Instant) {
        let mut former = std::mem::take(&mut self.peers);
        for target in targets {
            // A device that was made anew leads to the same agent.
            let key = (target.address, target.link);
            let orphan = || former.keys().copied().find(|&(address, link)| address == key.0 && is_gone(targets, link));
            let known = if former.contains_key(&key) { Some(key) } else { orphan() };
            let mut peer = known.and_then(|key| former.remove(&key)).unwrap_or_else(|| Peer::new(now));
            if known != Some(key) || peer.next_probe.is_none() || addresses != self.addresses {
                peer.hurry(now);
            }
            self.peers.insert(key, Peer { path: target.path, ..peer });
        }
        for (key, peer) in former {
            if peer.heard_within(MEMORY, now) && is_gone(targets, key.1) {
                self.peers.insert(key, Peer { next_probe: None, ..peer });
            }
        }
        self.peers.values_mut().filter(|peer| peer.next_probe.is_none()).for_each(|peer| peer.nonces.clear());
        self.addresses = addresses;
    }

    /// The shoot end learns its way back from the probes, so it hears of a new path at once.
    pub fn follow(&mut self, path: Option<usize>, now: Instant) {
        if std::mem::replace(&mut self.active_path, path) != path {
            let on_path = |peer: &&mut Peer| peer.path == path && peer.next_probe.is_some();
            self.peers.values_mut().filter(on_path).for_each(|peer| peer.hurry(now));
            self.supersede_inherited();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.peers.values().filter_map(|peer| peer.next_probe).min()
    }

    /// The next probe that is due, with its address and device.
    pub fn poll(&mut self, now: Instant) -> Option<(IpAddr, LinkIndex, Probe)> {
        let is_due = |peer: &Peer| peer.next_probe.is_some_and(|due| due <= now);
        let (&(address, link), peer) = self.peers.iter_mut().find(|(_, peer)| is_due(peer))?;
        peer.urgent = peer.urgent.saturating_sub(1);
        peer.next_probe = Some(now + if peer.urgent > 0 { URGENT_INTERVAL } else { INTERVAL });
        let nonce = nonce();
        peer.nonces.retain(|&(_, sent)| now < sent + SILENCE);
        peer.nonces.push_back((nonce, now));
        self.sequence += 1;
        let verdict = peer.plan.as_ref().map(|(theirs, comparison)| Verdict {
            about: theirs.id,
            mismatch: comparison.mismatch,
            conflicts: comparison.conflicts.clone(),
        });
        let probe = Probe {
            nonce,
            plan: self.ours.id,
            translates: self.ours.translates,
            instance: self.instance,
            sequence: self.sequence,
            active: peer.path == self.active_path,
            page: peer.fetch.as_ref().map(|(_, pairs)| pairs.len() as u32),
            verdict,
            addresses: self.addresses.clone(),
        };
        Some((address, link, probe))
    }

    /// A reply counts once, and only from where its probe went.
    pub fn receive(&mut self, address: IpAddr, link: LinkIndex, reply: Reply, now: Instant) {
        let Some(peer) = self.peers.get_mut(&(address, link)) else { return };
        let answered = peer.nonces.iter().position(|&(nonce, sent)| nonce == reply.nonce && now < sent + SILENCE);
        let Some(answered) = answered else { return };
        peer.nonces.drain(..=answered);
        if peer.nonces.is_empty() && std::mem::take(&mut peer.urgent) > 0 {
            peer.next_probe = Some(now + INTERVAL);
        }

        let unready = reply.unready.map(|reason| escape(&reason).into_owned());
        if let Some(reason) = unready.as_ref().filter(|_| peer.heard.as_ref().is_none_or(|was| was.unready.is_none())) {
            warn!("the shoot end at {address} is unready, and says: {reason}");
        }
        peer.heard = Some(Heard { at: now, end: reply.end, unready });

        if peer.plan.as_ref().is_some_and(|(theirs, _)| theirs.id == reply.plan) {
            peer.fetch = None;
            return;
        }
        if peer.fetch.as_ref().is_none_or(|&(id, _)| id != reply.plan) {
            peer.fetch = None;
            if now < peer.next_fetch {
                peer.next_probe = peer.next_probe.min(Some(peer.next_fetch));
                return;
            }
            peer.next_fetch = now + FETCH_PAUSE;
        }
        let pairs = match reply.plan == self.ours.id {
            true => Some(self.ours.pairs.clone()),
            false => peer.fetch(reply.plan, reply.page, now),
        };
        if let Some(pairs) = pairs {
            let theirs = Outline { id: reply.plan, translates: reply.translates, pairs };
            peer.judge(address, &self.settings, &self.ours, theirs);
            peer.hurry(now);
            self.supersede_inherited();
        }
    }

    /// With no paths in HA, someone else routes, to any of the shoot ends.
    fn any_peer_may_be_in_use(&self) -> bool {
        self.settings.topology == Topology::Ha && self.settings.paths.is_empty()
    }

    /// An earlier agent's refusals end once the shoot end that they may be about is judged.
    fn supersede_inherited(&mut self) {
        let judged = self.peers.values().filter(|peer| peer.path == self.active_path).map(|p| p.plan.is_some());
        let enough = if self.any_peer_may_be_in_use() { judged.min() } else { judged.max() };
        if enough == Some(true) {
            self.inherited = None;
        }
    }

    pub fn shoot_end(&self, path: usize, now: Instant) -> ShootEnd {
        let on_path = self.peers.values().filter(|peer| peer.path == Some(path));
        let latest = on_path.filter_map(|peer| Some((peer, peer.heard.as_ref()?))).max_by_key(|(_, heard)| heard.at);
        latest.map_or_else(ShootEnd::default, |(peer, heard)| ShootEnd {
            id: Some(heard.end),
            unready: heard.unready.is_some() && peer.heard_within(SILENCE, now),
            mismatch: peer.plan.as_ref().is_some_and(|(_, comparison)| comparison.mismatch),
        })
    }

    /// The aliases that would reach a wrong host at the shoot end that the route leads to.
    pub fn refused(&self, now: Instant) -> Vec<Ipv4Net> {
        if self.settings.on_mismatch == OnMismatch::Warn || self.settings.peers == Peers::None || !self.ours.translates
        {
            return Vec::new();
        }
        let active = self.peers.values().filter(|peer| peer.path == self.active_path);
        let active = active.filter(|peer| peer.plan.is_some() && peer.fetch.is_none());
        let active_end = active.filter_map(|peer| peer.heard.as_ref()).max_by_key(|heard| heard.at).map(|h| h.end);
        // Another path may bring news of that end first. Until it is judged, it is taken to be like its replicas.
        let may_be_in_use = |peer: &&Peer| {
            peer.path.is_none()
                || peer.path == self.active_path
                || active_end.is_none_or(|end| peer.heard.as_ref().is_some_and(|heard| heard.end == end))
        };
        let judged = |within| {
            let heard = self.peers.values().filter(move |peer| peer.heard_within(within, now));
            heard.filter(may_be_in_use).filter_map(|peer| peer.plan.as_ref())
        };
        // Where there is one shoot end, a peer that is heard has replaced those that are not.
        let replaced = !self.any_peer_may_be_in_use() && judged(SILENCE).next().is_some();
        let within = if replaced { SILENCE } else { MEMORY };
        let inherited = self.inherited.iter().filter(|&&(_, until)| now < until).map(|(aliases, _)| aliases);
        let lists = judged(within).map(|(_, comparison)| &comparison.unsafe_aliases).chain(inherited);
        Ipv4Net::aggregate(&lists.flatten().copied().collect())
    }

    pub fn report(&self, now: Instant) -> PeerReport {
        let heard = self.peers.iter().filter(|(_, peer)| peer.heard_within(SILENCE, now));
        let peers = heard.filter_map(|(&(address, _), peer)| {
            let (theirs, comparison) = peer.plan.as_ref()?;
            Some(PeerEnd {
                address,
                state: if comparison.mismatch { PeerState::Mismatch } else { PeerState::Agree },
                plan_id: theirs.id.to_string(),
                translate: theirs.translates,
                unready: peer.heard.as_ref()?.unready.clone(),
                conflicts: comparison.conflicts.clone(),
            })
        });
        PeerReport::new(peers.collect(), self.refused(now))
    }
}

impl Peer {
    fn new(now: Instant) -> Self {
        let nonces = VecDeque::new();
        Peer { path: None, next_probe: None, urgent: 0, nonces, heard: None, plan: None, fetch: None, next_fetch: now }
    }

    fn hurry(&mut self, now: Instant) {
        (self.next_probe, self.urgent) = (Some(now), URGENT_TRIES);
    }

    fn heard_within(&self, span: Duration, now: Instant) -> bool {
        self.heard.as_ref().is_some_and(|heard| now < heard.at + span)
    }

    /// Adds a page, asks for the next, and returns the mappings once they are all there.
    fn fetch(&mut self, id: PlanId, page: Option<Page>, now: Instant) -> Option<Arc<[Pair]>> {
        let Some((_, pairs)) = &mut self.fetch else {
            self.fetch = Some((id, Vec::new()));
            self.hurry(now);
            return None;
        };
        let page = page.filter(|page| page.offset as usize == pairs.len())?;
        let run = pairs.last().into_iter().chain(&page.pairs);
        if !run.is_sorted_by(|a, b| a.alias.broadcast() < b.alias.network()) {
            return None;
        }
        pairs.extend(page.pairs);
        if pairs.len() < page.total as usize {
            self.hurry(now);
            return None;
        }
        self.fetch.take().map(|(_, pairs)| pairs.into())
    }

    fn judge(&mut self, address: IpAddr, settings: &Settings, ours: &Outline, theirs: Outline) {
        let comparison = compare(&settings.plan, ours, &theirs);
        let remedy = "give both ends the same ranges in the same order, or pin the aliases";
        match comparison.one_sided {
            _ if self.plan.as_ref().is_some_and(|(_, former)| *former == comparison) => {}
            _ if ours.translates != theirs.translates => {
                let which = if ours.translates { "this end" } else { "that end" };
                warn!("mismatch with the shoot end at {address}: only {which} translates; {remedy}");
            }
            _ if comparison.mismatch => {
                warn!("mismatch with the shoot end at {address} in {} mappings; {remedy}", comparison.conflict_count);
                comparison.conflicts.iter().for_each(|conflict| warn!("conflict: {conflict}"));
            }
            (0, 0) => info!("the shoot end at {address} agrees"),
            (seed, shoot) => info!(
                "the shoot end at {address} agrees, but lacks {seed} of this end's mappings, and has {shoot} others"
            ),
        }
        self.fetch = None;
        self.plan = Some((theirs, comparison));
    }
}

fn is_gone(targets: &[Target], link: LinkIndex) -> bool {
    targets.iter().all(|target| target.link != link)
}
