//! Compares vpn2's rules in this namespace with the Intent.
//!
//! vpn2 maps alike at both ends. So where no agent answers at the other end, its rules here show what an alias means
//! there, and one that they map differently would lead to a wrong host.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use nat_core::SiteMapping;
use tracing::{info, warn};

use crate::dataplane::DataPlane;
use crate::dataplane::firewall::{NETMAP_REMEDY, Netmap};
use crate::intent::{Intent, OnMismatch, Site};
use crate::text::{escape, few};

/// iptables-legacy announces no change, and vpn2 adds its rules at about the time when its tunnel comes up. So after a
/// start or a change of the network they are read at this pause, which then doubles up to the resync interval.
const FIRST_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Vpn2Check {
    netmaps: Vec<Netmap>,
    last_read: Instant,
    pause: Duration,
    read_has_failed: bool,
    conflicts: Option<Conflicts>,
    refusal: Refusal,
}

/// Which of the conflicts' aliases are refused.
#[derive(Clone, Copy, PartialEq)]
enum Refusal {
    None,
    Dialled,
    All,
}

/// Where vpn2's rules and the Intent disagree.
#[derive(PartialEq)]
struct Conflicts {
    aliases: Vec<Ipv4Net>,
    /// Those of them to which vpn2 itself sends the proxy, for a range that twinat does not translate. An agent at the
    /// other end would deliver such a connection by twinat's plan.
    dialled: Vec<Ipv4Net>,
    /// One of the rules, and what it does.
    example: String,
}

impl Vpn2Check {
    pub fn new(plane: &mut impl DataPlane, intent: &Intent) -> Self {
        let mut check = Vpn2Check {
            netmaps: Vec::new(),
            last_read: plane.now(),
            pause: FIRST_PAUSE,
            read_has_failed: false,
            conflicts: None,
            refusal: Refusal::None,
        };
        check.reconfigure(plane, intent);
        check
    }

    /// Call this when the Intent has changed, before its rules are applied.
    pub fn reconfigure(&mut self, plane: &mut impl DataPlane, intent: &Intent) {
        self.read(plane);
        self.compare(intent);
    }

    pub fn network_has_changed(&mut self) {
        self.pause = FIRST_PAUSE;
    }

    pub fn deadline(&self) -> Instant {
        self.last_read + self.pause
    }

    /// Reads and compares the rules again if that is due.
    pub fn poll(&mut self, plane: &mut impl DataPlane, intent: &Intent, resync_interval: Duration) {
        self.pause = self.pause.min(resync_interval);
        if plane.now() < self.deadline() {
            return;
        }
        self.pause = (2 * self.pause).min(resync_interval);
        if self.read(plane) {
            self.compare(intent);
        }
    }

    /// Decides whether to refuse. An agent that is heard translates ahead of vpn2's rules at its end, and the probes
    /// compare its plan.
    pub fn decide(&mut self, intent: &Intent, hears_an_agent: impl FnOnce() -> bool) {
        let may_refuse = intent.peers.values().any(|peer| peer.probing.on_mismatch == OnMismatch::Drop);
        let refusal = match &self.conflicts {
            Some(_) if may_refuse && !hears_an_agent() => Refusal::All,
            Some(conflicts) if may_refuse && !conflicts.dialled.is_empty() => Refusal::Dialled,
            _ => Refusal::None,
        };
        if std::mem::replace(&mut self.refusal, refusal) != refusal {
            match refusal {
                Refusal::All => {
                    warn!("refusing the aliases that vpn2 maps differently: no agent is heard at the other end")
                }
                Refusal::Dialled => warn!("refusing the aliases that vpn2 gives to ranges which twinat does not list"),
                Refusal::None => info!("vpn2's rules no longer cause any alias to be refused"),
            }
        }
    }

    pub fn refused(&self) -> &[Ipv4Net] {
        match (&self.conflicts, self.refusal) {
            (Some(conflicts), Refusal::All) => &conflicts.aliases,
            (Some(conflicts), Refusal::Dialled) => &conflicts.dialled,
            _ => &[],
        }
    }

    pub fn warning(&self) -> Option<String> {
        let Conflicts { aliases, example, .. } = self.conflicts.as_ref()?;
        Some(format!(
            "vpn2's rules map {} differently, so those could lead to wrong hosts ({}); {NETMAP_REMEDY}",
            few(aliases),
            escape(example)
        ))
    }

    /// Returns whether the rules have changed. After a failure the former ones still count.
    fn read(&mut self, plane: &mut impl DataPlane) -> bool {
        let result = plane.foreign_netmaps();
        self.last_read = plane.now();
        let failed_before = std::mem::replace(&mut self.read_has_failed, result.is_err());
        match result {
            Ok(netmaps) => {
                let has_changed = netmaps != self.netmaps;
                self.netmaps = netmaps;
                has_changed
            }
            Err(error) => {
                if !failed_before {
                    warn!("vpn2's rules, if there are any, are not compared: {}", escape(&error.to_string()));
                }
                false
            }
        }
    }

    fn compare(&mut self, intent: &Intent) {
        let conflicts = conflicts(intent, &self.netmaps);
        if conflicts != self.conflicts {
            self.conflicts = conflicts;
            self.warning().inspect(|warning| warn!("{warning}"));
        }
    }
}

/// Only the callees' aliases are dialled, so only those can lead to a wrong host.
fn conflicts(intent: &Intent, netmaps: &[Netmap]) -> Option<Conflicts> {
    // vpn2 joins no more than two sites.
    if netmaps.is_empty() || intent.mutual().is_some() {
        return None;
    }
    let by_last_alias: BTreeMap<Ipv4Addr, SiteMapping> =
        intent.callees().flat_map(Site::mappings).map(|mapping| (mapping.alias.broadcast(), mapping)).collect();
    let is_alias = |net: &Ipv4Net| intent.classes().any(|class| class.pool_holds(*net));
    let reals: BTreeSet<Ipv4Net> = by_last_alias.values().map(|mapping| mapping.real).collect();
    let is_listed = |real| std::iter::successors(Some(real), Ipv4Net::supernet).any(|net| reals.contains(&net));
    let (mut aliases, mut dialled) = (Vec::new(), Vec::new());
    let mut example = None;
    for netmap in netmaps {
        let (their_alias, their_real) = match *netmap {
            // A small range that is mapped to a whole pool takes only a part of it.
            Netmap { from, to, .. } if is_alias(&to) => {
                (Ipv4Net::new_assert(netmap.apply(from.network()), from.prefix_len().max(to.prefix_len())), from)
            }
            Netmap { from, to, .. } if is_alias(&from) => (from, to),
            _ => continue,
        };
        let candidates = by_last_alias.range(their_alias.network()..).map(|(_, mapping)| mapping);
        for ours in candidates.take_while(|ours| ours.alias.network() <= their_alias.broadcast()) {
            // Two prefixes that overlap are nested, so they share the smaller one.
            let shared = if ours.alias.contains(&their_alias) { their_alias } else { ours.alias };
            let differs = |&alias: &Ipv4Addr| within(their_real, alias) != within(ours.real, alias);
            let Some(alias) = [shared.network(), shared.broadcast()].into_iter().find(differs) else { continue };
            aliases.push(shared);
            if intent.is_outbound() && !is_listed(their_real) {
                dialled.push(shared);
            }
            example.get_or_insert_with(|| {
                let (theirs, ours) = (within(their_real, alias), within(ours.real, alias));
                format!("{} takes {alias} for {theirs}, and twinat for {ours}", netmap.rule)
            });
        }
    }
    Some(Conflicts { example: example?, aliases: Ipv4Net::aggregate(&aliases), dialled: Ipv4Net::aggregate(&dialled) })
}

/// The address in `range` that has the host bits of `address`.
fn within(range: Ipv4Net, address: Ipv4Addr) -> Ipv4Addr {
    range.network() | address & range.hostmask()
}
