//! The checks of this end's own state.

use std::net::Ipv4Addr;

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use twinat_lab::*;

use crate::*;

/// An end whose rules and routes are in place, with no agent to repair them.
fn applied(end: Bare) -> (Bare, Tun) {
    let tun = end.tun();
    end.agent().once().success();
    assert_eq!(doctor_with(&end.agent(), &[]).named("fail"), [""; 0]);
    (end, tun)
}

#[test]
fn agent_missing_elsewhere_or_with_a_bad_reload() {
    let (seed, _tun) = applied(Bare::seed());
    doctor_with(&seed.agent(), &[]).assert("agent", "warn", &["no agent answers", "twinat run"]);

    let builder = seed.agent().config_file().listen(socket_address("0.0.0.0", 9999));
    let agent = builder.clone().start();
    doctor(&seed, &[]).assert("agent", "ok", &[]);
    doctor(&seed, &["--agent", "127.0.0.1:9470"]).assert(
        "agent",
        "warn",
        &["an agent runs in this namespace", "--agent"],
    );
    doctor(&seed, &["--agent", "127.0.0.1:9999"]).assert("agent", "ok", &[]);
    doctor_with(&builder, &[]).assert("agent", "ok", &[]);
    doctor(&seed.cluster, &["--agent", "10.100.23.42:9999"]).assert("agent", "warn", &["another network namespace"]);

    std::fs::write(agent.config_path(), agent.settings().set("shoot-nodes", "nonsense").yaml()).unwrap();
    agent.wait_for_count("config_reloads_total", &[], 1);
    doctor(&seed, &["--agent", "127.0.0.1:9999"]).assert("agent", "warn", &["not in force", "nonsense"]);
}

#[test]
fn settings_absent_bad_doubtful_or_unlike_the_agents() {
    let seed = Bare::seed();
    doctor(&seed, &[]).assert_only_failure("settings", &["no ranges", "--config"]).assert("kernel", "ok", &[]);
    seed.twinat(["doctor", "--shoot-pods", "nonsense"]).assert_fails(2, &["nonsense", "--side"]);
    doctor_with(&seed.agent().set("shoot-nodes", "10.250.9.1/22"), &[]).assert("settings", "warn", &["10.250.9.1/22"]);

    let _agent = seed.agent().start();
    let diagnosis = doctor(&seed, &["--shoot-nodes", "10.7.0.0/16"]);
    diagnosis.assert("settings", "warn", &["but the agent keeps"]).assert("rules", "ok", &[]);
    seed.twinat(["doctor", "--shoot-pods", "nonsense"]).assert_fails(2, &["nonsense"]);
}

#[test]
fn capabilities_without_net_admin_or_net_raw() {
    let (seed, _tun) = applied(Bare::seed());
    let diagnosis = doctor_with(&seed.agent().through("setpriv --bounding-set -net_admin"), &[]);
    diagnosis.assert_only_failure("capabilities", &["CAP_NET_ADMIN"]);
    diagnosis.assert("rules", "warn", &["not checked"]).assert("routes", "ok", &[]);

    let with_path = seed.agent().set("path", "tun0@192.0.2.1").through("setpriv --bounding-set -net_raw");
    seed.set_sysctl("net.ipv4.ping_group_range", "1 0");
    doctor_with(&with_path, &[]).assert("capabilities", "fail", &["CAP_NET_RAW"]);
}

/// A filter on one thread and its children gives the answer of a kernel that has no netfilter sockets.
#[test]
fn kernel_without_nftables() {
    let (seed, _tun) = applied(Bare::seed());
    let is = |argument, value: i32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value as u64).unwrap()
    };
    let rule = SeccompRule::new(vec![is(0, libc::AF_NETLINK), is(2, libc::NETLINK_NETFILTER)]).unwrap();
    let (absent, arch) =
        (SeccompAction::Errno(libc::EPROTONOSUPPORT as u32), std::env::consts::ARCH.try_into().unwrap());
    let filter =
        SeccompFilter::new([(libc::SYS_socket, vec![rule])].into(), SeccompAction::Allow, absent, arch).unwrap();
    let diagnosis = seed.enter(|| {
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        doctor_with(&seed.agent(), &[])
    });
    diagnosis.assert_only_failure("kernel", &["CONFIG_NF_TABLES", "load the module"]);
}

#[test]
fn rules_that_differ_from_the_plan() {
    let (seed, _tun) = applied(Bare::seed());
    for (damage, words) in [
        ("delete element inet twinat shoot_aliases { 10.250.8.0/22 }", "shoot_aliases lacks 10.250.8.0/22"),
        ("flush chain inet twinat from_tunnel", "from_tunnel has 0 rules"),
        ("delete table inet twinat", "the table is missing"),
    ] {
        seed.nft(damage);
        doctor_with(&seed.agent(), &[]).assert_only_failure("rules", &[words, "twinat run --once"]);
        seed.agent().once().success();
    }
}

#[test]
fn routes_missing_or_overruled() {
    let (seed, _tun) = applied(Bare::seed());
    seed.ip("route delete 242.0.0.0/8 dev tun0");
    doctor_with(&seed.agent(), &[]).assert_only_failure("routes", &["242.0.0.0/8 dev tun0 is missing"]);
    seed.agent().once().success();

    seed.ip("route add default via 169.254.1.1 dev eth0 onlink table 7\nrule add to 243.0.0.0/8 table 7");
    doctor_with(&seed.agent(), &[]).assert_only_failure("routes", &["243.0.0.0/20 is routed over eth0", "ip rule"]);
}

#[test]
fn routes_that_are_left_to_nobody() {
    let seed = Bare::seed();
    let (_tun, agent) = (seed.tun(), seed.agent().set("routes", "leave"));
    agent.once().success();
    doctor_with(&agent, &[]).assert_only_failure("routes", &["ip route replace 244.0.0.0/16 dev tun0"]);
    Vpn2::new(Side::Seed, &Networks::default()).install_routes(&seed);
    doctor_with(&agent, &[]).assert("routes", "ok", &[]);
}

/// Veth pairs stand in for Gardener's bond and its ip6tnl devices.
#[test]
fn routes_that_the_path_controller_has_not_made() {
    let [seed, shoot] = [Bare::seed(), Bare::shoot()];
    seed.link("bond0", &shoot, "bond0");
    seed.link("bond0-ip6tnl0", &shoot, "bond0ip6tnl0a01");
    let [at_seed, at_shoot] = [&seed, &shoot].map(|end| {
        let agent = end.agent().vpn2_environment(end.side(), &Networks::default(), true);
        agent.once().success();
        move || doctor_with(&agent, &[])
    });
    at_seed().assert("routes", "fail", &["242.0.0.0/22 has no route into the tunnel", "path controller"]);
    at_shoot().assert("routes", "warn", &["no route leads back", "path controller"]);

    for Mapping { alias, .. } in Networks::default().shoot_mappings() {
        seed.ip(&format!("route add {alias} dev bond0-ip6tnl0"));
    }
    shoot.ip("route add 241.100.23.42 dev bond0ip6tnl0a01");
    for diagnosis in [at_seed(), at_shoot()] {
        assert_eq!((diagnosis.named("fail"), diagnosis.named("warn")), (vec![], vec!["agent", "peer"]));
    }
}

#[test]
fn routes_withheld_from_a_range_that_holds_the_gateway() {
    let seed = Bare::new(Side::Seed, &Networks::disjoint());
    let (_tun, agent) = (seed.tun(), seed.agent().set("translate", "on-overlap"));
    seed.ip("route add 192.0.2.0/24 via 10.250.8.1 dev eth0 onlink");
    agent.once().success();
    doctor_with(&agent, &[]).assert_only_failure("routes", &["the gateway 10.250.8.1", "--translate always"]);
}

#[test]
fn tunnel_missing_off_or_without_a_process() {
    let seed = Bare::seed();
    let _agent = seed.agent().start();
    let settled = |words: &[&str]| {
        wait_until("the routes to follow", || doctor(&seed, &[]).named("fail") == ["tunnel"]);
        doctor(&seed, &[]).assert_only_failure("tunnel", words).0.clone()
    };
    settled(&["no device tun0 among eth0", "--tunnel"]);
    seed.ip("tuntap add tun0 mode tun");
    Diagnosis(settled(&["tun0 is switched off"])).apply_remedy("tunnel", &seed);
    settled(&["tun0 has no carrier"]);
}

#[test]
fn mtu_too_small_unequal_or_below_the_mss() {
    let (shoot, _tun) = applied(Bare::shoot());
    doctor_with(&shoot.agent().set("mss", 1461), &[]).assert("mtu", "warn", &["--mss 1461", "--mss 1460 or less"]);
    doctor_with(&shoot.agent().set("mss", 1460), &[]).assert("mtu", "ok", &[]);

    let _second = Tun::new(&shoot, "tun1");
    shoot.ip("link set tun1 mtu 1400");
    let both = shoot.agent().set("tunnel", "tun0,tun1");
    doctor_with(&both, &[]).assert("mtu", "warn", &["tun0 1500, tun1 1400", "--mss 1360"]);

    shoot.ip("link set tun0 mtu 1200");
    doctor_with(&shoot.agent(), &[]).assert("mtu", "warn", &["1200", "IPv6"]);
    shoot.ip("link set tun0 mtu 500");
    doctor_with(&shoot.agent(), &[]).assert_only_failure("mtu", &["tun0 has the MTU 500", "tun-mtu"]);
}

#[test]
fn forwarding_off_for_a_family_or_a_device() {
    let (shoot, _tun) = applied(Bare::new(Side::Shoot, &Networks::overlapping().dual_stack()));
    for sysctl in [
        "net.ipv4.ip_forward",
        "net.ipv6.conf.all.forwarding",
        "net.ipv4.conf.tun0.forwarding",
        "net.ipv4.conf.eth0.forwarding",
    ] {
        shoot.set_sysctl(sysctl, "0");
        let diagnosis = doctor_with(&shoot.agent(), &[]);
        diagnosis.assert_only_failure("forwarding", &[&format!("{sysctl} is 0")]).apply_remedy("forwarding", &shoot);
    }
    doctor_with(&shoot.agent(), &[]).assert("forwarding", "ok", &[]);
}

#[test]
fn rp_filter_where_it_drops_and_only_there() {
    let shoot = Bare::shoot();
    let (tun, agent) = (shoot.tun(), shoot.agent().set("routes", "leave"));
    agent.once().success();
    let mut port = 1000;
    let mut is_forwarded = || {
        let mut capture = shoot.cluster.capture();
        port += 1;
        tun.send(&packet::udp(socket_address("241.100.23.42", port), socket_address("242.0.1.1", 9), b"inside"));
        capture.take().iter().any(|packet| packet.carries("inside"))
    };
    // The loose filter is as strict as the other on a device with no IPv4 address.
    for mode in ["1", "2"] {
        shoot.set_sysctl("net.ipv4.conf.all.rp_filter", mode);
        assert!(!is_forwarded());
        doctor_with(&agent, &[]).assert("rp-filter", "fail", &["on tun0", "net.ipv4.conf.all.rp_filter=0"]);
    }
    shoot.ip("route add 241.0.0.0/8 dev tun0");
    wait_until("it to be forwarded", is_forwarded);
    doctor_with(&agent, &[]).assert("rp-filter", "ok", &[]);

    let _second = Tun::new(&shoot, "tun1");
    let both = agent.set("tunnel", "tun0,tun1");
    doctor_with(&both, &[]).assert("rp-filter", "warn", &["another tunnel"]).apply_remedy("rp-filter", &shoot);
    doctor_with(&both, &[]).assert("rp-filter", "ok", &[]);
}

#[test]
fn pools_with_a_foreign_address_or_route() {
    let (seed, _tun) = applied(Bare::seed());
    seed.ip("address add 242.9.0.1/32 dev eth0");
    doctor_with(&seed.agent(), &[]).assert_only_failure("pools", &["242.9.0.1/32 on eth0", "--pool shoot-nodes="]);
    seed.ip("address delete 242.9.0.1/32 dev eth0\nroute add 244.7.0.0/16 dev eth0");
    doctor_with(&seed.agent(), &[]).assert_only_failure("pools", &["244.7.0.0/16 dev eth0", "--pool shoot-pods="]);
}

#[test]
fn seed_address_outside_the_seed_pod_ranges() {
    let seed = Bare::seed();
    let (_tun, agent) = (seed.tun(), seed.agent().set("seed-pods", "10.101.0.0/16"));
    agent.once().success();
    doctor_with(&agent, &[]).assert_only_failure("seed-address", &["10.100.23.42", "10.101.0.0/16", "--seed-pods"]);
    doctor_with(&agent, &["--target", TARGET, "--timeout=50ms"]).assert("target", "fail", &["its source has no alias"]);
}

/// A namespace cannot lower the limit, which follows the machine's memory, so the table is really filled.
#[test]
fn conntrack_near_its_limit() {
    let (shoot, tun) = applied(Bare::shoot());
    shoot.cluster.nft("table ip deaf { chain input { type filter hook input priority 0; udp dport 9 drop; }; }");
    shoot.set_sysctl("net.netfilter.nf_conntrack_udp_timeout", "3600");
    let limit: u32 = shoot.sysctl("net.netfilter.nf_conntrack_max").parse().unwrap();
    let mut sent = 0;
    for (percent, status) in [(70, "ok"), (80, "warn"), (96, "fail")] {
        for flow in std::mem::replace(&mut sent, limit / 100 * percent)..sent {
            let from = socket_address("241.100.23.42", 10_000 + (flow >> 12) as u16);
            tun.send(&packet::udp(from, (Ipv4Addr::from(244 << 24 | 0x2000 | flow & 0xfff), 9).into(), &[]));
        }
        doctor_with(&shoot.agent(), &[]).assert("conntrack", status, &[&format!("of {limit} entries")]);
    }
}

#[test]
fn peer_silent_unready_or_mismatched() {
    let lab = Lab::builder().build();
    let start = |end: &End, nodes| end.agent().set("shoot-nodes", nodes).config_file().start();
    let seed = start(lab.seed(), "10.250.8.0/24,10.250.9.0/24");
    doctor(lab.seed(), &[]).assert("peer", "warn", &["no agent is heard from the shoot end", "--peer none"]);

    let mut shoot = start(lab.shoot(), "10.250.9.0/24,10.250.8.0/24");
    let conflict = "242.0.0.0/24 is 10.250.8.0/24 at the seed end, but 10.250.9.0/24 at the shoot end";
    for (end, agent) in [(lab.seed(), &seed), (lab.shoot(), &shoot)] {
        agent.wait_for_peer("mismatch");
        doctor(end, &[]).assert_only_failure("peer", &[conflict, "same order"]);
    }
    doctor(lab.seed(), &["--target", TARGET]).assert(
        "target",
        "fail",
        &["dropped at this end", "maps 242.0.1.1 differently"],
    );

    shoot.reconfigure(|settings| settings.set("shoot-nodes", "10.250.8.0/24"));
    seed.wait_for_peer("agree");
    doctor(lab.seed(), &[]).assert("peer", "warn", &["one end lacks a range"]);

    lab.shoot().set_forwarding(false);
    wait_until("the seed end to hear of it", || seed.get("/status").unwrap().body.contains("ip_forward"));
    doctor(lab.seed(), &[]).assert_only_failure("peer", &["is unready, and says: net.ipv4.ip_forward is 0"]);
    doctor(lab.shoot(), &[]).assert("agent", "fail", &["unready"]);
}

#[test]
fn paths_some_or_all_down() {
    let (lab, agents) = healthy(Lab::builder().ha());
    for (server, up, status) in [(0, 2, "warn"), (1, 0, "fail")] {
        lab.set_server_cut_off(server, true);
        wait_until("the paths to go down", || agents.seeds[0].metrics().count("path_up", &[]) == up);
        doctor(lab.seed(), &[]).assert("paths", status, &[&format!("{} is down", lab.path(server, 0))]);
    }
}
