//! The webhooks, asked as an API server asks them.

use super::*;

#[test]
fn a_shoots_options_reach_its_own_shoot_end_and_nothing_else() {
    let [tuned, off, without] = ["tuned", "off", "without"].map(|name| SEED.cluster.create_shoot(name));
    tuned.request("reconcile", Some(json!({"mss": 1200, "canary": false})));
    off.request("reconcile", Some(json!({"shootEnd": false, "mms": 1200})));
    let paths = [(&tuned, "Succeeded"), (&off, "Error")].map(|(shoot, state)| {
        let uid = shoot.wait_for_operation("Create", state)["metadata"]["uid"].take();
        format!("/shoot/{}", uid.as_str().unwrap())
    });
    let (mut webhook, client) = (SEED.webhook(), workloads::shoot_client(&Networks::overlapping()));

    let shoot_end = webhook.review(&paths[0], "kube-system", &client).to_string();
    assert!(
        ["TWINAT_MSS", "TWINAT_CANARY", "mirror.invalid/twinat:1"].iter().all(|word| shoot_end.contains(word)),
        "{shoot_end}"
    );
    assert!(!shoot_end.contains("\"privileged\""));
    assert!(!is_injected(&webhook.review(&paths[1], "kube-system", &client)));
    assert!(!is_injected(&webhook.review("/shoot/unknown", "kube-system", &client)));

    let [first, second] = [&tuned, &off].map(|shoot| webhook.review("/seed", &shoot.namespace, &seed_server()));
    assert!(is_injected(&first) && first == second && !first.to_string().contains("TWINAT_MSS"));
    assert!(!is_injected(&webhook.review("/seed", &without.namespace, &seed_server())));

    let networks = Networks::overlapping();
    for (template, is_an_end) in [
        (workloads::ha_api_server(&networks), true),
        (workloads::ha_seed_server(&networks), false),
        (workloads::api_server(), false),
    ] {
        assert_eq!(is_injected(&webhook.review("/seed", &tuned.namespace, &template)), is_an_end, "{template}");
    }
}

#[test]
fn bad_settings_stop_a_labelled_pod_but_not_gardeners() {
    let shoot = SEED.cluster.create_shoot("invalid");
    shoot.request("reconcile", None);
    shoot.wait_for_operation("Create", "Succeeded");
    let (mut webhook, mut pod) = (SEED.webhook(), seed_server());
    pod["metadata"]["annotations"] = json!({"twinat/config": "shoot-nodes: 10.0.0.0/33"});

    let denied = webhook.review("/labelled", "default", &pod);
    assert!(
        denied["allowed"] == false && denied["status"]["message"].as_str().unwrap().contains("10.0.0.0/33"),
        "{denied}"
    );
    let passed = webhook.review("/seed", &shoot.namespace, &pod);
    assert!(!is_injected(&passed) && passed["warnings"][0].as_str().unwrap().contains("10.0.0.0/33"), "{passed}");

    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = ("v1".into(), "Pod".into(), "vpn".into());
    pod["metadata"]["namespace"] = json!(shoot.namespace);
    SEED.cluster.apply([pod]);
    let is_told = |event: &String| event.starts_with("NotInjected: the pod vpn") && event.contains("10.0.0.0/33");
    wait_until("an Event", || SEED.cluster.events(&shoot.namespace).iter().any(is_told));
}

#[test]
fn a_malformed_or_oversized_request_is_refused_and_the_next_is_served() {
    let nested = "[".repeat(100_000);
    let empty = r#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}"#;
    for (length, body, status, words) in [
        (3, "{,}", 400, "no AdmissionReview"),
        (nested.len(), &nested, 400, "no AdmissionReview"),
        (empty.len(), empty, 400, "it has no request"),
        (1 << 30, "", 413, "larger than 2 MiB"),
        (100, "{", 408, "did not come within"),
    ] {
        let answer = SEED.webhook().post("/labelled", length, body);
        assert!(answer.status == status && answer.body.contains(words), "{answer:?}");
    }
    let mut webhook = SEED.webhook();
    for spec in [json!(7), json!({"containers": "none"}), json!({})] {
        assert_eq!(webhook.review("/labelled", "default", &json!({"metadata": {}, "spec": spec}))["allowed"], false);
    }
    assert!(is_injected(&webhook.review("/labelled", "default", &seed_server())));
    assert_eq!(SEED.replica.metrics().count("controller_admissions_total", &[("result", "malformed")]), 5);
    Netns::new("promtool").feed("promtool check metrics", &SEED.replica.metrics().text).success();
}
