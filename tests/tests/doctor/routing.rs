//! Routes and routing rules, as the kernel applies them. Each fix is run, and must cure the fault.

use twinat_lab::*;

use crate::*;

#[test]
fn at_the_shoot_end_a_part_of_its_own_network_that_is_routed_astray_is_named() {
    let (lab, _agents) = healthy(Lab::builder());
    for (plant, words) in [
        ("route add 10.250.9.0/24 dev tun0", "10.250.9.0/24, which is this site's own, is routed into the tunnel"),
        ("route add blackhole 10.250.9.0/25", "the route blackhole 10.250.9.0/25"),
        ("rule add priority 50 iif tun0 to 10.250.9.1 prohibit", "50: from all to 10.250.9.1/32 iif tun0 prohibit"),
        (
            "route add default via 169.254.1.1 dev eth0 onlink table 7\nrule add priority 40 from 10.250.9.0/24 table 7",
            "241.100.0.0/16 is routed over eth0, not into the tunnel, because of the routing rule \"40: from 10.250.9.0/24",
        ),
    ] {
        lab.shoot().ip(plant);
        lab.seed().proxy().assert_unreachable(NODE);
        lab.seed().proxy().assert_reaches_shoot("10.250.8.1");
        doctor(lab.shoot(), &[]).assert_only_failure("routes", &[words]).apply_remedy("routes", lab.shoot());
        lab.seed().proxy().assert_reaches_shoot(NODE);
        Diagnosis::after_a_cure(|| doctor(lab.shoot(), &[])).assert_healthy();
    }
}

#[test]
fn at_the_seed_end_what_keeps_the_proxy_from_a_real_address_is_named() {
    let (lab, _agents) = healthy(Lab::builder());
    let seed = lab.seed();
    for (plant, words) in [
        ("ip route add unreachable 10.250.9.0/24", "because of the route unreachable 10.250.9.0/24"),
        (
            "ip rule add priority 70 to 10.250.9.0/24 prohibit",
            "because of the routing rule \"70: from all to 10.250.9.0/24 prohibit\"",
        ),
        (
            "ip rule add priority 60 from 10.100.23.42 to 242.0.1.0/24 blackhole",
            "242.0.1.0/24 has no route into the tunnel",
        ),
        (
            "iptables-nft -t mangle -A OUTPUT -d 10.250.0.0/16 -j MARK --set-mark 5; ip rule add priority 50 fwmark 5 unreachable",
            "50: from all fwmark 0x5 unreachable",
        ),
    ] {
        seed.feed("sh -e", plant).success();
        seed.proxy().assert_unreachable(NODE);
        doctor(seed, &[]).assert_only_failure("routes", &[words]);
        let diagnosis = doctor(seed, &["--target", TARGET, "--timeout=300ms"]);
        assert!(!diagnosis.assert("target", "fail", &[words]).field("target", "remedy").contains("default route"));
        diagnosis.apply_remedy("target", seed);
        seed.proxy().assert_reaches_shoot(NODE);
    }
}

#[test]
fn a_rule_for_the_proxys_user_is_seen_only_as_the_proxy() {
    let seed = Bare::seed();
    let (_tun, agent) = (seed.tun(), seed.agent().set("proxy-uid", 1234));
    agent.once().success();
    seed.ip("rule add priority 9 uidrange 99-99 unreachable");
    doctor_with(&agent, &[]).assert("routes", "ok", &[]);
    seed.ip("rule add priority 9 uidrange 1234-1234 unreachable");
    doctor_with(&agent, &[]).assert_only_failure("routes", &["uidrange 1234-1234"]);
}

#[test]
fn a_shoot_address_that_is_the_seed_subnets_broadcast_address_is_named() {
    let (lab, _agents) = healthy(Lab::builder());
    lab.seed().ip("address add 10.100.23.43/24 dev eth0");
    lab.seed().proxy().assert_unreachable("10.100.23.255");
    let words =
        ["10.100.23.255 cannot be dialled", "broadcast address of 10.100.23.0/24 on eth0", "its alias 244.0.23.255"];
    wait_until("the rules to follow", || {
        doctor(lab.seed(), &[]).assert("routes", "warn", &words).named("fail").is_empty()
    });
    doctor(lab.seed(), &["--target", "10.100.23.255:7000"]).assert_outcome("no-route", &words);
    doctor(lab.seed(), &["--target", "244.0.23.255:7000"]).assert_outcome("connected", &[]);
}
