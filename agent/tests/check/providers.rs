//! Bring-your-own networks: each provider's rules on one manifest, on a change, and on a known subnet.

use crate::support::*;

pub const OTHER_UUID: &str = "00000000-0000-4000-8000-000000000002";

pub fn openstack() -> Doc {
    shoot().on("openstack", "id: UUID, router: {id: UUID}, subnetId: UUID")
}

fn openstack_dual_stack() -> Doc {
    let ipv6 = format!("ipv6: {{nodeSubnetId: {OTHER_UUID}, podCIDR: 'fd00::/56', serviceCIDR: 'fd01::/112'}}");
    openstack().dual_stack().infra(&ipv6)
}

pub fn gcp() -> Doc {
    shoot().on("gcp", "vpc: {name: main}, subnetWorkers: {name: workers}")
}

pub fn gcp_dual_stack() -> Doc {
    gcp().dual_stack().infra("subnetWorkers: {podSecondaryRangeName: pods}, subnetServices: {name: services}")
}

pub fn azure() -> Doc {
    shoot().on("azure", "vnet: {name: main, resourceGroup: net}, subnet: {name: workers}")
}

/// `base` passes, and each change to its networks gives exactly the errors listed, separated by commas.
#[track_caller]
pub fn errors(base: Doc, rows: &[(&str, &str)]) {
    errors_with(base, rows, Check::from);
}

/// Like [`errors`], with `old` as the previous version.
#[track_caller]
pub fn changes(old: Doc, rows: &[(&str, &str)]) {
    errors_with(old.clone(), rows, |new| check([new]).after(old.clone()));
}

#[track_caller]
fn errors_with(base: Doc, rows: &[(&str, &str)], run: impl Fn(Doc) -> Check) {
    for (change, expected) in [("", "")].iter().chain(rows) {
        let expected: Vec<_> = expected.split_terminator(", ").map(|finding| format!("error {finding}")).collect();
        run(base.clone().infra(change)).finds(&expected.iter().map(String::as_str).collect::<Vec<_>>());
    }
}

#[test]
fn openstack_subnet() {
    errors(
        openstack(),
        &[
            ("id: null", "byo-requires subnetId"),
            ("router: {id: ''}", "byo-requires subnetId"),
            ("workers: 10.250.0.0/16", "byo-excludes workers"),
            ("worker: 10.250.0.0/16", "byo-excludes worker"),
            ("workers: '', worker: ''", ""),
            ("subnetPool: {id: UUID, prefixLength: 24}", "byo-excludes subnetPool"),
            ("subnetId: 7d0c1f52-3b0e-4c55-9a41-0e6f2b8a1c0g", "byo-name subnetId"),
        ],
    );
}

#[test]
fn openstack_security_group_and_share_network() {
    errors(
        shoot().on("openstack", "id: UUID, workers: 10.250.0.0/16, securityGroupId: UUID, shareNetworkId: UUID"),
        &[
            ("id: null", "byo-requires securityGroupId, byo-requires shareNetworkId"),
            ("securityGroupId: default, shareNetworkId: ''", "byo-name securityGroupId, byo-name shareNetworkId"),
            ("shareNetwork: {enabled: true}", "byo-excludes shareNetwork.enabled"),
            ("shareNetwork: {enabled: false}", ""),
        ],
    );
}

#[test]
fn openstack_ipv6_subnet() {
    errors(
        openstack_dual_stack(),
        &[
            ("id: null", "byo-requires subnetId, byo-requires nodeSubnetId"),
            ("router: null", "byo-requires subnetId, byo-requires nodeSubnetId"),
            ("subnetId: null, workers: 10.250.0.0/16", "byo-requires nodeSubnetId"),
            ("ipv6: {podCIDR: null}", "byo-requires nodeSubnetId"),
            ("ipv6: {serviceCIDR: null}", "byo-requires nodeSubnetId"),
            ("ipv6: {nodeSubnetId: v6}", "byo-name nodeSubnetId"),
            ("ipv6: {subnetPoolID: UUID}", "byo-excludes subnetPoolID"),
            ("ipv6: {nodeCIDR: 'fd02::/64'}", "byo-excludes nodeCIDR"),
            ("ipv6: {podCIDR: 'fd00::/65'}", "pods-size podCIDR"),
            ("ipv6: {serviceCIDR: 'fd00::/112'}", "range-overlap serviceCIDR"),
        ],
    );
    check([openstack_dual_stack().net("ipFamilies: [IPv4]")]).finds(&["error byo-dual-stack nodeSubnetId"]);
}

#[test]
fn gcp_subnets() {
    errors(
        gcp(),
        &[
            ("vpc: null", "byo-requires subnetWorkers"),
            ("workers: 10.250.0.0/16, worker: 10.250.0.0/16", "byo-excludes workers, byo-excludes worker"),
            ("internal: 10.9.0.0/16, cloudNAT: {}", "byo-excludes internal, byo-excludes cloudNAT"),
            ("flowLogs: {}, mtu: 1500", "byo-excludes flowLogs, byo-excludes mtu"),
            ("vpc: {cloudRouter: {name: r}}", "byo-excludes cloudRouter"),
            ("subnetWorkers: {name: null}", "byo-name subnetWorkers.name"),
            ("subnetWorkers: {podSecondaryRangeName: pods}", "byo-dual-stack podSecondaryRangeName"),
        ],
    );
    errors(
        gcp_dual_stack(),
        &[
            ("subnetServices: null", "byo-dual-stack subnetServices"),
            ("subnetWorkers: {podSecondaryRangeName: null}", "byo-dual-stack podSecondaryRangeName"),
            ("subnetWorkers: {podSecondaryRangeName: ''}", "byo-name podSecondaryRangeName"),
            ("subnetWorkers: null, vpc: null, workers: 10.250.0.0/16", "byo-requires subnetServices"),
            ("subnetServices: {name: ''}", "byo-name subnetServices.name"),
            ("subnetServices: {podSecondaryRangeName: p}", "byo-excludes subnetServices.podSecondaryRangeName"),
        ],
    );
}

#[test]
fn azure_subnet() {
    errors(
        azure(),
        &[
            ("vnet: {name: null}", "byo-requires subnet"),
            ("vnet: {resourceGroup: null}", "byo-requires subnet"),
            ("zones: [{name: 1, cidr: 10.250.0.0/24}], natGateway: {}", "byo-excludes zones, byo-excludes natGateway"),
            ("zones: [], serviceEndpoints: []", ""),
            ("serviceEndpoints: [Microsoft.Storage]", "byo-excludes serviceEndpoints"),
            (
                "vnet: {cidr: 10.0.0.0/8, ddosProtectionPlanID: p}",
                "byo-excludes cidr, byo-excludes ddosProtectionPlanID",
            ),
            ("subnet: {name: ''}", "byo-name subnet.name"),
            ("subnet: {name: a b}", "byo-name subnet.name"),
            ("subnet: {name: _a}", "byo-name subnet.name"),
            ("subnet: {name: a.}", "byo-name subnet.name"),
            (&format!("subnet: {{name: {}}}", "a".repeat(81)), "byo-name subnet.name"),
            ("subnet: {name: 1.A-b_}", ""),
        ],
    );
    check([azure().net("type: calico").overlay(true)]).finds(&["warning overlay-unsupported enabled"]);
    check([azure().net("nodes: null")]).finds(&["error range-missing nodes"]);
}

#[test]
fn what_a_shoot_brings_is_immutable() {
    changes(
        openstack_dual_stack().infra("securityGroupId: UUID, shareNetworkId: UUID"),
        &[
            (&format!("id: {OTHER_UUID}, subnetId: {OTHER_UUID}"), "immutable .id, immutable subnetId"),
            ("securityGroupId: null, shareNetworkId: null", "immutable securityGroupId, immutable shareNetworkId"),
            ("ipv6: {nodeSubnetId: UUID, podCIDR: 'fd02::/56'}", "immutable nodeSubnetId, immutable podCIDR"),
        ],
    );
    check([openstack_dual_stack()]).after(openstack()).finds(&[]);
    check([openstack().infra("securityGroupId: UUID")])
        .after(openstack())
        .finds(&["warning immutable securityGroupId"]);
    changes(
        gcp_dual_stack(),
        &[
            ("subnetWorkers: {name: x, podSecondaryRangeName: x}", "immutable .name, immutable podSecondaryRangeName"),
            ("subnetServices: {name: x}", "immutable subnetServices.name"),
        ],
    );
    changes(azure(), &[("subnet: {name: x}", "immutable subnet.name")]);
    for (byo, block, router) in [(gcp(), "subnetWorkers", "vpc: {cloudRouter: {name: r}}"), (azure(), "subnet", "")] {
        let managed = byo.clone().infra(&format!("{block}: null, workers: 10.250.0.0/16")).infra(router);
        let expected = format!("error immutable {block}");
        check([byo.clone()]).after(managed.clone()).finds(&[&expected]).says("added to");
        check([managed]).after(byo).finds(&[&expected]).says("removed from");
    }
}

#[test]
fn a_subnet_contains_the_nodes_on_gcp_and_lies_inside_them_elsewhere() {
    let aws = shoot().on("aws", "vpc: {id: vpc-1}, zones: [{workersSubnetID: subnet-1}, {workersSubnetID: subnet-2}]");
    let (larger, smaller) = ("10.250.0.0/15", "10.250.0.0/17");
    for (shoot, name, good, bad) in [
        (gcp(), "workers", larger, smaller),
        (azure(), "workers", smaller, larger),
        (aws, "subnet-2", smaller, larger),
        (openstack(), "UUID", smaller, larger),
    ] {
        let with = |cidr| check([shoot.clone()]).args(&format!("--subnet {name}={cidr}"));
        assert_eq!(with(good).finds(&[]).stderr, "");
        with("10.250.0.0/16").finds(&[]);
        with(bad).finds(&["error subnet-nodes nodes"]);
        with("100.64.0.0/24").finds(&["error subnet-nodes nodes", "error subnet-overlap services"]);
    }
    let ipv6 = |cidr| check([openstack_dual_stack()]).args(&format!("--subnet {OTHER_UUID}={cidr}"));
    ipv6("fd02::/64").finds(&[]);
    ipv6("fd00::/64").finds(&["error subnet-overlap podCIDR"]);
}

#[test]
fn a_subnet_flag_that_is_wrong_or_idle_is_named() {
    let with = |args| check([gcp()]).args(args).run();
    with("--subnet workers").refuses("NAME_OR_ID=CIDR");
    with("--subnet workers=10.0.0.1/8").refuses("write 10.0.0.0/8");
    with("--subnet workers=10.0.0.0/8 --subnet workers=11.0.0.0/8").refuses("contradicts");
    assert!(with("--subnet wokers=10.0.0.0/8").stderr.contains("wokers=10.0.0.0/8 is named by no shoot"));
}
