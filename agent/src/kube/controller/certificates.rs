//! The webhooks' certificates. They are self-signed, and kept in a Secret that all replicas share.
//!
//! There are three at a time: the previous one, the one in use, and the next. API servers trust all three. So each is
//! trusted for a whole period before it is used, and a rotation needs no timing between replicas, seeds and shoots.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tracing::{info, warn};

use super::settings::Settings;
use crate::kube::cluster::Cluster;
use crate::kube::objects::Kind;

const SECRET_KEY: &str = "certificates.json";
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Clocks may differ by this much.
const SKEW: Duration = Duration::from_secs(3600);

pub struct Certificates {
    pub server: Arc<ServerConfig>,
    /// What an API server must trust, in PEM.
    pub bundle: ByteString,
}

/// The Secret's contents.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stored {
    host: String,
    /// When `current` came into use.
    rotated_at: SystemTime,
    previous: Option<String>,
    current: KeyPair,
    next: KeyPair,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct KeyPair {
    certificate: String,
    key: String,
    expires_at: SystemTime,
}

/// Keeps `current` equal to the Secret, and rotates that when it is due. Of two replicas that do so at once, one fails.
pub async fn keep(
    cluster: &Cluster,
    settings: &Settings,
    current: &watch::Sender<Option<Arc<Certificates>>>,
) -> Infallible {
    loop {
        let pause = match read_or_renew(cluster, settings).await {
            Ok(Some(latest)) => {
                let is_new = current.borrow().as_ref().is_none_or(|known| known.bundle != latest.bundle);
                if is_new {
                    current.send_replace(Some(latest.into()));
                }
                CHECK_INTERVAL.min(settings.certificate_rotation / 4)
            }
            Ok(None) => Duration::ZERO,
            Err(cause) => {
                warn!("cannot keep the certificates in the Secret {}: {cause:#}", settings.name);
                RETRY_DELAY
            }
        };
        tokio::time::sleep(pause).await;
    }
}

/// `None` if another replica has just written the Secret.
async fn read_or_renew(cluster: &Cluster, settings: &Settings) -> anyhow::Result<Option<Certificates>> {
    let object = Kind::SECRET.named(&settings.namespace, &settings.name);
    let secret: Option<Secret> = cluster.get(&object).await?;
    let contents = secret.as_ref().and_then(|secret| secret.data.as_ref()?.get(SECRET_KEY));
    let stored = contents
        .and_then(|bytes| serde_json::from_slice::<Stored>(&bytes.0).ok())
        .filter(|stored| stored.load().is_ok());
    let wanted = Stored::renewed(stored.clone(), &settings.host(), settings.certificate_rotation, SystemTime::now())?;
    if Some(&wanted) != stored.as_ref() {
        let data = json!({SECRET_KEY: ByteString(serde_json::to_vec(&wanted)?)});
        let written = match secret {
            None => cluster.create(&object, json!({"data": data})).await,
            Some(secret) => {
                cluster
                    .merge(
                        &object,
                        &json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data}),
                    )
                    .await
            }
        };
        match written {
            Err(cause) if cause.is_conflict() => return Ok(None),
            written => written?,
        };
        info!("the webhooks have a new certificate");
    }
    wanted.load().map(Some)
}

impl Stored {
    fn renewed(stored: Option<Stored>, host: &str, period: Duration, now: SystemTime) -> anyhow::Result<Stored> {
        let lasts = |pair: &KeyPair, until: SystemTime| pair.expires_at >= until;
        let (previous, current) = match stored.filter(|stored| stored.host == host) {
            Some(stored) if now < stored.rotated_at + period && lasts(&stored.current, now + SKEW / 2) => {
                return Ok(stored);
            }
            Some(stored) if lasts(&stored.next, now + SKEW) => (Some(stored.current.certificate), stored.next),
            _ => (None, KeyPair::new(host, period, now)?),
        };
        Ok(Stored { host: host.into(), rotated_at: now, previous, current, next: KeyPair::new(host, period, now)? })
    }

    fn load(&self) -> anyhow::Result<Certificates> {
        let certificate = CertificateDer::from_pem_slice(self.current.certificate.as_bytes())?;
        let key = PrivateKeyDer::from_pem_slice(self.current.key.as_bytes())?;
        #[expect(deprecated, reason = "the client for the API server uses ring, and one library of ciphers is enough")]
        let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
        let server = builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)?;
        let trusted = self.previous.iter().chain([&self.current.certificate, &self.next.certificate]);
        Ok(Certificates { server: server.into(), bundle: ByteString(trusted.flat_map(|pem| pem.bytes()).collect()) })
    }
}

impl KeyPair {
    /// It waits for one period, is used for the next, and has a third to spare.
    fn new(host: &str, period: Duration, now: SystemTime) -> anyhow::Result<Self> {
        let (key, expires_at) = (rcgen::KeyPair::generate()?, now + 3 * period + SKEW);
        let mut params = rcgen::CertificateParams::new([host.to_owned()])?;
        // Some clients look a trusted certificate up by its name alone.
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, format!("twinat {:016x}", getrandom::u64().unwrap_or(0)));
        (params.not_before, params.not_after) = ((now - SKEW).into(), expires_at.into());
        Ok(KeyPair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem(), expires_at })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_trusted_for_a_period_before_it_is_used_unless_all_have_lapsed() {
        let (start, day) = (SystemTime::now(), Duration::from_secs(86_400));
        let at = |stored: &Stored, host, days| {
            Stored::renewed(Some(stored.clone()), host, 90 * day, start + days * day).unwrap()
        };
        let first = Stored::renewed(None, "a", 90 * day, start).unwrap();
        assert!(at(&first, "a", 89) == first);
        let second = at(&first, "a", 90);
        assert!(second.current == first.next && second.previous.as_ref() == Some(&first.current.certificate));
        for fresh in [at(&first, "a", 400), at(&first, "b", 1)] {
            assert!(fresh.current != first.next && fresh.previous.is_none() && fresh.load().is_ok());
        }
    }
}
