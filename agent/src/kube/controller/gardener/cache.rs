//! Every replica's copy of the Extensions, which the webhooks go by.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::runtime::watcher;
use tokio::sync::watch;
use tracing::{info, warn};

use super::extension::Extension;
use crate::kube::cluster::{Cluster, WatchEvent, with_timeout};
use crate::kube::objects::Kind;

/// Where Gardener's CRDs are missing, they are looked for this often.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);

/// Those of the type twinat, by their UID.
pub type Extensions = BTreeMap<String, Arc<Extension>>;

pub async fn watch_extensions(cluster: &Cluster, cache: &watch::Sender<Option<Extensions>>) -> Infallible {
    // The webhook for labelled pods must not wait for Extensions that cannot be had.
    let settle = || cache.send_if_modified(|cached| cached.is_none() && cached.replace(Extensions::new()).is_none());
    loop {
        match with_timeout(cluster.client().list_api_group_resources(Kind::EXTENSION.api_version)).await {
            Ok(group) if group.resources.iter().any(|resource| resource.kind == Kind::EXTENSION.name) => break,
            Err(cause) if !cause.is_not_found() => warn!("cannot look for Gardener's CRDs: {cause}"),
            _ => _ = settle(),
        }
        tokio::time::sleep(DISCOVERY_INTERVAL).await;
    }
    info!("watching Gardener's Extensions");

    let entry = |extension: Extension| extension.is_ours().then(|| (extension.uid().to_owned(), Arc::new(extension)));
    let mut events = cluster.watch(watcher::Config::default(), Extension::trimmed);
    while let Some(event) = events.recv().await {
        match event {
            WatchEvent::Listed(all) => _ = cache.send_replace(Some(all.into_iter().filter_map(entry).collect())),
            WatchEvent::Changed(changed) if changed.is_ours() => {
                cache.send_modify(|all| all.get_or_insert_default().extend(entry(changed)))
            }
            WatchEvent::Changed(gone) | WatchEvent::Deleted(gone) => {
                cache.send_if_modified(|all| all.get_or_insert_default().remove(gone.uid()).is_some());
            }
            WatchEvent::Lost(cause) => {
                warn!("{cause}");
                settle();
            }
        }
    }
    std::future::pending().await
}
