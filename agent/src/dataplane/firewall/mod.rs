//! Other programs' packet filters as plain data, and what they would do to a packet.
//!
//! nftables and iptables-legacy share this one form. What it cannot express is an unknown test, so a prediction is
//! either certain or says that it is not. Only `read` touches the kernel.

mod journey;
mod listing;
mod marks;
mod model;
mod netmap;
mod packet;
mod read;
mod walk;

pub use journey::{Addresses, CLIENT_PORT, Firewalls, Stage, Visit, running_order};
pub use marks::Bits;
pub use model::{Rewrite, Table};
pub use netmap::{NETMAP_REMEDY, Netmap, netmaps};
pub use packet::Packet;
pub use read::read_netmaps;
