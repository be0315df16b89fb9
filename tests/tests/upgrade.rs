//! The released binary beside the present one. `make test-upgrade` builds it, and names it in `LAB_RELEASED`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use twinat_lab::*;

const TARGET: &str = "10.100.23.42";

#[derive(Clone, Copy, Debug)]
enum Version {
    Released,
    Present,
}

use Version::{Present, Released};

impl Version {
    fn binary(self) -> PathBuf {
        match self {
            Released => {
                std::env::var_os("LAB_RELEASED").expect("LAB_RELEASED is unset: run `make test-upgrade`").into()
            }
            Present => twinat_binary(),
        }
    }

    fn start(self, agent: AgentBuilder) -> Agent {
        let agent = agent.binary(&self.binary()).start();
        let running = fs::read_link(format!("/proc/{}/exe", agent.pid())).unwrap();
        assert_eq!(running, self.binary().canonicalize().unwrap());
        agent
    }
}

/// A lab with an agent at every end.
struct Deployment<'a> {
    lab: &'a Lab,
    lock_mode: &'a str,
    agents: Vec<(&'a End, Agent)>,
}

impl<'a> Deployment<'a> {
    fn start(lab: &'a Lab, version: Version, lock_mode: &'a str) -> Self {
        let ends = lab.shoots().iter().chain(lab.seeds());
        let agents = ends.map(|end| (end, version.start(end.agent().set("lock-table", lock_mode)))).collect();
        let deployment = Self { lab, lock_mode, agents };
        deployment.wait_for_agreement();
        lab.seeds().iter().for_each(|seed| seed.proxy().wait_for_host("10.96.0.1", "shoot"));
        deployment
    }

    /// Replaces the agents of one side in turn. `meanwhile` runs at each end while it has no agent.
    fn roll_out(&mut self, side: Side, version: Version, meanwhile: impl Fn(&End)) {
        for (end, agent) in self.agents.iter_mut().filter(|(end, _)| end.side() == side) {
            assert!(agent.stop(Signal::SIGTERM).success());
            meanwhile(end);
            *agent = version.start(end.agent().set("lock-table", self.lock_mode));
        }
        self.wait_for_agreement();
    }

    fn wait_for_agreement(&self) {
        self.agents.iter().for_each(|(_, agent)| agent.wait_for_peer("agree"));
    }

    /// A connection from each seed end to each of `targets`.
    fn connect(&self, targets: &[&str]) -> Vec<Connection> {
        let dial = |seed: &'a End| targets.iter().map(|target| seed.proxy().connect(target).unwrap());
        let connections: Vec<_> = self.lab.seeds().iter().flat_map(dial).collect();
        assert!(connections.iter().all(|connection| connection.greeting.host == "shoot"));
        connections
    }
}

#[test]
fn mixed_pairs_agree_on_equal_plans_and_find_a_conflict_in_others() {
    // With more than 100 mappings, the shoot end sends them in several pages.
    let nodes: Vec<_> = net("10.250.0.0/16").subnets(24).unwrap().take(150).map(|range| range.to_string()).collect();
    let mut swapped = nodes.clone();
    swapped.swap(8, 149);

    for builder in [Lab::builder(), Lab::builder().ha()] {
        for (at_seed, at_shoot) in [(Released, Present), (Present, Released)] {
            let lab = builder.clone().build();
            let start = |version: Version, end: &End, nodes: &[String]| {
                version.start(end.agent().set("shoot-nodes", nodes.join(",")).config_file())
            };
            let mut shoots: Vec<_> = lab.shoots().iter().map(|end| start(at_shoot, end, &nodes)).collect();
            let (seed, proxy) = (start(at_seed, lab.seed(), &nodes), lab.seed().proxy());
            shoots.iter().chain([&seed]).for_each(|agent| agent.wait_for_peer("agree"));
            assert_eq!(seed.plan_id().unwrap(), shoots[0].plan_id().unwrap());
            proxy.wait_for_host(TARGET, "shoot");
            proxy.assert_reaches_shoot("10.250.8.1");

            for shoot in &mut shoots {
                shoot.reconfigure(|settings| settings.set("shoot-nodes", swapped.join(",")));
            }
            shoots.iter().chain([&seed]).for_each(|agent| agent.wait_for_peer("mismatch"));
            wait_until("the seed end to refuse the conflict", || {
                proxy.clone().impatient().ask("10.250.8.1").is_err()
                    && seed.metrics().count("dropped_packets_total", &[("reason", "mismatch")]) > 0
            });
            proxy.assert_reaches_shoot("10.250.9.1");
        }
    }
}

#[test]
fn upgrade_and_rollback_lose_no_connection() {
    let builder = Lab::builder().networks(Networks::overlapping().dual_stack());
    upgrade_and_roll_back(&builder, &[TARGET, "2001:db8:1::7"]);
}

#[test]
fn upgrade_and_rollback_lose_no_connection_in_ha() {
    upgrade_and_roll_back(&Lab::builder().ha(), &[TARGET]);
}

#[test]
fn upgrade_and_rollback_lose_no_connection_in_ha_without_translation() {
    upgrade_and_roll_back(&Lab::builder().ha().networks(Networks::disjoint()), &["10.200.23.42"]);
}

/// The negative control: the same steps break a connection if the new agent has nothing to adopt.
#[test]
fn a_rollout_that_removes_the_rules_in_between_breaks_connections() {
    for builder in [Lab::builder(), Lab::builder().ha()] {
        let lab = builder.build();
        let mut deployment = Deployment::start(&lab, Released, "auto");
        for (side, version) in
            [(Side::Seed, Present), (Side::Shoot, Present), (Side::Seed, Released), (Side::Shoot, Released)]
        {
            lab.seed().proxy().wait_for_host(TARGET, "shoot");
            let connection = lab.seed().proxy().connect(TARGET).unwrap();
            connection.assert_alive();
            deployment.roll_out(side, version, |end| {
                end.twinat(["cleanup"]).success();
                end.run("conntrack --flush");
            });
            lab.seed().proxy().wait_for_host(TARGET, "shoot");
            connection.stream.set_read_timeout(Some(2 * brief())).unwrap();
            assert!(connection.echo(64).is_err(), "the connection outlived a move of {side:?} to {version:?}");
        }
    }
}

/// The ids of the conntrack entries of the open connections to `target`.
fn entries_at_the_shoot_ends(lab: &Lab, target: &str) -> BTreeSet<String> {
    let line = format!("conntrack -L -o id -p tcp --state ESTABLISHED --reply-src {target} --dport {ECHO_PORT}");
    let listing: String = lab.shoots().iter().map(|end| end.run(&line)).collect();
    listing.split_whitespace().filter(|word| word.starts_with("id=")).map(String::from).collect()
}

/// Takes each side first through an upgrade and a rollback, under open connections and a stream of new ones.
fn upgrade_and_roll_back(builder: &LabBuilder, targets: &[&str]) {
    for lock_mode in ["auto", "off"] {
        let lab = builder.clone().build();
        let mut deployment = Deployment::start(&lab, Released, lock_mode);
        let loads = [Load::tcp(lab.seed().proxy(), "10.250.9.1"), Load::udp(lab.seed().proxy(), "10.96.0.1")];
        let (mut busy, mut idle) = (Vec::new(), Vec::new());
        let mut shoot_is_rolled_back = false;

        for [first, second] in [[Side::Seed, Side::Shoot], [Side::Shoot, Side::Seed]] {
            for (side, version) in [(first, Present), (second, Present), (first, Released), (second, Released)] {
                busy.extend(deployment.connect(targets).into_iter().map(Pulse::start));
                idle.extend(deployment.connect(targets));
                let entries = entries_at_the_shoot_ends(&lab, targets[0]);
                deployment.roll_out(side, version, |_| loads.iter().for_each(Load::wait_for_progress));
                if side == Side::Shoot {
                    shoot_is_rolled_back = matches!(version, Released);
                }

                assert!(!entries.is_empty() && entries.is_subset(&entries_at_the_shoot_ends(&lab, targets[0])));
                busy.iter().for_each(Pulse::assert_alive);
                idle.iter().for_each(Connection::assert_alive);
                // The release knows no canaries, and deletes the entries that the last ones have left.
                let has_no_cause = |end: &End| end.side() == Side::Seed || !shoot_is_rolled_back;
                for (end, agent) in deployment.agents.iter().filter(|(end, _)| has_no_cause(end)) {
                    let deleted = agent.metrics().count("conntrack_deleted_total", &[]);
                    assert_eq!(deleted, 0, "{} deleted connections after {side:?} moved to {version:?}", end.name());
                }
            }
        }
        loads.into_iter().for_each(|load| load.finish().assert_all_reached("shoot"));
        assert_eq!(lab.decoy().visits(), []);
    }
}
