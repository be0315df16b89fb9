//! Other programs' packet filters as plain data, and what they would do to a packet.
//!
//! nftables and iptables-legacy share this one form. What it cannot express is an unknown test, so a prediction is
//! either certain or says that it is not. Only `read` touches the kernel.

mod model;
mod netmap;
mod packet;
mod read;
mod walk;

pub use model::{Rewrite, Table};
pub use netmap::{NETMAP_REMEDY, Netmap, netmaps};
pub use packet::Packet;
pub use read::{legacy_tables, nftables_tables, read_netmaps};
pub use walk::Prediction;
