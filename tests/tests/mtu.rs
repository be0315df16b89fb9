//! Large transfers do not hang on a narrow tunnel or a narrow hop.

use etherparse::{TcpOptionElement, TransportSlice};
use twinat_lab::*;

#[test]
fn a_small_tunnel_works_with_icmp_blocked() {
    let unclamped = narrow_tunnel_without_icmp();
    unclamped.seed().install_vpn2(Iptables::Legacy);
    unclamped.shoot().install_vpn2(Iptables::Legacy);
    unclamped.shoot().run("iptables-legacy -w -t mangle -F");
    let connection = unclamped.seed().proxy().connect("10.96.0.1").unwrap();
    connection.stream.set_read_timeout(Some(brief())).unwrap();
    connection.echo(4000).unwrap_err();

    let lab = narrow_tunnel_without_icmp();
    let (pod, _) = lab.add_seed_pod();
    let _agents = lab.start_agents();
    for (dialer, target, mss) in [
        (lab.seed().proxy(), "10.96.0.1", 1240),
        (pod.client(), "243.0.0.1", 1240),
        (pod.client(), "2001:db8:2::1", 1220),
    ] {
        let mut capture = lab.seed().capture();
        dialer.connect(target).unwrap().echo(1_000_000).unwrap();
        assert_eq!(announced_mss(&capture.take_on("tun0")), [mss, mss], "SYN and SYN-ACK for {target}");
    }
}

#[test]
fn either_end_alone_clamps_both_directions_to_a_given_mss() {
    for side in [Side::Seed, Side::Shoot] {
        let lab = Lab::builder().openvpn_option("mssfix 0").build();
        let (pod, _) = lab.add_seed_pod();
        let _agents = [lab.seed(), lab.shoot()]
            .map(|end| if end.side() == side { end.agent().set("mss", 1000) } else { end.agent() }.start());
        let mut captures = [lab.shoot_hosts().capture(), pod.capture()];
        pod.client().connect("243.0.0.1").unwrap().echo(100_000).unwrap();
        let arrived: Vec<_> = captures.iter_mut().flat_map(Capture::take).filter(|packet| !packet.outgoing).collect();
        assert_eq!(announced_mss(&arrived), [1000, 1000], "{side:?}");

        let mut capture = lab.seed().capture();
        assert_eq!(pod.client().who("10.96.0.1"), "decoy");
        assert_eq!(announced_mss(&capture.take_on("eth0")), [1460, 1460], "other traffic is left alone");
    }
}

#[test]
fn the_error_of_a_narrow_hop_comes_back_through_both_translations() {
    let lab = Lab::builder().build();
    let far = Host::new("far");
    lab.shoot_hosts().attach("narrow", &far, &[ip("10.250.8.77")]);
    lab.shoot_hosts().ip("route replace unicast 10.250.8.77 dev narrow table local mtu lock 1000");
    let (pod, _) = lab.add_seed_pod();
    let _agents = lab.start_agents();

    for (dialer, target) in [(lab.seed().proxy(), "10.250.8.77"), (pod.client(), "242.0.0.77")] {
        let mut capture = lab.seed().capture();
        let connection = dialer.connect(target).unwrap();
        assert_eq!(connection.greeting.host, "far");
        connection.echo(1_000_000).unwrap();
        let is_too_big = |packet: &Captured| matches!(packet.transport(), Some(TransportSlice::Icmpv4(icmp)) if (icmp.type_u8(), icmp.code_u8()) == (3, 4));
        let error = capture.take_on("tun0").into_iter().find(is_too_big).expect("no \"fragmentation needed\"");
        assert!(in_pool(error.source) && in_pool(error.destination), "{error:?}");
    }
}

fn narrow_tunnel_without_icmp() -> Lab {
    let lab = Lab::builder().networks(Networks::overlapping().dual_stack());
    let lab = lab.openvpn_option("tun-mtu 1280").openvpn_option("mssfix 0").build();
    for end in [lab.seed(), lab.shoot()] {
        end.nft(
            "table inet no_icmp { chain output { type filter hook output priority -300;
                icmp type destination-unreachable drop; icmpv6 type packet-too-big drop; }; }",
        );
    }
    lab
}

/// The MSS options of the SYN segments among `packets`.
fn announced_mss(packets: &[Captured]) -> Vec<u16> {
    let syns = packets.iter().filter_map(Captured::tcp).filter(|tcp| tcp.syn());
    let options = syns.flat_map(|tcp| tcp.options_iterator().flatten().collect::<Vec<_>>());
    options
        .filter_map(|option| if let TcpOptionElement::MaximumSegmentSize(mss) = option { Some(mss) } else { None })
        .collect()
}
