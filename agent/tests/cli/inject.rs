//! `twinat inject`.

use serde_json::{Value, json};

use super::*;

const MANIFESTS: &str = r#"# A comment.
apiVersion: v1
kind: ConfigMap
metadata: {name: texts}
data: {a: "yes", b: "0400", c: "1e3", d: "null", e: "1:30", f: "two\nlines\n", g: "2026-01-01", h: "n", "on": "0x1f", i: "1_000"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vpn, creationTimestamp: null}
spec:
  unknown: {kept: [1, 2.5, true]}
  template:
    metadata:
      annotations: {twinat/config: "side: seed\nseed-pods: 10.100.0.0/16\nshoot-pods: 10.100.0.0/16"}
    spec:
      initContainers: [{name: setup, image: vpn}]
      containers: [{name: vpn, image: vpn, env: null}]
      volumes: [{name: keys, secret: {secretName: keys, defaultMode: 0400}}]
---
"#;

fn inject(text: impl AsRef<[u8]>, args: &[&str]) -> (Command, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut command = twinat(&["inject", "--image=twinat:1"]);
    command.arg(file.path()).args(args);
    (command, file)
}

fn as_json(text: impl AsRef<[u8]>) -> Value {
    stdout(&mut inject(text, &["-o", "json"]).0).parse().unwrap()
}

#[test]
fn it_adds_two_containers_and_keeps_all_else() {
    let mut list = as_json(MANIFESTS);
    let deployment = &mut list["items"][1];
    let spec = deployment["spec"]["template"]["spec"].take();
    let names: Vec<_> = spec["initContainers"].as_array().unwrap().iter().map(|container| &container["name"]).collect();
    assert_eq!(names, ["twinat-init", "setup", "twinat"]);
    assert!(
        spec["initContainers"][0]["env"].as_array().unwrap().contains(&json!({"name": "TWINAT_SIDE", "value": "seed"}))
    );
    assert_eq!(spec["containers"], json!([{"name": "vpn", "image": "vpn", "env": null}]));
    assert_eq!(spec["volumes"][0]["secret"]["defaultMode"], 0o400);
    assert_eq!(deployment["spec"]["unknown"], json!({"kept": [1, 2.5, true]}));
}

#[test]
fn only_a_sidecar_that_uses_the_fast_path_gets_its_capability_and_memory() {
    for (settings, added, limit) in [
        ("side: shoot", json!(["NET_ADMIN", "BPF"]), "128Mi"),
        (r"side: shoot\nfast-path-flows: 4000", json!(["NET_ADMIN", "BPF"]), "66Mi"),
        (r"side: shoot\nfast-path: off", json!(["NET_ADMIN"]), "64Mi"),
        ("side: seed", json!(["NET_ADMIN"]), "64Mi"),
    ] {
        let list = as_json(MANIFESTS.replace("side: seed", settings));
        let containers = &list["items"][1]["spec"]["template"]["spec"]["initContainers"];
        let added_to = |index: usize| &containers[index]["securityContext"]["capabilities"]["add"];
        assert_eq!((added_to(0), added_to(2)), (&json!(["NET_ADMIN"]), &added), "{settings}");
        assert_eq!(containers[2]["resources"]["limits"]["memory"], limit, "{settings}");
    }
}

#[test]
fn a_second_run_changes_nothing_and_texts_stay_quoted() {
    let once = stdout(&mut inject(MANIFESTS, &[]).0);
    assert_eq!(stdout(&mut inject(&once, &[]).0), once);
    assert_eq!(as_json(&once), as_json(MANIFESTS));
    // Kubernetes reads YAML 1.1, in which each of these would be a number, a date or a boolean.
    for text in ["yes", "0400", "1e3", "null", "n", "on", "0x1f", "1_000"] {
        assert!(once.contains(&format!("\"{text}\"")) || once.contains(&format!("'{text}'")), "{text} in {once}");
    }
    assert_eq!(as_json(as_json(MANIFESTS).to_string()), as_json(MANIFESTS));
}

#[test]
fn a_file_from_windows_gives_the_same() {
    let windows = format!("\u{feff}{}", MANIFESTS.replace('\n', "\r\n"));
    assert_eq!(as_json(&windows), as_json(MANIFESTS));
    assert_eq!(as_json(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), as_json(MANIFESTS));
}

#[test]
fn bad_input_prints_nothing_and_names_the_cause() {
    for (from, to, words) in [
        ("shoot-pods: 10.100.0.0/16", "shoot-pods: 10.100.0.0/33", "Deployment vpn: "),
        ("side: seed\\n", "", "side"),
        ("      initContainers:", "      hostNetwork: true\n      initContainers:", "hostNetwork"),
        ("containers: [{name: vpn, image: vpn, env: null}]", "containers: 7", "no valid pod"),
        ("kind: ConfigMap", "", "document 1 is no Kubernetes object"),
        ("{name: texts}", "{name: texts", "line"),
    ] {
        assert_fails(&mut inject(MANIFESTS.replace(from, to), &[]).0, 2, words);
    }
    assert_fails(&mut twinat(&["inject", "-", "--image=a b"]), 2, "not an image");
}
