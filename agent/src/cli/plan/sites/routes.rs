//! `-o routes`: what a LAN's router must send to the gateway.

use ipnet::IpNet;
use nat_core::{SiteId, SitePlan};

use super::selection::in_tunnel;

/// Shell commands for a Linux router. Neighbouring networks are joined, since a router may be set up by hand.
pub fn for_lan(plan: &SitePlan, id: SiteId) -> String {
    let site = plan.site(id);
    // Behind masquerade, the replies to callers go to the gateway's own address, and need no route.
    let far_sites = if site.masquerade { plan.callees(id) } else { plan.partners(id) };
    let networks = IpNet::aggregate(&in_tunnel(plan, far_sites));
    if networks.is_empty() {
        return format!("# The LAN of {} needs no routes.\n", site.name);
    }
    let mut text = format!(
        "# For the LAN router of {}, unless the gateway is that router.\n\
         # Set GATEWAY to the gateway's address in the LAN{}.\n",
        site.name,
        if networks.iter().any(|net| net.addr().is_ipv6()) { ", and GATEWAY6 to its IPv6 address" } else { "" },
    );
    text.extend(networks.iter().map(|net| match net {
        IpNet::V4(_) => format!("ip route add {net} via $GATEWAY\n"),
        IpNet::V6(_) => format!("ip -6 route add {net} via $GATEWAY6\n"),
    }));
    text
}
