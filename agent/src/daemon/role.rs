//! What the two ends do differently while they run: the seed end probes and chooses, and the shoot end answers.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use ipnet::Ipv4Net;

use crate::config::Settings;
use crate::desired::Steering;
use crate::kernel::{Error, Rtnl};
use crate::network::Network;
use crate::status::{LearnedReport, PathReport, PeerReport};

/// A flood of datagrams is read in portions, so that a repair gets its turn.
pub const PORTION: usize = 64;

pub trait Role: Send {
    /// If it fails, nothing has changed.
    fn reconfigure(&mut self, settings: &Arc<Settings>, now: Instant) -> Result<(), Error>;

    /// Takes in the devices and addresses as they are now.
    fn see(&mut self, network: &Network, now: Instant);

    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    fn deadline(&self) -> Option<Instant>;

    /// Handles what has come in, and the passing of time. `fault` is why this end is unready.
    fn work(&mut self, rtnl: &mut Rtnl, fault: Option<&str>, now: Instant);

    /// Tells the other end what was decided. By now the kernel has been told.
    fn announce(&mut self, _now: Instant) {}

    fn steering(&self) -> Steering;

    /// The aliases to which new connections are refused.
    fn refused(&self, now: Instant) -> Vec<Ipv4Net>;

    fn report(&self, now: Instant) -> RoleReport;
}

#[derive(Clone, Debug, Default)]
pub struct RoleReport {
    pub peer: PeerReport,
    pub paths: Vec<PathReport>,
    pub learned: Vec<LearnedReport>,
}
