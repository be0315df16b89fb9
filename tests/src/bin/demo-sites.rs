//! `make demo-sites`: a hub and four customers, all on 192.168.1.0/24.

use twinat_lab::Captured;
use twinat_lab::sites::{Gateway, Site, SitesLab, Vpn};

const CUSTOMERS: [(&str, &str); 4] = [
    ("acme", "runs twinat"),
    ("bolt", "runs twinat, and masquerades"),
    ("cole", "a plain OpenVPN client"),
    ("dune", "a plain WireGuard peer"),
];

fn main() {
    println!("1. The lab\n");
    let lab = SitesLab::builder(Vpn::OpenVpn)
        .hub(Site::agent("noc", "10.200.1.0/24"))
        .site(Site::agent("acme", "10.201.1.0/24"))
        .site(Site::masquerade("bolt", "10.202.1.0/24"))
        .site(Site::openvpn_client("cole", "10.203.1.0/24"))
        .site(Site::wireguard_peer("dune", "10.204.1.0/24"))
        .allow("- {from: \"noc:192.168.1.50\", to: \"*\"}\n- {from: acme, to: \"noc:192.168.1.50\", ports: [tcp/7000]}")
        .build();
    let (noc, acme, bolt) = (&lab["noc"], &lab["acme"], &lab["bolt"]);
    println!("   A hub and four customers in sealed network namespaces, joined by OpenVPN and wireguard-go.");
    println!("   Every LAN is 192.168.1.0/24, with a gateway at .1 and hosts at .20 and .50.");

    println!("\n2. The file that every site has\n");
    print_indented(&lab.file().to_string());

    println!("\n3. Without twinat\n");
    dial(noc, "192.168.1.20", "noc-20", "its own neighbour");

    println!("\n4. With `twinat run --site NAME` at noc, acme and bolt\n");
    let agents = lab.start_agents();
    for (name, kind) in CUSTOMERS {
        dial(noc, &lab[name].alias(20).to_string(), &format!("{name}-20"), kind);
    }
    dial(acme, "10.200.1.50", "noc-50", "the other direction");

    println!("\n5. What `allow` does not list\n");
    for (target, what) in [(bolt.alias(20), "another customer"), (noc.alias(20), "another host of the hub")] {
        let error = acme.host(50).client().ask(target).expect_err("a forbidden connection was opened");
        println!("   acme-50 dials {target}, {what}: {error}.");
    }

    println!("\n6. A connection's first packet at each hop\n");
    let mut hops = [("noc's LAN", noc, "lan0"), ("the tunnel", noc, "tun0"), ("acme's LAN", acme, "lan0")]
        .map(|(place, gateway, device)| (place, gateway.capture(), device));
    let connection = noc.host(50).client().connect(acme.alias(20)).expect("dialling through twinat");
    connection.echo(1_000_000).expect("echoing a megabyte");
    for (place, capture, device) in &mut hops {
        let is_syn = |packet: &Captured| packet.tcp().is_some_and(|tcp| tcp.syn());
        let syn = capture.take_on(device).into_iter().find(is_syn).expect("a SYN");
        println!("   {place:<11} {:<13} -> {}", syn.source, syn.destination);
    }

    println!("\n7. `twinat flows --site acme` at the hub\n");
    print_indented(&noc.twinat(["flows", "--site", "acme"]).success());

    println!("\n8. `twinat status` at the hub\n");
    for peer in ["acme", "bolt"] {
        agents["noc"].wait_for_count("peer_reachable", &[("peer", peer)], 1);
    }
    print_indented(&noc.twinat(["status"]).success());
}

fn dial(from: &Gateway, target: &str, expected: &str, comment: &str) {
    let caller = from.host(50);
    let greeting = caller.client().ask(target).unwrap_or_else(|error| panic!("dialling {target}: {error}"));
    assert_eq!(greeting.host, expected, "{} reached an unexpected host", caller.name());
    println!("   {} dials {target}. \"{expected}\" answers, and sees {}: {comment}.", caller.name(), greeting.peer);
}

fn print_indented(text: &str) {
    text.lines().for_each(|line| println!("   {line}"));
}
