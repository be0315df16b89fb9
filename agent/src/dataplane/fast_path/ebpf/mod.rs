//! The flow cache: the program in `flow_cache.c`, and the thread that serves it.

mod admission;
mod devices;
mod entries;
mod filter;
mod hand_back;
mod layout;
mod loader;
mod shared;
mod site_counters;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, ensure};
use nat_core::SiteName;
use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::sync::{Semaphore, SemaphorePermit};
use twinat_netlink::conntrack::FlowId;
use zerocopy::transmute;

use self::devices::Devices;
use self::entries::Entries;
use self::filter::Filter;
use self::layout::Processor;
use self::loader::ProcessorMap;
use self::shared::{Shared, lock};
use self::site_counters::SiteCounters;
use self::worker::Worker;
use crate::dataplane::{SiteBytes, Sysctl};
use crate::intent::Intent;
use crate::status::FastPathReport;

/// `twinat node` keeps many namespaces, and each cache takes some MiB even while it is empty.
const MAX_CACHES: usize = 4;
static CACHES: Semaphore = Semaphore::const_new(MAX_CACHES);

/// Dropping it takes the program off every device.
pub struct FlowCache {
    shared: Arc<Shared>,
    processors: ProcessorMap,
    thread: Option<JoinHandle<()>>,
    _permit: SemaphorePermit<'static>,
}

impl FlowCache {
    /// The error says what the kernel or the process lacks.
    pub fn start(max_flows: u32, intent: Arc<Intent>) -> anyhow::Result<Self> {
        let events = Sysctl::conntrack("events");
        ensure!(events.read().ok() != Some(0), "{events} is 0, so a deleted connection would go unnoticed");
        let permit = CACHES.try_acquire().ok();
        let permit = permit.with_context(|| format!("this process serves {MAX_CACHES} other namespaces with it"))?;
        let (programs, maps) = loader::load(max_flows)?;
        let shared = Arc::new(Shared {
            entries: Entries::new(
                maps.entries,
                Filter::new(maps.filter),
                SiteCounters::new(maps.site_bytes),
                max_flows,
                intent,
            )?
            .into(),
            generation: maps.generation.into(),
            device_fault: None.into(),
            stop: EventFd::from_flags(EfdFlags::EFD_CLOEXEC).context("cannot open an event descriptor")?,
        });
        let worker = Worker::new(shared.clone(), Devices::new(programs)?, maps.reports)?;
        let span = tracing::Span::current();
        let thread = std::thread::Builder::new().name("fast-path".into()).spawn(move || span.in_scope(|| worker.run()));
        Ok(FlowCache {
            shared,
            processors: maps.processors,
            thread: Some(thread.context("cannot start a thread")?),
            _permit: permit,
        })
    }

    pub fn set_intent(&self, intent: Arc<Intent>) {
        lock(&self.shared.entries).set_intent(intent);
    }

    pub fn invalidate(&self) {
        self.shared.invalidate();
    }

    /// When this returns, every packet takes the slow path, for good.
    pub fn disable(&self) {
        self.shared.disable();
    }

    pub fn report(&self) -> FastPathReport {
        let processors = self.processors.get(&0, 0).map(|values| values.to_vec()).unwrap_or_default();
        let packets =
            processors.into_iter().map(|bytes| transmute!(bytes)).map(|at: Processor| at.cached_packets).sum();
        let entries = lock(&self.shared.entries);
        FastPathReport {
            active: true,
            reason: lock(&self.shared.device_fault).clone().or(entries.shortage()),
            flows: entries.flow_count(),
            packets,
            ..FastPathReport::default()
        }
    }

    pub fn flows(&self) -> Vec<FlowId> {
        lock(&self.shared.entries).flows()
    }

    pub fn site_bytes(&self) -> BTreeMap<SiteName, SiteBytes> {
        lock(&self.shared.entries).site_counters().read()
    }
}

impl Drop for FlowCache {
    fn drop(&mut self) {
        _ = self.shared.stop.write(1);
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}
