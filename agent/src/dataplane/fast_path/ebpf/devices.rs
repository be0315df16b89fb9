//! Keeps the program on the namespace's devices, as they come and go.

use std::collections::BTreeMap;

use anyhow::Context;
use aya::programs::tc::{SchedClassifierLink, TcAttachOptions};
use aya::programs::{LinkOrder, TcAttachType};
use twinat_netlink::route::{Framing, Link, LinkIndex, Rtnl};

use super::loader::{Hook, Programs};
use crate::dataplane::routes::ROUTE_PROTOCOL;
use crate::text::escape;

/// The kernel takes some milliseconds to detach from each device, and the agent's exit waits for that.
const MAX_DEVICES: usize = 128;
/// The virtual devices that send a packet without asking for its route, which a cached packet lacks. VXLAN can take the
/// remote end from there, and OpenVPN's kernel module the peer.
const KINDS: [&str; 9] = ["tun", "wireguard", "veth", "netkit", "bridge", "bond", "vlan", "macvlan", "ipvlan"];

pub struct Devices {
    programs: Programs,
    rtnl: Rtnl,
    attached: BTreeMap<LinkIndex, Attached>,
    waiting: Vec<(Link, Framing)>,
    fault: Option<String>,
}

struct Attached {
    name: String,
    /// They end when they are dropped, or with the process.
    _links: [SchedClassifierLink; 2],
}

impl Devices {
    pub fn new(programs: Programs) -> anyhow::Result<Self> {
        let rtnl = Rtnl::open(ROUTE_PROTOCOL)?;
        Ok(Devices { programs, rtnl, attached: BTreeMap::new(), waiting: Vec::new(), fault: None })
    }

    /// Finds the devices that have come and gone. A bridge's or a bond's ports are left out, since routing knows only
    /// the device above them.
    pub fn survey(&mut self) {
        let links = match self.rtnl.links() {
            Ok(links) => links,
            Err(error) => return self.fault = Some(error.to_string()),
        };
        let is_served = |link: &Link| !link.is_port && link.kind.as_deref().is_none_or(|kind| KINDS.contains(&kind));
        let routed = links.into_iter().filter(is_served);
        let mut found: BTreeMap<_, _> =
            routed.filter_map(|link| link.framing.map(|framing| (link.index, (link, framing)))).collect();
        self.attached
            .retain(|index, attached| found.remove(index).map(|(link, _)| attached.name = link.name).is_some());
        self.waiting = found.into_values().filter(|(link, _)| link.up).collect();
        let room = MAX_DEVICES - self.attached.len();
        self.fault = self.waiting.get(room).map(|(link, _)| {
            format!("it serves at most {MAX_DEVICES} devices, which leaves out {}", escape(&link.name))
        });
        self.waiting.truncate(room);
    }

    pub fn have_work(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// One device at a time, because each takes some milliseconds.
    pub fn attach_next(&mut self) {
        let Some((link, framing)) = self.waiting.pop() else { return };
        match self.attach(&link.name, framing) {
            Ok(links) => _ = self.attached.insert(link.index, Attached { name: link.name, _links: links }),
            Err(cause) => self.fault = Some(format!("cannot attach to {}: {cause:#}", escape(&link.name))),
        }
    }

    pub fn name_of(&self, index: LinkIndex) -> Option<&str> {
        Some(&self.attached.get(&index)?.name)
    }

    pub fn fault(&self) -> Option<String> {
        self.fault.clone()
    }

    /// The program is as close to the IP stack as it can be, so the device's other eBPF programs still see each packet.
    fn attach(&mut self, device: &str, framing: Framing) -> anyhow::Result<[SchedClassifierLink; 2]> {
        let mut link = |hook, direction, order| {
            let program = self.programs.get(hook, framing)?;
            let id = program.attach_with_options(device, direction, TcAttachOptions::TcxOrder(order))?;
            program.take_link(id).context("the link is gone")
        };
        Ok([
            link(Hook::Egress, TcAttachType::Egress, LinkOrder::first())?,
            link(Hook::Ingress, TcAttachType::Ingress, LinkOrder::last())?,
        ])
    }
}
