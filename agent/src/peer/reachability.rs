//! Whether a peer is reachable, since when, and the log lines for each change.

use std::time::{Duration, Instant, SystemTime};

use tracing::{info, warn};

use crate::intent::SiteName;
use crate::status::{Reachability, ReachabilityState};

/// A doubt that lasts this long is a loss. That leaves an agent time to restart.
const GRACE: Duration = Duration::from_secs(4);

/// What a session knows of its peer at one moment. Each text is a phrase about the peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    /// No agent is known there.
    None,
    Working(String),
    /// Something is wrong, and may be over in a moment.
    Doubtful(String),
    Broken {
        cause: String,
        since: Instant,
    },
}

pub(super) struct ReachabilityTracker {
    /// The peer, as the log calls it.
    who: String,
    report: Reachability,
    /// When the present state began.
    since: Instant,
    doubted_since: Option<Instant>,
}

impl ReachabilityTracker {
    pub fn new(peer: &SiteName, now: Instant) -> Self {
        let (state, detail) = (ReachabilityState::NeverHeard, NEVER_HEARD.into());
        let report = Reachability { peer: peer.to_string(), state, since: None, detail, canary_hop_limit: None };
        ReachabilityTracker { who: format!("the {peer} end"), report, since: now, doubted_since: None }
    }

    /// For one of many sites.
    pub fn of_site(site: &SiteName, now: Instant) -> Self {
        ReachabilityTracker { who: format!("the site {site}"), ..Self::new(site, now) }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.doubted_since.filter(|_| !self.report.is_lost()).map(|since| since + GRACE)
    }

    pub fn update(&mut self, evidence: Evidence, now: Instant) {
        let doubted_since = self.doubted_since.take().unwrap_or(now);
        match evidence {
            Evidence::None => self.enter(ReachabilityState::NeverHeard, NEVER_HEARD.into(), now, now),
            Evidence::Working(detail) => self.enter(ReachabilityState::Reachable, detail, now, now),
            Evidence::Broken { cause, since } => self.enter(ReachabilityState::Lost, cause, since, now),
            Evidence::Doubtful(cause) => {
                self.doubted_since = Some(doubted_since);
                if self.report.is_lost() || now >= doubted_since + GRACE {
                    self.enter(ReachabilityState::Lost, cause, doubted_since, now);
                }
            }
        }
    }

    pub fn report(&self) -> Reachability {
        self.report.clone()
    }

    /// Only a change of the state is logged, so a fault that lasts makes one line.
    fn enter(&mut self, state: ReachabilityState, detail: String, since: Instant, now: Instant) {
        if state != self.report.state {
            let who = &self.who;
            match (self.report.state, state) {
                (_, ReachabilityState::Lost) => warn!("{who} is unreachable: {detail}"),
                (ReachabilityState::Lost, ReachabilityState::Reachable) => {
                    let outage = humantime::format_duration(Duration::from_secs((now - self.since).as_secs()));
                    info!("{who} is reachable again after {outage}: {detail}");
                }
                (_, ReachabilityState::NeverHeard) => {
                    info!("{who} answers, but has no twinat any more, so it is no longer watched")
                }
                // The log already says that its agent was heard.
                _ => {}
            }
            let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(now - since);
            self.report.since = (state != ReachabilityState::NeverHeard).then_some(began.as_secs_f64());
            self.report.state = state;
            self.since = since;
        }
        self.report.detail = detail;
    }
}

const NEVER_HEARD: &str = "no agent has answered there, so the path is not tested";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_is_a_loss_only_once_it_has_lasted() {
        let start = Instant::now();
        let mut tracker = ReachabilityTracker::new(&"far".parse().unwrap(), start);
        let (working, doubtful) = (Evidence::Working("answers".into()), Evidence::Doubtful("silent".into()));
        for (second, evidence, state) in [
            (0, &Evidence::None, ReachabilityState::NeverHeard),
            (1, &working, ReachabilityState::Reachable),
            (2, &doubtful, ReachabilityState::Reachable),
            (5, &working, ReachabilityState::Reachable),
            (6, &doubtful, ReachabilityState::Reachable),
            (9, &doubtful, ReachabilityState::Reachable),
            (10, &doubtful, ReachabilityState::Lost),
            (11, &working, ReachabilityState::Reachable),
        ] {
            let now = start + Duration::from_secs(second);
            tracker.update(evidence.clone(), now);
            assert_eq!(tracker.report().state, state, "at {second} s");
            assert!(tracker.deadline().is_none_or(|deadline| deadline > now));
        }
    }
}
