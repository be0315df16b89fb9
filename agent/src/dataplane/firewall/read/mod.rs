//! Reads other programs' packet filters. It never changes one, and causes none to be made.

mod expressions;
mod legacy;
mod nftables;
mod xt;

pub use legacy::legacy_tables;
pub use nftables::nftables_tables;

use twinat_netlink::Error;
use twinat_netlink::nft::Nftables;

use super::model::Family;
use super::netmap::{Netmap, netmaps};

/// The IPv4 NETMAP rules of both backends of iptables. It reads only their `nat` tables.
pub fn read_netmaps(nftables: &mut Nftables) -> Result<Vec<Netmap>, Error> {
    // Both backends use the same kernel module. While that is not loaded, a large table need not be read.
    let targets = std::fs::read_to_string("/proc/thread-self/net/ip_tables_targets");
    if targets.as_ref().is_ok_and(|targets| !targets.contains("NETMAP")) {
        return Ok(Vec::new());
    }
    let is_wanted = |family, name: &str| family == Family::Ip && name == "nat";
    let mut tables = nftables::tables_where(nftables, is_wanted)?;
    // Only root may read the lists in `/proc`, and without those no legacy table can be read safely.
    if !targets.is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied) {
        tables.extend(legacy::tables_where(is_wanted)?);
    }
    Ok(tables.iter().flat_map(netmaps).collect())
}
