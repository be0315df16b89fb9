//! Adds up each site's bytes, of which the rules count some and the fast path the rest.
//!
//! Those counters start again at different times: the rules' with the site's networks, and the fast path's with the
//! agent. Their plain sum would fall without reaching zero, which Prometheus takes for a burst of traffic.

use std::collections::BTreeMap;

use nat_core::SiteName;

use crate::dataplane::SiteBytes;

/// Counts from the agent's start, and never falls.
#[derive(Default)]
pub(super) struct SiteTraffic(BTreeMap<SiteName, Tally>);

/// What the rules and the fast path have counted for one site.
pub(super) type Counters = [SiteBytes; 2];

#[derive(Default)]
struct Tally {
    last: Counters,
    total: SiteBytes,
}

impl SiteTraffic {
    /// What these readings hold is left out of the totals.
    pub fn starting_at(readings: impl Iterator<Item = (SiteName, Counters)>) -> Self {
        SiteTraffic(readings.map(|(site, last)| (site, Tally { last, total: SiteBytes::default() })).collect())
    }

    /// Takes in a reading, and returns the site's total.
    pub fn add(&mut self, site: &SiteName, counters: Counters) -> SiteBytes {
        let Tally { last, total } = self.0.entry(site.clone()).or_default();
        for (now, before) in counters.into_iter().zip(*last) {
            total.received += now.received.checked_sub(before.received).unwrap_or(now.received);
            total.sent += now.sent.checked_sub(before.sent).unwrap_or(now.sent);
        }
        *last = counters;
        *total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_starts_at_zero_and_outlives_either_counter() {
        let site: SiteName = "acme".parse().unwrap();
        let counters =
            |rules, fast_path| [rules, fast_path].map(|bytes| SiteBytes { received: bytes, sent: 2 * bytes });
        let mut traffic = SiteTraffic::starting_at([(site.clone(), counters(500, 0))].into_iter());
        for (rules, fast_path, total) in [(500, 0, 0), (510, 100, 110), (5, 200, 215), (5, 30, 245)] {
            assert_eq!(traffic.add(&site, counters(rules, fast_path)), SiteBytes { received: total, sent: 2 * total });
        }
    }
}
