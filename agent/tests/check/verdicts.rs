//! Ranges for which Gardener's own validation has a known verdict. `check` must come to the same one.

use crate::support::*;

/// Pods, services and nodes; `-` leaves one unset.
fn ranges(doc: Doc, family: &str, ranges: [&str; 3]) -> Doc {
    let [pods, services, nodes] = ranges.map(|range| if range == "-" { "null".into() } else { format!("'{range}'") });
    doc.net(&format!("ipFamilies: [{family}], pods: {pods}, services: {services}, nodes: {nodes}"))
}

/// The fields that have an error, of the shoot's own overlaps or of all other rules.
fn errors(check: Check, own_overlaps: bool) -> String {
    let findings = check.run().findings();
    let errors = findings.iter().filter(|f| f["severity"] == "error" && (f["rule"] == "range-overlap") == own_overlaps);
    let mut fields: Vec<_> = errors.map(|f| f["field"].as_str().unwrap().rsplit('.').next().unwrap()).collect();
    fields.sort_unstable();
    fields.join(" ")
}

#[test]
fn ipv4_shoots_may_overlap_their_seed_but_not_the_reserved_ranges() {
    let theirs @ [seed_pods, seed_services, seed_nodes] = ["10.241.128.0/17", "10.241.0.0/17", "10.240.0.0/16"];
    let (pods, services, nodes, reserved) = ("10.242.128.0/17", "10.242.0.0/17", "10.243.0.0/16", "240.100.0.0/16");
    let seed = || ranges(seed(), "IPv4", theirs);
    for (ours, expected) in [
        ([pods, services, nodes], ""),
        (theirs, ""),
        ([seed_services, seed_pods, pods], ""),
        (["-"; 3], ""),
        ([seed_nodes, seed_nodes, nodes], ""),
        ([pods, services, seed_services], ""),
        ([pods, services, seed_pods], ""),
        ([reserved, services, nodes], "pods"),
        ([pods, reserved, nodes], "services"),
        ([pods, services, reserved], "nodes"),
        (["241.100.0.0/16", "242.242.0.0/17", "243.243.0.0/16"], "nodes pods services"),
        (["244.242.128.0/17", services, "10.100.0.0/16"], "pods"),
    ] {
        for topology in ["", HA] {
            let shoot = ranges(shoot(), "IPv4", ours).set("spec", topology);
            assert_eq!(errors(check([seed(), shoot]), false), expected, "{ours:?}");
        }
    }
    let listed = |[pods, services, nodes]: [&str; 3]| {
        let lists = format!(
            "pods: [{pods}, '2001:db8:1::/64'], services: [{services}, '2001:db8:2::/64'], nodes: [{nodes}, '2001:db8:3::/64']"
        );
        check([seed(), ranges(shoot(), "IPv4, IPv6", ["-"; 3]).set("status.networking", &lists)])
    };
    listed([pods, services, nodes]).finds(&[]);
    listed(theirs).finds(&["note seed-overlap-ipv4 pods[0]"]);
}

const IPV6: [&str; 3] = ["2001:0db8:35a3::/113", "2001:0db8:45a3::/113", "2001:0db8:55a3::/112"];

#[test]
fn ipv6_shoots_may_overlap_neither_their_seed_nor_the_vpn() {
    let theirs @ [seed_pods, seed_services, seed_nodes] =
        ["2001:0db8:65a3::/113", "2001:0db8:75a3::/113", "2001:0db8:85a3::/112"];
    let ([pods, services, nodes], vpn) = (IPV6, "fd8f:6d53:b97a:1::/120");
    for (ours, expected) in [
        (IPV6, ""),
        (["-"; 3], ""),
        (theirs, "nodes pods services"),
        ([seed_pods, seed_services, nodes], "pods services"),
        ([seed_nodes, seed_nodes, nodes], "pods services"),
        ([pods, services, seed_services], "nodes"),
        ([pods, services, seed_pods], "nodes"),
        ([vpn, services, nodes], "pods"),
        ([pods, vpn, nodes], "services"),
        ([pods, services, vpn], "nodes"),
    ] {
        let landscape = check([ranges(seed(), "IPv6", theirs), ranges(shoot(), "IPv6", ours)]);
        assert_eq!(errors(landscape, false), expected, "{ours:?}");
    }
}

#[test]
fn a_shoots_own_overlaps_are_blamed_on_the_same_fields() {
    for (family, disjoint) in [("IPv4", ["10.242.128.0/17", "10.242.0.0/17", "10.241.0.0/16"]), ("IPv6", IPV6)] {
        assert_eq!(check([ranges(shoot(), family, disjoint)]).run().status, 0);
        assert_eq!(errors(check([ranges(shoot(), family, [disjoint[2]; 3])]), true), "pods services services");
    }
}

#[test]
fn a_seeds_services_may_be_at_most_a_slash_8() {
    check([seed().net("services: 90.0.0.0/8")]).finds(&[]);
    check([seed().net("services: 90.0.0.0/7")]).finds(&["error services-size services"]);
}
