//! A controller in a fake namespace, and the rules that each of its writes must obey.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use tokio::sync::watch;
use twinat_netlink::conntrack::Flow;
use twinat_netlink::nft::{Step, Table};
use twinat_netlink::route::{Address, Link, LinkIndex, Network, Route};

use super::peer::{Script, ScriptedSession};
use crate::daemon::controller::{Command, Controller};
use crate::daemon::snapshot::Snapshot;
use crate::daemon::watchdog::Heartbeat;
use crate::dataplane::fake::{Before, Fake, Write};
use crate::peer::Sessions;
use crate::profile::Config;

/// The devices `tap0` to `tap2`, and the gateway on each.
pub const TAPS: [LinkIndex; 3] = [LinkIndex(10), LinkIndex(11), LinkIndex(12)];
pub const GATEWAYS: [IpAddr; 3] = [gateway(0), gateway(1), gateway(2)];
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 100, 0, 2);

pub struct World {
    pub plane: Fake,
    pub script: Arc<Mutex<Script>>,
    controller: Controller<Fake>,
    commands: (mpsc::Sender<Command>, mpsc::Receiver<Command>),
    publisher: watch::Sender<Snapshot>,
    writes: Arc<AtomicUsize>,
}

impl World {
    /// Every write of the controller is checked, from the first on.
    pub fn start(config: Config) -> Self {
        let plane = Fake::new(network());
        let script = Arc::<Mutex<Script>>::default();
        let writes = Arc::<AtomicUsize>::default();
        let mut checker = Checker { script: script.clone(), written: None, writes: writes.clone() };
        plane.state().on_write = Box::new(move |before, write| checker.check(before, write));
        let controller = controller(&plane, &script, config).unwrap();
        let publisher = watch::Sender::new(controller.snapshot());
        World { plane, script, controller, commands: mpsc::channel(), publisher, writes }
    }

    /// Replaces the agent with a new one that has the same settings. One that cannot read the kernel does not start.
    pub fn restart(&mut self) {
        let config = self.controller.snapshot().config;
        let reads = std::mem::take(&mut self.plane.state().failures.reads);
        self.controller = controller(&self.plane, &self.script, config).unwrap();
        self.plane.state().failures.reads = reads;
    }

    pub fn reload(&mut self, config: Config) {
        self.commands.0.send(Command::Reconfigure(Ok(config))).unwrap();
    }

    /// Turns the loop at least once, and then until that much time has passed. Returns how often it turned.
    pub fn run_for(&mut self, span: Duration) -> usize {
        let start = self.plane.state().now;
        for turns in 1..100_000 {
            // Commands and news end the first wait at once.
            self.plane.state().horizon = if turns == 1 { start } else { start + span };
            self.controller.wait(&Heartbeat::start());
            assert!(self.controller.step(&self.commands.1, &self.publisher).is_continue());
            if self.plane.state().now >= start + span {
                return turns;
            }
        }
        panic!("the loop spins");
    }

    /// What the agent last published.
    pub fn snapshot(&self) -> Snapshot {
        self.publisher.borrow().clone()
    }

    pub fn writes(&self) -> usize {
        self.writes.load(Ordering::Relaxed)
    }

    /// As in the kernel, a device that is switched off loses its routes.
    pub fn set_link(&mut self, index: LinkIndex, up: bool) {
        let mut state = self.plane.state();
        state.network.links.iter_mut().filter(|link| link.index == index).for_each(|link| link.up = up);
        state.network.own_routes.retain(|route| up || route.next_hop().is_none_or(|hop| hop.link != index));
        state.changes.network = true;
    }

    /// The gateways that the routes lead to.
    pub fn gateways(&self) -> Vec<IpAddr> {
        let mut gateways: Vec<_> =
            self.plane.state().network.own_routes.iter().filter_map(|route| route.next_hop()?.gateway).collect();
        gateways.sort_unstable();
        gateways.dedup();
        gateways
    }

    pub fn refused(&self) -> Vec<Ipv4Net> {
        self.plane.state().table.as_ref().map(refused_by).unwrap_or_default()
    }
}

pub fn network() -> Network {
    let link = |index, name: String| Link { index, name, up: true, running: true, ..Link::default() };
    let taps = TAPS.into_iter().enumerate().map(|(number, index)| link(index, format!("tap{number}")));
    let own = Address { link: LinkIndex(2), net: IpAddr::V4(OWN_ADDRESS).into(), peer: None, usable: true };
    let links = taps.chain([link(own.link, "eth0".into())]).collect();
    Network { links, addresses: vec![own], ..Network::default() }
}

/// Whether the table's maps give the flow's destination the translation that the flow has.
pub fn translates_as(table: &Table, flow: &Flow) -> bool {
    let mut elements = table.sets.iter().flat_map(|set| &set.elements);
    elements.any(|element| {
        element.key.first == flow.original.destination.ip()
            && element.mapped_prefix().is_some_and(|value| value.addr() == flow.reply.source.ip())
    })
}

const fn gateway(number: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(192, 168, number, 1))
}

fn controller(
    plane: &Fake,
    script: &Arc<Mutex<Script>>,
    config: Config,
) -> Result<Controller<Fake>, crate::daemon::Error> {
    let script = script.clone();
    let sessions = Sessions::new(move |start| Ok(Box::new(ScriptedSession::new(start, script.clone()))));
    Controller::new(plane.clone(), sessions, config, Vec::new())
}

struct Checker {
    script: Arc<Mutex<Script>>,
    /// The last table that the agent wrote. It cannot know at once if another program has damaged that since.
    written: Option<Table>,
    writes: Arc<AtomicUsize>,
}

impl Checker {
    fn check(&mut self, before: &Before<'_>, write: Write<'_>) {
        self.writes.fetch_add(1, Ordering::Relaxed);
        match write {
            Write::Route(route) => self.check_route(before, route),
            Write::Table(table) => {
                self.check_refusals_are_kept(before, table);
                self.written = Some(table.clone());
            }
            Write::DeleteFlow(flow) => {
                let is_right = before.table.is_some_and(|table| translates_as(table, flow));
                assert!(!is_right, "a connection that the rules made was deleted: {flow:?}");
            }
            Write::DeleteRoute => {}
        }
    }

    /// A route into a tunnel needs rules that guard its device, and that refuse what is unsafe behind its gateway.
    fn check_route(&self, before: &Before<'_>, route: &Route) {
        let table = self.written.as_ref().expect("a route came before any rules");
        let Some(hop) = route.next_hop() else { return };
        let device = before.network.name_of(hop.link);
        let mut steps = table.chains.iter().flat_map(|chain| &chain.rules).flat_map(|rule| &rule.0);
        let is_guarded = steps.any(|step| matches!(step, Step::InputDevice(pattern) if pattern.matches(device)));
        assert!(is_guarded, "{route:?} came before the rules for its device");
        for aliases in self.unsafe_over(route) {
            assert!(refuses(table, aliases), "{route:?} came before {aliases} was refused");
        }
    }

    /// What is refused because of a route stays refused until that route is gone, unless nothing is translated any more.
    fn check_refusals_are_kept(&self, before: &Before<'_>, table: &Table) {
        let translates = table.sets.iter().any(|set| set.elements.iter().any(|element| element.value.is_some()));
        let Some(former) = before.table.filter(|_| translates) else { return };
        for route in &before.network.own_routes {
            for aliases in self.unsafe_over(route).into_iter().filter(|&aliases| refuses(former, aliases)) {
                assert!(refuses(table, aliases), "{aliases} was allowed while {route:?} still carried it");
            }
        }
    }

    fn unsafe_over(&self, route: &Route) -> Vec<Ipv4Net> {
        let gateway = route.next_hop().and_then(|hop| hop.gateway);
        let script = self.script.lock().unwrap();
        let aliases = gateway.and_then(|gateway| script.must_refuse.get(&gateway)).into_iter().flatten().copied();
        aliases.filter(|&aliases| route.destination.contains(&IpNet::V4(aliases))).collect()
    }
}

fn refused_by(table: &Table) -> Vec<Ipv4Net> {
    let set = table.sets.iter().filter(|set| set.name.to_string() == "mismatched");
    set.flat_map(|set| &set.elements).flat_map(|element| element.key.ipv4_prefixes()).collect()
}

fn refuses(table: &Table, aliases: Ipv4Net) -> bool {
    refused_by(table).iter().any(|refused| refused.contains(&aliases))
}
