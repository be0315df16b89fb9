//! The caller's half of the probes: when to send one, what to believe of a reply, and which aliases to refuse.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use nat_core::{PlanId, SiteId};
use tracing::{info, warn};
use twinat_netlink::route::LinkIndex;

use super::compare::{Comparison, PlanSummary, compare, conflict_report};
use super::paths::Replica;
use super::targets::ProbeTarget;
use super::timing::{INTERVAL, PLAN_LIFETIME, SILENCE};
use super::wire::{Agreement, CanaryNews, Page, Pair, Probe, Reply, nonce};
use crate::intent::{Intent, OnMismatch, Peer, PeerAddresses, Site};
use crate::status::{PeerEnd, PeerReport, PeerState};
use crate::text::escape;

/// A probe that carries news is repeated this quickly until it is answered, at most `URGENT_TRIES` times.
const URGENT_INTERVAL: Duration = Duration::from_millis(100);
const URGENT_TRIES: u32 = 10;
/// The least time between two fetches of one agent's mappings. It bounds the work that an agent can cause by changing
/// its plan's id again and again.
const FETCH_PAUSE: Duration = Duration::from_millis(500);

pub struct Prober {
    intent: Arc<Intent>,
    peer: SiteId,
    ours: PlanSummary,
    instance: u64,
    sequence: u64,
    /// This host's addresses as they appear in the tunnel.
    own_addresses: Vec<IpAddr>,
    active_path: Option<usize>,
    remotes: BTreeMap<(IpAddr, LinkIndex), Remote>,
    /// What an earlier agent refused, and until when that holds if none of the peer's agents is heard.
    inherited: Option<(Vec<Ipv4Net>, Instant)>,
}

/// An address that is probed, and what is known of the agent there.
struct Remote {
    path: Option<usize>,
    /// `None` while its device is gone.
    next_probe: Option<Instant>,
    urgent_tries_left: u32,
    /// The probes that have no reply yet, with the time at which each was sent.
    nonces: VecDeque<(u64, Instant)>,
    last_reply: Option<LastReply>,
    /// Its plan, and how that compares with this end's.
    plan: Option<(PlanSummary, Comparison)>,
    /// The plan that is being fetched, and its mappings so far.
    fetch: Option<(PlanId, Vec<Pair>)>,
    next_fetch: Instant,
}

struct LastReply {
    at: Instant,
    replica: u64,
    unready: Option<String>,
    answers_canaries: bool,
}

/// What the agents say that traffic may be routed to.
pub(super) struct AgentNews<'a> {
    /// When the latest of them answered.
    pub heard_at: Instant,
    /// Whether all of them take canaries.
    pub answers_canaries: bool,
    /// The reason of one, if all are unready.
    pub unready: Option<&'a str>,
}

impl Prober {
    /// `refused` is what an earlier agent refused.
    pub fn new(intent: Arc<Intent>, peer: SiteId, refused: Vec<Ipv4Net>, now: Instant) -> Self {
        Prober {
            ours: PlanSummary::new(&intent, peer),
            intent,
            peer,
            instance: nonce(),
            sequence: 0,
            own_addresses: Vec::new(),
            active_path: None,
            remotes: BTreeMap::new(),
            inherited: Some((refused, now + PLAN_LIFETIME)),
        }
    }

    /// Compares the known plans anew, so that a conflict is refused by the very transaction that makes it.
    pub fn reconfigure(&mut self, intent: Arc<Intent>, now: Instant) {
        self.ours = PlanSummary::new(&intent, self.peer);
        for (&(address, _), remote) in &mut self.remotes {
            if let Some(theirs) = remote.plan.as_ref().map(|(theirs, _)| theirs.clone()) {
                remote.compare_plans(address, intent.site(self.peer), &self.ours, theirs);
            }
            remote.probe_urgently(now);
        }
        self.intent = intent;
    }

    /// Sets whom to probe, and this host's addresses as they appear in the tunnel.
    pub fn set_targets(&mut self, targets: &[ProbeTarget], own_addresses: Vec<IpAddr>, now: Instant) {
        let device_is_gone = |link: LinkIndex| targets.iter().all(|target| target.link != link);
        let mut former = std::mem::take(&mut self.remotes);
        for target in targets {
            let key = (target.address, target.link);
            // A device that was made anew has another index, but leads to the same agent.
            let on_a_former_device = || former.keys().copied().find(|&(at, link)| at == key.0 && device_is_gone(link));
            let known_as = if former.contains_key(&key) { Some(key) } else { on_a_former_device() };
            let mut remote = known_as.and_then(|key| former.remove(&key)).unwrap_or_else(|| Remote::new(now));
            if known_as != Some(key) || remote.next_probe.is_none() || own_addresses != self.own_addresses {
                remote.probe_urgently(now);
            }
            self.remotes.insert(key, Remote { path: target.path, ..remote });
        }
        // An agent behind a device that is gone cannot be probed, but its plan still counts.
        for ((address, link), remote) in former {
            if remote.replied_within(PLAN_LIFETIME, now) && device_is_gone(link) {
                self.remotes.insert((address, link), Remote { next_probe: None, nonces: VecDeque::new(), ..remote });
            }
        }
        self.own_addresses = own_addresses;
    }

    /// The peer learns its route back from the probes, so it is told of a new path at once.
    pub fn set_active_path(&mut self, path: Option<usize>, now: Instant) {
        if self.active_path == path {
            return;
        }
        self.active_path = path;
        for remote in self.remotes.values_mut().filter(|remote| remote.path == path && remote.next_probe.is_some()) {
            remote.probe_urgently(now);
        }
        self.drop_inherited_if_superseded();
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.remotes.values().filter_map(|remote| remote.next_probe).min()
    }

    /// The next probe that is due, with its address and device.
    pub fn poll(&mut self, now: Instant) -> Option<(IpAddr, LinkIndex, Probe)> {
        let is_due = |remote: &Remote| remote.next_probe.is_some_and(|due| due <= now);
        let (&(address, link), remote) = self.remotes.iter_mut().find(|(_, remote)| is_due(remote))?;
        remote.urgent_tries_left = remote.urgent_tries_left.saturating_sub(1);
        remote.next_probe = Some(now + if remote.urgent_tries_left > 0 { URGENT_INTERVAL } else { INTERVAL });
        let nonce = nonce();
        remote.nonces.retain(|&(_, sent)| now < sent + SILENCE);
        remote.nonces.push_back((nonce, now));
        self.sequence += 1;
        let agreement = remote.plan.as_ref().map(|(theirs, comparison)| Agreement {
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
            active: remote.path == self.active_path,
            page: remote.fetch.as_ref().map(|(_, pairs)| pairs.len() as u32),
            agreement,
            addresses: self.own_addresses.clone(),
            canaries: CanaryNews::None,
        };
        Some((address, link, probe))
    }

    /// A probe that only asks whether an agent is there. It teaches that agent no route.
    pub(super) fn search_probe(&self, nonce: u64) -> Probe {
        Probe {
            nonce,
            plan: self.ours.id,
            translates: self.ours.translates,
            instance: self.instance,
            sequence: self.sequence,
            active: false,
            page: None,
            agreement: None,
            addresses: Vec::new(),
            canaries: CanaryNews::None,
        }
    }

    /// `None` while none of them answers.
    pub(super) fn agents_in_use(&self, now: Instant) -> Option<AgentNews<'_>> {
        let in_use = self.remotes.values().filter(|remote| remote.path.is_none() || remote.path == self.active_path);
        let answering = in_use.filter(|remote| remote.replied_within(SILENCE, now));
        let replies: Vec<_> = answering.filter_map(|remote| remote.last_reply.as_ref()).collect();
        let latest = replies.iter().max_by_key(|reply| reply.at)?;
        Some(AgentNews {
            heard_at: latest.at,
            answers_canaries: replies.iter().all(|reply| reply.answers_canaries),
            unready: latest.unready.as_deref().filter(|_| replies.iter().all(|reply| reply.unready.is_some())),
        })
    }

    /// The addresses at which an agent answers, with their devices.
    pub(super) fn answering(&self, now: Instant) -> impl Iterator<Item = (IpAddr, LinkIndex)> + '_ {
        self.remotes.iter().filter(move |(_, remote)| remote.replied_within(SILENCE, now)).map(|(&key, _)| key)
    }

    /// Whether a probe with this nonce went there, and has no reply yet.
    pub(super) fn expects(&self, address: IpAddr, link: LinkIndex, nonce: u64) -> bool {
        self.remotes.get(&(address, link)).is_some_and(|remote| remote.nonces.iter().any(|&(sent, _)| sent == nonce))
    }

    /// A reply counts once, and only from where its probe went.
    pub fn receive(&mut self, address: IpAddr, link: LinkIndex, reply: Reply, now: Instant) {
        let site = self.intent.site(self.peer);
        let Some(remote) = self.remotes.get_mut(&(address, link)) else { return };
        if !remote.accept_nonce(reply.nonce, now) {
            return;
        }
        let unready = reply.unready.map(|reason| escape(&reason).into_owned());
        let was_ready = remote.last_reply.as_ref().is_none_or(|last| last.unready.is_none());
        if let Some(reason) = unready.as_ref().filter(|_| was_ready) {
            warn!("the {} end at {address} is unready, and says: {reason}", site.name);
        }
        remote.last_reply =
            Some(LastReply { at: now, replica: reply.replica, unready, answers_canaries: reply.answers_canaries });

        if remote.plan.as_ref().is_some_and(|(theirs, _)| theirs.id == reply.plan) {
            remote.fetch = None;
            return;
        }
        if remote.fetch.as_ref().is_none_or(|&(id, _)| id != reply.plan) {
            remote.fetch = None;
            if now < remote.next_fetch {
                remote.next_probe = remote.next_probe.min(Some(remote.next_fetch));
                return;
            }
            remote.next_fetch = now + FETCH_PAUSE;
        }
        let pairs = match reply.plan == self.ours.id {
            true => Some(self.ours.pairs.clone()),
            false => remote.continue_fetch(reply.plan, reply.page, now),
        };
        if let Some(pairs) = pairs {
            let theirs = PlanSummary { id: reply.plan, translates: reply.translates, pairs };
            remote.compare_plans(address, site, &self.ours, theirs);
            remote.probe_urgently(now);
            self.drop_inherited_if_superseded();
        }
    }

    pub(super) fn replica_on(&self, path: usize, now: Instant) -> Replica {
        let on_path = self.remotes.values().filter(|remote| remote.path == Some(path));
        let replies = on_path.filter_map(|remote| Some((remote, remote.last_reply.as_ref()?)));
        replies.max_by_key(|(_, reply)| reply.at).map_or_else(Replica::default, |(remote, reply)| Replica {
            id: Some(reply.replica),
            unready: reply.unready.is_some() && remote.replied_within(SILENCE, now),
            mismatch: remote.plan.as_ref().is_some_and(|(_, comparison)| comparison.mismatch),
        })
    }

    /// The aliases that would reach a wrong host behind the replica that the route leads to.
    pub fn refused(&self, now: Instant) -> Vec<Ipv4Net> {
        let probing = &self.peer().probing;
        if probing.on_mismatch == OnMismatch::Warn || probing.addresses == PeerAddresses::None || !self.ours.translates
        {
            return Vec::new();
        }
        // News of the replica in use may come first on another path to it. And until its own plan is known, it is
        // assumed to have the plans of all other replicas.
        let replica_in_use = self.compared_replica_in_use();
        let may_be_in_use = |remote: &&Remote| {
            remote.path.is_none()
                || remote.path == self.active_path
                || replica_in_use.is_none_or(|id| remote.last_reply.as_ref().is_some_and(|reply| reply.replica == id))
        };
        let comparisons_within = |span| {
            let recent = self.remotes.values().filter(move |remote| remote.replied_within(span, now));
            recent.filter(may_be_in_use).filter_map(|remote| Some(&remote.plan.as_ref()?.1))
        };
        // If only one replica can be in use and one is answering, the silent ones have been replaced by it.
        let silent_ones_are_gone =
            !self.peer().any_replica_may_be_in_use() && comparisons_within(SILENCE).next().is_some();
        let comparisons = comparisons_within(if silent_ones_are_gone { SILENCE } else { PLAN_LIFETIME });
        let inherited = self.inherited.iter().filter(|&&(_, until)| now < until).map(|(aliases, _)| aliases);
        let lists = comparisons.map(|comparison| &comparison.unsafe_aliases).chain(inherited);
        Ipv4Net::aggregate(&lists.flatten().copied().collect())
    }

    pub fn report(&self, now: Instant) -> PeerReport {
        let answering = self.remotes.iter().filter(|(_, remote)| remote.replied_within(SILENCE, now));
        let agents = answering.filter_map(|(&(address, _), remote)| {
            let (theirs, comparison) = remote.plan.as_ref()?;
            Some(PeerEnd {
                address,
                state: if comparison.mismatch { PeerState::Mismatch } else { PeerState::Agree },
                plan_id: theirs.id.to_string(),
                translate: theirs.translates,
                unready: remote.last_reply.as_ref()?.unready.clone(),
                conflicts: comparison.conflicts.iter().map(conflict_report).collect(),
            })
        });
        PeerReport::new(agents.collect(), self.refused(now))
    }

    fn peer(&self) -> &Peer {
        &self.intent.peers[&self.peer]
    }

    /// The replica on the active path, once its present plan has been compared.
    fn compared_replica_in_use(&self) -> Option<u64> {
        let active = self.remotes.values().filter(|remote| remote.path == self.active_path);
        let compared = active.filter(|remote| remote.plan.is_some() && remote.fetch.is_none());
        compared.filter_map(|remote| remote.last_reply.as_ref()).max_by_key(|reply| reply.at).map(|reply| reply.replica)
    }

    /// An earlier agent's refusals end once this agent has compared every plan that they may have been about.
    fn drop_inherited_if_superseded(&mut self) {
        let in_use = || self.remotes.values().filter(|remote| remote.path == self.active_path);
        let any_compared = in_use().any(|remote| remote.plan.is_some());
        let all_compared = in_use().all(|remote| remote.plan.is_some());
        if any_compared && (all_compared || !self.peer().any_replica_may_be_in_use()) {
            self.inherited = None;
        }
    }
}

impl Remote {
    fn new(now: Instant) -> Self {
        Remote {
            path: None,
            next_probe: None,
            urgent_tries_left: 0,
            nonces: VecDeque::new(),
            last_reply: None,
            plan: None,
            fetch: None,
            next_fetch: now,
        }
    }

    fn probe_urgently(&mut self, now: Instant) {
        self.next_probe = Some(now);
        self.urgent_tries_left = URGENT_TRIES;
    }

    fn replied_within(&self, span: Duration, now: Instant) -> bool {
        self.last_reply.as_ref().is_some_and(|reply| now < reply.at + span)
    }

    /// Whether a recent probe had this nonce. If so, neither it nor any older probe can be answered again.
    fn accept_nonce(&mut self, nonce: u64, now: Instant) -> bool {
        let answered = self.nonces.iter().position(|&(sent, at)| sent == nonce && now < at + SILENCE);
        let Some(answered) = answered else { return false };
        self.nonces.drain(..=answered);
        if self.nonces.is_empty() && self.urgent_tries_left > 0 {
            self.urgent_tries_left = 0;
            self.next_probe = Some(now + INTERVAL);
        }
        true
    }

    /// Adds a page, asks for the next, and returns the mappings once they are all there.
    fn continue_fetch(&mut self, id: PlanId, page: Option<Page>, now: Instant) -> Option<Arc<[Pair]>> {
        let Some((_, pairs)) = &mut self.fetch else {
            self.fetch = Some((id, Vec::new()));
            self.probe_urgently(now);
            return None;
        };
        let page = page.filter(|page| page.offset as usize == pairs.len())?;
        let with_the_last_known = pairs.last().into_iter().chain(&page.pairs);
        if !with_the_last_known.is_sorted_by(|a, b| a.alias.broadcast() < b.alias.network()) {
            return None;
        }
        pairs.extend(page.pairs);
        if pairs.len() < page.total as usize {
            self.probe_urgently(now);
            return None;
        }
        self.fetch.take().map(|(_, pairs)| pairs.into())
    }

    fn compare_plans(&mut self, address: IpAddr, site: &Site, ours: &PlanSummary, theirs: PlanSummary) {
        let comparison = compare(site, ours, &theirs);
        if self.plan.as_ref().is_none_or(|(_, former)| *former != comparison) {
            log_comparison(&format!("the {} end at {address}", site.name), ours, &theirs, &comparison);
        }
        self.fetch = None;
        self.plan = Some((theirs, comparison));
    }
}

fn log_comparison(who: &str, ours: &PlanSummary, theirs: &PlanSummary, comparison: &Comparison) {
    const REMEDY: &str = "give both ends the same ranges in the same order, or pin the aliases";
    let Comparison { only_ours, only_theirs, conflict_count, .. } = *comparison;
    if ours.translates != theirs.translates {
        let which = if ours.translates { "this end" } else { "that end" };
        warn!("mismatch with {who}: only {which} translates; {REMEDY}");
    } else if comparison.mismatch {
        warn!("mismatch with {who} in {conflict_count} mappings; {REMEDY}");
        comparison.conflicts.iter().for_each(|conflict| warn!("conflict: {}", conflict_report(conflict)));
    } else if only_ours == 0 && only_theirs == 0 {
        info!("{who} agrees");
    } else {
        info!("{who} agrees, but lacks {only_ours} of this end's mappings, and has {only_theirs} others");
    }
}
