//! The shoot end gives two aliases each other's meaning, and the seed end does not know yet.

use std::path::Path;

use twinat_lab::*;

use crate::{SWAPPED_NODES, Update, with_two_node_ranges};

/// A host in each node range, and the host that its alias stands for after the swap.
const TARGETS: [(&str, &str); 2] = [("10.250.8.7", "10.251.0.7"), ("10.251.0.9", "10.250.8.9")];

#[test]
fn a_reload_delivers_nothing_to_a_wrong_host() {
    assert_a_swap_misdelivers_nothing(Update::Reload);
}

#[test]
fn a_restart_delivers_nothing_to_a_wrong_host() {
    assert_a_swap_misdelivers_nothing(Update::Restart);
}

#[test]
fn a_changed_alias_is_refused_until_the_seed_end_counts_as_silent() {
    for update in Update::BOTH {
        let (lab, seed, mut shoot) = agreeing_ends();
        let client = lab.seed().client();
        assert_eq!(client.ask("242.0.0.7").unwrap().local, ip("10.250.8.7"));
        seed.signal(Signal::SIGSTOP);

        update.set(lab.shoot(), &mut shoot, "shoot-nodes", SWAPPED_NODES);
        client.assert_unreachable("242.0.0.7");
        lab.seed().proxy().assert_reaches_shoot("10.100.9.9");
        client.wait_for_host("242.0.0.7", "shoot");
        assert_eq!(client.ask("242.0.0.7").unwrap().local, ip("10.251.0.7"));
    }
}

#[test]
fn a_changed_alias_works_with_a_seed_end_that_never_probes() {
    let lab = Lab::builder().networks(with_two_node_ranges(Networks::overlapping())).build();
    lab.seed().install_vpn2(Iptables::Legacy);
    let (mut shoot, client) = (lab.shoot().agent().config_file().start(), lab.seed().client());
    assert_eq!(client.ask("242.0.0.7").unwrap().local, ip("10.250.8.7"));
    Update::Reload.set(lab.shoot(), &mut shoot, "shoot-nodes", SWAPPED_NODES);
    client.wait_for_host("242.0.0.7", "shoot");
    assert_eq!(client.ask("242.0.0.7").unwrap().local, ip("10.251.0.7"));
}

fn assert_a_swap_misdelivers_nothing(update: Update) {
    let (lab, mut seed, mut shoot) = agreeing_ends();
    let (proxy, hasty) = (lab.seed().proxy(), lab.seed().proxy().impatient());
    let open = Pulse::start(proxy.connect("10.100.9.9").unwrap());
    let unchanged = [Load::tcp(proxy.clone(), "10.100.9.9"), Load::udp(proxy.clone(), "10.96.0.10")];
    let changed = TARGETS.map(|(target, _)| {
        let fixed_port = hasty.clone().source(lab.seed().address(), 20_000);
        [Load::tcp(hasty.clone(), target), Load::udp(hasty.clone(), target), Load::udp(fixed_port, target)]
    });
    let wait_for_answers = || {
        for load in changed.iter().flatten() {
            let answers = || load.tally().answers.get("shoot").copied();
            let before = answers();
            wait_until("each load to be answered", || answers() > before);
        }
    };
    let assert_no_wrong_host = |when: &str| {
        let visits = lab.shoot_hosts().visits();
        let wrong = visits.iter().filter(|visit| TARGETS.iter().any(|(_, wrong)| visit.local == ip(wrong)));
        assert_eq!(wrong.count(), 0, "visits to a wrong shoot host {when}");
    };
    wait_for_answers();

    update.set(lab.shoot(), &mut shoot, "shoot-nodes", SWAPPED_NODES);
    seed.wait_for_peer("mismatch");
    shoot.wait_for_peer("mismatch");
    changed.iter().flatten().for_each(Load::wait_for_progress);
    assert_no_wrong_host("before the seed end followed");

    Update::Reload.set(lab.seed(), &mut seed, "shoot-nodes", SWAPPED_NODES);
    seed.wait_for_peer("agree");
    wait_for_answers();
    TARGETS.iter().for_each(|(target, _)| proxy.assert_reaches_shoot(target));
    assert_no_wrong_host("after the seed end followed");

    open.assert_alive();
    unchanged.into_iter().for_each(|load| load.finish().assert_all_reached("shoot"));
    assert_eq!(lab.decoy().visits(), []);
}

/// A lab with its seed and shoot agents. The seed's is the binary `$LAB_RELEASED`, if that is set.
fn agreeing_ends() -> (Lab, Agent, Agent) {
    let lab = Lab::builder().networks(with_two_node_ranges(Networks::overlapping())).build();
    let shoot = lab.shoot().agent().config_file().start();
    let binary = std::env::var_os("LAB_RELEASED").map_or_else(twinat_binary, Into::into);
    let seed = lab.seed().agent().binary(Path::new(&binary)).config_file().start();
    seed.wait_for_peer("agree");
    shoot.wait_for_peer("agree");
    (lab, seed, shoot)
}
