//! The containers for one pod, and the change to its manifest.

use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::{Key, Origin, RawSettings};
use crate::input::BadInput;
use crate::kube::pod::names::{
    API_SERVER_CONTAINER, ENABLED_LABEL, INIT_CONTAINER, INJECT_LABEL, INJECTED, SIDECAR_CONTAINER, SIDECAR_PORT,
};
use crate::kube::pod::{Exemption, Pod, settings};
use crate::profile::Config;
use crate::status::FastPathMode;
use crate::text::digest;

/// The kernel charges the fast path's cache to the container.
const CACHED_FLOWS_PER_MIB: u32 = 2048;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub image: String,
    /// A Secret in the pod's namespace.
    pub pull_secret: Option<String>,
    /// These win over the pod's own settings.
    pub overrides: RawSettings,
    pub no_fast_path: bool,
}

/// What one pod gets.
pub struct Injection {
    init: Value,
    sidecar: Value,
    pull_secret: Option<String>,
}

/// Changes a pod or a pod template, if it `is_wanted` and needs twinat. Returns whether it has twinat's containers now.
/// A former injection is replaced, so a second call changes nothing.
pub fn inject(template: &mut Value, options: &Options, is_wanted: impl Fn(&Pod) -> bool) -> Result<bool, BadInput> {
    let pod = Pod::deserialize(without_nulls(template))
        .map_err(|cause| BadInput::new(format!("it is no valid pod: {cause}")))?;
    let injection = if is_wanted(&pod) { Injection::for_pod(&pod, options)? } else { None };
    injection.iter().for_each(|injection| injection.apply(template));
    Ok(injection.is_some())
}

/// Whether a label keeps twinat out of the pod.
fn is_switched_off(pod: &Pod) -> bool {
    [ENABLED_LABEL, INJECT_LABEL].iter().any(|&label| pod.labels().get(label).is_some_and(|value| value == "false"))
}

impl Injection {
    /// `None` for a pod that needs nothing. The error lists the faults of settings that would not run.
    pub fn for_pod(pod: &Pod, options: &Options) -> Result<Option<Self>, BadInput> {
        match Exemption::before_injection(pod) {
            _ if is_switched_off(pod) => return Ok(None),
            Some(exemption @ Exemption::HostNetwork) => return Err(BadInput::new(exemption.describe())),
            Some(_) => return Ok(None),
            None if pod.containers().next().is_none() => return Err(BadInput::new("it has no containers")),
            None => {}
        }
        let own = settings::config(pod)?;
        let compat = own.seed_shoot().expect("a pod's settings have no sites").shared.compat;
        let mut raw = options.overrides.clone().over(own.raw.portable(compat));
        raw.set(Key::Listen, Origin::Flag, [format!(":{SIDECAR_PORT}")]);
        raw.set(Key::LogFormat, Origin::Flag, ["json"]);
        if options.no_fast_path && !own.intent.is_outbound() {
            raw.set(Key::FastPath, Origin::Flag, ["off"]);
        }
        let config = Config::new(raw)?;
        let fast_path = config.daemon.fast_path;
        let caches = fast_path.mode != FastPathMode::Off && !config.intent.is_outbound();

        let mut init = container(INIT_CONTAINER, &config, options, false);
        // Another init container may still have to turn forwarding on.
        init["args"] = json!(["run", "--once", "--rules-only"]);
        let mut sidecar = container(SIDECAR_CONTAINER, &config, options, caches);
        sidecar["restartPolicy"] = "Always".into();
        sidecar["ports"] = json!([{"name": "twinat-metrics", "containerPort": SIDECAR_PORT}]);
        if pod.has_container(API_SERVER_CONTAINER) {
            // A pod is unready while any sidecar is down. So this one has no probe and no memory limit, and never exits.
            sidecar["args"] = json!(["run", "--restart"]);
        } else {
            let probe = |path, period| json!({"httpGet": {"path": path, "port": SIDECAR_PORT}, "periodSeconds": period, "timeoutSeconds": 5});
            sidecar["args"] = json!(["run"]);
            // On a busy node the agent gets little processor time, and a restart would only add to the load.
            (sidecar["readinessProbe"], sidecar["livenessProbe"]) = (probe("/readyz", 5), probe("/healthz", 30));
            let cache = if caches { fast_path.max_flows.div_ceil(CACHED_FLOWS_PER_MIB) } else { 0 };
            sidecar["resources"]["limits"] = json!({"memory": format!("{}Mi", 64 + cache)});
        }
        Ok(Some(Injection { init, sidecar, pull_secret: options.pull_secret.clone() }))
    }

    /// As [`Pod::injection_digest`] gives it back.
    pub fn digest(&self) -> String {
        format!("{:08x}", digest(&json!([self.init, self.sidecar, self.pull_secret]).to_string()))
    }

    /// The init container goes first, and the sidecar after the pod's own init containers, which may set sysctls.
    fn apply(&self, template: &mut Value) {
        let spec = &mut template["spec"];
        let is_ours =
            |container: &&Value| [INIT_CONTAINER, SIDECAR_CONTAINER].iter().any(|&name| container["name"] == name);
        let others = items(&spec["initContainers"]).filter(|container| !is_ours(container));
        spec["initContainers"] = [&self.init].into_iter().chain(others).chain([&self.sidecar]).cloned().collect();
        if let Some(name) = &self.pull_secret
            && !items(&spec["imagePullSecrets"]).any(|secret| secret["name"] == **name)
        {
            spec["imagePullSecrets"] =
                items(&spec["imagePullSecrets"]).cloned().chain([json!({"name": name})]).collect();
        }
        template["metadata"]["labels"][INJECTED] = "true".into();
        template["metadata"]["annotations"][INJECTED] = self.digest().into();
    }
}

/// What both containers have. The settings are variables, so that `kubectl exec ... twinat doctor` has them too.
fn container(name: &str, config: &Config, options: &Options, caches: bool) -> Value {
    // The kubelet would expand `$(NAME)`.
    let variable = |(key, values): (Key, &[String])| json!({"name": key.spec().variable(), "value": values.join(",").replace('$', "$$")});
    let sends_echoes =
        config.seed_shoot().iter().flat_map(|settings| &settings.peer.paths).any(|path| path.gateway.is_some());
    let capabilities: Vec<_> =
        [Some("NET_ADMIN"), sends_echoes.then_some("NET_RAW"), caches.then_some("BPF")].into_iter().flatten().collect();
    json!({
        "name": name,
        "image": options.image,
        "env": config.raw.entries().map(variable).collect::<Vec<_>>(),
        "resources": {"requests": {"cpu": "5m", "memory": "16Mi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            // Kubernetes gives added capabilities only to uid 0.
            "runAsUser": 0,
            "runAsGroup": 0,
            "runAsNonRoot": false,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"], "add": capabilities},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// To Kubernetes, a field that is null is absent.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, field)| !field.is_null());
            present.map(|(name, field)| (name.clone(), without_nulls(field))).collect()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        _ => value.clone(),
    }
}
