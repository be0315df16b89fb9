//! The objects that a shoot is given: in its control-plane namespace and, through a ManagedResource, in the shoot itself.

use anyhow::Context as _;
use k8s_openapi::ByteString;
use nat_core::Side;
use serde_json::{Value, json};

use super::context::Context;
use super::extension::{Extension, PULL_SECRET};
use crate::kube::controller::settings::Settings;
use crate::kube::events::Notice;
use crate::kube::objects::{Kind, Object};
use crate::kube::pod::names::{INJECTED, SIDECAR_CONTAINER, SIDECAR_PORT};

pub const SEED_PATH: &str = "/seed";
/// The Extension's UID follows, which no other shoot knows.
pub const SHOOT_PATH: &str = "/shoot/";
pub const SHOOT_NAMESPACE: &str = "kube-system";
/// The values of the label `app` on the pods that may be VPN ends.
pub const SEED_APPS: [&str; 2] = ["vpn-seed-server", "kubernetes"];
pub const SHOOT_APPS: [&str; 1] = ["vpn-shoot"];

// The chart's ClusterRole lists these names.
const NAME: &str = "twinat";
pub const ACCESS_SECRET: &str = "shoot-access-twinat";
const MANIFESTS_SECRET: &str = "managedresource-twinat";
const SEED_SCRAPE_CONFIG: &str = "shoot-twinat";
const SHOOT_SCRAPE_CONFIG: &str = "shoot-twinat-vpn-shoot";

/// In the shoot. The chart, if its owner installs that there, has the name `twinat`.
const ACCOUNT: &str = "extension-twinat";

pub fn managed_resource(namespace: &str) -> Object {
    Kind::MANAGED_RESOURCE.named(namespace, NAME)
}

/// All that `apply` may make, apart from the ManagedResource.
pub fn other_objects(namespace: &str) -> impl Iterator<Item = Object> {
    let secrets = [ACCESS_SECRET, MANIFESTS_SECRET, PULL_SECRET].map(|name| (Kind::SECRET, name));
    let scrape_configs = [SEED_SCRAPE_CONFIG, SHOOT_SCRAPE_CONFIG].map(|name| (Kind::SCRAPE_CONFIG, name));
    let others = [(Kind::SERVICE, NAME), (Kind::NETWORK_POLICY, NAME)];
    secrets.into_iter().chain(scrape_configs).chain(others).map(move |(kind, name)| kind.named(namespace, name))
}

/// It waits for nothing in the shoot, whose API server may not exist yet.
pub async fn apply(context: &Context, extension: &Extension) -> anyhow::Result<()> {
    let _permit = context.permits.acquire().await;
    let (settings, namespace) = (&context.settings, extension.namespace());
    let mut manifests = shoot_manifests(settings, extension, &context.bundle()?);
    if let Some(copy) = copy_of_secret(context, extension, &settings.shoot_pull_secret).await? {
        manifests.push(Kind::SECRET.named(SHOOT_NAMESPACE, PULL_SECRET).manifest(copy));
    }
    let file = |manifest: &Value| {
        (
            format!("{}.yaml", manifest["kind"].as_str().unwrap_or_default().to_lowercase()),
            json!(ByteString(manifest.to_string().into())),
        )
    };
    let mut objects = vec![
        (
            Kind::SECRET.named(namespace, MANIFESTS_SECRET),
            json!({"data": manifests.iter().map(file).collect::<Value>()}),
        ),
        (managed_resource(namespace), managed_resource_fields()),
        (Kind::SECRET.named(namespace, ACCESS_SECRET), token_request()),
        (Kind::SERVICE.named(namespace, NAME), metrics_service()),
        (Kind::NETWORK_POLICY.named(namespace, NAME), network_policy(settings)),
    ];
    if let Some(copy) = copy_of_secret(context, extension, &settings.pull_secret).await? {
        objects.insert(0, (Kind::SECRET.named(namespace, PULL_SECRET), copy));
    }
    for (side, name, fields) in [
        (Side::Seed, SEED_SCRAPE_CONFIG, seed_scrape_config()),
        (Side::Shoot, SHOOT_SCRAPE_CONFIG, shoot_scrape_config()),
    ] {
        let object = Kind::SCRAPE_CONFIG.named(namespace, name);
        // Gardener takes a job without targets for a fault.
        match extension.injection(side, settings) {
            Some(_) => objects.push((object, fields)),
            None => _ = context.seed.delete(&object).await.with_context(|| format!("cannot delete {object}"))?,
        }
    }
    let owner = owned_by(&extension.object(), &extension.uid().into());
    for (object, mut fields) in objects {
        fields["metadata"]["ownerReferences"] = owner["ownerReferences"].clone();
        match context.seed.apply(&object, fields).await {
            // This seed has no Prometheus Operator.
            Err(cause) if cause.is_not_found() && object.kind == Kind::SCRAPE_CONFIG => {}
            applied => _ = applied.with_context(|| format!("cannot apply {object}"))?,
        }
    }
    Ok(())
}

/// The metadata of an object that goes when `owner` does.
pub fn owned_by(owner: &Object, uid: &Value) -> Value {
    json!({"ownerReferences": [{"apiVersion": owner.kind.api_version, "kind": owner.kind.name, "name": owner.name, "uid": uid}]})
}

/// gardenlet puts the label on the control-plane namespace of each shoot that has the extension.
pub fn seed_webhook(settings: &Settings, bundle: &ByteString) -> Value {
    let service = json!({"namespace": settings.namespace, "name": settings.name, "path": SEED_PATH});
    webhook(
        json!({"service": service, "caBundle": bundle}),
        json!({"extensions.gardener.cloud/twinat": "true"}),
        &SEED_APPS,
    )
}

/// A pod starts without twinat if the call fails. That, and the short timeout, are what Gardener's constraint
/// `HibernationPossible` asks of a webhook for kube-system.
fn webhook(client_config: Value, namespace_labels: Value, apps: &[&str]) -> Value {
    json!({"webhooks": [{
        "name": "vpn-pods.twinat.invalid",
        "clientConfig": client_config,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": namespace_labels},
        "objectSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]},
        "failurePolicy": "Ignore",
        "timeoutSeconds": 3,
        // If another webhook adds an init container, twinat's must come first again.
        "reinvocationPolicy": "IfNeeded",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }]})
}

/// The shoot's API server runs in the seed. It calls a URL directly, and not through the VPN as it would a Service.
fn shoot_manifests(settings: &Settings, extension: &Extension, bundle: &ByteString) -> Vec<Value> {
    let client_config =
        json!({"url": format!("https://{}{SHOOT_PATH}{}", settings.host(), extension.uid()), "caBundle": bundle});
    let rules = json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
        {"apiGroups": ["apps"], "resources": ["replicasets", "statefulsets"], "verbs": ["list"]},
    ]);
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": ACCOUNT},
        "subjects": [{"kind": "ServiceAccount", "namespace": SHOOT_NAMESPACE, "name": ACCOUNT}],
    });
    vec![
        Kind::WEBHOOKS.cluster_wide(NAME).manifest(webhook(
            client_config,
            json!({"kubernetes.io/metadata.name": SHOOT_NAMESPACE}),
            &SHOOT_APPS,
        )),
        Kind::ROLE.named(SHOOT_NAMESPACE, ACCOUNT).manifest(json!({"rules": rules})),
        Kind::ROLE_BINDING.named(SHOOT_NAMESPACE, ACCOUNT).manifest(binding),
        // The token requestor would make it too, but never remove it.
        Kind::SERVICE_ACCOUNT.named(SHOOT_NAMESPACE, ACCOUNT).manifest(json!({"automountServiceAccountToken": false})),
    ]
}

/// A missing Secret fails no operation, which would hold up the whole shoot. Pods that need it fall back.
async fn copy_of_secret(
    context: &Context,
    extension: &Extension,
    name: &Option<String>,
) -> anyhow::Result<Option<Value>> {
    let Some(name) = name else { return Ok(None) };
    let source = Kind::SECRET.named(&context.settings.namespace, name);
    let secret: Option<Value> = context.seed.get(&source).await?;
    if secret.is_none() {
        let notice = Notice::warning("PullSecretMissing", format!("{source} is missing in the controller's namespace"));
        context.events.publish(extension, notice).await;
    }
    Ok(secret.map(|secret| json!({"type": secret["type"], "data": secret["data"]})))
}

/// Without the injected label, Gardener would fight the resource manager over the webhook while it deletes the shoot.
fn managed_resource_fields() -> Value {
    json!({
        "metadata": {"labels": {"origin": NAME}},
        "spec": {"secretRefs": [{"name": MANIFESTS_SECRET}], "keepObjects": false, "injectLabels": {"shoot.gardener.cloud/no-cleanup": "true"}},
    })
}

/// The resource manager fills the Secret in.
fn token_request() -> Value {
    json!({"metadata": {
        "labels": {"resources.gardener.cloud/purpose": "token-requestor", "resources.gardener.cloud/class": "shoot"},
        "annotations": {
            "serviceaccount.resources.gardener.cloud/name": ACCOUNT,
            "serviceaccount.resources.gardener.cloud/namespace": SHOOT_NAMESPACE,
            "serviceaccount.resources.gardener.cloud/inject-ca-bundle": "true",
        },
    }})
}

/// From the annotation, Gardener makes the network policies that let the shoot's Prometheus in.
fn metrics_service() -> Value {
    let ports = json!([{"protocol": "TCP", "port": SIDECAR_PORT}]).to_string();
    json!({
        "metadata": {"annotations": {"networking.resources.gardener.cloud/from-all-scrape-targets-allowed-ports": ports}},
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": {INJECTED: "true"},
            "ports": [{"name": "metrics", "port": SIDECAR_PORT, "protocol": "TCP"}],
        },
    })
}

/// Lets the controller ask the agents. Gardener has closed the namespace, so this only opens it further.
fn network_policy(settings: &Settings) -> Value {
    let controller = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": settings.namespace}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "twinat-controller"}},
    });
    json!({"spec": {
        "podSelector": {"matchLabels": {INJECTED: "true"}},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [controller], "ports": [{"protocol": "TCP", "port": SIDECAR_PORT}]}],
    }})
}

fn seed_scrape_config() -> Value {
    // Prometheus also finds the other ports of the Service's pods.
    let labels = ["__meta_kubernetes_service_name", "__meta_kubernetes_endpoint_port_name"];
    let keep = json!({"action": "keep", "sourceLabels": labels, "regex": format!("{NAME};metrics")});
    scrape_config(json!({"kubernetesSDConfigs": [{"role": "Endpoints", "namespaces": {"ownNamespace": true}}]}), [keep])
}

/// Through the API server's pod proxy, with the credentials and the TLS settings of Gardener's own jobs on that route.
fn shoot_scrape_config() -> Value {
    let (authorization, tls) = (
        json!({"credentials": {"name": "shoot-access-prometheus-shoot", "key": "token"}}),
        json!({"insecureSkipVerify": true}),
    );
    let discovery = json!({
        "role": "Pod", "apiServer": "https://kube-apiserver", "namespaces": {"names": [SHOOT_NAMESPACE]},
        "authorization": authorization, "tlsConfig": tls,
    });
    let pod = ["__meta_kubernetes_pod_name"];
    let path = format!("/api/v1/namespaces/{SHOOT_NAMESPACE}/pods/$1:{SIDECAR_PORT}/proxy/metrics");
    let relabelings = [
        json!({"action": "keep", "sourceLabels": ["__meta_kubernetes_pod_label_app", "__meta_kubernetes_pod_container_name"], "regex": format!("{};{SIDECAR_CONTAINER}", SHOOT_APPS[0])}),
        json!({"action": "replace", "sourceLabels": pod, "targetLabel": "instance"}),
        json!({"action": "replace", "sourceLabels": pod, "targetLabel": "__metrics_path__", "replacement": path}),
        json!({"action": "replace", "targetLabel": "__address__", "replacement": "kube-apiserver:443"}),
    ];
    let mut config = scrape_config(
        json!({"scheme": "HTTPS", "authorization": authorization, "tlsConfig": tls, "kubernetesSDConfigs": [discovery]}),
        relabelings,
    );
    // The shoot's owner decides what this pod serves, and Prometheus runs in the seed.
    config["spec"]["sampleLimit"] = 2000.into();
    config
}

fn scrape_config(mut spec: Value, relabelings: impl IntoIterator<Item = Value>) -> Value {
    let names = [
        json!({"action": "replace", "targetLabel": "job", "replacement": NAME}),
        json!({"action": "replace", "targetLabel": "pod", "sourceLabels": ["__meta_kubernetes_pod_name"]}),
    ];
    spec["relabelings"] = relabelings.into_iter().chain(names).collect();
    spec["metricRelabelings"] = json!([{"action": "keep", "sourceLabels": ["__name__"], "regex": "twinat_.*"}]);
    json!({"metadata": {"labels": {"prometheus": "shoot"}}, "spec": spec})
}
