//! The nftables table that the Intent calls for. docs/how-it-works.md follows a packet through it.
//!
//! `outbound` has the rules of a site that calls its peers, `inbound` those of a site that is called, and `common`
//! those that every site has. All that grows with the number of ranges is in `sets`.

mod builder;
mod common;
mod inbound;
mod names;
mod outbound;
mod sets;

use ipnet::Ipv4Net;
use twinat_netlink::nft::Table;

pub use names::table_name;
pub(super) use names::{counter_name, name};
pub use sets::connection_series;
pub(super) use sets::{counting_set, refusal_set};

use crate::intent::{Access, Intent};

/// New connections to the `refused` aliases are rejected.
pub fn desired(intent: &Intent, refused: &[Ipv4Net]) -> Table {
    let mut table = builder::Builder::new(intent);
    match &intent.access {
        Access::Outbound { proxy } => outbound::add_rules(&mut table, proxy),
        Access::Inbound => inbound::add_rules(&mut table),
    }
    common::add_rules(&mut table);
    table.finish(refused)
}
