//! The config file that the sites share.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};

use crate::networks::net;

/// The first network of every site.
const LAN: &str = "192.168.1.0/24";

/// What runs at a site.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// An agent, on the default router of the LAN.
    Agent,
    /// An agent with `masquerade`. The hosts have no route through it.
    Masquerade,
    /// No agent: a plain client of the hub's OpenVPN server.
    OpenVpnClient,
    /// No agent: a plain WireGuard peer, for which the hub has a device of its own.
    WireGuardPeer,
}

/// One entry of `sites`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    /// Its name.
    pub name: String,
    /// The alias of 192.168.1.0/24.
    pub alias: Ipv4Net,
    /// What runs there.
    pub kind: Kind,
    /// The hub's WireGuard device that leads to this site alone.
    pub tunnel: Option<String>,
    more_networks: Vec<String>,
    more_keys: Vec<String>,
}

impl Site {
    /// A site of [`Kind::Agent`].
    pub fn agent(name: &str, alias: &str) -> Self {
        let alias = alias.parse().unwrap_or_else(|_| panic!("{alias:?} is no IPv4 range"));
        Self { name: name.into(), alias, kind: Kind::Agent, tunnel: None, more_networks: vec![], more_keys: vec![] }
    }

    /// A site of [`Kind::Masquerade`].
    pub fn masquerade(name: &str, alias: &str) -> Self {
        Self { kind: Kind::Masquerade, ..Self::agent(name, alias) }
    }

    /// A site of [`Kind::OpenVpnClient`].
    pub fn openvpn_client(name: &str, alias: &str) -> Self {
        Self { kind: Kind::OpenVpnClient, ..Self::agent(name, alias) }
    }

    /// A site of [`Kind::WireGuardPeer`].
    pub fn wireguard_peer(name: &str, alias: &str) -> Self {
        Self { kind: Kind::WireGuardPeer, ..Self::agent(name, alias) }.own_device()
    }

    /// Joins it to the hub by the WireGuard device `wg-NAME`, whichever VPN the other sites use.
    pub fn own_device(self) -> Self {
        Self { tunnel: Some(format!("wg-{}", self.name)), ..self }
    }

    /// Adds a network, as `REAL` or `REAL=ALIAS`. The gateway and the hosts get their numbers in it too, such as
    /// 172.16.5.20 or 2001:db8::20.
    pub fn network(mut self, network: &str) -> Self {
        self.more_networks.push(network.into());
        self
    }

    /// Adds a line of YAML to its entry, such as `dns-listen: 192.168.1.1:53`.
    pub fn yaml(mut self, line: &str) -> Self {
        self.more_keys.push(line.into());
        self
    }

    /// Whether it runs twinat.
    pub fn has_agent(&self) -> bool {
        matches!(self.kind, Kind::Agent | Kind::Masquerade)
    }

    /// The alias of 192.168.1.`number`.
    pub fn alias_of(&self, number: u8) -> IpAddr {
        (self.alias.network() | Ipv4Addr::new(0, 0, 0, number)).into()
    }

    pub(super) fn real_networks(&self) -> impl Iterator<Item = IpNet> {
        let more = self.more_networks.iter().filter_map(|network| network.split('=').next());
        std::iter::once(LAN).chain(more).map(net)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more: String = self.more_networks.iter().map(|network| format!(", \"{network}\"")).collect();
        writeln!(f, "  {}:\n    networks: [{LAN}={}{more}]", self.name, self.alias)?;
        match self.kind {
            Kind::Agent => {}
            Kind::Masquerade => writeln!(f, "    masquerade: true")?,
            Kind::OpenVpnClient | Kind::WireGuardPeer => writeln!(f, "    agent: none")?,
        }
        if let Some(device) = &self.tunnel {
            writeln!(f, "    tunnel: {device}")?;
        }
        self.more_keys.iter().try_for_each(|line| writeln!(f, "    {line}"))
    }
}

/// The whole file. It displays as YAML.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SitesFile {
    /// The hub's name. Without one the sites are a mesh.
    pub hub: Option<String>,
    /// The sites.
    pub sites: Vec<Site>,
    rules: Vec<String>,
    more_keys: Vec<String>,
}

impl SitesFile {
    /// Adds a site, or replaces the one of the same name.
    pub fn with(mut self, site: Site) -> Self {
        match self.sites.iter_mut().find(|old| old.name == site.name) {
            Some(old) => *old = site,
            None => self.sites.push(site),
        }
        self
    }

    /// Removes a site. The rules that name it stay.
    pub fn without(mut self, name: &str) -> Self {
        self.sites.retain(|site| site.name != name);
        self
    }

    /// Replaces the rules of `allow`. Each line is one, such as `- {from: noc, to: "*"}`.
    pub fn allow(self, rules: &str) -> Self {
        Self { rules: rules.lines().map(str::trim).filter(|rule| !rule.is_empty()).map(Into::into).collect(), ..self }
    }

    /// Adds a line of YAML at the top level, such as `others: leave`.
    pub fn yaml(mut self, line: &str) -> Self {
        self.more_keys.push(line.into());
        self
    }
}

impl fmt::Display for SitesFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.more_keys.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        if let Some(hub) = &self.hub {
            writeln!(f, "hub: {hub}")?;
        }
        if !self.rules.is_empty() {
            writeln!(f, "allow:\n  {}", self.rules.join("\n  "))?;
        }
        writeln!(f, "sites:")?;
        self.sites.iter().try_for_each(|site| site.fmt(f))
    }
}
