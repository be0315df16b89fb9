//! The real data plane: the network namespace of the thread that opens it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use ipnet::IpNet;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use twinat_netlink::nft::{IpVersion, RepairMode, Table};
use twinat_netlink::route::{Link, LinkIndex, ListedRoute, Network, NextHop, Route, Rtnl};
use twinat_netlink::{Difference, Event, Monitor};

use super::adoption;
use super::error::Error;
use super::fast_path::{FastPath, FastPathSettings};
use super::firewall::{self, Firewalls, Netmap};
use super::interface::{Changes, DataPlane, Inheritance, SweepScope};
use super::routes::{FALLBACK_METRIC, ROUTE_METRIC, ROUTE_PROTOCOL};
use super::sweep::Sweep;
use super::sysctl::Sysctl;
use super::table::TableClient;
use crate::intent::{Classifier, Host, Intent};
use crate::status::{DropReason, LockMode, Protection};

pub struct Kernel {
    table: TableClient,
    rtnl: Rtnl,
    /// As last read. A device that has changed since prompts a new reading by itself.
    links: Vec<Link>,
    monitor: Monitor,
    /// The last wait ended with no event on it. One that has come since ends the next wait at once.
    monitor_is_quiet: bool,
    waker: Waker,
    fast_path: FastPath,
    sweep: Option<Sweep>,
    flows_deleted: Arc<AtomicU64>,
    /// Connections were adopted, and no sweep has started since.
    is_adopting: bool,
}

/// Ends a [`DataPlane::wait`] from another thread.
#[derive(Clone)]
pub struct Waker(Arc<EventFd>);

impl Waker {
    pub fn wake(&self) {
        _ = self.0.write(1);
    }
}

impl Kernel {
    /// Changes are heard from now on, so none is missed between this and the first reading.
    pub fn open() -> Result<Self, Error> {
        let mut table = TableClient::open()?;
        // Without CAP_NET_ADMIN this request fails first, with a message that names the capability.
        table.exists()?;
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        Ok(Kernel {
            table,
            rtnl: Rtnl::open(ROUTE_PROTOCOL)?,
            links: Vec::new(),
            monitor: Monitor::open()?,
            monitor_is_quiet: false,
            waker: Waker(waker.map_err(io::Error::from).map_err(Error::at("open an event descriptor"))?.into()),
            fast_path: FastPath::default(),
            sweep: None,
            flows_deleted: Arc::default(),
            is_adopting: false,
        })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub fn fast_path(&self) -> FastPath {
        self.fast_path.clone()
    }

    pub fn table(&mut self) -> &mut TableClient {
        &mut self.table
    }
}

impl DataPlane for Kernel {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wait(&mut self, deadline: Instant, sockets: &[BorrowedFd<'_>]) {
        let descriptors =
            self.monitor.descriptors().into_iter().chain([self.waker.0.as_fd()]).chain(sockets.iter().copied());
        let mut descriptors: Vec<_> = descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        // If a signal interrupts the wait, the caller merely looks around once more.
        _ = ppoll(&mut descriptors, Some(deadline.saturating_duration_since(Instant::now()).into()), None);
        let has_news = |index: usize| descriptors[index].any() != Some(false);
        self.monitor_is_quiet = !has_news(0) && !has_news(1);
        if has_news(2) {
            _ = self.waker.0.read();
        }
    }

    /// The agent's own writes prompt nothing, and neither do changes to other programs' tables and routes.
    fn changes(&mut self, intent: &Intent) -> Changes {
        let mut changes = Changes::default();
        if std::mem::take(&mut self.monitor_is_quiet) {
            return changes;
        }
        self.monitor.read(|event| match event {
            Event::Table { family, name, port } => changes.rules |= self.table.is_foreign_change(family, name, port),
            Event::TableEventsLost => changes.rules = true,
            Event::Route { route, port } => {
                changes.network |= port != self.rtnl.port() && concerns(intent, &self.links, route)
            }
            Event::Device | Event::RoutingEventsLost => changes.network = true,
            Event::Neighbour => {}
        });
        changes
    }

    fn take_over(&mut self, intent: &Intent) -> Result<Inheritance, Error> {
        Ok(Inheritance { has_table: self.table.exists_once_released()?, rules: self.table.recover(intent)? })
    }

    fn sync_rules(&mut self, table: &Table, lock: LockMode, mode: RepairMode) -> Result<Vec<Difference>, Error> {
        let result = self.table.sync(table, lock, mode);
        // The fast path hears of new rules by itself, but not before this returns.
        self.fast_path.invalidate();
        result
    }

    fn configure_fast_path(&mut self, settings: FastPathSettings, intent: &Arc<Intent>) -> Result<(), Error> {
        self.fast_path.configure(settings, intent)
    }

    fn sync_arp_rules(&mut self, table: Option<&Table>) -> Result<(), Error> {
        self.table.sync_arp(table)
    }

    fn protection(&self) -> Protection {
        self.table.protection()
    }

    fn drops(&mut self) -> Result<BTreeMap<DropReason, u64>, Error> {
        self.table.drops()
    }

    fn foreign_netmaps(&mut self) -> Result<Vec<Netmap>, Error> {
        Ok(firewall::read_netmaps(self.table.nftables())?)
    }

    fn rule_against_canaries(&mut self, intent: &Intent) -> Option<String> {
        let network = self.rtnl.network().ok()?;
        let firewalls = Firewalls::read(self.table.nftables());
        let visits = firewalls.chains_against_canaries(&Host::new(intent, &network, &[]));
        Some(visits.first()?.prediction.dropped?.to_string())
    }

    fn network(&mut self) -> Result<Network, Error> {
        let network = self.rtnl.network()?;
        self.links.clone_from(&network.links);
        Ok(network)
    }

    fn received_packets(&mut self, link: LinkIndex) -> Option<u64> {
        self.rtnl.link(link).map(|link| link.received_packets)
    }

    fn add_route(&mut self, route: &Route) -> io::Result<()> {
        self.rtnl.add_route(route)
    }

    fn replace_route(&mut self, route: &Route) -> io::Result<()> {
        self.rtnl.replace_route(route)
    }

    fn delete_route(&mut self, route: &Route) -> io::Result<()> {
        self.rtnl.delete_route(route)
    }

    fn forwards(&mut self, version: IpVersion) -> io::Result<bool> {
        Ok(Sysctl::forwarding(version).read()? != 0)
    }

    fn enable_forwarding(&mut self, version: IpVersion) -> io::Result<()> {
        Sysctl::forwarding(version).write(1)
    }

    fn adopt_flows(&mut self, classifier: &Classifier) -> Result<(), Error> {
        self.is_adopting = true;
        adoption::mark_tracked(classifier)?;
        adoption::track_sockets(classifier);
        Ok(())
    }

    fn start_sweep(&mut self, classifier: Classifier, scope: SweepScope) -> Result<(), Error> {
        // More connections may have been opened between the adoption and the first rules.
        if std::mem::take(&mut self.is_adopting) {
            adoption::track_sockets(&classifier);
        }
        let waker = self.waker();
        let (deleted, fast_path) = (self.flows_deleted.clone(), self.fast_path());
        let when_ended = move || {
            fast_path.invalidate();
            deleted.fetch_add(1, Ordering::Relaxed);
        };
        self.sweep = Some(Sweep::start(classifier, scope, when_ended, move || waker.wake())?);
        Ok(())
    }

    fn cancel_sweep(&mut self) {
        if let Some(sweep) = self.sweep.take() {
            sweep.cancel();
        }
    }

    fn sweep_is_running(&self) -> bool {
        self.sweep.as_ref().is_some_and(Sweep::is_running)
    }

    fn join_sweep(&mut self) -> Result<(), Error> {
        self.sweep.take().map_or(Ok(()), Sweep::join)
    }

    fn flows_deleted(&self) -> u64 {
        self.flows_deleted.load(Ordering::Relaxed)
    }
}

/// The threads of the sweep and the fast path would keep the namespace alive.
impl Drop for Kernel {
    fn drop(&mut self) {
        if let Some(sweep) = self.sweep.take() {
            sweep.cancel();
            _ = sweep.join();
        }
        self.fast_path.stop();
    }
}

/// Whether a route can change what the agent does: it is or displaces one of the agent's, names a default gateway,
/// leads into a tunnel, or has its destination or its gateway in a pool.
fn concerns(intent: &Intent, links: &[Link], listed: ListedRoute) -> bool {
    let Route { destination, metric, .. } = listed.route;
    let is_in_a_pool = |net: IpNet| match intent.mutual() {
        Some(mutual) => mutual.plan.locate(net.addr()).is_some(),
        None => intent.classes().any(|class| class.pool_holds(net)),
    };
    let hop_matters = |hop: NextHop| {
        links.iter().any(|link| link.index == hop.link && intent.is_tunnel(&link.name))
            || hop.gateway.is_some_and(|gateway| is_in_a_pool(gateway.into()))
    };
    !listed.is_local()
        && (listed.belongs_to(ROUTE_PROTOCOL)
            || matches!(metric, ROUTE_METRIC | FALLBACK_METRIC)
            || destination.prefix_len() == 0
            || is_in_a_pool(destination)
            || listed.route.next_hop().is_some_and(hop_matters))
}
