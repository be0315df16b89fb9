//! The table records what each alias stands for, in two maps that no rule uses. From them the next agent learns which
//! aliases have changed while none was running.

use std::net::Ipv4Addr;

use twinat_netlink::nft::{Element, SetKind, SetName};

use super::sets::sorted_set;
use crate::dataplane::rules::builder::Builder;
use crate::dataplane::rules::names::name;
use crate::intent::AliasPair;

const NETWORKS: &str = "alias_networks";
/// Its values are no addresses, but the numbers in `AliasPair::owner`.
const OWNERS: &str = "alias_owners";

pub(super) fn record(table: &mut Builder<'_>) {
    let pairs = table.intent.callee_pairs();
    let networks = pairs.iter().map(|pair| Element::mapping(pair.alias, pair.real));
    let owners = pairs.iter().map(|pair| Element::mapping(pair.alias, Ipv4Addr::from_bits(pair.owner).into()));
    table.generated_sets.push(sorted_set(name(NETWORKS), SetKind::PrefixMap, networks));
    table.generated_sets.push(sorted_set(name(OWNERS), SetKind::PrefixMap, owners));
}

pub fn recorded_meanings<Error>(
    mut read: impl FnMut(&SetName) -> Result<Vec<Element>, Error>,
) -> Result<Vec<AliasPair>, Error> {
    let (networks, owners) = (read(&name(NETWORKS))?, read(&name(OWNERS))?);
    let pair = |network: &Element| {
        let owner = &owners[owners.binary_search_by_key(&network.key, |owner| owner.key).ok()?];
        let owner = owner.mapped_prefix()?.addr().to_bits();
        Some(AliasPair { alias: network.key.as_ipv4_prefix()?, real: network.mapped_prefix()?, owner })
    };
    Ok(networks.iter().filter_map(pair).collect())
}
