//! Finds the addresses that a pod cannot do without, besides its own and its gateways.

use std::net::IpAddr;

use crate::intent::EssentialAddress;

/// Those of this process.
pub fn own() -> Vec<EssentialAddress> {
    let resolv_conf = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    from(&String::from_utf8_lossy(&resolv_conf), std::env::var("KUBERNETES_SERVICE_HOST").ok().as_deref())
}

/// From the text of a `resolv.conf`, and the value of `KUBERNETES_SERVICE_HOST`.
pub fn from(resolv_conf: &str, api_server: Option<&str>) -> Vec<EssentialAddress> {
    let essential =
        |text: &str, role| Some(EssentialAddress { address: text.split('%').next()?.parse::<IpAddr>().ok()?, role });
    let servers =
        resolv_conf.lines().filter_map(|line| line.trim().strip_prefix("nameserver")?.split_whitespace().next());
    let api_server = api_server.and_then(|host| essential(host.trim(), "KUBERNETES_SERVICE_HOST"));
    servers.filter_map(|server| essential(server, EssentialAddress::RESOLVER)).take(16).chain(api_server).collect()
}
