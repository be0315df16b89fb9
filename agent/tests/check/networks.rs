//! Networks that Gardener makes: what each provider refuses in a new shoot, and in a change.

use crate::providers::{OTHER_UUID, changes, errors};
use crate::support::*;

const ZONE_A: &str = "{name: a, workers: 10.250.0.0/19, public: 10.250.32.0/20, internal: 10.250.48.0/20}";
const ZONE_B: &str = "{name: b, workers: 10.250.64.0/19, public: 10.250.96.0/20}";
const OWN_ZONE_A: &str = "{name: a, workersSubnetID: subnet-a, publicSubnetID: subnet-p}";
const AZURE_ZONES: &str = "zones: [{name: 1, cidr: 10.250.0.0/24}, {name: 2, cidr: 10.250.1.0/24}]";

pub fn aws() -> Doc {
    shoot().on("aws", &format!("vpc: {{cidr: 10.250.0.0/15}}, zones: [{ZONE_A}]"))
}

fn aws_with_own_subnets() -> Doc {
    shoot().on("aws", &format!("vpc: {{id: vpc-1}}, zones: [{OWN_ZONE_A}]"))
}

fn azure() -> Doc {
    shoot().on("azure", "vnet: {cidr: 10.250.0.0/15}, workers: 10.250.0.0/24")
}

fn azure_with_zones() -> Doc {
    config(azure().infra(&format!("workers: null, {AZURE_ZONES}")), "zoned: true")
}

pub fn gcp() -> Doc {
    shoot().on("gcp", "workers: 10.250.0.0/17, internal: 10.9.0.0/24")
}

pub fn openstack() -> Doc {
    shoot().on("openstack", "workers: 10.250.0.0/17")
}

fn config(doc: Doc, change: &str) -> Doc {
    doc.set("spec.provider.infrastructureConfig", change)
}

/// `base` passes, and each change to its `spec.networking` gives exactly this error.
#[track_caller]
fn networking(base: Doc, rows: &[(&str, &str)]) {
    for (change, expected) in rows {
        check([base.clone().net(change)]).finds(&[&format!("error {expected}")]);
    }
}

#[test]
fn an_aws_vpc_holds_the_nodes_and_subnets_and_avoids_pods_and_services() {
    let zones = |second: &str| format!("zones: [{ZONE_A}, {second}]");
    errors(
        aws(),
        &[
            (&zones(ZONE_B), ""),
            (&zones("{name: b, workers: 10.250.0.0/20}"), "network-overlap zones[1].workers"),
            (
                &zones("{name: b, workers: 10.250.64.0/19, internal: 10.250.32.0/24}"),
                "network-overlap zones[1].internal",
            ),
            (&zones("{name: b, workers: 10.250.64.0/19, public: 10.9.0.0/24}"), "network-contains zones[1].public"),
            (&zones("{name: b, public: 10.250.96.0/20}"), "network-missing zones[1]"),
            (
                &zones("{name: b, workers: 10.250.64.0/19, publicSubnetID: subnet-1}"),
                "network-conflict publicSubnetID, network-missing publicSubnetID",
            ),
            ("vpc: {cidr: 10.250.0.0/17}", "network-contains nodes"),
            ("vpc: {cidr: null}", "network-missing vpc.id"),
            ("vpc: {id: vpc-1}", "network-conflict vpc.cidr"),
            ("vpc: {cidr: null, id: main}", "network-value vpc.id"),
            ("zones: []", "network-missing zones"),
        ],
    );
    let in_the_vpc =
        [("pods: 10.251.0.0/16", "network-overlap pods"), ("services: 10.251.0.0/16", "network-overlap services")];
    networking(aws(), &in_the_vpc);
    networking(aws(), &[("nodes: null", "range-missing nodes")]);
    // The range of a VPC that exists is unknown, but that of its new subnets is not.
    let existing = || aws().infra("vpc: {cidr: null, id: vpc-1}");
    check([existing().net("pods: 10.251.0.0/16")]).finds(&[]);
    check([existing().infra(&zones("{name: b, workers: 10.250.64.0/19, public: 100.96.0.0/24}"))])
        .finds(&["error network-overlap pods"]);
    check([aws().dual_stack().net("pods: 10.251.0.0/16")]).finds(&[]);
}

#[test]
fn aws_zones_bring_all_their_subnets_or_none() {
    let zones = |second: &str| format!("zones: [{OWN_ZONE_A}, {{name: b, {second}}}]");
    errors(
        aws_with_own_subnets(),
        &[
            (&zones("workersSubnetID: subnet-b, publicSubnetID: subnet-q"), ""),
            (&zones("workersSubnetID: subnet-b"), "network-missing zones[1]"),
            (
                &zones("workersSubnetID: subnet-a, publicSubnetID: subnet-q"),
                "network-conflict zones[1].workersSubnetID",
            ),
            (&zones("workersSubnetID: subnet-b, publicSubnetID: subnet-p"), "network-conflict zones[1].publicSubnetID"),
            (&zones("workersSubnetID: b, publicSubnetID: subnet-q"), "network-value workersSubnetID"),
            (
                &zones("workers: 10.250.0.0/24, publicSubnetID: subnet-q"),
                "network-missing zones[1], network-conflict workers",
            ),
            ("vpc: {id: null, cidr: 10.250.0.0/16}", "network-missing workersSubnetID, network-missing publicSubnetID"),
        ],
    );
}

#[test]
fn an_aws_ipv6_pool_gives_a_slash_56_to_a_shoot_with_ipv6() {
    let with_pool = aws().dual_stack().infra("vpc: {ipv6IpamPool: {id: pool, cidrBlock: '2001:db8::/56'}}");
    errors(
        with_pool.clone(),
        &[
            ("vpc: {ipv6IpamPool: {id: null}}", "network-missing cidrBlock"),
            ("vpc: {ipv6IpamPool: {cidrBlock: '2001:db8::/48'}}", "network-value cidrBlock"),
        ],
    );
    networking(with_pool.clone(), &[("ipFamilies: [IPv4]", "network-conflict cidrBlock")]);
    changes(with_pool.clone(), &[("vpc: {ipv6IpamPool: {id: other}}", "immutable ipv6IpamPool.id")]);
    check([with_pool]).after(aws()).finds(&[]);
}

#[test]
fn aws_zones_can_be_added_and_never_changed() {
    changes(
        aws().infra(&format!("zones: [{ZONE_B}]")),
        &[
            (&format!("zones: [{ZONE_B}, {ZONE_A}]"), ""),
            (&format!("zones: [{ZONE_A}, {ZONE_B}]"), "immutable name, immutable workers, immutable public"),
            ("zones: [{name: b, workers: 10.250.64.0/19, public: 10.250.96.0/20, internal: 10.250.0.0/24}]", ""),
            ("zones: [{name: b, workers: 10.250.64.0/19}]", "immutable zones[0].public"),
            ("vpc: {cidr: 10.248.0.0/13}", "immutable vpc.cidr"),
        ],
    );
    check([aws()]).after(aws().infra(&format!("zones: [{ZONE_A}, {ZONE_B}]"))).finds(&["error immutable zones"]);
    changes(
        aws_with_own_subnets(),
        &[
            ("vpc: {id: vpc-2}", "immutable vpc.id"),
            ("zones: [{name: a, workersSubnetID: subnet-b}]", "immutable workersSubnetID, immutable publicSubnetID"),
        ],
    );
    let dual_stack = || config(aws(), "dualStack: {enabled: true}");
    check([dual_stack()]).after(aws()).finds(&[]);
    check([aws()]).after(dual_stack()).finds(&["error immutable infrastructureConfig.dualStack.enabled"]);
}

#[test]
fn an_azure_network_holds_the_nodes_and_either_workers_or_zones() {
    errors(
        azure(),
        &[
            ("workers: null", "network-missing workers"),
            (AZURE_ZONES, "network-conflict zones"),
            ("vnet: {cidr: 10.250.0.0/17}", "network-contains nodes"),
            ("vnet: null", "network-contains nodes"),
            ("vnet: null, workers: 10.250.0.0/16", ""),
            ("vnet: {cidr: null, name: main, resourceGroup: net}", ""),
            ("vnet: {cidr: null, name: main}", "network-missing vnet.name"),
            ("vnet: {name: main, resourceGroup: net}", "network-conflict vnet.cidr"),
        ],
    );
    errors(
        azure_with_zones(),
        &[
            ("vnet: null", "network-missing vnet.cidr"),
            (
                "zones: [{name: 1, cidr: 10.250.0.0/24}, {name: 2, cidr: 10.250.0.0/25}]",
                "network-overlap zones[1].cidr",
            ),
            (
                "zones: [{name: 1, cidr: 10.250.0.0/24}, {name: 1, cidr: 10.250.1.0/24}]",
                "network-conflict zones[1].name",
            ),
            ("zones: [{name: 1}]", "network-missing zones[0]"),
        ],
    );
    check([config(azure_with_zones(), "zoned: false")]).finds(&["error network-missing zones"]);
    networking(
        azure(),
        &[
            ("pods: 10.251.0.0/16", "network-overlap pods"),
            ("ipFamilies: [IPv4, IPv6]", "family-unsupported ipFamilies"),
        ],
    );
}

#[test]
fn an_azure_network_can_grow_and_be_split_into_zones() {
    changes(
        config(azure(), "zoned: true"),
        &[
            ("vnet: {cidr: 10.248.0.0/13}", ""),
            ("vnet: {cidr: 10.250.0.0/16}", "immutable vnet.cidr"),
            ("workers: 10.250.0.0/23", "immutable workers"),
            (&format!("workers: null, {AZURE_ZONES}"), ""),
            ("workers: null, zones: [{name: 1, cidr: 10.250.9.0/24}]", "immutable zones"),
        ],
    );
    changes(
        azure_with_zones(),
        &[
            ("zones: [{name: 2, cidr: 10.250.1.0/24}, {name: 1, cidr: 10.250.0.0/24}]", ""),
            ("zones: [{name: 1, cidr: 10.250.0.0/24}, {name: 2, cidr: 10.250.2.0/24}]", "immutable zones[1].cidr"),
            ("zones: null, workers: 10.250.0.0/24", "immutable zones"),
        ],
    );
    check([config(azure(), "zoned: true")]).after(azure()).finds(&["error immutable zoned"]);
    check([azure().infra("vnet: null, workers: 10.250.0.0/16")])
        .after(azure().infra("workers: 10.250.0.0/16"))
        .finds(&["error immutable vnet.cidr"]);
}

#[test]
fn gcps_internal_subnet_avoids_all_else_and_its_workers_only_grow() {
    let vpc = "vpc: {name: main, cloudRouter: {name: router}}";
    errors(
        gcp(),
        &[
            ("internal: 100.96.0.0/22", "network-overlap pods"),
            ("internal: 100.64.0.0/22", "network-overlap services"),
            ("internal: 10.250.128.0/22", "network-overlap internal"),
            ("workers: null", "network-missing workers"),
            (vpc, ""),
            ("vpc: {}", "network-missing vpc"),
            ("vpc: {name: main}", "network-missing vpc.name"),
            (&format!("{vpc}, mtu: 1500"), "network-conflict mtu"),
        ],
    );
    networking(gcp(), &[("nodes: null", "range-missing nodes")]);
    changes(
        gcp().infra(vpc),
        &[
            ("workers: 10.250.0.0/16", ""),
            ("workers: null, worker: 10.250.0.0/17", ""),
            ("workers: 10.250.0.0/18", "immutable workers"),
            ("internal: 10.8.0.0/24", "immutable internal"),
            ("vpc: {cloudRouter: {name: other}}", "immutable cloudRouter.name"),
            ("vpc: null", "immutable vpc.name"),
        ],
    );
    changes(gcp(), &[("internal: 10.8.0.0/24", ""), ("mtu: 1500", "immutable mtu")]);
}

#[test]
fn openstack_takes_workers_or_a_pool_and_all_three_ipv6_ranges_or_a_pool() {
    let ranges = "nodeCIDR: 'fd00::/64', podCIDR: 'fd01::/56', serviceCIDR: 'fd02::/112'";
    errors(
        openstack(),
        &[
            ("workers: null", "network-missing workers"),
            ("workers: null, subnetPool: {id: pool, prefixLength: 24}", ""),
            ("workers: null, subnetPool: {id: pool, prefixLength: 33}", "network-value prefixLength"),
            ("workers: null, subnetPool: {prefixLength: 24}", "network-missing subnetPool"),
            ("subnetPool: {id: pool, prefixLength: 24}", "network-conflict subnetPool"),
            ("id: main, router: {id: edge}", "network-value networks.id, network-value router.id"),
            ("router: {}", "network-missing router"),
            ("ipv6: {}", "network-missing subnetPoolID"),
        ],
    );
    errors(
        openstack().dual_stack().infra(&format!("ipv6: {{{ranges}}}")),
        &[
            ("ipv6: null", "network-missing subnetPoolID"),
            ("ipv6: {podCIDR: null}", "network-missing nodeCIDR"),
            ("ipv6: {nodeCIDR: 10.9.0.0/24}", "network-value nodeCIDR"),
            ("ipv6: {podCIDR: 'fd00::/56'}", "range-overlap podCIDR"),
        ],
    );
    check([config(openstack().infra("router: {id: UUID}"), "floatingPoolSubnetName: public")])
        .finds(&["error network-conflict floatingPoolSubnetName"]);
    networking(openstack(), &[("nodes: null", "range-missing nodes")]);
    changes(
        openstack().infra("id: UUID"),
        &[
            ("workers: 10.250.0.0/16", "immutable workers"),
            (&format!("id: {OTHER_UUID}, router: {{id: UUID}}"), "immutable networks.id, immutable router.id"),
            ("ipv6: {subnetPoolID: pool}", "immutable subnetPoolID"),
        ],
    );
}

#[test]
fn a_workerless_shoot_needs_no_network_and_a_template_draws_only_a_warning() {
    check([workerless().set("spec.provider", "type: aws")]).finds(&[]);
    check([shoot().set("spec.provider", "type: aws")]).finds(&["warning network-missing networks"]);
}
