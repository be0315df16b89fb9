//! Reads tables, compares them with the desired ones, and changes them in one transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::diff;
use super::model::{Counted, Element, Sample, Table};
use super::name::{CounterName, SetName, TableName};
use super::observe::{self, Listing, OWNER, Observed, PERSIST};
use super::ops::{self, Commit, ELEMENTS_PER_MESSAGE, Op, Transaction};
use crate::difference::Difference;
use crate::error::Error;
use crate::message::Message;
use crate::socket::Socket;

/// An nftables socket. A table that it owns stays locked for as long as the socket is open.
pub struct Nftables {
    socket: Socket,
    /// The tables that this socket owned when they were last read.
    owned: BTreeSet<TableName>,
}

/// Who may change a table, and how long it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Any program may change it, and it lasts until one deletes it.
    Shared,
    /// Only this socket may change it, and it is deleted when the socket closes (Linux 5.12).
    Owned,
    /// Only this socket may change it. When the socket closes it stays, and another can adopt it (Linux 6.9).
    OwnedPersistent,
}

/// How far to go in making a table right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepairMode {
    /// Change only what differs.
    Minimal,
    /// If anything differs, replace the whole table.
    Replace,
}

impl Ownership {
    fn flags(self) -> u32 {
        match self {
            Ownership::Shared => 0,
            Ownership::Owned => OWNER,
            Ownership::OwnedPersistent => OWNER | PERSIST,
        }
    }
}

impl Nftables {
    pub fn open() -> Result<Self, Error> {
        Ok(Nftables { socket: Socket::netfilter(&[])?, owned: BTreeSet::new() })
    }

    /// The netlink port that events caused by this socket carry.
    pub fn port(&self) -> u32 {
        self.socket.port()
    }

    /// How the kernel's table differs from `desired`. It changes nothing.
    pub fn compare(&mut self, desired: &Table) -> Result<Vec<Difference>, Error> {
        let observed = observe::whole_table(&mut self.socket, &desired.name)?;
        Ok(diff::diff(desired, observed.as_ref()).differences)
    }

    /// Makes the kernel's tables equal these in one transaction, and reads them back. Returns how each differed before.
    /// If none differs, nothing is written.
    pub fn sync(
        &mut self,
        tables: &[(&Table, Ownership)],
        mode: RepairMode,
    ) -> Result<BTreeMap<TableName, Vec<Difference>>, Error> {
        let observed = tables.iter().map(|(table, _)| self.observe(&table.name)).collect::<Result<Vec<_>, _>>()?;
        let mut found = BTreeMap::new();
        let mut adoptions = Transaction::default();
        let mut changes = Transaction::default();
        for (&(table, ownership), observed) in tables.iter().zip(&observed) {
            let diff::Diff { differences, edits } = diff::diff(table, observed.as_ref());
            let edits = edits.filter(|_| mode == RepairMode::Minimal || differences.is_empty());
            let flags = observed.as_ref().map_or(0, |observed| observed.flags & (OWNER | PERSIST));
            let is_orphan = flags == PERSIST;
            let ops = match (edits, ownership) {
                (Some(edits), _) if flags == ownership.flags() => edits,
                (Some(edits), Ownership::Shared) if is_orphan => edits,
                (Some(edits), Ownership::OwnedPersistent) if is_orphan => {
                    // The kernel adds no hook in the transaction that adopts a table, so adopting comes first.
                    adoptions.extend(&table.name, [Op::AddTable(ownership.flags())]);
                    edits
                }
                // Apart from an adoption, a table's flags cannot change.
                _ => diff::replace(table, observed.as_ref(), ownership.flags()),
            };
            changes.extend(&table.name, ops);
            found.insert(table.name.clone(), differences);
        }
        if adoptions.is_empty() && changes.is_empty() {
            return Ok(found);
        }

        for transaction in [adoptions, changes].iter().filter(|transaction| !transaction.is_empty()) {
            if let Some(refusal) = ops::send(&mut self.socket, transaction, Commit::Yes)? {
                return Err(refusal.into());
            }
        }
        for (table, _) in tables {
            let observed = self.observe(&table.name)?;
            if let Some(difference) = diff::diff(table, observed.as_ref()).differences.first() {
                return Err(Error::ReadBack(difference.to_string()));
            }
        }
        Ok(found)
    }

    /// Whether the kernel would take this table, which must not exist yet. It is tried, and never committed.
    pub fn accepts(&mut self, table: &Table, ownership: Ownership) -> Result<bool, Error> {
        let mut transaction = Transaction::default();
        transaction.extend(&table.name, diff::replace(table, None, ownership.flags()));
        match ops::send(&mut self.socket, &transaction, Commit::DryRun)? {
            Some(refusal) if refusal.cause.kind() == std::io::ErrorKind::PermissionDenied => {
                Err(Error::at("try a rule")(refusal.cause))
            }
            refusal => Ok(refusal.is_none()),
        }
    }

    /// Deletes a table. False if there was none.
    pub fn delete(&mut self, table: &TableName) -> Result<bool, Error> {
        if !self.exists_and_may_change(table)? {
            return Ok(false);
        }
        self.owned.remove(table);
        let mut transaction = Transaction::default();
        transaction.extend(table, [Op::DeleteTable]);
        match ops::send(&mut self.socket, &transaction, Commit::Yes)? {
            Some(refusal) if refusal.cause.kind() != std::io::ErrorKind::NotFound => Err(refusal.into()),
            _ => Ok(true),
        }
    }

    pub fn exists(&mut self, table: &TableName) -> Result<bool, Error> {
        Ok(observe::table(&mut self.socket, table)?.is_some())
    }

    /// Like [`Nftables::exists`], but it fails if another socket owns the table.
    pub fn exists_and_may_change(&mut self, table: &TableName) -> Result<bool, Error> {
        let observed = observe::table(&mut self.socket, table)?;
        self.note_owner(table, observed.as_ref())?;
        Ok(observed.is_some())
    }

    /// Whether this socket owned the table when it was last read.
    pub fn owns(&self, table: &TableName) -> bool {
        self.owned.contains(table)
    }

    /// The packets that each named counter has counted. A missing table has none.
    pub fn counters(&mut self, table: &TableName) -> Result<BTreeMap<CounterName, u64>, Error> {
        observe::counters(&mut self.socket, table)
    }

    /// The elements of a set, or none if the set is missing or holds anything but address intervals.
    pub fn elements(&mut self, table: &TableName, set: &SetName) -> Result<Vec<Element>, Error> {
        Ok(observe::elements(&mut self.socket, table, set.as_c_str())?.unwrap_or_default())
    }

    /// The contents of a port set, or none if it is missing.
    pub fn ports(&mut self, table: &TableName, set: &SetName) -> Result<Vec<u16>, Error> {
        observe::ports(&mut self.socket, table, set)
    }

    /// The contents of a sample set, or none if it is missing.
    pub fn samples(&mut self, table: &TableName, set: &SetName) -> Result<Vec<Sample>, Error> {
        observe::samples(&mut self.socket, table, set)
    }

    /// Adds to a port set, in transactions that are small enough for any socket's buffer.
    pub fn add_ports(&mut self, table: &TableName, set: &SetName, ports: &[u16]) -> Result<(), Error> {
        for portion in ports.chunks(20 * ELEMENTS_PER_MESSAGE) {
            let mut transaction = Transaction::default();
            transaction.extend(table, portion.chunks(ELEMENTS_PER_MESSAGE).map(|ports| Op::AddPorts(set, ports)));
            if let Some(refusal) = ops::send(&mut self.socket, &transaction, Commit::Yes)? {
                return Err(refusal.into());
            }
        }
        Ok(())
    }

    /// What each element of a counting set has counted, by the element's first address.
    pub fn element_counters(&mut self, table: &TableName, set: &SetName) -> Result<BTreeMap<IpAddr, Counted>, Error> {
        observe::element_counters(&mut self.socket, table, set)
    }

    /// What `read` makes of the kernel's message for each object of a kind, in every table of every family.
    pub fn list_all<T>(&mut self, kind: Listing, read: impl Fn(Message<'_>) -> Option<T>) -> Result<Vec<T>, Error> {
        observe::list_all(&mut self.socket, kind, read)
    }

    /// What `read` makes of the kernel's messages for the elements of any set. The names end in a NUL.
    pub fn list_elements<T>(
        &mut self,
        family: u8,
        table: &[u8],
        set: &[u8],
        read: impl Fn(Message<'_>) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        observe::list_elements(&mut self.socket, family, table, set, read)
    }

    fn observe(&mut self, table: &TableName) -> Result<Option<Observed>, Error> {
        let observed = observe::whole_table(&mut self.socket, table)?;
        self.note_owner(table, observed.as_ref())?;
        Ok(observed)
    }

    fn note_owner(&mut self, table: &TableName, observed: Option<&Observed>) -> Result<(), Error> {
        match observed.and_then(|observed| observed.owner) {
            Some(port) if port != self.port() => return Err(Error::OwnedByOther { table: table.to_string(), port }),
            Some(_) => self.owned.insert(table.clone()),
            None => self.owned.remove(table),
        };
        Ok(())
    }
}
