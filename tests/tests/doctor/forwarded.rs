//! `doctor --from`, against what becomes of that host's real connections.

use twinat_lab::*;

use crate::*;

#[test]
fn it_fails_exactly_when_the_hosts_connections_do() {
    let (lab, _agents) = healthy(Lab::builder());
    let (seed, (pod, address)) = (lab.seed(), lab.add_seed_pod());
    let ask = || doctor(seed, &["--from", &address.to_string()]);
    ask().assert_healthy().assert("from", "ok", &["as 241.100.23.41", "must route 244.0.0.0/16"]);
    for (plant, words) in [
        ("sysctl -w net.ipv4.ip_forward=0", "net.ipv4.ip_forward is 0"),
        ("sysctl -w net.ipv4.conf.pod0.forwarding=0", "net.ipv4.conf.pod0.forwarding is 0"),
        ("iptables-legacy -P FORWARD DROP", "table filter drops 10.100.23.41's connection to"),
        ("iptables-nft -t raw -A PREROUTING -i pod0 -j DROP", "table raw drops 10.100.23.41's connection to"),
        ("ip rule add priority 50 iif pod0 blackhole", "50: from all iif pod0 blackhole"),
    ] {
        seed.feed("sh -e", plant).success();
        pod.client().assert_unreachable("242.0.1.1");
        seed.proxy().assert_reaches_shoot(NODE);
        assert_eq!(doctor(seed, &[]).named("fail"), [""; 0], "{plant}");

        ask().assert("from", "fail", &[words]).apply_remedy("from", seed);
        assert_eq!(pod.client().who("242.0.1.1"), "shoot");
        ask().assert("from", "ok", &[]);
    }
}

#[test]
fn a_host_that_cannot_be_forwarded_for_is_refused() {
    let seed = Bare::seed();
    let _tun = seed.tun();
    seed.agent().once().success();
    let ask = |host| doctor_with(&seed.agent(), &["--from", host]);
    ask("192.0.2.7").assert_only_failure("from", &["192.0.2.7 is in none of the seed's ranges", "--seed-pods"]);
    ask("10.100.23.42").assert("from", "fail", &["is this host"]);
    seed.twinat(["doctor", "--from", "lan-host"]).assert_fails(2, &["lan-host", "write an IP address"]);
}
