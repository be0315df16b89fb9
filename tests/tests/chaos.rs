//! A short chaos run with a fixed seed. The assertions are in the run itself.

use twinat_lab::chaos::{Fault, Scenario};

#[test]
fn chaos_without_ha_locked() {
    run(false, true);
}

#[test]
fn chaos_without_ha_unlocked() {
    run(false, false);
}

#[test]
fn chaos_with_ha_locked() {
    run(true, true);
}

#[test]
fn chaos_with_ha_unlocked() {
    run(true, false);
}

fn run(ha: bool, lock: bool) {
    let report = Scenario { ha, lock, faults: 20, seed: 1 }.run();
    assert_eq!(report.faults.len(), Fault::ALL.len(), "some kind of fault was left out:\n{report}");
    assert!(report.flows_delivered > 20, "{report}");
}
