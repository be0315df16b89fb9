//! twinat's rules against those of gardener/vpn2 and of the last release: the cost of a packet, and the time to install
//! them. `kernel release [seed|shoot]` prints only the rows against the release, and saves nothing.

mod proxy;
mod release;
mod router;
mod rules;
mod start;

use twinat_bench::workload::lab_networks;
use twinat_bench::{Comparison, Group, Target, Unit};
use twinat_lab::{Iptables, Networks, Side};

use proxy::Proxy;
use router::Router;
use rules::{Rules, Variant};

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
    group.add(shoot_end("established, from the tunnel", &usual, 1.05, |router| router.established().from_tunnel));
    group.add(shoot_end("established, into the tunnel", &usual, 1.05, |router| router.established().into_tunnel));
    group.add(shoot_end("a new flow, 3 ranges", &usual, 1.1, Router::new_flows));
    group.add(shoot_end("a new flow, 1,000 ranges", &lab_networks(1000), 0.65, Router::new_flows).rounds(21));
    group.add(seed_end("established, from the tunnel", 1.05, |proxy| proxy.established().from_tunnel));
    group.add(seed_end("established, into the tunnel", 1.05, |proxy| proxy.established().into_tunnel));
    group.add(seed_end("a new flow", 1.1, Proxy::new_flows));
    for side in [Side::Seed, Side::Shoot] {
        group.add(start::comparison(side));
    }
    group.save()
}

fn shoot_end(what: &str, networks: &Networks, max_cost: f64, sample: fn(&mut Router) -> f64) -> Comparison<'static> {
    let contender = |rules| {
        let mut router = Router::new(rules, networks);
        move || sample(&mut router)
    };
    against_iptables(format!("Shoot end, per packet: {what}"), max_cost, contender)
        .reference("plain forwarding", contender(Rules::None))
}

fn seed_end(what: &str, max_cost: f64, sample: fn(&mut Proxy) -> f64) -> Comparison<'static> {
    against_iptables(format!("Seed end, per packet: {what}"), max_cost, |rules| {
        let mut proxy = Proxy::new(rules, &lab_networks(3));
        move || sample(&mut proxy)
    })
}

fn against_iptables<S: FnMut() -> f64 + 'static>(
    work: String,
    max_cost: f64,
    contender: impl Fn(Rules) -> S,
) -> Comparison<'static> {
    Comparison::new(work, Unit::cost("ns"), Target::Cost(max_cost))
        .rounds(ROUNDS)
        .ours("twinat", contender(Rules::Twinat(Variant::Default)))
        .baseline("iptables-legacy", contender(Rules::Vpn2(Iptables::Legacy)))
        .baseline("iptables-nft", contender(Rules::Vpn2(Iptables::Nft)))
}
