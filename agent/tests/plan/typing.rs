//! Values as people type them: in flags, variables, config files and site files alike.

use crate::{PODS, Ran, plan};

/// Gives one range in each of the four ways.
fn everywhere(range: &str) -> [Ran; 4] {
    let sites = format!("sites:\n  east: {{networks: '{range}'}}\n  west: {{networks: 192.168.1.0/24}}");
    [
        plan(&format!("{PODS} -o json --shoot-nodes={}", range.replace(' ', "\u{2423}")), &[], None),
        plan(&format!("{PODS} -o json"), &[("TWINAT_SHOOT_NODES", range)], None),
        plan(&format!("{PODS} -o json"), &[], Some(format!("shoot-nodes: {range}").as_bytes())),
        plan("-o json", &[], Some(sites.as_bytes())),
    ]
}

#[test]
fn a_netmask_is_as_good_as_a_prefix_length() {
    let expected = everywhere("10.0.0.0/16").map(Ran::text);
    for range in ["10.0.0.0/255.255.0.0", "10.0.0.0 255.255.0.0", "10.0.0.0  255.255.0.0", "10.0.0.0 / 255.255.0.0"] {
        assert_eq!(everywhere(range).map(Ran::text), expected, "{range}");
    }
}

#[test]
fn each_slip_in_a_range_is_named_with_its_remedy() {
    for (range, words) in [
        ("010.0.0.0/16", &["leading zero", "write 10.0.0.0/16"][..]),
        ("10.0.0.0/24=242.000.1.0/24", &["leading zero", "write 242.0.1.0/24"]),
        ("10.0.0.1-10.0.0.9", &["no prefix", "10.0.0.1/32, 10.0.0.2/31, 10.0.0.4/30, 10.0.0.8/31"]),
        ("10.0.0.0 - 10.0.0.255", &["write 10.0.0.0/24"]),
        ("10.0.0.0 0.0.255.255", &["wildcard mask", "write 10.0.0.0/16"]),
        ("10.0.0.0/255.0.255.0", &["gap"]),
        ("10.0.0.0,255.255.0.0", &["is a netmask"]),
        ("10.0.0.0/16 10.1.0.0/16", &["with commas"]),
        ("10.0.0.0/16;10.1.0.0/16", &["with commas"]),
        ("10.0.0.0/24->242.0.1.0/24", &["write 10.0.0.0/24=242.0.1.0/24"]),
        ("10.0.0/24", &["four parts"]),
        ("10.0.256.0/24", &["256 is more"]),
    ] {
        everywhere(range).iter().for_each(|ran| ran.assert_refused(words));
    }
    plan(&format!("{PODS} --peer 010.8.0.2"), &[], None).assert_refused(&["write 10.8.0.2"]);
}

#[test]
fn rules_in_the_wrong_place_or_without_brackets_get_a_hint() {
    let sites = "sites:\n  east: {networks: 10.1.0.0/24}\n  west: {networks: 10.2.0.0/24}\n";
    let with = |rules: &str| plan("", &[], Some(format!("{sites}{rules}").as_bytes()));
    with("allow: [{from: east, to: west, ports: [tcp/80,tcp/443]}]").text();
    with("allow: [{from: east, to: west, ports: tcp/80,tcp/443}]").assert_refused(&["\"tcp/443\"", "in [ ]"]);
    with("  allow: [{from: east, to: west}]").assert_refused(&["with no indent"]);
}

#[test]
fn a_repeated_range_draws_one_warning() {
    let warnings = |ranges| plan(&format!("{PODS} --shoot-nodes {ranges}"), &[], None).text();
    assert!(!warnings("10.0.0.0/16,10.1.0.0/16").contains("warning"));
    assert_eq!(warnings("10.0.0.0/16,10.0.0.0/16,10.0.0.0/16").matches("listed 3 times").count(), 1);
}

#[test]
fn a_number_that_yaml_could_read_as_octal_is_refused_unless_it_is_quoted() {
    let with = |line: &str| plan(&format!("{PODS} -o config"), &[], Some(line.as_bytes()));
    with("proxy-gid: 031415").assert_refused(&["\"031415\"", "leading zero"]);
    with("proxy-mark: [1, 010]").assert_refused(&["\"010\"", "leading zero"]);
    let printed = with("proxy-gid: '031415'\nproxy-mark: '010'").text();
    assert_eq!(with(&printed).text(), printed);
}

#[test]
fn a_syntax_error_is_told_by_its_line_and_cause() {
    for (file, words) in [
        ("side: seed\nmss: 1300\nside: shoot", "line 3 has a duplicate of the key \"side\"; keep one"),
        ("sites:\n\teast: {}", "line 2 is indented with a tab"),
        ("sites:\n  east:\n    networks:\u{a0}10.0.0.0/8", "line 3 holds a no-break space"),
        ("allow:\n  - {from: a, to: *}", "line 2 has a value that starts with a sign"),
        ("side: seed\ntunnel: \"tun0", "line 2 leaves a quote open"),
        ("side: seed\nshoot-nodes: [10.0.0.0/8", "line 2 has a bracket with no partner"),
        ("side: seed\n  mss: 1300\n", "line 2 cannot be read; check the indentation"),
    ] {
        plan(PODS, &[], Some(file.as_bytes())).assert_refused(&[words]);
    }
}
