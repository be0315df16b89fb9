use twinat::config::RawSettings;
use twinat::profile::Config;

use super::{HUB, OFFICES, plan};
use crate::PODS;

#[test]
fn every_fault_is_reported_at_once_with_its_site_and_key() {
    let file = "\
hub: nok
side: seed
others: keep
sites:
  noc: {networks: 192.168.1.0/24=10.200.1.0/24, masquarade: true}
  acme: {networks: 192.168.1.0/24=10.200.1.0/24, dns: {acme.lan: 10.0.0.1}}
  bolt: {networks: 192.168.1.0/24=10.202.0.0/16, tunnel: wg*}
  cole: {networks: 192.168.1.0/33, agent: no}
  dune: {network: 192.168.1.0/24}
  ../etc: {networks: 10.9.0.0/24}
allow:
  - {from: nowhere, to: 'noc:10.200.1.50', ports: [443, tcp/90-80]}
  - {form: acme, to: 192.168.1.50}
  - acme
";
    let ran = plan("--site paris", file);
    ran.assert_refused(&[]);
    insta::assert_snapshot!("faults", ran.stderr);
}

/// Each of these, if it were taken as unset, would allow more than its author meant.
#[test]
fn an_empty_or_misspelt_restriction_is_refused() {
    for (allow, words) in [
        ("allow:\n#  - {from: berlin, to: paris}", "write [] to allow nothing"),
        ("allow: {from: berlin, to: paris, ports: []}", "allow[0].ports"),
        ("allow: {from: berlin, to: paris, ports: }", "allow[0].ports"),
        ("allow: {from: berlin, to: paris, port: tcp/22}", "did you mean \"ports\"?"),
        ("alow: {from: berlin, to: paris}", "did you mean \"allow\"?"),
        ("allow: {from: [berlin: 192.168.1.5], to: paris}", "no space after a colon"),
        ("allow: [{from: berlin, to: paris}]\nallow: []", "duplicate"),
        ("  paris: {networks: 10.9.0.0/24}", "duplicate"),
        ("allow:\n  - from: berlin\n    to: *\n", "line 6"),
    ] {
        plan("", &format!("{OFFICES}{allow}")).assert_refused(&[words]);
    }
}

#[test]
fn the_two_profiles_do_not_mix() {
    for flag in
        ["--side", "--seed-pods", "--topology", "--compat", "--path", "--peer", "--proxy-gid", "--fragment-rate"]
    {
        plan(&format!("{flag} 1"), OFFICES).assert_refused(&[&format!("{flag}: it belongs to a seed or shoot end")]);
    }
    plan("--pool shoot-pods=245.0.0.0/8", OFFICES).assert_refused(&["--pool", "write a range such as 10.192.0.0/10"]);
    for (flags, words) in [
        ("--site a", "belongs to a file with `sites`"),
        ("-o wireguard", "for sites only"),
        ("-o routes", "for sites only"),
        ("--side seed -o openvpn --dir ccd", "for sites only"),
    ] {
        crate::plan(&format!("{PODS} {flags}"), &[], None).assert_refused(&[words]);
    }
    crate::plan("--site acme", &[], None).assert_refused(&["sites: it is not given"]);
}

#[test]
fn a_format_for_one_gateway_needs_a_site_that_it_suits() {
    for format in ["nft", "wireguard", "routes"] {
        plan(&format!("-o {format}"), HUB).assert_refused(&["--site: it is not given"]);
    }
    plan("--site cole -o nft", HUB).assert_refused(&["no agent"]);
    plan("--dir ccd", HUB).assert_refused(&["add -o openvpn"]);
    plan("--tunnel wg*", HUB).assert_refused(&["--tunnel", "remove the *"]);
}

#[test]
fn control_characters_in_a_file_do_not_reach_the_terminal() {
    let ran = plan("", r#"{sites: {"a\e[2J": {"b\e": 1, dns: {"c\e": 10.0.0.1}}, d: {dns: {"e\e": 10.0.0.1}}}}"#);
    ran.assert_refused(&["not a site's name", "unknown key", "not a zone's name"]);
    assert!(!ran.stderr.contains('\x1b'), "{:?}", ran.stderr);
}

/// `status`, `doctor` and `flows` read an agent's settings back from its JSON.
#[test]
fn an_agents_settings_need_a_site_with_an_agent_and_read_back_from_json() {
    let config = |keys: &str| Config::new(RawSettings::from_text("sites.yaml", &format!("{keys}\n{HUB}")));
    assert!(config("").unwrap_err().to_string().contains("--site: it is not given"));
    assert!(config("site: cole").unwrap_err().to_string().contains("agent: none"));

    let original = config("site: noc\nothers: leave\ntunnel: [tun1, wg0]\nmss: 1300").unwrap();
    let again = Config::new(RawSettings::from_text("status", &original.raw.to_json().to_string())).unwrap();
    assert_eq!(again.profile, original.profile);
    assert_ne!(config("site: noc").unwrap().profile, original.profile);
}
