//! What has been seen to get through, against which the model of other programs' rules is held.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use twinat_netlink::conntrack::Conntrack;

use super::context::Context;
use super::samples::{Dialler, Sample};
use crate::intent::{CanaryTarget, Site, TUNNEL_MARK};
use crate::peer::Outcome;

/// No more destinations of tracked connections are kept.
const MAX_IN_USE: usize = 16;

#[derive(Default)]
pub struct Evidence {
    /// Doctor's own canaries, each with its port.
    pub canaries: Vec<(CanaryTarget, u16, Outcome)>,
    /// The real destinations of some tracked TCP connections that were answered.
    pub in_use: Vec<SocketAddr>,
    /// Whether the connection of `--target` was answered.
    pub has_reached_target: bool,
}

/// What is known of the way to one range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// A canary to this address and port has just been answered.
    Canary(SocketAddr),
    CanaryLost,
    /// A connection to this address and port was answered, though maybe before a rule was added.
    Earlier(SocketAddr),
    None,
}

/// For [`Evidence::in_use`]. If conntrack cannot be read, the check `conntrack` says so.
pub fn destinations_in_use(context: &Context<'_>) -> Vec<SocketAddr> {
    let mut destinations = BTreeSet::new();
    let _ = Conntrack::open().and_then(|mut conntrack| {
        conntrack.for_each(TUNNEL_MARK, |entry| {
            let flow = &entry.flow;
            let is_answered_tcp = flow.replied && flow.tcp_state.is_some();
            if destinations.len() < MAX_IN_USE && is_answered_tcp && !context.classifier.may_be_canary(flow) {
                let destination = context.classifier.crossing(flow).destination;
                let real = destination.real.filter(|&real| context.callee_at(real).is_some());
                destinations.extend(real.zip(destination.port).map(SocketAddr::from));
            }
        })
    });
    destinations.into_iter().collect()
}

impl Evidence {
    /// The outcome of the canary to the narrowest range that holds a real address.
    pub fn canary_near(&self, real: IpAddr) -> Option<&(CanaryTarget, u16, Outcome)> {
        let holders = self.canaries.iter().filter(|(target, ..)| target.range.contains(&real));
        holders.max_by_key(|(target, ..)| target.range.prefix_len())
    }

    pub fn proof(&self, context: &Context<'_>, sample: &Sample<'_>) -> Proof {
        let real = sample.target.ip();
        if !matches!(sample.dialler, Dialler::Proxy | Dialler::Peer) {
            return Proof::None;
        }
        if let Some(&(ref target, port, outcome)) = self.canary_near(real) {
            return if outcome == Outcome::Answered {
                Proof::Canary((target.real, port).into())
            } else {
                Proof::CanaryLost
            };
        }
        let range = context.intent.callees().flat_map(Site::ranges).find(|range| range.contains(&real));
        let in_range = self.in_use.iter().copied().find(|used| range.is_some_and(|range| range.contains(&used.ip())));
        let same_port =
            self.in_use.iter().find(|used| used.is_ipv6() == real.is_ipv6()).map(|used| (real, used.port()).into());
        in_range.or(same_port).map_or(Proof::None, Proof::Earlier)
    }
}
