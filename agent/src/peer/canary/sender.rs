//! The caller's half of the canary: the watch, its attempts, and what they say of the peer.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use ipnet::Ipv4Net;
use nat_core::SiteId;
use nix::errno::Errno;

use super::attempt::{Attempt, Canary, Outcome};
use super::watch::{Loss, Watch};
use crate::intent::{CanaryTarget, Host, Intent};
use crate::peer::prober::AgentNews;
use crate::peer::reachability::Evidence;
use crate::peer::wire::CanaryNews;
use crate::text::few;

pub struct CanarySender {
    peer: SiteId,
    watch: Watch,
    attempts: Vec<(CanaryTarget, Attempt)>,
    hop_limit: u8,
}

impl CanarySender {
    pub fn new(peer: SiteId, now: Instant) -> Self {
        CanarySender { peer, watch: Watch::new(now), attempts: Vec::new(), hop_limit: 1 }
    }

    pub fn observe(&mut self, host: &Host<'_>) {
        let (site, peer) = (host.intent.site(self.peer), &host.intent.peers[&self.peer]);
        self.watch.set_targets(if peer.probing.canary { host.canary_targets(site, peer) } else { Vec::new() });
    }

    pub fn set_hop_limit(&mut self, hop_limit: u8) {
        self.hop_limit = hop_limit;
    }

    /// `None` while no canaries are sent.
    pub fn hop_limit(&self) -> Option<u8> {
        self.watch.is_active().then_some(self.hop_limit)
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.attempts.iter().map(|(_, attempt)| attempt.as_fd())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.attempts.iter().map(|(_, attempt)| attempt.deadline()).chain(self.watch.deadline()).min()
    }

    /// Takes in the outcomes.
    pub fn receive(&mut self, intent: &Intent, now: Instant) {
        let may_lack_an_agent = intent.peers[&self.peer].any_replica_may_be_in_use();
        self.attempts.retain_mut(|(target, attempt)| {
            let Some(outcome) = attempt.poll(now) else { return true };
            self.watch.finish(target, outcome, may_lack_an_agent, now);
            false
        });
    }

    /// Sends the canaries that are due. None goes to an alias that is `refused`, and none at all unless this end
    /// `is_ready`: without its rules, a canary would reach this site's own host.
    pub fn send(
        &mut self,
        intent: &Intent,
        news: Option<&AgentNews<'_>>,
        refused: &[Ipv4Net],
        is_ready: bool,
        now: Instant,
    ) {
        let peer = &intent.peers[&self.peer];
        let is_refused =
            |address| matches!(address, IpAddr::V4(alias) if refused.iter().any(|net| net.contains(&alias)));
        for (target, is_full_sized) in self.watch.poll(news, |target| is_ready && !is_refused(target.in_tunnel), now) {
            let canary = Canary {
                destination: SocketAddr::new(target.real, peer.probing.port),
                senders: intent.proxy_senders(),
                hop_limit: self.hop_limit,
                is_full_sized,
            };
            let outcome = match Attempt::new(canary, now).map(|attempt| (attempt.start(), attempt)) {
                Ok((None, attempt)) => {
                    self.attempts.push((target, attempt));
                    continue;
                }
                Ok((Some(outcome), _)) => outcome,
                Err(error) => Outcome::Failed(Errno::from_raw(error.raw_os_error().unwrap_or(0))),
            };
            self.watch.finish(&target, outcome, peer.any_replica_may_be_in_use(), now);
        }
    }

    pub fn news(&self) -> CanaryNews {
        self.watch.news()
    }

    /// What the canaries and the agents' `news` say of the peer.
    pub fn evidence(&self, news: Option<&AgentNews<'_>>) -> Evidence {
        if let Some(first) = self.watch.losses().min_by_key(|loss| loss.since) {
            let silence = if news.is_none() { "; its agent does not answer probes either" } else { "" };
            return Evidence::Broken { cause: format!("{}{silence}", self.describe(&first)), since: first.since };
        }
        let working = few(self.watch.working().map(|target| target.routed));
        match news {
            Some(AgentNews { unready: Some(reason), .. }) => {
                Evidence::Doubtful(format!("its agent is unready, and says: {reason}"))
            }
            Some(_) if working.is_empty() => Evidence::Working("its agent answers probes".into()),
            Some(_) => Evidence::Working(format!("canaries to {working} are answered")),
            None if self.watch.is_active() => Evidence::Working("its agent is silent, but no canary is lost".into()),
            None if self.watch.knows_an_agent() => Evidence::Doubtful("its agent has stopped answering probes".into()),
            None => Evidence::None,
        }
    }

    /// Names all targets that are lost as the `first` is, and counts the others.
    fn describe(&self, first: &Loss<'_>) -> String {
        let (alike, others): (Vec<_>, Vec<_>) = self.watch.losses().partition(|loss| loss.outcome == first.outcome);
        let name = |loss: &Loss<'_>| format!("{} ({})", loss.target.routed, loss.target.class);
        let mut text = format!("the canary to {} {}", few(alike.iter().map(name)), first.outcome.describe());
        if alike.iter().all(|loss| !loss.has_worked) {
            text += ", and has never got through";
        }
        if !others.is_empty() {
            text += &format!("; that to {} is lost too", few(others.iter().map(name)));
        }
        text
    }
}
