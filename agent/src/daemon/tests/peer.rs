//! A session that decides as the test tells it to, and opens no socket.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ipnet::Ipv4Net;
use nat_core::SiteId;
use twinat_netlink::route::{LinkIndex, NextHop};

use crate::intent::{Host, Intent, Path, RouteChoice};
use crate::peer::{Error, OwnState, Session, SessionReport, SessionStart};

/// What probes and echoes would bring.
#[derive(Clone, Debug, Default)]
pub struct News {
    /// The gateways that answer no echo.
    pub dead: BTreeSet<IpAddr>,
    /// The aliases that the replica at each gateway maps differently.
    pub conflicts: BTreeMap<IpAddr, Vec<Ipv4Net>>,
    /// The routes that callers announce.
    pub announced: BTreeMap<IpAddr, NextHop>,
}

#[derive(Default)]
pub struct Script {
    /// The session reads this at its next poll.
    pub news: News,
    /// For each gateway, what the session said must be refused when it last chose that gateway.
    pub must_refuse: BTreeMap<IpAddr, Vec<Ipv4Net>>,
}

pub struct ScriptedSession {
    script: Arc<Mutex<Script>>,
    intent: Arc<Intent>,
    peer: SiteId,
    known: News,
    /// The names of the tunnels that are up.
    up: BTreeMap<LinkIndex, String>,
}

impl ScriptedSession {
    pub fn new(start: SessionStart<'_>, script: Arc<Mutex<Script>>) -> Self {
        let known = script.lock().unwrap().news.clone();
        ScriptedSession { script, intent: start.intent.clone(), peer: start.peer, known, up: BTreeMap::new() }
    }

    /// The first path that works, with its index.
    fn active(&self) -> Option<(usize, IpAddr)> {
        let works = |path: &Path| {
            self.up.values().any(|name| path.device.matches(name)) && !self.known.dead.contains(&path.gateway.unwrap())
        };
        let paths = self.intent.peers[&self.peer].paths();
        paths.iter().position(works).map(|index| (index, paths[index].gateway.unwrap()))
    }
}

impl Session for ScriptedSession {
    fn reconfigure(&mut self, intent: &Arc<Intent>, _: Instant) -> Result<(), Error> {
        self.intent = intent.clone();
        Ok(())
    }

    fn observe(&mut self, host: &Host<'_>, _: Instant) {
        self.up = host.tunnels().filter(|link| link.up).map(|link| (link.index, link.name.clone())).collect();
    }

    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn poll(&mut self, _: OwnState<'_>, _: &mut dyn FnMut(LinkIndex) -> Option<u64>, _: Instant) {
        self.known = self.script.lock().unwrap().news.clone();
    }

    fn route_choice(&self) -> RouteChoice {
        let mut learned = self.known.announced.clone();
        learned.retain(|_, hop| self.up.get(&hop.link).is_some_and(|name| self.intent.is_tunnel(name)));
        RouteChoice { active_path: self.active().map(|(index, _)| index), learned, ..RouteChoice::default() }
    }

    fn refused(&self, _: Instant) -> Vec<Ipv4Net> {
        let Some((_, gateway)) = self.active() else { return Vec::new() };
        let refused =
            self.known.conflicts.get(&gateway).filter(|_| self.intent.translates).cloned().unwrap_or_default();
        self.script.lock().unwrap().must_refuse.insert(gateway, refused.clone());
        refused
    }

    fn report(&self, _: Instant) -> SessionReport {
        SessionReport::default()
    }
}
