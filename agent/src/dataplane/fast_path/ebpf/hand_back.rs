//! Keeps conntrack from dropping a TCP connection that was cached and is now idle.
//!
//! Conntrack has seen samples of its data, but maybe not their acknowledgements. It keeps such a connection for five
//! minutes, where it would keep an idle one for five days.

use std::ops::Range;
use std::time::Duration;

use nix::libc::IPPROTO_TCP;
use twinat_netlink::conntrack::{Conntrack, Entry, Tuple};

use super::admission::TCP_ESTABLISHED;
use crate::dataplane::Sysctl;
use crate::intent::TUNNEL_MARK;

const TCP: u8 = IPPROTO_TCP as u8;

/// The namespace's timeouts, in seconds.
pub struct HandBack {
    established: u64,
    /// The times left that come from missed packets. A shorter one may come from a reset, and must stand.
    shortened: Range<u64>,
}

impl HandBack {
    pub fn new() -> Self {
        let [established, close, unacknowledged, retransmitted] =
            ["established", "close", "unacknowledged", "max_retrans"]
                .map(|name| Sysctl::conntrack(&format!("tcp_timeout_{name}")).read().map_or(0, i64::unsigned_abs));
        HandBack { established, shortened: close + 1..unacknowledged.max(retransmitted).min(established) + 1 }
    }

    pub fn connection(&self, conntrack: &mut Conntrack, tuple: Tuple) {
        if let Ok(Some(true)) = conntrack.find(TCP, tuple, |entry| self.is_cut_short(&entry)) {
            self.extend(conntrack, tuple);
        }
    }

    /// For the connections that an earlier agent had cached when it was killed.
    pub fn inherited(&self, conntrack: &mut Conntrack) {
        let mut tuples = Vec::new();
        _ = conntrack.for_each(TUNNEL_MARK, |entry| {
            tuples.extend((entry.is_liberal() && self.is_cut_short(&entry)).then_some(entry.flow.original));
        });
        tuples.into_iter().for_each(|tuple| self.extend(conntrack, tuple));
    }

    fn is_cut_short(&self, entry: &Entry<'_>) -> bool {
        entry.flow.tcp_state == Some(TCP_ESTABLISHED) && self.shortened.contains(&entry.time_left().as_secs())
    }

    fn extend(&self, conntrack: &mut Conntrack, tuple: Tuple) {
        _ = conntrack.loosen(TCP, tuple, Some(Duration::from_secs(self.established)));
    }
}
