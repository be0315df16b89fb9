//! Decides whether a new connection is allowed, without going through the rules one by one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;

use super::{Permit, Service};

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMPV6: u8 = 58;

/// A protocol and a destination port.
type Traffic = (u8, u16);

/// [`Permit`]s, indexed by address.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// For each range, the numbers of the address lists that hold it. Equal lists have one number.
    lists_of_range: HashMap<IpNet, Vec<usize>>,
    /// The prefix lengths that occur.
    lengths: BTreeSet<u8>,
    /// For each list, the lists that it may dial, and with what traffic: sorted runs that do not overlap.
    callees: Vec<BTreeMap<usize, Vec<RangeInclusive<Traffic>>>>,
}

impl Policy {
    /// Builds the index.
    pub fn new(permits: impl IntoIterator<Item = Permit>) -> Self {
        // The permits stay alive to the end, so a list's place in memory identifies it. That saves reading a shared
        // list again for each permit.
        let permits: Vec<_> = permits.into_iter().collect();
        let (mut by_place, mut by_content) = (HashMap::new(), HashMap::new());
        let mut policy = Policy::default();
        for permit in &permits {
            let [from, to] = [&permit.from, &permit.to].map(|list| {
                let number = || *by_content.entry(&list[..]).or_insert_with(|| policy.add_list(list));
                *by_place.entry(Arc::as_ptr(list)).or_insert_with(number)
            });
            policy.callees[from].entry(to).or_default().extend(traffic_of(&permit.services));
        }
        policy.callees.iter_mut().flat_map(BTreeMap::values_mut).for_each(merge);
        policy
    }

    /// Whether `source` may dial `destination`, both as in the tunnel. `port` counts for TCP and UDP only.
    pub fn allows(&self, source: IpAddr, destination: IpAddr, protocol: u8, port: u16) -> bool {
        let traffic = (protocol, port);
        let covers = |runs: &Vec<RangeInclusive<Traffic>>| {
            runs.get(runs.partition_point(|run| *run.end() < traffic)).is_some_and(|run| run.contains(&traffic))
        };
        let targets: BTreeSet<_> = self.lists_with(destination).collect();
        // Of the two sets to intersect, the smaller one is walked.
        self.lists_with(source).map(|list| &self.callees[list]).any(|callees| match callees.len() < targets.len() {
            true => callees.iter().any(|(list, runs)| targets.contains(list) && covers(runs)),
            false => targets.iter().filter_map(|list| callees.get(list)).any(covers),
        })
    }

    fn lists_with(&self, address: IpAddr) -> impl Iterator<Item = usize> + '_ {
        let ranges = self.lengths.iter().filter_map(move |&length| IpNet::new(address, length).ok());
        ranges.filter_map(|range| self.lists_of_range.get(&range.trunc())).flatten().copied()
    }

    fn add_list(&mut self, ranges: &[IpNet]) -> usize {
        let number = self.callees.len();
        self.callees.push(BTreeMap::new());
        for range in ranges {
            self.lengths.insert(range.prefix_len());
            self.lists_of_range.entry(range.trunc()).or_default().push(number);
        }
        number
    }
}

fn traffic_of(services: &[Service]) -> Vec<RangeInclusive<Traffic>> {
    if services.is_empty() {
        return vec![(0, 0)..=(u8::MAX, u16::MAX)];
    }
    let runs = services.iter().flat_map(|service| match *service {
        Service::Tcp(first, last) => vec![(TCP, first)..=(TCP, last)],
        Service::Udp(first, last) => vec![(UDP, first)..=(UDP, last)],
        Service::Icmp => vec![(ICMP, 0)..=(ICMP, u16::MAX), (ICMPV6, 0)..=(ICMPV6, u16::MAX)],
    });
    runs.filter(|run| !run.is_empty()).collect()
}

/// Sorts runs, and joins those that overlap.
fn merge(runs: &mut Vec<RangeInclusive<Traffic>>) {
    runs.sort_unstable_by_key(|run| *run.start());
    runs.dedup_by(|next, kept| {
        let overlaps = next.start() <= kept.end();
        if overlaps {
            *kept = *kept.start()..=*kept.end().max(next.end());
        }
        overlaps
    });
}
