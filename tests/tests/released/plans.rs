//! Given settings keep their plan, and what `twinat plan` prints for them.
//!
//! A fact names its settings by their line in `plan-settings.txt` or `end-settings.txt`, and holds digests of long text.

use serde_json::Value;
use sha2::{Digest, Sha256};
use twinat_lab::Netns;
use twinat_lab::recording::{ARROW, Facts};

use crate::{exit_code, items, json, run, samples, without_comments};

#[test]
fn settings_keep_their_aliases_and_their_plan_id() {
    let (netns, mut facts) = (Netns::new("plans"), Facts::default());
    for (line, flags) in (1..).zip(samples::plans()) {
        let outcome = run(&netns, &format!("plan -o json {flags}"));
        let result = match exit_code(&outcome) {
            0 => summary(&json(&outcome)),
            code => format!("exit {code}"),
        };
        facts.add(format!("plan-settings.txt:{line:03}{ARROW}{result}"));
    }
    facts.assert_as_released("plans.txt");
}

#[test]
fn settings_keep_their_openvpn_lines_and_their_config_file() {
    let formats = ["-o openvpn", "-o config", "-o config --pin"];
    printed_for_each_end(&formats, released_lines).assert_as_released("openvpn-and-config.txt");
}

/// Unlike the others, this is no promise to users. It shows that a change leaves the rules alone. A change that is meant
/// to alter them records `rules.txt` anew: see docs/testing.md.
#[test]
fn settings_keep_their_rules() {
    printed_for_each_end(&["-o nft"], |_, text| text.to_owned()).assert_as_released("rules.txt");
}

/// OpenVPN may be given further options. Those that the release printed must stay exactly as they were. For a tap
/// device, on which OpenVPN refuses them, the iroutes are now commented out.
fn released_lines(format: &str, text: &str) -> String {
    const RELEASED_OPTIONS: [&str; 3] = ["max-routes-per-client ", "iroute ", "iroute-ipv6 "];
    let is_held =
        |line: &&str| format != "-o openvpn" || RELEASED_OPTIONS.iter().any(|option| line.starts_with(option));
    without_comments(
        &text.lines().map(|line| line.trim_start_matches(';')).filter(is_held).collect::<Vec<_>>().join("\n"),
    )
}

/// `normalize` gets the format and the text.
fn printed_for_each_end(formats: &[&str], normalize: fn(&str, &str) -> String) -> Facts {
    let (netns, mut facts) = (Netns::new("plans"), Facts::default());
    for (line, flags) in (1..).zip(samples::ends()) {
        for format in formats {
            let outcome = run(&netns, &format!("plan {format} {flags}"));
            let result = match exit_code(&outcome) {
                0 => digest(&normalize(format, &outcome.stdout)),
                code => format!("exit {code}"),
            };
            facts.add(format!("end-settings.txt:{line:03} {format}{ARROW}{result}"));
        }
    }
    facts
}

/// Reads only the released fields, so that a new one changes nothing.
fn summary(plan: &Value) -> String {
    let list = |name: &str, fields: &[&str]| {
        let values = items(&plan[name]).iter().flat_map(|item| fields.iter().map(|field| item.pointer(field)));
        digest(&values.map(|value| value.expect("a released field").to_string()).collect::<String>())
    };
    let pools =
        ["seed-pods", "shoot-pods", "shoot-services", "shoot-nodes"].map(|class| plan["pools"][class].to_string());
    format!(
        "id={} translate={} mappings={} overlaps={} ranges={} pools={}",
        plan["id"],
        plan["translate"],
        list("mappings", &["/class", "/real", "/alias"]),
        list("overlaps", &["/seed/class", "/seed/cidr", "/shoot/class", "/shoot/cidr"]),
        list("ranges", &["/class", "/cidr"]),
        digest(&pools.concat()),
    )
}

fn digest(text: &str) -> String {
    format!("{:.10x}", Sha256::digest(text))
}
