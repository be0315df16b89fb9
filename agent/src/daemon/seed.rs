//! The seed end's sockets, joined to the path chooser and the prober.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use ipnet::Ipv4Net;
use nat_core::{Real, Side, Translator};
use tracing::{info, warn};

use super::role::{PORTION, Role, RoleReport};
use crate::config::{MAX_PATHS, Settings};
use crate::desired::{Steering, own_seed_addresses};
use crate::kernel::{Datagrams, Envelope, Error, Rtnl};
use crate::network::{LinkIndex, Network};
use crate::paths::{Chooser, Echoer, Move};
use crate::peer::wire::{MAX_BYTES, Reply};
use crate::peer::{Prober, targets};

/// More packets in one interval than the answers to every echo and probe, and their neighbour discovery, add up to.
const BULK_PACKETS: u64 = 3 * MAX_PATHS as u64;

pub struct Seed {
    settings: Arc<Settings>,
    translator: Translator,
    sockets: Vec<Datagrams>,
    prober: Prober,
    chooser: Chooser,
    /// One for each path that has a next hop.
    echoers: Vec<Option<Echoer>>,
    /// Each path's device.
    links: Vec<Option<LinkIndex>>,
    /// The active path's device, how many packets it had received when an echo was last overdue, and when that was.
    received: Option<(LinkIndex, u64, Instant)>,
}

/// The path that the routes in the kernel take.
pub fn routed_path(settings: &Settings, network: &Network) -> Option<usize> {
    network.own_routes.iter().filter_map(|route| route.way()).find_map(|way| {
        let device = network.name_of(way.link);
        settings.paths.iter().position(|path| path.device.matches(device) && path.next_hop == way.next_hop)
    })
}

impl Seed {
    /// It carries on with the path and the refusals that it finds in the kernel.
    pub fn new(
        settings: &Arc<Settings>,
        network: &Network,
        refused: Vec<Ipv4Net>,
        now: Instant,
    ) -> Result<Self, Error> {
        let mut chooser = Chooser::new(&settings.paths, settings.path_interval, settings.path_misses, now);
        routed_path(settings, network).into_iter().for_each(|path| chooser.adopt(path));
        Ok(Seed {
            settings: settings.clone(),
            translator: Translator::new(&settings.plan),
            sockets: Datagrams::udp(0).map_err(Error::at("open a socket for probes"))?,
            prober: Prober::new(settings.clone(), refused, now),
            chooser,
            echoers: open_echoers(settings)?,
            links: vec![None; settings.paths.len()],
            received: None,
        })
    }

    fn read_replies(&mut self, now: Instant) {
        let mut buffer = [0; MAX_BYTES];
        for socket in &self.sockets {
            for _ in 0..PORTION {
                let Some((bytes, Envelope { remote, link, .. })) = socket.receive(&mut buffer) else { break };
                Reply::parse(bytes).into_iter().for_each(|reply| self.prober.receive(remote.ip(), link, reply, now));
            }
        }
    }

    fn check_paths(&mut self, rtnl: &mut Rtnl, now: Instant) {
        for (index, echoer) in self.echoers.iter_mut().enumerate() {
            if let Some(answer) = echoer.as_mut().and_then(|echoer| echoer.receive(self.links[index], now)) {
                self.chooser.heard(index, answer.rtt);
            }
            self.chooser.set_end(index, self.prober.shoot_end(index, now));
        }
        // A full tunnel drops echoes like any other packet, and is not dead.
        if let Some(active) = self.chooser.active().filter(|_| self.chooser.is_in_doubt(now))
            && let Some(link) = self.links[active].and_then(|link| rtnl.link(link))
            && let Some((former, packets, at)) = self.received.replace((link.index, link.received_packets, now))
            && former == link.index
            && now < at + self.settings.path_interval * 2
            && link.received_packets > packets + BULK_PACKETS
        {
            self.chooser.heard(active, None);
        }
        for index in self.chooser.poll(now) {
            if let (Some(echoer), Some(link)) = (&mut self.echoers[index], self.links[index]) {
                echoer.send(link, self.chooser.is_steady(index), now);
            }
        }
        self.choose(now);
    }

    fn choose(&mut self, now: Instant) {
        let paths = &self.settings.paths;
        match self.chooser.choose() {
            Some(Move { from: Some(from), to }) => {
                let cause = self.chooser.fault(from).unwrap_or_default();
                warn!("moving from the path {} to {}, because {cause}", paths[from], paths[to]);
            }
            Some(Move { from: None, to }) => info!("using the path {}", paths[to]),
            None => {}
        }
        self.prober.follow(self.chooser.active(), now);
    }

    fn in_tunnel(&self, address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V4(real) => {
                self.translator.to_alias(Side::Seed, Real(real)).map_or(address, |alias| alias.0.into())
            }
            IpAddr::V6(_) => address,
        }
    }
}

impl Role for Seed {
    fn reconfigure(&mut self, settings: &Arc<Settings>, now: Instant) -> Result<(), Error> {
        if settings.paths != self.settings.paths {
            self.echoers = open_echoers(settings)?;
            self.links = vec![None; settings.paths.len()];
        }
        self.chooser.reconfigure(&settings.paths, settings.path_interval, settings.path_misses, now);
        self.prober.reconfigure(settings.clone(), now);
        (self.settings, self.translator) = (settings.clone(), Translator::new(&settings.plan));
        Ok(())
    }

    fn see(&mut self, network: &Network, now: Instant) {
        for (index, path) in self.settings.paths.iter().enumerate() {
            let link = network.link_named(path.device.stem());
            self.links[index] = link.map(|link| link.index);
            self.chooser.set_carrier(index, link.is_some_and(|link| link.running));
        }
        let addresses =
            own_seed_addresses(&self.settings, network).into_iter().map(|own| self.in_tunnel(own)).collect();
        self.prober.aim(&targets(&self.settings, network), addresses, now);
        self.choose(now);
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let waiting = self.echoers.iter().flatten().filter(|echoer| echoer.is_waiting());
        self.sockets.iter().map(AsFd::as_fd).chain(waiting.map(AsFd::as_fd)).collect()
    }

    fn deadline(&self) -> Option<Instant> {
        self.chooser.deadline().into_iter().chain(self.prober.deadline()).min()
    }

    fn work(&mut self, rtnl: &mut Rtnl, _fault: Option<&str>, now: Instant) {
        self.read_replies(now);
        self.check_paths(rtnl, now);
    }

    fn announce(&mut self, now: Instant) {
        while let Some((address, link, probe)) = self.prober.poll(now) {
            let envelope = Envelope { remote: SocketAddr::new(address, self.settings.probe_port), local: None, link };
            // A probe that cannot be sent shows as silence.
            let socket = self.sockets.iter().find(|socket| socket.is_ipv6() == address.is_ipv6());
            socket.map(|socket| socket.send(&probe.encode(), envelope));
        }
    }

    fn steering(&self) -> Steering {
        Steering { active_path: self.chooser.active(), ..Steering::default() }
    }

    fn refused(&self, now: Instant) -> Vec<Ipv4Net> {
        self.prober.refused(now)
    }

    fn report(&self, now: Instant) -> RoleReport {
        RoleReport { peer: self.prober.report(now), paths: self.chooser.report(), learned: Vec::new() }
    }
}

fn open_echoers(settings: &Settings) -> Result<Vec<Option<Echoer>>, Error> {
    settings.paths.iter().map(|path| path.next_hop.map(Echoer::open).transpose()).collect()
}
