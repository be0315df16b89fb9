//! Picks sites and their networks out of a plan.

use ipnet::IpNet;
use nat_core::{SiteId, SitePlan};

/// The networks of some sites, as the other sites know them.
pub fn in_tunnel(plan: &SitePlan, sites: impl IntoIterator<Item = SiteId>) -> Vec<IpNet> {
    sites.into_iter().flat_map(|site| &plan.site(site).networks).map(|network| network.in_tunnel()).collect()
}

/// Every site but one.
pub fn other_sites(plan: &SitePlan, site: SiteId) -> impl Iterator<Item = SiteId> {
    (0..plan.sites().len()).map(SiteId).filter(move |&other| other != site)
}
