//! What the controller is told on its command line.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    pub image: String,
    /// A Secret in `namespace`. A labelled pod needs one of that name in its own.
    pub pull_secret: Option<String>,
    pub shoot_image: String,
    pub shoot_pull_secret: Option<String>,
    /// Where the controller runs.
    pub namespace: String,
    /// Of its Service, Secret, Lease, ClusterRole and webhook configuration.
    pub name: String,
    pub certificate_rotation: Duration,
    pub health_interval: Duration,
    pub fallback_after: Duration,
    pub no_fast_path: bool,
}

impl Settings {
    /// The name of the webhooks' Service, as every pod of the cluster can resolve it.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}
