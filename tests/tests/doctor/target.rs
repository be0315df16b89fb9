//! `doctor --target` says how far a connection gets.

use serde_json::json;
use twinat_lab::*;

use crate::*;

#[test]
fn connected_with_the_address_at_each_hop() {
    let (lab, _agents) = healthy(Lab::builder().networks(Networks::overlapping().dual_stack()));
    let mut capture = lab.seed().capture();
    // The seed end's own address, which for the proxy is a shoot pod's.
    let diagnosis = doctor(lab.seed(), &["--target", "10.100.23.42:7000"]);
    let syn = capture.take_on("tun0").into_iter().find(|packet| packet.tcp().is_some()).unwrap();
    let port = syn.ports().unwrap().0;
    let hops = json!([
        {"at": "proxy, as gid 31415", "source": format!("10.100.23.42:{port}"), "destination": "10.100.23.42:7000"},
        {"at": "tunnel tun0", "source": format!("{}:{port}", syn.source), "destination": format!("{}:7000", syn.destination)},
        {"at": "shoot end, by the plan", "source": null, "destination": "10.100.23.42:7000"},
    ]);
    assert_eq!(diagnosis.assert_outcome("connected", &["-> 244.0.23.42:7000"]).0["target"]["hops"], hops);
    wait_until("the shoot's host to see it", || lab.shoot_hosts().visits().len() == 1);

    doctor(lab.seed(), &["--target", "242.0.1.1:7000"]).assert_outcome("connected", &["connected to 10.250.9.1:7000"]);
    doctor(lab.seed(), &["--target", "[2001:db8:3::9]:7000"]).assert_outcome("connected", &["tunnel tun0"]);
    doctor(lab.shoot(), &["--target", "242.0.1.1:7000"]).assert_outcome("connected", &["this end  10.100.0.2:"]);
    assert_eq!((lab.decoy().visits(), lab.seed().visits()), (vec![], vec![]));
}

#[test]
fn it_passes_for_the_proxy_by_any_setting_or_else_by_its_own_mark() {
    let lab = Lab::builder().build();
    let _shoot = lab.shoot().agent().start();
    let seed = || lab.seed().agent();
    for (agent, identity) in [
        (seed().set("proxy-uid", 1234), "as uid 1234"),
        (seed().set("proxy-mark", 9), "as mark 0x9"),
        (seed().through("setpriv --bounding-set -all,+net_admin"), "as mark 0x74770000"),
    ] {
        agent.once().success();
        doctor_with(&agent, &["--target", TARGET]).assert_outcome("connected", &[identity, "-> 242.0.1.1:7000"]);
    }
    assert_eq!(lab.decoy().visits(), []);
}

#[test]
fn refused_by_the_target_with_and_without_conntrack_events() {
    let (lab, _agents) = healthy(Lab::builder());
    let closed = ["--target", "10.250.9.1:1"];
    doctor(lab.seed(), &closed).assert_outcome("refused", &["refused by the target", "-> 242.0.1.1:1"]);
    doctor(lab.shoot(), &closed).assert_outcome("refused", &["port 1 is closed"]);
    lab.seed().set_sysctl("net.netfilter.nf_conntrack_events", "0");
    doctor(lab.seed(), &closed).assert_outcome("refused", &[]);
}

#[test]
fn without_its_iroute_a_range_is_translated_and_sent_but_nothing_comes_back() {
    let lab = Lab::builder().iroutes("iroute 244.0.0.0 255.0.0.0").build();
    let agents = lab.start_agents();
    agents.seeds[0].wait_for_peer("agree");
    let diagnosis = doctor(lab.seed(), &["--target", "10.100.9.9:7000"]);
    diagnosis.assert_outcome("connected", &[]).assert_only_failure("canary", &["iroute for 243.0.0.0/8, 242.0.0.0/8"]);
    let words = ["translated and sent, but nothing comes back", "iroute for 242.0.1.1", "-> 242.0.1.1:7000"];
    doctor(lab.seed(), &["--target", TARGET, "--timeout=300ms"])
        .assert_outcome("no-answer", &[])
        .assert_only_failure("target", &words);
    doctor(lab.shoot(), &["--target", TARGET]).assert_outcome("connected", &[]);
}

#[test]
fn an_icmp_error_from_the_shoot_is_told_from_silence() {
    let (lab, _agents) = healthy(Lab::builder());
    lab.shoot().ip("route add unreachable 10.250.9.1");
    doctor(lab.seed(), &["--target", TARGET])
        .assert_outcome("unreachable", &["an error comes back", "at the shoot end"]);
    doctor(lab.shoot(), &["--target", TARGET])
        .assert_outcome("no-route", &["ip route delete unreachable 10.250.9.1/32"]);
}

#[test]
fn not_translated() {
    let seed = Bare::seed();
    let _tun = seed.tun();
    let ask = |target| doctor_with(&seed.agent(), &["--target", target]);
    ask(TARGET).assert_outcome("not-translated", &["rules are missing"]);

    seed.agent().once().success();
    let mut capture = seed.capture();
    ask("192.0.2.1:7000").assert_outcome("not-translated", &["none of the shoot's ranges", "--shoot-nodes"]);
    assert!(capture.take().iter().all(|packet| packet.destination != ip("192.0.2.1")));

    seed.nft(
        "table ip mesh { chain output { type nat hook output priority -110; tcp dport 7000 dnat to 10.100.9.9; }; }",
    );
    ask(TARGET).assert_outcome("not-translated", &["it went to 10.100.9.9:7000, not to 242.0.1.1:7000"]);
}

#[test]
fn no_route() {
    let seed = Bare::seed();
    seed.agent().once().success();
    let ask = || doctor_with(&seed.agent(), &["--target", TARGET, "--timeout=100ms"]);
    ask().assert_outcome("no-route", &["nothing leads to 242.0.1.1"]);

    let _tun = seed.tun();
    seed.agent().once().success();
    seed.ip("route add 242.0.1.0/24 dev eth0");
    ask().assert_outcome("no-route", &["routed over eth0"]);
    seed.ip("route delete 242.0.1.0/24\nroute delete default");
    ask().assert_outcome("no-route", &["before NAT", "default route"]);
}

#[test]
fn without_a_port_it_pings() {
    let (lab, _agents) = healthy(Lab::builder().networks(Networks::overlapping().dual_stack()));
    let hops = json!([
        {"at": "proxy, as gid 31415", "source": "10.100.23.42", "destination": NODE},
        {"at": "tunnel tun0", "source": "241.100.23.42", "destination": "242.0.1.1"},
        {"at": "shoot end, by the plan", "source": null, "destination": NODE},
    ]);
    // The first range allows only a raw socket, and the second a ping socket.
    for groups in ["1 0", "0 65535"] {
        lab.seed().set_sysctl("net.ipv4.ping_group_range", groups);
        let diagnosis = doctor(lab.seed(), &["--target", NODE]);
        assert_eq!(diagnosis.assert_outcome("connected", &["10.250.9.1 answers a ping"]).0["target"]["hops"], hops);
        doctor(lab.seed(), &["--target", "2001:db8:3::9"]).assert_outcome("connected", &[]);
    }
    doctor(lab.shoot(), &["--target", NODE]).assert_outcome("connected", &[]);

    lab.shoot_hosts().set_sysctl("net.ipv4.icmp_echo_ignore_all", "1");
    doctor(lab.seed(), &["--target", NODE, "--timeout=300ms"]).assert_outcome("no-answer", &[]);
    lab.shoot().ip("route add unreachable 10.250.9.1");
    doctor(lab.seed(), &["--target", NODE]).assert_outcome("unreachable", &[]);

    lab.seed().set_sysctl("net.ipv4.ping_group_range", "1 0");
    let unprivileged = lab.seed().agent().through("setpriv --bounding-set -net_raw");
    doctor_with(&unprivileged, &["--target", NODE]).assert("target", "fail", &["give a TCP port", "CAP_NET_RAW"]);
}

#[test]
fn a_host_that_is_down_is_not_blamed_on_the_vpn() {
    let (lab, _agents) = healthy(Lab::builder());
    lab.shoot_hosts()
        .nft("table ip down { chain in { type filter hook input priority 0; ip daddr 10.250.9.1 drop; }; }");
    let diagnosis = doctor(lab.seed(), &["--target", TARGET, "--timeout=300ms"]);
    diagnosis.assert_outcome("no-answer", &["the tunnel works", "10.250.9.1 is up"]).assert("canary", "ok", &[]);
    assert!(!diagnosis.0.to_string().contains("iroute"));
}

/// A tun device called wg0 is what WireGuard in user space makes.
#[test]
fn advice_fits_the_vpn_and_finds_its_device() {
    for (device, advice, other) in
        [("wg0", "AllowedIPs holds 242.0.1.1 here and 241.100.0.0/16", "OpenVPN"), ("tun1", "iroute", "AllowedIPs")]
    {
        let seed = Bare::seed();
        (0..5).for_each(|number| drop(seed.ip(&format!("link add br{number} type bridge"))));
        let _tun = Tun::new(&seed, device);
        doctor_with(&seed.agent(), &[]).assert(
            "tunnel",
            "fail",
            &[&format!("among {device}, "), &format!("--tunnel {device}")],
        );

        let agent = seed.agent().set("tunnel", device);
        agent.once().success();
        let diagnosis = doctor_with(&agent, &["--target", TARGET, "--timeout=100ms"]);
        assert!(!diagnosis.assert_outcome("no-answer", &[advice]).0.to_string().contains(other));
    }
}
