//! Reconciles the routes, and the forwarding that goes with them.

use std::collections::BTreeSet;

use ipnet::{IpNet, Ipv4Net};
use tracing::{debug, info, warn};
use twinat_netlink::nft::IpVersion;
use twinat_netlink::route::{Network, Route, RouteKind};
use twinat_netlink::{self as netlink, Difference, ObjectKind};

use super::error::Error;
use crate::dataplane::{self, DataPlane, Sysctl, routes};
use crate::intent::{Host, Intent, RouteChoices};
use crate::text::escape;

/// No more routes that could not be added are reported.
const MAX_FAILURES: usize = 8;

#[derive(Default)]
pub(super) struct RouteReconciler {
    /// The routes that the kernel was last seen to hold. A difference from them is another program's doing.
    last_applied: Option<BTreeSet<Route>>,
    /// Whether the last attempt left a route into a tunnel that is not desired.
    has_outdated_routes: bool,
    faults: Vec<String>,
    warnings: Vec<String>,
}

impl RouteReconciler {
    /// Applies the routes, and returns what another program had changed in them.
    ///
    /// A route into a tunnel needs the rules: they translate what it carries, and refuse the aliases that are unsafe
    /// behind it. So unless `rules_are_in_force`, only the fallbacks are added, and nothing moves or goes.
    pub fn reconcile(
        &mut self,
        plane: &mut impl DataPlane,
        host: &Host<'_>,
        choices: &RouteChoices,
        rules_are_in_force: bool,
    ) -> Result<Vec<Difference>, Error> {
        let desired = routes::desired(host, choices);
        let mut warnings = desired.warnings;
        warnings.extend(host.pool_warnings());
        // Such settings are refused, so the address has appeared since. The guards stay: without them, an alias would
        // reach whichever local host has that address.
        self.faults = host.pool_faults();
        let not_forwarded =
            host.intent.forwarded_versions().filter_map(|version| check_forwarding(plane, host.intent, version));
        // A caller's own connections need no forwarding, so it is ready without.
        if host.intent.is_outbound() { &mut warnings } else { &mut self.faults }.extend(not_forwarded);

        let drift = self.drift(host.network, &desired.routes);
        self.has_outdated_routes = has_outdated_routes(host.network, &desired.routes);
        let result = if is_exactly(host.network, &desired.routes) {
            Ok(())
        } else if rules_are_in_force {
            self.apply(plane, host.network, &desired.routes, &mut warnings).map_err(Error::from)
        } else {
            add_missing(
                plane,
                host.network,
                desired.routes.iter().filter(|route| route.kind == RouteKind::Unreachable),
            );
            Err(Error::RoutesWaitForRules)
        };
        self.last_applied = result.is_ok().then_some(desired.routes);

        for warning in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            warn!("{}", escape(warning));
        }
        self.warnings = warnings;
        result.map(|()| drift)
    }

    /// Adds the routes that new rules will need from their first packet on. Without them, a range that is no longer
    /// translated would follow the default route for a moment.
    ///
    /// These are the only routes that come before their rules. So each is a fallback, or a new destination for a next
    /// hop that is in use already, on a device that the `former` rules guard. None covers an alias that is to be
    /// `refused`.
    pub fn prepare(
        &mut self,
        plane: &mut impl DataPlane,
        former: &Intent,
        host: &Host<'_>,
        choices: &RouteChoices,
        refused: &[Ipv4Net],
    ) {
        let present = &host.network.own_routes;
        let taken: BTreeSet<_> = present.iter().map(key).collect();
        let hops_in_use: BTreeSet<_> = present.iter().filter_map(Route::next_hop).collect();
        let overlaps = |a: IpNet, b: IpNet| a.contains(&b) || b.contains(&a);
        let is_safe = |route: &&Route| match route.next_hop() {
            None => true,
            Some(hop) => {
                hops_in_use.contains(&hop)
                    && former.is_tunnel(host.network.name_of(hop.link))
                    && !taken.contains(&key(route))
                    && !refused.iter().any(|&aliases| overlaps(aliases.into(), route.destination))
            }
        };
        add_missing(plane, host.network, routes::desired(host, choices).routes.iter().filter(is_safe));
        self.last_applied = None;
    }

    /// Makes the peers' untranslated ranges unreachable where they have no route, until the first rules are in force. An
    /// earlier agent's rules translated those ranges, so they would follow the default route as soon as these replace
    /// them. Returns the routes that it added.
    pub fn block_unrouted(plane: &mut impl DataPlane, host: &Host<'_>) -> Vec<Route> {
        let mut fallbacks = routes::desired(host, &RouteChoices::new()).routes;
        fallbacks.retain(|route| route.kind == RouteKind::Unreachable && !host.network.own_routes.contains(route));
        add_missing(plane, host.network, &fallbacks);
        fallbacks.into_iter().collect()
    }

    /// Whether traffic may still take a route that is no longer desired.
    pub fn has_outdated_routes(&self) -> bool {
        self.has_outdated_routes
    }

    /// Why this end is not ready.
    pub fn faults(&self) -> &[String] {
        &self.faults
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Adds and replaces first, so that no packet finds a gap. Then it deletes the rest, and reads the result back.
    fn apply(
        &mut self,
        plane: &mut impl DataPlane,
        before: &Network,
        desired: &BTreeSet<Route>,
        warnings: &mut Vec<String>,
    ) -> Result<(), dataplane::Error> {
        let failures = add_missing(plane, before, desired);
        for (route, error) in failures.iter().take(MAX_FAILURES) {
            // Readiness never depends on the tunnel, so only a missing fallback is a fault.
            let list = if route.kind == RouteKind::Unreachable { &mut self.faults } else { &mut *warnings };
            list.push(error.to_string());
        }
        let finished = self.delete_rest_and_read_back(plane, desired);
        match failures.into_iter().next() {
            Some((_, error)) => Err(error),
            None => finished,
        }
    }

    fn delete_rest_and_read_back(
        &mut self,
        plane: &mut impl DataPlane,
        desired: &BTreeSet<Route>,
    ) -> Result<(), dataplane::Error> {
        let mut network = plane.network()?;
        if !is_exactly(&network, desired) {
            delete_unwanted(plane, &network, desired)?;
            network = plane.network()?;
        }
        self.has_outdated_routes = has_outdated_routes(&network, desired);
        match is_exactly(&network, desired) {
            true => Ok(()),
            false => Err(netlink::Error::ReadBack("the routes differ".into()).into()),
        }
    }

    /// What another program has changed. A route that changes along with the devices or the settings does not count.
    fn drift(&self, network: &Network, desired: &BTreeSet<Route>) -> Vec<Difference> {
        let Some(last) = &self.last_applied else { return Vec::new() };
        let present: BTreeSet<_> = network.own_routes.iter().copied().collect();
        let difference = |route, what| Difference {
            object: ObjectKind::Route,
            detail: format!("the route {} {what}", network.describe(route)),
        };
        let missing = last.intersection(desired).filter(|route| !present.contains(route));
        // The kernel itself strips an IPv6 route of a source address that has gone.
        let was_ours = |route: &Route| last.iter().any(|ours| Route { source: route.source, ..*ours } == *route);
        let foreign = present.difference(last).filter(|route| !desired.contains(route) && !was_ours(route));
        let missing = missing.map(|route| difference(route, "is missing"));
        missing.chain(foreign.map(|route| difference(route, "does not belong"))).collect()
    }
}

/// Deletes those of twinat's routes that are not desired. It tries all, and returns the first failure.
pub(super) fn delete_unwanted(
    plane: &mut impl DataPlane,
    network: &Network,
    desired: &BTreeSet<Route>,
) -> Result<(), dataplane::Error> {
    let mut result = Ok(());
    for route in network.own_routes.iter().filter(|route| !desired.contains(route)) {
        let described = network.describe(route);
        debug!("deleting the route {}", escape(&described.to_string()));
        let deleted =
            plane.delete_route(route).map_err(dataplane::Error::at(format_args!("delete the route {described}")));
        result = result.and(deleted);
    }
    result
}

/// Adds the routes that are missing, and returns the failures. A route that differs is replaced in place.
fn add_missing<'a>(
    plane: &mut impl DataPlane,
    network: &Network,
    routes: impl IntoIterator<Item = &'a Route>,
) -> Vec<(Route, dataplane::Error)> {
    let present: BTreeSet<_> = network.own_routes.iter().collect();
    let taken: BTreeSet<_> = network.own_routes.iter().map(key).collect();
    let mut failures = Vec::new();
    for route in routes.into_iter().filter(|route| !present.contains(route)) {
        let described = network.describe(route);
        debug!("adding the route {}", escape(&described.to_string()));
        let written = if taken.contains(&key(route)) { plane.replace_route(route) } else { plane.add_route(route) };
        if let Err(cause) = written {
            failures.push((*route, dataplane::Error::at(format_args!("add the route {described}"))(cause)));
        }
    }
    failures
}

/// What the kernel tells routes apart by.
fn key(route: &Route) -> (IpNet, u32) {
    (route.destination, route.metric)
}

fn is_exactly(network: &Network, desired: &BTreeSet<Route>) -> bool {
    network.own_routes.len() == desired.len()
        && network.own_routes.iter().collect::<BTreeSet<_>>().into_iter().eq(desired)
}

fn has_outdated_routes(network: &Network, desired: &BTreeSet<Route>) -> bool {
    network.own_routes.iter().any(|route| route.next_hop().is_some() && !desired.contains(route))
}

/// Turns forwarding on if that is needed and allowed. Returns the fault if it stays off.
fn check_forwarding(plane: &mut impl DataPlane, intent: &Intent, version: IpVersion) -> Option<String> {
    let sysctl = Sysctl::forwarding(version);
    match plane.forwards(version) {
        Ok(true) => None,
        Ok(false) if intent.may_enable_forwarding => match plane.enable_forwarding(version) {
            Ok(()) => {
                info!("set {sysctl}=1");
                None
            }
            Err(cause) => Some(format!("cannot set {sysctl}=1: {cause}; set it from a privileged container")),
        },
        Ok(false) => {
            let (noun, site) = (if intent.mutual().is_some() { "site " } else { "" }, &intent.local().name);
            Some(format!("{sysctl} is 0, so nothing reaches the {noun}{site}; set it to 1, or give --set-sysctls"))
        }
        Err(cause) => Some(format!("cannot read {sysctl}: {cause}")),
    }
}
