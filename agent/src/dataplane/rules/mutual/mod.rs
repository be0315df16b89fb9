//! The rules of a gateway whose site both calls and is called. docs/how-it-works.md follows a packet through them.
//!
//! `screen` makes sure that a packet's source tells its site. `admit` then judges each new connection by the `policy`,
//! marks it and translates it, and lets only marked connections cross. `exit` checks what leaves, and `agentless` does
//! for a site with no agent what that agent would have done.

mod admit;
mod agentless;
mod exit;
mod meanings;
mod parts;
mod policy;
mod screen;
mod sets;

use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::TcpFlags;

use super::builder::{Builder, jump, rare_flags};
use super::names::ChainId;
use crate::intent::Mutual;

pub(super) use meanings::recorded_meanings;
pub use sets::{Direction, byte_counting_sets};

pub(super) fn add_rules(table: &mut Builder<'_>, mutual: &Mutual) {
    sets::add(table, mutual);
    meanings::record(table);
    screen::add_rules(table, mutual);
    clamp_syns(table);
    admit::add_rules(table, mutual);
    exit::add_rules(table, mutual);
    agentless::translate_on_the_way_out(table, mutual);
}

/// Lowers the segment size that a SYN announces. This host's sockets take it from the route by themselves.
fn clamp_syns(table: &mut Builder<'_>) {
    let mss = table.intent.mss;
    let own = [ChainId::Input, ChainId::Output].into_iter().filter(|_| mss.is_some());
    for chain in own.chain([ChainId::Forward]) {
        table.add(chain, rare_flags(TcpFlags::AnySyn).chain([jump(ChainId::Clamp)]));
    }
    table.add_per_tunnel(ChainId::Clamp, InputDevice, [ClampMss(mss), Return]);
    table.add_per_tunnel(ChainId::Clamp, OutputDevice, [ClampMss(mss), Return]);
}
