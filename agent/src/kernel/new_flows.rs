//! Hears of connections as conntrack takes them in. A refused one is forgotten too soon for a dump to show it.

use super::conntrack::{self, Flow};
use super::netlink::Socket;
use super::{Error, nft};

const NFNLGRP_CONNTRACK_NEW: u32 = 1;
/// A busy host may never run out of news.
const MAX_DATAGRAMS: usize = 10_000;

pub struct NewFlows(Socket);

impl NewFlows {
    pub fn open() -> Result<Self, Error> {
        nft::open_socket(&[NFNLGRP_CONNTRACK_NEW]).map(NewFlows)
    }

    /// Looks among those since the last call. There are none where `nf_conntrack_events` is 0.
    pub fn find(&self, wanted: impl Fn(&Flow) -> bool) -> Option<Flow> {
        let mut found = None;
        _ = self.0.drain(MAX_DATAGRAMS, |message| {
            found = found.or(conntrack::parse(message).map(|entry| entry.flow).filter(&wanted));
        });
        found
    }
}
