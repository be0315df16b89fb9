use serde_json::json;

use crate::{PODS, plan};

const USUAL: &str = "--seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16,2001:db8:1::/64 \
                     --shoot-services 10.96.0.0/20 --shoot-nodes 10.250.0.0/16,10.250.7.0/24";

#[test]
fn the_table_shows_overlaps_the_decision_and_the_mappings() {
    insta::assert_snapshot!("table", plan(USUAL, &[], None).text());
}

/// Other agents compare the id, and scripts read the rest.
#[test]
fn the_json_holds_the_contract() {
    let report = plan(&format!("{PODS} -o json"), &[], None).json();
    let pods = |class| json!({"class": class, "cidr": "10.100.0.0/16"});
    assert_eq!((&report["id"], &report["translate"]), (&json!("d4c845f96c62572c"), &json!(true)));
    assert_eq!(report["overlaps"], json!([{"seed": pods("seed-pods"), "shoot": pods("shoot-pods")}]));
    assert_eq!(report["mappings"][1], json!({"class": "shoot-pods", "real": "10.100.0.0/16", "alias": "244.0.0.0/16"}));
    assert_eq!(report["warnings"], json!([]));

    let routed = plan("--topology ha --seed-pods 10.1.0.0/16 --shoot-pods 10.2.0.1/16 -o json", &[], None).json();
    assert_eq!((&routed["translate"], &routed["mappings"]), (&json!(false), &json!([])));
    assert!(routed["warnings"][0].as_str().unwrap().contains("10.2.0.1/16"));
}

#[test]
fn the_rules_of_each_end() {
    for (name, flags) in [
        ("seed", "--side seed"),
        ("shoot", "--side shoot"),
        ("seed_routed", "--side seed --topology ha --compat vpn2 --seed-pods 10.1.0.0/16"),
    ] {
        let ranges = if flags.contains("--seed-pods") { USUAL.split_once("/16 ").unwrap().1 } else { USUAL };
        insta::assert_snapshot!(name, plan(&format!("{ranges} {flags} -o nft"), &[], None).text());
    }
}

#[test]
fn the_openvpn_lines_route_the_far_side() {
    insta::assert_snapshot!("openvpn", plan(&format!("{USUAL} --side seed -o openvpn"), &[], None).text());
    let at_shoot = plan(&format!("{USUAL} --side shoot -o openvpn"), &[], None).text();
    assert_eq!(
        at_shoot.lines().filter(|line| line.starts_with("iroute")).collect::<Vec<_>>(),
        ["iroute 241.0.0.0 255.0.0.0"]
    );
    for (devices, has_iroutes) in
        [("--topology ha", false), ("--tunnel tap0", false), ("--topology ha --path tun0", true)]
    {
        let text = plan(&format!("{USUAL} --side seed {devices} -o openvpn"), &[], None).text();
        assert_eq!(text.contains("\niroute"), has_iroutes, "{devices}: {text}");
    }
}

#[test]
fn printed_settings_give_the_same_plan_and_pins_hold_it_when_a_range_is_added() {
    let original = plan(&format!("{USUAL} -o json"), &[], None).json();
    for format in ["-o config", "--pin", "--pin -o json"] {
        let printed = plan(&format!("{USUAL} --lock-table off --tunnel vpn* {format}"), &[], None).text();
        assert_eq!(plan("-o json", &[], Some(printed.as_bytes())).json(), original, "{printed}");
    }
    let pinned =
        plan(&format!("{USUAL} --pin"), &[], None).text().replace("shoot-nodes:", "shoot-nodes:\n  - 10.64.0.0/12");
    let grown = plan("-o json", &[], Some(pinned.as_bytes())).json();
    let [before, after] = [&original, &grown].map(|report| report["mappings"].as_array().unwrap());
    assert!(after.len() == before.len() + 1 && before.iter().all(|mapping| after.contains(mapping)));
}
