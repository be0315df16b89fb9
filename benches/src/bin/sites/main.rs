//! A hub of many sites: the cost of a packet against hand-written iptables rules, and how the agent grows with the
//! number of sites.

mod customer;
mod growth;
mod hub;
mod probes;

use twinat_bench::{Comparison, Group, Target, Unit};
use twinat_lab::Iptables;

use crate::hub::Hub;

fn main() -> anyhow::Result<()> {
    let mut group = Group::new("sites");
    group.add(per_packet("established, from the tunnel", 3, 0.75, |hub| hub.established().from_tunnel).rounds(101));
    group.add(per_packet("established, into the tunnel", 3, 0.75, |hub| hub.established().into_tunnel).rounds(101));
    group.add(per_packet("a new flow, 3 sites", 3, 1.1, Hub::new_flows).rounds(101));
    group.add(per_packet("a new flow, 1,000 sites", 1000, 0.25, Hub::new_flows));
    group.add(growth::time_to_apply());
    growth::idle().into_iter().for_each(|row| group.add_row(row));
    group.save()
}

fn per_packet(what: &str, sites: u16, max_cost: f64, sample: fn(&mut Hub) -> f64) -> Comparison<'static> {
    let contender = |iptables: Option<Iptables>| {
        let mut hub = Hub::new(sites);
        hub.end.keep(iptables.is_none().then(|| hub.start_agent()));
        iptables.inspect(|iptables| hub.install_rules(*iptables));
        hub.assert_policy_holds();
        move || sample(&mut hub)
    };
    Comparison::new(format!("Hub, per packet: {what}"), Unit::cost("ns"), Target::Cost(max_cost))
        .ours("twinat", contender(None))
        .baseline("iptables-legacy", contender(Some(Iptables::Legacy)))
        .baseline("iptables-nft", contender(Some(Iptables::Nft)))
}
