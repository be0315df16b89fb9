//! Short chaos runs with fixed seeds. Most assertions are in the run itself.

use twinat_lab::chaos::{Fault, Protection, Scenario, Strays, sites};

#[test]
fn chaos_with_the_lock() {
    run_each_fault_once(Protection::Lock, false, 1);
}

#[test]
fn chaos_with_the_lock_in_ha() {
    run_each_fault_once(Protection::Lock, true, 2);
}

#[test]
fn chaos_with_the_guard() {
    run_each_fault_once(Protection::Guard, false, 3);
}

#[test]
fn chaos_with_the_guard_in_ha() {
    run_each_fault_once(Protection::Guard, true, 4);
}

/// The negative control: the run does see each kind of stray.
#[test]
fn chaos_without_protection_lets_every_kind_of_stray_through() {
    let scenario = Scenario { protection: Protection::Off, ha: false };
    let report = scenario.run(&[Fault::FlushRules, Fault::RedirectMap], 12, 1);
    let Strays { to_decoy, to_wrong_shoot_host, into_seed, aliases } = report.strays;
    assert!(to_decoy > 0 && to_wrong_shoot_host > 0 && into_seed > 0 && aliases > 0, "{report}");
}

#[test]
fn chaos_between_sites_with_the_lock() {
    run_each_fault_once_between_sites(Protection::Lock, 1);
}

#[test]
fn chaos_between_sites_with_the_guard() {
    run_each_fault_once_between_sites(Protection::Guard, 2);
}

/// The negative control between sites.
#[test]
fn chaos_between_unprotected_sites_lets_every_kind_of_stray_through() {
    let kinds =
        [&[sites::Fault::FlushRules; 6][..], &[sites::Fault::RedirectMap; 5], &[sites::Fault::RemoveSite]].concat();
    let report = sites::Scenario { protection: Protection::Off }.run(&kinds, kinds.len(), 1);
    let sites::Strays { to_wrong_host, forbidden, aliases } = report.strays;
    assert!(to_wrong_host > 0 && forbidden > 0 && aliases > 0, "{report}");
}

fn run_each_fault_once_between_sites(protection: Protection, seed: u64) {
    let report = sites::Scenario { protection }.run(&sites::Fault::ALL, sites::Fault::ALL.len(), seed);
    assert_eq!(report.faults.len(), sites::Fault::ALL.len(), "some kind of fault was left out:\n{report}");
    assert!(report.flows_delivered > 20, "{report}");
}

fn run_each_fault_once(protection: Protection, ha: bool, seed: u64) {
    let report = Scenario { protection, ha }.run(&Fault::ALL, Fault::ALL.len(), seed);
    assert_eq!(report.faults.len(), Fault::ALL.len(), "some kind of fault was left out:\n{report}");
    assert!(report.flows_delivered > 20, "{report}");
}
