//! Watches all sites: whom to probe when, how each fares, and which aliases to refuse.
//!
//! A message or a round touches one site only, so a hub's idle work grows with the number of sites and no faster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use nat_core::{Site, SiteId, SiteName, SitePlan};
use tracing::{info, warn};

use super::agreement::{Comparison, networks_of, parts_in};
use super::partner::Partner;
use super::rounds::{BATCH, Rounds};
use crate::intent::{AliasPair, OnMismatch, Probing};
use crate::peer::reachability::ReachabilityTracker;
use crate::peer::session::{SiteHealth, SitesHealth};
use crate::peer::timing::PLAN_LIFETIME;
use crate::peer::wire::mutual::{Probe, Reply};
use crate::status::ReachabilityState;
use crate::text::few;

/// This site's own aliases are refused for this long after they change. Each partner probes twice in that time, and so
/// learns of the change before it can dial them with their old meaning.
const HOLD: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub(super) struct Monitor {
    /// One for each row of `health`, or `None` if that site is not probed.
    watches: Vec<Option<Watch>>,
    health: SitesHealth,
    rounds: Rounds,
    /// The row of each address that is probed.
    by_target: BTreeMap<Ipv4Addr, usize>,
    /// The partners' agents, each with the rows whose rounds follow its probes.
    callers: BTreeMap<Ipv4Addr, Vec<usize>>,
    /// By row. Only sites that have any are listed.
    refusals: BTreeMap<usize, Vec<Ipv4Net>>,
    refuses: bool,
    own_networks: Vec<AliasPair>,
    hold: Option<Timed>,
}

struct Watch {
    partner: Partner,
    reachability: ReachabilityTracker,
    /// The comparison that the log has told of. `None` until the site is heard.
    logged: Option<Comparison>,
    /// What an earlier agent refused. It counts until the site is heard.
    inherited: Option<Timed>,
}

/// Aliases that are refused for a limited time.
struct Timed {
    aliases: Vec<Ipv4Net>,
    until: Instant,
}

impl Monitor {
    /// `refused` is what an earlier agent refused.
    pub fn new(plan: &SitePlan, local: SiteId, probing: &Probing, refused: &[Ipv4Net], now: Instant) -> Self {
        let mut monitor = Monitor::default();
        monitor.reconfigure(plan, local, probing, now);
        let refused = Ipv4Net::aggregate(&refused.into());
        monitor.hold(&refused, now);
        for row in 0..monitor.watches.len() {
            let Some(watch) = &mut monitor.watches[row] else { continue };
            let aliases = parts_in(watch.partner.networks(), &refused);
            watch.inherited = Some(Timed { aliases, until: now + PLAN_LIFETIME });
            monitor.update(row, now);
        }
        monitor
    }

    /// What is known of a site stays with its name. Every site is probed anew.
    pub fn reconfigure(&mut self, plan: &SitePlan, local: SiteId, probing: &Probing, now: Instant) {
        let former = std::mem::take(self);
        let names = former.health.iter().map(|health| &health.name);
        let mut known: BTreeMap<&SiteName, Option<Watch>> = names.zip(former.watches).collect();
        self.hold = former.hold;
        self.refuses = probing.on_mismatch == OnMismatch::Drop;
        self.own_networks = networks_of(plan.site(local));

        let partners = plan.partners(local);
        let listed: BTreeSet<_> = match plan.hub() == Some(local) {
            true => (0..plan.sites().len()).map(SiteId).filter(|&id| id != local).collect(),
            false => partners.clone(),
        };
        for (row, &id) in listed.iter().enumerate() {
            let site = plan.site(id);
            let excuse = why_not_probed(plan.site(local), site, partners.contains(&id), probing);
            let watch = excuse.is_none().then(|| Watch::carry_on(known.remove(&site.name).flatten(), site, now));
            self.by_target.extend(site.probe_addresses().map(|address| (address, row)));
            self.watches.push(watch);
            let (state, detail) = (ReachabilityState::NeverHeard, excuse.unwrap_or_default().into());
            let health = SiteHealth { name: site.name.clone(), state, since: None, detail, mismatch: false };
            Arc::make_mut(&mut self.health).push(Arc::new(health));
            self.update(row, now);
        }
        self.rounds = Rounds::restart(self.watches.iter().map(Option::is_some), now);
        for (row, id) in listed.iter().enumerate().filter(|(_, id)| partners.contains(id)) {
            let agent = plan.site(*id).agent_address();
            self.callers.extend(agent.map(|agent| (agent, followers(plan, local, &listed, row, *id))));
        }
    }

    /// Refuses those of `aliases` that are this site's own, until its partners know of their new meaning.
    pub fn hold(&mut self, aliases: &[Ipv4Net], now: Instant) {
        let mut aliases = parts_in(&self.own_networks, &Ipv4Net::aggregate(&aliases.into()));
        if !aliases.is_empty() {
            aliases.extend(self.hold.take().into_iter().flat_map(|hold| hold.aliases));
            self.hold = Some(Timed { aliases: Ipv4Net::aggregate(&aliases), until: now + HOLD });
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.rounds.deadline().into_iter().chain(self.hold.as_ref().map(|hold| hold.until)).min()
    }

    pub fn expire_hold(&mut self, now: Instant) {
        self.hold.take_if(|hold| now >= hold.until);
    }

    /// The probes that are due, for one batch of sites at most.
    pub fn due_probes(&mut self, now: Instant) -> Vec<(Ipv4Addr, Probe)> {
        let mut probes = Vec::new();
        for _ in 0..BATCH {
            let Some(row) = self.rounds.poll(now) else { break };
            probes.extend(self.watches[row].iter_mut().flat_map(|watch| watch.partner.start_round(now)));
            self.update(row, now);
        }
        probes
    }

    pub fn receive(&mut self, from: Ipv4Addr, reply: &Reply, now: Instant) {
        let Some(&row) = self.by_target.get(&from) else { return };
        if self.watches[row].as_mut().is_some_and(|watch| watch.partner.receive(from, reply, now)) {
            self.update(row, now);
        }
    }

    /// Takes note of a probe, and returns whether it is from a partner's agent and so is to be answered.
    pub fn admit_probe(&mut self, from: Ipv4Addr, now: Instant) -> bool {
        let Some(followers) = self.callers.get(&from) else { return false };
        followers.iter().for_each(|&row| self.rounds.align(row, now));
        true
    }

    pub fn refused(&self) -> Vec<Ipv4Net> {
        self.refusals.values().chain(self.hold.as_ref().map(|hold| &hold.aliases)).flatten().copied().collect()
    }

    pub fn health(&self) -> SitesHealth {
        self.health.clone()
    }

    /// Brings one site's refusals and its row up to date.
    fn update(&mut self, row: usize, now: Instant) {
        let Some(watch) = &mut self.watches[row] else { return };
        let name = &self.health[row].name;
        watch.inherited.take_if(|inherited| watch.partner.is_heard() || now >= inherited.until);
        watch.log_comparison(name);
        watch.reachability.update(watch.partner.evidence(now), now);
        match watch.unsafe_aliases() {
            aliases if self.refuses && !aliases.is_empty() => self.refusals.insert(row, aliases),
            _ => self.refusals.remove(&row),
        };
        let health = watch.health(name);
        if health != *self.health[row] {
            Arc::make_mut(&mut self.health)[row] = Arc::new(health);
        }
    }
}

impl Watch {
    fn carry_on(known: Option<Watch>, site: &Site, now: Instant) -> Self {
        let Some(mut watch) = known else {
            let reachability = ReachabilityTracker::of_site(&site.name, now);
            return Watch { partner: Partner::new(site), reachability, logged: None, inherited: None };
        };
        watch.partner.reconfigure(site);
        if let Some(Timed { aliases, .. }) = &mut watch.inherited {
            *aliases = parts_in(watch.partner.networks(), aliases);
        }
        watch
    }

    fn unsafe_aliases(&self) -> Vec<Ipv4Net> {
        let Comparison { conflicting, lacking, .. } = self.partner.comparison();
        let inherited = self.inherited.iter().flat_map(|inherited| &inherited.aliases);
        conflicting.iter().chain(lacking).chain(inherited).copied().collect()
    }

    fn health(&self, name: &SiteName) -> SiteHealth {
        let Comparison { mismatch, lacking, .. } = self.partner.comparison();
        let report = self.reachability.report();
        let mut detail = report.detail;
        detail.extend(mismatch.iter().map(|mismatch| format!("; mismatch: {mismatch}")));
        detail.extend((!lacking.is_empty()).then(|| format!("; its settings lack {}", few(lacking))));
        SiteHealth {
            name: name.clone(),
            state: report.state,
            since: report.since,
            detail,
            mismatch: mismatch.is_some(),
        }
    }

    fn log_comparison(&mut self, name: &SiteName) {
        const REMEDY: &str = "give both gateways the same file";
        let comparison = self.partner.comparison();
        if !self.partner.is_heard() || self.logged.as_ref() == Some(comparison) {
            return;
        }
        match comparison {
            Comparison { mismatch: Some(mismatch), .. } => warn!("mismatch with the site {name}: {mismatch}; {REMEDY}"),
            Comparison { lacking, .. } if !lacking.is_empty() => {
                info!("the site {name} agrees, but its settings lack {}; {REMEDY}", few(lacking))
            }
            _ if self.partner.has_claims() => info!("the site {name} agrees"),
            _ => info!("what the site {name} last said of its networks no longer counts"),
        }
        self.logged = Some(comparison.clone());
    }
}

fn why_not_probed(own: &Site, site: &Site, is_partner: bool, probing: &Probing) -> Option<&'static str> {
    if !site.has_agent {
        Some("it has no agent, so it is not probed")
    } else if !probing.canary {
        Some("canary is off, so it is not probed")
    } else if !is_partner {
        Some("no rule of allow joins it with this site, so it is not probed")
    } else if own.agent_address().is_none() || site.agent_address().is_none() {
        Some("it is not probed, since that takes an IPv4 network at both sites")
    } else {
        None
    }
}

/// The rows whose rounds follow the probes of the site `id`, which has the row `row`.
///
/// A tunnel has its quiet second only if all probes in it fall close together. So of two sites one sets the pace: the
/// hub, or else the one with the lesser name. The hub also sets it for the other probes that share a site's tunnel.
fn followers(plan: &SitePlan, local: SiteId, listed: &BTreeSet<SiteId>, row: usize, id: SiteId) -> Vec<usize> {
    if plan.hub() == Some(id) {
        let led_from_here = listed.iter().enumerate().filter(|&(_, &other)| other > local && other != id);
        led_from_here.map(|(row, _)| row).take(BATCH - 1).chain([row]).collect()
    } else if plan.hub() != Some(local) && id < local {
        vec![row]
    } else {
        Vec::new()
    }
}
