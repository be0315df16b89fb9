//! Random combinations of foreign rules, routes, routing rules and sysctls. A real transfer is the judge of doctor.
//!
//! `DOCTOR_SEED` and `DOCTOR_ROUNDS` make another run, or a longer one.

use std::time::Duration;

use twinat_lab::Side::{Seed, Shoot};
use twinat_lab::*;

use crate::*;

/// The end, a shell command, and the words by which doctor would name it. `IPTABLES` is either of the two programs.
type Plant = (Side, &'static str, &'static str);

#[rustfmt::skip]
const MAY_HARM: &[Plant] = &[
    (Seed, "IPTABLES -A OUTPUT -d 242.0.0.0/8 -j DROP", "chain OUTPUT"),
    (Seed, "IPTABLES -A OUTPUT -m owner --gid-owner 31415 -j REJECT", "chain OUTPUT"),
    (Seed, "IPTABLES -A INPUT -i tun0 -j DROP", "chain INPUT"),
    (Seed, "IPTABLES -A INPUT -i tun0 -m length --length 900:65535 -j DROP", "chain INPUT"),
    (Seed, "IPTABLES -A OUTPUT -p tcp --dport 7000 -j DROP", "chain OUTPUT"),
    (Seed, "IPTABLES -t mangle -A PREROUTING -i tun0 -j CONNMARK --set-mark 2", "table mangle"),
    (Seed, "IPTABLES -t mangle -A OUTPUT -d 10.250.0.0/16 -j CONNMARK --or-mark 0x8000000", "table mangle"),
    (Seed, "IPTABLES -t mangle -A POSTROUTING -o tun0 -m statistic --mode random --probability 1 -j DROP", "table mangle"),
    (Seed, "IPTABLES -t raw -A OUTPUT -d 10.250.0.0/16 -j CT --notrack", "table raw"),
    (Seed, "IPTABLES -t raw -A PREROUTING -i tun0 -j CT --notrack", "table raw"),
    (Seed, "nft add chain ip lab early '{ type nat hook output priority -150; ip daddr 10.250.0.0/16 ip protocol tcp redirect to :15001; }'", "chain early"),
    (Seed, "nft add chain ip lab snat1 '{ type nat hook postrouting priority 50; oifname tun0 snat to 192.0.2.1; }'", "chain snat1"),
    (Seed, "ip route add blackhole 10.250.9.0/24 proto 99", "blackhole 10.250.9.0/24"),
    (Seed, "ip route add 242.0.1.0/24 dev eth0 proto 99", "242.0.1.0/24 dev eth0"),
    (Seed, "ip rule add priority 101 to 242.0.0.0/8 unreachable", "101: from all"),
    (Seed, "ip rule add priority 102 to 10.250.0.0/16 prohibit", "102: from all"),
    (Seed, "ip route replace default dev eth0 table 7 proto 99; ip rule add priority 103 from 10.100.23.42 table 7", "103: from"),
    (Seed, "IPTABLES -t mangle -A OUTPUT -d 10.250.0.0/16 -j MARK --set-mark 5; ip rule add priority 104 fwmark 5 blackhole", "104: from"),
    (Seed, "sysctl -w net.ipv4.ip_default_ttl=1", "ip_default_ttl"),
    (Shoot, "IPTABLES -P FORWARD DROP", "chain FORWARD"),
    (Shoot, "IPTABLES -A FORWARD -o tun0 -j REJECT", "chain FORWARD"),
    (Shoot, "IPTABLES -A FORWARD -p tcp --dport 7000 -j DROP", "chain FORWARD"),
    (Shoot, "IPTABLES -A FORWARD -m length --length 900:65535 -j DROP", "chain FORWARD"),
    (Shoot, "IPTABLES -t mangle -A POSTROUTING -o eth0 -j DROP", "table mangle"),
    (Shoot, "IPTABLES -t raw -A PREROUTING -i eth0 -j CT --notrack", "table raw"),
    (Shoot, "IPTABLES -t raw -A PREROUTING -i tun0 -j DROP", "table raw"),
    (Shoot, "nft add chain ip lab dnat1 '{ type nat hook prerouting priority -150; iifname tun0 dnat to 192.0.2.1; }'", "chain dnat1"),
    (Shoot, "nft add chain ip lab gate '{ type filter hook forward priority 5; policy drop; ct state established accept; }'", "chain gate"),
    (Shoot, "ip route add 10.250.9.0/24 dev tun0 proto 99", "10.250.9.0/24 dev tun0"),
    (Shoot, "ip route add unreachable 10.250.9.1 proto 99", "unreachable 10.250.9.1"),
    (Shoot, "ip route add 241.100.23.0/24 dev eth0 proto 99", "241.100.23.0/24 dev eth0"),
    (Shoot, "ip rule add priority 105 iif tun0 blackhole", "105: from all"),
    (Shoot, "ip route replace default dev eth0 table 7 proto 99; ip rule add priority 106 iif eth0 table 7", "106: from all"),
    (Shoot, "sysctl -w net.ipv4.conf.tun0.forwarding=0", "tun0.forwarding"),
    (Shoot, "sysctl -w net.ipv4.conf.eth0.forwarding=0", "eth0.forwarding"),
    (Shoot, "sysctl -w net.ipv4.ip_forward=0", "ip_forward"),
];

/// These look like those above, or undo them. They are planted at either end.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "IPTABLES -I FORWARD -j ACCEPT",
    "IPTABLES -I OUTPUT -j ACCEPT",
    "for chain in INPUT FORWARD OUTPUT; do IPTABLES -A $chain -m mark --mark 0x8000/0x8000 -j DROP; done",
    "for chain in INPUT FORWARD OUTPUT; do IPTABLES -A $chain -m conntrack --ctstate INVALID -j DROP; done",
    "IPTABLES -A FORWARD -m statistic --mode random --probability 0 -j DROP",
    "IPTABLES -A FORWARD -p tcp --dport 22 -j DROP; IPTABLES -A OUTPUT -p tcp --dport 443 -j REJECT",
    "IPTABLES -t mangle -A PREROUTING -j CONNMARK --or-mark 0x10",
    "IPTABLES -t nat -A POSTROUTING -j MASQUERADE",
    "IPTABLES -t nat -A OUTPUT -d 10.250.0.0/16 -p tcp -j REDIRECT --to-ports 15001",
    "ip route replace blackhole 192.0.2.0/24 proto 99",
    "ip rule add priority 107 lookup 8",
    "ip rule add priority 108 fwmark 9 unreachable",
    "ip rule add priority 100 lookup main suppress_prefixlength 0",
    "sysctl -w net.ipv4.conf.all.rp_filter=1",
    "sysctl -w net.ipv4.conf.tun0.rp_filter=2",
];

const RESET: &str = "
    for program in iptables-legacy iptables-nft; do
        for table in filter mangle raw nat; do $program -t $table -F; done
        $program -P FORWARD ACCEPT
    done
    nft 'add table ip lab; delete table ip lab; add table ip lab'
    ip route flush table all proto 99
    for priority in $(seq 100 108); do while ip rule delete priority $priority; do :; done; done
    sysctl -w net.ipv4.ip_forward=1 net.ipv4.ip_default_ttl=64
    for device in all tun0 eth0; do sysctl -w net.ipv4.conf.$device.forwarding=1 net.ipv4.conf.$device.rp_filter=0; done
";

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

#[test]
fn doctor_fails_and_names_a_cause_exactly_when_a_transfer_fails() {
    let (lab, agents) = healthy(Lab::builder());
    let end = |side| if side == Seed { lab.seed() } else { lab.shoot() };
    let transfer =
        |timeout| lab.seed().proxy().timeout(timeout).connect(NODE).and_then(|open| open.echo(1_000_000)).is_ok();
    let mut random = fastrand::Rng::with_seed(variable("DOCTOR_SEED", 1));
    let mut outcomes = [0; 2];
    for round in 0..variable("DOCTOR_ROUNDS", 12) {
        [Seed, Shoot].into_iter().for_each(|side| drop(end(side).feed("sh -e", RESET).success()));
        agents.shoots[0].wait_ready();
        wait_until("a transfer to work", || transfer(brief()));
        let is_clean = |side| end(side).twinat(["status"]).succeeded() && end(side).twinat(["doctor"]).succeeded();
        wait_until("both ends to recover", || is_clean(Seed) && is_clean(Shoot));
        agents.seeds[0].wait_for_canaries();

        let mut plants = random.choose_multiple(MAY_HARM.iter().copied(), round as usize % 3);
        for command in random.choose_multiple(HARMLESS, 3) {
            plants.push((if random.bool() { Seed } else { Shoot }, command, "nothing to name"));
        }
        random.shuffle(&mut plants);
        let mut planted = String::new();
        for (side, command, _) in &plants {
            let command = command.replace("IPTABLES", if random.bool() { "iptables-legacy" } else { "iptables-nft" });
            end(*side).feed("sh -e", &command).success();
            planted += &format!("{side:?}: {command}\n");
        }

        let failures = [Seed, Shoot].map(|side| {
            let checks = doctor(end(side), &[]).checks().to_vec();
            (side, checks.into_iter().filter(|check| check["status"] == "fail").collect::<Vec<_>>())
        });
        let has_failed = failures.iter().any(|(_, checks)| !checks.is_empty());
        // Only a transfer that should fail may be given up early.
        let works = transfer(if has_failed { scaled(Duration::from_secs(2)) } else { patience() });
        let is_named = |(side, _, words): &Plant| {
            let mut checks = failures.iter().filter(|(at, _)| at == side).flat_map(|(_, checks)| checks);
            checks.any(|check| check["detail"].as_str().unwrap().contains(words))
        };
        let is_right = if works { !has_failed } else { plants.iter().any(is_named) };
        assert!(is_right, "round {round}: the transfer works: {works}\n{planted}{failures:#?}");
        outcomes[usize::from(works)] += 1;
    }
    assert!(!outcomes.contains(&0), "every round had the same outcome");
}
