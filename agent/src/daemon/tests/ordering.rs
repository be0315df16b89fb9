//! The orders that matter most, one at a time.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use twinat_netlink::route::{NextHop, Route, RouteKind};

use super::world::{GATEWAYS, TAPS, World, network};
use crate::daemon::controller::Controller;
use crate::dataplane::fake::Fake;
use crate::peer::{Sessions, open_offline};
use crate::profile::testing::config;

const TWO_PATHS: &str = "topology: ha, path: [tap0@192.168.0.1, tap1@192.168.1.1]";
const A_WHILE: Duration = Duration::from_secs(10);

#[test]
fn a_route_stays_while_the_refusals_for_its_new_path_cannot_be_applied() {
    let mut world = on_the_first_path();
    world.plane.state().failures.rules = u32::MAX;
    set_conflict(&world, GATEWAYS[1]);
    world.script.lock().unwrap().news.dead.insert(GATEWAYS[0]);
    world.run_for(A_WHILE);
    assert_eq!((world.gateways(), world.refused()), (vec![GATEWAYS[0]], vec![]));
    assert_eq!(world.snapshot().faults.len(), 1);

    world.plane.state().failures.rules = 0;
    world.run_for(A_WHILE);
    assert_eq!((world.gateways(), world.refused()), (vec![GATEWAYS[1]], vec![conflict()]));
}

#[test]
fn a_refusal_stays_while_the_route_that_needs_it_cannot_be_moved() {
    let mut world = on_the_first_path();
    set_conflict(&world, GATEWAYS[0]);
    world.run_for(A_WHILE);
    world.plane.state().failures.routes = u32::MAX;
    world.script.lock().unwrap().news.dead.insert(GATEWAYS[0]);
    world.run_for(A_WHILE);
    assert_eq!((world.gateways(), world.refused()), (vec![GATEWAYS[0]], vec![conflict()]));

    world.plane.state().failures.routes = 0;
    world.run_for(A_WHILE);
    assert_eq!((world.gateways(), world.refused()), (vec![GATEWAYS[1]], vec![]));
}

#[test]
fn a_range_that_is_no_longer_translated_has_its_route_before_the_rules_change() {
    let mut world = on_the_first_path();
    let range: IpNet = "10.200.0.0/16".parse().unwrap();
    let is_routed = |world: &World| {
        world
            .plane
            .state()
            .network
            .own_routes
            .iter()
            .any(|route| route.destination == range && route.next_hop().is_some())
    };
    assert!(!is_routed(&world));
    let former = world.plane.state().table.clone();
    world.plane.state().failures.rules = u32::MAX;
    world.reload(config(&format!("{TWO_PATHS}, shoot-pods: {range}")));
    world.run_for(A_WHILE);
    assert!(is_routed(&world) && world.plane.state().table == former);
}

#[test]
fn settings_that_the_kernel_refuses_leave_nothing_behind() {
    let mut world = on_the_first_path();
    let contents = |world: &World| {
        let mut state = world.plane.state();
        state.network.own_routes.sort_unstable();
        (state.table.clone(), state.network.own_routes.clone())
    };
    let former = contents(&world);
    world.plane.state().failures.rules_are_too_large = true;
    world.reload(config(&format!("{TWO_PATHS}, shoot-pods: 10.200.0.0/16")));
    world.run_for(A_WHILE);
    assert_eq!((contents(&world), world.snapshot().stats.failed_reloads), (former, 1));
}

#[test]
fn a_first_round_that_cannot_apply_its_rules_changes_nothing() {
    let mut world = World::start(config("side: shoot, tunnel: tap0, set-sysctls: true"));
    world.plane.state().failures.rules = u32::MAX;
    world.plane.state().forwards = false;
    world.run_for(A_WHILE);
    assert_eq!((world.writes(), world.plane.state().forwards), (0, false));

    world.plane.state().failures.rules = 0;
    world.run_for(A_WHILE);
    assert!(world.writes() > 0 && world.plane.state().forwards);
}

#[test]
fn one_round_without_sockets_keeps_only_the_learned_routes_that_the_plan_allows() {
    let learned = |address: IpAddr| Route {
        destination: address.into(),
        metric: 241,
        kind: RouteKind::Via(NextHop { link: TAPS[0], gateway: Some(GATEWAYS[0]) }),
        source: None,
    };
    // Before the ranges overlapped, the seed end's real address crossed. Now that is a shoot host's address.
    let real = learned([10, 100, 7, 7].into());
    let alias = learned([241, 100, 7, 7].into());
    let plane = Fake::new(network());
    plane.state().network.own_routes = vec![real, alias];

    let config = config("side: shoot, topology: ha, tunnel: tap0");
    let mut controller = Controller::new(plane.clone(), Sessions::new(open_offline), config, Vec::new()).unwrap();
    assert!(controller.round().is_empty());
    let routes = &plane.state().network.own_routes;
    assert_eq!((routes.contains(&real), routes.contains(&alias)), (false, true));
}

fn on_the_first_path() -> World {
    let mut world = World::start(config(TWO_PATHS));
    world.run_for(A_WHILE);
    assert_eq!(world.gateways(), [GATEWAYS[0]]);
    world
}

fn conflict() -> Ipv4Net {
    "244.0.0.0/16".parse().unwrap()
}

fn set_conflict(world: &World, gateway: IpAddr) {
    world.script.lock().unwrap().news.conflicts.insert(gateway, vec![conflict()]);
}
