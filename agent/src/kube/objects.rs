//! Reads and writes objects of any kind as JSON. Gardener's kinds have no Rust types, and few fields are needed.

use std::fmt;

use http_body_util::{BodyExt, Limited};
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::{ObjectList, Request};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::cluster::{ApiError, Cluster, PAGE_SIZE, with_timeout};

const FIELD_MANAGER: &str = "twinat";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    plural: &'static str,
}

/// Where an object is, or one of its subresources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
    subresource: Option<&'static str>,
}

type Built = Result<hyper::Request<Vec<u8>>, kube::core::request::Error>;

#[rustfmt::skip]
impl Kind {
    pub const POD: Kind = Kind::new("v1", "Pod", "pods");
    pub const SECRET: Kind = Kind::new("v1", "Secret", "secrets");
    pub const SERVICE: Kind = Kind::new("v1", "Service", "services");
    pub const SERVICE_ACCOUNT: Kind = Kind::new("v1", "ServiceAccount", "serviceaccounts");
    pub const REPLICA_SET: Kind = Kind::new("apps/v1", "ReplicaSet", "replicasets");
    pub const STATEFUL_SET: Kind = Kind::new("apps/v1", "StatefulSet", "statefulsets");
    pub const LEASE: Kind = Kind::new("coordination.k8s.io/v1", "Lease", "leases");
    pub const NETWORK_POLICY: Kind = Kind::new("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
    pub const ROLE: Kind = Kind::new("rbac.authorization.k8s.io/v1", "Role", "roles");
    pub const ROLE_BINDING: Kind = Kind::new("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings");
    pub const CLUSTER_ROLE: Kind = Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
    pub const WEBHOOKS: Kind = Kind::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
    pub const SCRAPE_CONFIG: Kind = Kind::new("monitoring.coreos.com/v1alpha1", "ScrapeConfig", "scrapeconfigs");
    pub const EXTENSION: Kind = Kind::new("extensions.gardener.cloud/v1alpha1", "Extension", "extensions");
    pub const GARDENER_CLUSTER: Kind = Kind::new("extensions.gardener.cloud/v1alpha1", "Cluster", "clusters");
    pub const MANAGED_RESOURCE: Kind = Kind::new("resources.gardener.cloud/v1alpha1", "ManagedResource", "managedresources");
}

impl Kind {
    const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Kind { api_version, name, plural }
    }

    pub fn named(self, namespace: &str, name: &str) -> Object {
        Object { namespace: Some(namespace.into()), ..self.cluster_wide(name) }
    }

    pub fn cluster_wide(self, name: &str) -> Object {
        Object { kind: self, namespace: None, name: name.into(), subresource: None }
    }

    fn requests(self, namespace: Option<&str>) -> Request {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let namespace = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
        Request::new(format!("/{root}/{}/{namespace}{}", self.api_version, self.plural))
    }
}

impl Object {
    pub fn status(&self) -> Object {
        Object { subresource: Some("status"), ..self.clone() }
    }

    /// Completes `fields` with the kind and the name.
    pub fn manifest(&self, mut fields: Value) -> Value {
        (fields["apiVersion"], fields["kind"]) = (self.kind.api_version.into(), self.kind.name.into());
        fields["metadata"]["name"] = json!(self.name);
        if let Some(namespace) = &self.namespace {
            fields["metadata"]["namespace"] = json!(namespace);
        }
        fields
    }

    fn requests(&self) -> Request {
        self.kind.requests(self.namespace.as_deref())
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.kind.name, self.name)
    }
}

impl Cluster {
    /// `None` if it does not exist, or its kind does not.
    pub async fn get<T: DeserializeOwned>(&self, object: &Object) -> Result<Option<T>, ApiError> {
        match self.send(object.requests().get(&object.name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    /// One page, with the token for the next.
    async fn list<T: DeserializeOwned + Clone>(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        params: &ListParams,
    ) -> Result<ObjectList<T>, ApiError> {
        self.send(kind.requests(namespace).list(params)).await
    }

    /// The first page, from a cluster whose owner is not trusted. An answer of more than `max_bytes` is an error.
    pub async fn list_bounded<T: DeserializeOwned + Clone>(
        &self,
        kind: Kind,
        namespace: &str,
        params: &ListParams,
        max_bytes: usize,
    ) -> Result<Vec<T>, ApiError> {
        with_timeout(async {
            let request = kind.requests(Some(namespace)).list(params).map_err(kube::Error::BuildRequest)?;
            let (head, body) = self.client().send(request.map(Into::into)).await?.into_parts();
            let body = Limited::new(body, max_bytes).collect().await.map_err(kube::Error::Service)?.to_bytes();
            if !head.status.is_success() {
                return Err(kube::Error::Api(serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?));
            }
            Ok(serde_json::from_slice::<ObjectList<T>>(&body).map_err(kube::Error::SerdeError)?.items)
        })
        .await
    }

    /// All pages. `trim` reduces each object before the next page is read.
    pub async fn list_all<T: DeserializeOwned + Clone>(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        params: ListParams,
        trim: fn(T) -> T,
    ) -> Result<Vec<T>, ApiError> {
        let (mut all, mut params) = (Vec::new(), params.limit(PAGE_SIZE));
        loop {
            let page = self.list(kind, namespace, &params).await?;
            all.extend(page.items.into_iter().map(trim));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// Fails with a conflict if it exists.
    pub async fn create(&self, object: &Object, fields: Value) -> Result<Value, ApiError> {
        self.send(object.requests().create(&PostParams::default(), object.manifest(fields).to_string().into())).await
    }

    /// Server-side apply: creates the object, or sets these fields and removes those that twinat set before.
    pub async fn apply(&self, object: &Object, fields: Value) -> Result<Value, ApiError> {
        self.patch(object, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&object.manifest(fields))).await
    }

    /// A JSON merge patch. With a `resourceVersion` in it, it fails with a conflict if the object has changed.
    pub async fn merge(&self, object: &Object, patch: &Value) -> Result<Value, ApiError> {
        self.patch(object, &patch_params(), &Patch::Merge(patch)).await
    }

    /// Like [`Cluster::merge`], but lists are merged by their keys. Only Kubernetes' own kinds allow it.
    pub async fn patch_strategically(&self, object: &Object, patch: &Value) -> Result<Value, ApiError> {
        self.patch(object, &patch_params(), &Patch::Strategic(patch)).await
    }

    /// Returns whether the object existed. It may stay until its finalizers have run.
    pub async fn delete(&self, object: &Object) -> Result<bool, ApiError> {
        match self.send::<Value>(object.requests().delete(&object.name, &DeleteParams::default())).await {
            Err(error) if error.is_not_found() => Ok(false),
            deleted => deleted.map(|_| true),
        }
    }

    /// Deletes the pod with this UID, if its disruption budget allows.
    pub async fn evict(&self, pod: &Object, uid: &str) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let request = pod.requests().create_subresource(
            "eviction",
            &pod.name,
            &PostParams::default(),
            eviction.to_string().into(),
        );
        self.send::<Value>(request).await.map(drop)
    }

    /// A pod's `/status`, through the API server's proxy.
    pub async fn ask_pod<T: DeserializeOwned>(&self, pod: &Object, port: u16) -> Result<T, ApiError> {
        self.send(pod.requests().get_subresource("proxy/status", &format!("{}:{port}", pod.name))).await
    }

    async fn patch(&self, object: &Object, params: &PatchParams, patch: &Patch<&Value>) -> Result<Value, ApiError> {
        let request = match object.subresource {
            Some(subresource) => object.requests().patch_subresource(subresource, &object.name, params, patch),
            None => object.requests().patch(&object.name, params, patch),
        };
        self.send(request).await
    }

    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, ApiError> {
        with_timeout(async { self.client().request(request.map_err(kube::Error::BuildRequest)?).await }).await
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}
