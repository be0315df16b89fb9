//! Large transfers do not hang on a narrow tunnel.

use etherparse::TcpOptionElement;
use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::*;

#[test]
fn a_small_tunnel_works_with_icmp_blocked() {
    let unclamped = without_icmp(offices(Vpn::OpenVpn));
    unclamped.gateways().iter().for_each(translate_by_hand);
    let connection = connect(&unclamped["east"], &unclamped["west"]);
    connection.stream.set_read_timeout(Some(brief())).unwrap();
    connection.echo(4000).unwrap_err();

    let lab = without_icmp(customers(Vpn::OpenVpn).allow("- {from: '*', to: '*'}"));
    let _agents = lab.start_agents();
    for (one, other, mss) in
        [("noc", "acme", 1240), ("noc", "cole", 1240), ("noc", "dune", 1380), ("cole", "dune", 1240)]
    {
        assert_clamped(&lab[one], &lab[other], mss);
        assert_clamped(&lab[other], &lab[one], mss);
    }
}

#[test]
fn one_gateway_alone_clamps_both_directions_to_a_given_mss() {
    let lab = offices(Vpn::WireGuard).build();
    let (east, west) = (&lab["east"], &lab["west"]);
    let _agents = [east.agent().set("mss", 1000).start(), west.agent().start()];
    assert_clamped(east, west, 1000);
    assert_clamped(west, east, 1000);

    let mut capture = east.decoy().capture();
    assert_eq!(east.host(50).client().who("10.99.0.1"), "east-decoy");
    assert_eq!(received_mss(&mut capture), Some(1460), "other traffic is left alone");
}

#[test]
fn a_large_ping_learns_the_mtu_of_the_tunnel() {
    let lab = customers(Vpn::WireGuard).build();
    let _agents = lab.start_agents();
    for (from, to) in [("noc", "acme"), ("acme", "noc"), ("noc", "dune"), ("dune", "noc")] {
        let ping = |size| lab[from].host(50).try_run(&format!("ping -n -c 1 -M do -s {size} {}", lab[to].alias(20)));
        let too_large = ping(1393);
        assert!(too_large.stdout.contains("mtu = 1420"), "{from} to {to}: {too_large:?}");
        ping(1392).success();
    }
}

fn without_icmp(lab: SitesLabBuilder) -> SitesLab {
    let lab = lab.openvpn_option("tun-mtu 1280").openvpn_option("mssfix 0").build();
    for gateway in lab.gateways() {
        gateway.nft(
            "table inet no_icmp { chain output { type filter hook output priority -300;
                icmp type destination-unreachable drop; }; }",
        );
    }
    lab
}

#[track_caller]
fn assert_clamped(from: &Gateway, to: &Gateway, mss: u16) {
    let mut captures = [to.host(20).capture(), from.host(50).capture()];
    let connection = connect(from, to);
    assert_eq!(captures.each_mut().map(received_mss), [Some(mss); 2], "{} to {}", from.name(), to.name());
    connection.echo(200_000).unwrap();
}

/// The MSS option of the first SYN or SYN-ACK that arrived.
fn received_mss(capture: &mut Capture) -> Option<u16> {
    let packets = capture.take();
    let syn = packets.iter().filter(|packet| !packet.outgoing).filter_map(Captured::tcp).find(|tcp| tcp.syn())?;
    let mut options = syn.options_iterator().flatten();
    options.find_map(|option| if let TcpOptionElement::MaximumSegmentSize(mss) = option { Some(mss) } else { None })
}
