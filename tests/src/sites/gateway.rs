//! One site of the lab: its gateway, its LAN, and the decoy behind its default route.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Mutex;

use ipnet::IpNet;
use nix::sys::signal::Signal;

use super::file::{Kind, Site, SitesFile};
use super::wireguard::WireGuard;
use crate::agent::{Agent, AgentBuilder};
use crate::capture::{Capture, Captured};
use crate::host::Host;
use crate::netns::Netns;
use crate::networks::net;
use crate::openvpn::OpenVpn;
use crate::process::lock;
use crate::scratch::Scratch;
use crate::settings::Settings;
use crate::wait::wait_until;

const CONFIG: &str = "sites.yaml";
const HOST_NUMBERS: [u8; 2] = [20, 50];

/// A site's gateway, which is the [`Host`] `NAME-gateway` at 192.168.1.1, and all that lies behind it.
///
/// ```text
///  NAME-20 --+                        +-- wan0: the VPN's own packets
///            +-- lan0  NAME-gateway --+-- tun0, wg0 or wg-SITE
///  NAME-50 --+                        +-- eth0: the default route, to NAME-decoy
/// ```
pub struct Gateway {
    pub(super) openvpn: Option<OpenVpn>,
    pub(super) wireguard: Vec<WireGuard>,
    pub(super) settings: Settings,
    pub(super) number: u8,
    site: Site,
    host: Host,
    hosts: [Host; 2],
    decoy: Host,
    at_decoy: Mutex<Capture>,
    folder: Scratch,
}

impl Gateway {
    /// `switches` holds the bridge `wan`, and gets one for the LAN.
    pub(super) fn new(site: &Site, number: u8, switches: &Netns, settings: Settings) -> Self {
        let named = |suffix: &str| Host::new(&format!("{}-{suffix}", site.name));
        let decoy = named("decoy");
        let gateway = Self {
            openvpn: None,
            wireguard: vec![],
            settings,
            number,
            site: site.clone(),
            host: named("gateway"),
            hosts: HOST_NUMBERS.map(|number| named(&number.to_string())),
            at_decoy: Mutex::new(decoy.capture()),
            decoy,
            folder: Scratch::new(),
        };
        gateway.plug_in(switches);
        gateway.configure_gateway();
        HOST_NUMBERS.into_iter().for_each(|number| gateway.configure_host(number));
        gateway
    }

    /// Its entry in the file that the lab was built with.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The host at 192.168.1.`number`: `NAME-20`, `NAME-50`, or for 1 the gateway.
    #[track_caller]
    pub fn host(&self, number: u8) -> &Host {
        match HOST_NUMBERS.iter().position(|known| *known == number) {
            Some(index) => &self.hosts[index],
            None if number == 1 => &self.host,
            None => panic!("a LAN has the hosts 1, 20 and 50, but no {number}"),
        }
    }

    /// The alias of 192.168.1.`number`, in the file that the lab was built with.
    pub fn alias(&self, number: u8) -> IpAddr {
        self.site.alias_of(number)
    }

    /// The host `NAME-decoy`, which answers for 10.0.0.0/8, 172.16.0.0/12 and 2001:db8::/32.
    pub fn decoy(&self) -> &Host {
        &self.decoy
    }

    /// The packets that took the default route since the last call. With an agent there should be none.
    pub fn take_leaks(&self) -> Vec<Captured> {
        let is_routed = |address| match address {
            IpAddr::V4(address) => !address.is_multicast(),
            IpAddr::V6(address) => !address.is_multicast() && !address.is_unicast_link_local(),
        };
        let packets = lock(&self.at_decoy).take_all();
        packets.into_iter().filter(|packet| !packet.outgoing && is_routed(packet.destination)).collect()
    }

    /// An agent with this gateway's file, `--site` and `--tunnel`. [`AgentBuilder::run`] runs other commands with them.
    pub fn agent(&self) -> AgentBuilder {
        AgentBuilder::new(self, self.settings.clone()).arg("--config").arg(self.config_path().display())
    }

    /// The path of its own copy of the file.
    pub fn config_path(&self) -> PathBuf {
        self.folder.path().join(CONFIG)
    }

    /// Replaces its file with a [`SitesFile`] or with any text, and does not wait.
    pub fn write_config(&self, file: &(impl ToString + ?Sized)) {
        self.folder.write(CONFIG, file.to_string());
    }

    /// Replaces its file, sends no signal, and waits until `agent` has the new plan in force.
    #[track_caller]
    pub fn reload(&self, agent: &Agent, file: &SitesFile) {
        let reloads = agent.metrics().count("config_reloads_total", &[]);
        self.write_config(file);
        let plan = self.agent().plan();
        agent.wait_for_count("config_reloads_total", &[], reloads + 1);
        wait_until("the new plan to be in force", || agent.plan_id().as_deref() == plan["id"].as_str());
        agent.wait_ready();
    }

    /// The device by which it reaches the other sites: `tun0` or `wg0`. A hub may have others besides.
    pub fn tunnel(&self) -> &str {
        if self.openvpn.is_some() { "tun0" } else { "wg0" }
    }

    /// Its OpenVPN server or client, if it has one.
    pub fn openvpn(&self) -> Option<&OpenVpn> {
        self.openvpn.as_ref()
    }

    /// Signals its VPN processes: SIGSTOP freezes them, and SIGCONT thaws them.
    pub fn signal_vpn(&self, signal: Signal) {
        self.openvpn.iter().for_each(|openvpn| openvpn.signal(signal));
        self.wireguard.iter().for_each(|device| device.signal(signal));
    }

    /// Kills its VPN processes. Their devices disappear, until [`SitesLab::restart_vpn`](super::SitesLab::restart_vpn).
    pub fn kill_vpn(&self) {
        self.openvpn.iter().for_each(OpenVpn::kill);
        self.wireguard.iter().for_each(WireGuard::kill);
    }

    /// Its address on the WAN, where the VPN's own packets travel.
    pub fn wan_address(&self) -> IpAddr {
        Ipv4Addr::new(198, 51, 100, self.number).into()
    }

    /// What `twinat plan` prints for this site, from this gateway's file.
    #[track_caller]
    pub(super) fn plan(&self, args: &[&str]) -> String {
        let path = self.config_path().display().to_string();
        self.twinat(["plan", "--config", &path, "--site", &self.site.name].iter().chain(args)).success()
    }

    fn plug_in(&self, switches: &Netns) {
        let lan = format!("lan{}", self.number);
        let mut script = format!("link add {lan} up type bridge mcast_snooping 0\n");
        let [first, second] = &self.hosts;
        let cables =
            [(&self.host, "wan0", "wan"), (&self.host, "lan0", &lan), (first, "eth0", &lan), (second, "eth0", &lan)];
        for (index, (host, device, bridge)) in cables.into_iter().enumerate() {
            let (port, there) = (format!("port{}-{index}", self.number), host.path());
            let _ = writeln!(script, "link add {port} type veth peer name {device} netns {}", there.display());
            let _ = writeln!(script, "link set {port} master {bridge} up");
        }
        switches.ip(&script);
    }

    fn configure_gateway(&self) {
        self.set_forwarding(true);
        self.ip(&format!(
            "link add eth0 type veth peer name eth0 netns {}
             link set eth0 up\nlink set lan0 up\nlink set wan0 up
             address add {}/24 dev wan0
             address add 203.0.113.2/24 dev eth0
             address add fe80::2/64 dev eth0 nodad
             route add default via 203.0.113.1
             route add default via fe80::1 dev eth0\n{}",
            self.decoy.path().display(),
            self.wan_address(),
            self.addresses(1, "lan0"),
        ));
        self.decoy.ip("link set eth0 up
             address add 203.0.113.1/24 dev eth0
             address add fe80::1/64 dev eth0 nodad
             route add default via 203.0.113.2
             route add default via fe80::2 dev eth0");
        self.decoy.answer_for(["10.0.0.0/8", "172.16.0.0/12", "2001:db8::/32"].map(net));
    }

    fn configure_host(&self, number: u8) {
        let mut script = format!("link set eth0 up\n{}", self.addresses(number, "eth0"));
        if self.site.kind != Kind::Masquerade {
            let ipv6 = self.site.real_networks().find(|network| network.addr().is_ipv6());
            for network in self.site.real_networks().take(1).chain(ipv6) {
                let _ = writeln!(script, "route add default via {}", address_in(network, 1));
            }
        }
        self.host(number).ip(&script);
    }

    /// The `ip` commands that give `device` its address in each of the site's networks.
    fn addresses(&self, number: u8, device: &str) -> String {
        let add = |network: IpNet| {
            format!("address add {}/{} dev {device}\n", address_in(network, number), network.prefix_len())
        };
        self.site.real_networks().map(add).collect()
    }
}

impl Deref for Gateway {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

/// In IPv6 the digits of `number` count as hexadecimal, so that the address reads the same.
fn address_in(network: IpNet, number: u8) -> IpAddr {
    match network {
        IpNet::V4(network) => (network.network() | Ipv4Addr::from(u32::from(number))).into(),
        IpNet::V6(network) => (network.network() | Ipv6Addr::from(u128::from(number / 10 * 16 + number % 10))).into(),
    }
}
