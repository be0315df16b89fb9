//! Selects a path. A pure state machine: echoes, link states and the time go in, and the choice comes out.

use std::time::{Duration, Instant};

use crate::intent::{EchoTiming, Path, SiteName};
use crate::status::PathReport;

pub struct PathSelector {
    paths: Vec<PathState>,
    active: Option<usize>,
    timing: EchoTiming,
    /// When the next echoes are sent.
    next_round: Instant,
    /// When the latest echoes count as missed. That is half an interval after they left, which is far more than a
    /// round trip, and saves the other half on a failover.
    answers_due: Option<Instant>,
}

/// A change of the active path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub from: Option<usize>,
    pub to: usize,
}

/// What the probes have shown of the peer's agent at the end of a path. Several paths may lead to the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replica {
    /// `None` until it has answered.
    pub id: Option<u64>,
    pub unready: bool,
    pub mismatch: bool,
}

/// Why a path is not healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathFault {
    NoCarrier,
    ReplicaUnready,
    EchoesMissed,
    Untried,
}

#[derive(Clone, Debug)]
struct PathState {
    path: Path,
    carrier: bool,
    /// Echoes sent since the last sign of life. They are counted, not timed, so that an agent which was held up by
    /// other work does not take the path for dead.
    unanswered: u32,
    echoes: Echoes,
    rtt: Option<Duration>,
    replica: Replica,
    /// It has been healthy, or an earlier agent chose it. Only leaving such a path counts as a failover.
    has_worked: bool,
    failovers: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Echoes {
    Untried,
    Answered,
    Missed,
}

impl PathSelector {
    pub fn new(paths: &[Path], timing: EchoTiming, now: Instant) -> Self {
        let paths = paths.iter().map(PathState::new).collect();
        PathSelector { paths, active: None, timing, next_round: now, answers_due: None }
    }

    /// A path that stays in the list keeps its state, and stays active.
    pub fn reconfigure(&mut self, paths: &[Path], timing: EchoTiming, now: Instant) {
        self.active = self.active.and_then(|active| paths.iter().position(|path| *path == self.paths[active].path));
        let known = |path: &Path| self.paths.iter().find(|state| state.path == *path).cloned();
        self.paths = paths.iter().map(|path| known(path).unwrap_or_else(|| PathState::new(path))).collect();
        self.timing = timing;
        self.next_round = self.next_round.min(now + timing.interval);
    }

    /// Carries on with the path that an earlier agent chose.
    pub fn adopt(&mut self, index: usize) {
        self.active = Some(index);
        self.paths[index].has_worked = true;
    }

    pub fn set_carrier(&mut self, index: usize, carrier: bool) {
        let path = &mut self.paths[index];
        if path.carrier != carrier {
            path.carrier = carrier;
            path.echoes = Echoes::Untried;
            path.unanswered = 0;
        }
    }

    pub fn set_replica(&mut self, index: usize, replica: Replica) {
        self.paths[index].replica = replica;
    }

    /// An echo came back, however late, or so much traffic came in that the path must be alive.
    pub fn mark_alive(&mut self, index: usize, rtt: Option<Duration>) {
        let path = &mut self.paths[index];
        path.echoes = Echoes::Answered;
        path.unanswered = 0;
        path.rtt = rtt.or(path.rtt);
    }

    pub fn deadline(&self) -> Option<Instant> {
        // Waking in the middle of an interval is worth it only if a path may fail then.
        let may_fail = self.paths.iter().any(|path| path.is_on_last_echo(self.timing));
        let deadline = self.answers_due.filter(|_| may_fail).unwrap_or(self.next_round);
        self.paths.iter().any(PathState::is_pinged).then_some(deadline)
    }

    /// Whether the next `poll` starts a round while the active path's last echo is still unanswered.
    pub fn echo_is_overdue(&self, now: Instant) -> bool {
        now >= self.next_round && self.active.is_some_and(|active| self.paths[active].unanswered > 0)
    }

    /// Whether all of a path's echoes were answered, apart from that of this round.
    pub fn is_steady(&self, index: usize) -> bool {
        self.paths[index].echoes == Echoes::Answered && self.paths[index].unanswered <= 1
    }

    /// Fails the paths that have missed too many echoes, and returns the paths to send new ones on.
    pub fn poll(&mut self, now: Instant) -> Vec<usize> {
        if self.answers_due.take_if(|due| now >= *due).is_some() {
            for path in self.paths.iter_mut().filter(|path| path.is_on_last_echo(self.timing)) {
                path.echoes = Echoes::Missed;
            }
        }
        if now < self.next_round {
            return Vec::new();
        }
        self.next_round = now + self.timing.interval;
        self.answers_due = Some(now + self.timing.interval / 2);
        let mut pinged = Vec::new();
        for (index, path) in self.paths.iter_mut().enumerate().filter(|(_, path)| path.is_pinged()) {
            path.unanswered = path.unanswered.saturating_add(1);
            pinged.push(index);
        }
        pinged
    }

    /// Leaves a path that has failed, if there is a better one.
    pub fn select(&mut self) -> Option<Switch> {
        for index in 0..self.paths.len() {
            self.paths[index].has_worked |= self.fault(index).is_none();
        }
        let from = self.active;
        if from.is_some_and(|active| matches!(self.fault(active), None | Some(PathFault::Untried))) {
            return None;
        }
        let to = match self.best_with(None) {
            // The standby path may have failed too, one echo later. Wait for its next reply before switching.
            Some(standby) if self.paths[standby].unanswered > 1 => return None,
            Some(standby) => standby,
            // No path is healthy. Stay on the present one, unless it has lost its carrier.
            None if from.is_some_and(|active| self.paths[active].carrier) => return None,
            None => self.best_with(Some(PathFault::Untried))?,
        };
        if from.is_some_and(|active| self.paths[active].has_worked) {
            self.paths[to].failovers += 1;
        }
        self.active = Some(to);
        Some(Switch { from, to })
    }

    pub fn active(&self) -> Option<usize> {
        self.active
    }

    /// `None` for a healthy path.
    pub fn fault(&self, index: usize) -> Option<PathFault> {
        let path = &self.paths[index];
        // Replies on two paths to one replica do not come at the same moment, so either may bring the news first.
        let leads_there_too = |other: &&PathState| path.replica.id.is_some() && other.replica.id == path.replica.id;
        if !path.carrier {
            Some(PathFault::NoCarrier)
        } else if self.paths.iter().filter(leads_there_too).any(|other| other.replica.unready) {
            Some(PathFault::ReplicaUnready)
        } else {
            match path.echoes {
                Echoes::Missed => Some(PathFault::EchoesMissed),
                Echoes::Untried if path.is_pinged() => Some(PathFault::Untried),
                Echoes::Untried | Echoes::Answered => None,
            }
        }
    }

    pub fn report(&self) -> Vec<PathReport> {
        let report = |(index, state): (usize, &PathState)| PathReport {
            path: state.path.to_string(),
            up: self.fault(index).is_none(),
            active: self.active == Some(index),
            rtt_seconds: state.rtt.filter(|_| state.echoes == Echoes::Answered).map(|rtt| rtt.as_secs_f64()),
            failovers: state.failovers,
        };
        self.paths.iter().enumerate().map(report).collect()
    }

    /// The best of the paths with this fault. One to the replica in use comes first, since that holds the NAT state of
    /// the open connections. Then comes one to a replica that agrees on the aliases, and then the order of the list.
    fn best_with(&self, fault: Option<PathFault>) -> Option<usize> {
        let replica_in_use = self.active.and_then(|active| self.paths[active].replica.id);
        (0..self.paths.len()).filter(|&index| self.fault(index) == fault).min_by_key(|&index| {
            let replica = self.paths[index].replica;
            let changes_replica = replica_in_use.is_some() && replica.id != replica_in_use;
            (changes_replica, replica.mismatch)
        })
    }
}

impl PathFault {
    /// A phrase about a path to `peer`.
    pub fn describe(self, peer: &SiteName) -> String {
        match self {
            PathFault::NoCarrier => "its device is down".into(),
            PathFault::ReplicaUnready => format!("its {peer} end is unready"),
            PathFault::EchoesMissed => "its echoes are not answered".into(),
            PathFault::Untried => "no echo is answered yet".into(),
        }
    }
}

impl PathState {
    fn new(path: &Path) -> Self {
        PathState {
            path: path.clone(),
            carrier: false,
            unanswered: 0,
            echoes: Echoes::Untried,
            rtt: None,
            replica: Replica::default(),
            has_worked: false,
            failovers: 0,
        }
    }

    /// A path with no gateway cannot be pinged, and is healthy while it has a carrier.
    fn is_pinged(&self) -> bool {
        self.carrier && self.path.gateway.is_some()
    }

    /// Whether the path fails if its latest echo is not answered either.
    fn is_on_last_echo(&self, timing: EchoTiming) -> bool {
        self.unanswered >= timing.misses && self.echoes != Echoes::Missed
    }
}
