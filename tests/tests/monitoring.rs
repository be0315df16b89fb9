//! The alerts and the dashboard in deploy/, as promtool sees them.

use serde_json::{Value, json};
use twinat_lab::kube::repository;
use twinat_lab::*;

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

#[test]
fn the_alerts_pass_their_cases_and_the_dashboards_queries_parse() {
    let (netns, cases) = (Netns::new("promtool"), "deploy/monitoring/alerts.test.yaml");
    netns.run(&format!("promtool test rules {}", repository(cases).display()));
    for alert in read("deploy/chart/alerts.yaml").lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(read(cases).contains(alert), "{alert} has no case");
    }

    let dashboard: Value = read("deploy/monitoring/dashboard.json").parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "5m"));
    let rules: Vec<_> =
        queries.enumerate().map(|(at, expr)| json!({"record": format!("q{at}"), "expr": expr})).collect();
    let folder = Scratch::new();
    let file = folder.write("rules.yaml", json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string());
    assert!(netns.run(&format!("promtool check rules {}", file.display())).contains("25 rules found"));
}
