//! How the meanings of aliases differ between two plans.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net, Ipv4Subnets};

/// An alias range, and the real range of the same size that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AliasPair {
    pub alias: Ipv4Net,
    pub real: Ipv4Net,
    /// Tells sites with the same real ranges apart. It is zero where a pool belongs to one site for good.
    pub owner: u32,
}

/// An alias that keeps its meaning is in none of the lists, even if its range has grown or shrunk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AliasChanges {
    /// They stood for some hosts, and now stand for others.
    pub reassigned: Vec<Ipv4Net>,
    /// They stand for nothing any more.
    pub removed: Vec<Ipv4Net>,
    /// They stood for nothing before.
    pub added: Vec<Ipv4Net>,
}

impl AliasChanges {
    /// Both lists are in the order of their aliases, which are disjoint.
    pub fn between(old: &[AliasPair], new: &[AliasPair]) -> Self {
        let mut reassigned = Vec::new();
        for former in old {
            let differing = overlapping(new, former.alias).filter(|pair| pair.meaning() != former.meaning());
            // Two prefixes that overlap are nested, so they share the smaller one.
            reassigned.extend(
                differing.map(|pair| if former.alias.contains(&pair.alias) { pair.alias } else { former.alias }),
            );
        }
        AliasChanges { reassigned, removed: unmapped(old, new), added: unmapped(new, old) }
    }
}

impl AliasPair {
    pub fn new(alias: Ipv4Net, real: Ipv4Net) -> Self {
        AliasPair { alias, real, owner: 0 }
    }

    /// A site's IPv4 networks. One with no alias stands for itself.
    pub fn of_site(site: &nat_core::Site) -> impl Iterator<Item = Self> + '_ {
        // The tables that agents leave behind hold this number, so its formula never changes.
        let owner = crc32fast::hash(site.name.as_str().as_bytes());
        site.networks.iter().filter_map(move |network| match network.real {
            IpNet::V4(real) => Some(AliasPair { alias: network.alias.unwrap_or(real), real, owner }),
            IpNet::V6(_) => None,
        })
    }

    /// Equal for two pairs that give the aliases which they share the same meaning.
    fn meaning(&self) -> (u32, u32) {
        (self.owner, self.real.network().to_bits().wrapping_sub(self.alias.network().to_bits()))
    }
}

fn overlapping(pairs: &[AliasPair], alias: Ipv4Net) -> impl Iterator<Item = &AliasPair> {
    let first = pairs.partition_point(|pair| pair.alias.broadcast() < alias.network());
    pairs[first..].iter().take_while(move |pair| pair.alias.network() <= alias.broadcast())
}

/// The aliases of `pairs` that `others` do not have.
fn unmapped(pairs: &[AliasPair], others: &[AliasPair]) -> Vec<Ipv4Net> {
    let mut gaps = Vec::new();
    // The addresses from `first` up to, but without, `end`.
    let mut add_gap = |first: u64, end: u64| {
        if first < end {
            gaps.extend(Ipv4Subnets::new(Ipv4Addr::from_bits(first as u32), Ipv4Addr::from_bits((end - 1) as u32), 0));
        }
    };
    let start = |net: Ipv4Net| u64::from(net.network().to_bits());
    let end = |net: Ipv4Net| u64::from(net.broadcast().to_bits()) + 1;
    for pair in pairs {
        let mut next = start(pair.alias);
        for other in overlapping(others, pair.alias) {
            add_gap(next, start(other.alias));
            next = end(other.alias);
        }
        add_gap(next, end(pair.alias));
    }
    gaps
}

#[cfg(test)]
mod tests {
    use nat_core::Alias;

    use super::*;
    use crate::profile::testing::intent;

    #[test]
    fn each_alias_is_listed_by_what_became_of_it() {
        let mut seen = [0; 3];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [old, new] = [(); 2].map(|()| {
                let count = random.u8(1..5);
                let range = |_| Ipv4Net::new_assert([10, 0, 0, random.u8(..64)].into(), random.u8(27..=32)).trunc();
                intent(&format!("shoot-nodes: {:?}", (0..count).map(range).collect::<Vec<_>>()))
            });
            let changes = AliasChanges::between(&old.callee_pairs(), &new.callee_pairs());
            let plans = [old.address_plan(), new.address_plan()];
            for alias in (0..=255).map(|last| Ipv4Addr::new(242, 0, 0, last)) {
                let expected = match plans.each_ref().map(|plan| plan.to_real(Alias(alias))) {
                    [Some(old), Some(new)] => [old != new, false, false],
                    [old, new] => [false, old.is_some(), new.is_some()],
                };
                let lists = [&changes.reassigned, &changes.removed, &changes.added];
                assert_eq!(
                    lists.map(|list| list.iter().any(|net| net.contains(&alias))),
                    expected,
                    "seed {seed}: {alias}"
                );
                seen.iter_mut().zip(expected).for_each(|(count, is)| *count += u32::from(is));
            }
        }
        assert!(seen.iter().all(|&count| count > 100), "{seen:?}");
    }
}
