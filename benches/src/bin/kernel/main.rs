//! twinat's rules against those of gardener/vpn2 and of the last release: the cost of a packet, and the time to install
//! them. With an argument it prints only some rows, and saves nothing.

mod proxy;
mod release;
mod start;

use twinat_bench::forwarding::Uplink;
use twinat_bench::router::Router;
use twinat_bench::rules::{Rules, Variant};
use twinat_bench::workload::lab_networks;
use twinat_bench::{Comparison, Group, Row, Target, Unit};
use twinat_lab::{Iptables, Side};

use proxy::Proxy;

/// Many short samples, so that noise on the machine affects all contenders alike.
const ROUNDS: usize = 101;
/// For a run of only some rows, which serves for tuning.
const QUICK_ROUNDS: usize = 41;

/// Takes one measurement at a shoot end, in nanoseconds.
type Sample = fn(&mut Router) -> f64;

fn main() -> anyhow::Result<()> {
    let mut group = Group::new("kernel");
    let words: Vec<_> = std::env::args().skip(1).collect();
    let rows = match words.join(" ").as_str() {
        "" => return all(group),
        "release" => [Side::Seed, Side::Shoot].map(|side| release::rows(side, QUICK_ROUNDS)).concat(),
        "release seed" => release::rows(Side::Seed, QUICK_ROUNDS),
        "release shoot" => release::rows(Side::Shoot, QUICK_ROUNDS),
        "shoot" => shoot_end(QUICK_ROUNDS),
        _ => anyhow::bail!("usage: kernel [release [seed|shoot] | shoot]"),
    };
    rows.into_iter().for_each(|row| group.add_row(row));
    Ok(())
}

fn all(mut group: Group) -> anyhow::Result<()> {
    let against_the_release = [Side::Seed, Side::Shoot].map(|side| release::rows(side, ROUNDS)).concat();
    [against_the_release, shoot_end(ROUNDS)].concat().into_iter().for_each(|row| group.add_row(row));
    group.add(seed_end("established, from the tunnel", 1.05, |proxy| proxy.established().from_tunnel));
    group.add(seed_end("established, into the tunnel", 1.05, |proxy| proxy.established().into_tunnel));
    group.add(seed_end("a new flow", 1.1, Proxy::new_flows));
    for side in [Side::Seed, Side::Shoot] {
        group.add(start::comparison(side));
    }
    group.save()
}

fn shoot_end(rounds: usize) -> Vec<Row> {
    let compare = |what: &str, ranges, uplink, max_cost, sample: Sample| {
        let contender = |rules| {
            let mut router = Router::new(rules, &lab_networks(ranges), uplink);
            move || sample(&mut router)
        };
        against_iptables(format!("Shoot end, {what}"), max_cost, contender)
            .reference("plain forwarding", contender(Rules::None))
            .reference("twinat's slow path", contender(Rules::Twinat(Variant::SlowPath)))
            .rounds(if ranges > 3 { 21 } else { rounds })
            .run()
    };
    let mut rows = Vec::new();
    let ways: [(_, Sample); 2] =
        [("from", |router| router.established().from_tunnel), ("into", |router| router.established().into_tunnel)];
    for (way, sample) in ways {
        let row = compare(&format!("per packet: established, {way} the tunnel"), 3, Uplink::Tun, 0.65, sample);
        let against_no_rules = Row {
            work: format!("{}, against no rules", row.work),
            target: Target::Cost(1.0),
            baselines: row.references[..1].to_vec(),
            references: Vec::new(),
            ..row.clone()
        };
        let with_a_veth = format!("per packet: established, {way} the tunnel, veth uplink");
        rows.extend([row, against_no_rules, compare(&with_a_veth, 3, Uplink::Veth, 0.75, sample)]);
    }
    rows.push(compare("per packet: a new flow, 3 ranges", 3, Uplink::Tun, 1.1, Router::new_flows));
    rows.push(compare("per packet: a new flow, 1,000 ranges", 1000, Uplink::Tun, 0.65, Router::new_flows));
    rows.push(compare("a whole connection of ten packets", 3, Uplink::Tun, 1.1, Router::short_connections));
    rows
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
