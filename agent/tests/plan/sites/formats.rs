use serde_json::json;

use super::{HUB, OFFICES, plan, settings};

#[test]
fn the_table_shows_the_sites_and_the_rules() {
    insta::assert_snapshot!("table", plan("--site acme", HUB).text());
}

#[test]
fn the_json_holds_the_contract() {
    let report = plan("--site cole -o json", HUB).json();
    let noc = json!({
        "name": "noc",
        "networks": [{"real": "192.168.1.0/24", "alias": "10.200.1.0/24"}, {"real": "172.16.5.0/24", "alias": null}],
        "has_agent": true, "masquerade": false, "tunnel": null, "dns_listen": "192.168.1.1:53", "dns": {},
    });
    assert_eq!((&report["hub"], &report["sites"][4]), (&json!("noc"), &noc));
    assert_eq!(report["allow"][0], json!({"from": ["noc:192.168.1.50"], "to": ["*"], "ports": []}));
    assert_eq!((&report["callees"], &report["partners"]), (&json!([]), &json!(["noc"])));
    assert_eq!(plan("-o json", OFFICES).json()["allow"][1], json!({"from": ["paris"], "to": ["berlin"], "ports": []}));
}

#[test]
fn printed_settings_read_back_as_the_same_plan() {
    let words = "{hub: 'null', allow: [], sites: {'null': {networks: 10.1.0.0/24, tunnel: ''}, \
                 'true': {networks: 10.2.0.0/24, tunnel: '1e3'}, nan: {networks: 10.3.0.0/24, dns: {'010': 10.3.0.1}}, \
                 no: {networks: 10.4.0.0/24}, inf: {networks: 10.5.0.0/24, tunnel: '0x10'}}}";
    for file in [HUB, OFFICES, words] {
        let original = plan("-o json", file).json();
        for format in ["-o config", "--pin", "--pin -o json"] {
            let printed = plan(format, file).text();
            assert_eq!(plan("-o json", &printed).json(), original, "{printed}");
        }
    }
}

#[test]
fn a_list_may_be_one_value_a_string_with_commas_or_a_sequence() {
    let with = |allow: &str| plan("-o json", &format!("{OFFICES}allow: {allow}")).json();
    let expected = with("[{from: [berlin], to: [paris], ports: [tcp/22, icmp]}]");
    assert_eq!(with("{from: berlin, to: paris, ports: 'TCP/22, icmp'}"), expected);
    assert_ne!(with("{from: berlin, to: paris, ports: tcp/22}"), expected);
}

#[test]
fn pinning_fills_in_the_missing_aliases_and_moves_none() {
    let file = "{allow: [], sites: {b: {networks: [192.168.1.0/24, 10.192.0.0/24]}, c: {networks: 192.168.1.0/24}}}";
    plan("", file).assert_refused(&["sites.b.networks", "sites.c.networks", "twinat plan --pin"]);
    let networks = |text: &str| settings(text).into_iter().filter(|line| line.contains("networks")).collect::<String>();
    assert!(networks(&plan("--pin --pool 100.64.0.0/16", file).text()).contains("=100.64.1.0/24"));

    let pinned = plan("--pin", file).text();
    let grown = plan("--pin -o json", &pinned.replace("sites:\n", "sites:\n  a: {networks: 192.168.1.0/24}\n")).json();
    let expected = json!({
        "a": {"networks": ["192.168.1.0/24=10.192.3.0/24"]},
        "b": {"networks": ["192.168.1.0/24=10.192.1.0/24", "10.192.0.0/24"]},
        "c": {"networks": ["192.168.1.0/24=10.192.2.0/24"]},
    });
    assert_eq!(grown["sites"], expected);
    plan("--pin --pool 100.64.0.0/24", file).assert_refused(&["sites.c.networks", "no free range"]);
}

#[test]
fn a_customers_file_names_no_other_customer() {
    let printed = plan("--site acme -o config", HUB);
    assert_eq!(printed.stderr, "");
    let printed = printed.text();
    insta::assert_snapshot!("config", printed);
    assert!(plan("-o nft", &printed).text().contains("10.201.1.0"));
    assert!(plan("--site noc -o config", HUB).text().contains("dune"));
    assert!(plan("--site acme --others leave -o config", HUB).stderr.contains("does not guard"));
    plan("--site paris -o config", &format!("{OFFICES}allow: []")).assert_refused(&["no rule joins it"]);
}

#[test]
fn wireguard_gets_the_sources_that_may_come_from_each_peer() {
    insta::assert_snapshot!("wireguard", plan("--site noc -o wireguard", HUB).text());
    let at = |site: &str, file: &str| plan(&format!("--site {site} -o wireguard"), file).text();
    let noc = "10.200.1.0/24, 172.16.5.0/24";
    assert!(at("acme", HUB).ends_with(&format!("\n# noc\nAllowedIPs = {noc}\n")));
    let transit = format!("{HUB}  - {{from: dune, to: acme}}\n");
    assert_eq!(settings(&at("acme", &transit)), [format!("AllowedIPs = 10.204.1.0/24, {noc}")]);
    assert!(at("acme", HUB).contains("Table = off") && !at("dune", HUB).contains("Table"));
    assert!(at("berlin", OFFICES).ends_with("\n# paris\nAllowedIPs = 10.202.1.0/24, fd00:2::/64\n"));
    plan("--site cole -o wireguard", HUB).assert_refused(&["only OpenVPN"]);
}

#[test]
fn the_lans_router_gets_a_route_to_each_partner() {
    let at = |site: &str, file| plan(&format!("--site {site} -o routes"), file).text();
    let expected = ["ip route add 10.202.1.0/24 via $GATEWAY", "ip -6 route add fd00:2::/64 via $GATEWAY6"];
    assert_eq!(settings(&at("berlin", OFFICES)), expected);
    assert_eq!(settings(&at("cole", HUB)).len(), 2);
    assert!(at("bolt", HUB).contains("needs no routes"), "it masquerades, and dials nobody");
}

#[test]
fn the_site_may_come_from_a_variable_and_vpn2s_variables_do_not_count() {
    let variables = [("TWINAT_SITE", "acme"), ("VPN_NETWORK", "fd00:9::/96"), ("IS_HA", "true")];
    assert_eq!(crate::plan("-o json", &variables, Some(HUB.as_bytes())).json()["site"], "acme");
}

/// It has more nodes than the YAML parser takes by default.
#[test]
fn a_file_with_the_most_sites_and_rules_is_read() {
    let mut file = String::from("hub: s0\nsites:\n  s0: {networks: &lan [192.168.1.0/24]}\n");
    file.extend((1..8192).map(|number| format!("  s{number}: {{networks: *lan}}\n")));
    file += "allow:\n";
    let ports = "[tcp/1, tcp/2, tcp/3, tcp/4, tcp/5, tcp/6, tcp/7, tcp/8]";
    file.extend((0..16384).map(|number| format!("  - {{from: s0, to: s{}, ports: {ports}}}\n", number / 2)));
    assert_eq!(plan("--pin", &file).text().matches("/24=10.").count(), 8192);
}
