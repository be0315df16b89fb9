//! A new file changes what it names, and nothing else.

use std::io::{ErrorKind, Read};
use std::net::UdpSocket;

use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::*;

#[test]
fn one_site_comes_changes_and_goes_beside_the_others_over_openvpn() {
    assert_the_others_are_undisturbed(Vpn::OpenVpn);
}

#[test]
fn one_site_comes_changes_and_goes_beside_the_others_over_wireguard() {
    assert_the_others_are_undisturbed(Vpn::WireGuard);
}

/// The name `able` sorts before all others, so it shifts their positions.
fn assert_the_others_are_undisturbed(vpn: Vpn) {
    let lab = customers(vpn).site(Site::agent("able", "10.205.1.0/24")).build();
    let (noc, able) = (&lab["noc"], &lab["able"]);
    let without = lab.file().without("able");
    let mut agents = SiteAgents::new();
    let mut pulses = Vec::new();
    let others = || lab.gateways().iter().filter(|gateway| gateway.name() != able.name());
    for gateway in others() {
        gateway.write_config(&without);
        agents.extend(gateway.site().has_agent().then(|| (gateway.site().name.clone(), gateway.agent().start())));
    }
    for customer in others().skip(1) {
        pulses.extend([connect(noc, customer), connect(customer, noc)].map(Pulse::start));
    }
    let idle = connect(noc, &lab["acme"]);
    let client = noc.host(50).client();
    let loads = [Load::tcp(client.clone(), "10.201.1.20"), Load::udp(client.clone(), "10.204.1.20")];
    let reaches = |address| client.clone().impatient().ask(address).is_ok_and(|greeting| greeting.host == "able-20");
    assert!(!reaches("10.205.1.20"));

    lab.reload(&agents, &lab.file());
    agents.insert("able".into(), able.agent().start());
    connect(noc, able);
    pulses.iter().for_each(Pulse::assert_alive);

    lab.reload(&agents, &lab.file().with(Site::agent("able", "10.206.1.0/24")));
    lab.update_vpn();
    lab.restart_vpn("able");
    client.wait_for_host("10.206.1.20", "able-20");
    assert_eq!(able.host(50).client().ask("10.200.1.20").unwrap().peer, ip("10.206.1.50"));
    assert!(!reaches("10.205.1.20"));
    pulses.iter().for_each(Pulse::assert_alive);

    lab.reload(&agents, &without);
    assert!(!reaches("10.206.1.20"));
    able.host(50).client().assert_unreachable("10.200.1.20");

    noc.write_config(&without.allow("- {from: nobody, to: noc}"));
    wait_until("the bad file to be refused", || agents["noc"].status()["reload_error"].to_string().contains("nobody"));
    pulses.iter().for_each(Pulse::assert_alive);
    idle.assert_alive();
    for (load, host) in loads.into_iter().zip(["acme-20", "dune-20"]) {
        load.finish().assert_all_reached(host);
    }
}

/// Each gateway must do it alone. A packet of the server's must not open the connection anew in the allowed direction.
#[test]
fn a_withdrawn_permission_ends_its_connections_and_the_opposite_one_keeps_its_own() {
    for reloaded in ["east", "west"] {
        let lab = offices(Vpn::WireGuard).build();
        let agents = lab.start_agents();
        let (east, west) = (&lab["east"], &lab["west"]);
        let (withdrawn, kept) = (Traffic::open(east, west), Traffic::open(west, east));
        lab[reloaded].reload(&agents[reloaded], &lab.file().allow("- {from: west, to: east}"));
        withdrawn.assert_ends();
        kept.assert_alive();
        assert_blocked(&[(east.host(50), west.alias(20), west.host(20))]);
        connect(west, east);
    }
}

#[test]
fn the_hub_ends_the_withdrawn_connections_of_sites_with_no_agent_and_in_transit() {
    let kept = "- {from: noc, to: '*'}\n- {from: bolt, to: acme}";
    let all = format!("{kept}\n- {{from: [cole, dune], to: noc}}\n- {{from: acme, to: bolt}}");
    let lab = customers(Vpn::OpenVpn).allow(&all).build();
    let agents = lab.start_agents();
    let pairs = [("cole", "noc"), ("dune", "noc"), ("acme", "bolt")];
    let traffic = pairs.map(|(from, to)| (Traffic::open(&lab[from], &lab[to]), Traffic::open(&lab[to], &lab[from])));
    lab["noc"].reload(&agents["noc"], &lab.file().allow(kept));
    std::thread::scope(|scope| {
        for (withdrawn, kept) in &traffic {
            scope.spawn(move || {
                withdrawn.assert_ends();
                kept.assert_alive();
            });
        }
    });
}

#[test]
fn an_alias_that_goes_to_another_site_takes_no_connection_with_it() {
    let lab = customers(Vpn::WireGuard).build();
    let agents = lab.start_agents();
    let (noc, acme, bolt) = (&lab["noc"], &lab["acme"], &lab["bolt"]);
    let (to_acme, from_acme, unaffected) = (connect(noc, acme), connect(acme, noc), connect(noc, &lab["dune"]));
    let mut capture = bolt.capture();

    let swapped = lab.file().with(Site::agent("acme", "10.202.1.0/24")).with(Site::agent("bolt", "10.201.1.0/24"));
    lab.reload(&agents, &swapped);
    lab.update_vpn();
    noc.host(50).client().wait_for_host("10.201.1.20", "bolt-20");
    noc.host(50).client().wait_for_host("10.202.1.20", "acme-20");

    for connection in [&to_acme, &from_acme] {
        assert_is_reset(connection);
    }
    let port = to_acme.stream.local_addr().unwrap().port();
    let packets = capture.take();
    let sources =
        || packets.iter().filter_map(Captured::ports).filter(|(_, to)| *to == ECHO_PORT).map(|(from, _)| from);
    assert!(sources().count() > 0 && sources().all(|source| source != port), "acme's connection arrived at bolt");
    unaffected.assert_alive();
}

/// A quiet connection, a download in which only the server sends, and a UDP flow.
struct Traffic {
    quiet: Connection,
    download: Connection,
    datagrams: UdpSocket,
}

impl Traffic {
    fn open(from: &Gateway, to: &Gateway) -> Self {
        let client = from.host(50).client();
        let traffic = Self {
            quiet: connect(from, to),
            download: Connection::over(client.tcp(to.alias(20), DOWNLOAD_PORT).unwrap()).unwrap(),
            datagrams: client.impatient().udp(to.alias(20), ECHO_PORT).unwrap(),
        };
        traffic.assert_alive();
        traffic
    }

    fn assert_alive(&self) {
        self.quiet.assert_alive();
        wait_for_answer(&self.datagrams, &self.quiet.greeting.host);
        let mut stream = &self.download.stream;
        stream.set_nonblocking(true).unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
        stream.set_nonblocking(false).unwrap();
        stream.read_exact(&mut [0; 5]).expect("the download stalled");
    }

    fn assert_ends(&self) {
        let mut stream = &self.download.stream;
        stream.set_read_timeout(Some(brief())).unwrap();
        wait_until("the download to stop", || !stream.read(&mut [0; 4096]).is_ok_and(|length| length > 0));
        assert_is_reset(&self.quiet);
        wait_until("the UDP flow to end", || Dialer::exchange(&self.datagrams, b"late").is_err());
    }
}

#[track_caller]
fn assert_is_reset(connection: &Connection) {
    let ended = wait_for("the connection to end", || connection.echo(64).err()).kind();
    assert!([ErrorKind::ConnectionReset, ErrorKind::BrokenPipe].contains(&ended), "{:?}: {ended}", connection.greeting);
}
