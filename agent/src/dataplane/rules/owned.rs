//! The tables that belong to the agent's socket. No other program can change them, and they go when the agent does.

use twinat_netlink::nft::{Chain, ChainKind, Hook, HookPoint, Rule, Step, Table};

use super::builder::{count, goto, jump};
use super::names::{ChainId, arp_table_name, counter_name, guard_table_name};
use super::replies::SOLICITATION_RATE;
use crate::intent::Intent;
use crate::status::DropReason;

/// A copy of the rules that stands in for a lock: whatever is done to `table`, no packet strays.
///
/// Its NAT chains run just before the table's, so a damaged map translates nothing. Its filter chains run just after
/// them, so the table still counts the drops. And its NAT chains keep the kernel's NAT hooks registered, without which
/// open connections would lose their translation.
pub fn guard_table(table: &Table) -> Table {
    // A wrong segment size sends no packet astray, and each chain costs every packet some time.
    let clamps = |rule: &Rule| {
        rule.0.iter().any(|step| {
            matches!(step, Step::ClampMss(_)) || [goto(ChainId::Clamp), jump(ChainId::Clamp)].contains(step)
        })
    };
    let mut guard = Table { name: guard_table_name(), ..table.clone() };
    guard.chains.retain_mut(|chain| {
        let had_rules = !chain.rules.is_empty();
        chain.rules.retain(|rule| !clamps(rule));
        if let Some(hook) = &mut chain.hook {
            hook.priority += if hook.kind == ChainKind::Nat { -1 } else { 1 };
        }
        let only_clamped = had_rules && chain.rules.is_empty();
        !only_clamped
    });
    guard
}

/// Limits a callee's ARP requests. Each may add an entry to the neighbour table, which all namespaces of a host share.
pub fn arp_table(intent: &Intent) -> Table {
    let limit = |tunnel| {
        let tests = [Step::InputDevice(tunnel), Step::ArpRequest, Step::Exceeds(SOLICITATION_RATE)];
        Rule(tests.into_iter().chain([count(DropReason::RateLimit), Step::Drop]).collect())
    };
    // A bond leaves such a frame to its port, which is no tunnel.
    let past_a_bond = Rule(vec![Step::ToLinkLocalMac, count(DropReason::FromTunnel), Step::Drop]);
    let rules = [past_a_bond].into_iter().chain(intent.tunnels.iter().cloned().map(limit)).collect();
    let hook = Some(Hook { kind: ChainKind::Filter, point: HookPoint::Input, priority: 0 });
    let input = Chain { name: ChainId::Input.name(), hook, rules };
    let counters = [DropReason::FromTunnel, DropReason::RateLimit].map(counter_name).into();
    Table { counters, chains: vec![input], ..Table::empty(arp_table_name()) }
}
