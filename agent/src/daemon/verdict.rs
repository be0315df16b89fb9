//! Which tracked connections disagree with the plan. Conntrack decides a connection's NAT once, so they would stay
//! wrong for as long as they send.

use std::net::IpAddr;

use ipnet::IpNet;
use nat_core::{Alias, Class, Side, Translator};

use crate::config::Settings;
use crate::desired::{EssentialAddress, Interval, STALE_MARK, TUNNEL_MARK, routed_ranges};
use crate::kernel::conntrack::Flow;
use crate::network::Network;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    /// It crosses the tunnel as the plan says, but is older than the rules. It gets the tunnel mark, without which
    /// the seed end would drop its replies.
    Adopt,
    Delete,
}

pub struct Judge {
    side: Side,
    translates: bool,
    translator: Translator,
    seed_pool: Addresses,
    shoot_pools: Addresses,
    seed_pods: Addresses,
    shoot: Addresses,
    /// The far side's real addresses that cross the tunnel as they are.
    routed: Addresses,
    local: Addresses,
}

/// A connection's addresses before and after this host's NAT.
struct Ends {
    source: IpAddr,
    destination: IpAddr,
    new_source: IpAddr,
    new_destination: IpAddr,
    marked: bool,
}

struct Addresses(Vec<Interval>);

impl Judge {
    pub fn new(settings: &Settings, network: &Network, essential: &[EssentialAddress]) -> Self {
        let plan = &settings.plan;
        let pools = |side| plan.pools().filter(move |(class, _)| class.side() == side).map(|(_, pool)| pool.into());
        let ranges = |of: fn(Class) -> bool| plan.ranges().iter().filter(move |r| of(r.class)).map(|range| range.cidr);
        Judge {
            side: settings.side,
            translates: plan.translates(),
            translator: Translator::new(plan),
            seed_pool: Addresses::new(pools(Side::Seed)),
            shoot_pools: Addresses::new(pools(Side::Shoot)),
            seed_pods: Addresses::new(ranges(|class| class == Class::SeedPods)),
            shoot: Addresses::new(ranges(|class| class.side() == Side::Shoot)),
            routed: Addresses::new(routed_ranges(settings, network, essential).0),
            local: Addresses::new(network.local_addresses().map(IpNet::from)),
        }
    }

    pub fn verdict(&self, flow: &Flow) -> Verdict {
        let ends = Ends {
            source: flow.original.source.ip(),
            destination: flow.original.destination.ip(),
            new_source: flow.reply.destination.ip(),
            new_destination: flow.reply.source.ip(),
            marked: flow.mark & TUNNEL_MARK != 0,
        };
        let right = match self.side {
            Side::Seed if flow.mark & STALE_MARK != 0 => Some(false),
            Side::Seed => self.at_seed(&ends, flow.original.destination.port() == flow.reply.source.port()),
            Side::Shoot => self.at_shoot(&ends, flow.replied),
        };
        match right {
            Some(false) => Verdict::Delete,
            Some(true) if !ends.marked => Verdict::Adopt,
            _ => Verdict::Keep,
        }
    }

    /// Whether a connection into the tunnel is right, or `None` for any other.
    ///
    /// Conntrack does not record the sender's gid. So an unmarked connection to a real shoot address may be the seed's
    /// own, and stays until the rules mark it as the proxy's.
    fn at_seed(&self, ends: &Ends, same_port: bool) -> Option<bool> {
        let &Ends { source, destination, new_source, new_destination, marked } = ends;
        if self.shoot_pools.hold(new_destination) && !self.local.hold(new_destination) {
            // Prefix NAT keeps the port, so a connection whose port changed was sent to the alias by someone else.
            let aimed = destination == new_destination || !same_port || self.stands_for(new_destination, destination);
            return Some(aimed && self.stands_for(new_source, source));
        }
        if self.routed.hold(new_destination) {
            return Some(true);
        }
        // It was translated with a former pool, or routed before translation began.
        let natted = (source, destination) != (new_source, new_destination);
        (marked && destination.is_ipv4() && (natted || self.translates && self.shoot.hold(destination)))
            .then_some(false)
    }

    /// Whether a connection that crosses the tunnel is right, or `None` for any other.
    fn at_shoot(&self, ends: &Ends, replied: bool) -> Option<bool> {
        let &Ends { source, destination, new_source, new_destination, marked } = ends;
        let answerable = source != new_source || self.local.hold(new_destination);
        if self.shoot_pools.hold(destination) && !self.local.hold(destination) {
            return Some(self.stands_for(destination, new_destination) && answerable);
        }
        if self.shoot_pools.hold(new_source) && self.seed_pool.hold(destination) {
            return (!self.stands_for(new_source, source)).then_some(false);
        }
        let from_seed = self.seed_pods.hold(source) && self.shoot.hold(destination);
        if self.translates && destination.is_ipv4() {
            // It was routed before translation began, or translated with a former pool.
            return (marked && (from_seed || destination != new_destination)).then_some(false);
        }
        match from_seed {
            true => Some(answerable || replied),
            false => (marked && destination != new_destination && !self.shoot.hold(destination)).then_some(false),
        }
    }

    fn stands_for(&self, alias: IpAddr, real: IpAddr) -> bool {
        matches!(alias, IpAddr::V4(alias) if self.translator.to_real(Alias(alias)).is_some_and(|found| found.0 == real))
    }
}

impl Addresses {
    fn new(nets: impl IntoIterator<Item = IpNet>) -> Self {
        Addresses(Interval::merge(nets))
    }

    fn hold(&self, address: IpAddr) -> bool {
        self.0.get(self.0.partition_point(|run| run.last < address)).is_some_and(|run| run.first <= address)
    }
}

#[cfg(test)]
mod tests;
