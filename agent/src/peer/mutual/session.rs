//! The session with all sites: the monitor and the responder, and their sockets.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use ipnet::Ipv4Net;
use twinat_netlink::route::LinkIndex;

use super::monitor::Monitor;
use super::responder::Responder;
use super::sockets::{Listener, ProbeSocket};
use crate::intent::{Host, Intent, Mutual, RouteChoice};
use crate::peer::error::Error;
use crate::peer::session::{OwnState, Session, SessionReport, SessionStart};

/// One round reads no more datagrams from a socket, so that a flood of them cannot delay a repair. It is more than one
/// batch of probes brings.
const MAX_DATAGRAMS: usize = 1024;

pub(in crate::peer) struct MutualSession {
    intent: Arc<Intent>,
    monitor: Monitor,
    responder: Responder,
    probes: ProbeSocket,
    listener: Listener,
    /// A probe that comes in by any other device is ignored.
    tunnels: BTreeSet<LinkIndex>,
}

/// Stands in for [`MutualSession`] where nothing will be sent. It refuses no alias, since no probe would ever lift that.
pub(in crate::peer) struct OfflineMutualSession;

impl MutualSession {
    /// It carries on with the refusals of an earlier agent.
    pub fn open(SessionStart { intent, refused, now, .. }: SessionStart<'_>) -> Result<Self, Error> {
        let Mutual { plan, probing, .. } = mutual(intent);
        Ok(MutualSession {
            intent: intent.clone(),
            monitor: Monitor::new(plan, intent.local, probing, refused, now),
            responder: Responder::new(plan.site(intent.local)),
            probes: ProbeSocket::open()?,
            listener: Listener::open(probing.port)?,
            tunnels: BTreeSet::new(),
        })
    }
}

impl Session for MutualSession {
    fn reconfigure(&mut self, intent: &Arc<Intent>, now: Instant) -> Result<(), Error> {
        let (former, Mutual { plan, probing, .. }) = (mutual(&self.intent), mutual(intent));
        let own = plan.site(intent.local);
        // Conntrack would go on giving the probes of the old socket their old source address.
        let has_moved = own.agent_address() != former.plan.site(self.intent.local).agent_address();
        let probes = has_moved.then(ProbeSocket::open).transpose()?;
        if probing.port != former.probing.port {
            self.listener = Listener::open(probing.port)?;
        }
        if let Some(probes) = probes {
            self.probes = probes;
        }
        self.monitor.reconfigure(plan, intent.local, probing, now);
        self.responder = Responder::new(own);
        self.intent = intent.clone();
        Ok(())
    }

    fn observe(&mut self, host: &Host<'_>, _now: Instant) {
        self.tunnels = host.tunnels().map(|link| link.index).collect();
    }

    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.probes.as_fd(), self.listener.as_fd()]
    }

    fn deadline(&self) -> Option<Instant> {
        self.monitor.deadline()
    }

    fn poll(&mut self, own: OwnState<'_>, _: &mut dyn FnMut(LinkIndex) -> Option<u64>, now: Instant) {
        self.probes.read_replies(MAX_DATAGRAMS, |from, reply| self.monitor.receive(from, &reply, now));
        self.listener.answer_probes(MAX_DATAGRAMS, |from, link, probe| {
            let is_admitted = self.tunnels.contains(&link) && self.monitor.admit_probe(from, now);
            is_admitted.then(|| self.responder.answer(probe, own.fault))
        });
        self.monitor.expire_hold(now);

        let port = mutual(&self.intent).probing.port;
        for (address, probe) in self.monitor.due_probes(now) {
            // Without the rules, a probe could leave by any device, and with a real address as its source.
            if own.rules_are_in_force {
                self.probes.send(&self.intent, (address, port).into(), probe);
            }
        }
    }

    fn route_choice(&self) -> RouteChoice {
        RouteChoice::default()
    }

    fn refused(&self, _now: Instant) -> Vec<Ipv4Net> {
        self.monitor.refused()
    }

    fn aliases_changed(&mut self, aliases: &[Ipv4Net], now: Instant) {
        self.monitor.hold(aliases, now);
    }

    fn report(&self, _now: Instant) -> SessionReport {
        SessionReport { sites: self.monitor.health(), ..SessionReport::default() }
    }
}

impl Session for OfflineMutualSession {
    fn reconfigure(&mut self, _: &Arc<Intent>, _: Instant) -> Result<(), Error> {
        Ok(())
    }

    fn observe(&mut self, _: &Host<'_>, _: Instant) {}

    fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn poll(&mut self, _: OwnState<'_>, _: &mut dyn FnMut(LinkIndex) -> Option<u64>, _: Instant) {}

    fn route_choice(&self) -> RouteChoice {
        RouteChoice::default()
    }

    fn report(&self, _: Instant) -> SessionReport {
        SessionReport::default()
    }
}

fn mutual(intent: &Intent) -> &Mutual {
    intent.mutual().expect("this session is given only Intents with mutual access")
}
