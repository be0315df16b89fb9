//! Shoots that share a network.

use serde_json::json;

use crate::support::*;

const ERROR: &[&str] = &["error shared-pods pods"];
const WARNING: &[&str] = &["warning shared-pods pods"];

/// Puts a shoot on its provider's one shared network, in a subnet of its own.
fn on_the_network(doc: Doc, provider: &str) -> Doc {
    let networks = match provider {
        "openstack" => "id: UUID, subnetPool: {id: pool, prefixLength: 24}".into(),
        "aws" => "vpc: {id: vpc-1}, zones: [{workersSubnetID: subnet-1}]".into(),
        "azure" => "vnet: {name: main, resourceGroup: net}, subnet: {name: own}".into(),
        _ => {
            format!("vpc: {{name: main, cloudRouter: {{name: r}}}}, workers: {}", doc.0["spec"]["networking"]["nodes"])
        }
    };
    doc.on(provider, &networks)
}

/// Two shoots on one network with the same pods, after `both` and then `second` have changed them.
fn pair(provider: &str, both: impl Fn(Doc) -> Doc, second: impl Fn(Doc) -> Doc) -> Check {
    let [a, b] = [shoot(), neighbour().net("pods: 100.96.0.0/16")].map(|doc| both(on_the_network(doc, provider)));
    check([a, second(b)])
}

fn routed(doc: Doc) -> Doc {
    doc.overlay(false)
}

/// A shoot in a GCP VPC that has only its pods in common with others.
fn member(number: u8, pods: &str) -> Doc {
    let ranges = format!("pods: {pods}, services: 172.16.{number}.0/24, nodes: 172.17.{number}.0/24");
    on_the_network(shoot().named(&format!("s{number}")).net(&ranges), "gcp")
}

#[test]
fn the_overlay_default_depends_on_the_provider_and_on_being_exported() {
    for (provider, cni, new, exported) in [
        ("openstack", "calico", &[][..], &[][..]),
        ("openstack", "cilium", &[], &[]),
        ("openstack", "other", ERROR, &[]),
        ("gcp", "calico", ERROR, &[]),
        ("aws", "calico", WARNING, &[]),
        ("azure", "cilium", ERROR, &[]),
        ("azure", "calico", ERROR, ERROR),
        ("local", "calico", &[], &[]),
    ] {
        let cni = format!("type: {cni}");
        pair(provider, |doc| doc.net(&cni), |doc| doc).finds(new);
        pair(provider, |doc| doc.net(&cni).exported(), |doc| doc).finds(exported);
    }
    pair("gcp", |doc| doc.exported().dual_stack(), |doc| doc).finds(ERROR);
}

#[test]
fn both_shoots_must_route_their_pods() {
    for provider in ["openstack", "gcp", "azure"] {
        pair(provider, |doc| routed(doc).exported(), |doc| doc).finds(ERROR);
        pair(provider, routed, |doc| doc.overlay(true)).finds(&[]);
    }
}

#[test]
fn an_update_keeps_the_overlay_setting_that_it_leaves_out() {
    let update = pair("openstack", routed, |doc| doc.net("providerConfig: null"));
    update.finds(&[]);
    update.after(routed(on_the_network(neighbour().net("pods: 100.96.0.0/16"), "openstack"))).finds(ERROR);
}

#[test]
fn only_the_same_network_counts() {
    for (provider, change, expected) in [
        ("openstack", "id: 00000000-0000-4000-8000-000000000002", &[][..]),
        ("openstack", "id: 7D0C1F52-3B0E-4C55-9A41-0E6F2B8A1C01", ERROR),
        ("gcp", "vpc: {name: other}", &[]),
        ("aws", "vpc: {id: vpc-2}", &[]),
        ("azure", "vnet: {resourceGroup: other}", &[]),
        ("azure", "vnet: {resourceGroup: NET}", ERROR),
    ] {
        pair(provider, routed, |doc| doc.infra(change)).finds(expected);
    }
    pair("gcp", routed, |doc| on_the_network(doc.set("spec.provider", "infrastructureConfig: null"), "azure"))
        .finds(&[]);
    pair("gcp", |doc| doc.infra("vpc: null"), |doc| doc).finds(&[]);
    let subnet = |doc| routed(doc).infra("subnetId: UUID, router: {id: UUID}, subnetPool: null");
    pair("openstack", subnet, |doc| doc.infra("id: 00000000-0000-4000-8000-000000000002")).finds(ERROR);
}

#[test]
fn other_credentials_may_mean_another_network_of_the_same_name() {
    let bound = |doc| routed(doc).set("spec", "credentialsBindingName: one");
    for (provider, expected) in [("gcp", WARNING), ("azure", WARNING), ("openstack", ERROR)] {
        pair(provider, bound, |doc| doc).finds(ERROR);
        pair(provider, bound, |doc| doc.set("spec", "credentialsBindingName: two")).finds(expected);
        pair(provider, bound, |doc| doc.set("metadata", "namespace: prod")).finds(expected);
    }
    // The two with one binding lie inside the third, but do not touch each other.
    let inner = || [bound(member(2, "10.0.0.0/16")), bound(member(3, "10.1.0.0/16"))];
    let [left, right] = inner();
    check([member(1, "10.0.0.0/12"), left, right]).finds(WARNING);
}

#[test]
fn openstack_ipv6_ranges_clash_even_with_an_overlay() {
    let ipv6 = |doc: Doc| {
        doc.dual_stack().infra("ipv6: {nodeCIDR: 'fd02::/64', podCIDR: 'fd00::/56', serviceCIDR: 'fd01::/112'}")
    };
    (pair("openstack", ipv6, |doc| doc.infra("ipv6: {nodeCIDR: 'fd03::/64'}"))
        .finds(&["error shared-pods podCIDR", "warning shared-services serviceCIDR"]))
    .says("fd00:0:0:100::/56 is free");
}

#[test]
fn ranges_from_the_seeds_defaults_clash_too() {
    let seed = seed().net("shootDefaults: {pods: 100.96.0.0/11}");
    let [a, b] = [shoot(), neighbour()].map(|doc| on_the_network(doc, "gcp").net("pods: null"));
    check([seed, a, b]).finds(ERROR).says("the default of seed eu");
}

#[test]
fn each_group_is_one_finding_with_a_suggestion_that_works() {
    let pods = ["10.0.0.0/16", "10.0.0.0/17", "10.0.128.0/17", "10.1.0.0/16", "10.2.0.0/16", "10.2.0.0/16"];
    let landscape = |pods: [&str; 6]| check(std::array::from_fn::<_, 6, _>(|index| member(index as u8, pods[index])));
    let outcome = landscape(pods).finds(&[ERROR[0]; 2]);
    let objects: Vec<_> = outcome.findings().iter().map(|finding| finding["objects"].clone()).collect();
    assert_eq!(objects, [json!(["dev/s0", "dev/s1", "dev/s2"]), json!(["dev/s4", "dev/s5"])]);
    outcome.says("10.3.0.0/17 is free for the pods of dev/s2").says("10.4.0.0/16 is free for the pods of dev/s5");

    let moved = landscape([pods[0], pods[1], "10.3.0.0/17", pods[3], pods[4], "10.4.0.0/16"]).finds(ERROR);
    assert_eq!(moved.findings()[0]["objects"], json!(["dev/s0", "dev/s1"]));
    check([member(1, "10.0.0.0/8"), member(2, "10.0.0.0/8")]).finds(ERROR).says("no private /8 is free");
}

#[test]
fn the_shoot_to_move_is_the_one_that_does_not_exist_yet() {
    check([member(1, "10.0.0.0/16"), routed(member(2, "10.0.0.0/16")).exported()]).finds(ERROR).says("pods of dev/s1");
}

#[test]
fn ignoring_one_member_does_not_hide_the_clash_of_the_others() {
    let three = || check([1, 2, 3].map(|number| member(number, "10.0.0.0/16"))).args("--ignore shared-pods:dev/s1");
    assert_eq!(three().finds(ERROR).findings()[0]["objects"], json!(["dev/s2", "dev/s3"]));
    three().args("--ignore shared-pods:dev/s3").finds(&[]);
}

#[test]
fn a_shoot_that_is_given_twice_does_not_clash_with_itself() {
    check([member(1, "10.0.0.0/16"), member(1, "10.0.0.0/16")]).finds(&["warning duplicate-object name"]);
}

#[test]
fn a_large_group_stays_short() {
    let outcome = check(std::array::from_fn::<_, 200, _>(|index| member(index as u8, "10.0.0.0/16"))).finds(ERROR);
    assert_eq!(outcome.says("and 195 more").findings()[0]["objects"].as_array().unwrap().len(), 200);
}
