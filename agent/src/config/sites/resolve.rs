//! Turns a sites file and the other settings into typed settings, and gathers every fault on the way.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::Ipv4Net;
use nat_core::{DEFAULT_POOL, SiteId, SiteName, SitePlan, SiteProblem, SitesRequest};
use twinat_netlink::nft::DevicePattern;

use super::SitesSection;
use super::parse::one_device;
use crate::config::keys::{Key, Scope};
use crate::config::raw::RawSettings;
use crate::config::reader::Reader;
use crate::config::settings::{PlannedSites, SitesSettings};
use crate::config::values::RouteMode;
use crate::input::BadInput;
use crate::intent::{Others, PeerAddresses};
use crate::text::few;

impl RawSettings {
    /// Whether the settings are meant for the sites profile.
    pub fn is_sites(&self) -> bool {
        let has = |scope| self.entries.keys().any(|key| key.scope() == scope);
        self.sites.is_some() || has(Scope::Sites) && !has(Scope::SeedShoot)
    }

    /// The plan of the sites. The other settings are checked, but `site` is not required, and may name any site.
    pub fn site_plan(&self) -> Result<PlannedSites, BadInput> {
        let mut reader = Reader::new(self);
        let planned = reader.planned_sites();
        reader.sites_settings(None);
        reader.finish(planned)
    }

    /// Everything that one site's agent needs.
    pub fn sites_settings(&self) -> Result<SitesSettings, BadInput> {
        let mut reader = Reader::new(self);
        let planned = reader.planned_sites();
        reader.require_site_with_agent();
        let settings = reader.sites_settings(planned);
        reader.finish(settings)
    }

    /// The same settings, with an alias from `pool` for each network that needs one. They are not checked otherwise.
    pub fn with_pinned_sites(&self) -> Result<RawSettings, BadInput> {
        let Some(section) = &self.sites else { return Ok(self.clone()) };
        let mut reader = Reader::new(self);
        let pool = reader.alias_pool();
        let pinned = section.request.pinned(pool).map_err(|problems| reader.report_sites(section, &problems));
        reader.finish(pinned.ok().map(|request| self.with_sites(request)))
    }

    /// The same settings with other sites and rules. The hub stays.
    pub fn with_sites(&self, request: SitesRequest) -> RawSettings {
        let (source, faults) =
            self.sites.as_ref().map(|old| (old.source.clone(), old.faults.clone())).unwrap_or_default();
        let section = SitesSection { source, request: SitesRequest { hub: None, ..request }, faults };
        RawSettings { sites: Some(section.into()), ..self.clone() }
    }
}

impl Reader<'_> {
    fn planned_sites(&mut self) -> Option<PlannedSites> {
        let raw = self.raw;
        self.refuse_scope(
            Scope::SeedShoot,
            "it belongs to a seed or shoot end, and the settings have sites; remove it",
        );
        let (hub, name) = (self.one(Key::Hub), self.one::<SiteName>(Key::Site));
        let others = self.one(Key::Others).unwrap_or(Others::Drop);
        self.alias_pool();
        let Some(section) = &raw.sites else {
            if !raw.incomplete {
                self.fault("sites", "", "it is not given; name a file that lists the sites with --config");
            }
            return None;
        };

        let sites = &section.request.sites;
        if let Some(name) = name.as_ref().filter(|&name| !sites.is_empty() && !sites.contains_key(name)) {
            self.refuse(Key::Site, name.as_str(), format!("there is no such site; name one of {}", few(sites.keys())));
        }
        let request = SitesRequest { hub, ..section.request.clone() };
        let plan = SitePlan::new(&request);
        self.report_sites(section, plan.as_ref().err().map_or(&[], Vec::as_slice));
        let plan = Arc::new(plan.ok()?);
        Some(PlannedSites { site: name.and_then(|name| plan.find(name.as_str())), plan, others })
    }

    fn require_site_with_agent(&mut self) {
        let raw = self.raw;
        let Some(section) = &raw.sites else { return };
        let sites = &section.request.sites;
        match raw.entries.get(&Key::Site).and_then(|entry| entry.values.last()) {
            None => self.refuse(Key::Site, "", "it is not given; say which of the file's sites this gateway is"),
            Some(name) if sites.get(name.as_str()).is_some_and(|site| !site.has_agent) => {
                let remedy = "run no twinat there, or remove that key from every site's file";
                self.refuse(Key::Site, name, format!("the file says `agent: none` for it; {remedy}"));
            }
            Some(_) => {}
        }
    }

    /// Checks every setting besides those of the plan.
    fn sites_settings(&mut self, planned: Option<PlannedSites>) -> Option<SitesSettings> {
        let tunnels = self.shared_tunnels();
        let routes = self.one(Key::Routes).unwrap_or(RouteMode::Manage);
        let mss = self.mss();
        let probing = self.probing(PeerAddresses::Guess);
        let (daemon, process) = (self.daemon_settings(), self.process_settings());
        let PlannedSites { plan, site, others } = planned?;
        let site = site?;
        self.require_a_shared_tunnel(&plan, site, &tunnels);
        Some(SitesSettings { plan, site, tunnels, routes, mss, others, probing, daemon, process })
    }

    /// A device that leads to one site alone cannot serve the others too.
    fn require_a_shared_tunnel(&mut self, plan: &SitePlan, own: SiteId, tunnels: &[DevicePattern]) {
        let others = || plan.sites().iter().filter(|site| site.name != plan.site(own).name);
        let owner = |tunnel: &DevicePattern| others().find(|site| site.tunnel.as_deref() == Some(tunnel.stem()));
        let has_dedicated_tunnels = plan.hub().is_none_or(|hub| hub == own);
        if let Some(sharing) = others().find(|site| site.tunnel.is_none()).filter(|_| has_dedicated_tunnels)
            && let Some([owner, ..]) = tunnels.iter().map(owner).collect::<Option<Vec<_>>>().as_deref()
        {
            let cause = format!(
                "it leads to the site {} alone, so no device is left for {}; name the one that sites share",
                owner.name, sharing.name
            );
            self.refuse(Key::Tunnel, tunnels[0].stem(), cause);
        }
    }

    fn shared_tunnels(&mut self) -> Vec<DevicePattern> {
        if !self.is_set(Key::Tunnel) {
            return vec!["tun0".parse().expect("a valid device name")];
        }
        let tunnels: Vec<DevicePattern> = self.few(Key::Tunnel);
        for name in tunnels.iter().map(DevicePattern::to_string) {
            if let Err(cause) = one_device(&name) {
                self.refuse(Key::Tunnel, &name, cause);
            }
        }
        tunnels
    }

    fn alias_pool(&mut self) -> Ipv4Net {
        let pools: Vec<Ipv4Net> = self.few(Key::Pool);
        if pools.len() > 1 {
            self.refuse(Key::Pool, "", "several ranges are given; sites take their aliases from one");
        }
        pools.first().copied().unwrap_or(DEFAULT_POOL)
    }

    /// Reports what could not be read, and then the plan's problems, except those that only follow from the former.
    fn report_sites(&mut self, section: &SitesSection, problems: &[SiteProblem]) {
        let mut unread: BTreeSet<&str> = section.faults.iter().map(|fault| fault.subject.as_str()).collect();
        if self.raw.entries.get(&Key::Hub).is_some_and(|hub| hub.values.iter().any(|v| v.parse::<SiteName>().is_err()))
        {
            unread.insert("hub");
        }
        // A key seems to be missing if its value is unreadable, or if its site or rule has a misspelt key.
        let follows = |problem: &&SiteProblem| {
            let parent = problem.subject.rsplit_once('.').map(|(parent, _)| parent);
            problem.value.is_empty()
                && (unread.contains(problem.subject.as_str()) || parent.is_some_and(|parent| unread.contains(parent)))
        };
        for problem in section.faults.iter().chain(problems.iter().filter(|problem| !follows(problem))) {
            let subject = match problem.subject.as_str() {
                "hub" if self.is_set(Key::Hub) => self.raw.name_of(Key::Hub),
                "pool" => self.raw.name_of(Key::Pool),
                subject => format!("{subject} (in {})", section.source),
            };
            self.fault(&subject, &problem.value, format!("{}; {}", problem.cause, problem.remedy));
        }
    }
}
