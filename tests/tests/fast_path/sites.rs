//! The fast path at the gateways of sites that all use the same addresses.

use std::time::Duration;

use twinat_lab::sites::{Site, SitesLab, Vpn};
use twinat_lab::*;

const ALLOW: &str = r#"
    - {from: noc, to: "*"}
    - {from: dune, to: echo}"#;

fn lab() -> SitesLab {
    let customers = [
        Site::agent("acme", "10.201.1.0/24"),
        Site::masquerade("bolt", "10.202.1.0/24"),
        Site::wireguard_peer("dune", "10.204.1.0/24"),
        Site::wireguard_peer("echo", "10.205.1.0/24"),
    ];
    let hub = SitesLab::builder(Vpn::WireGuard).hub(Site::agent("noc", "10.200.1.0/24")).allow(ALLOW);
    customers.into_iter().fold(hub, |lab, site| lab.site(site)).build()
}

#[test]
fn every_kind_of_site_is_cached_and_its_bytes_are_counted() {
    const BYTES: u64 = 4 << 20;
    let lab = lab();
    let mut agents = lab.start_agents();
    let pairs = [("noc", "acme"), ("noc", "bolt"), ("noc", "dune"), ("noc", "echo"), ("dune", "echo")];
    for (from, to) in pairs {
        let hub = &agents["noc"];
        let connection = lab[from].host(20).client().connect(lab[to].alias(20)).unwrap();
        assert_eq!(connection.greeting.host, format!("{to}-20"));
        let gateways: Vec<_> = ["noc", to].into_iter().filter(|&name| lab[name].site().has_agent()).collect();
        wait_until("the flow to be cached", || {
            let packets = || gateways.iter().map(|&name| agents[name].cached_packets());
            let before: Vec<_> = packets().collect();
            connection.echo(1 << 20).unwrap();
            packets().zip(before).all(|(after, before)| after > before + 10)
        });

        let bytes = || {
            ["receive", "transmit"]
                .map(|way| hub.metrics().count("site_bytes_total", &[("site", to), ("direction", way)]))
        };
        let before = bytes();
        connection.echo(BYTES as usize).unwrap();
        for (after, before) in bytes().into_iter().zip(before) {
            assert!((BYTES..BYTES * 7 / 4).contains(&(after - before)), "{from} > {to}: {}", after - before);
        }
    }
    lab["echo"].host(20).client().assert_unreachable(lab["dune"].alias(20));
    lab.assert_no_leaks();

    let hub = agents.get_mut("noc").unwrap();
    hub.restart(Signal::SIGKILL);
    assert!(hub.metrics().count("site_bytes_total", &[]) < 100_000);
}

#[test]
fn a_withdrawn_permission_cuts_a_cached_flow_and_spares_the_others() {
    let lab = lab();
    let agents = lab.start_agents();
    let (noc, hub) = (&lab["noc"], &agents["noc"]);
    let [kept, cut] = ["acme", "dune"].map(|site| {
        let connection = noc.host(50).client().connect(lab[site].alias(20)).unwrap();
        // A client that only waits for its echo would send no packet, and so get no reset.
        let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(1));
        socket2::SockRef::from(&connection.stream).set_tcp_keepalive(&keepalive).unwrap();
        Pulse::saturating(connection)
    });
    wait_until("both flows to be cached", || hub.cached_flows() == 2);
    hub.wait_for_cached_packets();

    noc.reload(hub, &lab.file().allow("- {from: noc, to: acme}"));
    wait_until("the connection to break", || cut.report().broken.is_some());
    kept.assert_alive();
    hub.wait_for_cached_packets();
    assert_eq!(kept.finish().broken, None);
    lab.assert_no_leaks();
}

#[test]
fn a_mismatch_stops_a_cached_flow_of_datagrams() {
    let lab = lab();
    let agents = lab.start_agents();
    let (hub, acme) = (&agents["noc"], &lab["acme"]);
    let socket = lab["noc"].host(50).client().impatient().udp(acme.alias(20), ECHO_PORT).unwrap();
    wait_until("the flow to be cached", || {
        (0..50).for_each(|_| _ = Dialer::exchange(&socket, b"before"));
        hub.cached_packets() > 100
    });

    acme.write_config(&lab.file().to_string().replace("192.168.1.0/24=10.201.1.0/24", "192.168.7.0/24=10.201.1.0/24"));
    wait_until("the hub to refuse the alias", || {
        _ = socket.send(b"meanwhile");
        hub.status()["peer"]["refused"].to_string().contains("10.201.1.0/24")
    });
    let mut capture = lab["noc"].capture();
    assert!(Dialer::exchange(&socket, b"refused").is_err());
    assert!(!capture.take_on("wg0").iter().any(|packet| packet.carries("refused")));
}
