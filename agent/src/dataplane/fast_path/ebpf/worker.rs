//! The thread that answers the program's reports, and ends its leases when the namespace changes.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use nix::poll::{PollFd, PollFlags, ppoll};
use twinat_netlink::conntrack::{Conntrack, Deletions, EventsLost};
use twinat_netlink::{Event, Monitor};
use zerocopy::FromBytes;

use super::devices::Devices;
use super::entries::Position;
use super::hand_back::HandBack;
use super::layout::{NOMINATION, Report};
use super::shared::{Shared, lock};

/// An entry goes once it was unused from one check to the next.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The thread looks for changes after at most this many reports and entries.
const SLICE: usize = 64;
/// How long the agent's exit may wait for connections to be handed back.
const RELEASE_TIME: Duration = Duration::from_secs(2);

pub struct Worker {
    shared: Arc<Shared>,
    devices: Devices,
    reports: RingBuf<MapData>,
    monitor: Monitor,
    deletions: Deletions,
    next_check: Instant,
    /// How far the check that is under way has come.
    checked_to: Option<Position>,
}

impl Worker {
    pub fn new(shared: Arc<Shared>, devices: Devices, reports: RingBuf<MapData>) -> anyhow::Result<Self> {
        let (monitor, deletions) = (Monitor::of_forwarding()?, Deletions::open()?);
        Ok(Worker { shared, devices, reports, monitor, deletions, next_check: Instant::now(), checked_to: None })
    }

    pub fn run(mut self) {
        if let Ok(mut conntrack) = Conntrack::open() {
            HandBack::new().inherited(&mut conntrack);
        }
        self.devices.survey();
        loop {
            self.devices.attach_next();
            *lock(&self.shared.device_fault) = self.devices.fault();
            let [must_stop, has_table_events, has_routing_events, has_deletions, _] = self.wait();
            if must_stop {
                break;
            }
            if has_table_events || has_routing_events {
                self.follow_the_namespace();
            }
            if has_deletions {
                self.follow_conntrack();
            }
            self.answer_reports();
            self.check_for_use();
        }
        drop(self.devices);
        let deadline = Instant::now() + RELEASE_TIME;
        while Instant::now() < deadline && lock(&self.shared.entries).release_one() {}
    }

    /// Returns which of the descriptors are readable. With nothing cached, it sleeps for as long as nothing happens.
    fn wait(&self) -> [bool; 5] {
        let timeout = match lock(&self.shared.entries).flow_count() {
            _ if self.devices.have_work() || self.checked_to.is_some() => Some(Duration::ZERO),
            0 => None,
            _ => Some(self.next_check.saturating_duration_since(Instant::now())),
        };
        let [tables, routing] = self.monitor.descriptors();
        let descriptors = [self.shared.stop.as_fd(), tables, routing, self.deletions.as_fd(), self.reports.as_fd()];
        let mut descriptors = descriptors.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
        _ = ppoll(&mut descriptors, timeout.map(Into::into), None);
        descriptors.map(|descriptor| descriptor.any() != Some(false))
    }

    fn follow_the_namespace(&mut self) {
        let mut devices_may_differ = false;
        self.monitor.read(|event| devices_may_differ |= matches!(event, Event::Device | Event::RoutingEventsLost));
        self.shared.invalidate();
        if devices_may_differ {
            self.devices.survey();
        }
    }

    fn follow_conntrack(&mut self) {
        let deleted = self.deletions.read();
        self.shared.invalidate();
        let mut entries = lock(&self.shared.entries);
        for flow in deleted.unwrap_or_else(|EventsLost| entries.flows()) {
            entries.forget(flow);
        }
    }

    fn answer_reports(&mut self) {
        for _ in 0..SLICE {
            let Some(report) = self.reports.next().and_then(|bytes| Report::read_from_bytes(&bytes).ok()) else {
                return;
            };
            let mut entries = lock(&self.shared.entries);
            match report.kind {
                NOMINATION => _ = entries.admit(report, &self.devices),
                _ => entries.review(report.key),
            }
        }
    }

    fn check_for_use(&mut self) {
        if self.checked_to.is_some() || Instant::now() >= self.next_check {
            self.checked_to = lock(&self.shared.entries).release_unused(self.checked_to, SLICE);
            self.next_check = Instant::now() + CHECK_INTERVAL;
        }
    }
}
