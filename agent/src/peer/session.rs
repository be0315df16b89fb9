//! What the daemon asks of the session with one peer, or with all sites.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use ipnet::Ipv4Net;
use nat_core::{SiteId, SiteName};
use twinat_netlink::route::LinkIndex;

use super::error::Error;
use super::wire::CanaryNews;
use crate::intent::{Host, Intent, RouteChoice};
use crate::status::{LearnedReport, PathReport, PeerEnd, Reachability, ReachabilityState};

/// One round reads no more datagrams from a socket, so that a flood of them cannot delay a repair.
pub(super) const MAX_DATAGRAMS: usize = 64;

/// A session decides, and never changes the kernel. The daemon reads its decisions, and applies them in a safe order.
pub trait Session: Send {
    /// If it fails, nothing has changed.
    fn reconfigure(&mut self, intent: &Arc<Intent>, now: Instant) -> Result<(), Error>;

    /// Takes in the devices and addresses as they are now.
    fn observe(&mut self, host: &Host<'_>, now: Instant);

    /// The sockets to wait for.
    fn sockets(&self) -> Vec<BorrowedFd<'_>>;

    /// When it next has something to do.
    fn deadline(&self) -> Option<Instant>;

    /// Handles the datagrams that have come, and the passing of time. `received_packets` reads a device's counter.
    fn poll(&mut self, own: OwnState<'_>, received_packets: &mut dyn FnMut(LinkIndex) -> Option<u64>, now: Instant);

    /// Tells the peer what was decided. It is called after the decisions were applied to the kernel.
    fn announce(&mut self, _own: OwnState<'_>, _now: Instant) {}

    /// What the peer has said of its canaries since the last call.
    fn take_canary_news(&mut self) -> CanaryNews {
        CanaryNews::None
    }

    fn route_choice(&self) -> RouteChoice;

    /// The aliases that would reach a wrong host over the chosen route.
    fn refused(&self, _now: Instant) -> Vec<Ipv4Net> {
        Vec::new()
    }

    /// This end's aliases that the peer says it maps differently, or may do so.
    fn disputed(&self) -> Vec<Ipv4Net> {
        Vec::new()
    }

    /// These aliases of the callee have a new meaning, of which the peer cannot know yet.
    fn aliases_changed(&mut self, _aliases: &[Ipv4Net], _now: Instant) {}

    fn report(&self, now: Instant) -> SessionReport;
}

/// What the daemon knows of its own end.
#[derive(Clone, Copy, Debug)]
pub struct OwnState<'a> {
    /// Why it is unready.
    pub fault: Option<&'a str>,
    pub rules_are_in_force: bool,
    /// Another program's rule keeps the canaries from this agent.
    pub canaries_are_blocked: bool,
}

/// What a session starts from.
pub struct SessionStart<'a> {
    pub intent: &'a Arc<Intent>,
    /// For the session with all sites, the local one.
    pub peer: SiteId,
    /// What the routes in the kernel reflect.
    pub choice: RouteChoice,
    /// What the rules in the kernel refuse.
    pub refused: &'a [Ipv4Net],
    pub now: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct SessionReport {
    /// The peer's agents that are heard.
    pub agents: Vec<PeerEnd>,
    pub reachability: Vec<Reachability>,
    pub paths: Vec<PathReport>,
    pub learned: Vec<LearnedReport>,
    pub sites: SitesHealth,
}

/// In the order of the sites' names. It is shared, so that a round does not copy thousands of rows.
pub type SitesHealth = Arc<Vec<Arc<SiteHealth>>>;

/// What the probes show of one site.
#[derive(Clone, Debug, PartialEq)]
pub struct SiteHealth {
    pub name: SiteName,
    pub state: ReachabilityState,
    /// When that state began, in seconds since 1970.
    pub since: Option<f64>,
    pub detail: String,
    pub mismatch: bool,
}
