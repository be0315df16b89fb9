//! A server that closes first keeps each port in TIME_WAIT. A client's own choice of ports respects that, and a random
//! one by the masquerade does not.

use std::io::Read;
use std::net::TcpListener;

use twinat_lab::*;

#[test]
fn the_masquerade_keeps_the_clients_port_unless_it_is_taken() {
    let shoot = Bare::shoot();
    let tun = shoot.tun();
    let _agent = shoot.agent().start();
    assert_eq!(shoot.client().who("10.250.9.1"), "shoot");
    let mut capture = shoot.capture();
    let mut masqueraded = |source: &str, port: u16| {
        tun.send(&packet::syn(socket_address(source, port), socket_address("242.0.1.1", ECHO_PORT)));
        let sent = capture.take_on("eth0");
        let syn = sent.iter().find(|packet| packet.outgoing && packet.tcp().is_some_and(|tcp| tcp.syn())).unwrap();
        assert_eq!(syn.source, shoot.address());
        syn.ports().unwrap().0
    };
    for port in 20_000..20_010 {
        assert_eq!(masqueraded("241.100.23.42", port), port);
    }
    assert_ne!(masqueraded("241.100.23.43", 20_000), 20_000);
}

#[test]
fn short_connections_to_a_server_that_closes_first_do_not_stall() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents();
    // The masquerade avoids a port for as long as conntrack remembers it. In a long run it cannot.
    lab.shoot().set_sysctl("net.netfilter.nf_conntrack_tcp_timeout_time_wait", "0");
    let listener = lab.shoot_hosts().enter(|| TcpListener::bind("0.0.0.0:7443")).unwrap();
    let proxy = lab.seed().proxy();
    for _ in 0..3000 {
        let mut client = proxy.tcp("10.250.9.1", 7443).unwrap();
        drop(listener.accept().unwrap());
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
    assert!(lab.shoot_hosts().run("ss -Htn state time-wait").lines().count() > 1000, "the server keeps the ports");
    // Every stall starts with a SYN that the server does not accept, and some of those last for seconds.
    let counters = lab.seed().run("nstat --ignore --noupdate --zeros TcpExtTCPSynRetrans");
    assert_eq!(counters.split_whitespace().nth(2), Some("0"), "repeated SYNs: {counters}");
}
