//! Whether a tracked connection agrees with the Intent of a gateway whose site both calls and is called.

use std::net::IpAddr;
use std::sync::Arc;

use nat_core::{Policy, Site, SiteId, SitePlan};
use twinat_netlink::conntrack::{Flow, Tuple};

use crate::intent::address_set::AddressSet;
use crate::intent::mutual::Mutual;

pub(super) struct MutualClassifier {
    pub plan: Arc<SitePlan>,
    local: SiteId,
    policy: Policy,
    probes: Policy,
}

impl MutualClassifier {
    pub fn new(mutual: &Mutual, local: SiteId) -> Self {
        let plan = mutual.plan.clone();
        let policy = Policy::new(plan.permits().iter().cloned());
        MutualClassifier { policy, probes: Policy::new(plan.probe_permits(mutual.probing.port)), plan, local }
    }

    /// Whether another site has this address in the tunnel.
    pub fn is_far(&self, address: IpAddr) -> bool {
        self.plan.locate(address).is_some_and(|(site, _)| site != self.local)
    }

    /// The addresses that a connection has in the tunnel, or `None` if no other site has a part in it.
    pub fn in_tunnel(&self, flow: &Flow) -> Option<Tuple> {
        let outbound = flow.reply.reversed();
        if self.is_far(flow.original.source.ip()) {
            Some(flow.original)
        } else {
            self.is_far(outbound.destination.ip()).then_some(outbound)
        }
    }

    pub fn is_probe(&self, flow: &Flow) -> bool {
        self.in_tunnel(flow).is_some_and(|tuple| allows(&self.probes, flow, tuple))
    }

    /// Whether the rules would admit the connection, and translate it as it is translated. `tuple` is what `in_tunnel`
    /// gives, and `own_addresses` are this host's.
    pub fn is_right(&self, flow: &Flow, tuple: Tuple, own_addresses: &AddressSet) -> bool {
        let (source, destination) = (tuple.source.ip(), tuple.destination.ip());
        let (is_allowed, is_probe) = (allows(&self.policy, flow, tuple), allows(&self.probes, flow, tuple));
        if !self.is_far(source) {
            let sender = flow.original.source.ip();
            let is_the_agents =
                own_addresses.contains(sender) && self.site().agent_address().map(IpAddr::V4) == Some(source);
            return if is_the_agents {
                is_allowed || is_probe
            } else {
                is_allowed && self.site().to_tunnel(sender) == Some(source)
            };
        }
        let (new_source, new_destination) = (flow.reply.destination.ip(), flow.reply.source.ip());
        if self.is_far(destination) {
            let is_untouched = (new_source, new_destination) == (source, destination);
            return self.plan.hub() == Some(self.local) && is_untouched && (is_allowed || is_probe);
        }
        let ends_here = own_addresses.contains(new_destination);
        if is_probe {
            return ends_here;
        }
        // A change of `masquerade` spares the connections that work.
        let source_is_right = ends_here || flow.replied || self.site().masquerade == (new_source != source);
        is_allowed && source_is_right && self.site().to_real(destination) == Some(new_destination)
    }

    fn site(&self) -> &Site {
        self.plan.site(self.local)
    }
}

fn allows(policy: &Policy, flow: &Flow, Tuple { source, destination }: Tuple) -> bool {
    policy.allows(source.ip(), destination.ip(), flow.protocol, destination.port())
}
