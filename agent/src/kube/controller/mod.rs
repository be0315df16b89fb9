//! `twinat controller`: injects VPN pods at admission, and is the controller of Gardener's `Extension`s of the type twinat.
//!
//! ```text
//! every replica:  certificates --> server --> admission --> kube::inject
//!                 gardener::cache (the Extensions) --^
//! the leader:     lease --> gardener::lead --> one task for each shoot
//! ```

mod admission;
mod certificates;
pub(super) mod gardener;
mod lease;
mod server;
mod settings;
mod state;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use tracing::{info, warn};

pub use settings::Settings;
use state::Controller;

use super::cluster::Cluster;
use super::objects::Kind;
use crate::daemon::http;

/// How often the chart's webhook configuration is given the certificates, in case it was made anew.
const REGISTRATION_INTERVAL: Duration = Duration::from_secs(10);

/// Serves until the future is dropped.
pub async fn run(settings: Settings, webhook_address: SocketAddr, listen: SocketAddr) -> anyhow::Result<Infallible> {
    let controller = Arc::new(Controller::new(Cluster::connect().await?, settings));
    let (webhooks, pages) = (http::bind(webhook_address)?, http::bind(listen)?);
    tokio::select! {
        Err(error) = http::serve(pages, None, controller.clone()) => Err(error.into()),
        Err(error) = server::serve(webhooks, controller.clone()) => Err(error.into()),
        never = certificates::keep(&controller.cluster, &controller.settings, &controller.certificates) => match never {},
        never = gardener::watch_extensions(&controller.cluster, &controller.extensions) => match never {},
        never = lead_in_turn(&controller) => match never {},
    }
}

async fn lead_in_turn(controller: &Arc<Controller>) -> Infallible {
    let Settings { namespace, name, .. } = &controller.settings;
    let mut election =
        lease::Election::new(&controller.cluster, Kind::LEASE.named(namespace, name), &controller.identity);
    loop {
        election.win().await;
        info!("this replica leads");
        controller.is_leader.store(true, Ordering::Relaxed);
        let context = gardener::Context::new(
            &controller.cluster,
            &controller.settings,
            &controller.identity,
            &controller.certificates,
        );
        tokio::select! {
            () = election.hold() => warn!("this replica has lost the lead"),
            never = register_webhook(controller) => match never {},
            never = gardener::lead(context.into(), controller.extensions.subscribe()) => match never {},
        }
        controller.is_leader.store(false, Ordering::Relaxed);
    }
}

/// The chart makes the configuration for labelled pods, so that it holds them back even before a controller runs.
async fn register_webhook(controller: &Controller) -> Infallible {
    let configuration = Kind::WEBHOOKS.cluster_wide(&controller.settings.name);
    let mut certificates = controller.certificates.subscribe();
    loop {
        let bundle = certificates.borrow_and_update().as_ref().map(|current| current.bundle.clone());
        if let Some(bundle) = bundle {
            let patch =
                json!({"webhooks": [{"name": admission::LABELLED_WEBHOOK, "clientConfig": {"caBundle": bundle}}]});
            match controller.cluster.patch_strategically(&configuration, &patch).await {
                Err(cause) if !cause.is_not_found() => warn!("cannot update {configuration}: {cause}"),
                _ => {}
            }
        }
        _ = tokio::time::timeout(REGISTRATION_INTERVAL, certificates.changed()).await;
    }
}
