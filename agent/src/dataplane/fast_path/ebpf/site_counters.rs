//! The program's byte counters: two for each site that has had a cached connection.

use std::collections::BTreeMap;

use aya::maps::{Array, MapData};
use nat_core::SiteName;

use crate::dataplane::SiteBytes;

/// Enough for twice as many names as a file can have, since a reload may replace them.
pub const COUNTERS: u16 = 1 << 15;
/// The place that the program takes for no counter.
const NO_COUNTER: u16 = 0;

pub struct SiteCounters {
    map: Array<MapData, u64>,
    /// The place of the bytes that were received. Those that were sent have the next.
    places: BTreeMap<SiteName, u16>,
}

impl SiteCounters {
    pub fn new(map: Array<MapData, u64>) -> Self {
        SiteCounters { map, places: BTreeMap::new() }
    }

    /// Where a packet between these sites is counted as received, and as sent. `None` if the places have run out.
    pub fn places(&mut self, from: Option<&SiteName>, to: Option<&SiteName>) -> Option<(u16, u16)> {
        let received = from.map_or(Some(NO_COUNTER), |site| self.place(site))?;
        let sent = to.map_or(Some(NO_COUNTER), |site| Some(self.place(site)? + 1))?;
        Some((received, sent))
    }

    pub fn read(&self) -> BTreeMap<SiteName, SiteBytes> {
        let count = |place: u16| self.map.get(&place.into(), 0).unwrap_or(0);
        let bytes = |place| SiteBytes { received: count(place), sent: count(place + 1) };
        self.places.iter().map(|(site, &place)| (site.clone(), bytes(place))).collect()
    }

    fn place(&mut self, site: &SiteName) -> Option<u16> {
        let next = 2 * (self.places.len() as u16 + 1);
        let is_known = self.places.contains_key(site);
        (is_known || next < COUNTERS).then(|| *self.places.entry(site.clone()).or_insert(next))
    }
}
