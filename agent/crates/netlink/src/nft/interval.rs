//! Runs of addresses, which is how nftables sets hold ranges.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv4Subnets};

/// An inclusive run of addresses of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl Interval {
    /// The interval as a prefix, if it is one.
    pub fn as_prefix(self) -> Option<IpNet> {
        Some(self.enclosing_prefix()).filter(|&net| Interval::from(net) == self)
    }

    /// The same for IPv4 alone.
    pub fn as_ipv4_prefix(self) -> Option<Ipv4Net> {
        match self.as_prefix()? {
            IpNet::V4(prefix) => Some(prefix),
            IpNet::V6(_) => None,
        }
    }

    /// The smallest prefix that holds the interval.
    pub fn enclosing_prefix(self) -> IpNet {
        let host_bits = u128::BITS - (bits(self.first) ^ bits(self.last)).leading_zeros();
        IpNet::new_assert(self.first, IpNet::from(self.first).max_prefix_len().saturating_sub(host_bits as u8)).trunc()
    }

    /// The prefixes that make up an IPv4 interval.
    pub fn ipv4_prefixes(self) -> Vec<Ipv4Net> {
        match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Ipv4Subnets::new(first, last, 0).collect(),
            _ => Vec::new(),
        }
    }

    /// The same addresses in as few intervals as can hold them, in order.
    pub fn merge(nets: impl IntoIterator<Item = IpNet>) -> Vec<Interval> {
        let mut intervals: Vec<_> = nets.into_iter().map(Interval::from).collect();
        intervals.sort_unstable();
        intervals.dedup_by(|next, run| {
            let joins =
                next.first.is_ipv4() == run.last.is_ipv4() && bits(next.first) <= bits(run.last).saturating_add(1);
            if joins {
                run.last = run.last.max(next.last);
            }
            joins
        });
        intervals
    }
}

impl From<IpNet> for Interval {
    fn from(net: IpNet) -> Self {
        Interval { first: net.network(), last: net.broadcast() }
    }
}

impl From<Ipv4Net> for Interval {
    fn from(net: Ipv4Net) -> Self {
        IpNet::V4(net).into()
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
