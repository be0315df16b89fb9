//! Folders that hold kustomizations.

use crate::networks::aws;
use crate::support::*;

const NODES: &str = "kind: Shoot\nmetadata: {name: a}\nspec:\n  networking: {nodes: 10.250.0.0/16}\n";

/// A base whose shoot lacks its nodes, and an overlay with this kustomization.
fn tree(overlay: &str) -> Folder {
    Folder::new()
        .file("base/kustomization.yaml", "resources: [shoot.yaml, 'https://example.invalid/base']")
        .file("base/shoot.yaml", yaml(&[aws().net("nodes: null")]))
        .file("prod/kustomization.yml", format!("resources: [../base]\n{overlay}"))
}

/// Each as `rule file:line object`.
#[track_caller]
fn findings(folder: &Folder, path: &str) -> Vec<String> {
    let line = |at: serde_json::Value| format!("{} {}:{} {}", at["rule"], at["file"], at["line"], at["objects"][0]);
    folder.run(&format!("check {path} -o json")).findings().into_iter().map(|at| line(at).replace('"', "")).collect()
}

#[test]
fn each_way_to_write_a_patch_completes_the_base() {
    let operation = "[{op: add, path: /spec/networking/nodes, value: 10.250.0.0/16}]";
    let inline = format!("{:?}", NODES);
    for (overlay, file) in [
        ("patches: [{path: patch.yaml}]".into(), NODES),
        ("patchesStrategicMerge: [patch.yaml]".into(), NODES),
        (format!("patches: [{{patch: {inline}}}]"), ""),
        (format!("patchesStrategicMerge: [{inline}]"), ""),
        (
            "patches: [{path: patch.yaml, target: {kind: Shoot, name: '.*'}}]".into(),
            &NODES.replace("name: a", "name: any"),
        ),
        ("patchesJson6902: [{path: patch.yaml, target: {kind: Shoot, name: a}}]\nnamePrefix: x-".into(), operation),
        ("components: [../nodes]".into(), ""),
    ] {
        let folder = tree(&overlay)
            .file("prod/patch.yaml", file)
            .file("nodes/Kustomization", "kind: Component\npatches: [{path: nodes.yaml}]")
            .file("nodes/nodes.yaml", NODES);
        for path in [".", "prod", "prod/kustomization.yml"] {
            assert_eq!(findings(&folder, path), [""; 0], "{overlay} in {path}");
        }
        assert_eq!(folder.run("check . -o json").json()["summary"]["shoots"], 1);
    }
    for overlay in ["", "patches: [{path: patch.yaml, target: {kind: Shoot, namespace: other}}]"] {
        let found = findings(&tree(overlay).file("prod/patch.yaml", if overlay.is_empty() { "" } else { NODES }), ".");
        assert!(matches!(&found[..], [only] if only.starts_with("range-missing ./base/shoot.yaml")), "{found:?}");
    }
}

#[test]
fn a_finding_points_at_the_patch_and_names_the_object_as_it_is_built() {
    let folder = tree("patches: [{path: patch.yaml}]\nnamespace: live\nnameSuffix: -eu")
        .file("prod/patch.yaml", NODES.replace("}\n", "}\n\n").replace("/16", "/16, pods: 10.251.0.0/16"));
    assert_eq!(findings(&folder, "prod"), ["network-overlap prod/patch.yaml:5 live/a-eu"]);
    folder.run("check prod").says("pods: 10.251.0.0/16");
}

#[test]
fn operations_reach_into_lists_and_a_patch_can_delete() {
    let with = |operation: &str| {
        let operations = format!("[{{op: add, path: /spec/networking/nodes, value: 10.250.0.0/16}}, {operation}]");
        let folder = tree("patches: [{path: patch.json, target: {kind: Shoot}}]").file("prod/patch.json", operations);
        findings(&folder, "prod").iter().map(|line| line.split(' ').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let zones = "/spec/provider/infrastructureConfig/networks/zones";
    assert_eq!(
        with(&format!("{{op: add, path: {zones}/-, value: {{name: b, workers: 10.250.0.0/20}}}}")),
        ["network-overlap"]
    );
    assert_eq!(with(&format!("{{op: replace, path: {zones}/0/public, value: 10.9.0.0/24}}")), ["network-contains"]);
    assert_eq!(with(&format!("{{op: remove, path: {zones}/0}}")), ["network-missing"]);
    assert_eq!(with(&format!("{{op: remove, path: {zones}/7}}")), ["kustomize-partial"]);

    let deleted = tree("patches: [{path: patch.yaml}]")
        .file("prod/patch.yaml", "kind: Shoot\nmetadata: {name: a}\n$patch: delete");
    deleted.run("check .").refuses("no Shoot or Seed");
}

#[test]
fn what_is_not_applied_draws_a_warning_that_can_be_ignored() {
    for part in ["replacements: []", "patchesJson6902: [{path: patch.yaml, target: {labelSelector: tier=1}}]"] {
        let folder = tree(&format!("{part}\npatches: [{{path: patch.yaml}}]")).file("prod/patch.yaml", NODES);
        assert_eq!(findings(&folder, "prod"), ["kustomize-partial prod/kustomization.yml:2 null"]);
        assert_eq!(findings(&folder, "prod --ignore kustomize-partial"), [""; 0]);
    }
}

#[test]
fn a_mistyped_path_key_or_name_draws_a_warning_from_check_and_from_plan() {
    for (overlay, words) in [
        ("components: [../ndoes]", "no such folder"),
        ("patches: [{path: pacth.yaml}]", "no such file"),
        ("patchs: []", "this key is not applied"),
        ("patches: [{path: other.yaml}]", "no object has the kind, name and namespace"),
    ] {
        let folder = tree(&format!("{overlay}\npatchesStrategicMerge: [patch.yaml]"))
            .file("prod/patch.yaml", NODES)
            .file(
                "prod/other.yaml",
                if overlay.contains("other") { NODES.replace("name: a", "name: b") } else { "".into() },
            )
            .file("seed.yaml", yaml(&[seed()]));
        assert_eq!(findings(&folder, "prod").len(), 1, "{overlay}");
        assert!(!folder.run("check prod").says(words).stdout.contains("= in:"));
        assert!(folder.run("plan --from prod --from seed.yaml").stderr.contains(words), "{overlay}");
    }
}

#[test]
fn a_cycle_an_explosion_and_a_broken_file_are_refused() {
    tree("").file("base/kustomization.yaml", "resources: [../prod]").run("check .").refuses("includes itself");
    tree("").file("base/shoot.yaml", "kind: [").run("check .").refuses("base/shoot.yaml");
    let doubling = |folder: Folder, level: u32| {
        folder.file(&format!("{level}/kustomization.yaml"), format!("resources: [../{0}, ../{0}]", level + 1))
    };
    (0..30).fold(Folder::new(), doubling).run("check 0").refuses("more than 50000 files");
}
