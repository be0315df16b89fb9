//! Address ranges as the rules need them: what each is for, which ones overlap, and which space is still free.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use nat_core::{Class, Side};

use crate::location::{Located, Location};
use crate::object_id::ObjectId;

/// The private blocks from which a free range is suggested: RFC 1918, RFC 6598 and RFC 4193.
const PRIVATE: [IpNet; 5] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 0)), 8),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(100, 64, 0, 0)), 10),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(172, 16, 0, 0)), 12),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(192, 168, 0, 0)), 16),
    // The lower half of fd00::/8, which leaves out the VPN's transfer network.
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 0)), 9),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    V4,
    V6,
}

/// What a cluster uses a range for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Pods,
    Services,
    Nodes,
}

/// Where a range is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RangeSource {
    Spec,
    Status,
    /// The provider's `infrastructureConfig`.
    Infrastructure,
    /// The `shootDefaults` of this seed.
    SeedDefault(ObjectId),
    /// The shoot that a ManagedSeed is made of.
    BackingShoot(ObjectId),
}

/// One range of a cluster. It prints as `pods 10.0.0.0/16`.
#[derive(Clone, Debug)]
pub struct ClusterRange {
    pub purpose: Purpose,
    pub net: IpNet,
    pub source: RangeSource,
    pub location: Location,
}

/// Finds a range that overlaps a given one in logarithmic time.
pub struct RangeIndex<'r>(Vec<&'r ClusterRange>);

/// Hands out private ranges that nothing uses.
#[derive(Default)]
pub struct FreeSpace {
    /// Maps the first address of each used range to its last. No two of them overlap.
    taken: BTreeMap<IpAddr, IpAddr>,
    /// For each block and prefix length, where the last search ended. Ranges are never given back, so the next search
    /// can start there.
    resume: HashMap<(IpNet, u8), u128>,
}

/// As strict as Go's `net.ParseCIDR`, which Gardener uses.
pub fn parse(text: &str) -> Result<IpNet, String> {
    if text.contains([',', '=']) || text.contains(char::is_whitespace) {
        return Err("write one range, with no spaces".into());
    }
    let range: nat_core::Range =
        text.parse().map_err(|error: nat_core::ParseRangeError| error.explain(text, "correct it"))?;
    if text.split_once('/').is_some_and(|(_, length)| length.contains('.')) {
        return Err(format!("Gardener takes no netmask; write {}", range.net()));
    }
    if text.contains('/') { Ok(range.net()) } else { Err("the prefix length is missing".into()) }
}

/// Two prefixes overlap only if one contains the other.
pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// Sorts `items` into runs. The first of a run contains all the others, and no two runs overlap.
pub fn nested_runs<T>(items: &mut [T], net: impl Fn(&T) -> IpNet) -> Vec<&[T]> {
    items.sort_by_key(|item| (net(item).network(), net(item).prefix_len()));
    let mut runs = Vec::new();
    let mut rest = &*items;
    while let Some(outer) = rest.first().map(&net) {
        let length = rest.iter().take_while(|item| outer.contains(&net(item))).count();
        runs.push(&rest[..length]);
        rest = &rest[length..];
    }
    runs
}

impl Family {
    pub fn of(net: IpNet) -> Family {
        if net.addr().is_ipv4() { Family::V4 } else { Family::V6 }
    }

    pub fn name(self) -> &'static str {
        match self {
            Family::V4 => "IPv4",
            Family::V6 => "IPv6",
        }
    }
}

impl Purpose {
    pub const ALL: [Purpose; 3] = [Purpose::Pods, Purpose::Services, Purpose::Nodes];

    /// Also the key in a manifest.
    pub fn name(self) -> &'static str {
        match self {
            Purpose::Pods => "pods",
            Purpose::Services => "services",
            Purpose::Nodes => "nodes",
        }
    }

    pub fn class(self, side: Side) -> Class {
        match (side, self) {
            (Side::Seed, Purpose::Pods) => Class::SeedPods,
            (Side::Seed, Purpose::Services) => Class::SeedServices,
            (Side::Seed, Purpose::Nodes) => Class::SeedNodes,
            (Side::Shoot, Purpose::Pods) => Class::ShootPods,
            (Side::Shoot, Purpose::Services) => Class::ShootServices,
            (Side::Shoot, Purpose::Nodes) => Class::ShootNodes,
        }
    }
}

impl ClusterRange {
    pub fn new(purpose: Purpose, source: RangeSource, cidr: Located<IpNet>) -> ClusterRange {
        ClusterRange { purpose, net: cidr.value, source, location: cidr.location }
    }

    pub fn family(&self) -> Family {
        Family::of(self.net)
    }

    /// Whether it is written in another object, and checked there.
    pub fn is_inherited(&self) -> bool {
        matches!(self.source, RangeSource::SeedDefault(_) | RangeSource::BackingShoot(_))
    }

    pub fn for_request(&self, side: Side) -> (Class, nat_core::Range) {
        (self.purpose.class(side), self.net.into())
    }
}

impl fmt::Display for ClusterRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.purpose.name(), self.net)?;
        match &self.source {
            RangeSource::SeedDefault(seed) => write!(f, " (the default of seed {seed})"),
            RangeSource::BackingShoot(shoot) => write!(f, " (from shoot {shoot})"),
            _ => Ok(()),
        }
    }
}

impl<'r> RangeIndex<'r> {
    pub fn new(ranges: impl IntoIterator<Item = &'r ClusterRange>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        RangeIndex(nested_runs(&mut ranges, |range| range.net).iter().map(|run| run[0]).collect())
    }

    pub fn overlapping(&self, net: IpNet) -> Option<&'r ClusterRange> {
        let first = self.0.partition_point(|range| range.net.broadcast() < net.network());
        self.0.get(first).copied().filter(|range| overlap(range.net, net))
    }
}

impl FreeSpace {
    pub fn new(taken: impl IntoIterator<Item = IpNet>) -> Self {
        let mut taken: Vec<_> = taken.into_iter().collect();
        let taken =
            nested_runs(&mut taken, |&net| net).iter().map(|run| (run[0].network(), run[0].broadcast())).collect();
        FreeSpace { taken, resume: HashMap::new() }
    }

    /// Takes a range of the size of `like`, from the same private block if that has room.
    pub fn take(&mut self, like: IpNet) -> Option<IpNet> {
        let mut blocks = PRIVATE;
        // `false` sorts first, so the block that contains `like` is tried first.
        blocks.sort_by_key(|block| !block.contains(&like));
        let fits = |block: &IpNet| Family::of(*block) == Family::of(like) && block.prefix_len() <= like.prefix_len();
        blocks.into_iter().filter(fits).find_map(|block| self.take_from(block, like.prefix_len()))
    }

    fn take_from(&mut self, block: IpNet, length: u8) -> Option<IpNet> {
        let bits = |address| match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        let next = self.resume.entry((block, length)).or_insert(bits(block.network()));
        while *next <= bits(block.broadcast()) {
            let address = match block {
                IpNet::V4(_) => Ipv4Addr::from_bits(*next as u32).into(),
                IpNet::V6(_) => Ipv6Addr::from_bits(*next).into(),
            };
            let net = IpNet::new(address, length).ok()?;
            match self.taken.range(..=net.broadcast()).next_back().filter(|&(_, &last)| last >= address) {
                // Skip the used range or the candidate, whichever ends later. Both are prefixes, so the address after
                // it is a valid start for a range of this length.
                Some((_, &last)) => *next = bits(last.max(net.broadcast())).saturating_add(1),
                None => {
                    self.taken.insert(address, net.broadcast());
                    return Some(net);
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_nets(rng: &mut fastrand::Rng) -> Vec<IpNet> {
        let mut net = || IpNet::new_assert(Ipv4Addr::new(10, rng.u8(..), 0, 0).into(), rng.u8(10..17)).trunc();
        (0..12).map(|_| net()).collect()
    }

    #[test]
    fn the_index_agrees_with_comparing_every_pair() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let range = |net| ClusterRange {
                purpose: Purpose::Pods,
                net,
                source: RangeSource::Spec,
                location: Location::default(),
            };
            let ranges: Vec<_> = random_nets(&mut rng).into_iter().map(range).collect();
            let index = RangeIndex::new(&ranges);
            for net in random_nets(&mut rng) {
                assert_eq!(index.overlapping(net).is_some(), ranges.iter().any(|range| overlap(range.net, net)));
            }
        }
    }

    #[test]
    fn a_suggestion_is_the_lowest_free_range_of_its_size() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let mut taken = random_nets(&mut rng);
            let mut space = FreeSpace::new(taken.clone());
            for like in random_nets(&mut rng) {
                let mut candidates = PRIVATE[..4].iter().flat_map(|block| block.subnets(like.prefix_len())).flatten();
                let expected = candidates.find(|&net| !taken.iter().any(|&other| overlap(net, other)));
                assert_eq!(space.take(like), expected);
                taken.extend(expected);
            }
        }
    }
}
