//! The shoot end's half: it answers probes, and learns from them the way back to each seed end.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use nat_core::Class;
use tracing::{info, warn};

use super::SILENCE;
use super::compare::Outline;
use super::wire::{PAGE, Page, Probe, Reply};
use crate::config::Settings;
use crate::network::{LinkIndex, Way};
use crate::status::{PeerEnd, PeerReport, PeerState};

/// The most seed addresses that get a route.
pub const MAX_LEARNED: usize = 1024;
/// The most seed ends that are reported. More are answered all the same.
const MAX_SEEDS: usize = 256;

pub struct Responder {
    settings: Arc<Settings>,
    ours: Outline,
    end: u64,
    seeds: BTreeMap<IpAddr, (PeerEnd, Instant)>,
    learned: BTreeMap<IpAddr, Learned>,
}

struct Learned {
    way: Way,
    at: Instant,
    /// The instance and sequence number of the probe that taught it.
    probe: (u64, u64),
}

impl Responder {
    /// `end` tells this shoot end from the others.
    pub fn new(settings: Arc<Settings>, end: u64) -> Self {
        Responder {
            ours: Outline::new(&settings.plan),
            settings,
            end,
            seeds: BTreeMap::new(),
            learned: BTreeMap::new(),
        }
    }

    pub fn reconfigure(&mut self, settings: Arc<Settings>) {
        self.ours = Outline::new(&settings.plan);
        self.learned.retain(|&address, _| may_learn(&settings, address));
        self.settings = settings;
    }

    /// Takes over a route that an earlier agent learned.
    pub fn adopt(&mut self, address: IpAddr, way: Way, now: Instant) {
        self.learn(address, Learned { way, at: now, probe: (0, 0) });
    }

    /// The caller has checked that `link` is a tunnel.
    pub fn answer(&mut self, from: IpAddr, link: LinkIndex, probe: Probe, fault: Option<&str>, now: Instant) -> Reply {
        for &address in probe.addresses.iter().filter(|_| probe.active) {
            let way = Way { link, next_hop: Some(from) };
            self.learn(address, Learned { way, at: now, probe: (probe.instance, probe.sequence) });
        }
        let pairs = &self.ours.pairs;
        let page = probe.page.and_then(|offset| {
            let rest = pairs.get(offset as usize..)?;
            Some(Page { total: pairs.len() as u32, offset, pairs: rest[..rest.len().min(PAGE)].into() })
        });
        let (nonce, unready) = (probe.nonce, fault.map(String::from));
        self.note(from, probe, now);
        Reply { nonce, plan: self.ours.id, translates: self.ours.translates, end: self.end, unready, page }
    }

    /// When something next expires.
    pub fn deadline(&self) -> Option<Instant> {
        let routes = self.learned.values().map(|learned| learned.at + self.settings.learn_timeout);
        self.seeds.values().map(|&(_, at)| at + SILENCE).chain(routes).min()
    }

    pub fn expire(&mut self, now: Instant) {
        self.seeds.retain(|_, (_, at)| now < *at + SILENCE);
        self.learned.retain(|_, learned| now < learned.at + self.settings.learn_timeout);
    }

    pub fn learned(&self) -> BTreeMap<IpAddr, Way> {
        self.learned.iter().map(|(&address, learned)| (address, learned.way)).collect()
    }

    pub fn report(&self) -> PeerReport {
        PeerReport::new(self.seeds.values().map(|(seed, _)| seed.clone()).collect(), Vec::new())
    }

    fn learn(&mut self, address: IpAddr, new: Learned) {
        let admitted = match self.learned.get(&address) {
            // A server that was frozen delivers old probes when it thaws.
            Some(old) => old.probe.0 != new.probe.0 || old.probe.1 < new.probe.1,
            None => self.learned.len() < MAX_LEARNED && may_learn(&self.settings, address),
        };
        if admitted {
            self.learned.insert(address, new);
        }
    }

    fn note(&mut self, address: IpAddr, probe: Probe, now: Instant) {
        let former = self.seeds.get(&address).map(|(seed, _)| (seed.state, seed.conflicts.clone()));
        let (state, conflicts) = match (probe.verdict.filter(|verdict| verdict.about == self.ours.id), &former) {
            (_, None) if self.seeds.len() == MAX_SEEDS => return,
            _ if probe.plan == self.ours.id => (PeerState::Agree, Vec::new()),
            (Some(verdict), _) if verdict.mismatch => (PeerState::Mismatch, verdict.conflicts),
            (Some(_), _) => (PeerState::Agree, Vec::new()),
            // The seed end is still fetching the mappings.
            (None, Some(former)) => former.clone(),
            (None, None) => return,
        };
        match state {
            _ if former.is_some_and(|(former, _)| former == state) => {}
            PeerState::Mismatch if probe.translates != self.ours.translates => {
                warn!("mismatch with the seed end at {address}: only one end translates");
            }
            PeerState::Mismatch => {
                warn!("mismatch with the seed end at {address}");
                conflicts.iter().for_each(|conflict| warn!("conflict: {conflict}"));
            }
            _ => info!("the seed end at {address} agrees"),
        }
        let (plan_id, translate) = (probe.plan.to_string(), probe.translates);
        self.seeds.insert(address, (PeerEnd { address, state, plan_id, translate, unready: None, conflicts }, now));
    }
}

/// Only a seed pod's address, as it appears in the tunnel.
fn may_learn(settings: &Settings, address: IpAddr) -> bool {
    let plan = &settings.plan;
    settings.learns_routes()
        && match address {
            IpAddr::V4(alias) if plan.translates() => {
                plan.mappings().iter().any(|mapping| mapping.class == Class::SeedPods && mapping.alias.contains(&alias))
            }
            _ => plan.ranges().iter().any(|range| range.class == Class::SeedPods && range.cidr.contains(&address)),
        }
}
