//! twinat's rules against those of gardener/vpn2: the cost of a packet, and the time to install them.

mod router;
mod start;

use twinat_bench::workload::lab_networks;
use twinat_bench::{Comparison, Group, Target, Unit};
use twinat_lab::{Iptables, Networks, Side};

use router::{Router, Rules};

/// Many short samples, so that noise on the machine affects all contenders alike.
const ROUNDS: usize = 101;

fn main() -> anyhow::Result<()> {
    let mut group = Group::new("kernel");
    let usual = lab_networks(3);
    group.add(packets("established, from the tunnel", &usual, 1.05, |router| router.established().from_tunnel));
    group.add(packets("established, into the tunnel", &usual, 1.05, |router| router.established().into_tunnel));
    group.add(packets("a new flow, 3 ranges", &usual, 1.1, Router::new_flows));
    group.add(packets("a new flow, 1,000 ranges", &lab_networks(1000), 0.65, Router::new_flows).rounds(21));
    for side in [Side::Seed, Side::Shoot] {
        group.add(start::comparison(side));
    }
    group.save()
}

fn packets(what: &str, networks: &Networks, max_cost: f64, sample: fn(&mut Router) -> f64) -> Comparison<'static> {
    let contender = |rules| {
        let mut router = Router::new(rules, networks);
        move || sample(&mut router)
    };
    Comparison::new(format!("Kernel, per packet: {what}"), Unit::cost("ns"), Target::Cost(max_cost))
        .rounds(ROUNDS)
        .ours("twinat", contender(Rules::Twinat))
        .baseline("iptables-legacy", contender(Rules::Vpn2(Iptables::Legacy)))
        .baseline("iptables-nft", contender(Rules::Vpn2(Iptables::Nft)))
        .reference("plain forwarding", contender(Rules::None))
}
