//! The contents of the sets and maps. All that grows with the plan is here, so the rules do not grow.

use ipnet::{IpNet, Ipv4Net};
use nat_core::{Class, Plan, Side};

use super::{Element, Interval, Set, SetName};

/// Up to this many shoot mappings, connections are counted for each. Above it, for each class.
pub const MAX_COUNTED_MAPPINGS: usize = 256;

/// One series of the connection counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counted {
    pub class: Class,
    /// `None` for a whole class.
    pub real: Option<Ipv4Net>,
    pub alias: Ipv4Net,
}

pub fn counted(plan: &Plan) -> Vec<Counted> {
    let mappings = plan.mappings().iter().filter(|mapping| mapping.class.side() == Side::Shoot);
    if mappings.clone().count() <= MAX_COUNTED_MAPPINGS {
        return mappings.map(|m| Counted { class: m.class, real: Some(m.real), alias: m.alias }).collect();
    }
    let pools = plan.pools().filter(|(class, _)| class.side() == Side::Shoot);
    pools.map(|(class, alias)| Counted { class, real: None, alias }).collect()
}

pub(super) fn set(name: SetName, plan: &Plan, mismatched: &[Ipv4Net]) -> Set {
    let plain = |key| Element { key, value: None };
    let mut elements: Vec<Element> = match name {
        SetName::SeedAliases => aliases(plan, Side::Seed),
        SetName::ShootAliases => aliases(plan, Side::Shoot),
        SetName::ShootReals | SetName::UncountedReals => {
            (plan.mappings().iter().filter(|mapping| mapping.class.side() == Side::Shoot))
                .map(|mapping| Element { key: mapping.alias.into(), value: Some(mapping.real.into()) })
                .collect()
        }
        SetName::ShootRanges | SetName::ShootRanges6 => {
            let shoot = plan.ranges().iter().filter(|range| range.class.side() == Side::Shoot);
            let nets = shoot.map(|range| range.cidr).filter(|net| net.addr().is_ipv6() == name.is_ipv6());
            Interval::merge(nets).into_iter().map(plain).collect()
        }
        SetName::Connections => counted(plan).into_iter().map(|series| plain(series.alias.into())).collect(),
        SetName::Mismatched => {
            Interval::merge(mismatched.iter().copied().map(IpNet::V4)).into_iter().map(plain).collect()
        }
    };
    elements.sort_unstable();
    Set { name, elements }
}

/// A map cannot hold nested keys, so ranges are cut into segments. The kernel keeps the host bits that the *value*
/// leaves free, so each segment's value is its range's whole alias.
fn aliases(plan: &Plan, side: Side) -> Vec<Element> {
    let element = |segment: nat_core::Segment| Element {
        key: Interval { first: segment.first.0.into(), last: segment.last.0.into() },
        value: Some(segment.mapping.alias.into()),
    };
    plan.segments(side).into_iter().map(element).collect()
}
