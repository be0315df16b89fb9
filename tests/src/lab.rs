//! Both ends, their clusters, and the OpenVPN between them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::agent::{Agent, AgentBuilder};
use crate::end::{End, SEED_END_OFFSET, Side, cluster};
use crate::host::Host;
use crate::netns::Netns;
use crate::networks::{Networks, addresses_at};
use crate::openvpn::{self, OpenVpn};
use crate::scratch::Scratch;
use crate::wait::{wait_for, wait_until};

/// An address family.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

/// Chooses what a [`Lab`] looks like.
#[derive(Debug, Clone, Default)]
pub struct LabBuilder {
    networks: Networks,
    ha: Option<Family>,
    iroutes: Option<String>,
    options: Vec<String>,
}

impl LabBuilder {
    /// The ranges: [`Networks::overlapping`] unless set.
    pub fn networks(self, networks: Networks) -> Self {
        Self { networks, ..self }
    }

    /// HA, with IPv6 next hops.
    pub fn ha(self) -> Self {
        self.ha_over(Family::V6)
    }

    /// HA, with addresses of only this family on the tap devices.
    pub fn ha_over(self, family: Family) -> Self {
        Self { ha: Some(family), ..self }
    }

    /// Without HA: the server's lines for its client, as `twinat plan -o openvpn` prints them. Unless set, they route
    /// the three default shoot pools and the real shoot ranges.
    pub fn iroutes(self, lines: &str) -> Self {
        Self { iroutes: Some(lines.to_owned()), ..self }
    }

    /// Adds a line, such as `tun-mtu 1280`, to the configuration of every OpenVPN process.
    pub fn openvpn_option(mut self, line: &str) -> Self {
        self.options.push(line.to_owned());
        self
    }

    /// Builds the lab, and waits until its tunnels carry packets. No agent runs yet.
    pub fn build(self) -> Lab {
        let mut lab = self.build_without_tunnels();
        lab.start_tunnels();
        lab
    }

    /// Builds the lab, and leaves OpenVPN to [`Lab::start_tunnels`].
    pub fn build_without_tunnels(self) -> Lab {
        let (decoy, shoot_hosts) = (cluster(Side::Seed, &self.networks), cluster(Side::Shoot, &self.networks));
        let count = if self.ha.is_some() { 2 } else { 1 };
        let ends =
            |side, cluster: &Host| (0..count).map(|index| End::new(side, index, &self.networks, cluster)).collect();
        let mut lab = Lab {
            servers: vec![],
            clients: vec![],
            seeds: ends(Side::Seed, &decoy),
            shoots: ends(Side::Shoot, &shoot_hosts),
            decoy,
            shoot_hosts,
            wan: Netns::new("wan"),
            folder: Scratch::new(),
            shape: self,
        };
        lab.wan.ip("link add switch type bridge mcast_snooping 0\nlink set switch up");
        for (end, number) in lab.numbered_ends() {
            lab.join_wan(end, number);
        }
        if lab.shape.ha.is_some() {
            lab.set_ha_settings();
        }
        lab
    }
}

/// A seed and a shoot, joined by OpenVPN over TCP.
///
/// ```text
///  decoy ---- eth0 seed-end tun0 ======== tun0 shoot-end eth0 ---- shoot
///            10.100.23.42  wan0 -- wan -- wan0   10.100.0.2
/// ```
///
/// The host `shoot` answers at every address of the shoot's ranges. The host `decoy` answers at those same addresses
/// in the seed, and at all seed pod addresses. The ends are hosts too. So a test that dials learns where it arrived.
///
/// Without HA the seed end is the OpenVPN server, and `tun0` has only IPv6 addresses. With HA there are two
/// client-to-client servers in namespaces of their own, and two ends a side; each end reaches server 0 by `tap0` and
/// server 1 by `tap1`.
pub struct Lab {
    servers: Vec<OpenVpn>,
    clients: Vec<OpenVpn>,
    seeds: Vec<End>,
    shoots: Vec<End>,
    decoy: Host,
    shoot_hosts: Host,
    wan: Netns,
    folder: Scratch,
    shape: LabBuilder,
}

/// An agent at every end of a [`Lab`].
pub struct Agents {
    /// In the order of [`Lab::seeds`].
    pub seeds: Vec<Agent>,
    /// In the order of [`Lab::shoots`].
    pub shoots: Vec<Agent>,
}

impl Lab {
    /// A builder for the default lab: overlapping ranges, no HA.
    pub fn builder() -> LabBuilder {
        LabBuilder::default()
    }

    /// The ranges.
    pub fn networks(&self) -> &Networks {
        &self.shape.networks
    }

    /// The first seed end.
    pub fn seed(&self) -> &End {
        &self.seeds[0]
    }

    /// The first shoot end.
    pub fn shoot(&self) -> &End {
        &self.shoots[0]
    }

    /// All seed ends.
    pub fn seeds(&self) -> &[End] {
        &self.seeds
    }

    /// All shoot ends.
    pub fn shoots(&self) -> &[End] {
        &self.shoots
    }

    /// The host `decoy`: the rest of the seed.
    pub fn decoy(&self) -> &Host {
        &self.decoy
    }

    /// The host `shoot`: the shoot's pods, services and nodes.
    pub fn shoot_hosts(&self) -> &Host {
        &self.shoot_hosts
    }

    /// The OpenVPN servers, one or two.
    pub fn servers(&self) -> &[OpenVpn] {
        &self.servers
    }

    /// The OpenVPN clients that run at `end`, in the order of their servers.
    pub fn clients_at(&self, end: &End) -> Vec<&OpenVpn> {
        self.clients.iter().filter(|client| client.netns().name() == end.name()).collect()
    }

    /// Adds the host `seed-pod`, whose packets the first seed end forwards from its device `pod0`. By default its
    /// address is 10.100.23.41.
    pub fn add_seed_pod(&self) -> (Host, IpAddr) {
        let (pod, addresses) = (Host::new("seed-pod"), addresses_at(&self.networks().seed_pods, SEED_END_OFFSET - 1));
        self.seed().attach("pod0", &pod, &addresses);
        for (address, gateway) in addresses.iter().zip(self.seed().addresses()) {
            self.decoy.ip(&format!("route add unicast {address} via {gateway} dev end0 onlink table local"));
        }
        (pod, addresses[0])
    }

    /// Starts an agent at every end, and waits until the tunnel can be used.
    pub fn start_agents(&self) -> Agents {
        self.start_agents_with(|agent| agent)
    }

    /// Like [`Lab::start_agents`], with the same change to every agent.
    pub fn start_agents_with(&self, adjust: impl Fn(AgentBuilder) -> AgentBuilder) -> Agents {
        let start = |ends: &[End]| ends.iter().map(|end| adjust(end.agent()).start()).collect();
        let agents = Agents { shoots: start(&self.shoots), seeds: start(&self.seeds) };
        // In HA the routes follow the path checks and probes, which readiness does not wait for.
        if self.shape.ha.is_some() && !self.servers.is_empty() {
            let target = self.networks().shoot_ranges().last().expect("a shoot has a range").network();
            for seed in &self.seeds {
                seed.proxy().wait_for_host(target, "shoot");
            }
            agents.seeds.iter().for_each(|seed| seed.wait_for_count("path_up", &[], self.paths().count() as u64));
        }
        agents
    }

    /// The address of the end number `index` of `side` on the tunnel through `server`.
    pub fn tunnel_address(&self, side: Side, index: usize, server: usize) -> IpAddr {
        match self.shape.ha {
            Some(family) => tap_address(family, server, end_number(side, index)),
            None => openvpn::transfer_address(side),
        }
    }

    /// The `--path` value for the way through `server` to the shoot end number `shoot`.
    pub fn path(&self, server: usize, shoot: usize) -> String {
        format!("tap{server}@{}", self.tunnel_address(Side::Shoot, shoot, server))
    }

    /// In HA: the server and the shoot end that `seed` routes through, by its kernel's routes.
    #[track_caller]
    pub fn route_of(&self, seed: &End) -> (usize, usize) {
        wait_for(&format!("a route from {} to a shoot end", seed.name()), || {
            let routes = seed.twinat_routes().join("\n");
            self.paths().find(|&(server, shoot)| {
                routes.contains(&format!(" {} dev tap{server} ", self.tunnel_address(Side::Shoot, shoot, server)))
            })
        })
    }

    /// Silently drops, or passes again, all that an HA server sends and receives.
    pub fn set_server_cut_off(&self, server: usize, cut_off: bool) {
        self.set_cut_off(1 + server as u8, cut_off);
    }

    /// Silently drops, or passes again, the OpenVPN traffic of one end.
    pub fn set_end_cut_off(&self, side: Side, index: usize, cut_off: bool) {
        self.set_cut_off(end_number(side, index), cut_off);
    }

    /// Starts OpenVPN, and waits until the tunnels carry packets.
    pub fn start_tunnels(&mut self) {
        openvpn::write_keys(&self.wan, &self.folder);
        match self.shape.ha {
            Some(family) => self.start_tap_tunnels(family),
            None => self.start_tun_tunnel(),
        }
        self.wait_for_tunnels();
    }

    /// Without HA, in place of [`Lab::start_tunnels`]: starts OpenVPN with these lines for the device, the mode and the
    /// addresses. The seed end listens, and `client_file` is its file for the client under `client-config-dir .`.
    pub fn start_custom_tunnel(&mut self, at_seed: &str, at_shoot: &str, client_file: &str) {
        openvpn::write_keys(&self.wan, &self.folder);
        self.folder.write("DEFAULT", client_file);
        let remote = openvpn::connector(wan_address(end_number(Side::Seed, 0)));
        self.servers = vec![self.launch(self.seed(), "server", &[openvpn::LISTENER, at_seed])];
        wait_until("OpenVPN to listen", || self.servers[0].log().contains("Listening for incoming TCP"));
        self.clients = vec![self.launch(self.shoot(), "client", &[&remote, at_shoot])];
        self.servers.iter().chain(&self.clients).for_each(OpenVpn::wait_until_up);
    }

    /// Waits until every seed end can ping every shoot end through every server.
    #[track_caller]
    pub fn wait_for_tunnels(&self) {
        self.clients.iter().for_each(OpenVpn::wait_until_up);
        for seed in &self.seeds {
            for (server, shoot) in self.paths() {
                let (pinger, target) = (seed.client().impatient(), self.tunnel_address(Side::Shoot, shoot, server));
                wait_until(&format!("the tunnel from {} to {target}", seed.name()), || pinger.ping(target).is_ok());
            }
        }
    }

    fn start_tun_tunnel(&mut self) {
        self.folder.write("DEFAULT", self.shape.iroutes.clone().unwrap_or_else(|| openvpn::iroutes(self.networks())));
        let server = self.launch(self.seed(), "server", &[openvpn::LISTENER, openvpn::SERVER, openvpn::TUN_SERVER]);
        server.wait_until_up();
        let remote = openvpn::client(wan_address(end_number(Side::Seed, 0)));
        self.clients = vec![self.launch(self.shoot(), "client", &[&remote, "dev tun0"])];
        self.servers = vec![server];
    }

    fn start_tap_tunnels(&mut self, family: Family) {
        for server in 0..2 {
            let (netns, number) = (Netns::new(&format!("server-{server}")), 1 + server as u8);
            self.join_wan(&netns, number);
            // The address brings the server's own device up, without which it stops serving.
            let address = tap_options(family, server, number);
            let options = [openvpn::LISTENER, openvpn::SERVER, "dev tap0\nclient-to-client\nduplicate-cn", &address];
            self.servers.push(self.launch(&netns, netns.name(), &options));
        }
        self.servers.iter().for_each(OpenVpn::wait_until_up);
        let clients = self.numbered_ends().flat_map(|(end, number)| (0..2).map(move |server| (end, number, server)));
        let clients = clients.map(|(end, number, server)| {
            let (remote, device) = (openvpn::client(wan_address(1 + server as u8)), format!("dev tap{server}"));
            let options = [&*remote, &device, &tap_options(family, server, number)];
            self.launch(end, &format!("{}-tap{server}", end.name()), &options)
        });
        self.clients = clients.collect();
    }

    fn launch(&self, netns: &Netns, name: &str, options: &[&str]) -> OpenVpn {
        OpenVpn::launch(
            netns,
            &self.folder,
            name,
            &format!("{}\n{}", options.join("\n"), self.shape.options.join("\n")),
        )
    }

    fn set_ha_settings(&mut self) {
        let paths: Vec<_> = self.paths().map(|(server, shoot)| self.path(server, shoot)).collect();
        for seed in &mut self.seeds {
            seed.settings =
                paths.iter().fold(seed.settings().set("topology", "ha"), |all, path| all.push("path", path));
        }
        for shoot in &mut self.shoots {
            shoot.settings = shoot.settings().set("topology", "ha").push("tunnel", "tap0").push("tunnel", "tap1");
        }
    }

    /// Each pair of a server and a shoot end. There are as many of the one as of the other.
    fn paths(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let count = self.shoots.len();
        (0..count).flat_map(move |server| (0..count).map(move |shoot| (server, shoot)))
    }

    fn numbered_ends(&self) -> impl Iterator<Item = (&End, u8)> {
        let ends = self.seeds.iter().enumerate().chain(self.shoots.iter().enumerate());
        ends.map(|(index, end)| (end, end_number(end.side(), index)))
    }

    fn join_wan(&self, netns: &Netns, number: u8) {
        netns.link("wan0", &self.wan, &format!("port{number}"));
        netns.ip(&format!("address add {}/24 dev wan0", wan_address(number)));
        self.set_cut_off(number, false);
    }

    fn set_cut_off(&self, number: u8, cut_off: bool) {
        self.wan.ip(&format!("link set port{number} {}", if cut_off { "nomaster" } else { "master switch" }));
    }
}

/// The last byte of an end's addresses on the WAN and the tap devices. The HA servers have 1 and 2.
fn end_number(side: Side, index: usize) -> u8 {
    index as u8 + if side == Side::Seed { 10 } else { 20 }
}

fn wan_address(number: u8) -> IpAddr {
    Ipv4Addr::new(198, 51, 100, number).into()
}

fn tap_address(family: Family, server: usize, number: u8) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::new(192, 168, 123 + server as u8, number).into(),
        Family::V6 => Ipv6Addr::new(0xfd8f, 0x6d53, 0xb97a, 1, 0, 0, 0x100 + server as u16, number.into()).into(),
    }
}

/// The Ethernet address is fixed, so that neighbours' caches stay right when a device is made anew.
fn tap_options(family: Family, server: usize, number: u8) -> String {
    let address = tap_address(family, server, number);
    let ifconfig = match family {
        Family::V4 => format!("ifconfig {address} 255.255.255.0"),
        Family::V6 => format!("ifconfig-ipv6 {address}/112 {}", tap_address(family, server, 0xff)),
    };
    format!("{ifconfig}\nlladdr 02:00:00:00:{server:02x}:{number:02x}")
}
