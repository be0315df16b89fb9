//! Reads back from a table's sets what the table was made from.

use ipnet::Ipv4Net;
use twinat_netlink::nft::{Element, SetName};

use super::inputs::{HostInputs, RuleInputs};
use super::mutual;
use super::sets::SetId;
use crate::intent::{Access, AliasPair, Intent};

/// What an earlier agent knew.
#[derive(Clone, Debug, Default)]
pub struct Recovered {
    /// Without `host`, which follows from the namespace.
    pub inputs: RuleInputs,
    /// The callees' mappings.
    pub mappings: Vec<AliasPair>,
}

/// `read` gives a set's elements, or none if there is no such set. Of the Intent, only the sites' names and roles count.
pub fn recover<Error>(
    intent: &Intent,
    mut read: impl FnMut(&SetName) -> Result<Vec<Element>, Error>,
) -> Result<Recovered, Error> {
    let recorded = if intent.mutual().is_some() { mutual::recorded_meanings(&mut read)? } else { Vec::new() };
    let mut read = |set: SetId| read(&set.name(intent));
    let mut mappings: Vec<_> = match &intent.access {
        Access::Outbound { proxy } => read(SetId::Aliases(proxy.peer))?.iter().filter_map(from_segment).collect(),
        Access::Inbound => {
            [read(SetId::Reals)?, read(SetId::UncountedReals)?].concat().iter().filter_map(from_alias).collect()
        }
        Access::Mutual(_) => recorded,
    };
    mappings.sort_unstable();
    mappings.dedup();

    let mut aliases = |set| Ok(read(set)?.into_iter().flat_map(|element| element.key.ipv4_prefixes()).collect());
    let inputs = RuleInputs {
        refused: aliases(SetId::Mismatched)?,
        unswept: aliases(SetId::Unswept)?,
        moved: aliases(SetId::Moved)?,
        disputed: aliases(SetId::Disputed)?,
        host: HostInputs::default(),
    };
    Ok(Recovered { inputs, mappings })
}

/// The key is a part of the real range, and the value is the whole alias.
fn from_segment(element: &Element) -> Option<AliasPair> {
    let alias = element.mapped_prefix()?;
    let real = Ipv4Net::new_assert(element.key.ipv4_prefixes().first()?.addr(), alias.prefix_len());
    Some(AliasPair::new(alias, real.trunc()))
}

fn from_alias(element: &Element) -> Option<AliasPair> {
    Some(AliasPair::new(element.key.as_ipv4_prefix()?, element.mapped_prefix()?))
}
