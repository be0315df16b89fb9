//! Probes sites directly, for a command that runs beside the agent.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nat_core::SiteId;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::partner::Partner;
use super::rounds::BATCH;
use super::sockets::ProbeSocket;
use crate::intent::{Intent, Mutual};
use crate::peer::error::Error;

/// The probes are sent this many times, with this long a wait after each.
const TRIES: u32 = 4;
const WAIT: Duration = Duration::from_millis(250);
/// No more datagrams are read between two looks at the clock.
const MAX_DATAGRAMS: usize = 16 * BATCH;

/// What came of the probes to one site.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SiteAnswer {
    /// The addresses in the tunnel at which no probe was answered.
    pub unanswered: Vec<Ipv4Addr>,
    pub is_heard: bool,
    /// It answers small probes, but no full-sized one.
    pub loses_full_sized: bool,
    /// Why its agent is unready. This is its own text, escaped.
    pub unready: Option<String>,
    /// How its settings contradict this gateway's, as a phrase.
    pub mismatch: Option<String>,
}

/// Takes about a second at most. A site with no agent is not probed: it is not heard, and has no unanswered address.
/// The rules must be in force.
pub fn probe_sites(intent: &Intent, sites: &[SiteId]) -> Result<BTreeMap<SiteId, SiteAnswer>, Error> {
    let Some(Mutual { plan, probing, .. }) = intent.mutual() else { return Ok(BTreeMap::new()) };
    let socket = ProbeSocket::open()?;
    let mut survey = Survey { partners: BTreeMap::new(), by_target: BTreeMap::new(), started: Instant::now() };
    for &id in sites {
        survey.by_target.extend(plan.site(id).probe_addresses().map(|address| (address, id)));
        survey.partners.insert(id, Partner::new(plan.site(id)));
    }

    for attempt in 1..=TRIES {
        for batch in survey.open_sites().collect::<Vec<_>>().chunks(BATCH) {
            for id in batch {
                let probes = survey.partners.get_mut(id).map(|partner| partner.start_round(Instant::now()));
                for (address, probe) in probes.unwrap_or_default() {
                    socket.send(intent, (address, probing.port).into(), probe);
                }
            }
            survey.read_replies(&socket);
        }
        let deadline = survey.started + WAIT * attempt;
        while survey.open_sites().next().is_some()
            && let Some(remaining) = deadline.checked_duration_since(Instant::now())
        {
            _ = ppoll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], Some(remaining.into()), None);
            survey.read_replies(&socket);
        }
    }
    Ok(survey.partners.iter().map(|(&id, partner)| (id, survey.answer(partner))).collect())
}

struct Survey {
    partners: BTreeMap<SiteId, Partner>,
    by_target: BTreeMap<Ipv4Addr, SiteId>,
    started: Instant,
}

impl Survey {
    /// The sites that still owe a reply.
    fn open_sites(&self) -> impl Iterator<Item = SiteId> + '_ {
        let is_open = |partner: &Partner| partner.awaits_full_sized() || !partner.unanswered(self.started).is_empty();
        self.partners.iter().filter(move |(_, partner)| is_open(partner)).map(|(&id, _)| id)
    }

    fn read_replies(&mut self, socket: &ProbeSocket) {
        socket.read_replies(MAX_DATAGRAMS, |from, reply| {
            if let Some(partner) = self.by_target.get(&from).and_then(|id| self.partners.get_mut(id)) {
                partner.receive(from, &reply, Instant::now());
            }
        });
    }

    fn answer(&self, partner: &Partner) -> SiteAnswer {
        let comparison = partner.comparison();
        SiteAnswer {
            unanswered: partner.unanswered(self.started),
            is_heard: partner.is_heard(),
            loses_full_sized: partner.is_heard() && partner.awaits_full_sized(),
            unready: partner.unready().map(String::from),
            mismatch: comparison.mismatch.clone(),
        }
    }
}
