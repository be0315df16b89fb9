//! The callee's half of the probes: it answers them, and learns from them the route back to each caller.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nat_core::SiteId;
use tracing::{info, warn};
use twinat_netlink::route::{LinkIndex, NextHop};

use super::compare::{PlanSummary, conflict_report};
use super::timing::SILENCE;
use super::wire::{PAGE, Page, Probe, Reply};
use crate::intent::{Intent, Reach};
use crate::status::{PeerEnd, PeerReport, PeerState};

/// The most addresses that get a route.
pub(super) const MAX_LEARNED: usize = 1024;
/// The most agents that are reported. More are answered all the same.
const MAX_REPORTED: usize = 256;

pub struct Responder {
    intent: Arc<Intent>,
    peer: SiteId,
    ours: PlanSummary,
    replica: u64,
    /// The peer's agents, with the time of each one's last probe.
    agents: BTreeMap<IpAddr, (PeerEnd, Instant)>,
    learned: BTreeMap<IpAddr, LearnedRoute>,
}

struct LearnedRoute {
    hop: NextHop,
    at: Instant,
    /// Those of the probe that announced it.
    instance: u64,
    sequence: u64,
}

impl Responder {
    /// `replica` tells this end from the site's others.
    pub fn new(intent: Arc<Intent>, peer: SiteId, replica: u64) -> Self {
        let ours = PlanSummary::new(&intent, peer);
        Responder { intent, peer, ours, replica, agents: BTreeMap::new(), learned: BTreeMap::new() }
    }

    pub fn reconfigure(&mut self, intent: Arc<Intent>) {
        self.ours = PlanSummary::new(&intent, self.peer);
        self.learned.retain(|&address, _| may_learn(&intent, self.peer, address));
        self.intent = intent;
    }

    /// Takes over a route that an earlier agent learned.
    pub fn adopt(&mut self, address: IpAddr, hop: NextHop, now: Instant) {
        self.learn(address, LearnedRoute { hop, at: now, instance: 0, sequence: 0 });
    }

    /// The caller has checked that `link` is a tunnel. `fault` is why this end is unready. The reply
    /// offers no canary, which is for the session to do.
    pub fn answer(&mut self, from: IpAddr, link: LinkIndex, probe: Probe, fault: Option<&str>, now: Instant) -> Reply {
        if probe.active {
            let hop = NextHop { link, gateway: Some(from) };
            for &address in &probe.addresses {
                self.learn(address, LearnedRoute { hop, at: now, instance: probe.instance, sequence: probe.sequence });
            }
        }
        let pairs = &self.ours.pairs;
        let page = probe.page.and_then(|offset| {
            let rest = pairs.get(offset as usize..)?;
            Some(Page { total: pairs.len() as u32, offset, pairs: rest[..rest.len().min(PAGE)].into() })
        });
        let reply = Reply {
            nonce: probe.nonce,
            plan: self.ours.id,
            translates: self.ours.translates,
            replica: self.replica,
            unready: fault.map(String::from),
            page,
            answers_canaries: false,
        };
        self.record_agent(from, probe, now);
        reply
    }

    /// Whether the probe's sender has compared its plan with this end's present one.
    pub(super) fn was_compared_by(&self, probe: &Probe) -> bool {
        probe.plan == self.ours.id || probe.agreement.as_ref().is_some_and(|agreement| agreement.about == self.ours.id)
    }

    /// When something next expires.
    pub fn deadline(&self) -> Option<Instant> {
        let routes = self.learned.values().map(|learned| learned.at + self.route_timeout());
        self.agents.values().map(|&(_, at)| at + SILENCE).chain(routes).min()
    }

    pub fn expire(&mut self, now: Instant) {
        let timeout = self.route_timeout();
        self.agents.retain(|_, (_, at)| now < *at + SILENCE);
        self.learned.retain(|_, learned| now < learned.at + timeout);
    }

    pub fn learned(&self) -> BTreeMap<IpAddr, NextHop> {
        self.learned.iter().map(|(&address, learned)| (address, learned.hop)).collect()
    }

    pub fn report(&self) -> PeerReport {
        PeerReport::new(self.agents.values().map(|(agent, _)| agent.clone()).collect(), Vec::new())
    }

    fn route_timeout(&self) -> Duration {
        match self.intent.peers[&self.peer].reach {
            Reach::HostRoutes { timeout } => timeout,
            Reach::Tunnel | Reach::Paths(_) => Duration::ZERO,
        }
    }

    fn learn(&mut self, address: IpAddr, new: LearnedRoute) {
        let admitted = match self.learned.get(&address) {
            // A VPN server that was frozen delivers old probes when it resumes. They must not move the route back.
            Some(old) => old.instance != new.instance || old.sequence < new.sequence,
            None => self.learned.len() < MAX_LEARNED && may_learn(&self.intent, self.peer, address),
        };
        if admitted {
            self.learned.insert(address, new);
        }
    }

    /// The caller compares the plans, and its probe says what came of that.
    fn record_agent(&mut self, address: IpAddr, probe: Probe, now: Instant) {
        let former = self.agents.get(&address).map(|(agent, _)| agent);
        if former.is_none() && self.agents.len() == MAX_REPORTED {
            return;
        }
        let agreement = probe.agreement.filter(|agreement| agreement.about == self.ours.id);
        let (state, conflicts) = if probe.plan == self.ours.id {
            (PeerState::Agree, Vec::new())
        } else {
            match (agreement, former) {
                (Some(agreement), _) if agreement.mismatch => {
                    (PeerState::Mismatch, agreement.conflicts.iter().map(conflict_report).collect())
                }
                (Some(_), _) => (PeerState::Agree, Vec::new()),
                // The caller is still fetching this end's mappings.
                (None, Some(former)) => (former.state, former.conflicts.clone()),
                (None, None) => return,
            }
        };
        let plan_id = probe.plan.to_string();
        let agent = PeerEnd { address, state, plan_id, translate: probe.translates, unready: None, conflicts };
        if former.is_none_or(|former| former.state != state) {
            self.log_state(&agent);
        }
        self.agents.insert(address, (agent, now));
    }

    fn log_state(&self, agent: &PeerEnd) {
        let who = format!("the {} end at {}", self.intent.site(self.peer).name, agent.address);
        if agent.state != PeerState::Mismatch {
            info!("{who} agrees");
        } else if agent.translate != self.ours.translates {
            warn!("mismatch with {who}: only one end translates");
        } else {
            warn!("mismatch with {who}");
            agent.conflicts.iter().for_each(|conflict| warn!("conflict: {conflict}"));
        }
    }
}

/// A peer gets routes only for its own addresses, as they appear in the tunnel.
fn may_learn(intent: &Intent, peer: SiteId, address: IpAddr) -> bool {
    intent.learns_routes(&intent.peers[&peer])
        && intent.ranges_in_tunnel(intent.site(peer)).any(|range| range.contains(&address))
}
