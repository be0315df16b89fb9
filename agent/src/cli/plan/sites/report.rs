//! `-o table` and `-o json`: the sites, their aliases and the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};
use nat_core::{AllowRule, Site, SiteId, SiteName, SitePlan};
use serde::Serialize;

use crate::cli::output::table;
use crate::text::few;

#[derive(Serialize)]
pub struct Report<'a> {
    id: String,
    hub: Option<&'a SiteName>,
    sites: Vec<SiteRow<'a>>,
    allow: Vec<RuleRow>,
    /// Present with `--site`.
    #[serde(flatten)]
    view: Option<View<'a>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct SiteRow<'a> {
    name: &'a SiteName,
    networks: Vec<NetworkRow>,
    has_agent: bool,
    masquerade: bool,
    tunnel: Option<&'a str>,
    dns_listen: Option<SocketAddr>,
    dns: BTreeMap<&'a str, Ipv4Addr>,
}

#[derive(Serialize)]
struct NetworkRow {
    real: IpNet,
    alias: Option<Ipv4Net>,
}

#[derive(Serialize)]
struct RuleRow {
    from: Vec<String>,
    to: Vec<String>,
    /// Empty for all traffic.
    ports: Vec<String>,
}

/// Whom one site talks with.
#[derive(Serialize)]
struct View<'a> {
    site: &'a SiteName,
    callees: Vec<&'a SiteName>,
    partners: Vec<&'a SiteName>,
}

impl<'a> Report<'a> {
    pub fn new(plan: &'a SitePlan, site: Option<SiteId>) -> Self {
        let name = |id| &plan.site(id).name;
        let names = |ids: BTreeSet<SiteId>| ids.into_iter().map(name).collect();
        let view = |id| View { site: name(id), callees: names(plan.callees(id)), partners: names(plan.partners(id)) };
        Report {
            id: plan.id().to_string(),
            hub: plan.hub().map(name),
            sites: plan.sites().iter().map(SiteRow::new).collect(),
            allow: plan.request().rules().iter().map(RuleRow::new).collect(),
            view: site.map(view),
            warnings: strings(plan.warnings()),
        }
    }
}

impl<'a> SiteRow<'a> {
    fn new(site: &'a Site) -> Self {
        SiteRow {
            name: &site.name,
            networks: site.networks.iter().map(|net| NetworkRow { real: net.real, alias: net.alias }).collect(),
            has_agent: site.has_agent,
            masquerade: site.masquerade,
            tunnel: site.tunnel.as_deref(),
            dns_listen: site.dns_listen,
            dns: site.zones.iter().map(|zone| (zone.name.as_str(), zone.server)).collect(),
        }
    }

    /// One line for each network. The first carries the site's other settings.
    fn lines(&self) -> impl Iterator<Item = [String; 4]> {
        let notes = [
            (!self.has_agent).then(|| "no agent".into()),
            self.tunnel.map(|device| format!("tunnel {device}")),
            self.masquerade.then(|| "masquerade".into()),
            self.dns_listen.map(|address| format!("dns-listen {address}")),
            (!self.dns.is_empty()).then(|| format!("dns {}", few(self.dns.keys()))),
        ];
        let mut notes = notes.into_iter().flatten().collect::<Vec<String>>().join("; ");
        self.networks.iter().map(move |network| {
            let alias = network.alias.map_or("not translated".into(), |alias| alias.to_string());
            [self.name.to_string(), network.real.to_string(), alias, std::mem::take(&mut notes)]
        })
    }
}

impl RuleRow {
    fn new(rule: &AllowRule) -> Self {
        RuleRow { from: strings(&rule.from), to: strings(&rule.to), ports: strings(&rule.ports) }
    }

    fn line(&self) -> [String; 3] {
        [few(&self.from), few(&self.to), if self.ports.is_empty() { "all".into() } else { self.ports.join(", ") }]
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = self.hub.map_or("with no hub".into(), |hub| format!("with the hub {hub}"));
        writeln!(f, "Plan {}: {} sites, {shape}.\n", self.id, self.sites.len())?;
        writeln!(f, "{}\n", table(["SITE", "REAL", "ALIAS", "NOTES"], self.sites.iter().flat_map(SiteRow::lines)))?;
        match self.allow.is_empty() {
            true => writeln!(f, "No site may dial another.")?,
            false => writeln!(f, "{}", table(["FROM", "MAY DIAL", "PORTS"], self.allow.iter().map(RuleRow::line)))?,
        }
        if let Some(View { site, callees, partners }) = &self.view {
            let list = |names: &[&SiteName]| if names.is_empty() { "no site".into() } else { few(names) };
            writeln!(f, "\n{site} may dial {}, and exchanges traffic with {}.", list(callees), list(partners))?;
        }
        if !self.warnings.is_empty() {
            writeln!(f)?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))
    }
}

fn strings(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}
