//! Which VPN is behind a tunnel device, and what to check in it.

use std::fmt::Display;
use std::path::Path;

use twinat_netlink::route::Link;

use super::check::shell_quoted;
use super::context::Context;
use crate::text::few;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vpn {
    /// OpenVPN on a tun device. Its server picks the client by the packet's address.
    OpenVpnTun,
    WireGuard,
    /// Any other, and OpenVPN on a tap device, which needs no routes of its own.
    Other,
}

pub fn looks_like_a_tunnel(link: &Link) -> bool {
    matches!(link.kind.as_deref(), Some("tun" | "wireguard" | "ovpn" | "ovpn-dco"))
}

/// What to check when packets to `destination` go into the tunnel, and nothing comes back.
pub fn advice(context: &Context<'_>, tunnel: &Link, destination: impl Display) -> String {
    let device = &tunnel.name;
    match Vpn::behind(tunnel) {
        Vpn::OpenVpnTun => {
            format!(
                "check that OpenVPN's client is connected and has an iroute for {destination} (`twinat plan -o openvpn`)"
            )
        }
        Vpn::WireGuard => format!(
            "check that `wg show {}` has a recent handshake, and that AllowedIPs holds {destination} here and {} at the {} end",
            shell_quoted(device),
            few(context.intent.ranges_in_tunnel(context.intent.local())),
            context.callees()
        ),
        Vpn::Other => format!("check that the VPN behind {device} is connected, and carries {destination}"),
    }
}

impl Vpn {
    pub fn behind(link: &Link) -> Self {
        // WireGuard in user space has a tun device too, and a control socket of that name.
        let has_control_socket = Path::new("/run/wireguard").join(format!("{}.sock", link.name)).exists();
        match link.kind.as_deref() {
            _ if link.uses_arp => Vpn::Other,
            Some("wireguard") => Vpn::WireGuard,
            Some("tun") if link.name.starts_with("wg") || has_control_socket => Vpn::WireGuard,
            Some("tun") if link.name.starts_with("tun") => Vpn::OpenVpnTun,
            Some("ovpn" | "ovpn-dco") => Vpn::OpenVpnTun,
            _ => Vpn::Other,
        }
    }
}
