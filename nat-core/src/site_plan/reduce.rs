//! Cuts a request down to what one site needs to know.

use super::{AllowRule, Endpoint, SiteName, SitePlan, SitesRequest};
use crate::SiteId;

impl SitePlan {
    /// A request with only `site`, its partners and the hub, in which `site` may dial and be dialled as in this plan.
    ///
    /// The hub forwards between all sites, so it gets the whole request. A site of a mesh that has no partner gets a
    /// request with itself alone, which is not valid.
    pub fn request_for(&self, site: SiteId) -> SitesRequest {
        let whole = self.request();
        if self.hub() == Some(site) {
            return whole.clone();
        }
        let known = self.partners(site).into_iter().chain([site]).chain(self.hub()).map(|id| &self.site(id).name);
        let name = &self.site(site).name;
        SitesRequest {
            hub: whole.hub.clone(),
            sites: known.map(|name| (name.clone(), whole.sites[name].clone())).collect(),
            allow: whole.allow.as_ref().map(|rules| rules.iter().filter_map(|rule| narrowed(rule, name)).collect()),
        }
    }
}

/// The part of a rule that concerns `site`. It names only that site and its partners.
fn narrowed(rule: &AllowRule, site: &SiteName) -> Option<AllowRule> {
    let own_part = |endpoints: &[Endpoint]| match endpoints.contains(&Endpoint::Any) {
        true => vec![Endpoint::Site(site.clone())],
        false => endpoints.iter().filter(|endpoint| endpoint.site() == Some(site)).cloned().collect(),
    };
    let (from, to) = (own_part(&rule.from), own_part(&rule.to));
    match (from.is_empty(), to.is_empty()) {
        (true, true) => None,
        (false, true) => Some(AllowRule { from, ..rule.clone() }),
        (true, false) => Some(AllowRule { to, ..rule.clone() }),
        (false, false) => Some(rule.clone()),
    }
}
