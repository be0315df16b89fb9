//! twinat's rules against those of gardener/vpn2 and of the last release: the cost of a packet, and the time to install
//! them. `kernel release [seed|shoot]` prints only the rows against the release, and saves nothing.

mod proxy;
mod release;
mod router;
mod start;
mod variant;

use twinat_bench::workload::lab_networks;
use twinat_bench::{Comparison, Group, Target, Unit};
use twinat_lab::{Iptables, Networks, Side};

use router::{Router, Rules};
use variant::Variant;

/// Many short samples, so that noise on the machine affects all contenders alike.
const ROUNDS: usize = 101;
/// For `kernel release`, which serves to tune the rules.
const QUICK_ROUNDS: usize = 41;

fn main() -> anyhow::Result<()> {
    let mut group = Group::new("kernel");
    let words: Vec<_> = std::env::args().skip(1).collect();
    let sides: &[Side] = match words.join(" ").as_str() {
        "" | "release" => &[Side::Seed, Side::Shoot],
        "release seed" => &[Side::Seed],
        "release shoot" => &[Side::Shoot],
        _ => anyhow::bail!("usage: kernel [release [seed|shoot]]"),
    };
    let rounds = if words.is_empty() { ROUNDS } else { QUICK_ROUNDS };
    sides.iter().flat_map(|side| release::rows(*side, rounds)).for_each(|row| group.add_row(row));
    if !words.is_empty() {
        return Ok(());
    }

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
        .ours("twinat", contender(Rules::Twinat(Variant::Default)))
        .baseline("iptables-legacy", contender(Rules::Vpn2(Iptables::Legacy)))
        .baseline("iptables-nft", contender(Rules::Vpn2(Iptables::Nft)))
        .reference("plain forwarding", contender(Rules::None))
}
