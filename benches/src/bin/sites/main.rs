//! A hub of many sites: the cost of a new flow against hand-written iptables rules, and how the agent grows with the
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
    group.add(new_flow("3 sites", 3, 1.1).rounds(101));
    group.add(new_flow("1,000 sites", 1000, 0.25));
    group.add(growth::time_to_apply());
    growth::idle().into_iter().for_each(|row| group.add_row(row));
    group.save()
}

fn new_flow(what: &str, sites: u16, max_cost: f64) -> Comparison<'static> {
    let contender = |iptables: Option<Iptables>| {
        let mut hub = Hub::new(sites);
        let agent = iptables.is_none().then(|| hub.start_agent());
        iptables.inspect(|iptables| hub.install_rules(*iptables));
        hub.assert_policy_holds();
        move || {
            assert!(agent.as_ref().is_none_or(|agent| agent.exit_status().is_none()), "the agent ended");
            hub.new_flows()
        }
    };
    Comparison::new(format!("Hub, per packet: a new flow, {what}"), Unit::cost("ns"), Target::Cost(max_cost))
        .ours("twinat", contender(None))
        .baseline("iptables-legacy", contender(Some(Iptables::Legacy)))
        .baseline("iptables-nft", contender(Some(Iptables::Nft)))
}
