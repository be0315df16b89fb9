//! The nftables table: read it, compare it with the desired one, and change it in one transaction.

mod diff;
mod expressions;
pub mod features;
mod observe;
mod ops;

use nix::errno::Errno;
use nix::libc::NFPROTO_INET;

pub use diff::{Difference, Object};
pub use observe::{Counters, Kind, parse_elements};

use super::message::{Attrs, Message};
use super::netlink::Socket;
use super::{Error, is};
use crate::config::LockMode;
use crate::desired::Ruleset;
use observe::Observed;
use ops::{Commit, Op};

const TABLE: &std::ffi::CStr = c"twinat";

// Table flags, from linux/netfilter/nf_tables.h.
const DORMANT: u32 = 1;
const OWNER: u32 = 2;
const PERSIST: u32 = 4;

/// The socket that changes the table. A lock belongs to it, and lasts as long as it does.
pub struct Nft {
    socket: Socket,
    /// False once the kernel has refused the flags.
    can_lock: bool,
    locked: bool,
}

/// How far to go in making the table right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// Change only what differs.
    Minimal,
    /// If anything differs, replace the whole table.
    Replace,
}

impl Nft {
    pub fn open() -> Result<Self, Error> {
        Ok(Nft { socket: open_socket(&[])?, can_lock: true, locked: false })
    }

    /// How the kernel's table differs from `desired`. It changes nothing.
    pub fn compare(&mut self, desired: &Ruleset) -> Result<Vec<Difference>, Error> {
        Ok(diff::diff(desired, self.observe()?.as_ref()).differences)
    }

    /// Makes the kernel's table equal `desired`, reads it back, and returns what differed before.
    pub fn sync(&mut self, desired: &Ruleset, lock: LockMode, repair: Repair) -> Result<Vec<Difference>, Error> {
        let observed = self.observe()?;
        let held = self.holds(observed.as_ref())?;
        self.locked = held;
        let diff::Diff { differences, edits } = diff::diff(desired, observed.as_ref());

        // Never the owner flag alone: without persist, the rules would go when the agent does.
        let hold = lock == LockMode::Require || lock == LockMode::Auto && self.can_lock;
        let flags = if hold { OWNER | PERSIST } else { 0 };
        let edits = edits.filter(|_| repair == Repair::Minimal || differences.is_empty());
        let orphaned = observed.as_ref().is_some_and(|table| table.flags & (OWNER | PERSIST) == PERSIST);
        let mut later = Vec::new();
        let ops = match edits {
            Some(edits) if hold == held => edits,
            // The kernel adds no hook in the transaction that adopts a table, so the edits follow in their own.
            Some(edits) if orphaned => {
                later = edits;
                vec![Op::AddTable(flags)]
            }
            // A table's flags cannot change otherwise.
            _ => diff::replace(desired, observed.as_ref(), flags),
        };
        if ops.is_empty() {
            return Ok(differences);
        }

        // The transaction is its own probe for the lock: a dry run would cost an RCU grace period at each start.
        for ops in [ops, later].iter().filter(|ops| !ops.is_empty()) {
            let Some((op, cause)) = ops::send(&mut self.socket, ops, Commit::Yes)? else { continue };
            let unknown = [Errno::EOPNOTSUPP, Errno::EINVAL, Errno::ENOENT].iter().any(|&errno| is(&cause, errno));
            if unknown && hold && matches!(op, Some(Op::AddTable(_))) && !features::can_lock(self)? {
                self.can_lock = false;
                return if lock == LockMode::Require {
                    Err(Error::CannotLock)
                } else {
                    self.sync(desired, lock, repair)
                };
            }
            return Err(self.explain(op, cause, unknown));
        }
        let observed = self.observe()?;
        self.locked = self.holds(observed.as_ref())?;
        match diff::diff(desired, observed.as_ref()).differences.first() {
            Some(difference) => Err(Error::ReadBack(difference.to_string())),
            None => Ok(differences),
        }
    }

    /// Whether the table exists. An agent that was just killed may lose its claim a moment before its lock, so this
    /// waits briefly for another's lock to go.
    pub fn find_released(&mut self) -> Result<bool, Error> {
        let mut table = self.table()?;
        for _ in 0..25 {
            if self.holds(table.as_ref()).is_ok() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
            table = self.table()?;
        }
        self.holds(table.as_ref()).map(|_| table.is_some())
    }

    /// Whether the table was locked by this socket when it was last read.
    pub fn is_locked(&self) -> bool {
        self.locked
    }

    /// False if there was no table.
    pub fn remove(&mut self) -> Result<bool, Error> {
        let Some(table) = self.table()? else { return Ok(false) };
        self.holds(Some(&table))?;
        self.locked = false;
        match ops::send(&mut self.socket, &[Op::DeleteTable], Commit::Yes)? {
            Some((op, cause)) if !is(&cause, Errno::ENOENT) => Err(self.explain(op, cause, false)),
            _ => Ok(true),
        }
    }

    pub(super) fn port(&self) -> u32 {
        self.socket.port()
    }

    fn holds(&self, table: Option<&Observed>) -> Result<bool, Error> {
        match table.and_then(|table| table.owner) {
            Some(owner) if owner != self.port() => Err(Error::LockedByOther(owner)),
            owner => Ok(owner.is_some()),
        }
    }

    /// The kernel reports a missing feature as a bare ENOENT, so each is tried alone.
    fn explain(&mut self, op: Option<&Op<'_>>, cause: std::io::Error, unknown: bool) -> Error {
        match unknown.then(|| features::missing(self)) {
            Some(Ok(missing)) if !missing.is_empty() => Error::MissingFeatures(missing),
            _ => Error::Failed { step: op.map_or("commit the rules".into(), Op::to_string), cause },
        }
    }
}

pub(super) fn open_socket(groups: &[u32]) -> Result<Socket, Error> {
    Socket::open(mnl::Bus::Netfilter, groups).map_err(|cause| match is(&cause, Errno::EPROTONOSUPPORT) {
        true => features::no_nftables(),
        false => Error::at("open a netfilter socket")(cause),
    })
}

/// Whether a message is about twinat's table. Every kind of object names its table in attribute 1.
pub(super) fn is_ours(message: Message<'_>) -> bool {
    let (family, attrs) = message.netfilter();
    i32::from(family) == NFPROTO_INET && attrs.get(1).and_then(Attrs::name) == Some(TABLE)
}
