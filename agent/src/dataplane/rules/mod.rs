//! The nftables tables that the Intent calls for. docs/how-it-works.md follows a packet through them.
//!
//! A site that calls its peers has the rules of `outbound` for what it sends, and of `replies` for what comes back. A
//! site that is called has those of `inbound`, and both have those of `common`. All that grows with the number of
//! ranges is in `sets`. A site that both calls and is called has the rules of `mutual` instead.
//!
//! Going to another chain costs a packet about as much as several tests. So a base chain may begin with a *shortcut*: a
//! rule that does for the most common packets what the later chains would do.

mod builder;
mod canary;
mod common;
mod drops;
mod inbound;
mod inputs;
mod mutual;
mod names;
mod outbound;
mod owned;
mod recover;
mod replies;
mod sets;

use twinat_netlink::nft::Table;

pub(super) use common::{PRESENCE_ALIAS, PRESENCE_TARGET};
pub(super) use drops::sample_sets;
pub use inputs::{HostInputs, RuleInputs};
pub(super) use mutual::{Direction, byte_counting_sets};
pub use names::{AFTER_SNAT, name, nat_priority, own_tables};
pub(super) use names::{arp_table_name, counter_name, guard_table_name, table_name};
pub use owned::arp_table;
pub(super) use owned::guard_table;
pub use recover::{Recovered, recover};
pub use sets::connection_series;
pub(super) use sets::counting_set;

use crate::intent::{Access, Intent};

pub fn desired(intent: &Intent, inputs: &RuleInputs) -> Table {
    let mut table = builder::Builder::new(intent, inputs);
    match &intent.access {
        Access::Outbound { proxy } => {
            replies::add_rules(&mut table);
            outbound::add_rules(&mut table, proxy);
            common::add_rules(&mut table);
        }
        Access::Inbound => {
            inbound::add_rules(&mut table);
            common::add_rules(&mut table);
        }
        Access::Mutual(mutual) => mutual::add_rules(&mut table, mutual),
    }
    common::show_presence(&mut table);
    table.finish()
}
