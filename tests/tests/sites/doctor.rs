//! `twinat doctor` at a site's gateway: a healthy lab draws no warning, and each planted fault is named.

use twinat_lab::sites::{Gateway, Site, SiteAgents, SitesLab, Vpn};
use twinat_lab::*;

const ALLOW: &str = r#"
    - {from: ["noc:192.168.1.50", "noc:192.168.1.1"], to: "*"}
    - {from: acme, to: "noc:192.168.1.50", ports: [tcp/7000]}"#;
const HOST: &str = "acme:192.168.1.20:7000";

/// No test here may print a word of the other profile.
#[track_caller]
fn doctor(gateway: &Gateway, args: &[&str]) -> Diagnosis {
    let outcome = gateway.twinat(["doctor", "-o", "json"].iter().chain(args));
    assert!(!outcome.stdout.contains("seed") && !outcome.stdout.contains("shoot"), "{outcome:?}");
    Diagnosis::of(outcome)
}

fn hub_and(vpn: Vpn, more: &[Site]) -> (SitesLab, SiteAgents) {
    let lab =
        SitesLab::builder(vpn).hub(Site::agent("noc", "10.200.1.0/24")).site(Site::agent("acme", "10.201.1.0/24"));
    let lab = more.iter().cloned().fold(lab, |lab, site| lab.site(site)).allow(ALLOW).build();
    let agents = lab.start_agents();
    (lab, agents)
}

#[test]
fn a_healthy_hub_and_its_customers_draw_no_warning() {
    let customers = [
        Site::masquerade("bolt", "10.202.1.0/24"),
        Site::openvpn_client("cole", "10.203.1.0/24"),
        Site::wireguard_peer("dune", "10.204.1.0/24"),
    ];
    let (lab, _agents) = hub_and(Vpn::OpenVpn, &customers);
    let noc = &lab["noc"];
    doctor(noc, &[]).assert_healthy().assert("sites", "ok", &["acme, bolt", "only --target can test cole, dune"]);
    for name in ["acme", "bolt"] {
        doctor(&lab[name], &[]).assert_healthy().assert("own-address", "ok", &[&lab[name].alias(1).to_string()]);
    }
    for name in ["acme", "bolt", "cole", "dune"] {
        let target = format!("{name}:192.168.1.20:7000");
        doctor(noc, &["--target", &target]).assert_healthy().assert_outcome("connected", &[&target, "10.200.1.1:"]);
        assert_eq!(lab[name].host(20).visits().len(), 1, "doctor did not reach {name}");
    }
    doctor(noc, &["--target", "10.201.1.20"]).assert_outcome("connected", &["acme:192.168.1.20 answers a ping"]);
    doctor(&lab["acme"], &["--target", HOST]).assert_outcome("connected", &["-> 192.168.1.20:7000"]);
    assert_eq!(noc.host(20).visits(), [], "doctor took the hub's own host for a customer's");
    lab.assert_no_leaks();

    let folder = Scratch::new();
    let bundle = folder.path().join("bundle.tar.gz").display().to_string();
    doctor(noc, &["--bundle", &bundle]);
    let part = |name: &str| noc.run(&format!("tar -xzOf {bundle} twinat-bundle/{name}"));
    assert!(!part("README.txt").contains("left out"), "{}", part("README.txt"));
    assert!(part("settings.json").contains("10.204.1.0/24") && part("flows.json").contains("10.201.1.20"));
}

#[test]
fn two_offices_are_examined_in_networks_with_no_alias_too() {
    let lab = SitesLab::builder(Vpn::WireGuard)
        .site(Site::agent("east", "10.200.1.0/24").network("172.16.1.0/24").network("2001:db8:1::/64"))
        .site(Site::agent("west", "10.201.1.0/24").network("172.16.2.0/24").network("2001:db8:2::/64"))
        .build();
    let (_agents, east) = (lab.start_agents(), &lab["east"]);
    // Most gateways have such a rule. It comes after twinat's NAT, and does no harm.
    east.run("iptables-nft -t nat -A POSTROUTING -j MASQUERADE");
    for target in ["west:172.16.2.20:7000", "west:[2001:db8:2::20]:7000", "2001:db8:2::20"] {
        doctor(east, &["--target", target]).assert_healthy().assert_outcome("connected", &["west:"]);
    }
    east.run("ip6tables-nft -P FORWARD DROP");
    let client = east.host(50).client();
    client.assert_unreachable("2001:db8:2::20");
    doctor(east, &[]).assert_only_failure("firewall", &["ip6tables-nft"]).apply_remedy("firewall", east);
    client.wait_for_host("2001:db8:2::20", "west-20");
}

#[test]
fn each_outcome_of_a_target_is_told_apart() {
    let (lab, _agents) = hub_and(Vpn::WireGuard, &[]);
    let (noc, acme) = (&lab["noc"], &lab["acme"]);
    let target = |target: &str| doctor(noc, &["--target", target, "--timeout", "300ms"]);
    doctor(noc, &["--target", "acme:192.168.1.20:9"]).assert_outcome("refused", &["port 9 is closed"]);
    target("192.168.1.20:7000").assert_outcome("not-translated", &["acme, noc", &format!("--target {HOST}")]);
    target("198.18.0.1").assert_outcome("not-translated", &["no site's alias"]);
    noc.twinat(["doctor", "--target", "zulu:192.168.1.20"]).assert_fails(2, &["no site zulu", "acme, noc"]);
    noc.twinat(["doctor", "--target", "acme:10.201.1.20"]).assert_fails(2, &["192.168.1.0/24"]);

    acme.host(20).run("iptables-nft -A INPUT -j DROP");
    target(HOST).assert_outcome("no-answer", &["the tunnel works", "routes 10.200.1.1 to its gateway"]);
    acme.host(20).run("iptables-nft -I INPUT -j REJECT --reject-with icmp-host-prohibited");
    doctor(noc, &["--target", HOST]).assert_outcome("unreachable", &["an error comes back"]);
    acme.host(20).run("iptables-nft -F");

    noc.run("iptables-nft -A OUTPUT -p tcp --dport 7000 -j DROP");
    target(HOST).assert_outcome("dropped", &["chain OUTPUT"]).apply_remedy("target", noc);
    noc.ip("route add 10.201.1.16/28 via 203.0.113.1");
    target(HOST).assert_outcome("no-route", &["over eth0, not into wg0"]).apply_remedy("target", noc);
    doctor(noc, &["--target", HOST]).assert_outcome("connected", &[]);
}

#[test]
fn what_allow_forbids_comes_with_a_rule_that_permits_it() {
    let (lab, agents) = hub_and(Vpn::WireGuard, &[]);
    let (noc, acme) = (&lab["noc"], &lab["acme"]);
    doctor(noc, &["--from", "192.168.1.50"]).assert("from", "ok", &["may dial acme", "must route 10.201.1.0/24"]);
    doctor(noc, &["--from", "192.168.1.20"]).assert_only_failure("from", &["no rule of `allow`"]);
    doctor(noc, &["--from", "198.18.0.1"]).assert_only_failure("from", &["none of the networks of noc"]);
    doctor(acme, &["--from", "192.168.1.20", "--target", "noc:192.168.1.50:7000"]).assert_healthy();

    let forbidden = ["--target", "noc:192.168.1.20:7000"];
    let for_a_host = [&forbidden[..], &["--from", "192.168.1.20"]].concat();
    let (of_gateway, of_host) = (doctor(acme, &forbidden), doctor(acme, &for_a_host));
    of_gateway.assert_outcome("not-allowed", &["this gateway, acme:192.168.1.1"]);
    of_host.assert_only_failure("from", &["acme:192.168.1.20"]).assert("target", "warn", &[]);
    acme.host(20).client().assert_unreachable(noc.alias(20));
    doctor(acme, &[]).assert("drops", "ok", &["not-allowed: acme:192.168.1.20 -> noc:192.168.1.20"]);

    let rules = [of_gateway.field("target", "remedy"), of_host.field("from", "remedy")];
    let rules = rules.map(|remedy| remedy.split_once("site: ").unwrap().1).join("\n");
    lab.reload(&agents, &lab.file().allow(&format!("{rules}{ALLOW}")));
    Diagnosis::after_a_cure(|| doctor(acme, &for_a_host)).assert_healthy().assert_outcome("connected", &[]);
    assert_eq!(acme.host(20).client().who(noc.alias(20)), "noc-20");
}

#[test]
fn each_fix_for_the_gateway_can_be_pasted() {
    let (lab, _agents) = hub_and(Vpn::OpenVpn, &[]);
    let noc = &lab["noc"];
    let faults: [(&str, &str, &[&str]); 10] = [
        ("sysctl -w net.ipv4.ip_forward=0", "forwarding", &["net.ipv4.ip_forward is 0"]),
        ("sysctl -w net.ipv4.conf.lan0.forwarding=0", "forwarding", &["from lan0"]),
        ("ip route add 10.201.1.16/28 via 203.0.113.1", "routes", &["10.201.1.16/28 (acme) is routed over eth0"]),
        ("ip route add 192.168.1.48/30 dev tun0", "routes", &["192.168.1.48/30 (noc) is routed into the tunnel"]),
        (
            "ip route add default via 203.0.113.1 table 7; ip rule add priority 9 iif lan0 to 10.0.0.0/8 table 7",
            "routes",
            &["iif lan0"],
        ),
        (
            "iptables-legacy -P FORWARD DROP",
            "firewall",
            &["policy of the chain FORWARD in the iptables-legacy table filter"],
        ),
        (
            "nft 'table inet wall { chain gate { type filter hook forward priority 5; policy drop; }; }'",
            "firewall",
            &["chain gate"],
        ),
        ("iptables-nft -t mangle -A PREROUTING -i tun0 -j CONNMARK --set-mark 2", "firewall", &["conntrack mark"]),
        ("iptables-nft -t raw -A PREROUTING -i lan0 -j NOTRACK", "foreign-nat", &["out of conntrack"]),
        (
            "nft 'table ip early { chain out { type nat hook postrouting priority 50; oifname tun0 ip saddr 192.168.1.50 masquerade; }; }'",
            "foreign-nat",
            &["chain out", "its own NAT"],
        ),
    ];
    let client = noc.host(50).client();
    for (script, check, words) in faults {
        noc.feed("sh -e", script).success();
        client.assert_unreachable("10.201.1.20");
        let diagnosis = doctor(noc, &[]);
        assert!(
            diagnosis
                .assert(check, "fail", words)
                .named("warn")
                .iter()
                .all(|name| ["drops", "firewall"].contains(name))
        );
        diagnosis.apply_remedy(check, noc);
        client.wait_for_host("10.201.1.20", "acme-20");
        doctor(noc, &[]).assert(check, "ok", &[]);
    }
}

#[test]
fn a_firewall_is_judged_by_what_gets_through() {
    let (lab, _agents) = hub_and(Vpn::WireGuard, &[]);
    let (noc, acme) = (&lab["noc"], &lab["acme"]);
    noc.nft(
        "table inet wall { chain gate { type filter hook forward priority 5; policy drop;
             ct state established accept; tcp dport 7000 limit rate 100/second accept; }; }",
    );
    doctor(noc, &[]).assert("firewall", "fail", &["drops a connection from noc:192.168.1.50 to acme:"]);
    assert_eq!(noc.host(50).client().who(acme.alias(20)), "acme-20");
    doctor(noc, &[]).assert("firewall", "warn", &["may drop a connection from acme:"]);
    assert_eq!(acme.host(20).client().who(noc.alias(50)), "noc-50");
    Diagnosis::after_a_cure(|| doctor(noc, &[])).assert_healthy();

    acme.run("iptables-nft -A INPUT -i wg0 -m conntrack --ctstate NEW -j DROP");
    acme.run("conntrack -F");
    let advice =
        ["no probe to acme", "`wg show wg0`", "AllowedIPs holds 10.201.1.0/24 here", "--site noc -o wireguard"];
    doctor(noc, &[]).assert_only_failure("sites", &advice);
    let diagnosis = doctor(acme, &[]);
    diagnosis.assert("firewall", "warn", &["probes from noc to acme", "--dport 9471"]).apply_remedy("firewall", acme);
    Diagnosis::after_a_cure(|| doctor(acme, &[])).assert_healthy();
    doctor(noc, &[]).assert("sites", "ok", &[]);
}

#[test]
fn faults_of_other_sites_are_found_by_probes() {
    let (lab, agents) = hub_and(Vpn::OpenVpn, &[]);
    let (noc, acme) = (&lab["noc"], &lab["acme"]);
    acme.run("iptables-nft -A INPUT -i tun0 -m length --length 1300: -j DROP");
    doctor(noc, &[]).assert_only_failure("sites", &["full-sized probes to acme are lost", "MTU of tun0"]);
    acme.run("iptables-nft -F");

    let mut renumbered = lab.file().to_string();
    renumbered = renumbered.replace("192.168.1.0/24=10.201.1.0/24", "192.168.7.0/24=10.201.1.0/24");
    noc.write_config(&renumbered);
    // The rules change several times until they refuse the alias.
    wait_until("the refusal", || {
        let table = noc.twinat_table();
        table.contains("@mismatched") && !table.contains("@unswept")
    });
    doctor(noc, &[]).assert_only_failure("sites", &["mismatch with acme", "refused to and from 10.201.1.0/24"]);
    noc.reload(&agents["noc"], &lab.file());

    lab.set_cut_off("acme", true);
    let advice = ["no probe to acme", "iroute for 10.201.1.0/24", "--site noc -o openvpn"];
    doctor(noc, &[]).assert_only_failure("sites", &advice);
}

#[test]
fn faults_of_the_host_are_named() {
    let (lab, agents) = hub_and(Vpn::WireGuard, &[Site::wireguard_peer("dune", "10.204.1.0/24")]);
    let (noc, acme) = (&lab["noc"], &lab["acme"]);
    let is_up = |up: bool| noc.twinat_routes().iter().any(|route| route.contains("wg-dune")) == up;
    noc.ip("link set wg-dune down");
    wait_until("the route to go", || is_up(false));
    doctor(noc, &[]).assert_only_failure("tunnel", &["no device leads to dune"]).apply_remedy("tunnel", noc);
    wait_until("the route to come back", || is_up(true));
    Diagnosis::after_a_cure(|| doctor(noc, &[])).assert_healthy();

    noc.ip("address add 10.204.1.9/32 dev eth0");
    doctor(noc, &[]).assert("aliases", "fail", &["10.204.1.9/32 on eth0", "192.168.1.0/24 at dune"]);
    noc.ip("address delete 10.204.1.9/32 dev eth0\nlink set wg0 mtu 500");
    doctor(noc, &[]).assert("mtu", "fail", &["wg0 has the MTU 500"]).assert("aliases", "ok", &[]);
    noc.ip("link set wg0 mtu 1420\naddress add 192.0.2.1/24 dev lan0\naddress delete 192.168.1.1/24 dev lan0");
    doctor(noc, &[]).assert("own-address", "warn", &["no address in 192.168.1.0/24"]);

    agents["acme"].stop(Signal::SIGTERM);
    doctor(acme, &[]).assert_only_failure("settings", &["--config"]);
    let as_given = |args: &[&str]| Diagnosis::of(acme.agent().run(&[&["doctor", "-o", "json"], args].concat()));
    acme.nft("delete table inet twinat");
    acme.ip("route delete 10.200.1.0/24 dev wg0");
    as_given(&["--target", "noc:192.168.1.50:7000"])
        .assert("agent", "warn", &["twinat run"])
        .assert("rules", "fail", &[])
        .assert("routes", "fail", &["10.200.1.0/24 dev wg0 is missing"])
        .assert("sites", "warn", &["not checked"])
        .assert_outcome("not-translated", &["see the check rules"]);
    assert_eq!(acme.take_leaks(), []);
}

#[test]
fn the_output_is_short_with_a_thousand_lost_sites() {
    let (lab, agents) = hub_and(Vpn::WireGuard, &[]);
    let noc = &lab["noc"];
    let site = |number: u32| {
        Site::agent(&format!("site-{number}"), &format!("10.{}.{}.0/24", 64 + number / 250, number % 250))
    };
    noc.reload(&agents["noc"], &(0..1000).map(site).fold(lab.file(), |file, site| file.with(site)));
    let outcome = noc.twinat(["doctor", "--from", "192.168.1.50"]);
    assert!(outcome.stdout.contains("and 996 more is answered"), "{outcome:?}");
    assert!(outcome.stdout.lines().count() < 40 && outcome.stdout.len() < 5000, "{outcome:?}");
}
