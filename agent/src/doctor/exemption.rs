//! The command that lets the tunnel's packets through another program's chain.

use std::fs;
use std::path::Path;

use ipnet::IpNet;
use nix::libc::NETLINK_NETFILTER;
use twinat_netlink::nft::{DevicePattern, HookPoint};
use twinat_netlink::route::Link;

use super::check::shell_quoted;
use crate::dataplane::firewall::{Packet, Table, Visit};
use crate::intent::{Intent, Site};

/// What the new rule matches.
enum Selector<'a> {
    Input(&'a DevicePattern),
    Output(&'a DevicePattern),
    Source(IpNet),
    Destination(IpNet),
    SourcePort(u16),
    DestinationPort(u16),
}

/// A process that holds a table, as this process sees it.
struct Owner {
    pid: u32,
    name: String,
}

/// Lets such packets through the chain of the visit.
pub fn for_tunnel(intent: &Intent, visit: &Visit<'_>) -> String {
    let Packet { source, destination, is_reply, .. } = visit.packet;
    let callee = if is_reply { source.ip() } else { destination.ip() };
    let pools = intent.classes().filter_map(|class| class.pool).map(IpNet::from);
    let mut ranges = pools.chain(intent.callees().flat_map(Site::ranges));
    let range = ranges.find(|range| range.contains(&callee)).unwrap_or(callee.into());
    for_network(intent, visit, range)
}

/// Like [`for_tunnel`], for a connection to a host in the network `callees`.
pub fn for_network(intent: &Intent, visit: &Visit<'_>, callees: IpNet) -> String {
    let by_address = if visit.packet.is_reply { Selector::Source(callees) } else { Selector::Destination(callees) };
    command(visit, [by_device(visit, &intent.tunnels).unwrap_or(by_address)], &intent.tunnels)
}

/// Opens only the probe port, since the chain guards this host itself.
pub fn for_canaries(intent: &Intent, visit: &Visit<'_>) -> String {
    let Packet { source, destination, is_reply, .. } = visit.packet;
    let port =
        if is_reply { Selector::SourcePort(source.port()) } else { Selector::DestinationPort(destination.port()) };
    command(visit, by_device(visit, &intent.tunnels).into_iter().chain([port]), &intent.tunnels)
}

pub fn for_loopback(visit: &Visit<'_>) -> String {
    let loopback = [DevicePattern::loopback()];
    command(visit, by_device(visit, &loopback), &loopback)
}

fn by_device<'a>(visit: &Visit<'_>, devices: &'a [DevicePattern]) -> Option<Selector<'a>> {
    let find = |link: Option<&Link>| devices.iter().find(|device| link.is_some_and(|link| device.matches(&link.name)));
    // iptables' postrouting chains cannot ask where a packet came from.
    let input = find(visit.packet.input).filter(|_| visit.hook.point != HookPoint::Postrouting);
    input.map(Selector::Input).or(find(visit.packet.output).map(Selector::Output))
}

fn command<'a>(
    visit: &Visit<'_>,
    selectors: impl IntoIterator<Item = Selector<'a>>,
    devices: &[DevicePattern],
) -> String {
    if let Some(port) = visit.table.owner {
        return through_the_owner(visit.table, port, devices);
    }
    let ip = if visit.packet.source.is_ipv6() { "ip6" } else { "ip" };
    let protocol = if visit.packet.is_udp { "udp" } else { "tcp" };
    let words = |selector| match selector {
        Selector::Input(name) => (format!("-i {}", with_plus(name)), format!("iifname '\"{name}\"'")),
        Selector::Output(name) => (format!("-o {}", with_plus(name)), format!("oifname '\"{name}\"'")),
        Selector::Source(range) => (format!("-s {range}"), format!("{ip} saddr {range}")),
        Selector::Destination(range) => (format!("-d {range}"), format!("{ip} daddr {range}")),
        Selector::SourcePort(port) => (format!("-p {protocol} --sport {port}"), format!("{protocol} sport {port}")),
        Selector::DestinationPort(port) => {
            (format!("-p {protocol} --dport {port}"), format!("{protocol} dport {port}"))
        }
    };
    let (iptables, nft): (Vec<_>, Vec<_>) = selectors.into_iter().map(words).unzip();
    let (iptables, nft) = (iptables.join(" "), nft.join(" "));
    let (table, chain) = (shell_quoted(&visit.table.name), shell_quoted(visit.chain));
    match visit.table.iptables() {
        Some(program) => format!("{program} -t {table} -I {chain} {iptables} -j ACCEPT"),
        None => format!("nft insert rule {} {table} {chain} {nft} accept", visit.table.family),
    }
}

/// The kernel refuses everyone else's changes to a table that has an owner.
fn through_the_owner(table: &Table, port: u32, devices: &[DevicePattern]) -> String {
    let owner = Owner::of(port);
    if owner.as_ref().map_or(&table.name, |owner| &owner.name) == "firewalld" {
        let options: String =
            devices.iter().map(|device| format!(" --change-interface={}", with_plus(device))).collect();
        return format!("firewall-cmd --permanent --zone=trusted{options} && firewall-cmd --reload");
    }
    let devices = crate::text::few(devices);
    match owner {
        Some(Owner { pid, name }) => format!(
            "kill {pid}  # only {name} may change that table, and this ends it; to keep its rules, allow {devices} in its settings instead"
        ),
        None => format!(
            "ss --family=netlink --all --processes  # on the node: only the owner of port {port} may change that table; allow {devices} in its settings"
        ),
    }
}

/// As iptables and firewalld write a wildcard.
fn with_plus(device: &DevicePattern) -> String {
    device.to_string().replace('*', "+")
}

impl Owner {
    /// A netlink port is usually its process's id, but that may be an id from another PID namespace. So the process
    /// must be seen to hold the socket.
    fn of(port: u32) -> Option<Self> {
        let sockets = fs::read_to_string("/proc/thread-self/net/netlink").ok()?;
        let key = [NETLINK_NETFILTER.to_string(), port.to_string()];
        let socket = sockets.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, protocol, port, .., inode] if [protocol, port] == key => Some(format!("socket:[{inode}]")),
            _ => None,
        })?;
        let mut descriptors = fs::read_dir(format!("/proc/{port}/fd")).ok()?.flatten();
        descriptors.find(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|to| to == Path::new(&socket)))?;
        Some(Owner { pid: port, name: fs::read_to_string(format!("/proc/{port}/comm")).ok()?.trim_end().into() })
    }
}
