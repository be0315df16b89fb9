//! When each site is probed next. No operation but `restart` takes time in proportion to the number of sites.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::peer::timing::INTERVAL;

/// This many sites are probed together. Their replies then fit in the socket's buffer, and in the tunnel's queue.
pub(super) const BATCH: usize = 64;
/// The time between batches. With 8,192 sites they fill one interval.
const BATCH_GAP: Duration = Duration::from_millis(8);

/// Sites are known by their position in the monitor's list.
#[derive(Default)]
pub(super) struct Rounds {
    /// `None` for a site that is not probed.
    times: Vec<Option<Times>>,
    queue: BTreeSet<(Instant, usize)>,
}

#[derive(Clone, Copy)]
struct Times {
    last: Option<Instant>,
    next: Instant,
}

impl Rounds {
    /// Starts with the first batch at once. `are_probed` has an item for each site.
    pub fn restart(are_probed: impl Iterator<Item = bool>, now: Instant) -> Self {
        let mut rounds = Rounds::default();
        for (site, is_probed) in are_probed.enumerate() {
            let next = now + BATCH_GAP * (rounds.queue.len() / BATCH) as u32;
            rounds.times.push(is_probed.then_some(Times { last: None, next }));
            rounds.queue.extend(is_probed.then_some((next, site)));
        }
        rounds
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.queue.first().map(|&(next, _)| next)
    }

    /// The next site whose round is due. A late round keeps its phase, so that batches never merge.
    pub fn poll(&mut self, now: Instant) -> Option<usize> {
        let &(due, site) = self.queue.first().filter(|&&(due, _)| due <= now)?;
        let missed = (now - due).div_duration_f64(INTERVAL) as u32;
        self.set(site, Times { last: Some(now), next: due + INTERVAL * (missed + 1) });
        Some(site)
    }

    /// Moves the site's rounds to this moment of the interval. However often it is called, two rounds stay between a
    /// half and one and a half intervals apart.
    pub fn align(&mut self, site: usize, now: Instant) {
        if let Some(Times { last, .. }) = self.times[site] {
            let is_recent = last.is_some_and(|last| now < last + INTERVAL / 2);
            self.set(site, Times { last, next: if is_recent { now + INTERVAL } else { now } });
        }
    }

    fn set(&mut self, site: usize, times: Times) {
        if let Some(former) = self.times[site].replace(times) {
            self.queue.remove(&(former.next, site));
        }
        self.queue.insert((times.next, site));
    }
}
