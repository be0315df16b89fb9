//! twinat's own table in the kernel: writing it, locking it, and reading its counters.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::Ipv4Net;
use twinat_netlink::nft::{Nftables, Ownership, RepairMode, Table, TableName};
use twinat_netlink::{self as netlink, Difference};

use super::error::Error;
use super::features;
use super::rules::{counter_name, counting_set, refusal_set, table_name};
use crate::intent::Intent;
use crate::status::{DropReason, LockMode};

/// A socket for the table. If it locks the table, the lock lasts as long as this does.
pub struct TableClient {
    nftables: Nftables,
    name: TableName,
    /// False once the kernel has refused to lock a table.
    can_lock: bool,
}

impl TableClient {
    pub fn open() -> Result<Self, Error> {
        Ok(TableClient { nftables: Nftables::open()?, name: table_name(), can_lock: true })
    }

    /// For requests about other tables.
    pub fn nftables(&mut self) -> &mut Nftables {
        &mut self.nftables
    }

    pub fn exists(&mut self) -> Result<bool, Error> {
        Ok(self.nftables.exists(&self.name)?)
    }

    /// Whether the table exists. An agent that was just killed may lose its claim a moment before its lock, so this
    /// waits briefly for another's lock to go.
    pub fn exists_once_released(&mut self) -> Result<bool, Error> {
        for _ in 0..25 {
            match self.nftables.exists_and_may_change(&self.name) {
                Err(netlink::Error::OwnedByOther { .. }) => std::thread::sleep(Duration::from_millis(20)),
                exists => return Ok(exists?),
            }
        }
        Ok(self.nftables.exists_and_may_change(&self.name)?)
    }

    /// False if there was no table.
    pub fn delete(&mut self) -> Result<bool, Error> {
        Ok(self.nftables.delete(&self.name)?)
    }

    pub fn drops(&mut self) -> Result<BTreeMap<DropReason, u64>, Error> {
        let counters = self.nftables.counters(&self.name)?;
        let count = |reason| Some((reason, *counters.get(&counter_name(reason))?));
        Ok(DropReason::ALL.into_iter().filter_map(count).collect())
    }

    /// The connections counted in each series, by its first alias.
    pub fn connections(&mut self, intent: &Intent) -> Result<BTreeMap<IpAddr, u64>, Error> {
        Ok(self.nftables.element_counters(&self.name, &counting_set(intent))?)
    }

    /// The aliases to which new connections are refused, because a peer maps them differently.
    pub fn refused(&mut self) -> Result<Vec<Ipv4Net>, Error> {
        let elements = self.nftables.elements(&self.name, &refusal_set())?;
        Ok(elements.into_iter().flat_map(|element| element.key.ipv4_prefixes()).collect())
    }

    pub(super) fn sync(&mut self, table: &Table, lock: LockMode, mode: RepairMode) -> Result<Vec<Difference>, Error> {
        let wants_lock = lock == LockMode::Require || lock == LockMode::Auto && self.can_lock;
        // The rules must outlive the agent, so the table is never owned without also being persistent.
        let ownership = if wants_lock { Ownership::OwnedPersistent } else { Ownership::Shared };
        // Features are probed only after a failure, since each probe waits for an RCU grace period.
        let unsupported = match self.nftables.sync(&[(table, ownership)], mode) {
            Ok(differences) => return Ok(differences.into_values().flatten().collect()),
            Err(error @ netlink::Error::Unsupported { .. }) => error,
            Err(error) => return Err(error.into()),
        };
        if wants_lock && !features::can_lock(&mut self.nftables)? {
            self.can_lock = false;
            return if lock == LockMode::Require { Err(Error::CannotLock) } else { self.sync(table, lock, mode) };
        }
        match features::missing(&mut self.nftables) {
            Ok(missing) if !missing.is_empty() => Err(netlink::Error::MissingFeatures(missing).into()),
            _ => Err(unsupported.into()),
        }
    }

    pub(super) fn is_locked(&self) -> bool {
        self.nftables.owns(&self.name)
    }

    /// Whether an event says that another socket changed the table.
    pub(super) fn is_foreign_change(&self, table: &CStr, port: u32) -> bool {
        table == self.name.as_c_str() && port != self.nftables.port()
    }
}
