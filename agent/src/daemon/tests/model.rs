//! Seeded runs in which anything happens in any order. `World` checks each write as it is made.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use fastrand::Rng;
use ipnet::Ipv4Net;
use twinat_netlink::conntrack::{Flow, Tuple};
use twinat_netlink::route::{NextHop, Route, RouteKind};

use super::world::{GATEWAYS, OWN_ADDRESS, TAPS, World, translates_as};
use crate::dataplane::fake::{Failures, read_back};
use crate::dataplane::{routes, rules};
use crate::intent::{Host, Intent, Path, RouteChoice, TUNNEL_MARK};
use crate::profile::Config;
use crate::profile::testing::config;

const RESYNC: Duration = Duration::from_secs(30);
/// The longest pause before a failed job or sweep is tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(5);

const PLANS: [&str; 5] = [
    "shoot-nodes: [10.250.8.0/24, 10.250.9.0/24]",
    // The aliases swap their meanings.
    "shoot-nodes: [10.250.9.0/24, 10.250.8.0/24]",
    "shoot-nodes: [10.250.8.0/24, 10.250.9.0/24], pool: shoot-nodes=250.0.0.0/8",
    "shoot-nodes: [10.250.8.0/24]",
    // Nothing overlaps, so nothing is translated.
    "shoot-nodes: [10.250.8.0/24], shoot-pods: 10.200.0.0/16",
];
const CONFLICTS: [&str; 4] = ["242.0.0.0/24", "242.0.1.0/24", "244.0.0.0/16", "250.0.0.0/24"];

#[derive(Clone, Copy)]
enum End {
    Seed,
    Shoot,
}

#[test]
fn a_seed_end_converges_and_never_moves_a_route_ahead_of_its_rules() {
    (0..400).for_each(|seed| run(End::Seed, seed));
}

#[test]
fn a_shoot_end_converges_and_never_moves_a_route_ahead_of_its_rules() {
    (0..200).for_each(|seed| run(End::Shoot, seed));
}

fn run(end: End, seed: u64) {
    // The test harness shows this if an assertion fails.
    println!("seed {seed}");
    let mut random = Rng::with_seed(seed);
    let mut world = World::start(any_config(end, &mut random));
    let mut lost_an_event = false;
    for _ in 0..random.u32(1..40) {
        for _ in 0..random.u32(1..4) {
            lost_an_event |= disturb(&mut world, end, &mut random);
        }
        let longest = random.choice([1, 30, 1000, 8000]).unwrap();
        world.run_for(Duration::from_millis(random.u64(..longest)));
    }

    world.plane.state().failures = Failures::default();
    world.run_for(if lost_an_event { RESYNC } else { LONGEST_RETRY } + Duration::from_secs(1));
    assert_converged(&world);

    let writes = world.writes();
    let turns = world.run_for(2 * RESYNC);
    assert_eq!(world.writes(), writes, "it does not come to rest");
    // A seed end looks for stale connections twice a second.
    assert!(turns <= 140, "it woke {turns} times in a minute");
}

/// Does one random thing, and returns whether the agent will not hear of it.
fn disturb(world: &mut World, end: End, random: &mut Rng) -> bool {
    let tap = random.usize(..TAPS.len());
    let is_heard = random.u8(..8) > 0;
    match random.u8(..12) {
        0 | 1 => world.reload(any_config(end, random)),
        2 | 3 => {
            let dead = &mut world.script.lock().unwrap().news.dead;
            if !dead.remove(&GATEWAYS[tap]) {
                dead.insert(GATEWAYS[tap]);
            }
        }
        4 | 5 => {
            let news = &mut world.script.lock().unwrap().news;
            let conflicts = CONFLICTS.iter().filter(|_| random.bool()).map(|text| text.parse().unwrap()).collect();
            news.conflicts.insert(GATEWAYS[tap], Ipv4Net::aggregate(&conflicts));
            let caller = Ipv4Addr::new(241, 100, 7, random.u8(..3)).into();
            news.announced.insert(caller, NextHop { link: TAPS[tap], gateway: Some(GATEWAYS[tap]) });
        }
        6 => world.set_link(TAPS[tap], random.u8(..3) > 0),
        7 => {
            let mut state = world.plane.state();
            state.table = None;
            state.changes.rules |= is_heard;
            return !is_heard;
        }
        8 => {
            let mut state = world.plane.state();
            state.network.own_routes.retain(|_| random.bool());
            let destination = Ipv4Net::new_assert([203, 0, 113, random.u8(..)].into(), 32).into();
            state.network.own_routes.push(Route { destination, metric: 7, kind: RouteKind::Unreachable, source: None });
            state.changes.network |= is_heard;
            return !is_heard;
        }
        9 => {
            let mut count = |most| if random.bool() { random.u32(..most) } else { 0 };
            let (rules, routes, reads, sweeps) = (count(12), count(12), count(4), count(3));
            let (rules_take_effect, rules_are_too_large) = (random.bool(), random.u8(..4) == 0);
            world.plane.state().failures =
                Failures { rules, routes, reads, sweeps, rules_take_effect, rules_are_too_large };
        }
        10 => open_connection(world, end),
        _ => world.restart(),
    }
    false
}

fn any_config(end: End, random: &mut Rng) -> Config {
    let mut taps = [0, 1, 2];
    random.shuffle(&mut taps);
    let taps = taps[..random.usize(1..=3)].iter();
    let devices = match end {
        End::Seed => format!("path: {:?}", taps.map(|&tap| format!("tap{tap}@{}", GATEWAYS[tap])).collect::<Vec<_>>()),
        End::Shoot => format!("side: shoot, tunnel: {:?}", taps.map(|tap| format!("tap{tap}")).collect::<Vec<_>>()),
    };
    config(&format!("topology: ha, {devices}, {}", random.choice(PLANS).unwrap()))
}

/// Tracks a connection to a node as the table that is in the kernel now would translate it.
fn open_connection(world: &World, end: End) {
    let mut state = world.plane.state();
    let node: IpAddr = Ipv4Addr::new(10, 250, 8, 0).into();
    let elements = state.table.iter().flat_map(|table| &table.sets).flat_map(|set| &set.elements);
    let mut translations =
        elements.filter_map(|element| Some((element.key.first, IpAddr::V4(element.mapped_prefix()?.addr()))));
    let Some((_, alias)) = translations.find(|&(real, _)| real == node) else { return };
    let (own, caller_alias) = (OWN_ADDRESS.into(), Ipv4Addr::new(241, 100, 0, 2).into());
    let tuple = |source, destination| Tuple {
        source: SocketAddr::new(source, 53),
        destination: SocketAddr::new(destination, 53),
    };
    let (original, reply) = match end {
        End::Seed => (tuple(own, node), tuple(alias, caller_alias)),
        End::Shoot => (tuple(caller_alias, alias), tuple(node, own)),
    };
    state.flows.push(Flow { protocol: 17, original, reply, mark: TUNNEL_MARK, replied: true, tcp_state: None });
}

fn assert_converged(world: &World) {
    let snapshot = world.snapshot();
    assert_eq!(snapshot.faults, [] as [String; 0]);
    let intent = &snapshot.config.intent;
    let (choice, refused) = expected_decisions(world, intent);

    let state = world.plane.state();
    let moved = read_back(state.table.as_ref(), intent).inputs.moved;
    let host = Host::new(intent, &state.network, &[]);
    let inputs = rules::RuleInputs { refused, moved, host: rules::HostInputs::of(&host), ..Default::default() };
    let table = rules::desired(intent, &inputs);
    assert_eq!(state.table.as_ref(), Some(&table));
    let choices = intent.peers.keys().map(|&peer| (peer, choice.clone())).collect();
    let routes = routes::desired(&host, &choices).routes;
    assert_eq!(state.network.own_routes.iter().copied().collect::<BTreeSet<_>>(), routes);
    assert!(
        state.flows.iter().all(|flow| translates_as(&table, flow)),
        "a wrong connection is left: {:?}",
        state.flows
    );
}

/// What follows from the latest news and the devices as they are.
fn expected_decisions(world: &World, intent: &Intent) -> (RouteChoice, Vec<Ipv4Net>) {
    let news = world.script.lock().unwrap().news.clone();
    let network = world.plane.state().network.clone();
    let works =
        |path: &Path| network.link_named(path.device.stem()).unwrap().up && !news.dead.contains(&path.gateway.unwrap());
    let paths = intent.peers().next().unwrap().1.paths();
    let active_path = paths.iter().position(works);
    let refused = active_path.and_then(|index| news.conflicts.get(&paths[index].gateway.unwrap())).cloned();
    let mut learned = news.announced;
    learned.retain(|_, hop| intent.is_tunnel(network.name_of(hop.link)));
    (RouteChoice { active_path, learned, ..RouteChoice::default() }, refused.unwrap_or_default())
}
