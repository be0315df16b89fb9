//! The connection to an API server, and watches. Every request has a deadline.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::backoff::Backoff;
use crate::input::BadInput;
use crate::text::escape;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A watch is renewed after this many seconds, which is how a connection that died silently is noticed.
const WATCH_SECONDS: u32 = 60;
pub const PAGE_SIZE: u32 = 100;

#[derive(Clone)]
pub struct Cluster(Client);

/// A request that failed. Its text is escaped.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct ApiError {
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
    cause: String,
}

pub enum WatchEvent<K> {
    /// Every object that exists. This is the first event, and the first after each `Lost`.
    Listed(Vec<K>),
    Changed(K),
    Deleted(K),
    /// The watch failed for this reason, and will be tried again.
    Lost(String),
}

impl Cluster {
    /// From `KUBECONFIG` or `~/.kube/config`, or else the pod's service account. It sends nothing yet.
    pub async fn connect() -> anyhow::Result<Self> {
        // `infer` falls back to the service account. A broken `KUBECONFIG` must not lead to some other cluster that
        // way.
        let config = if std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty()) {
            kube::Config::from_kubeconfig(&Default::default()).await.map_err(|error| describe(&error))
        } else {
            kube::Config::infer().await.map_err(|error| describe(&error))
        };
        let remedy = "set KUBECONFIG to a valid file, or run in a pod with a service account";
        Self::from_config(config.map_err(|cause| BadInput::new(format!("cannot find the cluster: {cause}; {remedy}")))?)
    }

    /// Another cluster. `authorities` is the PEM of the certificates that its server is checked against.
    pub fn with_token(url: &str, authorities: &[u8], token: &str) -> anyhow::Result<Self> {
        let mut config = kube::Config::new(url.parse()?);
        let certificates =
            CertificateDer::pem_slice_iter(authorities).map(|certificate| certificate.map(|der| der.to_vec()));
        config.root_cert = Some(certificates.collect::<Result<_, _>>()?);
        config.auth_info.token = Some(token.into());
        Self::from_config(config)
    }

    fn from_config(mut config: kube::Config) -> anyhow::Result<Self> {
        config.connect_timeout = Some(Duration::from_secs(5));
        // A watch ends by itself before this. So only a server that never answers is silent for so long.
        config.read_timeout = Some(Duration::from_secs(WATCH_SECONDS.into()) + REQUEST_TIMEOUT);
        Ok(Cluster(Client::try_from(config).context("cannot set up the connection to the API server")?))
    }

    pub fn client(&self) -> &Client {
        &self.0
    }

    /// Watches objects of any kind. `convert` reduces each to the part that the caller needs.
    pub fn watch<K, T>(&self, config: watcher::Config, convert: fn(K) -> T) -> mpsc::Receiver<WatchEvent<T>>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        T: Send + 'static,
    {
        let api = Api::<K>::all(self.0.clone());
        let config = config.timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
        let (sender, receiver) = mpsc::channel(64);
        tokio::spawn(forward_events(api, config, convert, sender));
        receiver
    }
}

impl ApiError {
    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    /// The object has changed since it was read, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }
}

/// Lists the objects and then watches them, and starts over after each error. It ends when the receiver is gone.
async fn forward_events<K, T>(
    api: Api<K>,
    config: watcher::Config,
    convert: fn(K) -> T,
    sender: mpsc::Sender<WatchEvent<T>>,
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));
    // kube's watcher can resume after an error, but gives no sign when it has. So each error gets a new watcher, whose
    // first list shows that the server is back.
    while !sender.is_closed() {
        let mut events = watcher::watcher(api.clone(), config.clone()).boxed();
        let mut listed = Vec::new();
        let mut is_listing = true;
        loop {
            let event = match is_listing {
                true => tokio::time::timeout(REQUEST_TIMEOUT, events.next()).await,
                false => Ok(events.next().await),
            };
            let Ok(Some(event)) = event else {
                _ = sender.send(WatchEvent::Lost(format!("cannot list {}: {}", K::plural(&()), no_answer()))).await;
                break;
            };
            is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
            let event = match event {
                Ok(Event::Init) => continue,
                Ok(Event::InitApply(object)) => {
                    listed.push(convert(object));
                    continue;
                }
                Ok(Event::InitDone) => WatchEvent::Listed(std::mem::take(&mut listed)),
                Ok(Event::Apply(object)) => {
                    backoff.reset();
                    WatchEvent::Changed(convert(object))
                }
                Ok(Event::Delete(object)) => WatchEvent::Deleted(convert(object)),
                // 410 Gone: the watch's resource version has expired. The watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
                Err(error) => WatchEvent::Lost(format!("cannot watch {}: {}", K::plural(&()), cause_of(&error))),
            };
            let is_lost = matches!(event, WatchEvent::Lost(_));
            if sender.send(event).await.is_err() {
                return;
            }
            if is_lost {
                break;
            }
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

pub async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Err(kube::Error::Api(status))) => {
            Err(ApiError { code: Some(status.code), cause: escape(&status.message).into_owned() })
        }
        Ok(result) => result.map_err(|error| ApiError { code: None, cause: cause_of(&error) }),
        Err(_) => Err(ApiError { code: None, cause: no_answer() }),
    }
}

fn no_answer() -> String {
    format!("the API server did not answer within {REQUEST_TIMEOUT:?}")
}

/// The innermost error: each of kube's layers repeats it.
fn cause_of(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| describe(error), cause_of)
}

fn describe(error: &dyn std::error::Error) -> String {
    escape(&error.to_string()).into_owned()
}
