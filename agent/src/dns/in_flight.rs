//! Bounds the queries that wait for a server. Each of them holds a socket.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nat_core::SiteName;

/// So that a silent site leaves room for the others.
const MAX_PER_SITE: usize = 32;
/// Half the usual limit on a process's descriptors.
const MAX_TOTAL: usize = 512;

/// Counts by name, because a site's id changes with a reload.
#[derive(Default)]
pub(super) struct InFlight(Mutex<BTreeMap<SiteName, usize>>);

/// Counts as one query until it is dropped.
pub(super) struct Slot<'a> {
    in_flight: &'a InFlight,
    site: SiteName,
}

impl InFlight {
    pub fn reserve(&self, site: &SiteName) -> Option<Slot<'_>> {
        let mut counts = self.counts();
        if counts.get(site) == Some(&MAX_PER_SITE) || counts.values().sum::<usize>() == MAX_TOTAL {
            return None;
        }
        *counts.entry(site.clone()).or_default() += 1;
        Some(Slot { in_flight: self, site: site.clone() })
    }

    fn counts(&self) -> MutexGuard<'_, BTreeMap<SiteName, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut counts = self.in_flight.counts();
        match counts.get_mut(&self.site) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = counts.remove(&self.site),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_site_leaves_room_for_others_until_the_total_is_reached() {
        let in_flight = InFlight::default();
        let site = |number: usize| format!("site-{number}").parse::<SiteName>().unwrap();
        let fill = |number| std::iter::from_fn(|| in_flight.reserve(&site(number))).collect::<Vec<_>>();

        let mut slots: Vec<_> = (0..17).map(fill).collect();
        assert_eq!(slots.iter().map(Vec::len).collect::<Vec<_>>(), [[32; 16].as_slice(), &[0]].concat());

        slots[0].pop();
        assert_eq!(fill(1).len(), 0);
        assert_eq!(fill(16).len(), 1);
        drop(slots);
        assert!(in_flight.counts().is_empty());
    }
}
