//! Decides whether a nominated direction may be cached.

use std::net::IpAddr;

use nat_core::SiteName;
use twinat_netlink::conntrack::{Flow, Tuple};

use crate::intent::{CUT_MARK, Intent, STALE_MARK, TUNNEL_MARK};

/// In the kernel's `enum tcp_conntrack`.
pub const TCP_ESTABLISHED: u8 = 3;

/// A packet that the slow path has forwarded, with its addresses as conntrack sees them.
pub struct Passage<'a> {
    /// Before NAT.
    pub arrived: Tuple,
    /// After NAT.
    pub left: Tuple,
    /// The sites whose byte counts it belongs in.
    pub from_site: Option<&'a SiteName>,
    pub to_site: Option<&'a SiteName>,
}

impl<'a> Passage<'a> {
    /// From the packet's device and addresses on its way in, and on its way out.
    pub fn new(intent: &'a Intent, (input, mut arrived): (&str, Tuple), (output, mut left): (&str, Tuple)) -> Self {
        arrived.source.set_ip(as_tracked(intent, input, arrived.source.ip()));
        left.destination.set_ip(as_tracked(intent, output, left.destination.ip()));
        let site = |device, address| {
            let plan = &intent.mutual().filter(|_| intent.is_tunnel(device))?.plan;
            Some(&plan.site(plan.locate(address)?.0).name)
        };
        Passage {
            arrived,
            left,
            from_site: site(input, arrived.source.ip()),
            to_site: site(output, left.destination.ip()),
        }
    }

    /// Whether it belongs to this connection, and the rules have let that cross, and it is established.
    pub fn may_be_cached_for(&self, flow: &Flow) -> bool {
        let directions = [(flow.original, flow.reply), (flow.reply, flow.original)];
        directions.contains(&(self.arrived, self.left.reversed()))
            && flow.mark & (TUNNEL_MARK | CUT_MARK | STALE_MARK) == TUNNEL_MARK
            && flow.replied
            && flow.tcp_state.is_none_or(|state| state == TCP_ESTABLISHED)
    }
}

/// Behind its dedicated tunnel, a site with no agent has its real addresses. Conntrack sees only their aliases.
fn as_tracked(intent: &Intent, device: &str, address: IpAddr) -> IpAddr {
    let alias = || {
        let mutual = intent.mutual()?;
        let (&site, _) = mutual.dedicated_tunnels.iter().find(|(_, tunnel)| tunnel.matches(device))?;
        Some(mutual.plan.site(site)).filter(|site| !site.has_agent)?.to_tunnel(address)
    };
    alias().unwrap_or(address)
}
