//! twinat's own tables in the kernel: writing them, protecting them, and reading their counters.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use nat_core::SiteId;
use tracing::warn;
use twinat_netlink::nft::{Nftables, Ownership, RepairMode, SetName, Step, Table, TableName};
use twinat_netlink::{self as netlink, Difference};

use super::error::Error;
use super::features;
use super::rules::{
    Direction, Recovered, arp_table_name, byte_counting_sets, counter_name, counting_set, guard_table,
    guard_table_name, own_tables, recover, sample_sets, table_name,
};
use crate::intent::Intent;
use crate::status::{DropReason, DroppedAddress, DroppedPackets, LockMode, Protection};

/// A socket for the tables. If it locks or guards the rules, that lasts as long as this does.
pub struct TableClient {
    nftables: Nftables,
    name: TableName,
    guard: TableName,
    /// The best protection that the kernel has not refused so far.
    best_protection: Protection,
    /// False once the kernel has refused the table for ARP.
    can_limit_arp: bool,
}

/// Whole IP packets count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteBytes {
    pub received: u64,
    pub sent: u64,
}

impl TableClient {
    pub fn open() -> Result<Self, Error> {
        Ok(TableClient {
            nftables: Nftables::open()?,
            name: table_name(),
            guard: guard_table_name(),
            best_protection: Protection::Lock,
            can_limit_arp: true,
        })
    }

    /// For requests about other tables.
    pub fn nftables(&mut self) -> &mut Nftables {
        &mut self.nftables
    }

    pub fn exists(&mut self) -> Result<bool, Error> {
        Ok(self.nftables.exists(&self.name)?)
    }

    /// Whether the table exists. An agent that was just killed may lose its claim a moment before its tables, so this
    /// waits briefly for another's hold on them to end.
    pub fn exists_once_released(&mut self) -> Result<bool, Error> {
        let mut are_released =
            || own_tables().iter().try_for_each(|table| self.nftables.exists_and_may_change(table).map(drop));
        let mut released = are_released();
        for _ in 0..25 {
            if !matches!(released, Err(netlink::Error::OwnedByOther { .. })) {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
            released = are_released();
        }
        released?;
        self.exists()
    }

    /// False if there was no table.
    pub fn delete(&mut self) -> Result<bool, Error> {
        Ok(self.nftables.delete(&self.name)?)
    }

    /// A packet is counted by the table that drops it.
    pub fn drops(&mut self) -> Result<BTreeMap<DropReason, u64>, Error> {
        let mut drops = BTreeMap::new();
        for table in own_tables() {
            let counters = self.nftables.counters(&table)?;
            for reason in DropReason::ALL {
                if let Some(count) = counters.get(&counter_name(reason)) {
                    *drops.entry(reason).or_default() += count;
                }
            }
        }
        Ok(drops)
    }

    /// Who has lately sent packets that the rules dropped, the latest first. A shared link's multicast is left out.
    pub fn dropped(&mut self, intent: &Intent) -> Result<Vec<DroppedPackets>, Error> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut last_seen = BTreeMap::new();
        for reason in DropReason::ALL {
            for ((set, _), table) in sample_sets(reason).flat_map(|set| [(set.clone(), &self.name), (set, &self.guard)])
            {
                for sample in self.nftables.samples(table, &set.name)? {
                    let seen = (now + sample.expires_in).saturating_sub(set.timeout).min(now);
                    let latest = last_seen.entry((reason, sample.source, sample.destination)).or_insert(seen);
                    *latest = seen.max(*latest);
                }
            }
        }
        let address = |address| match intent.resolve(address) {
            Some(real) => DroppedAddress { address: real, alias: Some(address) },
            None => DroppedAddress { address, alias: None },
        };
        let unicast = last_seen.into_iter().filter(|((_, _, destination), _)| !destination.is_multicast());
        let mut dropped: Vec<_> = unicast
            .map(|((reason, source, destination), seen)| DroppedPackets {
                reason,
                source: address(source),
                destination: address(destination),
                last_seen: seen.as_secs_f64(),
            })
            .collect();
        dropped.sort_by(|a, b| b.last_seen.total_cmp(&a.last_seen));
        Ok(dropped)
    }

    /// The connections counted in each series, by its first alias. A connection is counted by the table that
    /// translates it.
    pub fn connections(&mut self, intent: &Intent) -> Result<BTreeMap<IpAddr, u64>, Error> {
        let set = counting_set(intent);
        let mut connections = BTreeMap::new();
        for table in [&self.name, &self.guard] {
            for (alias, counted) in self.nftables.element_counters(table, &set)? {
                *connections.entry(alias).or_default() += counted.packets;
            }
        }
        Ok(connections)
    }

    /// The bytes that have come from each other site, and gone to it, since its networks last changed.
    pub fn site_bytes(&mut self, intent: &Intent) -> Result<BTreeMap<SiteId, SiteBytes>, Error> {
        let mut totals = BTreeMap::<_, SiteBytes>::new();
        let Some(mutual) = intent.mutual() else { return Ok(totals) };
        for (direction, set) in byte_counting_sets() {
            for (address, counted) in self.nftables.element_counters(&self.name, &set)? {
                let Some((site, _)) = mutual.plan.locate(address) else { continue };
                let total = totals.entry(site).or_default();
                match direction {
                    Direction::In => total.received += counted.bytes,
                    Direction::Out => total.sent += counted.bytes,
                }
            }
        }
        Ok(totals)
    }

    /// What the table was made from.
    pub fn recover(&mut self, intent: &Intent) -> Result<Recovered, Error> {
        Ok(recover(intent, |set| self.nftables.elements(&self.name, set))?)
    }

    pub(super) fn sync(&mut self, table: &Table, lock: LockMode, mode: RepairMode) -> Result<Vec<Difference>, Error> {
        let protection = match lock {
            LockMode::Auto => self.best_protection,
            LockMode::Require => Protection::Lock,
            LockMode::Guard => Protection::Guard,
            LockMode::Off => Protection::None,
        };
        // Features are probed only after a failure, since each probe waits for an RCU grace period.
        let unsupported = match self.sync_with(table, protection, mode) {
            Err(error @ netlink::Error::Unsupported { .. }) => error,
            Err(netlink::Error::Failed { cause, .. })
                if cause.kind() == ErrorKind::PermissionDenied
                    && rewrites(table)
                    && features::forbids_rewriting(&mut self.nftables) =>
            {
                return Err(Error::CannotRewrite);
            }
            result => return Ok(result?),
        };
        let (next_best, error) = match protection {
            Protection::Lock if !features::can_lock(&mut self.nftables)? => (Protection::Guard, Error::CannotLock),
            Protection::Guard if !features::can_guard(&mut self.nftables)? => (Protection::None, Error::CannotGuard),
            _ => {
                return match features::missing(&mut self.nftables) {
                    Ok(missing) if !missing.is_empty() => Err(netlink::Error::MissingFeatures(missing).into()),
                    _ => Err(unsupported.into()),
                };
            }
        };
        if lock != LockMode::Auto {
            return Err(error);
        }
        self.best_protection = next_best;
        self.sync(table, lock, mode)
    }

    pub(super) fn sync_arp(&mut self, table: Option<&Table>) -> Result<(), Error> {
        match table.filter(|_| self.can_limit_arp) {
            Some(table) => match self.nftables.sync(&[(table, Ownership::Owned)], RepairMode::Minimal) {
                Err(error @ netlink::Error::Unsupported { .. }) => {
                    warn!(
                        "ARP requests from the tunnel are not limited, which takes CONFIG_NF_TABLES_ARP and Linux 5.12: {error}"
                    );
                    self.can_limit_arp = false;
                }
                result => drop(result?),
            },
            None => self.delete_if_owned(&arp_table_name())?,
        }
        Ok(())
    }

    pub(super) fn protection(&self) -> Protection {
        if self.nftables.owns(&self.name) {
            Protection::Lock
        } else if self.nftables.owns(&self.guard) {
            Protection::Guard
        } else {
            Protection::None
        }
    }

    /// Whether an event says that another socket changed the table.
    pub(super) fn is_foreign_change(&self, family: u8, table: &CStr, port: u32) -> bool {
        self.name.is(family, table) && port != self.nftables.port()
    }

    fn sync_with(
        &mut self,
        table: &Table,
        protection: Protection,
        mode: RepairMode,
    ) -> Result<Vec<Difference>, netlink::Error> {
        let guard = (protection == Protection::Guard).then(|| guard_table(table));
        // The rules must outlive the agent, so their table is never owned without also being persistent.
        let ownership = if protection == Protection::Lock { Ownership::OwnedPersistent } else { Ownership::Shared };
        let tables: Vec<_> =
            [(table, ownership)].into_iter().chain(guard.iter().map(|guard| (guard, Ownership::Owned))).collect();

        // A table that is made anew would lose the ports that the rules have recorded.
        let may_be_made_anew =
            protection != self.protection() || mode == RepairMode::Replace || !self.nftables.exists(&self.name)?;
        let source = if self.nftables.owns(&self.guard) { &self.guard } else { &self.name };
        let source = source.clone();
        let mut recorded = if may_be_made_anew { self.recorded_ports(&source, table)? } else { Vec::new() };

        let differences = self.nftables.sync(&tables, mode)?;
        // A damaged table may have lost or missed ports, and the next agent has only that table to go by.
        if !may_be_made_anew && guard.is_some() && differences.values().any(|found| !found.is_empty()) {
            recorded = self.recorded_ports(&source, table)?;
        }
        for (set, ports) in recorded.iter().filter(|(_, ports)| !ports.is_empty()) {
            for (table, _) in &tables {
                let present: BTreeSet<_> = self.nftables.ports(&table.name, set)?.into_iter().collect();
                let missing: Vec<_> = ports.iter().copied().filter(|port| !present.contains(port)).collect();
                self.nftables.add_ports(&table.name, set, &missing)?;
            }
        }
        if guard.is_none() {
            self.delete_if_owned(&guard_table_name())?;
        }
        Ok(differences.into_values().flatten().collect())
    }

    /// What `source` holds in each of `table`'s port sets.
    fn recorded_ports(
        &mut self,
        source: &TableName,
        table: &Table,
    ) -> Result<Vec<(SetName, Vec<u16>)>, netlink::Error> {
        table.port_sets.iter().map(|set| Ok((set.clone(), self.nftables.ports(source, set)?))).collect()
    }

    fn delete_if_owned(&mut self, table: &TableName) -> Result<(), netlink::Error> {
        if self.nftables.owns(table) {
            self.nftables.delete(table)?;
        }
        Ok(())
    }
}

fn rewrites(table: &Table) -> bool {
    let mut steps = table.chains.iter().flat_map(|chain| &chain.rules).flat_map(|rule| &rule.0);
    steps.any(|step| matches!(step, Step::Rewrite(..) | Step::RewriteQuote(..)))
}
