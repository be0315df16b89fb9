//! iptables' NETMAP rules. With those vpn2 translates between real ranges and aliases, as twinat does.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use twinat_netlink::nft::{Field, HookPoint};

use super::model::{Action, Rewrite, Table};
use super::walk::RuleRef;

/// What to do about a rule that maps an alias differently.
pub const NETMAP_REMEDY: &str = "give twinat the ranges of vpn2's variables in their order, with --compat vpn2 and no pins; \
                                 if vpn2's rules are the stale ones, restart the pod";

/// A rule that puts the addresses of one prefix into another, and keeps their host bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Netmap {
    pub from: Ipv4Net,
    pub to: Ipv4Net,
    /// Which rule it is, for messages.
    pub rule: String,
}

impl Netmap {
    /// What the rule makes of an address in `from`.
    pub fn apply(&self, address: Ipv4Addr) -> Ipv4Addr {
        self.to.network() | address & self.to.hostmask()
    }
}

pub fn netmaps(table: &Table) -> Vec<Netmap> {
    let mut netmaps = Vec::new();
    for (name, chain) in &table.chains {
        let on_the_way_out = chain.hook.is_some_and(|hook| hook.point == HookPoint::Postrouting);
        for rule in &chain.rules {
            let Action::Rewrite(Rewrite::Netmap(to)) = rule.action else { continue };
            let from = rule.prefix(if on_the_way_out { Field::Source } else { Field::Destination });
            if let Some(from) = from.or(rule.prefix(Field::Source)) {
                let rule = RuleRef { table, chain: name, rule: Some(rule.number) }.to_string();
                netmaps.push(Netmap { from, to, rule });
            }
        }
    }
    netmaps
}
