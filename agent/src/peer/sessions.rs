//! The sessions with all peers, by site.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use ipnet::Ipv4Net;
use nat_core::SiteId;
use twinat_netlink::route::{LinkIndex, Network};

use super::error::Error;
use super::inbound::InboundSession;
use super::mutual::{MutualSession, OfflineMutualSession};
use super::outbound::{OfflineSession, OutboundSession};
use super::session::{OwnState, Session, SessionReport, SessionStart};
use super::wire::CanaryNews;
use crate::intent::{Access, Host, Intent, RouteChoice, RouteChoices};

type Opened = Result<Box<dyn Session>, Error>;

pub struct Sessions {
    open: Box<dyn Fn(SessionStart<'_>) -> Opened + Send>,
    by_peer: BTreeMap<SiteId, Box<dyn Session>>,
    /// Where each site may call the others, one session serves them all.
    mutual: Option<Box<dyn Session>>,
}

/// A session that talks to its peer.
pub fn open_online(start: SessionStart<'_>) -> Opened {
    Ok(match start.intent.access {
        Access::Mutual(_) => Box::new(MutualSession::open(start)?),
        Access::Outbound { .. } => Box::new(OutboundSession::open(start)?),
        Access::Inbound => Box::new(InboundSession::listening(start)?),
    })
}

/// A session that opens no socket, for an agent that exits after its first round.
pub fn open_offline(start: SessionStart<'_>) -> Opened {
    Ok(match start.intent.access {
        Access::Mutual(_) => Box::new(OfflineMutualSession),
        Access::Outbound { .. } => Box::new(OfflineSession::new(start)),
        Access::Inbound => Box::new(InboundSession::new(start)),
    })
}

impl Sessions {
    /// It has no sessions until it is configured.
    pub fn new(open: impl Fn(SessionStart<'_>) -> Opened + Send + 'static) -> Self {
        Sessions { open: Box::new(open), by_peer: BTreeMap::new(), mutual: None }
    }

    /// Makes the sessions those of the Intent's peers. A new one carries on from `network` and `refused`, which are what
    /// the kernel holds.
    pub fn configure(
        &mut self,
        intent: &Arc<Intent>,
        network: &Network,
        refused: &[Ipv4Net],
        now: Instant,
    ) -> Result<(), Error> {
        match (&mut self.mutual, intent.mutual()) {
            (Some(session), Some(_)) => session.reconfigure(intent, now)?,
            (None, Some(_)) => {
                let start = SessionStart { intent, peer: intent.local, choice: RouteChoice::default(), refused, now };
                self.mutual = Some((self.open)(start)?);
            }
            (_, None) => self.mutual = None,
        }
        for (&id, peer) in &intent.peers {
            match self.by_peer.entry(id) {
                Entry::Occupied(session) => session.into_mut().reconfigure(intent, now)?,
                Entry::Vacant(slot) => {
                    slot.insert((self.open)(SessionStart {
                        intent,
                        peer: id,
                        choice: peer.choice_in(network),
                        refused,
                        now,
                    })?);
                }
            }
        }
        self.by_peer.retain(|id, _| intent.peers.contains_key(id));
        Ok(())
    }

    pub fn observe(&mut self, host: &Host<'_>, now: Instant) {
        self.all_mut().for_each(|session| session.observe(host, now));
    }

    pub fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.all().flat_map(|session| session.sockets()).collect()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.all().filter_map(|session| session.deadline()).min()
    }

    pub fn poll(
        &mut self,
        own: OwnState<'_>,
        mut received_packets: impl FnMut(LinkIndex) -> Option<u64>,
        now: Instant,
    ) {
        self.all_mut().for_each(|session| session.poll(own, &mut received_packets, now));
    }

    pub fn announce(&mut self, own: OwnState<'_>, now: Instant) {
        self.all_mut().for_each(|session| session.announce(own, now));
    }

    pub fn take_canary_news(&mut self) -> Vec<CanaryNews> {
        self.all_mut().map(|session| session.take_canary_news()).collect()
    }

    pub fn route_choices(&self) -> RouteChoices {
        self.by_peer.iter().map(|(&id, session)| (id, session.route_choice())).collect()
    }

    pub fn refused(&self, now: Instant) -> Vec<Ipv4Net> {
        self.all().flat_map(|session| session.refused(now)).collect()
    }

    pub fn disputed(&self) -> Vec<Ipv4Net> {
        self.all().flat_map(|session| session.disputed()).collect()
    }

    pub fn aliases_changed(&mut self, aliases: &[Ipv4Net], now: Instant) {
        self.all_mut().for_each(|session| session.aliases_changed(aliases, now));
    }

    pub fn report(&self, now: Instant) -> SessionReport {
        let mut all = SessionReport::default();
        for SessionReport { agents, reachability, paths, learned, sites } in
            self.all().map(|session| session.report(now))
        {
            all.agents.extend(agents);
            all.reachability.extend(reachability);
            all.paths.extend(paths);
            all.learned.extend(learned);
            if !sites.is_empty() {
                all.sites = sites;
            }
        }
        all
    }

    fn all(&self) -> impl Iterator<Item = &Box<dyn Session>> {
        self.by_peer.values().chain(&self.mutual)
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Box<dyn Session>> {
        self.by_peer.values_mut().chain(&mut self.mutual)
    }
}
