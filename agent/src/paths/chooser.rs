//! Chooses a path. A pure state machine: echoes, link states and the time go in, and the choice comes out.

use std::time::{Duration, Instant};

use crate::config::PathSpec;
use crate::peer::ShootEnd;
use crate::status::PathReport;

pub struct Chooser {
    paths: Vec<Path>,
    active: Option<usize>,
    interval: Duration,
    misses: u32,
    next_round: Instant,
    /// When the latest echoes count as missed. That is half an interval after they left, which is far more than a
    /// round trip, and saves the other half on a failover.
    verdict_at: Option<Instant>,
}

/// A change of the active path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: Option<usize>,
    pub to: usize,
}

#[derive(Clone, Debug)]
struct Path {
    spec: PathSpec,
    carrier: bool,
    /// Echoes sent since the last sign of life. They are counted, not timed, so an agent that was held up by other
    /// work blames no path.
    unanswered: u32,
    echoes: Echoes,
    rtt: Option<Duration>,
    end: ShootEnd,
    /// It has been healthy, or an earlier agent chose it. Leaving any other path is no failover.
    proven: bool,
    failovers: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Echoes {
    Untried,
    Answered,
    Missed,
}

impl Chooser {
    pub fn new(specs: &[PathSpec], interval: Duration, misses: u32, now: Instant) -> Self {
        let mut chooser = Chooser { paths: vec![], active: None, interval, misses, next_round: now, verdict_at: None };
        chooser.reconfigure(specs, interval, misses, now);
        chooser
    }

    /// A path that stays in the list keeps its state, and stays active.
    pub fn reconfigure(&mut self, specs: &[PathSpec], interval: Duration, misses: u32, now: Instant) {
        self.active = self.active.and_then(|active| specs.iter().position(|spec| *spec == self.paths[active].spec));
        let known = |spec: &PathSpec| self.paths.iter().find(|path| path.spec == *spec).cloned();
        self.paths = specs.iter().map(|spec| known(spec).unwrap_or_else(|| Path::new(spec))).collect();
        (self.interval, self.misses) = (interval, misses);
        self.next_round = self.next_round.min(now + interval);
    }

    /// Carries on with the path that an earlier agent chose.
    pub fn adopt(&mut self, path: usize) {
        self.active = Some(path);
        self.paths[path].proven = true;
    }

    pub fn set_carrier(&mut self, path: usize, carrier: bool) {
        let path = &mut self.paths[path];
        if std::mem::replace(&mut path.carrier, carrier) != carrier {
            (path.echoes, path.unanswered) = (Echoes::Untried, 0);
        }
    }

    pub fn set_end(&mut self, path: usize, end: ShootEnd) {
        self.paths[path].end = end;
    }

    /// An echo came back, however late, or so much traffic came in that the path must be alive.
    pub fn heard(&mut self, path: usize, rtt: Option<Duration>) {
        let path = &mut self.paths[path];
        (path.echoes, path.unanswered, path.rtt) = (Echoes::Answered, 0, rtt.or(path.rtt));
    }

    pub fn deadline(&self) -> Option<Instant> {
        let verdict = self.verdict_at.filter(|_| self.paths.iter().any(|path| path.is_doomed(self.misses)));
        self.paths.iter().any(Path::is_echoed).then(|| verdict.unwrap_or(self.next_round))
    }

    /// Whether the next `poll` starts a round while the active path has an echo outstanding.
    pub fn is_in_doubt(&self, now: Instant) -> bool {
        now >= self.next_round && self.active.is_some_and(|active| self.paths[active].unanswered > 0)
    }

    /// Whether all of a path's echoes were answered, but for that of this round.
    pub fn is_steady(&self, index: usize) -> bool {
        self.paths[index].echoes == Echoes::Answered && self.paths[index].unanswered <= 1
    }

    /// Counts the echoes that are overdue, and returns the paths to send new ones on.
    pub fn poll(&mut self, now: Instant) -> Vec<usize> {
        if self.verdict_at.take_if(|at| now >= *at).is_some() {
            let doomed = self.paths.iter_mut().filter(|path| path.is_doomed(self.misses));
            doomed.for_each(|path| path.echoes = Echoes::Missed);
        }
        if now < self.next_round {
            return Vec::new();
        }
        (self.next_round, self.verdict_at) = (now + self.interval, Some(now + self.interval / 2));
        let due: Vec<_> = (0..self.paths.len()).filter(|&index| self.paths[index].is_echoed()).collect();
        due.iter().for_each(|&index| self.paths[index].unanswered = self.paths[index].unanswered.saturating_add(1));
        due
    }

    /// Moves off a path that has failed, if there is a better one.
    pub fn choose(&mut self) -> Option<Move> {
        for index in 0..self.paths.len() {
            self.paths[index].proven |= self.is_healthy(index);
        }
        let from = self.active;
        if from.is_some_and(|active| self.is_healthy(active) || self.is_untried(active)) {
            return None;
        }
        // That shoot end holds the NAT state of the open connections.
        let end = from.and_then(|active| self.paths[active].end.id);
        let rank = |&index: &usize| (end.is_some() && self.paths[index].end.id != end, self.paths[index].end.mismatch);
        let best = (0..self.paths.len()).filter(|&index| self.is_healthy(index)).min_by_key(rank);
        let to = match best {
            // It may be dying of the same cause, one echo behind. The next rounds tell.
            Some(best) => Some(best).filter(|&best| self.paths[best].unanswered <= 1)?,
            // A path without a carrier has no route to keep.
            None if from.is_some_and(|active| self.paths[active].carrier) => return None,
            None => (0..self.paths.len()).filter(|&index| self.is_untried(index)).min_by_key(rank)?,
        };
        self.paths[to].failovers += u64::from(from.is_some_and(|active| self.paths[active].proven));
        self.active = Some(to);
        Some(Move { from, to })
    }

    pub fn active(&self) -> Option<usize> {
        self.active
    }

    /// Why a path is not healthy.
    pub fn fault(&self, index: usize) -> Option<&'static str> {
        let path = &self.paths[index];
        // The replies on two paths to one end do not come at the same moment.
        let same_end = |other: &Path| path.end.id.is_some() && other.end.id == path.end.id;
        match path.echoes {
            _ if !path.carrier => Some("its device is down"),
            _ if self.paths.iter().any(|other| other.end.unready && same_end(other)) => {
                Some("its shoot end is unready")
            }
            Echoes::Missed => Some("its echoes are not answered"),
            Echoes::Untried if path.is_echoed() => Some(UNTRIED),
            Echoes::Untried | Echoes::Answered => None,
        }
    }

    pub fn report(&self) -> Vec<PathReport> {
        let report = |(index, path): (usize, &Path)| PathReport {
            path: path.spec.to_string(),
            up: self.is_healthy(index),
            active: self.active == Some(index),
            rtt_seconds: path.rtt.filter(|_| path.echoes == Echoes::Answered).map(|rtt| rtt.as_secs_f64()),
            failovers: path.failovers,
        };
        self.paths.iter().enumerate().map(report).collect()
    }

    fn is_healthy(&self, index: usize) -> bool {
        self.fault(index).is_none()
    }

    fn is_untried(&self, index: usize) -> bool {
        self.fault(index) == Some(UNTRIED)
    }
}

const UNTRIED: &str = "no echo is answered yet";

impl Path {
    fn new(spec: &PathSpec) -> Self {
        Path {
            spec: spec.clone(),
            carrier: false,
            unanswered: 0,
            echoes: Echoes::Untried,
            rtt: None,
            end: ShootEnd::default(),
            proven: false,
            failovers: 0,
        }
    }

    /// A path with no next hop is judged by its carrier.
    fn is_echoed(&self) -> bool {
        self.carrier && self.spec.next_hop.is_some()
    }

    fn is_doomed(&self, misses: u32) -> bool {
        self.unanswered >= misses && self.echoes != Echoes::Missed
    }
}
