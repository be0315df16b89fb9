//! Kinds of devices, and other programs on them.

use twinat_lab::*;

use crate::rig::{BUSY, Datagrams, Rig};

#[test]
fn tap_devices_carry_cached_flows_and_fail_over() {
    let lab = Lab::builder().ha().build();
    let agents = lab.start_agents_with(|agent| agent.set("path-misses", 20));
    let pulse = Pulse::saturating(lab.seed().proxy().connect("10.250.9.1").unwrap());
    let (server, shoot) = lab.route_of(lab.seed());
    agents.shoots[shoot].wait_for_cached_packets();

    lab.set_server_cut_off(server, true);
    wait_until("the other server", || lab.route_of(lab.seed()).0 != server);
    pulse.assert_alive();
    agents.shoots[lab.route_of(lab.seed()).1].wait_for_cached_packets();
    assert_eq!(pulse.finish().broken, None);
    lab.seed().client().assert_unreachable("242.9.9.9");
}

/// The kernel's own sockets hand a veth segments of up to 64 KiB, with their checksums left to the device.
#[test]
fn offloaded_segments_and_checksums_cross_between_veths() {
    let (end, seed) = (Bare::shoot(), Netns::new("seed"));
    end.link("tun0", &seed, "eth0");
    end.ip("address add 169.254.7.1/30 dev tun0\nroute add 241.0.0.0/8 via 169.254.7.2");
    seed.ip("address add 169.254.7.2/30 dev eth0\naddress add 241.100.0.9/32 dev eth0");
    seed.ip("route add default via 169.254.7.1 src 241.100.0.9");
    let agent = end.agent().set("routes", "leave").set("peer", "169.254.7.2").start();
    seed.client().assert_unreachable("242.9.9.9");

    let connection = seed.client().connect("242.0.1.1").unwrap();
    wait_until("the flow to be cached", || connection.echo(4 << 20).map(|()| agent.cached_packets() > 0).unwrap());
    let (before, mut capture) = (agent.cached_packets(), seed.capture());
    connection.echo(200_000).unwrap();
    let largest = capture.take().iter().filter(|packet| !packet.outgoing).map(|packet| packet.bytes.len()).max();
    assert!(largest > Some(1500) && agent.cached_packets() > before, "{largest:?}");

    // Segments that no longer fit must be refused, or the sender would never learn the new size.
    end.ip("link set tun0 mtu 1300");
    seed.ip("link set eth0 mtu 1300");
    connection.echo(4 << 20).unwrap();
    assert!(end.cluster.run("ip route get 10.100.0.2 from 10.250.9.1").contains("mtu 1300"));
}

/// Such a device takes the remote end from the packet's route.
#[test]
fn a_tunnel_that_needs_the_route_keeps_to_the_slow_path() {
    let (end, seed) = (Bare::shoot(), Netns::new("seed"));
    end.link("wire", &seed, "eth0");
    end.ip("address add 169.254.8.1/30 dev wire\nlink add tun0 up type vxlan external dstport 4789");
    end.ip("address add 169.254.7.1/30 dev tun0");
    end.ip("route add 241.0.0.0/8 encap ip id 7 dst 169.254.8.2 via 169.254.7.2 dev tun0");
    seed.ip("address add 169.254.8.2/30 dev eth0\nlink add vx up type vxlan id 7 remote 169.254.8.1 dstport 4789");
    seed.ip("address add 169.254.7.2/30 dev vx\naddress add 241.100.0.9/32 dev vx");
    seed.ip("route add default via 169.254.7.1 src 241.100.0.9");
    seed.ip("link set vx address 02:00:00:00:00:07");
    end.ip("neighbour replace 169.254.7.2 lladdr 02:00:00:00:00:07 dev tun0");
    let agent = end.agent().set("routes", "leave").set("peer", "169.254.7.2").start();
    seed.client().assert_unreachable("242.9.9.9");

    let connection = seed.client().connect("242.0.1.1").unwrap();
    (0..4 * BUSY).for_each(|_| connection.echo(1000).unwrap());
    assert_eq!((agent.metrics().get("fast_path", &[]), agent.cached_flows()), (Some(1.0), 0));
}

#[test]
fn other_programs_filters_stay_and_see_what_leaves() {
    let mut rig = Rig::usual();
    let drop_all = "tc filter add dev eth0 egress protocol ip bpf direct-action bytecode '1,6 0 0 2'";
    rig.end.run("tc qdisc add dev eth0 root pfifo");
    let qdiscs = rig.end.run("tc qdisc show");
    rig.cache(Datagrams(4000));
    rig.agent.restart(Signal::SIGTERM);
    rig.cache(Datagrams(4000));
    assert_eq!(rig.end.run("tc qdisc show"), qdiscs);

    rig.end.feed("sh -e", &format!("tc qdisc add dev eth0 clsact\n{drop_all}")).success();
    assert_eq!(rig.exchange(Datagrams(4000), BUSY), (0, BUSY));
}

#[test]
fn a_connection_with_a_helper_is_left_to_conntrack() {
    let mut rig = Rig::usual();
    rig.end.nft(
        r#"table ip helped { ct helper tftp { type "tftp" protocol udp; };
             chain in { type filter hook prerouting priority 0; udp sport 4001 ct helper set "tftp"; }; }"#,
    );
    for _ in 0..3 {
        assert_eq!(rig.exchange(Datagrams(4001), BUSY), (BUSY, BUSY));
    }
    rig.cache(Datagrams(4000));
    assert_eq!(rig.agent.cached_flows(), 1);
}
