//! Tracked connections that disagree with the plan go, and all others stay.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::thread;

use twinat_lab::*;

#[test]
fn a_fixed_port_udp_flow_from_before_the_start_recovers() {
    for late in [Side::Seed, Side::Shoot] {
        let lab = Lab::builder().build();
        let (early, late) = if late == Side::Seed { (lab.shoot(), lab.seed()) } else { (lab.seed(), lab.shoot()) };
        late.enable_conntrack();
        let _early = early.agent().start();
        let flow = lab.seed().proxy().impatient().udp("10.250.9.1", ECHO_PORT).unwrap();
        assert!(!Dialer::exchange(&flow, b"early").is_ok_and(|greeting| greeting.host == "shoot"));
        assert!(has_entry(late, &flow), "the stale entry is the point of this test");

        let _late = late.agent().start();
        let visits = lab.decoy().visits();
        wait_for_shoot(&flow, "10.250.9.1");
        assert_eq!(lab.decoy().visits(), visits);
    }
}

#[test]
fn a_pending_syn_from_before_the_start_recovers() {
    for late in [Side::Seed, Side::Shoot] {
        let lab = Lab::builder().build();
        let (early, late) = if late == Side::Seed { (lab.shoot(), lab.seed()) } else { (lab.seed(), lab.shoot()) };
        late.enable_conntrack();
        lab.decoy().nft("table ip deaf { chain input { type filter hook input priority 0; tcp dport 7000 drop; }; }");
        let _early = early.agent().start();
        let proxy = lab.seed().proxy().source("10.100.23.42", 20_000);
        thread::scope(|scope| {
            let pending = scope.spawn(|| proxy.ask("10.250.9.1"));
            wait_until("the SYN to be tracked", || late.conntrack().concat().contains("sport=20000"));
            let _late = late.agent().start();
            assert_eq!(pending.join().unwrap().unwrap().host, "shoot");
        });
    }
}

#[test]
fn untracked_connections_go_on_if_the_seed_opened_them() {
    let ipv6 = (Networks::overlapping().dual_stack(), "2001:db8:1::/64", "2001:db8:1::9", "2001:db8:1::2");
    let untranslated = (Networks::disjoint(), "10.200.0.0/16", "10.200.0.9", "10.200.0.2");
    for (networks, range, server, intruder) in [ipv6, untranslated] {
        let iroutes = "iroute 10.200.0.0 255.255.0.0\niroute-ipv6 2001:db8:1::/64";
        let lab = Lab::builder().networks(networks).iroutes(iroutes).build();
        let (seed, agent) = (lab.seed(), |end: &End| end.agent().set("translate", "on-overlap").start());
        let own = *seed.addresses().last().unwrap();
        let _shoot = agent(lab.shoot());
        seed.ip(&format!("route add {range} dev tun0 src {own}"));

        let mut download = Connection::over(seed.client().tcp(server, DOWNLOAD_PORT).unwrap()).unwrap().stream;
        let opened = connect(&seed.proxy(), lab.shoot_hosts(), server, 0);
        let datagrams = connect_udp(&seed.client(), lab.shoot_hosts(), server);
        let intruder = lab.shoot().client().source(intruder, 0).impatient();
        let still_listening = connect(&intruder, seed, own, 0);
        let no_longer_listening = connect(&intruder, seed, own, 7100).without_listener();
        for accepted in [&still_listening, &no_longer_listening] {
            assert!(arrives(&accepted.client, &accepted.server, patience()));
        }
        // A late acknowledgement from the seed would make a flow by itself.
        wait_until("all to be acknowledged", || !lab.shoot().run(&format!("ss -tni dst [{own}]")).contains("unacked"));
        assert_eq!(seed.conntrack(), [""; 0], "the connections must be untracked");

        let _seed = agent(seed);
        download.set_nonblocking(true).unwrap();
        let _ = download.read_to_end(&mut Vec::new());
        download.set_nonblocking(false).unwrap();
        download.read_exact(&mut [0; 20]).expect("the download stalled");
        assert!(arrives(&opened.server, &opened.client, patience()));
        datagrams.1.send(b"late").unwrap();
        datagrams.0.recv(&mut [0; 8]).expect("the datagram was dropped");
        for accepted in [&still_listening, &no_longer_listening] {
            assert!(!arrives(&accepted.client, &accepted.server, brief()));
        }
        intruder.assert_unreachable(own);
    }
}

#[test]
fn an_untracked_connection_to_an_alias_goes_on_with_its_source_translated() {
    let lab = Lab::builder().build();
    let _shoot = lab.shoot().agent().start();
    let seed = lab.seed();
    seed.install_vpn2(Iptables::Legacy);
    let listener = lab.shoot_hosts().enter(|| TcpListener::bind("10.100.7.7:7100")).unwrap();
    let client = seed.client().tcp("244.0.7.7", 7100).unwrap();
    let (server, _) = listener.accept().unwrap();
    let inside_the_seed = connect(&seed.client(), lab.decoy(), "10.100.7.7", 0);
    seed.run("conntrack -F");

    let _seed = seed.agent().start();
    let port = inside_the_seed.client.local_addr().unwrap().port();
    assert!(
        !seed.conntrack().concat().contains(&format!("sport={port} ")),
        "only the tunnel's connections are adopted"
    );
    assert!(arrives(&server, &client, patience()) && arrives(&client, &server, patience()));
}

#[test]
fn a_udp_flow_follows_its_mapping_when_that_moves() {
    let lab = Lab::builder().build();
    lab.shoot_hosts().answer_for([net("10.251.0.0/16")]);
    // A canary's entry would be swept and counted too.
    let mut agents = lab.start_agents_with(|agent| agent.config_file().set("canary", "off"));
    let proxy = lab.seed().proxy();
    let flow = proxy.clone().impatient().udp("10.250.9.1", ECHO_PORT).unwrap();
    wait_for_shoot(&flow, "10.250.9.1");
    let unaffected = proxy.connect("10.100.23.42").unwrap();

    for agent in [&mut agents.seeds[0], &mut agents.shoots[0]] {
        agent.reconfigure(|settings| settings.set("shoot-nodes", "10.250.8.0/22,10.251.0.0/16"));
        agent.wait_for_count("conntrack_deleted_total", &[], 1);
    }
    let mut capture = lab.seed().capture();
    wait_for_shoot(&flow, "10.250.9.1");
    assert!(capture.take_on("tun0").iter().any(|packet| packet.destination == ip("242.1.1.1")));
    unaffected.assert_alive();
    assert_eq!(agents.seeds[0].metrics().count("conntrack_deleted_total", &[]), 1);
}

#[test]
fn an_open_tcp_connection_is_reset_and_does_not_follow_its_alias_to_another_host() {
    let lab = Lab::builder().build();
    lab.shoot_hosts().answer_for([net("10.251.0.0/16")]);
    let mut agents = lab.start_agents_with(AgentBuilder::config_file);
    let connection = lab.seed().proxy().connect("10.250.9.1").unwrap();
    let mut capture = lab.shoot_hosts().capture();
    connection.assert_alive();
    assert!(capture.take().iter().any(|packet| packet.destination == ip("10.250.9.1")));

    agents.shoots[0].reconfigure(|settings| settings.set("shoot-nodes", "10.250.8.0/22,10.251.0.0/16"));
    agents.shoots[0].wait_for_count("conntrack_deleted_total", &[], 1);
    let ended = connection.echo(100).unwrap_err().kind();
    assert!([ErrorKind::ConnectionReset, ErrorKind::BrokenPipe].contains(&ended), "{ended}");
    assert_eq!(capture.take().iter().find(|packet| packet.destination == ip("10.251.1.1")), None);
}

#[test]
fn the_seeds_own_flows_to_the_same_addresses_are_never_swept() {
    let seed = Bare::seed();
    let tun = seed.tun();
    seed.enable_conntrack();
    let connection = seed.client().connect("10.100.9.9").unwrap();
    let [ours, proxys] = [seed.client(), seed.proxy()].map(|dialer| dialer.udp("10.100.9.9", ECHO_PORT).unwrap());
    for flow in [&ours, &proxys] {
        assert_eq!(Dialer::exchange(flow, b"early").unwrap().host, "decoy");
    }

    let agent = seed.agent().start();
    wait_until("the proxy's flow to enter the tunnel", || {
        let _ = proxys.send(b"late");
        tun.receive(brief(), |packet| packet.carries("late")).is_some()
    });
    assert!(agent.metrics().count("dropped_packets_total", &[("reason", "untranslated")]) > 0);
    agent.wait_for_count("conntrack_deleted_total", &[], 1);
    assert_eq!(agent.metrics().count("conntrack_deleted_total", &[]), 1);
    assert!(has_entry(&seed, &ours));
    connection.assert_alive();
    assert_eq!(seed.cluster.visits().len(), 3);
}

#[test]
fn a_sweep_that_fails_is_tried_again() {
    let shoot = Bare::shoot();
    let tun = shoot.tun();
    shoot.enable_conntrack();
    let untranslated = packet::udp(socket_address("241.100.23.42", 10_000), socket_address("242.0.0.1", 9), &[]);
    let is_tracked = || shoot.conntrack().concat().contains("sport=10000");
    shoot.ip("route add 242.0.0.0/24 dev eth0");
    tun.send(&untranslated);
    let agent = shoot.agent().set("lock-table", "off").start();
    agent.wait_for_log("deleted 1 tracked");

    agent.signal(Signal::SIGSTOP);
    shoot.nft("delete table inet twinat");
    tun.send(&untranslated);
    // The repair has its sockets already, and the sweep after it cannot open any.
    let limit_descriptors = |most: u32| shoot.run(&format!("prlimit --pid {} --nofile={most}:", agent.pid()));
    limit_descriptors(8);
    agent.signal(Signal::SIGCONT);
    agent.wait_for_log("trying the sweep again");
    assert!(is_tracked());

    limit_descriptors(1024);
    wait_until("the entry to go", || !is_tracked());
}

#[test]
fn among_a_hundred_thousand_entries_only_the_wrong_ones_go() {
    let shoot = Bare::shoot();
    let tun = shoot.tun();
    shoot.cluster.nft("table ip deaf { chain input { type filter hook input priority 0; udp dport 9 drop; }; }");
    let mut agent = shoot.agent().config_file().start();
    shoot.set_sysctl("net.netfilter.nf_conntrack_udp_timeout", "3600");
    // The limit follows the machine's memory, and a namespace cannot raise it.
    let total = 100_000.min(shoot.sysctl("net.netfilter.nf_conntrack_max").parse::<u32>().unwrap() / 2);
    let wrong = total / 10;
    for flow in 0..total {
        let alias = if flow < wrong { 242 << 24 | (flow % 1000) } else { 244 << 24 | 0x1000 | (flow % 1000) };
        let from = socket_address("241.100.23.42", 10_000 + (flow / 1000) as u16);
        tun.send(&packet::udp(from, socket_address(Ipv4Addr::from(alias), 9), &[]));
    }
    let count = |alias: &str| shoot.conntrack().iter().filter(|entry| entry.contains(alias)).count() as u32;
    assert_eq!((count("dst=242."), count("dst=244.")), (wrong, total - wrong));
    let peak = agent.memory_kib("VmHWM");

    agent.restart(Signal::SIGKILL);
    assert_eq!(agent.metrics().count("conntrack_deleted_total", &[]), 0);
    assert!(agent.metrics().count("conntrack_entries", &[]) >= total.into());

    agent.reconfigure(|settings| settings.set("shoot-nodes", "10.250.8.0/22,10.251.0.0/16"));
    agent.wait_for_count("conntrack_deleted_total", &[], wrong.into());
    assert_eq!((count("dst=242."), count("dst=244.")), (0, total - wrong));
    assert_eq!(agent.metrics().count("conntrack_deleted_total", &[]), u64::from(wrong));
    // The dump alone is over 20 MiB.
    assert!(agent.memory_kib("VmHWM") < peak + 8192, "the sweep does not stream");
}

#[test]
fn an_out_of_window_segment_neither_resets_the_flow_nor_leaks() {
    let lab = Lab::builder().build();
    let (pod, _) = lab.add_seed_pod();
    let _agents = lab.start_agents();
    let mut at_hosts = [lab.shoot_hosts().capture(), pod.capture()];
    let mut at_ends = [lab.seed().capture(), lab.shoot().capture()];
    let connection = pod.client().connect("244.0.9.9").unwrap();
    connection.assert_alive();

    // The last segment that was sent over each link, again, far out of its window.
    let packets: Vec<_> = at_hosts.iter_mut().chain(&mut at_ends).map(Capture::take).collect();
    let senders: [(&Netns, &str, [u8; 6]); 4] = [
        (lab.shoot_hosts(), "end0", lab.shoot().mac("eth0")),
        (&pod, "eth0", lab.seed().mac("pod0")),
        (lab.seed(), "tun0", [0; 6]),
        (lab.shoot(), "tun0", [0; 6]),
    ];
    for ((sender, device, mac), packets) in senders.into_iter().zip(&packets) {
        let last = packets.iter().rfind(|p| p.outgoing && p.device == device && p.tcp().is_some()).unwrap();
        let tcp = last.tcp().unwrap();
        let from = socket_address(last.source, tcp.source_port());
        let stray = packet::tcp(from, socket_address(last.destination, tcp.destination_port()), b"stray", |header| {
            header.ack = true;
            header.sequence_number = tcp.sequence_number().wrapping_add(1 << 30);
            header.acknowledgment_number = tcp.acknowledgment_number();
        });
        sender.inject_to(device, mac, &stray);
        thread::sleep(brief() / 4);
        connection.assert_alive();
    }
    for packet in at_ends.iter_mut().flat_map(Capture::take).filter(|packet| packet.source.is_ipv4()) {
        assert!(!packet.tcp().is_some_and(|tcp| tcp.rst()), "{packet:?}");
        match packet.device.as_str() {
            "tun0" => assert!(in_pool(packet.source) && in_pool(packet.destination), "{packet:?}"),
            "pod0" => {}
            _ => assert!(!packet.has_alias(), "{packet:?}"),
        }
    }
}

#[test]
fn unrelated_invalid_traffic_still_passes() {
    for end in [Bare::seed(), Bare::shoot()] {
        let neighbour = Netns::new("neighbour");
        end.attach("pod0", &neighbour, &[ip("10.100.5.5")]);
        let _agent = end.agent().start();
        let mut capture = end.cluster.capture();
        // A SYN-ACK out of the blue is what conntrack sees of a connection whose SYN took another way.
        let (from, to) = (socket_address("10.100.5.5", 80), socket_address("10.100.9.9", 5000));
        let asymmetric = packet::tcp(from, to, b"asymmetric", |header| (header.syn, header.ack) = (true, true));
        neighbour.inject_to("eth0", end.mac("pod0"), &asymmetric);
        wait_until("it to be forwarded", || capture.take().iter().any(|packet| packet.carries("asymmetric")));
    }
}

fn has_entry(end: &End, flow: &UdpSocket) -> bool {
    let port = format!("sport={} ", flow.local_addr().unwrap().port());
    end.conntrack().iter().any(|entry| entry.starts_with("udp") && entry.contains(&port))
}

#[track_caller]
fn wait_for_shoot(flow: &UdpSocket, address: &str) {
    wait_until("the flow to reach the shoot", || {
        Dialer::exchange(flow, b"again").is_ok_and(|greeting| greeting.host == "shoot" && greeting.local == ip(address))
    });
}

/// Both ends of a TCP connection on which nothing is sent unasked.
struct Quiet {
    client: TcpStream,
    server: TcpStream,
    _listener: Option<TcpListener>,
}

impl Quiet {
    fn without_listener(self) -> Self {
        Quiet { _listener: None, ..self }
    }
}

fn connect(dialer: &Dialer, host: &Netns, address: impl ToString, port: u16) -> Quiet {
    let address = socket_address(address, port);
    let listener = host.enter(|| TcpListener::bind(address)).unwrap();
    let client = dialer.clone().timeout(patience()).tcp(address.ip(), listener.local_addr().unwrap().port()).unwrap();
    Quiet { client, server: listener.accept().unwrap().0, _listener: Some(listener) }
}

/// The client's socket and the server's, connected to each other.
fn connect_udp(dialer: &Dialer, host: &Netns, address: &str) -> (UdpSocket, UdpSocket) {
    let server = host.enter(|| UdpSocket::bind(socket_address(address, 0))).unwrap();
    server.set_read_timeout(Some(patience())).unwrap();
    let client = dialer.udp(address, server.local_addr().unwrap().port()).unwrap();
    client.send(b"hello").unwrap();
    server.connect(server.recv_from(&mut [0; 8]).unwrap().1).unwrap();
    (client, server)
}

fn arrives(mut from: &TcpStream, mut to: &TcpStream, timeout: std::time::Duration) -> bool {
    from.write_all(b".").unwrap();
    to.set_read_timeout(Some(timeout)).unwrap();
    to.read_exact(&mut [0]).is_ok()
}
