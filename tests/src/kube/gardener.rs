//! The lab's part as gardenlet and as Gardener's resource manager.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Cluster, items, repository};
use crate::wait_for_cluster;

const MANAGER_FINALIZER: &str = "resources.gardener.cloud/gardener-resource-manager";

/// A shoot, as its seed knows it.
pub struct Shoot {
    seed: Cluster,
    /// Its control plane's namespace.
    pub namespace: String,
}

impl Cluster {
    /// Makes the cluster a seed. `LAB_GARDENER_CRDS` may name a folder with Gardener's own definitions.
    pub fn define_gardeners_kinds(&self) {
        match std::env::var_os("LAB_GARDENER_CRDS") {
            Some(folder) => self.define(&PathBuf::from(folder)),
            None => ["gardener", "monitoring"]
                .iter()
                .for_each(|name| self.define(&repository(&format!("tests/data/{name}-crds.yaml")))),
        }
    }

    /// Creates each shoot's control-plane namespace and `Cluster` object.
    pub fn create_shoots(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Shoot> {
        let shoot = |name: &str| Shoot { seed: self.clone(), namespace: format!("shoot--lab--{name}") };
        let shoots: Vec<_> = names.into_iter().map(|name| shoot(name.as_ref())).collect();
        let labels = json!({"gardener.cloud/role": "shoot", "extensions.gardener.cloud/twinat": "true"});
        let namespace = |of: &Shoot| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": of.namespace, "labels": labels}});
        self.apply(shoots.iter().flat_map(|shoot| [namespace(shoot), shoot.cluster_object(json!({}))]));
        shoots
    }

    /// The same for one.
    pub fn create_shoot(&self, name: &str) -> Shoot {
        self.create_shoots([name]).remove(0)
    }
}

impl Shoot {
    /// Sets the Shoot's manifest in its `Cluster` object.
    pub fn set_manifest(&self, shoot: Value) {
        self.seed.apply([self.cluster_object(shoot)]);
    }

    /// The Extension with which gardenlet asks for `operation`.
    pub fn extension_manifest(&self, operation: &str, provider_config: Option<Value>) -> Value {
        let mut extension = json!({
            "apiVersion": "extensions.gardener.cloud/v1alpha1", "kind": "Extension", "spec": {"type": "twinat"},
            "metadata": {"namespace": self.namespace, "name": "twinat", "annotations": {"gardener.cloud/operation": operation}},
        });
        provider_config.into_iter().for_each(|config| extension["spec"]["providerConfig"] = config);
        extension
    }

    /// Creates or changes the Extension.
    pub fn request(&self, operation: &str, provider_config: Option<Value>) {
        self.seed.apply([self.extension_manifest(operation, provider_config)]);
    }

    /// Deletes the Extension, and does not wait for its finalizer.
    pub fn delete_extension(&self) {
        self.seed
            .kubectl(&format!("delete -n {} extensions.extensions.gardener.cloud twinat --wait=false", self.namespace));
    }

    /// The Extension, or null.
    pub fn extension(&self) -> Value {
        self.get("extensions.extensions.gardener.cloud/twinat")
    }

    /// The object `KIND/NAME` in the control plane, or null.
    pub fn get(&self, object: &str) -> Value {
        self.seed
            .kubectl(&format!("get -n {} {object} --ignore-not-found -o json", self.namespace))
            .parse()
            .unwrap_or_default()
    }

    /// Waits as gardenlet does: until the annotation is gone and the present generation has this outcome.
    #[track_caller]
    pub fn wait_for_operation(&self, operation: &str, state: &str) -> Value {
        wait_for_cluster(&format!("{operation} to be {state}"), || {
            Some(self.extension()).filter(|extension| {
                let (metadata, status) = (&extension["metadata"], &extension["status"]);
                metadata["annotations"]["gardener.cloud/operation"].is_null()
                    && status["observedGeneration"] == metadata["generation"]
                    && (status["lastOperation"]["type"] == operation && status["lastOperation"]["state"] == state)
            })
        })
    }

    /// Waits until the condition that Gardener copies to the Shoot has this status and reason, and returns its message.
    #[track_caller]
    pub fn wait_for_health(&self, status: &str, reason: &str) -> String {
        wait_for_cluster(&format!("the health to be {status}, {reason}"), || {
            let extension = self.extension();
            let mut conditions = items(&extension["status"]["conditions"]);
            let found = conditions
                .find(|of| of["type"] == "SystemComponentsHealthy" && of["status"] == status && of["reason"] == reason);
            Some(found?["message"].as_str()?.to_owned())
        })
    }

    /// Every `KIND/NAME` with twinat in it, among the kinds that the extension makes in the control plane.
    pub fn twinats_objects(&self) -> Vec<String> {
        let kinds = "secrets,services,networkpolicies,scrapeconfigs,managedresources";
        let name = |of: &Value| {
            format!(
                "{}/{}",
                of["kind"].as_str().unwrap_or_default(),
                of["metadata"]["name"].as_str().unwrap_or_default()
            )
        };
        self.seed
            .list(&format!("-n {} {kinds}", self.namespace))
            .iter()
            .map(name)
            .filter(|name| name.contains("twinat"))
            .collect()
    }

    /// What the ManagedResource asks for in the shoot.
    pub fn managed_manifests(&self) -> Vec<Value> {
        let managed = self.get("managedresource/twinat");
        let secrets = items(&managed["spec"]["secretRefs"])
            .map(|of| self.get(&format!("secret/{}", of["name"].as_str().expect("a name"))));
        let files =
            secrets.flat_map(|secret| secret["data"].as_object().expect("the Secret has data").clone().into_values());
        files.map(|file| serde_json::from_slice(&decode(&file)).expect("a manifest is JSON")).collect()
    }

    /// Puts the resource manager's finalizer on the ManagedResource, or takes it off.
    pub fn hold_managed_resource(&self, is_held: bool) {
        let finalizers = Vec::from_iter(is_held.then_some(MANAGER_FINALIZER));
        self.seed.merge(
            &format!("-n {} managedresource twinat", self.namespace),
            json!({"metadata": {"finalizers": finalizers}}),
        );
    }

    /// Applies the ManagedResource in `shoot`, and answers the request for a token.
    pub fn manage_resources(&self, shoot: &Cluster) {
        self.hold_managed_resource(true);
        let request = self.get("secret/shoot-access-twinat")["metadata"].take();
        assert_eq!(request["labels"]["resources.gardener.cloud/purpose"], "token-requestor");
        let [name, namespace] = ["name", "namespace"].map(|field| {
            request["annotations"][format!("serviceaccount.resources.gardener.cloud/{field}")]
                .as_str()
                .expect("an annotation")
        });
        shoot.apply(self.managed_manifests());
        let token = shoot.kubectl(&format!("create token -n {namespace} {name}"));
        let authority = std::fs::read_to_string(shoot.authority()).expect("reading the certificate");
        let data = json!({"stringData": {"token": token.trim(), "bundle.crt": authority}});
        self.seed.merge(&format!("-n {} secret shoot-access-twinat", self.namespace), data);
    }

    /// Waits until the ManagedResource is deleted, then removes its objects from `shoot`, and lets it go.
    pub fn finalize_resources(&self, shoot: &Cluster) {
        wait_for_cluster("the ManagedResource's deletion", || {
            self.get("managedresource/twinat")["metadata"]["deletionTimestamp"].as_str().map(drop)
        });
        shoot
            .try_kubectl("delete -f -", &self.managed_manifests().iter().map(Value::to_string).collect::<String>())
            .success();
        self.hold_managed_resource(false);
    }

    fn cluster_object(&self, shoot: Value) -> Value {
        let spec = json!({"cloudProfile": {}, "seed": {}, "shoot": shoot});
        json!({"apiVersion": "extensions.gardener.cloud/v1alpha1", "kind": "Cluster", "metadata": {"name": self.namespace}, "spec": spec})
    }
}

/// The bytes of a field that Kubernetes keeps in Base64.
pub(super) fn decode(field: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(field.as_str().expect("a string")).expect("Base64")
}
