//! Sites and rules as a person writes them: typed, but not yet checked against each other.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::{DnsZone, Service, SiteName};
use crate::ParseRangeError;
use crate::range::parse_net;

/// What a [`SitePlan`](crate::SitePlan) is made from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SitesRequest {
    /// The site that the others' tunnels end at. Without it the sites form a mesh.
    pub hub: Option<SiteName>,
    /// Every site.
    pub sites: BTreeMap<SiteName, SiteRequest>,
    /// Who may dial whom. Two sites need none: each may then dial the other. An empty list allows nothing.
    pub allow: Option<Vec<AllowRule>>,
}

/// One site. [`Site`](crate::Site) explains the fields. The default has an agent, and nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct SiteRequest {
    pub networks: Vec<NetworkRequest>,
    pub has_agent: bool,
    pub masquerade: bool,
    pub tunnel: Option<String>,
    pub dns_listen: Option<SocketAddr>,
    pub zones: Vec<DnsZone>,
}

/// A network, written as `CIDR` or `REAL=ALIAS`. Unlike a [`Range`](crate::Range), its halves need not fit each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkRequest {
    /// The network as its own site knows it.
    pub real: IpNet,
    /// The network as the other sites are to know it.
    pub alias: Option<IpNet>,
}

/// One entry of `allow`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowRule {
    /// The callers.
    pub from: Vec<Endpoint>,
    /// What they may dial.
    pub to: Vec<Endpoint>,
    /// Empty for all traffic.
    pub ports: Vec<Service>,
}

/// Some hosts, as a rule names them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Endpoint {
    /// `*`: every host of every site.
    Any,
    /// `SITE`: every host of one site.
    Site(SiteName),
    /// `SITE:REAL-CIDR`: a part of one of a site's networks.
    Range(SiteName, IpNet),
}

impl SitesRequest {
    /// The rules that hold: those of `allow` or, for two sites without it, one in each direction.
    pub fn rules(&self) -> Cow<'_, [AllowRule]> {
        let whole = |name: &SiteName| vec![Endpoint::Site(name.clone())];
        let rule = |from, to| AllowRule { from: whole(from), to: whole(to), ports: Vec::new() };
        match (&self.allow, &self.sites.keys().take(3).collect::<Vec<_>>()[..]) {
            (Some(rules), _) => rules.into(),
            (None, &[one, other]) => vec![rule(one, other), rule(other, one)].into(),
            (None, _) => Cow::default(),
        }
    }
}

impl Endpoint {
    /// The site that it names.
    pub fn site(&self) -> Option<&SiteName> {
        match self {
            Endpoint::Any => None,
            Endpoint::Site(name) | Endpoint::Range(name, _) => Some(name),
        }
    }
}

impl Default for SiteRequest {
    fn default() -> Self {
        SiteRequest {
            networks: Vec::new(),
            has_agent: true,
            masquerade: false,
            tunnel: None,
            dns_listen: None,
            zones: Vec::new(),
        }
    }
}

impl FromStr for NetworkRequest {
    type Err = ParseRangeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (real, alias) = text.split_once('=').map_or((text, None), |(real, alias)| (real, Some(alias)));
        Ok(NetworkRequest { real: parse_net(real)?, alias: alias.map(parse_net).transpose()? })
    }
}

impl fmt::Display for NetworkRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.alias {
            Some(alias) => write!(f, "{}={alias}", self.real),
            None => self.real.fmt(f),
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "*" {
            return Ok(Endpoint::Any);
        }
        if parse_net(text).is_ok() {
            return Err(format!("several sites may have this address; name the site, as in acme:{}", text.trim()));
        }
        let Some((name, range)) = text.split_once(':') else {
            return Ok(Endpoint::Site(text.parse()?));
        };
        let range = parse_net(range).map_err(|cause| cause.explain(range, "write SITE, SITE:REAL-CIDR or \"*\""))?;
        Ok(Endpoint::Range(name.trim().parse()?, range))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Endpoint::Any => f.write_str("*"),
            Endpoint::Site(name) => name.fmt(f),
            Endpoint::Range(name, host) if host.prefix_len() == host.max_prefix_len() => {
                write!(f, "{name}:{}", host.addr())
            }
            Endpoint::Range(name, range) => write!(f, "{name}:{range}"),
        }
    }
}
