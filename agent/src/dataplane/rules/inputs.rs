//! What the rules depend on besides the Intent.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};

use crate::intent::Host;

/// What an agent finds out while it runs. The lists are aliases of the callees, in as few prefixes as can hold them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuleInputs {
    /// No new connection goes to these, because the peer maps them differently or may do so.
    pub refused: Vec<Ipv4Net>,
    /// These have just been given to other hosts, and connections with their former meaning may still be tracked.
    pub unswept: Vec<Ipv4Net>,
    /// At a callee: these have lost or changed their meaning at some time in this namespace's life.
    pub moved: Vec<Ipv4Net>,
    /// At a callee: a caller says that it maps some of these differently.
    pub disputed: Vec<Ipv4Net>,
    pub host: HostInputs,
}

/// What follows from the host's own addresses and routes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostInputs {
    /// At a caller that has addresses without an alias: the alias of this host, which the proxy gets in their place.
    pub own_alias: Option<Ipv4Addr>,
    /// The callees' untranslated ranges that this site uses too.
    pub shared_ranges: BTreeSet<IpNet>,
    /// At a callee: where the agent takes canaries.
    pub canary_addresses: Vec<IpAddr>,
}

impl HostInputs {
    pub fn of(host: &Host<'_>) -> Self {
        HostInputs {
            own_alias: host.alias_for_other_sources(),
            shared_ranges: host.shared_ranges(),
            canary_addresses: host.canary_addresses(),
        }
    }
}
