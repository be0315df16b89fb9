//! Single addresses, and the command line.

use serde_json::json;

use crate::translate;

#[test]
fn a_real_address_on_both_sides_gives_both_rows_and_an_alias_one() {
    let ran = translate(&["10.100.23.42", "242.0.0.7", "-o", "json"], b"");
    let expected = json!([
        {"input": "10.100.23.42", "class": "seed-pods", "real": "10.100.23.42", "alias": "241.100.23.42"},
        {"input": "10.100.23.42", "class": "shoot-pods", "real": "10.100.23.42", "alias": "244.0.23.42"},
        {"input": "242.0.0.7", "class": "shoot-nodes", "real": "192.168.123.7", "alias": "242.0.0.7"},
    ]);
    assert_eq!((ran.code, ran.json(), &*ran.stderr), (0, expected, ""));
}

#[test]
fn an_address_without_a_mapping_gives_status_1_and_the_others_are_still_shown() {
    let ran = translate(&["244.1.0.0", "244.0.1.2", "2001:db8::1"], b"");
    ran.assert(1, "244.1.0.0 has no mapping");
    ran.assert(1, "IPv6 is never translated");
    let table = "\
INPUT        CLASS       REAL        ALIAS
244.1.0.0    -           -           -
244.0.1.2    shoot-pods  10.100.1.2  244.0.1.2
2001:db8::1  -           -           -
";
    assert_eq!(String::from_utf8_lossy(&ran.stdout), table);
    let json = translate(&["244.1.0.0", "-ojson"], b"").json();
    assert_eq!(json, json!([{"input": "244.1.0.0", "class": null, "real": null, "alias": null}]));
}

#[test]
fn addresses_may_be_pasted_with_ports_and_as_lists() {
    let ran = translate(&["-ojson", "244.0.1.2:443, 244.0.1.2.443,", " [::ffff:244.0.1.2]:80\r\n"], b"");
    let reals: Vec<_> = ran.json().as_array().unwrap().iter().map(|row| row["real"].clone()).collect();
    assert_eq!((ran.code, reals), (0, vec![json!("10.100.1.2"); 3]));
}

#[test]
fn every_bad_address_and_setting_is_named_at_once() {
    let ran = translate(&["244.0.1", "244.0.1.2", "244.0.0.0/16", "\x1b[2J", "--shoot-nodes", "nonsense"], b"");
    for words in ["244.0.1 is not an IP address", "244.0.0.0/16 is not a single address", r"\u{1b}[2J", "nonsense"] {
        ran.assert(2, words);
    }
    assert_eq!(ran.stdout, b"");
    translate(&[""], b"").assert(2, "empty");
}

#[test]
fn a_plan_without_aliases_says_why() {
    translate(&["10.100.0.1", "--topology=ha", "--seed-pods=10.9.0.0/16"], b"").assert(1, "no seed range overlaps");
}

#[test]
fn exactly_one_kind_of_work_is_needed() {
    for args in [&[][..], &["--text", "244.0.0.1"], &["--pcap=-"], &["--write=-"], &["--text", "--write=-"]] {
        translate(args, b"").assert(2, "Usage:");
    }
}
