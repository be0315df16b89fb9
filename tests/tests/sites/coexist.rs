//! Other rules, settings and addresses on a gateway.

use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::*;

#[test]
fn a_foreign_masquerade_before_or_after_ours_takes_no_flow() {
    let in_nftables: fn(&Gateway) -> String = |gateway| {
        gateway.nft("table ip foreign { chain out { type nat hook postrouting priority srcnat; masquerade; }; }")
    };
    let in_iptables: fn(&Gateway) -> String =
        |gateway| gateway.run("iptables-legacy -w -t nat -A POSTROUTING -j MASQUERADE");
    for (masquerade, is_first) in [(in_nftables, true), (in_nftables, false), (in_iptables, false)] {
        let lab = customers(Vpn::WireGuard).allow("- {from: '*', to: '*'}").build();
        let (noc, acme, bolt, dune) = (&lab["noc"], &lab["acme"], &lab["bolt"], &lab["dune"]);
        let early = (!is_first).then(|| lab.start_agents());
        for gateway in [noc, acme] {
            masquerade(gateway);
        }
        let _agents = early.unwrap_or_else(|| lab.start_agents());

        for (from, to) in [(noc, bolt), (noc, dune), (acme, bolt), (dune, bolt), (acme, dune)] {
            connect(from, to);
        }
        assert_eq!(bolt.host(50).client().who(noc.alias(20)), "noc-20");
        assert_eq!(noc.host(50).client().ask("10.99.0.1").unwrap().peer, ip("203.0.113.2"), "the foreign rule works");
    }
}

#[test]
fn it_works_with_every_kind_of_reverse_path_filter() {
    let lab = customers(Vpn::OpenVpn).site(Site::masquerade("bolt", "10.202.1.0/24")).build();
    let _agents = lab.start_agents();
    let noc = &lab["noc"];
    for mode in ["1", "2"] {
        lab.gateways().iter().for_each(|gateway| gateway.set_sysctl("net.ipv4.conf.all.rp_filter", mode));
        assert_eq!(noc.host(50).client().who("10.202.1.20"), "bolt-20");
        for customer in ["acme", "cole", "dune"].map(|name| &lab[name]) {
            connect(noc, customer);
            connect(customer, noc);
            assert_eq!(noc.client().who(customer.alias(1)), customer.name());
        }
    }
    assert_blocked(&[(lab["acme"].host(50), ip("10.202.1.20"), lab["bolt"].host(20))]);
}

#[test]
fn it_takes_over_from_hand_written_rules_under_open_connections() {
    let lab = offices(Vpn::WireGuard).build();
    let (east, west) = (&lab["east"], &lab["west"]);
    lab.gateways().iter().for_each(translate_by_hand);
    let rules = || east.run("iptables-legacy -w -t nat -S");
    let (before, idle, busy) = (rules(), connect(east, west), Pulse::start(connect(west, east)));

    let _agents = lab.start_agents();
    idle.assert_alive();
    busy.assert_alive();
    connect(east, west);
    assert_eq!(rules(), before);

    lab.gateways().iter().for_each(|gateway| drop(gateway.run("iptables-legacy -w -t nat -F")));
    idle.assert_alive();
    connect(west, east);
}

#[test]
fn a_gateway_whose_uplink_lies_in_an_alias_is_refused() {
    let lab = offices(Vpn::WireGuard).build_without_tunnels();
    let east = &lab["east"];
    east.ip("address add 10.202.1.7/24 dev eth0");
    east.agent().once().assert_fails(2, &["10.202.1.7"]);
    assert_eq!(east.twinat_state(), "");

    east.ip("address delete 10.202.1.7/24 dev eth0");
    east.agent().once().success();
}
