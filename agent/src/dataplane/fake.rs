//! A data plane in memory, with a clock of its own. A test can damage it, make it fail, and watch each write.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use twinat_netlink::conntrack::Flow;
use twinat_netlink::nft::{IpVersion, RepairMode, Table};
use twinat_netlink::route::{LinkIndex, Network, Route};
use twinat_netlink::{self as netlink, Difference, ObjectKind};

use super::error::Error;
use super::fast_path::FastPathSettings;
use super::firewall::Netmap;
use super::interface::{Changes, DataPlane, Inheritance, SweepScope};
use super::rules::{Recovered, recover};
use crate::intent::{CUT_MARK, Classifier, FlowAction, Intent, TUNNEL_MARK};
use crate::status::{DropReason, LockMode, Protection};

/// How long the fake takes to apply rules, and to sweep.
const SYNC_TIME: Duration = Duration::from_millis(1);
const SWEEP_TIME: Duration = Duration::from_millis(300);

/// All clones share one state, so a test keeps one while the daemon has another.
#[derive(Clone)]
pub struct Fake(Arc<Mutex<State>>);

type WriteHook = dyn FnMut(&Before<'_>, Write<'_>) + Send;

pub struct State {
    pub now: Instant,
    /// No wait goes on past this time, at which the test wants to act.
    pub horizon: Instant,
    pub table: Option<Table>,
    pub network: Network,
    pub forwards: bool,
    pub flows: Vec<Flow>,
    /// What the daemon has yet to hear of.
    pub changes: Changes,
    pub failures: Failures,
    /// Called before each write takes effect.
    pub on_write: Box<WriteHook>,
    locked: bool,
    sweep: Option<(Classifier, Instant)>,
    flows_deleted: u64,
}

/// How many of the next calls of each kind fail.
#[derive(Clone, Copy, Debug, Default)]
pub struct Failures {
    pub rules: u32,
    /// A failed transaction takes effect all the same, as when its acknowledgement is lost.
    pub rules_take_effect: bool,
    /// The next transaction is refused for good.
    pub rules_are_too_large: bool,
    pub routes: u32,
    pub reads: u32,
    pub sweeps: u32,
}

/// The state that a write is about to change.
pub struct Before<'a> {
    pub table: Option<&'a Table>,
    pub network: &'a Network,
}

#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    Table(&'a Table),
    /// Added or replaced.
    Route(&'a Route),
    DeleteRoute,
    DeleteFlow(&'a Flow),
}

/// What a table was made from.
pub fn read_back(table: Option<&Table>, intent: &Intent) -> Recovered {
    let Ok(recovered) = recover::<Infallible>(intent, |name| {
        let set = table.and_then(|table| table.sets.iter().find(|set| set.name == *name));
        Ok(set.map(|set| set.elements.clone()).unwrap_or_default())
    });
    recovered
}

impl Fake {
    pub fn new(network: Network) -> Self {
        let now = Instant::now();
        Fake(Arc::new(Mutex::new(State {
            now,
            horizon: now,
            table: None,
            network,
            forwards: true,
            flows: Vec::new(),
            changes: Changes::default(),
            failures: Failures::default(),
            on_write: Box::new(|_, _| {}),
            locked: false,
            sweep: None,
            flows_deleted: 0,
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    fn announce(&mut self, write: Write<'_>) {
        (self.on_write)(&Before { table: self.table.as_ref(), network: &self.network }, write);
    }

    fn write_route(&mut self, route: &Route, may_replace: bool) -> io::Result<()> {
        fail_if_due(&mut self.failures.routes)?;
        if route.next_hop().is_some_and(|hop| !self.network.link(hop.link).is_some_and(|link| link.up)) {
            return Err(Errno::ENETDOWN.into());
        }
        let same_key = |other: &Route| other.destination == route.destination && other.metric == route.metric;
        if !may_replace && self.network.own_routes.iter().any(same_key) {
            return Err(Errno::EEXIST.into());
        }
        self.announce(Write::Route(route));
        self.network.own_routes.retain(|other| !same_key(other));
        self.network.own_routes.push(*route);
        Ok(())
    }

    fn sweep_with(&mut self, classifier: &Classifier) {
        for flow in std::mem::take(&mut self.flows) {
            match classifier.audit(&flow) {
                FlowAction::Keep => self.flows.push(flow),
                FlowAction::Adopt => self.flows.push(Flow { mark: flow.mark | TUNNEL_MARK, ..flow }),
                FlowAction::Cut => self.flows.push(Flow { mark: flow.mark & !TUNNEL_MARK | CUT_MARK, ..flow }),
                FlowAction::Delete => {
                    self.announce(Write::DeleteFlow(&flow));
                    self.flows_deleted += 1;
                }
            }
        }
    }
}

impl DataPlane for Fake {
    fn now(&self) -> Instant {
        self.state().now
    }

    fn wait(&mut self, deadline: Instant, _: &[BorrowedFd<'_>]) {
        let mut state = self.state();
        if !state.changes.rules && !state.changes.network {
            let sweep_ends = state.sweep.as_ref().map_or(deadline, |&(_, ends)| ends);
            state.now = state.now.max(deadline.min(sweep_ends).min(state.horizon));
        }
    }

    fn changes(&mut self, _: &Intent) -> Changes {
        std::mem::take(&mut self.state().changes)
    }

    fn take_over(&mut self, intent: &Intent) -> Result<Inheritance, Error> {
        let mut state = self.state();
        state.sweep = None;
        let rules = read_back(state.table.as_ref(), intent);
        Ok(Inheritance { has_table: state.table.is_some(), rules })
    }

    fn sync_rules(&mut self, table: &Table, lock: LockMode, _: RepairMode) -> Result<Vec<Difference>, Error> {
        let mut state = self.state();
        state.now += SYNC_TIME;
        if state.table.as_ref() == Some(table) {
            return Ok(Vec::new());
        }
        if std::mem::take(&mut state.failures.rules_are_too_large) {
            return Err(netlink::Error::TooLarge(usize::MAX).into());
        }
        let result = fail_if_due(&mut state.failures.rules).map_err(Error::at("send the rules"));
        if result.is_ok() || state.failures.rules_take_effect {
            state.announce(Write::Table(table));
            state.table = Some(table.clone());
            state.locked = lock != LockMode::Off;
        }
        result.map(|()| vec![Difference { object: ObjectKind::Table, detail: "the table differs".into() }])
    }

    fn sync_arp_rules(&mut self, _: Option<&Table>) -> Result<(), Error> {
        Ok(())
    }

    fn configure_fast_path(&mut self, _: FastPathSettings, _: &Arc<Intent>) -> Result<(), Error> {
        Ok(())
    }

    fn protection(&self) -> Protection {
        if self.state().locked { Protection::Lock } else { Protection::None }
    }

    fn drops(&mut self) -> Result<BTreeMap<DropReason, u64>, Error> {
        Ok(BTreeMap::new())
    }

    fn foreign_netmaps(&mut self) -> Result<Vec<Netmap>, Error> {
        Ok(Vec::new())
    }

    fn rule_against_canaries(&mut self, _: &Intent) -> Option<String> {
        None
    }

    fn network(&mut self) -> Result<Network, Error> {
        let mut state = self.state();
        fail_if_due(&mut state.failures.reads).map_err(Error::at("list routes"))?;
        Ok(state.network.clone())
    }

    fn received_packets(&mut self, link: LinkIndex) -> Option<u64> {
        self.state().network.link(link).map(|link| link.received_packets)
    }

    fn add_route(&mut self, route: &Route) -> io::Result<()> {
        self.state().write_route(route, false)
    }

    fn replace_route(&mut self, route: &Route) -> io::Result<()> {
        self.state().write_route(route, true)
    }

    fn delete_route(&mut self, route: &Route) -> io::Result<()> {
        let mut state = self.state();
        fail_if_due(&mut state.failures.routes)?;
        state.announce(Write::DeleteRoute);
        state.network.own_routes.retain(|other| other != route);
        Ok(())
    }

    fn forwards(&mut self, _: IpVersion) -> io::Result<bool> {
        Ok(self.state().forwards)
    }

    fn enable_forwarding(&mut self, _: IpVersion) -> io::Result<()> {
        self.state().forwards = true;
        Ok(())
    }

    fn adopt_flows(&mut self, classifier: &Classifier) -> Result<(), Error> {
        for flow in self.state().flows.iter_mut().filter(|flow| classifier.audit(flow) == FlowAction::Adopt) {
            flow.mark |= TUNNEL_MARK;
        }
        Ok(())
    }

    fn start_sweep(&mut self, classifier: Classifier, _: SweepScope) -> Result<(), Error> {
        let mut state = self.state();
        state.sweep = Some((classifier, state.now + SWEEP_TIME));
        Ok(())
    }

    fn cancel_sweep(&mut self) {
        self.state().sweep = None;
    }

    fn sweep_is_running(&self) -> bool {
        let state = self.state();
        state.sweep.as_ref().is_some_and(|&(_, ends)| state.now < ends)
    }

    /// A sweep does all its work at its very end, which is the worst case for one that is out of date.
    fn join_sweep(&mut self) -> Result<(), Error> {
        let mut state = self.state();
        let Some((classifier, _)) = state.sweep.take() else { return Ok(()) };
        fail_if_due(&mut state.failures.sweeps).map_err(Error::at("list connections"))?;
        state.sweep_with(&classifier);
        Ok(())
    }

    fn flows_deleted(&self) -> u64 {
        self.state().flows_deleted
    }
}

fn fail_if_due(failures_left: &mut u32) -> io::Result<()> {
    if *failures_left == 0 {
        return Ok(());
    }
    *failures_left -= 1;
    Err(Errno::ENOBUFS.into())
}
