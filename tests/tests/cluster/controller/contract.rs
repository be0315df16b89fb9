//! The contract with gardenlet.

use super::*;

const OBJECTS: [&str; 8] = [
    "Secret/managedresource-twinat",
    "Secret/shoot-access-twinat",
    "Secret/twinat-pull",
    "Service/twinat",
    "NetworkPolicy/twinat",
    "ScrapeConfig/shoot-twinat",
    "ScrapeConfig/shoot-twinat-vpn-shoot",
    "ManagedResource/twinat",
];

fn enabled_shoot(name: &str) -> kube::Shoot {
    let shoot = SEED.cluster.create_shoot(name);
    shoot.request("reconcile", None);
    let extension = shoot.wait_for_operation("Create", "Succeeded");
    assert_eq!(extension["metadata"]["finalizers"], json!(["extensions.gardener.cloud/twinat"]));
    assert_eq!(shoot.twinats_objects(), OBJECTS);
    shoot
}

fn wait_until_gone(shoot: &kube::Shoot) {
    wait_until("the Extension to go", || shoot.extension().is_null());
}

#[test]
fn a_shoot_gets_its_objects_back_at_each_reconciliation_and_loses_them_at_deletion() {
    let shoot = enabled_shoot("cycle");
    let manifests = shoot.managed_manifests();
    let of_kind = |kind: &str| manifests.iter().find(|manifest| manifest["kind"] == kind).unwrap();
    SEED.cluster.admit(&manifests.iter().map(Value::to_string).collect::<String>());
    // What Gardener's constraint HibernationPossible asks for.
    let webhook = &of_kind("MutatingWebhookConfiguration")["webhooks"][0];
    assert!(webhook["failurePolicy"] == "Ignore" && webhook["timeoutSeconds"].as_u64().unwrap() <= 15);
    assert!(shoot.get("secret/twinat-pull")["data"][".dockerconfigjson"].is_string());
    assert!(!json!(manifests).to_string().contains("dockerconfigjson"), "the seed's pull secret is in the shoot");
    assert!(of_kind("Secret")["data"]["for-shoots"].is_string());

    SEED.cluster.kubectl(&format!("delete -n {} service/twinat networkpolicy/twinat", shoot.namespace));
    shoot.request("reconcile", None);
    shoot.wait_for_operation("Reconcile", "Succeeded");
    assert_eq!(shoot.twinats_objects(), OBJECTS);

    shoot.hold_managed_resource(true);
    shoot.set_manifest(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    shoot.delete_extension();
    wait_until("the deletion to begin", || {
        !shoot.get("managedresource/twinat")["metadata"]["deletionTimestamp"].is_null()
    });
    holds_for("it waits for the resource manager", brief(), || shoot.twinats_objects() == OBJECTS);
    assert_eq!(shoot.extension()["status"]["lastOperation"]["type"], "Delete");
    shoot.hold_managed_resource(false);
    wait_until_gone(&shoot);
    assert_eq!(shoot.twinats_objects(), [""; 0]);
}

#[test]
fn a_forced_deletion_waits_for_nothing() {
    let shoot = enabled_shoot("forced");
    shoot.hold_managed_resource(true);
    let annotations = json!({"confirmation.gardener.cloud/force-deletion": "true"});
    shoot.set_manifest(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "annotations": annotations}}));
    shoot.delete_extension();
    wait_until_gone(&shoot);
    assert_eq!(shoot.twinats_objects(), ["ManagedResource/twinat"]);
}

#[test]
fn a_hibernated_shoot_is_healthy_and_can_lose_the_extension_in_its_sleep() {
    let shoot = enabled_shoot("asleep");
    for (is_hibernated, reason) in [(true, "Hibernated"), (false, "NoAgent"), (true, "Hibernated")] {
        shoot.set_manifest(json!({"spec": {"hibernation": {"enabled": is_hibernated}}}));
        shoot.request("reconcile", None);
        shoot.wait_for_health("True", reason);
    }
    shoot.delete_extension();
    wait_until_gone(&shoot);
    assert_eq!(shoot.twinats_objects(), [""; 0]);
}

#[test]
fn a_migration_leaves_the_shoots_objects_to_the_next_seed() {
    let source = enabled_shoot("source");
    source.hold_managed_resource(true);
    source.request("migrate", None);
    assert!(source.wait_for_operation("Migrate", "Succeeded")["metadata"]["finalizers"].is_null());
    assert_eq!(source.twinats_objects(), ["ManagedResource/twinat"]);
    assert_eq!(source.get("managedresource/twinat")["spec"]["keepObjects"], true);
    source.request("reconcile", None);

    let target = SEED.cluster.create_shoot("target");
    target.request("wait-for-state", None);
    holds_for("neither is touched", 4 * brief(), || {
        target.twinats_objects().is_empty() && source.twinats_objects().len() == 1
    });
    target.request("restore", None);
    target.wait_for_operation("Restore", "Succeeded");
    assert_eq!(target.twinats_objects(), OBJECTS);
}

#[test]
fn a_bad_provider_config_is_its_owners_error_and_no_other_shoots() {
    let [bad, good] = ["bad", "good"].map(|name| SEED.cluster.create_shoot(name));
    for (config, words) in [
        (json!({"lock-table": "off"}), "\"lock-table\" is no option"),
        (
            json!({"mss": "1200", "shootEnd": 0}),
            "mss must be a number from 536 to 8960; shootEnd must be true or false",
        ),
        (json!({"\u{1b}[2J".repeat(110): 1}), "\\u{1b}[2J"),
    ] {
        bad.request("reconcile", Some(config));
        let error = bad.wait_for_operation("Create", "Error")["status"]["lastError"].take();
        let description = error["description"].as_str().unwrap();
        assert!(description.contains(words) && description.len() <= 1024, "{description}");
        assert_eq!(error["codes"], json!(["ERR_CONFIGURATION_PROBLEM"]));
    }
    assert!(SEED.cluster.events(&bad.namespace).iter().any(|event| event.starts_with("CreateFailed: providerConfig")));
    assert!(is_injected(&SEED.webhook().review("/seed", &bad.namespace, &seed_server())));
    good.request("reconcile", Some(json!({"apiVersion": "twinat/v1", "kind": "Config", "mss": 1200})));
    good.wait_for_operation("Create", "Succeeded");
    good.wait_for_health("True", "NoAgent");

    let fleet = |shoot: &kube::Shoot| SEED.cluster.twinat(&format!("fleet -n {}", shoot.namespace));
    assert!(fleet(&good).success().contains("shoot--lab--good"));
    let listed = fleet(&bad);
    assert!(
        listed.code == Some(1) && listed.stdout.contains("providerConfig") && !listed.stdout.contains('\u{1b}'),
        "{listed:?}"
    );

    bad.request("reconcile", None);
    assert!(bad.wait_for_operation("Create", "Succeeded")["status"]["lastError"].is_null());
}

#[test]
fn an_end_that_gets_no_pods_goes_on_without_twinat() {
    let shoot = enabled_shoot("refused");
    assert!(is_injected(&SEED.webhook().review("/seed", &shoot.namespace, &seed_server())));
    // No controller manager runs, so it gets no pod.
    let labels = json!({"app": "vpn-seed-server"});
    SEED.cluster.apply([json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet",
        "metadata": {"namespace": shoot.namespace, "name": "vpn", "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": seed_server()},
    })]);
    assert!(shoot.wait_for_health("True", "FellBack").contains("the StatefulSet vpn gets no new pod"));
    wait_until("the webhook to know", || {
        !is_injected(&SEED.webhook().review("/seed", &shoot.namespace, &seed_server()))
    });
    wait_until("the empty job to go", || shoot.get("scrapeconfig/shoot-twinat").is_null());
}

#[test]
fn other_extensions_are_left_alone_and_the_heartbeat_is_kept() {
    let other = SEED.cluster.create_shoot("other");
    let mut extension = other.extension_manifest("reconcile", None);
    extension["spec"]["type"] = "dns".into();
    SEED.cluster.apply([extension]);
    enabled_shoot("later");
    assert!(other.extension()["status"].is_null() && other.twinats_objects().is_empty());
    assert!(SEED.cluster.json("get -n twinat lease gardener-extension-heartbeat")["spec"]["renewTime"].is_string());
}

#[test]
fn the_account_cannot_read_other_secrets_or_change_other_objects() {
    let may = |line: &str| {
        SEED.cluster
            .try_kubectl(&format!("auth can-i {line} --as=system:serviceaccount:twinat:twinat-controller"), "")
            .succeeded()
    };
    assert!(may("get secret/shoot-access-twinat -n default") && may("list pods"));
    for line in [
        "get secret/ca -n default",
        "get secret/other -n twinat",
        "list secrets -n twinat",
        "create secrets -n default",
        "create pods",
        "delete pods",
        "patch deployments",
        "patch managedresource/other",
        "patch mutatingwebhookconfiguration/other",
    ] {
        assert!(!may(line), "{line}");
    }
}
