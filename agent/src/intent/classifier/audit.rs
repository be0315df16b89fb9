//! Whether a tracked connection agrees with the Intent. Conntrack decides a connection's NAT once, so one that
//! disagrees would stay wrong for as long as it sends.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use twinat_netlink::conntrack::{Flow, Tuple};

use super::addresses::Classifier;
use super::mutual::MutualClassifier;
use crate::intent::marks::{CUT_MARK, PROXY_MARK, STALE_MARK, TUNNEL_MARK};

/// The values of the kernel's `enum tcp_conntrack` from "established" to "last ack".
const MAY_STILL_SEND: RangeInclusive<u8> = 3..=6;

/// What the sweep does with a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowAction {
    Keep,
    /// It crosses the tunnel as it should, but is older than the rules. It gets the tunnel mark, without which the
    /// caller's end would drop its replies.
    Adopt,
    Delete,
    /// It is wrong, but without its entry its packets would reach a local host. It gets the cut mark instead.
    Cut,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Conformity {
    /// It crosses the tunnel as the Intent says.
    Right,
    Wrong,
    /// It is no connection from a caller to a callee, as far as conntrack can tell.
    Unrelated,
}

/// A connection's addresses before and after this host's NAT.
struct Translation {
    source: IpAddr,
    destination: IpAddr,
    new_source: IpAddr,
    new_destination: IpAddr,
    has_tunnel_mark: bool,
}

impl Classifier {
    /// Conntrack does not record the hop limit, so any TCP connection to the canaries' port counts.
    pub fn may_be_canary(&self, flow: &Flow) -> bool {
        match &self.mutual {
            Some(mutual) => mutual.is_probe(flow),
            None => flow.tcp_state.is_some() && self.canary_ports.contains(&flow.original.destination.port()),
        }
    }

    pub fn audit(&self, flow: &Flow) -> FlowAction {
        if let Some(mutual) = &self.mutual {
            return self.audit_mutual(mutual, flow);
        }
        let translation = Translation {
            source: flow.original.source.ip(),
            destination: flow.original.destination.ip(),
            new_source: flow.reply.destination.ip(),
            new_destination: flow.reply.source.ip(),
            has_tunnel_mark: flow.mark & TUNNEL_MARK != 0,
        };
        let conformity = match self.is_outbound {
            true => self.audit_outbound(flow, &translation),
            false => self.audit_inbound(flow, &translation),
        };
        match conformity {
            Conformity::Right if self.has_outlived_its_alias(flow) => FlowAction::Cut,
            Conformity::Wrong if self.would_stray_without_entry(flow) => FlowAction::Cut,
            Conformity::Wrong => FlowAction::Delete,
            Conformity::Right if !translation.has_tunnel_mark => FlowAction::Adopt,
            Conformity::Right | Conformity::Unrelated => FlowAction::Keep,
        }
    }

    /// Without its entry, a TCP connection would be picked up again, in the opposite direction if that is still allowed.
    /// So it is cut.
    fn audit_mutual(&self, mutual: &MutualClassifier, flow: &Flow) -> FlowAction {
        let was_admitted = flow.mark & TUNNEL_MARK != 0;
        let is_unchanged =
            |tuple: Tuple| [tuple.source, tuple.destination].iter().all(|end| !self.reassigned.contains(end.ip()));
        match mutual.in_tunnel(flow) {
            _ if flow.mark & CUT_MARK != 0 => FlowAction::Keep,
            None if !was_admitted => FlowAction::Keep,
            Some(tuple) if is_unchanged(tuple) && mutual.is_right(flow, tuple, &self.local) => {
                if was_admitted {
                    FlowAction::Keep
                } else {
                    FlowAction::Adopt
                }
            }
            _ if was_admitted && is_open_tcp(flow) => FlowAction::Cut,
            _ => FlowAction::Delete,
        }
    }

    /// Whether the client itself dialled an alias that now stands for another host. A callee that has lost its own entry,
    /// and is too new to know the former meaning, would take the connection there.
    fn has_outlived_its_alias(&self, flow: &Flow) -> bool {
        self.is_outbound && is_open_tcp(flow) && self.reassigned.contains(flow.original.destination.ip())
    }

    /// The rules stop an untracked packet only if it goes to an alias, or from the proxy to a real address that is
    /// translated.
    fn would_stray_without_entry(&self, flow: &Flow) -> bool {
        let destination = flow.original.destination.ip();
        let is_the_proxys = flow.mark & PROXY_MARK != 0;
        let is_guarded = self.callee_pools.contains(destination)
            || is_the_proxys && self.translates && destination.is_ipv4() && self.callee_ranges.contains(destination);
        self.is_outbound && is_open_tcp(flow) && flow.mark & STALE_MARK == 0 && !is_guarded
    }

    /// Conntrack does not record the sender's gid. So an unmarked connection to a peer's real address may be meant for
    /// this site's own host. It stays until the rules see the proxy send on it, and mark it as stale.
    fn audit_outbound(&self, flow: &Flow, translation: &Translation) -> Conformity {
        let &Translation { source, destination, new_source, new_destination, has_tunnel_mark } = translation;
        if flow.mark & STALE_MARK != 0 {
            return Conformity::Wrong;
        }
        if flow.mark & CUT_MARK != 0 {
            return Conformity::Unrelated;
        }
        if self.callee_pools.contains(new_destination) && !self.local.contains(new_destination) {
            let dialled_the_alias = destination == new_destination;
            // twinat's NAT keeps the port. If the port changed, another program's NAT chose this alias.
            let redirected_by_another = flow.original.destination.port() != flow.reply.source.port();
            let destination_is_right =
                dialled_the_alias || redirected_by_another || self.stands_for(new_destination, destination);
            // The proxy gets this host's alias, whichever of this host's addresses it sends from.
            let is_own_alias =
                |(_, real)| flow.mark & PROXY_MARK != 0 && self.local.contains(real) && self.local.contains(source);
            let source_is_right =
                self.stands_for(new_source, source) || self.resolve(new_source).is_some_and(is_own_alias);
            return right_if(destination_is_right && source_is_right);
        }
        if self.routed.contains(new_destination) && !self.bypassed.contains(new_destination) {
            return Conformity::Right;
        }
        let used_a_former_pool = (source, destination) != (new_source, new_destination);
        let predates_translation = self.translates && self.callee_ranges.contains(destination);
        let has_lost_its_route = is_open_tcp(flow) && !self.routed_by_others.contains(new_destination);
        wrong_if(
            has_tunnel_mark
                && (destination.is_ipv4() && (used_a_former_pool || predates_translation) || has_lost_its_route),
        )
    }

    fn audit_inbound(&self, flow: &Flow, translation: &Translation) -> Conformity {
        let &Translation { source, destination, new_source, new_destination, has_tunnel_mark } = translation;
        if self.may_be_canary(flow) && self.local.contains(new_destination) {
            return Conformity::Unrelated;
        }
        // The answer finds its way back if the caller was masqueraded, or if this host itself gives it.
        let can_be_answered = source != new_source || self.local.contains(new_destination);
        if self.callee_pools.contains(destination) && !self.local.contains(destination) {
            return right_if(self.stands_for(destination, new_destination) && can_be_answered);
        }
        let goes_to_a_caller = self.callee_pools.contains(new_source) && self.caller_pools.contains(destination);
        if goes_to_a_caller {
            return wrong_if(!self.stands_for(new_source, source));
        }
        let crosses_untranslated = self.caller_ranges.contains(source) && self.callee_ranges.contains(destination);
        let used_a_former_pool = destination != new_destination;
        if self.translates && destination.is_ipv4() {
            wrong_if(has_tunnel_mark && (crosses_untranslated || used_a_former_pool))
        } else if crosses_untranslated {
            right_if(can_be_answered || flow.replied)
        } else {
            wrong_if(has_tunnel_mark && used_a_former_pool && !self.callee_ranges.contains(destination))
        }
    }
}

fn is_open_tcp(flow: &Flow) -> bool {
    flow.tcp_state.is_some_and(|state| MAY_STILL_SEND.contains(&state))
}

/// For a connection that is known to cross the tunnel.
fn right_if(condition: bool) -> Conformity {
    if condition { Conformity::Right } else { Conformity::Wrong }
}

/// For a connection that is left alone unless it is known to be wrong.
fn wrong_if(condition: bool) -> Conformity {
    if condition { Conformity::Wrong } else { Conformity::Unrelated }
}
