//! A set of addresses, in a form that both a rule and the classifier can test.

use std::net::IpAddr;

use ipnet::IpNet;
use twinat_netlink::nft::Interval;

/// Disjoint intervals, in address order. Ranges that touch or overlap are merged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressSet(Vec<Interval>);

impl AddressSet {
    pub fn contains(&self, address: IpAddr) -> bool {
        let first_candidate = self.0.partition_point(|interval| interval.last < address);
        self.0.get(first_candidate).is_some_and(|interval| interval.first <= address)
    }
}

impl<Net: Into<IpNet>> FromIterator<Net> for AddressSet {
    fn from_iter<I: IntoIterator<Item = Net>>(nets: I) -> Self {
        AddressSet(Interval::merge(nets.into_iter().map(Into::into)))
    }
}

impl IntoIterator for AddressSet {
    type Item = Interval;
    type IntoIter = std::vec::IntoIter<Interval>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
