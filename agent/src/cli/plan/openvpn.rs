//! The pieces of OpenVPN's config that every profile prints.

use ipnet::IpNet;

/// With data channel offload, OpenVPN adds kernel routes that compete with twinat's. Version 2.5 lacks the option.
pub const DISABLE_DCO: &str = "ignore-unknown-option disable-dco\ndisable-dco\n";

/// OpenVPN remembers each address that it routes to a client as a route of its own, and by default only 256.
const MAX_ROUTES_PER_CLIENT: u128 = 1 << 20;

/// The `max-routes-per-client` for a client with these hosts behind it, and this many iroutes.
pub fn max_routes(hosts: impl IntoIterator<Item = IpNet>, iroutes: usize) -> u128 {
    let size = |net: IpNet| 1u128 << (net.max_prefix_len() - net.prefix_len()).min(32);
    (hosts.into_iter().map(size).sum::<u128>() + 256).min(MAX_ROUTES_PER_CLIENT) + iroutes as u128
}

/// The line that tells the server that a network lies behind a client.
pub fn iroute(net: IpNet) -> String {
    match net {
        IpNet::V4(net) => format!("iroute {} {}\n", net.network(), net.netmask()),
        IpNet::V6(net) => format!("iroute-ipv6 {net}\n"),
    }
}
