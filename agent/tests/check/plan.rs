//! `twinat plan --from`.

use crate::support::*;

fn plan(docs: &[Doc], args: &str) -> Outcome {
    Folder::new().file("in.yaml", yaml(docs)).run(&format!("plan --from in.yaml -o json {args}"))
}

/// Each as `real=alias`.
fn mappings(outcome: &Outcome) -> Vec<String> {
    let pair = |mapping: &serde_json::Value| ["real", "alias"].map(|key| mapping[key].as_str().unwrap()).join("=");
    let mut pairs: Vec<_> = outcome.json()["mappings"].as_array().unwrap().iter().map(pair).collect();
    pairs.sort();
    pairs
}

#[test]
fn ranges_come_from_spec_status_and_defaults_in_gardeners_order() {
    let seed = seed().net("shootDefaults: {pods: 10.8.0.0/16, services: 10.9.0.0/16}");
    let shoot = shoot().net("pods: null").set("status.networking", "nodes: [10.7.0.0/16, 10.250.0.0/16, 10.6.0.0/16]");
    let expected = [
        "10.1.0.0/16=241.1.0.0/16",
        "10.250.0.0/16=242.0.0.0/16",
        "10.6.0.0/16=242.2.0.0/16",
        "10.7.0.0/16=242.1.0.0/16",
        "10.8.0.0/16=244.0.0.0/16",
        "100.64.0.0/16=243.0.0.0/16",
    ];
    assert_eq!(mappings(&plan(&[seed, shoot], "")), expected);
}

#[test]
fn an_ha_shoot_is_decided_as_vpn2_does() {
    for (pods, translate) in [("10.1.0.0/16", true), ("10.2.0.0/16", false), ("10.9.0.0/16", false)] {
        let shoot = shoot().set("spec", HA).net(&format!("pods: {pods}"));
        assert_eq!(plan(&[seed(), shoot], "").json()["translate"], translate, "{pods}");
    }
}

#[test]
fn a_shoot_that_migrates_to_dual_stack_keeps_its_first_family_alone() {
    let config = |status| {
        let constraint = format!("constraints: [{{type: DualStackNodesMigrationReady, status: '{status}'}}]");
        let shoot = shoot().dual_stack().set("status", &constraint).set("status.networking", "pods: ['fd00::/56']");
        Folder::new().file("in.yaml", yaml(&[seed(), shoot])).run("plan --from in.yaml -o config")
    };
    config("True").says("fd00::/56");
    assert!(!config("False").says("100.96.0.0/16").stdout.contains("fd00::"));
}

#[test]
fn the_printed_config_gives_the_same_plan() {
    let folder = Folder::new().file("in.yaml", LANDSCAPE);
    let config = folder.run("plan --from in.yaml --shoot search -o config").stdout;
    let folder = folder.file("config.yaml", config);
    let direct = folder.run("plan --from in.yaml --shoot search -o json");
    assert_eq!(mappings(&direct).len(), 4);
    assert_eq!(folder.run("plan --config config.yaml -o json").json()["id"], direct.json()["id"]);
}

#[test]
fn a_shoot_is_chosen_by_name_or_by_namespace_and_name() {
    let docs = [seed(), shoot(), neighbour(), shoot().set("metadata", "namespace: prod").net("pods: 100.98.0.0/16")];
    plan(&docs, "--shoot b").says("100.97.0.0/16");
    plan(&docs, "--shoot prod/a").says("100.98.0.0/16");
    plan(&docs, "").refuses("several shoots match: dev/a, dev/b, prod/a; choose one with --shoot");
    plan(&docs, "--shoot a").refuses("several shoots match: dev/a, prod/a;");
    plan(&docs, "--shoot c").refuses("no shoot is named `c`");
}

#[test]
fn manifests_that_give_no_single_plan_are_refused() {
    let refuses = |docs: &[Doc], cause| _ = plan(docs, "").refuses(cause);
    refuses(&[seed()], "no Shoot found");
    refuses(&[shoot()], "has no seed in the manifests");
    refuses(&[seed(), shoot().set("spec", "seedName: us")], "runs on seed us, which is not in the manifests");
    refuses(&[seed(), seed().named("us"), shoot()], "names none of the seeds eu, us");
    refuses(&[seed(), seed().net("pods: 10.9.0.0/16"), shoot()], "define differently");
    refuses(&[seed(), shoot(), shoot()], "defined more than once");
    refuses(&[seed(), workerless()], "is workerless, so it has no VPN");
    refuses(&[seed(), shoot().set("spec.provider", "workers: [{controlPlane: {}}]")], "is self-hosted");
    refuses(&[seed().net("pods: null"), shoot()], "seed eu has no pod range");
    refuses(&[seed(), shoot().net("nodes: 10.250.0/16")], "`10.250.0/16` is not a CIDR");
    refuses(&[seed(), shoot().net("nodes: 'fd00::/64'")], "ipFamilies do not list");
    Folder::new().run("plan --from gone.yaml").refuses("gone.yaml: cannot read");
}
