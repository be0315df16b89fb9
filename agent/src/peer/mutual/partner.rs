//! The probes to one site, and what its replies show. Its agent is not trusted.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use nat_core::{Site, SiteName};

use super::agreement::{Comparison, compare, networks_of};
use crate::intent::AliasPair;
use crate::peer::reachability::Evidence;
use crate::peer::timing::{PLAN_LIFETIME, SILENCE};
use crate::peer::wire::mutual::{Probe, Reply};
use crate::peer::wire::nonce;
use crate::text::{escape, few};

/// One round in this many has a full-sized probe too. While that has no answer, every round has.
const FULL_SIZED_EVERY: u32 = 4;
/// The MTU is broken after this many rounds in a row in which only the small probes were answered.
const FULL_SIZED_MISSES: u32 = 4;

pub(super) struct Partner {
    name: SiteName,
    /// Its networks, by this gateway's settings.
    networks: Vec<AliasPair>,
    targets: Vec<Target>,
    /// The probes that have no reply yet, the oldest first.
    pending: VecDeque<Pending>,
    full_sized: FullSized,
    heard_at: Option<Instant>,
    /// When the latest probe was sent whose reply was believed. The reply to an earlier one may be out of date.
    asked_at: Option<Instant>,
    /// Its agent's own words, escaped.
    unready: Option<String>,
    /// Its networks, by its own word. `None` while that is unknown or too old.
    claims: Option<Vec<AliasPair>>,
    comparison: Comparison,
}

/// An address that is probed.
struct Target {
    address: Ipv4Addr,
    answered_at: Option<Instant>,
    /// The site that last answered there, if it was another one.
    stranger: Option<SiteName>,
}

struct Pending {
    probe: Probe,
    address: Ipv4Addr,
    sent_at: Instant,
}

/// The test of the path's MTU.
#[derive(Default)]
struct FullSized {
    rounds_to_skip: u32,
    /// When the first one was sent of those that have no answer.
    unanswered_since: Option<Instant>,
    /// A small probe was answered since the last round began.
    small_was_answered: bool,
    misses: u32,
}

impl Partner {
    pub fn new(site: &Site) -> Self {
        let mut partner = Partner {
            name: site.name.clone(),
            networks: Vec::new(),
            targets: Vec::new(),
            pending: VecDeque::new(),
            full_sized: FullSized::default(),
            heard_at: None,
            asked_at: None,
            unready: None,
            claims: None,
            comparison: Comparison::default(),
        };
        partner.reconfigure(site);
        partner
    }

    /// Compares with its last reply at once, so that a conflict is refused by the very transaction that makes it.
    pub fn reconfigure(&mut self, site: &Site) {
        self.networks = networks_of(site);
        let mut former = std::mem::take(&mut self.targets);
        for address in site.probe_addresses() {
            let known = former.iter().position(|target| target.address == address).map(|at| former.swap_remove(at));
            self.targets.push(known.unwrap_or(Target { address, answered_at: None, stranger: None }));
        }
        self.compare();
    }

    /// The probes of one round: one for each address, and now and then a full-sized one.
    pub fn start_round(&mut self, now: Instant) -> Vec<(Ipv4Addr, Probe)> {
        self.forget_old_replies(now);
        self.pending.retain(|pending| now < pending.sent_at + SILENCE);
        // The size is tested at an address that works.
        let working = self.targets.iter().find(|target| is_within(target.answered_at, SILENCE, now));
        let Some(best) = working.or(self.targets.first()).map(|target| target.address) else { return Vec::new() };

        let small = self.targets.iter().map(|target| (target.address, false));
        let probes = small.chain(self.full_sized.is_due(now).then_some((best, true)));
        let probes: Vec<_> =
            probes.map(|(address, is_full_sized)| (address, Probe { nonce: nonce(), is_full_sized })).collect();
        self.pending.extend(probes.iter().map(|&(address, probe)| Pending { probe, address, sent_at: now }));
        probes
    }

    /// A reply counts once, and only from where its probe went. Returns whether this one does.
    pub fn receive(&mut self, from: Ipv4Addr, reply: &Reply, now: Instant) -> bool {
        let is_its_probe = |pending: &Pending| {
            pending.probe.nonce == reply.nonce && pending.address == from && now < pending.sent_at + SILENCE
        };
        let answered = self.pending.iter().position(is_its_probe).and_then(|at| self.pending.remove(at));
        let Some(Pending { probe, sent_at, .. }) = answered else { return false };
        let Some(target) = self.targets.iter_mut().find(|target| target.address == from) else { return false };
        target.answered_at = Some(now);
        self.heard_at = Some(now);
        self.full_sized.note_answer(probe.is_full_sized);
        if self.asked_at > Some(sent_at) {
            return true;
        }
        self.asked_at = Some(sent_at);

        let stranger = (reply.site != self.name).then(|| reply.site.clone());
        let mut is_news = target.stranger != stranger;
        target.stranger = stranger;
        if target.stranger.is_none() {
            self.unready = reply.unready.as_deref().map(|reason| escape(reason).into_owned());
            let claims = reply.networks.iter().map(|pair| AliasPair::new(pair.alias, pair.real));
            let former = self.claims.replace(claims.collect());
            is_news |= former != self.claims;
        }
        if is_news {
            self.compare();
        }
        true
    }

    pub fn networks(&self) -> &[AliasPair] {
        &self.networks
    }

    pub fn comparison(&self) -> &Comparison {
        &self.comparison
    }

    pub fn is_heard(&self) -> bool {
        self.heard_at.is_some()
    }

    /// Whether what it said of its networks still counts.
    pub fn has_claims(&self) -> bool {
        self.claims.is_some()
    }

    pub fn unready(&self) -> Option<&str> {
        self.unready.as_deref()
    }

    pub fn awaits_full_sized(&self) -> bool {
        self.full_sized.unanswered_since.is_some()
    }

    /// The addresses that are silent, apart from those which the site says it does not have.
    pub fn unanswered(&self, now: Instant) -> Vec<Ipv4Addr> {
        let silent = self.targets.iter().filter(|target| !is_within(target.answered_at, SILENCE, now));
        let is_lacking = |address: &Ipv4Addr| self.comparison.lacking.iter().any(|net| net.contains(address));
        silent.map(|target| target.address).filter(|address| !is_lacking(address)).collect()
    }

    pub fn evidence(&self, now: Instant) -> Evidence {
        if !self.is_heard() {
            return Evidence::None;
        }
        if !is_within(self.heard_at, SILENCE, now) {
            let addresses = few(self.targets.iter().map(|target| target.address));
            return Evidence::Doubtful(format!("its agent no longer answers the probes to {addresses}"));
        }
        let unanswered = self.unanswered(now);
        if let Some(reason) = &self.unready {
            Evidence::Doubtful(format!("its agent is unready, and says: {reason}"))
        } else if !unanswered.is_empty() {
            let remedy = "check the VPN's routes to those networks";
            Evidence::Doubtful(format!("its agent answers, but not the probes to {}; {remedy}", few(unanswered)))
        } else if let Some(since) = self.full_sized.broken_since() {
            let cause = "small packets get through, but full-sized ones do not; lower the tunnel's MTU, or set mss";
            Evidence::Broken { cause: cause.into(), since }
        } else {
            Evidence::Working("its agent answers".into())
        }
    }

    /// An agent that is silent may only be restarting, with its rules still in force. So its word counts for a while.
    fn forget_old_replies(&mut self, now: Instant) {
        let mut has_forgotten = false;
        for target in self.targets.iter_mut().filter(|target| !is_within(target.answered_at, PLAN_LIFETIME, now)) {
            has_forgotten |= target.stranger.take().is_some();
        }
        if self.asked_at.take_if(|&mut asked_at| now >= asked_at + PLAN_LIFETIME).is_some() {
            self.claims = None;
            has_forgotten = true;
        }
        if has_forgotten {
            self.compare();
        }
    }

    fn compare(&mut self) {
        let stranger = self.targets.iter().find_map(|target| Some((target.address, target.stranger.as_ref()?)));
        self.comparison = match stranger {
            Some((address, name)) => Comparison {
                mismatch: Some(format!("the agent that answers at {address} is that of the site {name}")),
                conflicting: self.networks.iter().map(|pair| pair.alias).collect(),
                lacking: Vec::new(),
            },
            None => self.claims.as_ref().map(|theirs| compare(&self.networks, theirs)).unwrap_or_default(),
        };
    }
}

impl FullSized {
    /// It is called once in each round.
    fn is_due(&mut self, now: Instant) -> bool {
        let small_was_answered = std::mem::take(&mut self.small_was_answered);
        if self.unanswered_since.is_some() {
            // A round in which nothing was answered says nothing about sizes.
            self.misses = self.misses.saturating_add(small_was_answered.into());
        } else if self.rounds_to_skip > 0 {
            self.rounds_to_skip -= 1;
            return false;
        }
        if self.misses == 0 {
            self.unanswered_since = Some(now);
        }
        true
    }

    fn note_answer(&mut self, is_full_sized: bool) {
        match is_full_sized {
            true => *self = FullSized { rounds_to_skip: FULL_SIZED_EVERY - 1, ..FullSized::default() },
            false => self.small_was_answered = true,
        }
    }

    fn broken_since(&self) -> Option<Instant> {
        self.unanswered_since.filter(|_| self.misses >= FULL_SIZED_MISSES)
    }
}

fn is_within(time: Option<Instant>, span: Duration, now: Instant) -> bool {
    time.is_some_and(|time| now < time + span)
}
