//! A passing and a failing case for every rule, and the finer points of the rules on one cluster.

use twinat_gardener::Rule;

use crate::networks::{self, aws};
use crate::providers::{azure, gcp, gcp_dual_stack, openstack};
use crate::support::*;

/// The field at fault, input that passes, and input that differs just enough to fail. A new rule does not compile
/// without its case.
fn case(rule: Rule) -> (&'static str, Check, Check) {
    let changed = |field, doc: Doc, good: &str, bad: &str| (field, doc.clone().net(good).into(), doc.net(bad).into());
    let networking = |field, good, bad| changed(field, shoot(), good, bad);
    let infra = |field, doc: Doc, bad| (field, doc.clone().into(), doc.infra(bad).into());
    let beside =
        |field, other: Doc, doc: Doc, bad| (field, check([other.clone(), doc.clone()]), check([other, doc.net(bad)]));
    let vpc = |doc: Doc| doc.on("gcp", "vpc: {name: shared}, subnetWorkers: {name: workers}");
    let sharing = |field, bad| beside(field, vpc(shoot()), vpc(neighbour()), bad);
    let subnet = |field, doc: Doc, good: &str, bad: &str| {
        let with = |value| check([doc.clone()]).args(&format!("--subnet {value}"));
        (field, with(good), with(bad))
    };
    let mask = |size| shoot().controller_manager(&format!("nodeCIDRMaskSize: {size}")).into();
    let status = |pods| shoot().set("status.networking", pods).into();
    let on_seed = |name| check([seed(), shoot().set("spec", &format!("seedName: {name}"))]);
    match rule {
        Rule::Unreadable => ("kind", shoot().into(), check([shoot(), object("SHOOT", "b")])),
        Rule::FieldType => networking("pods", "", "pods: [100.96.0.0/16]"),
        Rule::FieldMisspelt => networking("pod", "somethingNew: 1", "pod: 100.96.0.0/16"),
        Rule::DuplicateObject => ("name", check([shoot(), neighbour()]), check([shoot(), shoot()])),
        Rule::KustomizePartial => {
            ("", check([shoot()]).kustomized("namePrefix: x-"), check([shoot()]).kustomized("vars: []"))
        }
        Rule::CidrInvalid => networking("pods", "", "pods: 100.96.0.0/33"),
        Rule::CidrHostBits => networking("pods", "", "pods: 100.96.0.1/16"),
        Rule::IpFamilies => networking("ipFamilies[1]", "ipFamilies: [IPv4, IPv6]", "ipFamilies: [IPv4, IPv4]"),
        Rule::CidrFamily => networking("nodes", "ipFamilies: [IPv4, IPv6], nodes: 'fd00::/64'", "nodes: 'fd00::/64'"),
        Rule::RangeMissing => beside("pods", seed(), shoot(), "pods: null"),
        Rule::RangeCount => ("pods[0]", status("pods: [100.96.0.0/16]"), status("pods: [100.97.0.0/16]")),
        Rule::RangeOverlap => networking("services", "services: 100.97.0.0/24", "services: 100.96.255.0/24"),
        Rule::RangeReserved => networking("pods", "pods: 223.255.0.0/16", "pods: 244.255.0.0/16"),
        Rule::PoolFit => networking("pods", "pods: 12.0.0.0/8", "pods: 12.0.0.0/7"),
        Rule::ServicesSize => networking("services", "services: 100.64.0.0/28", "services: 100.64.0.0/29"),
        Rule::NodeMask => ("nodeCIDRMaskSize", mask(25), mask(26)),
        Rule::PodsSize => networking("pods", "pods: 100.96.0.0/23", "pods: 100.96.0.0/25"),
        Rule::PodsCapacity => networking("pods", "pods: 100.96.0.0/23", "pods: 100.96.0.0/24"),
        Rule::WorkersOutsideNodes => {
            infra("workers", shoot().on("gcp", "workers: 10.250.0.0/16"), "workers: 10.250.0.0/15")
        }
        Rule::WorkerlessField => changed("pods", workerless(), "", "pods: 100.96.0.0/16"),
        Rule::OverlayUnsupported => {
            ("enabled", gcp_dual_stack().overlay(false).into(), gcp_dual_stack().overlay(true).into())
        }
        Rule::FamilyUnsupported => changed("ipFamilies", azure(), "", "ipFamilies: [IPv4, IPv6]"),
        Rule::NetworkMissing => infra("workers", networks::gcp(), "workers: null"),
        Rule::NetworkConflict => infra("vpc.cidr", aws(), "vpc: {id: vpc-1}"),
        Rule::NetworkValue => infra("id", networks::openstack(), "id: main"),
        Rule::NetworkOverlap => changed("pods", aws(), "pods: 10.252.0.0/16", "pods: 10.251.0.0/16"),
        Rule::NetworkContains => changed("nodes", aws(), "nodes: 10.250.0.0/15", "nodes: 10.248.0.0/14"),
        Rule::SeedMissing => ("seedName", on_seed("eu"), on_seed("us")),
        Rule::SeedUnassigned => ("name", check([seed(), shoot()]), check([seed(), seed().named("us"), shoot()])),
        Rule::SeedNoneFits => {
            let two_seeds = |doc| check([seed(), seed().named("us"), doc]).args("--ignore seed-unassigned");
            ("name", two_seeds(shoot()), two_seeds(shoot().net("services: null")))
        }
        Rule::SeedOverlapIpv6 => {
            beside("nodes", seed().dual_stack().net("nodes: 'fd00::/64'"), shoot().dual_stack(), "nodes: 'fd00::/56'")
        }
        Rule::SeedOverlapIpv4 => beside("pods", seed(), shoot().set("spec", HA), "pods: 10.1.0.0/16"),
        Rule::SeedOverlapUntranslated => beside("pods", seed(), shoot().set("spec", HA), "pods: 10.2.0.0/16"),
        Rule::ManagedSeedMismatch => {
            beside("pods", managed_seed("pods: 100.96.0.0/16"), shoot(), "pods: 100.97.0.0/16")
        }
        Rule::ByoRequires => infra("subnetId", openstack(), "router: null"),
        Rule::ByoExcludes => infra("workers", azure(), "workers: 10.250.0.0/16"),
        Rule::ByoName => infra("subnetId", openstack(), "subnetId: my-subnet"),
        Rule::ByoDualStack => infra("subnetServices", gcp(), "subnetServices: {name: services}"),
        Rule::SharedPods => sharing("pods", "pods: 100.96.128.0/17"),
        Rule::SharedServices => sharing("services", "services: 100.64.0.0/16"),
        Rule::SharedNodes => sharing("nodes", "nodes: 10.250.0.0/15"),
        Rule::SharedPodsNodes => sharing("pods", "pods: 10.250.0.0/17"),
        Rule::Immutable => {
            let after = |change| check([shoot().net(change)]).after(shoot());
            ("pods", after("nodes: 10.250.0.0/15"), after("pods: 100.96.0.0/15"))
        }
        Rule::SubnetNodes => subnet("nodes", azure(), "workers=10.250.0.0/17", "workers=10.250.0.0/15"),
        Rule::SubnetOverlap => subnet("pods", gcp_dual_stack(), "services=100.97.0.0/24", "services=100.96.0.0/24"),
        Rule::SubnetPodRange => subnet("pods", gcp_dual_stack(), "pods=100.96.0.0/16", "pods=100.96.0.0/17"),
    }
}

#[test]
fn every_rule_has_a_passing_and_a_failing_case() {
    for &rule in Rule::ALL {
        let (field, passing, failing) = case(rule);
        passing.finds(&[]);
        failing.finds(&[&format!("{} {} {field}", rule.severity().name(), rule.name())]);
        if rule != Rule::Unreadable {
            failing.args(&format!("--ignore {}", rule.name())).finds(&[]).says("\"ignored\": 1");
        }
    }
}

#[test]
fn the_manual_lists_the_same_rules_as_the_binary() {
    let manual = include_str!("../../../docs/check.md");
    let rules = manual.split("\n## ").find(|section| section.starts_with("Rules")).unwrap();
    let rows = rules.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').collect::<Vec<_>>());
    let documented: Vec<_> =
        rows.map(|cells| format!("{} {}", cells[1].trim_matches([' ', '`']), cells[2].trim())).collect();
    let listed = Folder::new().run("check --list-rules -o json").json();
    let text = |rule: &serde_json::Value, key| rule[key].as_str().unwrap().to_owned();
    let listed =
        listed["rules"].as_array().unwrap().iter().map(|rule| text(rule, "rule") + " " + &text(rule, "severity"));
    assert_eq!(documented, listed.collect::<Vec<_>>());
    assert_eq!(documented.len(), Rule::ALL.len());
}

#[test]
fn a_range_is_read_as_strictly_as_gardener_reads_it() {
    for text in [
        "10.9.0.0",
        "010.9.0.0/16",
        "10.9/16",
        "10.9.0.0/255.255.0.0",
        "10.9.0.0/16 ",
        "10.9.0.0/16,10.8.0.0/16",
        "10.9.0.0/16=244.0.0.0/16",
        "",
    ] {
        check([shoot().net(&format!("pods: '{text}'"))]).finds(&["error cidr-invalid pods"]);
    }
    check([shoot().dual_stack().net("nodes: '2001:0DB8::/32'")]).finds(&[]);
}

#[test]
fn a_seed_has_its_own_rules() {
    let finds = |change, expected: &[&str]| _ = check([seed().net(change)]).finds(expected);
    finds("pods: 10.1.0.9/16", &["warning cidr-host-bits pods"]);
    finds("pods: null, services: null, nodes: null", &["error range-missing pods", "error range-missing services"]);
    finds("pods: 12.0.0.0/7", &["error pool-fit pods"]);
    finds("pods: 10.3.0.0/17", &["error range-overlap pods"]);
    finds("nodes: 241.0.0.0/16", &["error range-reserved nodes"]);
    finds("nodes: 245.0.0.0/16", &["warning range-reserved nodes"]);
    finds("shootDefaults: {pods: 10.1.0.0/16, services: 10.2.0.0/16}", &[]);
    finds("shootDefaults: {pods: 10.9.0.0/16, services: 10.9.0.0/24}", &["error range-overlap shootDefaults.services"]);
    finds("shootDefaults: {pods: 'fd00::/56'}", &["error cidr-family shootDefaults.pods"]);
    finds(
        "ipFamilies: [IPv4, IPv6], nodes: 'fd00::/64', shootDefaults: {pods: 'fd00::/56'}",
        &["error seed-overlap-ipv6 shootDefaults.pods"],
    );
}

#[test]
fn a_shoot_takes_unset_ranges_from_its_seed() {
    let seed = || seed().net("shootDefaults: {pods: 10.250.0.0/16, services: 10.9.0.0/16}");
    check([seed(), shoot()]).finds(&[]);
    check([seed(), workerless().net("services: null")]).finds(&[]);
    (check([seed(), shoot().net("pods: null")]).finds(&["error range-overlap spec.networking.pods"]))
        .says("the default of seed eu");
}

#[test]
fn an_unscheduled_shoot_is_tried_on_every_seed() {
    let seed = |name, services| seed().named(name).net(&format!("shootDefaults: {{services: {services}}}"));
    let on = |first, second| check([seed("eu", first), seed("us", second), aws().net("services: null")]);
    let (free, in_the_pods, in_the_vpc) = ("100.64.0.0/16", "100.96.0.0/24", "10.251.0.0/24");
    on(in_the_pods, free).finds(&["note seed-unassigned name"]).says("at least us");
    on(in_the_pods, in_the_vpc).finds(&["warning seed-none-fits name"]).says("would overlap the shoot's pods");
    on(in_the_vpc, in_the_pods).finds(&["warning seed-none-fits name"]).says("vpc.cidr");
}

#[test]
fn a_node_mask_stays_as_it_was_stored() {
    let mask = |size| shoot().controller_manager(&format!("nodeCIDRMaskSize: {size}"));
    let max_pods = |count| shoot().set("spec.kubernetes.kubelet", &format!("maxPods: {count}"));
    let finds = |old: Doc, new: Doc, expected: &[&str]| _ = check([new]).after(old).finds(expected);
    finds(shoot(), mask(24), &[]);
    finds(shoot(), mask(23), &["error immutable nodeCIDRMaskSize"]);
    finds(mask(23), shoot(), &["error immutable nodeCIDRMaskSize"]);
    finds(mask(23).exported(), shoot(), &[]);
    finds(shoot(), max_pods(250), &[]);
    finds(shoot(), max_pods(300), &["error node-mask maxPods"]);
    check([max_pods(300)]).finds(&[]);
    let ipv6 = || shoot().dual_stack().controller_manager("nodeCIDRMaskSizeIPv6: 80");
    finds(shoot(), ipv6(), &[]);
    finds(shoot().dual_stack(), ipv6(), &["error immutable nodeCIDRMaskSizeIPv6"]);
}

#[test]
fn only_a_workerless_shoot_can_do_without_networking() {
    check([workerless().set("spec", "networking: null")]).finds(&[]);
    check([shoot().set("spec", "networking: null")]).finds(&["warning range-missing spec.networking"]);
}

#[test]
fn ranges_in_the_status_count() {
    let status = |change| shoot().dual_stack().set("status.networking", change);
    check([status("nodes: [10.250.0.0/16, 12.0.0.0/9]")]).finds(&[]);
    check([status("nodes: [12.0.0.0/9, 13.0.0.0/9]")]).finds(&["error pool-fit nodes[0]"]);
    check([status("nodes: [100.96.0.0/24]")]).finds(&["warning range-overlap pods"]);
    check([status("nodes: ['2001:db8::/56'], pods: ['2001:db8::/56']")]).finds(&[]);
    check([seed(), status("nodes: [10.1.0.0/24]")]).finds(&["note seed-overlap-ipv4 status.networking.nodes[0]"]);
}

#[test]
fn node_masks_follow_max_pods_and_the_family() {
    let pool = "workers: [{name: main, kubernetes: {kubelet: {maxPods: 250}}}]";
    check([shoot().net("pods: 100.96.0.0/23").set("spec.provider", pool)]).finds(&[]);
    check([shoot().net("pods: 100.96.0.0/24").set("spec.provider", pool)]).finds(&["error pods-size pods"]).says("/23");
    check([shoot().controller_manager("nodeCIDRMaskSize: 15")]).finds(&["error node-mask nodeCIDRMaskSize"]);
    check([shoot().controller_manager("nodeCIDRMaskSizeIPv6: 80")]).finds(&["error node-mask nodeCIDRMaskSizeIPv6"]);
    let ipv6 = || shoot().net("ipFamilies: [IPv6], pods: 'fd00::/96', services: null, nodes: null");
    check([ipv6()]).finds(&["warning pods-size pods"]);
    check([ipv6().controller_manager("nodeCIDRMaskSize: 112")]).finds(&[]);
    check([ipv6().controller_manager("nodeCIDRMaskSize: 80")]).finds(&["error pods-size pods"]);
}

#[test]
fn the_annotation_overrides_high_availability_both_ways() {
    let (translated, untranslated) = ("note seed-overlap-ipv4 pods", "warning seed-overlap-untranslated pods");
    for (spec, annotation, expected) in [
        ("", "True", untranslated),
        ("", "1", untranslated),
        ("", "yes", translated),
        (HA, "f", translated),
        (HA, "no", untranslated),
    ] {
        let annotation = format!("alpha.control-plane.shoot.gardener.cloud/high-availability-vpn: '{annotation}'");
        let shoot = shoot().net("pods: 10.3.0.0/16").set("spec", spec).set("metadata.annotations", &annotation);
        check([seed(), shoot]).finds(&[expected]);
    }
}

#[test]
fn shoots_without_a_vpn_need_no_aliases() {
    let overlapping = "services: 10.0.0.0/7, nodes: null";
    check([seed(), shoot().net(overlapping)]).finds(&["error pool-fit services"]);
    check([seed(), workerless().net(overlapping)]).finds(&[]);
    check([seed(), shoot().net(overlapping).set("spec.provider", "workers: [{controlPlane: {}}]")]).finds(&[]);
}

#[test]
fn seeds_come_from_gardenlets_and_managed_seeds() {
    let guest = || neighbour().set("spec", "seedName: eu").net("pods: 100.96.0.0/16");
    let gardenlet = || object("Gardenlet", "eu").set("spec.config.seedConfig.spec.networks", "pods: 100.96.0.0/16");
    let overlap = ["note seed-overlap-ipv4 pods"];
    check([gardenlet(), guest()]).finds(&overlap);
    check([gardenlet().named("x").set("spec.config.seedConfig.metadata", "name: eu"), guest()]).finds(&overlap);
    check([managed_seed(""), shoot(), guest()]).finds(&overlap);
    // The Seed itself is what counts.
    check([gardenlet(), seed(), guest()]).finds(&[]);
}

#[test]
fn core_fields_are_immutable() {
    let finds = |old: Doc, new: Doc, expected: &[&str]| _ = check([new]).after(old).finds(expected);
    finds(shoot(), shoot().net("type: calico"), &["error immutable type"]);
    finds(shoot(), shoot().net("services: null"), &["error immutable services"]);
    finds(shoot().exported(), shoot().net("services: null"), &[]);
    finds(shoot().net("services: null"), shoot(), &[]);
    finds(shoot(), neighbour(), &[]);
    finds(shoot(), shoot().dual_stack(), &[]);
    finds(shoot().dual_stack(), shoot(), &[]);
    finds(shoot(), shoot().net("ipFamilies: [IPv6, IPv4]"), &["error immutable ipFamilies"]);
    finds(seed(), seed().net("pods: 10.9.0.0/16, nodes: null"), &["error immutable pods", "error immutable nodes"]);
    finds(seed().net("nodes: null"), seed(), &[]);
    finds(seed(), seed().dual_stack(), &["error immutable ipFamilies"]);
}
