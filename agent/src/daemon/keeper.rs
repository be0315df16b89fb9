//! Carries out the reconciler's jobs, and knows what is wrong with the namespace.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::Ipv4Net;
use nat_core::Side;
use tracing::{error, info, warn};

use super::routes;
use crate::config::Settings;
use crate::desired::{self, EssentialAddress, Ruleset, Steering};
use crate::kernel::nft::{Difference, Nft, Object, Repair};
use crate::kernel::sysctl::Sysctl;
use crate::kernel::{Error, Rtnl};
use crate::network::{Network, Route, Target};
use crate::text::escape;

pub struct Keeper {
    pub nft: Nft,
    pub rtnl: Rtnl,
    pub essential: Vec<EssentialAddress>,
    settings: Arc<Settings>,
    refused: Vec<Ipv4Net>,
    ruleset: Ruleset,
    /// The kernel has held `ruleset`, so a difference from it is someone else's doing.
    rules_were_right: bool,
    /// The same for the routes.
    last_routes: Option<BTreeSet<Route>>,
    rule_fault: Option<String>,
    route_faults: Vec<String>,
    warnings: Vec<String>,
}

/// What came of a job.
#[derive(Default)]
pub struct Outcome {
    /// What someone else had changed.
    pub damage: Vec<Difference>,
    pub error: Option<Error>,
}

impl Keeper {
    pub fn new(
        nft: Nft,
        rtnl: Rtnl,
        settings: Arc<Settings>,
        refused: Vec<Ipv4Net>,
        essential: Vec<EssentialAddress>,
    ) -> Self {
        Keeper {
            nft,
            rtnl,
            essential,
            ruleset: Ruleset::new(&settings, &refused),
            settings,
            refused,
            rules_were_right: false,
            last_routes: None,
            rule_fault: None,
            route_faults: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Sets the desired state, and returns whether the rules in it changed.
    pub fn desire(&mut self, settings: &Arc<Settings>, refused: Vec<Ipv4Net>) -> bool {
        if Arc::ptr_eq(settings, &self.settings) && refused == self.refused {
            return false;
        }
        let ruleset = Ruleset::new(settings, &refused);
        let changed = ruleset != self.ruleset;
        self.rules_were_right &= !changed;
        (self.settings, self.refused, self.ruleset) = (settings.clone(), refused, ruleset);
        changed
    }

    pub fn keep_rules(&mut self, repair: Repair) -> Outcome {
        let outcome = match self.nft.sync(&self.ruleset, self.settings.lock, repair) {
            Ok(differences) if self.rules_were_right => Outcome { damage: differences, error: None },
            Ok(_) => Outcome::default(),
            Err(error) => Outcome { damage: Vec::new(), error: Some(error) },
        };
        self.rules_were_right |= outcome.error.is_none();
        self.rule_fault = outcome.error.as_ref().map(Error::to_string);
        outcome
    }

    /// Adds the desired routes, and deletes none.
    pub fn prepare_routes(&mut self, network: &Network, steering: &Steering) {
        let routing = desired::routes(&self.settings, network, steering, &self.essential);
        routes::add_missing(&mut self.rtnl, network, &routing.routes);
        self.last_routes = None;
    }

    pub fn keep_routes(&mut self, network: &Network, steering: &Steering) -> Outcome {
        let routing = desired::routes(&self.settings, network, steering, &self.essential);
        let mut warnings = routing.warnings;
        warnings.extend(desired::pool_intruders(&self.settings, network));
        self.route_faults = self.keep_forwarding();

        let mut outcome = Outcome { damage: self.damage(network, &routing.routes), error: None };
        if !is_exactly(network, &routing.routes) {
            let failures = routes::add_missing(&mut self.rtnl, network, &routing.routes);
            // Readiness never depends on the tunnel, so only a fallback that is missing is a fault.
            for (route, error) in failures.iter().take(8) {
                let list = if route.target == Target::Unreachable { &mut self.route_faults } else { &mut warnings };
                list.push(error.to_string());
            }
            let finished = self.finish_routes(&routing.routes);
            outcome.error = failures.into_iter().map(|(_, error)| error).next().or(finished.err());
        }
        match outcome.error {
            None => self.last_routes = Some(routing.routes),
            Some(_) => (self.last_routes, outcome.damage) = (None, Vec::new()),
        }
        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            warn!("{}", escape(warning));
        }
        self.warnings = warnings;
        outcome
    }

    /// Why this end is not ready.
    pub fn faults(&self) -> impl Iterator<Item = &String> {
        self.rule_fault.iter().chain(&self.route_faults)
    }

    /// Logs how the faults differ from `former`, and updates that.
    pub fn log_faults(&self, former: &mut Vec<String>) {
        if !self.faults().eq(former.iter()) {
            for fault in self.faults().filter(|fault| !former.contains(fault)) {
                error!("unready: {}", escape(fault));
            }
            *former = self.faults().cloned().collect();
            if former.is_empty() {
                info!("ready");
            }
        }
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn has_rules(&self) -> bool {
        self.rules_were_right && self.rule_fault.is_none()
    }

    /// Deletes what the additions did not replace, and reads the result back.
    fn finish_routes(&mut self, desired: &BTreeSet<Route>) -> Result<(), Error> {
        let mut network = self.rtnl.network()?;
        if !is_exactly(&network, desired) {
            routes::delete_others(&mut self.rtnl, &network, desired)?;
            network = self.rtnl.network()?;
        }
        is_exactly(&network, desired).then_some(()).ok_or(Error::ReadBack("the routes differ".into()))
    }

    /// A route that changes along with the devices or the settings is no damage.
    fn damage(&self, network: &Network, desired: &BTreeSet<Route>) -> Vec<Difference> {
        let Some(last) = &self.last_routes else { return Vec::new() };
        let present: BTreeSet<_> = network.own_routes.iter().copied().collect();
        let missing = last.intersection(desired).filter(|route| !present.contains(route)).map(|r| (r, "is missing"));
        // The kernel itself strips an IPv6 route of a source address that has gone.
        let was_ours = |route: &Route| last.iter().any(|ours| Route { source: route.source, ..*ours } == *route);
        let foreign = present.difference(last).filter(|route| !desired.contains(route) && !was_ours(route));
        let describe = |(route, what)| format!("the route {} {what}", network.describe(route));
        let details = missing.chain(foreign.map(|route| (route, "does not belong"))).map(describe);
        details.map(|detail| Difference { object: Object::Route, detail }).collect()
    }

    /// The shoot end is a router. Returns the faults.
    fn keep_forwarding(&self) -> Vec<String> {
        let ranges = || self.settings.plan.ranges().iter().filter(|range| range.class.side() == Side::Shoot);
        let needed = |&ipv6: &bool| {
            self.settings.side == Side::Shoot && ranges().any(|range| range.cidr.addr().is_ipv6() == ipv6)
        };
        let fault = |sysctl: Sysctl| match sysctl.read() {
            Ok(0) if self.settings.set_sysctls => match sysctl.write(1) {
                Ok(()) => {
                    info!("set {sysctl}=1");
                    None
                }
                Err(cause) => Some(format!("cannot set {sysctl}=1: {cause}; set it from a privileged container")),
            },
            Ok(0) => Some(format!("{sysctl} is 0, so nothing reaches the shoot; set it to 1, or give --set-sysctls")),
            Ok(_) => None,
            Err(cause) => Some(format!("cannot read {sysctl}: {cause}")),
        };
        [false, true].into_iter().filter(needed).map(Sysctl::forwarding).filter_map(fault).collect()
    }
}

fn is_exactly(network: &Network, desired: &BTreeSet<Route>) -> bool {
    network.own_routes.len() == desired.len()
        && network.own_routes.iter().collect::<BTreeSet<_>>().into_iter().eq(desired)
}
