//! The part of the Intent for a gateway whose site both calls and is called.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use nat_core::{Site, SiteId, SitePlan};
use twinat_netlink::nft::DevicePattern;

use super::peer::Probing;

/// Any site may call any other, as far as the plan permits. Each gateway translates only its own networks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mutual {
    pub plan: Arc<SitePlan>,
    /// These lead to every site that has no dedicated tunnel. The VPN must keep those sites from using each other's
    /// addresses.
    pub shared_tunnels: Vec<DevicePattern>,
    /// Each leads to one site alone.
    pub dedicated_tunnels: BTreeMap<SiteId, DevicePattern>,
    pub others: Others,
    pub probing: Probing,
}

impl Mutual {
    /// Whether `local` is the hub, and passes connections from one site to another.
    pub fn has_transit(&self, local: SiteId) -> bool {
        let is_far = |net: &IpNet| self.plan.locate(net.addr()).is_some_and(|(site, _)| site != local);
        self.plan.hub() == Some(local)
            && self.plan.permits().iter().any(|permit| permit.from.iter().any(is_far) && permit.to.iter().any(is_far))
    }

    /// Every site but `local`.
    pub fn other_sites(&self, local: SiteId) -> impl Iterator<Item = (SiteId, &Site)> {
        let sites = self.plan.sites().iter().enumerate().map(|(position, site)| (SiteId(position), site));
        sites.filter(move |&(id, _)| id != local)
    }
}

/// What happens to traffic on a shared tunnel that belongs to no site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Others {
    Drop,
    Leave,
}
