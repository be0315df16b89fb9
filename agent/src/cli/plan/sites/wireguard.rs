//! `-o wireguard`: the `AllowedIPs` of each peer of one site.

use std::fmt::Write;

use ipnet::IpNet;
use nat_core::{Site, SiteId, SitePlan};

use super::selection::{in_tunnel, other_sites};
use crate::input::BadInput;

pub fn allowed_ips(plan: &SitePlan, id: SiteId) -> Result<String, BadInput> {
    let site = plan.site(id);
    if needs_openvpn(site) {
        return Err(BadInput::new(format!(
            "--site {}: with no agent and no `tunnel`, only OpenVPN can translate for it; give it a `tunnel`",
            site.name
        )));
    }
    let mut text = format!("# For the [Peer] sections of the WireGuard config at {}.\n", site.name);
    if site.has_agent {
        text += "# The agent keeps the routes, so wg-quick needs `Table = off` under [Interface].\n";
    } else {
        text += "# This site has no agent, so let wg-quick add the routes, and set net.ipv4.ip_forward=1.\n";
    }
    for (peer, networks) in peers(plan, id) {
        text.push('\n');
        if let Some(device) = &peer.tunnel {
            _ = writeln!(text, "# The next peer is the only one of the device {device}.");
        }
        let networks: Vec<_> = networks.iter().map(IpNet::to_string).collect();
        _ = writeln!(text, "# {}\nAllowedIPs = {}", peer.name, networks.join(", "));
    }
    Ok(text)
}

/// Each site that `id` has a tunnel to, with the sources that may come from there.
fn peers(plan: &SitePlan, id: SiteId) -> Vec<(&Site, Vec<IpNet>)> {
    let direct = |peer: SiteId| {
        let site = plan.site(peer);
        // Without an agent, a site sends its real addresses, and the hub translates them behind the device.
        let networks = site.networks.iter().map(|net| if site.has_agent { net.in_tunnel() } else { net.real });
        (site, networks.collect())
    };
    match plan.hub() {
        None => plan.partners(id).into_iter().map(direct).collect(),
        Some(hub) if hub == id => other_sites(plan, id).map(direct).filter(|(site, _)| !needs_openvpn(site)).collect(),
        Some(hub) => {
            // The hub counts even if it is no partner, since ICMP errors come from its address.
            let mut behind_hub = plan.partners(id);
            behind_hub.insert(hub);
            vec![(plan.site(hub), in_tunnel(plan, behind_hub))]
        }
    }
}

fn needs_openvpn(site: &Site) -> bool {
    !site.has_agent && site.tunnel.is_none()
}
