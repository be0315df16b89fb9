use serde_json::Value;

use crate::{PODS, plan};

const CLEAN: &str = "topology: ha\nseed-pods: 10.100.0.0/16\nshoot-pods:\n  - 10.100.0.0/16\n  - 2001:db8::/64\n\
                     shoot-nodes: 10.250.0.1/32\n";

#[test]
fn a_flag_beats_the_environment_which_beats_the_file_which_beats_vpn2() {
    let variables = [("SHOOT_NODE_NETWORKS", "10.4.0.0/16"), ("TWINAT_SHOOT_NODES", "10.2.0.0/16")];
    let file = Some(&b"shoot-nodes: 10.3.0.0/16"[..]);
    for (flag, variables, file, expected) in [
        ("--shoot-nodes 10.1.0.0/16", &variables[..], file, "10.1.0.0/16"),
        ("", &variables, file, "10.2.0.0/16"),
        ("", &[variables[0], ("TWINAT_SHOOT_NODES", "")], file, "10.3.0.0/16"),
        ("", &variables[..1], None, "10.4.0.0/16"),
    ] {
        let settings = plan(&format!("{PODS} {flag} -o config"), variables, file).text();
        assert!(settings.contains(&format!("shoot-nodes:\n  - {expected}\n")), "{settings}");
    }
}

#[test]
fn what_people_really_type_gives_the_clean_plan() {
    let variables = [
        ("TWINAT_TOPOLOGY", "HA"),
        ("TWINAT_SEED_PODS", " 10.100.0.0/16 "),
        ("TWINAT_SHOOT_PODS", "10.100.0.0/16 , 2001:DB8::/64,"),
        ("TWINAT_SHOOT_SERVICES", ""),
        ("TWINAT_SHOOT_NODES", "10.250.0.1"),
        ("TWINAT_CONFIG", ""),
    ];
    assert_eq!(plan("-o json", &variables, None).json(), clean());
    let repeated = format!("{PODS} --shoot-pods=2001:db8::/64 --shoot-nodes 10.250.0.1, --topology Ha -o JSON");
    assert_eq!(plan(&repeated, &[], None).json(), clean());
}

#[test]
fn a_file_gives_the_clean_plan_however_it_was_saved() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files: [Vec<u8>; 8] = [
        format!("\u{feff}{CLEAN}").into(),
        CLEAN.replace('\n', "\r\n").into(),
        utf16(&format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"))),
        CLEAN.trim_end().into(),
        format!("# the gateway\n---\n{CLEAN}shoot-services:  # none yet\n---\n").into(),
        CLEAN.replace("\n  - 10.100.0.0/16\n  -", " 10.100.0.0/16,").into(),
        CLEAN.replace("seed-pods:", "seed-pods: &pods").replace("- 10.100.0.0/16", "- *pods").into(),
        "{\n\t\"topology\": \"ha\", \"seed-pods\": \"10.100.0.0/16\", \"set-sysctls\": \"true\", \"mss\": 1300,\n\t\
         \"shoot-pods\": [\"10.100.0.0/16\", \"2001:db8::/64\"], \"shoot-nodes\": [\"10.250.0.1\"]\n}"
            .into(),
    ];
    for file in files {
        assert_eq!(plan("-o json", &[], Some(&file)).json(), clean(), "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn vpn2s_variables_make_it_decide_as_vpn2_does() {
    let translates = |is_ha, flags: &str| {
        let variables = [("SEED_POD_NETWORK", "10.1.0.0/16"), ("SHOOT_POD_NETWORKS", "10.2.0.0/16"), ("IS_HA", is_ha)];
        plan(&format!("{flags} -o json"), &variables, None).json()["translate"] == true
    };
    for (yes, no) in ["1", "t", "T", "TRUE", "true", "True"].into_iter().zip(["0", "f", "F", "FALSE", "false", ""]) {
        assert_eq!((translates(yes, ""), translates(no, "")), (false, true), "{yes} and {no}");
    }
    assert!(!translates("true", "--seed-nodes 10.2.0.0/24"));
    assert!(translates("true", "--seed-nodes 10.2.0.0/24 --compat none"));
}

#[test]
fn the_side_is_never_guessed_from_a_missing_variable() {
    let rules = |variables: &[(&str, &str)]| plan(&format!("{PODS} -o nft"), variables, None);
    assert!(rules(&[("IS_SHOOT_CLIENT", "true")]).text().contains("masquerade"));
    assert!(rules(&[("IS_SHOOT_CLIENT", "false")]).text().contains("skgid"));
    rules(&[("IS_SHOOT_CLIENT", "")]).assert_refused(&["--side"]);
    rules(&[]).assert_refused(&["--side"]);
}

fn clean() -> Value {
    plan("-o json", &[], Some(CLEAN.as_bytes())).json()
}
