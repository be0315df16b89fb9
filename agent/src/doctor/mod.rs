//! Finds what keeps connections from crossing the tunnel at this end. It changes nothing.

mod agent;
mod check;
mod devices;
mod dial;
mod foreign;
mod host;
mod journey;
mod routes;
mod rules;
mod target;
mod vpn2;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use nat_core::{Alias, Real, Side, Translator};
use serde::Serialize;

use check::Findings;
pub use check::{Check, Grade};

use crate::config::Settings;
use crate::desired::EssentialAddress;
use crate::kernel::nft::Nft;
use crate::kernel::{Error, Rtnl};
use crate::network::{Link, Network};
use crate::status::Status;

/// What is known before the kernel is asked.
pub struct Case<'a> {
    /// What the agent says, or why that is unknown.
    pub status: Result<&'a Status, &'a str>,
    /// Why a node agent has not programmed the pod as it stands.
    pub pod_fault: Option<String>,
    /// The agent's, or else those that were given.
    pub settings: Option<&'a Settings>,
    /// The agent's settings with the given ones laid over them.
    pub overlaid: Option<&'a Settings>,
    pub essential: &'a [EssentialAddress],
    /// Where to connect to, and how long to wait.
    pub target: Option<(SocketAddr, Duration)>,
}

/// The JSON of `twinat doctor`.
#[derive(Debug, Serialize)]
pub struct Report {
    pub checks: Vec<Check>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<target::Trace>,
}

/// One end, as its settings and its namespace describe it.
struct End<'a> {
    settings: &'a Settings,
    translator: Translator,
    network: Network,
    /// One device for each of the settings' tunnels, made up if none exists.
    stand_ins: Vec<Link>,
    essential: &'a [EssentialAddress],
}

/// Examines the calling thread's network namespace.
pub fn examine(case: &Case<'_>) -> Result<Report, Error> {
    let mut nft = Nft::open().and_then(|mut nft| nft.has_table().map(|_| nft));
    let mut checks = vec![
        agent::agent(case).named("agent"),
        agent::settings(case).named("settings"),
        host::capabilities(nft.as_ref().err(), case.settings).named("capabilities"),
        host::kernel(&mut nft, case.settings).named("kernel"),
    ];
    let conntrack = with(&mut nft, |_| host::conntrack()).named("conntrack");
    let Some(settings) = case.settings else {
        checks.push(conntrack);
        checks.extend(case.target.map(|_| Findings::skipped("there are no settings").named("target")));
        return Ok(Report { checks, target: None });
    };

    let mut rtnl = Rtnl::open()?;
    let (network, translator) = (rtnl.network()?, Translator::new(&settings.plan));
    let end = End {
        settings,
        translator,
        stand_ins: journey::stand_ins(settings, &network),
        network,
        essential: case.essential,
    };
    let journeys = journey::journeys(&end, &mut rtnl, case.target.map(|(target, _)| target));
    let firewalls = nft.as_mut().ok().map(foreign::Firewalls::read);
    let foreign = |check: &dyn Fn(&foreign::Firewalls) -> Findings| firewalls.as_ref().map_or_else(unreadable, check);
    checks.extend([
        with(&mut nft, |nft| rules::rules(&end, nft)).named("rules"),
        routes::routes(&end, &mut rtnl).named("routes"),
        devices::tunnel(&end).named("tunnel"),
        devices::mtu(&end).named("mtu"),
        devices::forwarding(&end, &journeys).named("forwarding"),
        devices::rp_filter(&end, &mut rtnl).named("rp-filter"),
        foreign(&|firewalls| firewalls.drops(&end, &journeys)).named("firewall"),
        foreign(&|firewalls| firewalls.nat(&end, &journeys)).named("foreign-nat"),
        foreign(&|firewalls| vpn2::vpn2(&end, firewalls)).named("vpn2"),
        routes::pools(&end).named("pools"),
        routes::seed_address(&end).named("seed-address"),
        conntrack,
        agent::peer(case.status.ok(), settings).named("peer"),
    ]);
    checks.extend((!settings.paths.is_empty()).then(|| agent::paths(case.status.ok()).named("paths")));

    let mut trace = None;
    if let Some((address, timeout)) = case.target {
        let findings = with(&mut nft, |nft| {
            let (traced, findings) = target::follow(&end, nft, &mut rtnl, address, timeout)?;
            trace = Some(traced);
            Ok(findings)
        });
        checks.push(findings.named("target"));
    }
    Ok(Report { checks, target: trace })
}

impl Report {
    pub fn count(&self, grade: Grade) -> usize {
        self.checks.iter().filter(|check| check.status == grade).count()
    }
}

impl End<'_> {
    fn tunnels(&self) -> impl Iterator<Item = &Link> {
        self.network.links.iter().filter(|link| self.settings.is_tunnel(&link.name))
    }

    /// What stands for a real address in the tunnel: its alias, or itself if it has none.
    fn alias(&self, side: Side, real: IpAddr) -> IpAddr {
        let IpAddr::V4(ipv4) = real else { return real };
        self.translator.to_alias(side, Real(ipv4)).map_or(real, |alias| alias.0.into())
    }

    /// The real address of the shoot host that `address` is, or is an alias of.
    fn shoot_address(&self, address: IpAddr) -> Option<IpAddr> {
        let real = match address {
            IpAddr::V4(alias) => {
                let mapping = self.translator.mapping_of_alias(Alias(alias));
                mapping.filter(|mapping| mapping.class.side() == Side::Shoot).and(self.translator.to_real(Alias(alias)))
            }
            IpAddr::V6(_) => None,
        };
        let mut ranges = self.settings.plan.ranges().iter().filter(|range| range.class.side() == Side::Shoot);
        real.map(|real| real.0.into()).or(ranges.any(|range| range.cidr.contains(&address)).then_some(address))
    }

    /// The device that a packet from this host to `address` would leave by, if it would leave.
    fn way_to(&self, rtnl: &mut Rtnl, address: IpAddr) -> Option<&Link> {
        self.network.link(rtnl.route_to(address).ok()?.way()?.link)
    }
}

/// Runs a check that needs netfilter.
fn with(nft: &mut Result<Nft, Error>, check: impl FnOnce(&mut Nft) -> Result<Findings, Error>) -> Findings {
    match nft {
        Ok(nft) => check(nft).unwrap_or_else(Findings::from),
        Err(_) => unreadable(),
    }
}

fn unreadable() -> Findings {
    Findings::skipped("netfilter cannot be read")
}
