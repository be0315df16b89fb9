//! What the parts of one replica share, and its `/metrics`, `/readyz` and `/status`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use serde_json::json;
use tokio::sync::watch;

use super::certificates::Certificates;
use super::gardener::Extensions;
use super::settings::Settings;
use crate::daemon::http::Pages;
use crate::kube::cluster::Cluster;

pub struct Controller {
    pub cluster: Cluster,
    pub settings: Settings,
    /// Tells this replica from the others, and from its own former runs.
    pub identity: String,
    /// `None` until they have been read or made.
    pub certificates: watch::Sender<Option<Arc<Certificates>>>,
    /// `None` until it is known whether there are any.
    pub extensions: watch::Sender<Option<Extensions>>,
    pub is_leader: AtomicBool,
    pub admissions: Admissions,
}

/// What became of an admission request.
#[derive(Clone, Copy)]
pub enum Admission {
    Injected,
    Unchanged,
    /// One of Gardener's pods, whose settings would not run.
    Skipped,
    Denied,
    Malformed,
}

/// The number of each kind of [`Admission`], in the order of that type.
#[derive(Clone, Debug, Default)]
pub struct Admissions(Arc<[AtomicI64; 5]>);

impl Admissions {
    pub fn count(&self, admission: Admission) {
        self.0[admission as usize].fetch_add(1, Ordering::Relaxed);
    }
}

/// In Prometheus' format a counter's own name ends in `_total`. The library's counters follow OpenMetrics instead.
impl Collector for Admissions {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        let mut family =
            encoder.encode_descriptor("admissions_total", "Admission requests.", None, MetricType::Counter)?;
        for (result, count) in ["injected", "unchanged", "skipped", "denied", "malformed"].into_iter().zip(&*self.0) {
            family.encode_family(&[("result", result)])?.encode_gauge(&count.load(Ordering::Relaxed))?;
        }
        Ok(())
    }
}

impl Controller {
    pub fn new(cluster: Cluster, settings: Settings) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| settings.name.clone());
        Controller {
            cluster,
            settings,
            identity: format!("{host}_{:08x}", getrandom::u32().unwrap_or(0)),
            certificates: watch::Sender::new(None),
            extensions: watch::Sender::new(None),
            is_leader: false.into(),
            admissions: Admissions::default(),
        }
    }

    fn shoots(&self) -> usize {
        self.extensions.borrow().as_ref().map_or(0, Extensions::len)
    }
}

impl Pages for Controller {
    fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("twinat_controller");
        registry.register(
            "leader",
            "Whether this replica leads",
            ConstGauge::new(i64::from(self.is_leader.load(Ordering::Relaxed))),
        );
        registry.register("shoots", "The Extensions of the type twinat", ConstGauge::new(self.shoots() as i64));
        registry.register_collector(Box::new(self.admissions.clone()));
        let mut text = String::new();
        prometheus_client::encoding::text::encode_registry(&mut text, &registry).expect("a string takes any text");
        text
    }

    fn faults(&self) -> Vec<String> {
        let waits = [
            (self.certificates.borrow().is_none(), "its certificate"),
            (self.extensions.borrow().is_none(), "the list of Extensions"),
        ];
        waits.into_iter().filter(|&(is_missing, _)| is_missing).map(|(_, what)| format!("waiting for {what}")).collect()
    }

    fn status(&self, _query: Option<&str>) -> Result<String, String> {
        let leader = self.is_leader.load(Ordering::Relaxed);
        Ok(json!({"version": env!("CARGO_PKG_VERSION"), "leader": leader, "shoots": self.shoots(), "faults": self.faults()}).to_string())
    }
}
