//! Files as people save them, files that are broken, and the limits.

use std::fs::File;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::*;

fn run(content: impl AsRef<[u8]>) -> Outcome {
    Folder::new().file("in.yaml", content).run("check in.yaml -o json")
}

/// The exit status and the findings, less their positions.
fn verdict(outcome: &Outcome) -> (i32, Vec<[Value; 4]>) {
    let essence = |finding: &Value| ["rule", "objects", "field", "message"].map(|key| finding[key].clone());
    let mut findings: Vec<_> = outcome.findings().iter().map(essence).collect();
    findings.sort_by_key(|[rule, ..]| rule.to_string());
    (outcome.status, findings)
}

fn objects() -> Vec<Value> {
    serde_saphyr::from_multiple(LANDSCAPE).unwrap()
}

#[test]
fn the_way_a_file_was_saved_changes_neither_findings_nor_lines() {
    let clean = run(LANDSCAPE);
    assert_eq!((clean.status, clean.findings().len()), (1, 2));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let windows = format!("\u{feff}{}", LANDSCAPE.replace('\n', "\r\n"));
    for content in [
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(LANDSCAPE, u16::to_le_bytes),
        windows.into(),
        LANDSCAPE.replace('\n', "\r").into(),
        LANDSCAPE.replace('\n', "  # größer: 10.0.0.0/8\n").into(),
        LANDSCAPE.replace("---\n", "---\n\u{feff}").into(),
        LANDSCAPE.trim_end().into(),
        LANDSCAPE.replace("false", "\"false\"").replace("maximum: 10", "maximum: '10'").into(),
        LANDSCAPE.replace("false", "No").into(),
        LANDSCAPE.replace("false", "!!bool off").into(),
    ] {
        assert_eq!(run(&content).stdout, clean.stdout, "{}", String::from_utf8_lossy(&content));
    }
}

#[test]
fn lists_and_json_give_the_same_findings() {
    let list = json!({"apiVersion": "v1", "items": objects(), "kind": "List"});
    let [seed, a, b] = objects().try_into().unwrap();
    let bare = |mut object: Value| {
        object.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
        object
    };
    let bare_items = json!([bare(a.clone()), bare(b.clone())]);
    let pretty = serde_json::to_string_pretty(&list).unwrap();
    let clean = verdict(&run(LANDSCAPE));
    for content in [
        yaml(&[Doc(list.clone())]),
        format!("---\n---\n# nothing\n...\n{}\n---\n", LANDSCAPE.replace("---\n", "---\n---\nnull\n---\n")),
        list.to_string(),
        pretty.replace("  ", "\t").replace("/16", "\\/16"),
        pretty.replacen('{', r#"{"note": "\ud83c\udf31","#, 1),
        json!(objects()).to_string(),
        json!({"kind": "List", "items": [list]}).to_string(),
        format!("{seed:#}\n{a}{b}\n"),
        format!(r#"{seed} {{"kind": "ShootList", "items": {bare_items}}}"#),
        format!(r#"{seed} {{"items": {bare_items}, "kind": "ShootList"}}"#),
    ] {
        assert_eq!(verdict(&run(&content)), clean, "{content}");
    }
}

#[test]
fn json_values_in_a_row_keep_their_lines() {
    let [seed, a, b] = objects().try_into().unwrap();
    let content = format!("{seed:#}\n{a:#}\n{b:#}");
    let outcome = run(&content);
    let finding = outcome.findings().into_iter().find(|finding| finding["rule"] == "shared-pods").unwrap();
    let line = content.lines().nth(finding["line"].as_u64().unwrap() as usize - 1).unwrap();
    assert_eq!(&line[finding["column"].as_u64().unwrap() as usize - 1..], "\"100.96.128.0/17\",");
}

#[test]
fn anchors_and_merge_keys_are_followed() {
    let list = "
kind: List
items:
- &first
  kind: Shoot
  metadata: {name: a}
  spec:
    provider: &provider {type: gcp, workers: [{name: w}], infrastructureConfig: {networks: {vpc: {name: main}, subnetWorkers: {name: own}}}}
    networking: &networking {pods: 10.0.0.0/16, services: 10.1.0.0/16, nodes: 10.2.0.0/16}
- <<: *first
  metadata: {name: b}
  spec:
    provider: *provider
    networking: {nodes: 10.4.0.0/16, <<: [{services: 10.3.0.0/16}, *networking]}
";
    let (status, findings) = verdict(&run(list));
    assert_eq!((status, findings.len()), (1, 1));
    assert_eq!(findings[0][..2], [json!("shared-pods"), json!(["a", "b"])]);
}

#[test]
fn folders_are_searched_and_each_file_is_read_once() {
    let [seed, a, b] = objects().try_into().unwrap();
    let folder = (Folder::new().file("all/seed.YML", yaml(&[Doc(seed)])).file("all/deep/a.json", a.to_string()))
        .file("stdin", yaml(&[Doc(b)]))
        .file("all/other.yaml", "kind: Secret\nx: 1\nx: 2\n---\napiVersion: example.org/v1\nkind: Shoot\n---\n- 1")
        .file("all/README.md", "{ not yaml")
        .file("all/.git/config.yaml", "{ not yaml");
    symlink("..", folder.path().join("all/deep/loop")).unwrap();
    symlink("nowhere", folder.path().join("all/result")).unwrap();
    let outcome = folder.run("check all ./all/deep/a.json - -o json");
    assert_eq!(verdict(&outcome), verdict(&run(LANDSCAPE)));
    assert_eq!(outcome.findings()[0]["file"], "<stdin>");
    let summary = &outcome.json()["summary"];
    assert_eq!(["files", "shoots", "seeds", "other_objects"].map(|key| summary[key].clone()), [4, 2, 1, 3]);
}

#[test]
fn one_unreadable_file_does_not_hide_the_findings_in_the_others() {
    let folder = Folder::new().file("a.yaml", "a: 1\nb: [\n").file("b.yaml", LANDSCAPE);
    let text = folder.run("check . gone.yaml");
    text.refuses("./a.yaml:2: cannot read").refuses("gone.yaml: cannot read").says("error[shared-pods]");
    folder.run("check . -o json").refuses("a.yaml").says("\"unreadable\"").says("\"shared-pods\"");
    folder.run("check b.yaml --previous a.yaml -o github").refuses("a.yaml").says("::error file=a.yaml");
    run(format!("{LANDSCAPE}---\n]")).refuses("in.yaml:62").says("\"shared-pods\"");
}

#[test]
fn a_broken_file_is_refused_with_its_cause() {
    run(b"kind: Shoot\n# gr\xf6\xdfer\n").refuses("line 2 is not UTF-8");
    run(LANDSCAPE.replace("---\n", "")).refuses("is a `---` missing");
    run(LANDSCAPE.replace("    nodes: 10.3", "    pods: 10.3"))
        .refuses("in.yaml:10: `spec.networks.pods` is set twice");
    run(LANDSCAPE.replace("\n  name: eu-1", "\n\tname: eu-1")).refuses("indent with plain spaces");
    run(LANDSCAPE.replace("kind: Seed\n", "")).refuses("has no `kind`");
    run("kind: Shoot\n{{- if .Values.x }}\nspec: {}\n").refuses("render it first");
    run("kind: Shoot\n<<<<<<< HEAD\na: 1\n=======\n").refuses("merge conflict");
    run(LANDSCAPE.replace("kind: Shoot", "kind: Shot")).refuses("must be written `Shoot`");
    run(LANDSCAPE.replace("kind: Seed", "kind: ''")).refuses("is not a kind");
    run("a: &a [*a]").refuses("inside its own anchor");
    run(LANDSCAPE.replace("false", "maybe")).says("must be true or false");
}

#[test]
fn input_without_shoots_or_seeds_is_refused() {
    for content in ["", "# only a comment\n", "kind: Secret\n", "kind: List\nitems: []\n", "just text"] {
        run(content).refuses("no Shoot or Seed found in 1 file");
    }
    Folder::new().run("check .").refuses("no Shoot or Seed found in 0 files");
    Folder::new().run("check - --previous -").refuses("not both");
}

#[test]
fn input_past_a_limit_is_refused() {
    let nested = |depth| format!("{LANDSCAPE}extra: {}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(run(nested(99)).status, 1);
    run(nested(100)).refuses("deeper than the limit of 100 levels");
    run("[".repeat(100_000)).refuses("deeper than the limit of 100 levels");
    run("- ".repeat(100_000)).refuses("deeper than the limit of 100 levels");

    let aliases = |levels, copies| {
        let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(copies));
        format!("{LANDSCAPE}a0: &a0 x\n{}", (0..levels).map(level).collect::<String>())
    };
    assert_eq!(run(aliases(6, 10)).status, 1);
    run(aliases(30, 10)).refuses("aliases expand past the limit of 256 MiB");
    run(aliases(200, 1)).refuses("deeper than the limit of 100 levels");
    run(format!("a: [{}]", "1,".repeat(1_000_000))).refuses("limit of 1000000 values");

    let folder = Folder::new();
    File::create(folder.path().join("huge.yaml")).unwrap().set_len((256 << 20) + 1).unwrap();
    folder.run("check huge.yaml").refuses("larger than the limit of 256 MiB");
}

#[test]
fn damaged_manifests_never_crash_it() {
    let mut rng = fastrand::Rng::with_seed(7);
    let pieces =
        ["ü", "\u{1b}", "\t", "\r", "\n", ": ", "- ", "&a ", "*a", "|", "'", "[]", "{}", "~", "/0", "4294967295", "#"];
    let mut folder = Folder::new();
    for number in 0..300 {
        let mut text = LANDSCAPE.to_owned();
        for _ in 0..3 {
            let start = text.floor_char_boundary(rng.usize(..text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..12));
            text.replace_range(start..end, rng.choice(pieces).unwrap());
        }
        folder = folder.file(&format!("{number}.yaml"), text);
    }
    let outcome = folder.run("check . --previous 0.yaml");
    outcome.refuses("cannot read").says("in 300 files");
    assert!(!outcome.stdout.contains('\u{1b}') && !outcome.stderr.contains('\u{1b}'));
}
