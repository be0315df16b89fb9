//! The sites, and the VPN between them.

use std::collections::BTreeMap;
use std::ops::Index;

use super::file::{Kind, Site, SitesFile};
use super::gateway::Gateway;
use super::openvpn;
use super::wireguard::WireGuard;
use crate::agent::{Agent, AgentBuilder};
use crate::netns::Netns;
use crate::scratch::Scratch;
use crate::settings::Settings;

const WIREGUARD_PORT: u16 = 51820;

/// What joins the sites that have no device of their own at the hub.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vpn {
    /// OpenVPN on `tun0`. The server is the hub, or without one the first site.
    OpenVpn,
    /// The same with `client-to-client`, so that packets between clients bypass the hub's kernel.
    OpenVpnClientToClient,
    /// wireguard-go on `wg0`. Without a hub, every site is a peer of every other.
    WireGuard,
}

/// Chooses what a [`SitesLab`] looks like.
#[derive(Debug, Clone)]
pub struct SitesLabBuilder {
    vpn: Vpn,
    file: SitesFile,
    settings: Settings,
    openvpn_options: Vec<String>,
}

impl SitesLabBuilder {
    /// Adds the hub. Without one the sites are a mesh.
    pub fn hub(mut self, site: Site) -> Self {
        self.file.hub = Some(site.name.clone());
        self.site(site)
    }

    /// Adds a site, or replaces the one of the same name.
    pub fn site(self, site: Site) -> Self {
        Self { file: self.file.with(site), ..self }
    }

    /// The rules of `allow`. Each line is one, such as `- {from: noc, to: "*"}`.
    pub fn allow(self, rules: &str) -> Self {
        Self { file: self.file.allow(rules), ..self }
    }

    /// Adds a line of YAML at the top level of the file, such as `others: leave`.
    pub fn yaml(self, line: &str) -> Self {
        Self { file: self.file.yaml(line), ..self }
    }

    /// Gives every agent a flag, named without the dashes.
    pub fn flag(self, key: &str, value: impl ToString) -> Self {
        Self { settings: self.settings.set(key, value), ..self }
    }

    /// Adds a line, such as `tun-mtu 1280`, to the configuration of every OpenVPN process.
    pub fn openvpn_option(mut self, line: &str) -> Self {
        self.openvpn_options.push(line.to_owned());
        self
    }

    /// Builds the lab, and waits until its tunnels are up. No agent runs yet.
    pub fn build(self) -> SitesLab {
        let mut lab = self.build_without_tunnels();
        lab.start_tunnels();
        lab
    }

    /// Builds the lab, and leaves the VPN to [`SitesLab::start_tunnels`].
    pub fn build_without_tunnels(self) -> SitesLab {
        let switches = Netns::new("switches");
        switches.ip("link add wan up type bridge mcast_snooping 0");
        let gateways = self.file.sites.iter().zip(1..).map(|(site, number)| {
            let tunnel = if self.uses_openvpn(site) { "tun0" } else { "wg0" };
            let settings = self.settings.clone().set("site", &site.name).set("tunnel", tunnel);
            let gateway = Gateway::new(site, number, &switches, settings);
            gateway.write_config(&self.file);
            gateway
        });
        SitesLab { gateways: gateways.collect(), switches, folder: Scratch::new(), shape: self }
    }

    fn uses_openvpn(&self, site: &Site) -> bool {
        let uses_openvpn = self.vpn != Vpn::WireGuard && site.tunnel.is_none();
        assert!(uses_openvpn || site.kind != Kind::OpenVpnClient, "{} needs a lab with OpenVPN", site.name);
        uses_openvpn
    }
}

/// Sites that all use 192.168.1.0/24, joined by a real VPN. `lab["acme"]` is a site's [`Gateway`].
pub struct SitesLab {
    gateways: Vec<Gateway>,
    switches: Netns,
    folder: Scratch,
    shape: SitesLabBuilder,
}

/// The agents of a [`SitesLab`], by the name of their site.
pub type SiteAgents = BTreeMap<String, Agent>;

impl SitesLab {
    /// A builder with no site yet.
    pub fn builder(vpn: Vpn) -> SitesLabBuilder {
        SitesLabBuilder { vpn, file: SitesFile::default(), settings: Settings::default(), openvpn_options: vec![] }
    }

    /// The file that it was built with.
    pub fn file(&self) -> SitesFile {
        self.shape.file.clone()
    }

    /// All gateways, in the order in which their sites were added.
    pub fn gateways(&self) -> &[Gateway] {
        &self.gateways
    }

    /// Starts an agent at every site that has one, and waits until all are ready. Leaks count from then on.
    #[track_caller]
    pub fn start_agents(&self) -> SiteAgents {
        self.start_agents_with(|agent| agent)
    }

    /// Like [`SitesLab::start_agents`], with the same change to every agent.
    #[track_caller]
    pub fn start_agents_with(&self, adjust: impl Fn(AgentBuilder) -> AgentBuilder) -> SiteAgents {
        let with_agent = self.gateways.iter().filter(|gateway| gateway.site().has_agent());
        let agents: SiteAgents =
            with_agent.map(|gateway| (gateway.site().name.clone(), adjust(gateway.agent()).spawn())).collect();
        agents.values().for_each(Agent::wait_ready);
        // A gateway with no rules yet sends a quicker agent's probes down its default route.
        self.gateways.iter().for_each(|gateway| drop(gateway.take_leaks()));
        agents
    }

    /// Gives every gateway `file`, and waits until each of `agents` has it in force. The VPN stays as it is.
    #[track_caller]
    pub fn reload(&self, agents: &SiteAgents, file: &SitesFile) {
        for gateway in
            self.gateways.iter().filter(|gateway| file.sites.iter().any(|site| site.name == gateway.site().name))
        {
            match agents.get(&gateway.site().name) {
                Some(agent) => gateway.reload(agent, file),
                None => gateway.write_config(file),
            }
        }
    }

    /// Panics if a packet has taken the default route of a gateway with an agent since the last look.
    #[track_caller]
    pub fn assert_no_leaks(&self) {
        for gateway in self.gateways.iter().filter(|gateway| gateway.site().has_agent()) {
            assert_eq!(gateway.take_leaks(), [], "packets left {} by its default route", gateway.name());
        }
    }

    /// Silently drops, or passes again, the VPN's packets to and from one site.
    pub fn set_cut_off(&self, name: &str, cut_off: bool) {
        let master = if cut_off { "nomaster" } else { "master wan" };
        self.switches.ip(&format!("link set port{}-0 {master}", self[name].number));
    }

    /// Starts the VPN from each gateway's present file, and waits until its tunnels are up.
    pub fn start_tunnels(&mut self) {
        if self.shape.vpn != Vpn::WireGuard {
            self.start_openvpn();
        }
        self.launch_wireguard();
        self.configure_wireguard();
        self.gateways.iter().flat_map(|gateway| &gateway.wireguard).for_each(WireGuard::shake_hands);
        self.gateways.iter().filter_map(Gateway::openvpn).for_each(|openvpn| openvpn.wait_until_up());
    }

    /// Makes the VPN follow the gateways' present files. An OpenVPN client learns of it when it is restarted.
    pub fn update_vpn(&self) {
        if self.shape.vpn != Vpn::WireGuard {
            openvpn::write_client_files(&self.gateways[self.center()], &self.folder);
        }
        self.configure_wireguard();
    }

    /// Starts a site's VPN processes anew, and waits until its tunnels are up. OpenVPN's clients restart with their server.
    pub fn restart_vpn(&self, name: &str) {
        let gateway = &self[name];
        if let Some(openvpn) = gateway.openvpn() {
            openvpn.restart();
            openvpn.wait_until_up();
        }
        if self.position(name) == self.center() {
            let others = || self.gateways.iter().filter(|other| other.number != gateway.number);
            others().filter_map(Gateway::openvpn).for_each(|client| client.restart());
            others().filter_map(Gateway::openvpn).for_each(|client| client.wait_until_up());
        }
        for device in &gateway.wireguard {
            device.restart();
            device.configure(gateway);
            device.shake_hands();
        }
    }

    fn start_openvpn(&mut self) {
        let (center, options) = (self.center(), self.shape.openvpn_options.join("\n"));
        let mode = if self.shape.vpn == Vpn::OpenVpnClientToClient { "client-to-client" } else { "" };
        let server = openvpn::start_server(&self.gateways[center], &self.folder, &format!("{mode}\n{options}"));
        self.gateways[center].openvpn = Some(server);
        for index in (0..self.gateways.len()).filter(|index| *index != center) {
            if self.shape.uses_openvpn(self.gateways[index].site()) {
                let client =
                    openvpn::start_client(&self.gateways[index], &self.gateways[center], &self.folder, &options);
                self.gateways[index].openvpn = Some(client);
            }
        }
    }

    /// Starts the devices, and tells each its peers.
    fn launch_wireguard(&mut self) {
        let center = self.center();
        let mut sharing = Vec::new();
        for index in 0..self.gateways.len() {
            let gateway = &self.gateways[index];
            if self.shape.uses_openvpn(gateway.site()) {
                continue;
            }
            let mut device = WireGuard::launch(gateway, "wg0", WIREGUARD_PORT);
            if let Some(name) = &gateway.site().tunnel {
                assert!(self.shape.file.hub.is_some(), "in the lab only a hub has a device for one site");
                let mut at_hub =
                    WireGuard::launch(&self.gateways[center], name, WIREGUARD_PORT + u16::from(gateway.number));
                at_hub.peers.push(device.identity.clone());
                device.peers.push(at_hub.identity.clone());
                self.gateways[center].wireguard.push(at_hub);
            } else {
                sharing.push((index, device.identity.clone()));
            }
            self.gateways[index].wireguard.insert(0, device);
        }
        for (here, _) in &sharing {
            let is_peer =
                |there: usize| there != *here && (self.shape.file.hub.is_none() || [*here, there].contains(&center));
            let peers = sharing.iter().filter(|(there, _)| is_peer(*there)).map(|(_, peer)| peer.clone());
            self.gateways[*here].wireguard[0].peers = peers.collect();
        }
    }

    fn configure_wireguard(&self) {
        for gateway in &self.gateways {
            gateway.wireguard.iter().for_each(|device| device.configure(gateway));
        }
    }

    /// The position of the hub, or without one of the first site.
    fn center(&self) -> usize {
        self.shape.file.hub.as_ref().map_or(0, |hub| self.position(hub))
    }

    #[track_caller]
    fn position(&self, name: &str) -> usize {
        let position = self.gateways.iter().position(|gateway| gateway.site().name == name);
        position.unwrap_or_else(|| panic!("the lab has no site {name}"))
    }
}

impl Index<&str> for SitesLab {
    type Output = Gateway;

    #[track_caller]
    fn index(&self, name: &str) -> &Gateway {
        &self.gateways[self.position(name)]
    }
}
