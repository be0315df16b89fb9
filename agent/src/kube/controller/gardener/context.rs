//! What the leader's tasks share.

use std::sync::Arc;

use anyhow::Context as _;
use k8s_openapi::ByteString;
use tokio::sync::{Semaphore, watch};

use crate::kube::cluster::Cluster;
use crate::kube::controller::certificates::Certificates;
use crate::kube::controller::settings::Settings;
use crate::kube::events::Events;

/// So many shoots may write to the seed's API server at once.
const CONCURRENT_SHOOTS: usize = 8;

pub struct Context {
    pub seed: Cluster,
    pub events: Events,
    pub settings: Settings,
    pub identity: String,
    pub certificates: watch::Receiver<Option<Arc<Certificates>>>,
    /// No task holds one while it waits for a shoot, so a shoot that does not answer holds up no other.
    pub permits: Semaphore,
}

impl Context {
    pub fn new(
        seed: &Cluster,
        settings: &Settings,
        identity: &str,
        certificates: &watch::Sender<Option<Arc<Certificates>>>,
    ) -> Self {
        Context {
            seed: seed.clone(),
            events: Events::new(seed, identity),
            settings: settings.clone(),
            identity: identity.into(),
            certificates: certificates.subscribe(),
            permits: Semaphore::new(CONCURRENT_SHOOTS),
        }
    }

    /// What an API server must trust to call the webhooks.
    pub fn bundle(&self) -> anyhow::Result<ByteString> {
        Ok(self.certificates.borrow().as_ref().context("the webhooks have no certificate yet")?.bundle.clone())
    }
}
