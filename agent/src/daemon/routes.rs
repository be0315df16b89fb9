//! Makes twinat's routes equal the desired ones.

use std::collections::BTreeSet;

use tracing::debug;

use crate::kernel::{Error, Rtnl};
use crate::network::{Network, Route};
use crate::text::escape;

/// Adds the routes that are missing. One that differs is replaced in place, so no packet finds a gap.
pub fn add_missing(rtnl: &mut Rtnl, network: &Network, desired: &BTreeSet<Route>) -> Vec<(Route, Error)> {
    let present: BTreeSet<_> = network.own_routes.iter().collect();
    let place = |route: &Route| (route.destination, route.metric);
    let taken: BTreeSet<_> = network.own_routes.iter().map(place).collect();
    let add = |route: &Route| {
        debug!("adding the route {}", escape(&network.describe(route).to_string()));
        let cause = rtnl.add_route(route, taken.contains(&place(route))).err()?;
        Some((*route, Error::at(format_args!("add the route {}", network.describe(route)))(cause)))
    };
    desired.iter().filter(|route| !present.contains(route)).filter_map(add).collect()
}

/// Deletes those of twinat's routes that are not desired, and returns the first failure.
pub fn delete_others(rtnl: &mut Rtnl, network: &Network, desired: &BTreeSet<Route>) -> Result<(), Error> {
    let delete = |route: &Route| {
        debug!("deleting the route {}", escape(&network.describe(route).to_string()));
        rtnl.delete_route(route).map_err(Error::at(format_args!("delete the route {}", network.describe(route))))
    };
    let outcomes: Vec<_> = network.own_routes.iter().filter(|route| !desired.contains(route)).map(delete).collect();
    outcomes.into_iter().collect()
}

/// Returns how many there were.
pub fn remove_all(rtnl: &mut Rtnl) -> Result<usize, Error> {
    let network = rtnl.network()?;
    delete_others(rtnl, &network, &BTreeSet::new()).map(|()| network.own_routes.len())
}
