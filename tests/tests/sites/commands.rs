//! `plan -o nft`, `flows`, and a file with a thousand sites.

use serde_json::Value;
use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::*;

#[test]
fn nft_loads_the_printed_rules_and_lists_the_installed_ones() {
    let lab = customers(Vpn::OpenVpn).site(Site::masquerade("bolt", "10.202.1.0/24")).flag("lock-table", "off");
    let lab = lab.site(Site::agent("acme", "10.201.1.0/24").network("172.16.6.0/24"));
    let lab =
        lab.allow("- {from: noc, to: '*'}\n- {from: '*', to: noc, ports: [tcp/7000-7001, udp/514, icmp]}").build();
    let noc = &lab["noc"];
    let mut objects = Vec::new();
    let names = |gateway: &Gateway| {
        ["chain", "set", "map", "counter"].map(|kind| std::collections::BTreeSet::from_iter(gateway.twinat_names(kind)))
    };
    for gateway in ["noc", "acme", "bolt"].map(|name| &lab[name]) {
        let script = gateway.agent().run(&["plan", "-o", "nft"]).success();
        assert_eq!(gateway.ruleset(), "", "`plan` touched the kernel");
        gateway.nft(&script);
        route_by_hand(gateway);
        objects.push((gateway, names(gateway)));
    }
    noc.ip("route add 10.204.1.0/24 dev wg-dune");
    assert_eq!(noc.host(50).client().who("10.202.1.20"), "bolt-20");
    for customer in ["acme", "cole", "dune"].map(|name| &lab[name]) {
        connect(noc, customer);
        connect(customer, noc);
    }
    assert_blocked(&[(lab["acme"].host(50), ip("10.202.1.20"), lab["bolt"].host(20))]);

    let _agents = lab.start_agents();
    for (gateway, loaded) in objects {
        assert_eq!(names(gateway), loaded);
        for line in ["nft list ruleset", "nft --json list ruleset"] {
            let listing = gateway.try_run(line);
            assert!(
                listing.succeeded() && listing.stderr.is_empty() && listing.stdout.contains("10.200.1.0"),
                "{listing:?}"
            );
        }
    }
}

#[test]
fn flows_names_the_site_the_real_address_and_the_alias_of_each_end() {
    let lab = customers(Vpn::OpenVpn).build();
    let _agents = lab.start_agents();
    let noc = &lab["noc"];
    let _open = [connect(noc, &lab["acme"]), connect(&lab["dune"], noc), connect(noc, &lab["cole"])];
    let _at_home = noc.host(50).client().connect("10.99.0.1").unwrap();
    let flows = |gateway: &Gateway, args: &[&str]| {
        let rows: Vec<Value> =
            serde_json::from_str(&gateway.twinat(["flows", "-o", "json"].iter().chain(args)).success()).unwrap();
        let end = |end: &Value| format!("{} {} {}", end["site"], end["real"], end["alias"]).replace('"', "");
        let mut rows: Vec<_> =
            rows.iter().map(|row| format!("{} > {}", end(&row["source"]), end(&row["destination"]))).collect();
        rows.sort();
        rows
    };

    let acme = "noc 192.168.1.50 10.200.1.50 > acme 192.168.1.20 10.201.1.20";
    let cole = "noc 192.168.1.50 10.200.1.50 > cole 192.168.1.20 10.168.183.20";
    let dune = "dune 192.168.1.50 10.204.1.50 > noc 192.168.1.20 10.200.1.20";
    assert_eq!(flows(noc, &[]), [dune, acme, cole]);
    assert_eq!(flows(noc, &["--site", "acme"]), [acme]);
    assert_eq!(flows(noc, &["--site", "dune"]), [dune]);
    assert_eq!(flows(noc, &["--site", "bolt"]), [""; 0]);
    assert_eq!(flows(&lab["acme"], &["--site", "noc"]), [acme]);
    assert!(noc.twinat(["flows", "--site", "acme"]).success().contains("10.201.1.20:7000"));
    noc.twinat(["flows", "--site", "nobody"]).assert_fails(2, &["nobody"]);
}

#[test]
fn a_thousand_sites_take_one_transaction_and_lengthen_no_chain() {
    let site =
        |index: u32| Site::agent(&format!("c{index}"), &format!("10.{}.{}.0/24", 100 + index / 100, index % 100 * 2));
    let rule = |index: u32| format!("- {{from: c{index}, to: 'noc:192.168.1.20', ports: [udp/{}]}}\n", 7000 + index);
    let with_sites = |lab: &SitesLab, count: u32| {
        let rules = format!("- {{from: 'noc:192.168.1.50', to: '*'}}\n{}", (0..count).map(rule).collect::<String>());
        (0..count).map(site).fold(lab.file(), SitesFile::with).allow(&rules)
    };
    let lab = SitesLab::builder(Vpn::WireGuard).hub(Site::agent("noc", "10.200.1.0/24")).build_without_tunnels();
    let noc = &lab["noc"];
    let tun = Tun::new(noc, "wg0");
    // Enough for `*` to take the form that it has for any larger number.
    noc.write_config(&with_sites(&lab, 50));
    noc.agent().once().success();
    let with_few = longest_chain(noc);
    noc.twinat(["cleanup"]).success();

    noc.write_config(&with_sites(&lab, 1000));
    // In a user namespace the socket buffers cannot be forced past the machine's limits.
    noc.agent().through("unshare --user --map-root-user --net").arg("--set-sysctls").once().success();
    let generation = noc.nft_generation();
    let _agent = noc.agent().set("canary", "off").start();
    assert_eq!(noc.nft_generation(), generation + 1);
    assert!(longest_chain(noc) <= with_few);

    let mut capture = noc.host(20).capture();
    for index in [0, 499, 999] {
        let far = site(index).alias_of(20);
        noc.host(50).client().udp(far, 9).unwrap().send(b"outward").unwrap();
        let sent = tun.expect(|packet| packet.carries("outward"));
        assert_eq!((sent.source, sent.destination), (noc.alias(50), far));

        for (port, text) in [(7001 + index, "inward, to another site's port"), (7000 + index, "inward")] {
            tun.send(&packet::udp((far, 5000).into(), (noc.alias(20), port as u16).into(), text.as_bytes()));
        }
        assert_eq!(arrives(&mut capture, "inward", patience()).unwrap().ports(), Some((5000, 7000 + index as u16)));
    }
}

/// Each distinct permission has a chain of its own, which a map picks. So it is a chain's length that costs time.
fn longest_chain(gateway: &Gateway) -> usize {
    let rules = gateway.twinat_objects("rule");
    rules.chunk_by(|one, next| one["chain"] == next["chain"]).map(<[Value]>::len).max().expect("a rule")
}
