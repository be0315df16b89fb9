//! All that the daemon asks of the kernel, its clock included.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use twinat_netlink::Difference;
use twinat_netlink::nft::{IpVersion, RepairMode, Table};
use twinat_netlink::route::{LinkIndex, Network, Route};

use super::error::Error;
use super::fast_path::FastPathSettings;
use super::firewall::Netmap;
use super::rules::Recovered;
use crate::intent::{Classifier, Intent};
use crate::status::{DropReason, LockMode, Protection};

/// One network namespace.
pub trait DataPlane {
    fn now(&self) -> Instant;

    /// Sleeps until `deadline`, unless something happens first: a change in the namespace, the end of a sweep, a
    /// command from another thread, or data on one of `sockets`.
    fn wait(&mut self, deadline: Instant, sockets: &[BorrowedFd<'_>]);

    /// What others may have changed since the last call. This is only a prompt to compare.
    fn changes(&mut self, intent: &Intent) -> Changes;

    /// Reads what an earlier agent left behind. It fails if that agent still holds the table.
    fn take_over(&mut self, intent: &Intent) -> Result<Inheritance, Error>;

    /// Makes the kernel's table equal `table`, and returns how it differed. After a failure it may have changed or not.
    fn sync_rules(&mut self, table: &Table, lock: LockMode, mode: RepairMode) -> Result<Vec<Difference>, Error>;

    /// Makes the table for ARP equal `table`, or removes it. A kernel that cannot have one goes without.
    fn sync_arp_rules(&mut self, table: Option<&Table>) -> Result<(), Error>;

    /// Starts, keeps or stops the fast path. It fails only if that is required, and cannot run.
    fn configure_fast_path(&mut self, settings: FastPathSettings, intent: &Arc<Intent>) -> Result<(), Error>;

    /// What protected the table when it was last read.
    fn protection(&self) -> Protection;

    fn drops(&mut self) -> Result<BTreeMap<DropReason, u64>, Error>;

    /// Other programs' NETMAP rules.
    fn foreign_netmaps(&mut self) -> Result<Vec<Netmap>, Error>;

    /// Another program's rule that surely drops canaries on their way to or from this agent, if there is one.
    fn rule_against_canaries(&mut self, intent: &Intent) -> Option<String>;

    fn network(&mut self) -> Result<Network, Error>;

    /// `None` if the device is gone.
    fn received_packets(&mut self, link: LinkIndex) -> Option<u64>;

    /// Fails if a route with that destination and metric exists.
    fn add_route(&mut self, route: &Route) -> io::Result<()>;

    /// Puts the route in the place of the one with that destination and metric, with no moment in between.
    fn replace_route(&mut self, route: &Route) -> io::Result<()>;

    fn delete_route(&mut self, route: &Route) -> io::Result<()>;

    fn forwards(&mut self, version: IpVersion) -> io::Result<bool>;

    fn enable_forwarding(&mut self, version: IpVersion) -> io::Result<()>;

    /// Gives the tunnel mark to the connections that already cross as they should, tracked or not, and deletes none.
    fn adopt_flows(&mut self, classifier: &Classifier) -> Result<(), Error>;

    /// Starts a sweep in the background: a large conntrack table takes long, and must not delay a repair.
    fn start_sweep(&mut self, classifier: Classifier, scope: SweepScope) -> Result<(), Error>;

    /// The sweep that is running changes nothing more, and its result is forgotten.
    fn cancel_sweep(&mut self);

    fn sweep_is_running(&self) -> bool;

    /// Waits for the latest sweep, and takes its result.
    fn join_sweep(&mut self) -> Result<(), Error>;

    /// How many connections all sweeps have deleted.
    fn flows_deleted(&self) -> u64;
}

/// What may have changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    pub rules: bool,
    /// Devices, addresses, routes or sysctls.
    pub network: bool,
}

/// The state in which an agent finds its namespace.
#[derive(Clone, Debug, Default)]
pub struct Inheritance {
    pub has_table: bool,
    pub rules: Recovered,
}

/// Which connections a sweep looks at. Each scope includes the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SweepScope {
    /// Those that the rules marked as stale. The kernel picks them out, which is quick.
    Stale,
    All,
}
