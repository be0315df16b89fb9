//! The fast path: a cache in eBPF that forwards the packets of busy connections past conntrack, the rules and routing.
//!
//! It holds only what the slow path was seen to do, and forgets that whenever something may have changed.
//! docs/fast-path.md tells how.

#[cfg_attr(not(feature = "fast-path"), path = "without_ebpf.rs")]
#[cfg_attr(feature = "fast-path", path = "ebpf/mod.rs")]
mod ebpf;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nat_core::SiteName;
use tracing::info;
use twinat_netlink::conntrack::FlowId;

use super::error::Error;
use super::table::SiteBytes;
use crate::intent::Intent;
use crate::status::{FastPathMode, FastPathReport};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastPathSettings {
    pub mode: FastPathMode,
    pub max_flows: u32,
}

/// One namespace's fast path, for any thread.
#[derive(Clone, Default)]
pub struct FastPath(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    settings: Option<FastPathSettings>,
    cache: Option<ebpf::FlowCache>,
    /// Why there is no cache.
    reason: Option<String>,
}

impl FastPath {
    /// Starts, keeps or stops the cache in the calling thread's namespace. It fails only if one is required.
    pub(super) fn configure(&self, settings: FastPathSettings, intent: &Arc<Intent>) -> Result<(), Error> {
        if self.keep(settings, intent) {
            return Ok(());
        }
        self.stop();
        let started = match settings.mode {
            FastPathMode::Off => Err("it is switched off".into()),
            _ if intent.is_outbound() => {
                Err("the proxy's traffic is not forwarded, so this end has no use for it".into())
            }
            mode => match ebpf::FlowCache::start(settings.max_flows, intent.clone()) {
                Err(cause) if mode == FastPathMode::Require => return Err(Error::NoFastPath(format!("{cause:#}"))),
                started => {
                    started.map_err(|cause| format!("{cause:#}")).inspect_err(|why| info!("no fast path: {why}"))
                }
            },
        };
        *self.state() =
            State { settings: Some(settings), reason: started.as_ref().err().cloned(), cache: started.ok() };
        Ok(())
    }

    pub(super) fn stop(&self) {
        let mut state = self.state();
        // From here on, `invalidate` no longer reaches it.
        state.cache.iter().for_each(ebpf::FlowCache::disable);
        let former = std::mem::take(&mut *state);
        // Stopping takes a while, and readers must not wait for that.
        drop(state);
        drop(former);
    }

    /// When this returns, the next packet of every connection takes the slow path.
    pub(super) fn invalidate(&self) {
        self.state().cache.iter().for_each(ebpf::FlowCache::invalidate);
    }

    pub fn report(&self) -> Option<FastPathReport> {
        let state = self.state();
        let idle = FastPathReport { mode: state.settings?.mode, reason: state.reason.clone(), ..Default::default() };
        Some(state.cache.as_ref().map_or(idle.clone(), |cache| FastPathReport { mode: idle.mode, ..cache.report() }))
    }

    /// The connections of which at least one direction is cached.
    pub fn flows(&self) -> Vec<FlowId> {
        self.state().cache.as_ref().map(ebpf::FlowCache::flows).unwrap_or_default()
    }

    /// What the cache has carried since it started. The rules have not counted that.
    pub fn site_bytes(&self) -> BTreeMap<SiteName, SiteBytes> {
        self.state().cache.as_ref().map(ebpf::FlowCache::site_bytes).unwrap_or_default()
    }

    /// Whether a cache runs that serves these settings too.
    fn keep(&self, settings: FastPathSettings, intent: &Arc<Intent>) -> bool {
        let State { settings: Some(former), cache: Some(cache), .. } = &mut *self.state() else { return false };
        let serves = settings.mode != FastPathMode::Off && settings.max_flows == former.max_flows;
        if serves {
            cache.set_intent(intent.clone());
            *former = settings;
        }
        serves
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
