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
fn a_class_that_the_manifests_leave_open_draws_a_warning() {
    assert_eq!(plan(&[seed(), shoot()], "").stderr, "");
    assert!(plan(&[seed(), shoot().net("pods: null")], "").stderr.contains("no range for its pods"));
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

#[test]
fn the_plan_is_that_of_the_pods_own_variables_for_every_mix_of_families() {
    const MIGRATION: &str = "type: DualStackNodesMigrationReady";
    let status = "pods: ['2001:db8:1::/56'], services: ['2001:db8:2::/108'], nodes: ['2001:db8:3::/64', 10.250.0.0/16]";
    let ipv4 = ["100.96.0.0/16", "100.64.0.0/16", "10.250.0.0/16"].map(String::from);
    let ipv6 = ["2001:db8:1::/56", "2001:db8:2::/108", "2001:db8:3::/64"].map(String::from);
    let both = std::array::from_fn(|index| format!("{},{}", ipv4[index], ipv6[index]));
    let ipv6_with_ipv4_nodes = [ipv6[0].clone(), ipv6[1].clone(), format!("{},{}", ipv6[2], ipv4[2])];
    for (networking, constraint, [pods, services, nodes]) in [
        ("ipFamilies: [IPv6], pods: null, services: null, nodes: null", "", &ipv6_with_ipv4_nodes),
        ("ipFamilies: [IPv4, IPv6]", "", &both),
        ("ipFamilies: [IPv4, IPv6]", "'False'", &ipv4),
        ("ipFamilies: [IPv4, IPv6]", "'True'", &both),
        ("ipFamilies: [IPv4]", "", &both),
        ("ipFamilies: [IPv4]", "'False'", &both),
        ("ipFamilies: [IPv4]", "'True'", &ipv4),
    ] {
        let constraints =
            if constraint.is_empty() { String::new() } else { format!("{{{MIGRATION}, status: {constraint}}}") };
        let shoot = shoot()
            .net(networking)
            .set("status.networking", status)
            .set("status", &format!("constraints: [{constraints}]"));
        let variables = [
            ("SEED_POD_NETWORK", "10.1.0.0/16"),
            ("SHOOT_POD_NETWORKS", pods),
            ("SHOOT_SERVICE_NETWORKS", services),
            ("SHOOT_NODE_NETWORKS", nodes),
        ];
        let of_the_pod = Folder::new().command("plan -o json").envs(variables).output().unwrap().stdout;
        let of_the_pod: serde_json::Value = serde_json::from_slice(&of_the_pod).unwrap();
        assert_eq!(plan(&[seed(), shoot], "").json()["id"], of_the_pod["id"], "{networking} {constraint}");
    }
}
