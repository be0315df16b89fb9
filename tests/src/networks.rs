//! The ranges of a lab, and their aliases as gardener/vpn2 would choose them.
//!
//! The aliases are worked out here, apart from nat-core, so that the lab checks the plan independently.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};

/// Parses an address that a test spelled out.
#[track_caller]
pub fn ip(text: impl ToString) -> IpAddr {
    let text = text.to_string();
    text.parse().unwrap_or_else(|_| panic!("{text:?} is no address"))
}

/// An address that a test spelled out, with a port.
#[track_caller]
pub fn socket_address(address: impl ToString, port: u16) -> SocketAddr {
    SocketAddr::new(ip(address), port)
}

/// Parses a range that a test spelled out.
#[track_caller]
pub fn net(text: &str) -> IpNet {
    text.trim().parse().unwrap_or_else(|_| panic!("{text:?} is no range"))
}

/// Whether `address` lies in one of the default pools, 241.0.0.0/8 to 244.0.0.0/8.
pub fn in_pool(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if (241..=244).contains(&address.octets()[0]))
}

/// A real range and its alias.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mapping {
    /// The range as its own cluster knows it.
    pub real: Ipv4Net,
    /// The range as the tunnel carries it.
    pub alias: Ipv4Net,
}

/// The ranges of the seed and the shoot, families mixed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Networks {
    /// The seed ends live in the first range of each family.
    pub seed_pods: Vec<IpNet>,
    /// The shoot ends live in the first range of each family.
    pub shoot_pods: Vec<IpNet>,
    /// The shoot's service ranges.
    pub shoot_services: Vec<IpNet>,
    /// The shoot's node ranges.
    pub shoot_nodes: Vec<IpNet>,
}

impl Networks {
    /// Takes four comma lists, which may be empty.
    pub fn new(seed_pods: &str, shoot_pods: &str, shoot_services: &str, shoot_nodes: &str) -> Self {
        let list = |text: &str| text.split(',').filter(|item| !item.is_empty()).map(net).collect();
        Self {
            seed_pods: list(seed_pods),
            shoot_pods: list(shoot_pods),
            shoot_services: list(shoot_services),
            shoot_nodes: list(shoot_nodes),
        }
    }

    /// The default. Pods are 10.100.0.0/16 on both sides, shoot services 10.96.0.0/20, shoot nodes 10.250.8.0/22.
    pub fn overlapping() -> Self {
        Self::new("10.100.0.0/16", "10.100.0.0/16", "10.96.0.0/20", "10.250.8.0/22")
    }

    /// Like [`Networks::overlapping`], but the shoot's pods are 10.200.0.0/16.
    pub fn disjoint() -> Self {
        Self::new("10.100.0.0/16", "10.200.0.0/16", "10.96.0.0/20", "10.250.8.0/22")
    }

    /// Adds IPv6: seed pods 2001:db8:5eed::/64, and shoot pods, services and nodes in 2001:db8:1::, :2:: and :3::.
    pub fn dual_stack(mut self) -> Self {
        self.seed_pods.push(net("2001:db8:5eed::/64"));
        self.shoot_pods.push(net("2001:db8:1::/64"));
        self.shoot_services.push(net("2001:db8:2::/112"));
        self.shoot_nodes.push(net("2001:db8:3::/64"));
        self
    }

    /// All of the shoot's ranges: pods, then services, then nodes.
    pub fn shoot_ranges(&self) -> impl Iterator<Item = IpNet> {
        self.shoot_pods.iter().chain(&self.shoot_services).chain(&self.shoot_nodes).copied()
    }

    /// The seed's IPv4 pod ranges, which keep their low 24 bits in 241.0.0.0/8.
    pub fn seed_mappings(&self) -> Vec<Mapping> {
        ipv4(&self.seed_pods).map(|real| mapping(real, 241 << 24 | real.network().to_bits() & 0x00ff_ffff)).collect()
    }

    /// The shoot's IPv4 ranges, packed into their pools with the largest first.
    pub fn shoot_mappings(&self) -> Vec<Mapping> {
        let mut mappings = Vec::new();
        for (ranges, pool) in [(&self.shoot_pods, 244), (&self.shoot_services, 243), (&self.shoot_nodes, 242)] {
            let mut ranges: Vec<_> = ipv4(ranges).collect();
            ranges.sort_by_key(Ipv4Net::prefix_len);
            let mut next: u32 = pool << 24;
            for real in ranges {
                mappings.push(mapping(real, next));
                next += real.hostmask().to_bits() + 1;
            }
        }
        mappings
    }

    /// The alias of a real shoot address, by the longest prefix.
    #[track_caller]
    pub fn shoot_alias(&self, real: impl ToString) -> IpAddr {
        alias_in(&self.shoot_mappings(), ip(real))
    }

    /// The alias of a real seed pod address.
    #[track_caller]
    pub fn seed_alias(&self, real: impl ToString) -> IpAddr {
        alias_in(&self.seed_mappings(), ip(real))
    }

    /// The variables through which Gardener hands the ranges to vpn2.
    pub fn vpn2_variables(&self) -> [(&'static str, String); 4] {
        [
            ("SEED_POD_NETWORK", comma_list(&self.seed_pods)),
            ("SHOOT_POD_NETWORKS", comma_list(&self.shoot_pods)),
            ("SHOOT_SERVICE_NETWORKS", comma_list(&self.shoot_services)),
            ("SHOOT_NODE_NETWORKS", comma_list(&self.shoot_nodes)),
        ]
    }
}

impl Default for Networks {
    fn default() -> Self {
        Self::overlapping()
    }
}

pub(crate) fn comma_list(ranges: &[IpNet]) -> String {
    ranges.iter().map(IpNet::to_string).collect::<Vec<_>>().join(",")
}

/// The address at `offset` in the first range of each family, IPv4 first. A small range keeps the offset's low bits.
pub(crate) fn addresses_at(ranges: &[IpNet], offset: u32) -> Vec<IpAddr> {
    let v4 = ipv4(ranges).next().map(|range| IpAddr::V4(range.network() | Ipv4Addr::from(offset) & range.hostmask()));
    let v6 = ranges.iter().find_map(|range| match range {
        IpNet::V6(range) => Some(IpAddr::V6((range.network().to_bits() | u128::from(offset)).into())),
        IpNet::V4(_) => None,
    });
    v4.into_iter().chain(v6).collect()
}

fn ipv4(ranges: &[IpNet]) -> impl Iterator<Item = Ipv4Net> {
    ranges.iter().filter_map(|range| if let IpNet::V4(range) = range { Some(*range) } else { None })
}

fn mapping(real: Ipv4Net, alias: u32) -> Mapping {
    Mapping { real, alias: Ipv4Net::new_assert(alias.into(), real.prefix_len()) }
}

#[track_caller]
fn alias_in(mappings: &[Mapping], real: IpAddr) -> IpAddr {
    let IpAddr::V4(real) = real else { panic!("{real} has no alias: IPv6 is not translated") };
    let holders = mappings.iter().filter(|mapping| mapping.real.contains(&real));
    let best = holders.min_by_key(|mapping| Reverse(mapping.real.prefix_len()));
    let best = best.unwrap_or_else(|| panic!("{real} is in no range"));
    IpAddr::V4(best.alias.network() | real & best.real.hostmask())
}
