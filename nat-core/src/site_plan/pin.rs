//! Chooses aliases for the networks that need one and have none.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};

use super::networks::not_unicast;
use super::overlaps::OverlapIndex;
use super::problem::Findings;
use super::{SiteProblem, SitesRequest, limits};
use crate::address::span;

/// Where aliases come from by default. Windows can route it, and few LANs use it.
pub const DEFAULT_POOL: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 192, 0, 0), 10);

impl SitesRequest {
    /// The same request, with an alias from `pool` for each IPv4 network that has none and overlaps another site's.
    ///
    /// No alias moves, and a new one overlaps no network and no alias. Larger networks are served first, then sites by
    /// name, each with the lowest free range. Other faults of the request stay as they are.
    ///
    /// # Errors
    ///
    /// The pool is not unicast or has no room, or the request is beyond the [`SiteLimits`](crate::SiteLimits).
    pub fn pinned(&self, pool: Ipv4Net) -> Result<SitesRequest, Vec<SiteProblem>> {
        let mut findings = Findings::default();
        limits::check(self, &mut findings);
        if let Some(cause) = not_unicast(pool.trunc().into()) {
            findings.error("pool", pool, &format!("it {cause}"), "choose a unicast range that no site uses");
        }
        if !findings.errors.is_empty() {
            return Err(findings.errors);
        }

        let reals = OverlapIndex::new(self.networks().map(|(owner, network)| (network.real.trunc(), owner)));
        let mut needy: Vec<_> = self.networks().filter(|(_, network)| network.alias.is_none()).collect();
        needy.retain(|&(owner, network)| {
            network.real.addr().is_ipv4() && reals.other(network.real.trunc(), owner).is_some()
        });
        needy.sort_by_key(|(_, network)| network.real.prefix_len());

        let used = self.networks().flat_map(|(_, network)| [Some(network.real), network.alias]).flatten();
        let mut free = FreeSpace::new(pool, used);
        let mut pinned = self.clone();
        for ((name, position), network) in needy {
            match free.take(network.real.prefix_len()) {
                Some(alias) => {
                    let site = pinned.sites.get_mut(name).expect("the copy has the same sites");
                    site.networks[position].alias = Some(alias.into());
                }
                None => {
                    let cause = format!("the pool {pool} has no free range of this size");
                    let remedy = "set `pool` to a larger range that no site uses, or write REAL=ALIAS";
                    findings.error(&format!("sites.{name}.networks"), network, &cause, remedy);
                }
            }
        }
        if findings.errors.is_empty() { Ok(pinned) } else { Err(findings.errors) }
    }
}

/// The unused part of a pool, as the largest ranges that make it up.
struct FreeSpace {
    /// For each prefix length, the first addresses of the free ranges of that length.
    by_length: [BTreeSet<u64>; 33],
}

impl FreeSpace {
    fn new(pool: Ipv4Net, used: impl Iterator<Item = IpNet>) -> Self {
        let as_span = |range| match range {
            IpNet::V4(range) => Some(span(range)),
            IpNet::V6(_) => None,
        };
        let mut used: Vec<_> = used.filter_map(as_span).collect();
        used.sort_unstable_by_key(|used| used.start);
        let mut free = FreeSpace { by_length: std::array::from_fn(|_| BTreeSet::new()) };
        let pool = span(pool);
        let mut next = pool.start;
        for used in used {
            free.add(next..used.start.min(pool.end));
            next = next.max(used.end);
        }
        free.add(next..pool.end);
        free
    }

    fn add(&mut self, mut addresses: std::ops::Range<u64>) {
        while !addresses.is_empty() {
            let host_bits = addresses.start.trailing_zeros().min((addresses.end - addresses.start).ilog2());
            self.by_length[32 - host_bits as usize].insert(addresses.start);
            addresses.start += 1 << host_bits;
        }
    }

    /// Removes the lowest free range with this prefix length.
    fn take(&mut self, length: u8) -> Option<Ipv4Net> {
        let size = |length: u8| 1u64 << (32 - length);
        let lowest = |larger: u8| Some((*self.by_length[usize::from(larger)].first()?, larger));
        let (start, found) = (0..=length).filter_map(lowest).min()?;
        self.by_length[usize::from(found)].remove(&start);
        self.add(start + size(length)..start + size(found));
        Ipv4Net::new(Ipv4Addr::from_bits(start as u32), length).ok()
    }
}
