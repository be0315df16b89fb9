//! Compares what a site says of itself with what this gateway's settings say of it.

use ipnet::Ipv4Net;
use nat_core::Site;

use crate::intent::{AliasChanges, AliasPair};

/// If a network differs in more parts than this, all of it is refused. So a site cannot make the list of refusals long.
const MAX_PARTS: usize = 8;

/// All addresses are those in the tunnel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Comparison {
    /// The first contradiction, as a phrase.
    pub mismatch: Option<String>,
    /// What would lead to other hosts than this gateway's settings say.
    pub conflicting: Vec<Ipv4Net>,
    /// What the site does not have. That is normal while a new network is rolled out.
    pub lacking: Vec<Ipv4Net>,
}

/// A site's IPv4 networks, in the order of their addresses in the tunnel. One with no alias is its own alias.
pub(super) fn networks_of(site: &Site) -> Vec<AliasPair> {
    // A reply names no owner for each network, so none is compared.
    let pairs = AliasPair::of_site(site).map(|pair| AliasPair::new(pair.alias, pair.real));
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_unstable_by_key(|pair| pair.alias.network());
    pairs
}

/// The parts of `networks` that lie in `nets`, which are sorted and disjoint.
pub(super) fn parts_in(networks: &[AliasPair], nets: &[Ipv4Net]) -> Vec<Ipv4Net> {
    let mut parts = Vec::new();
    for &AliasPair { alias, .. } in networks {
        let first = nets.partition_point(|net| net.broadcast() < alias.network());
        let overlapping = nets[first..].iter().take_while(|net| net.network() <= alias.broadcast());
        // Two prefixes that overlap are nested, so they share the smaller one.
        parts.extend(overlapping.map(|&net| if alias.contains(&net) { net } else { alias }));
    }
    parts
}

/// Both lists are a site's networks, in the order of their addresses in the tunnel. Those that only `theirs` has do no
/// harm, since this gateway sends nothing to them.
pub(super) fn compare(ours: &[AliasPair], theirs: &[AliasPair]) -> Comparison {
    let mut comparison = Comparison::default();
    for &our in ours {
        let AliasChanges { reassigned, removed, .. } = AliasChanges::between(&[our], theirs);
        if let Some(&part) = reassigned.first()
            && let Some(&their) = theirs.iter().find(|their| their.alias.contains(&part))
        {
            let (here, there) = (real_part(our, part), real_part(their, part));
            comparison.mismatch.get_or_insert_with(|| format!("{part} stands for {here} here, but {there} there"));
        }
        let bounded = |parts: Vec<Ipv4Net>| if parts.len() > MAX_PARTS { vec![our.alias] } else { parts };
        comparison.conflicting.extend(bounded(reassigned));
        comparison.lacking.extend(bounded(removed));
    }
    comparison
}

/// The real addresses that a part of the pair's alias stands for.
fn real_part(pair: AliasPair, part: Ipv4Net) -> Ipv4Net {
    Ipv4Net::new_assert(pair.real.network() | part.network() & pair.real.hostmask(), part.prefix_len())
}
