//! Takes the place of `ebpf/` in a build without the feature `fast-path`.

use std::collections::BTreeMap;
use std::sync::Arc;

use nat_core::SiteName;
use twinat_netlink::conntrack::FlowId;

use crate::dataplane::SiteBytes;
use crate::intent::Intent;
use crate::status::FastPathReport;

/// There can be none.
pub enum FlowCache {}

impl FlowCache {
    pub fn start(_max_flows: u32, _intent: Arc<Intent>) -> anyhow::Result<Self> {
        anyhow::bail!("this twinat was built without it")
    }

    pub fn set_intent(&self, _intent: Arc<Intent>) {
        match *self {}
    }

    pub fn invalidate(&self) {
        match *self {}
    }

    pub fn disable(&self) {
        match *self {}
    }

    pub fn report(&self) -> FastPathReport {
        match *self {}
    }

    pub fn flows(&self) -> Vec<FlowId> {
        match *self {}
    }

    pub fn site_bytes(&self) -> BTreeMap<SiteName, SiteBytes> {
        match *self {}
    }
}
