//! Finds where one of doctor's own connections is lost, by counting its packets between the chains of each hook.
//!
//! The counters are in a table of their own. It decides nothing, and belongs to a socket, so the kernel removes it even
//! if doctor is killed.

use std::collections::BTreeSet;
use std::time::SystemTime;

use twinat_netlink::nft::HookPoint::{Input, Output, Postrouting, Prerouting};
use twinat_netlink::nft::{
    Chain, ChainKind, CounterName, DevicePattern, Field, Hook, HookPoint, IpVersion, Nftables, Ownership, RepairMode,
    Rule, Step, Table,
};

use super::context::Context;
use crate::dataplane::TableClient;
use crate::dataplane::firewall::{Firewalls, running_order};
use crate::dataplane::rules::{self, RuleInputs, name};
use crate::status::{DropReason, DroppedPackets};
use crate::text::few;

/// The priorities of reassembly and of conntrack, which are no chains but can drop too.
const KERNELS_PRIORITIES: [i32; 2] = [-400, -200];
const INTO_TUNNEL: &str = "into_tunnel";
const TO_THIS_HOST: &str = "to_this_host";

/// How far the packets of a connection that failed have come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// This end stopped them. The text says where, as in "in the output hook by the chain ...".
    Outgoing(String),
    /// They were delivered to this host.
    Redirected,
    /// They went into the tunnel, and no answer was lost here.
    Beyond,
    /// Answers came, and this end stopped them.
    Incoming(String),
}

/// The table of counters, for as long as this lives.
pub struct Trace<'a> {
    context: &'a Context<'a>,
    firewalls: &'a Firewalls,
    nftables: Nftables,
    table: Table,
    started: SystemTime,
    /// In the order in which a packet passes them: on the way out, and on the way back.
    ways: [Vec<Checkpoint>; 2],
}

#[derive(Clone, Copy)]
struct Checkpoint {
    point: HookPoint,
    priority: i32,
}

impl<'a> Trace<'a> {
    /// Follows the TCP connection from this local port. `None` if the kernel refuses the table, as it does before Linux
    /// 5.12.
    pub fn start(context: &'a Context<'a>, firewalls: &'a Firewalls, port: u16) -> Option<Self> {
        let own = rules::desired(context.intent, &RuleInputs::default());
        // The guard's chains run one step after the table's.
        let own = own
            .chains
            .iter()
            .filter_map(|chain| chain.hook)
            .flat_map(|hook| [hook, Hook { priority: hook.priority + 1, ..hook }]);
        let hooks: Vec<_> = firewalls.base_chains().map(|(_, _, hook)| hook).chain(own).collect();
        let ways = [[Output, Postrouting], [Prerouting, Input]]
            .map(|points| points.into_iter().flat_map(|point| checkpoints(point, &hooks)).collect::<Vec<_>>());

        let mut table = Table::empty(name(&format!("twinat-trace-{port}")));
        for (way, field) in ways.iter().zip([Field::Source, Field::Destination]) {
            for checkpoint in way {
                let hook = Hook { kind: ChainKind::Filter, point: checkpoint.point, priority: checkpoint.priority };
                let rules = vec![Rule(vec![Step::Port(field, port), Step::Count(checkpoint.counter())])];
                table.chains.push(Chain { name: name(&checkpoint.name()), hook: Some(hook), rules });
                table.counters.push(checkpoint.counter());
            }
        }
        let devices = context.intent.tunnels.iter().map(|tunnel| (tunnel.clone(), INTO_TUNNEL));
        for (device, counter) in devices.chain([(DevicePattern::loopback(), TO_THIS_HOST)]) {
            let rule =
                Rule(vec![Step::Port(Field::Source, port), Step::OutputDevice(device), Step::Count(name(counter))]);
            table.chains[ways[0].len() - 1].rules.push(rule);
        }
        table.counters.extend([INTO_TUNNEL, TO_THIS_HOST].map(name));

        let mut nftables = Nftables::open().ok()?;
        nftables.sync(&[(&table, Ownership::Owned)], RepairMode::Replace).ok()?;
        Some(Trace { context, firewalls, nftables, table, started: SystemTime::now(), ways })
    }

    /// Call it while the connection's socket is still open. `None` if no packet was sent, or the counters cannot be read.
    pub fn finish(mut self, version: IpVersion) -> Option<Loss> {
        let counts = self.nftables.counters(&self.table.name).ok()?;
        let count = |counter: CounterName| counts.get(&counter).copied().unwrap_or(0);
        let [outgoing, incoming] = self.ways.each_ref().map(|way| {
            let stretch =
                way.array_windows().find(|[before, after]| count(after.counter()) < count(before.counter()))?;
            Some(self.describe(stretch, version))
        });
        if let Some(place) = outgoing {
            Some(Loss::Outgoing(place))
        } else if count(name(TO_THIS_HOST)) > 0 {
            Some(Loss::Redirected)
        } else if count(name(INTO_TUNNEL)) > 0 {
            Some(incoming.map_or(Loss::Beyond, Loss::Incoming))
        } else {
            None
        }
    }

    /// What lies between two checkpoints.
    fn describe(&self, [before, after]: &[Checkpoint; 2], version: IpVersion) -> String {
        if before.point != after.point {
            return "by a route, a routing rule or rp_filter".into();
        }
        let chains = self.firewalls.base_chains().filter(|&(table, _, hook)| {
            let is_between = (before.priority..after.priority).contains(&running_order(hook));
            hook.point == after.point && is_between && table.sees(version)
        });
        let chains = few(chains.map(|(table, chain, _)| format!("the chain {chain} in the {table}")));
        let culprit = match (self.own_reason(), chains.is_empty()) {
            (Some(reason), true) => format!("twinat's rules, as {}", reason.name()),
            (Some(reason), false) => {
                format!("twinat's rules, as {}, which may be the doing of {chains}", reason.name())
            }
            (None, true) => "twinat's rules or by conntrack".into(),
            (None, false) => chains,
        };
        format!("in the {} hook by {culprit}", after.hook_name())
    }

    /// Why twinat's rules have dropped a packet between this host and a callee since the trace began, if they have.
    fn own_reason(&self) -> Option<DropReason> {
        let since = self.started.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64();
        let samples = TableClient::open().and_then(|mut table| table.dropped(self.context.intent)).ok()?;
        let mut recent = samples.into_iter().filter(|dropped| dropped.last_seen >= since);
        let involves_this_host = |dropped: &DroppedPackets| {
            [dropped.source, dropped.destination].iter().any(|end| self.context.is_own(end.address))
        };
        recent.find(involves_this_host).map(|dropped| dropped.reason)
    }
}

/// One ahead of all that runs at a hook, and one in each gap after that. The order of equal priorities is not defined,
/// so none shares its priority with a chain.
fn checkpoints(point: HookPoint, hooks: &[Hook]) -> Vec<Checkpoint> {
    let chains = hooks.iter().filter(|hook| hook.point == point).map(|&hook| running_order(hook));
    let taken: BTreeSet<_> = chains.chain(KERNELS_PRIORITIES).collect();
    let first = taken.first().map(|first| first.saturating_sub(1));
    let gaps = taken.iter().filter_map(|priority| priority.checked_add(1)).filter(|priority| !taken.contains(priority));
    first.into_iter().chain(gaps).map(|priority| Checkpoint { point, priority }).collect()
}

impl Checkpoint {
    fn hook_name(self) -> String {
        format!("{:?}", self.point).to_lowercase()
    }

    fn name(self) -> String {
        format!("{}_{}", self.hook_name(), self.priority)
    }

    fn counter(self) -> CounterName {
        name(&self.name())
    }
}
