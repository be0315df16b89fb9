//! The three formats, the exit status, and the flags that change them.

use std::process::Stdio;

use serde_json::json;

use crate::support::*;

fn landscape() -> Folder {
    Folder::new().file("landscape.yaml", LANDSCAPE)
}

#[test]
fn text_quotes_the_manifest_as_the_manual_shows() {
    let outcome = landscape().run("check landscape.yaml --ignore seed-overlap-ipv4");
    outcome.says("49 |     pods: 100.96.128.0/17\n   |           ^^^^^^^^^^^^^^^ spec.networking.pods");
    assert!(include_str!("../../../docs/check.md").contains(&outcome.stdout), "{}", outcome.stdout);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (1, ""));
}

#[test]
fn json_has_a_record_for_each_finding() {
    let mut findings = landscape().run("check landscape.yaml -o json").findings();
    assert!(findings[1]["message"].take().as_str().unwrap().contains("double NAT applies"));
    let note = json!({
        "severity": "note", "rule": "seed-overlap-ipv4", "objects": ["garden-shop/search", "eu-1"],
        "file": "landscape.yaml", "line": 51, "column": 12, "field": "spec.networking.nodes", "message": null,
    });
    assert_eq!(findings[1], note);
}

#[test]
fn github_gets_workflow_commands() {
    let outcome = Folder::new().file("a,b:100%.yaml", LANDSCAPE).run("check . -o github");
    outcome.says("::error file=a%2Cb%3A100%25.yaml,line=49,col=11,title=shared-pods::");
    outcome.says("\n::notice file=a%2Cb%3A100%25.yaml,line=51,col=12,title=seed-overlap-ipv4::garden-shop/search: ");
    assert_eq!((outcome.status, outcome.stdout.lines().count()), (1, 3));
}

#[test]
fn text_from_a_manifest_stays_text() {
    let mut doc = shoot().net("pods: \"1%0A\\n::error::x\\e[31m\"");
    doc.0["metadata"]["name"] = "a\n::error::y\u{202e}".into();
    let folder = Folder::new().file("in.json", format!("{:#}", doc.0));
    for format in ["text", "github"] {
        let stdout = folder.run(&format!("check in.json -o {format}")).says(r"\n::error::x\u{1b}[31m").stdout.clone();
        assert!(!stdout.contains(['\u{1b}', '\u{202e}']) && !stdout.contains("\n::error::"), "{stdout}");
    }
    folder.run("check in.json -o github").says("1%250A");
}

#[test]
fn of_a_long_line_only_the_value_is_quoted() {
    let list = json!([{"kind": "Secret", "data": "hunter2"}, shoot().net("pods: 10.0.0.1/16").0]).to_string();
    let outcome = Folder::new().file("in.json", &list).run("check in.json");
    let column = list.find("\"10.0.0.1").unwrap() + 1;
    outcome.says(&format!("in.json:1:{column}")).says("... \"10.0.0.1/16\" ...");
    assert!(!outcome.stdout.contains("hunter2") && !outcome.stdout.contains(":::"), "{}", outcome.stdout);
}

#[test]
fn strict_fails_on_warnings_but_not_on_notes() {
    let status = |shoot| check([seed(), shoot]).args("--strict").run().status;
    assert_eq!(status(shoot().net("pods: 10.2.0.0/16")), 0);
    assert_eq!(status(shoot().net("pods: 10.2.0.0/16").set("spec", HA)), 1);
}

#[test]
fn ignore_silences_one_rule_for_one_object() {
    let with = |args| check([shoot(), neighbour()].map(|doc| doc.net("pods: 10.0.0.1/16"))).args(args);
    let outcome = with("--ignore cidr-host-bits:dev/a").finds(&["error cidr-host-bits pods"]);
    assert_eq!((&outcome.findings()[0]["objects"], outcome.stderr.as_str()), (&json!(["dev/b"]), ""));
    let idle = with("--ignore cidr-host-bits:prod/a,pool-fit").finds(&["error cidr-host-bits pods"; 2]);
    assert_eq!(idle.stderr.matches("matches no finding").count(), 2);
    with("--ignore shared-pod").run().refuses("did you mean `shared-pods`?");
    with("--ignore unreadable").run().refuses("cannot be ignored");
}

#[test]
fn a_closed_pipe_keeps_the_exit_status() {
    let (folder, (reader, writer)) = (landscape(), std::io::pipe().unwrap());
    drop(reader);
    let output = folder.command("check .").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.len()), (Some(1), 0));
}

#[test]
fn help_has_examples_and_the_rules_can_be_listed() {
    Folder::new().run("check --help").says("kubectl get shoots,seeds -A -o yaml | twinat check -").says("Exit status");
    Folder::new().run("check --list-rules").says("shared-pods");
    Folder::new().run("check").refuses("<PATH>");
}
