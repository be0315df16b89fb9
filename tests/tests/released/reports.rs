//! The JSON fields of each command, the metrics, and the exit codes that depend on a running agent.

use serde_json::Value;
use twinat_lab::kube::repository;
use twinat_lab::recording::{ARROW, Facts};
use twinat_lab::*;

use crate::{exit_code, items, json, run};

#[test]
fn the_offline_commands_keep_their_json() {
    let (netns, folder, mut facts) = (Netns::new("offline"), Scratch::new(), Facts::default());
    let ranges = "--seed-pods 10.1.0.0/16 --shoot-pods 10.1.0.0/16,10.2.0.1/24";
    let manifests = repository("tests/data/landscape.yaml");
    let mut report = |name: &str, arguments: &str| {
        let report = json(&run(&netns, &format!("{name} -o json {arguments}")));
        facts.add_json_fields(&format!("{name} "), &report);
        report
    };

    report("plan", ranges);
    let capture = capture_of(&packet::udp(socket_address("241.1.0.1", 1), socket_address("244.0.0.1", 2), b"data"));
    for content in [&capture[..], &capture[..capture.len() - 1]] {
        let (input, output) = (folder.write("in.pcap", content), folder.path().join("out.pcap"));
        report("translate", &format!("{ranges} --pcap {} --write {}", input.display(), output.display()));
        std::fs::remove_file(output).unwrap();
    }
    let rows = report("translate", &format!("{ranges} 244.0.0.1 10.1.0.1 192.0.2.1"));
    let findings = report("check", &manifests.display().to_string());
    let rules = report("check", "--list-rules");

    add_values(&mut facts, "translate", &rows, &["input", "class", "real", "alias"]);
    add_values(&mut facts, "check finds", &findings["findings"], &["rule", "severity", "objects", "field", "line"]);
    add_values(&mut facts, "check knows", &rules["rules"], &["rule", "severity"]);
    facts.assert_as_released("offline-json.txt");
}

/// Takes the agents through health and through faults, so that every list has an item and every option a value.
#[test]
fn running_agents_keep_their_json_and_their_metrics() {
    let lab = Lab::builder().ha().build();
    let mut agents = lab.start_agents_with(|agent| agent.config_file().set("lock-table", "off"));
    let (mut fields, mut metrics) = (Facts::default(), Facts::default());

    for (end, agent) in lab.seeds().iter().zip(&mut agents.seeds).chain(lab.shoots().iter().zip(&mut agents.shoots)) {
        agent.reconfigure(|settings| settings.set("mss", 1300));
        end.nft("flush ruleset");
        agent.wait_for_count("drift_repairs_total", &[], 1);
    }
    lab.seed().proxy().wait_for_host("10.100.23.42", "shoot");
    let _open = lab.seed().proxy().connect("10.100.23.42").unwrap();
    let shoot = lab.route_of(lab.seed()).1;
    let ends = [lab.seed(), &lab.shoots()[shoot]];
    let watched = [&agents.seeds[0], &agents.shoots[shoot]];
    for (end, agent) in ends.into_iter().zip(watched) {
        agent.wait_for_peer("agree");
        add_reports(&mut fields, "healthy", end, agent);
        metrics.add_metrics(end.side().name(), &agent.metrics());
    }
    let doctor = json(&run(lab.seed(), &format!("doctor -o json --target 10.96.0.1:{ECHO_PORT}")));
    fields.add_json_fields("seed doctor ", &doctor);
    fields.add(format!("seed doctor --target{ARROW}{}", doctor["target"]["outcome"]));

    for agent in &mut agents.shoots {
        agent.reconfigure(|settings| settings.set("shoot-nodes", "10.251.8.0/22"));
    }
    let watched = [&agents.seeds[0], &agents.shoots[shoot]];
    wait_until("the refusal", || watched[0].status()["peer"]["refused"][0].is_string());
    lab.shoots().iter().for_each(|end| end.set_forwarding(false));
    wait_until("an unready peer", || watched[0].status()["peer"]["peers"][0]["unready"].is_string());
    for (end, agent) in ends.into_iter().zip(watched) {
        wait_until("the conflicts", || agent.status()["peer"]["peers"][0]["conflicts"][0].is_object());
        std::fs::write(agent.config_path(), "no-such-key: 1\n").unwrap();
        wait_until("the failed reload", || agent.status()["reload_error"].is_string());
        add_reports(&mut fields, "faulty", end, agent);
    }

    for (end, agent) in ends.into_iter().zip(watched) {
        let side = end.side().name();
        fields.add(format!("{side} cleanup beside an agent{ARROW}exit {}", exit_code(&run(end, "cleanup"))));
        fields.add(format!("{side} run until SIGTERM{ARROW}{}", agent.stop(Signal::SIGTERM)));
        fields.add_json_fields(&format!("{side} cleanup "), &json(&run(end, "cleanup -o json")));
    }
    fields.assert_as_released("agent-json.txt");
    metrics.assert_as_released("metrics.txt");
}

fn add_reports(facts: &mut Facts, condition: &str, end: &End, agent: &Agent) {
    let side = end.side().name();
    for command in ["status", "doctor", "flows"] {
        let outcome = run(end, &format!("{command} -o json"));
        let report = json(&outcome);
        facts.add(format!("{side} {command} when {condition}{ARROW}exit {}", exit_code(&outcome)));
        facts.add_json_fields(&format!("{side} {command} "), &report);
        match command {
            "status" => facts.add_json_fields(&format!("{side} /status "), &agent.status()),
            "doctor" => add_values(facts, &format!("{side} doctor checks"), &report["checks"], &["name"]),
            _ => {}
        }
    }
    for path in ["/healthz", "/readyz", "/metrics", "/status"] {
        facts.add(format!("{side} GET {path} when {condition}{ARROW}{}", agent.get(path).unwrap().status));
    }
}

/// Adds the values that `fields` have in each item of `list`.
fn add_values(facts: &mut Facts, subject: &str, list: &Value, fields: &[&str]) {
    for item in items(list) {
        let values: Vec<_> = fields.iter().map(|field| item[field].to_string()).collect();
        facts.add(format!("{subject} {}", values.join(" ")));
    }
}

/// A pcap file with one raw IP packet.
fn capture_of(packet: &[u8]) -> Vec<u8> {
    const MAGIC: u32 = 0xa1b2_c3d4;
    const VERSION_2_4: u32 = 4 << 16 | 2;
    const SNAP_LENGTH: u32 = 65535;
    const LINKTYPE_RAW: u32 = 101;
    let length = packet.len() as u32;
    let headers = [MAGIC, VERSION_2_4, 0, 0, SNAP_LENGTH, LINKTYPE_RAW, 0, 0, length, length];
    [headers.map(u32::to_le_bytes).as_flattened(), packet].concat()
}
