//! Tracked flows: from before the start, in great numbers, and with unusual packets.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::thread;

use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::*;

#[test]
fn a_udp_flow_and_a_pending_syn_from_before_the_start_recover() {
    for (early, late) in [("east", "west"), ("west", "east")] {
        let lab = offices(Vpn::WireGuard).build();
        let (early, late, client) = (&lab[early], &lab[late], lab["east"].host(50).client());
        late.enable_conntrack();
        late.decoy().nft("table ip deaf { chain input { type filter hook input priority 0; tcp dport 7000 drop; }; }");
        let _early = early.agent().start();
        let flow = client.clone().source("192.168.1.50", 20_000).impatient().udp("10.202.1.20", ECHO_PORT).unwrap();
        assert!(!Dialer::exchange(&flow, b"early").is_ok_and(|greeting| greeting.host == "west-20"));

        thread::scope(|scope| {
            let pending = scope.spawn(|| client.clone().source("192.168.1.50", 20_001).ask("10.202.1.20"));
            wait_until("both to be tracked", || {
                let entries = late.conntrack().concat();
                entries.contains("sport=20000") && entries.contains("sport=20001")
            });
            let _late = late.agent().start();
            late.take_leaks();
            wait_for_answer(&flow, "west-20");
            assert_eq!(pending.join().unwrap().unwrap(), Greeting::new("west-20", "192.168.1.20", "10.201.1.50"));
            lab.assert_no_leaks();
        });
    }
}

#[test]
fn among_a_hundred_thousand_flows_only_the_withdrawn_ones_go() {
    let lab = customers(Vpn::WireGuard).build_without_tunnels();
    let noc = &lab["noc"];
    let tun = Tun::new(noc, "wg0");
    noc.host(20).nft("table ip deaf { chain input { type filter hook input priority 0; udp dport 9 drop; }; }");
    let mut agent = noc.agent().set("canary", "off").start();
    noc.set_sysctl("net.netfilter.nf_conntrack_udp_timeout", "3600");
    // The limit follows the machine's memory, and a namespace cannot raise it.
    let total = 100_000.min(noc.sysctl("net.netfilter.nf_conntrack_max").parse::<u32>().unwrap() / 2);
    let withdrawn = total / 10;
    for flow in 0..total {
        let source = lab[if flow < withdrawn { "acme" } else { "bolt" }].alias(1 + (flow % 200) as u8);
        tun.send(&packet::udp((source, 10_000 + (flow / 200) as u16).into(), (noc.alias(20), 9).into(), &[]));
    }
    let counts = || {
        let entries = noc.conntrack();
        ["src=10.201.", "src=10.202."]
            .map(|source| entries.iter().filter(|entry| entry.contains(source)).count() as u32)
    };
    let peak = agent.memory_kib("VmHWM");

    agent.restart(Signal::SIGKILL);
    assert_eq!(counts(), [withdrawn, total - withdrawn]);
    noc.reload(&agent, &lab.file().allow("- {from: bolt, to: noc}"));
    agent.wait_for_count("conntrack_deleted_total", &[], withdrawn.into());
    assert_eq!(counts(), [0, total - withdrawn]);
    // The dump alone is over 20 MiB.
    assert!(agent.memory_kib("VmHWM") < peak + 8192, "the sweep does not stream");
}

#[test]
fn ten_thousand_connections_share_one_masquerade_address() {
    let lab = offices(Vpn::WireGuard).site(Site::masquerade("west", "10.202.1.0/24")).build();
    let _agents = lab.start_agents();
    let dial_fifty_times = || {
        for _ in 0..50 {
            let stream = TcpStream::connect_timeout(&socket_address("10.202.1.20", ECHO_PORT), patience()).unwrap();
            stream.set_read_timeout(Some(patience())).unwrap();
            let greeting = BufReader::new(stream).lines().next().unwrap().unwrap();
            assert_eq!(greeting, "west-20 192.168.1.20 192.168.1.1");
        }
    };
    thread::scope(|scope| {
        for caller in [20, 50].repeat(100) {
            let host = lab["east"].host(caller);
            scope.spawn(move || host.enter(dial_fifty_times));
        }
    });
}

#[test]
fn udp_without_a_checksum_stays_so_and_a_wrong_checksum_stays_wrong() {
    const CHECKSUM: std::ops::Range<usize> = 26..28;
    let lab = customers(Vpn::WireGuard).build();
    let _agents = lab.start_agents();
    for (from, to) in [("noc", "acme"), ("noc", "dune"), ("dune", "noc")].map(|(from, to)| (&lab[from], &lab[to])) {
        let (mut capture, visits) = (to.host(20).capture(), to.host(20).visits().len());
        for (text, checksum) in [("wrong", [0, 1]), ("unchecked", [0, 0])] {
            let mut packet =
                packet::udp(socket_address("192.168.1.50", 5000), (to.alias(20), ECHO_PORT).into(), text.as_bytes());
            packet[CHECKSUM].copy_from_slice(&checksum);
            from.host(50).inject_to("eth0", from.mac("lan0"), &packet);
        }
        let arrived = arrives(&mut capture, "unchecked", patience()).expect("the datagram was lost");
        assert_eq!((arrived.source, &arrived.bytes[CHECKSUM]), (from.alias(50), &[0, 0][..]));
        // The host answers in order, so it has dealt with both once it answers a third.
        from.host(50).client().ask_udp(to.alias(20), b"third").unwrap();
        assert_eq!(to.host(20).visits().len(), visits + 2, "{} to {}", from.name(), to.name());
    }
}
