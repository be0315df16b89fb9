//! Commands, flags, variables, config keys and exit codes.

use twinat_lab::kube::repository;
use twinat_lab::recording::{ARROW, Facts};
use twinat_lab::{Netns, Scratch};

use crate::{exit_code, run, without_comments};

const RANGES: &str = "--seed-pods 10.1.0.0/16 --shoot-pods 10.1.0.0/16";

/// Every released setting, with a value that is not its default.
const SETTINGS: [(&str, &str); 30] = [
    ("seed-pods", "10.9.0.0/16,2001:db8::/64"),
    ("seed-services", "10.2.0.0/16"),
    ("seed-nodes", "10.3.0.0/16"),
    ("shoot-pods", "10.4.0.0/16=244.7.0.0/16"),
    ("shoot-services", "10.5.0.0/16"),
    ("shoot-nodes", "10.6.0.0/24,10.6.1.1"),
    ("topology", "ha"),
    ("translate", "on-overlap"),
    ("compat", "vpn2"),
    ("pool", "shoot-pods=250.0.0.0/8"),
    ("side", "shoot"),
    ("tunnel", "tap0,tap1,vpn*"),
    ("routes", "leave"),
    ("mss", "1200"),
    ("proxy-gid", "7,8"),
    ("proxy-uid", "9"),
    ("proxy-mark", "0x10"),
    ("path", "tap0@fd00::20,tap1"),
    ("path-interval", "250ms"),
    ("path-misses", "5"),
    ("learn-timeout", "1h"),
    ("peer", "fd00::20"),
    ("probe-port", "7000"),
    ("on-mismatch", "warn"),
    ("lock-table", "off"),
    ("resync-interval", "5s"),
    ("set-sysctls", "true"),
    ("listen", "[::1]:9000"),
    ("log-format", "json"),
    ("log-level", "debug"),
];

#[test]
fn every_command_keeps_its_flags() {
    let (netns, mut facts) = (Netns::new("help"), Facts::default());
    let help = run(&netns, "--help").success();
    add_options(&mut facts, "twinat", &help);
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in list.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).filter(|name| !name.is_empty()) {
        facts.add(command);
        add_options(&mut facts, command, &run(&netns, &format!("help {command}")).success());
    }
    facts.assert_as_released("flags.txt");
}

#[test]
fn every_setting_works_as_a_flag_a_variable_and_a_config_key() {
    let (netns, folder, mut facts) = (Netns::new("settings"), Scratch::new(), Facts::default());
    for (key, value) in SETTINGS {
        let required = [("seed-pods", "10.1.0.0/16"), ("shoot-pods", "10.1.0.0/16"), ("side", "seed")];
        let others = required.iter().filter(|(other, _)| *other != key);
        let others: String = others.map(|(key, value)| format!(" --{key}={value}")).collect();
        let file = folder.write("twinat.yaml", format!("{key}: \"{value}\"\n"));
        let lines = [
            format!("plan -o config {others} --{key}={value}"),
            format!("{}={value} plan -o config {others}", variable(key)),
            format!("plan -o config {others} --config {}", file.display()),
        ];
        let [by_flag, by_variable, by_file] = lines.map(|line| without_comments(&run(&netns, &line).success()));
        assert_eq!([&by_variable, &by_file], [&by_flag; 2], "{key}");
        facts.add(format!("{key}={value}{ARROW}{by_flag}"));
    }
    facts.assert_as_released("settings.txt");
}

#[test]
fn flags_beat_variables_which_beat_the_file_which_beats_vpn2s_variables() {
    let (netns, folder, mut facts) = (Netns::new("sources"), Scratch::new(), Facts::default());
    let file = folder.write("twinat.json", r#"{"shoot-pods": ["10.5.0.0/16"], "pool": {}}"#).display().to_string();
    let vpn2 = "SEED_POD_NETWORK=10.1.0.0/16 SHOOT_POD_NETWORKS=10.1.0.0/16 SHOOT_SERVICE_NETWORKS=10.3.0.0/16 \
                SHOOT_NODE_NETWORKS=10.4.0.0/24,10.4.1.0/24 IS_HA=true IS_SHOOT_CLIENT=true";
    for line in [
        "plan",
        "TWINAT_CONFIG=FILE plan",
        "TWINAT_CONFIG=FILE TWINAT_SHOOT_PODS= plan",
        "TWINAT_CONFIG=FILE TWINAT_SHOOT_PODS=10.6.0.0/16 plan",
        "TWINAT_CONFIG=FILE TWINAT_SHOOT_PODS=10.6.0.0/16 plan --shoot-pods 10.7.0.0/16",
    ] {
        let config = run(&netns, &format!("{vpn2} {} -o config", line.replace("FILE", &file))).success();
        facts.add(format!("{line}{ARROW}{}", without_comments(&config)));
    }
    facts.assert_as_released("sources.txt");
}

/// A command that reads a variable names it when its value is bad.
#[test]
fn every_command_reads_the_variables_that_it_read() {
    let (netns, mut facts) = (Netns::new("variables"), Facts::default());
    let names = SETTINGS.map(|(key, _)| variable(key));
    let bad_values = names.each_ref().map(|name| format!("{name}=not/valid")).join(" ");
    for command in ["run --once", "plan", "doctor", "flows", "translate 10.1.0.1"] {
        let outcome = run(&netns, &format!("{bad_values} {command}"));
        let words: Vec<_> = outcome.stderr.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
        for name in names.iter().filter(|name| words.contains(&name.as_str())) {
            facts.add(format!("{command} reads {name}"));
        }
    }
    facts.assert_as_released("variables.txt");
}

/// The codes that need a running agent are in `reports.rs`.
#[test]
fn every_command_keeps_its_exit_codes() {
    let (netns, mut facts) = (Netns::new("exit-codes"), Facts::default());
    let manifests = repository("tests/data/landscape.yaml").display().to_string();
    for line in [
        "",
        "--version",
        "no-such-command",
        "plan RANGES",
        "plan",
        "plan RANGES --no-such-flag",
        "plan RANGES -o nft",
        "plan --seed-pods 2001:db8::/64 --shoot-pods 2001:db8::/64",
        "plan --seed-pods 10.0.0.0/8 --shoot-pods 10.0.0.0/8,11.0.0.0/8",
        "plan --seed-pods 10.0.0.0/8 --shoot-pods 244.0.0.0/16",
        "plan RANGES --compat vpn2 --translate always",
        "plan --config /no/such/file",
        "plan --from MANIFESTS --shoot garden-shop/billing",
        "plan --from MANIFESTS --shoot no-such-shoot",
        "run --once RANGES",
        "run --once RANGES --side seed",
        "flows RANGES --side seed",
        "cleanup",
        "status",
        "doctor RANGES --side seed",
        "doctor --target nowhere",
        "flows",
        "flows --class seed-pods",
        "translate RANGES 244.0.0.1",
        "translate RANGES 192.0.2.1",
        "translate RANGES nonsense",
        "translate RANGES --text",
        "translate RANGES --pcap MANIFESTS --write -",
        "check MANIFESTS",
        "check MANIFESTS -o table",
        "check MANIFESTS -o github",
        "check /no/such/file",
        "check --list-rules",
        "node",
        "completions bash",
        "completions no-such-shell",
        "man run",
        "man no-such-command",
    ] {
        let outcome = run(&netns, &line.replace("RANGES", RANGES).replace("MANIFESTS", &manifests));
        facts.add(format!("twinat {line}{ARROW}exit {}", exit_code(&outcome)));
    }
    facts.assert_as_released("exit-codes.txt");
}

fn variable(key: &str) -> String {
    format!("TWINAT_{}", key.to_uppercase().replace('-', "_"))
}

/// Adds the names, choices, default and variable of each option in a command's help.
fn add_options(facts: &mut Facts, command: &str, help: &str) {
    for option in option_entries(help) {
        let mut lines = option.lines();
        let synopsis = lines.next().unwrap_or_default().trim().split("  ").next().unwrap_or_default();
        let (short, synopsis) = synopsis.split_once(", ").map_or((None, synopsis), |(short, rest)| (Some(short), rest));
        let name = synopsis.split([' ', '[']).next().unwrap_or_default();
        let mut add = |detail: &str| facts.add(format!("{command} {name} {detail}"));

        add(if synopsis.contains(" <") { "takes a value" } else { "stands alone" });
        short.into_iter().for_each(|short| add(&format!("is also {short}")));

        let text = option.split_whitespace().collect::<Vec<_>>().join(" ");
        let inline = between(synopsis, "<", ">").filter(|value| !value.contains(char::is_uppercase));
        let inline = inline.into_iter().flat_map(|choices| choices.split('|'));
        let bracketed = between(&text, "[possible values: ", "]").into_iter().flat_map(|choices| choices.split(", "));
        let listed = lines.filter_map(|line| line.trim().strip_prefix("- ")?.split(':').next());
        inline.chain(bracketed).chain(listed).for_each(|choice| add(&format!("accepts {choice}")));

        // A default of several words is a description, which may be reworded.
        if let Some(default) = between(&text, "[default: ", "]").filter(|default| !default.contains(' ')) {
            add(&format!("defaults to {default}"));
        }
        if let Some(variable) = between(&text, "[env: ", "=") {
            add(&format!("reads {variable}"));
        }
    }
}

/// Each option's first line, with the more deeply indented lines that describe it.
fn option_entries(help: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines().take_while(|line| !line.starts_with("Examples:")) {
        if line.starts_with("  -") || line.starts_with("      --") {
            entries.push(format!("{line}\n"));
        } else if let Some(entry) = entries.last_mut().filter(|_| line.starts_with("       ")) {
            entry.extend([line, "\n"]);
        }
    }
    entries
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
