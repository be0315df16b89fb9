//! The DNS forwarder, between `dig` and real dnsmasq servers.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::UdpSocket;

use twinat_lab::sites::*;
use twinat_lab::*;

const FORWARDER: &str = "@192.168.1.1";

/// Each customer has a host `files`, at a different address, and its DNS server at 192.168.1.20.
struct Customers {
    lab: SitesLab,
    agents: SiteAgents,
    acme_server: Process,
    bolt_server: Process,
}

fn noc(listen: &str) -> Site {
    Site::agent("noc", "10.200.1.0/24").yaml(&format!("dns-listen: '{listen}'"))
}

fn with_zone(site: Site, zone: &str) -> Site {
    site.yaml(&format!("dns: {{{zone}: 192.168.1.20}}"))
}

fn customers() -> Customers {
    customers_with(Vpn::WireGuard, Site::agent("bolt", "10.202.1.0/24"))
}

fn customers_with(vpn: Vpn, bolt: Site) -> Customers {
    let lab = SitesLab::builder(vpn)
        .hub(noc("192.168.1.1:53"))
        .site(with_zone(Site::agent("acme", "10.201.1.0/24"), "acme.lan"))
        .site(with_zone(bolt, "bolt.lan"))
        .allow(
            r#"- {from: "noc:192.168.1.50", to: "*", ports: [tcp/7000]}
               - {from: acme, to: "noc:192.168.1.1"}"#,
        )
        .build();
    let many = |name: &str, hosts: std::ops::Range<u8>| {
        hosts.map(|host| format!(" --host-record={name}.acme.lan,192.168.1.{host}")).collect::<String>()
    };
    let acme = format!(
        "--local=/acme.lan/ --local=/bolt.lan/ --local=/acme.example/ --bogus-priv
         --host-record=files.acme.lan,files.acme.example,192.168.1.50
         --cname=www.acme.lan,web.acme.lan --cname=web.acme.lan,files.acme.lan
         --host-record=unlisted.acme.lan,192.168.7.7,fd00::7 --host-record=shop.acme.lan,203.0.113.80
         --host-record=mixed.acme.lan,192.168.1.7 --host-record=mixed.acme.lan,10.202.1.7
         --cname=away.acme.lan,files.bolt.lan --host-record=files.bolt.lan,192.168.1.66 {} {}",
        many("fifty", 100..150),
        many("hundred", 150..250),
    );
    Customers {
        agents: lab.start_agents(),
        acme_server: dnsmasq(lab["acme"].host(20), &acme),
        bolt_server: dnsmasq(lab["bolt"].host(20), "--local=/bolt.lan/ --host-record=files.bolt.lan,192.168.1.20"),
        lab,
    }
    .ready()
}

impl Customers {
    fn ready(self) -> Self {
        for name in ["files.acme.lan", "files.bolt.lan"] {
            wait_until(&format!("an answer for {name}"), || !self.short(&format!("{FORWARDER} {name}")).is_empty());
        }
        self
    }

    fn client(&self) -> &Host {
        self.lab["noc"].host(50)
    }

    fn dig(&self, words: &str) -> String {
        dig(self.client(), words)
    }

    /// The data of the answer's records.
    fn short(&self, words: &str) -> Vec<String> {
        let text = self.dig(&format!("+short {words}"));
        text.lines().filter(|line| !line.is_empty() && !line.starts_with(';')).map(Into::into).collect()
    }

    /// Like [`Customers::short`], at the forwarder.
    fn resolve(&self, words: &str) -> Vec<String> {
        self.short(&format!("{FORWARDER} {words}"))
    }

    #[track_caller]
    fn assert_status(&self, words: &str, status: &str) {
        assert_has(&self.dig(&format!("{FORWARDER} {words}")), &[&format!("status: {status},")]);
    }
}

/// A server that reads no file of the machine's. It keeps its user, and so its signal for the death of the test.
fn dnsmasq(host: &Netns, options: &str) -> Process {
    let server = host.spawn(&format!(
        "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --log-queries --log-facility=- {options}"
    ));
    server.wait_for_log("started");
    server
}

fn dig(host: &Netns, words: &str) -> String {
    host.try_run(&format!("dig -r +tries=1 +timeout={} {words}", patience().as_secs())).stdout
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

#[test]
fn the_same_name_in_two_zones_gives_two_aliases_that_reach_the_right_hosts() {
    let customers = customers();
    let resolver = "--server=/acme.lan/192.168.1.1 --rev-server=10.201.1.0/24,192.168.1.1
                    --server=/bolt.lan/192.168.1.1 --rev-server=10.202.1.0/24,192.168.1.1
                    --stop-dns-rebind --rebind-domain-ok=/acme.lan/bolt.lan/";
    let _resolver = dnsmasq(customers.lab["noc"].host(20), resolver);

    for (name, alias, host) in
        [("files.acme.lan", "10.201.1.50", "acme-50"), ("files.bolt.lan", "10.202.1.20", "bolt-20")]
    {
        for server in ["@192.168.1.1", "@192.168.1.1 +tcp", "@192.168.1.20 +tcp", "@192.168.1.20"] {
            assert_eq!(customers.short(&format!("{server} {name}")), [alias], "{server}");
            assert_eq!(customers.short(&format!("{server} -x {alias}")), [format!("{name}.")], "{server}");
        }
        assert_eq!(customers.client().client().who(alias), host);
    }
    assert_has(&customers.acme_server.log(), &["query[PTR] 50.1.168.192.in-addr.arpa from 10.200.1.0"]);

    // The server itself gives the real address, which here is the client's own. Only the agent may ask it.
    assert_eq!(dig(customers.lab["acme"].host(50), "+short @192.168.1.20 files.acme.lan"), "192.168.1.50\n");
    assert!(customers.client().client().impatient().tcp("10.201.1.20", 53).is_err());
    customers.lab.assert_no_leaks();
}

#[test]
fn sites_that_masquerade_or_have_no_agent_are_asked_too() {
    for (vpn, bolt) in [
        (Vpn::OpenVpn, Site::openvpn_client("bolt", "10.202.1.0/24")),
        (Vpn::WireGuard, Site::wireguard_peer("bolt", "10.202.1.0/24")),
        (Vpn::WireGuard, Site::masquerade("bolt", "10.202.1.0/24")),
    ] {
        let customers = customers_with(vpn, bolt);
        assert_eq!(customers.resolve("files.bolt.lan"), ["10.202.1.20"]);
        assert_eq!(customers.resolve("-x 10.202.1.20"), ["files.bolt.lan."]);
        customers.assert_status("missing.bolt.lan", "NXDOMAIN");
    }
}

#[test]
fn chains_are_followed_and_addresses_without_an_alias_are_removed() {
    let customers = customers();
    let at_acme = |words: &str| dig(customers.lab["acme"].host(50), &format!("+short @192.168.1.20 {words}"));
    assert_eq!(customers.resolve("www.acme.lan"), ["web.acme.lan.", "files.acme.lan.", "10.201.1.50"]);
    assert_eq!(customers.resolve("shop.acme.lan"), ["203.0.113.80"]);

    for (words, removed, kept) in [
        ("unlisted.acme.lan", "192.168.7.7", &[][..]),
        ("unlisted.acme.lan AAAA", "fd00::7", &[]),
        ("mixed.acme.lan", "10.202.1.7", &["10.201.1.7"]),
        // A resolver would follow this CNAME into another site.
        ("away.acme.lan", "192.168.1.66", &[]),
    ] {
        assert_has(&at_acme(words), &[removed]);
        assert_eq!(customers.resolve(words), kept);
        customers.assert_status(words, "NOERROR");
    }
    customers.assert_status("missing.acme.lan", "NXDOMAIN");
    customers.assert_status("-x 10.201.1.99", "NXDOMAIN");
}

#[test]
fn a_long_answer_is_truncated_to_the_clients_size_and_is_whole_over_tcp() {
    let customers = customers();
    let over_udp = |words: &str| customers.dig(&format!("{FORWARDER} +ignore {words}"));
    assert_has(&over_udp("+dnssec fifty.acme.lan"), &["flags: qr aa rd ra;", "ANSWER: 50,", "flags:; udp: 1232"]);
    assert_has(&over_udp("+bufsize=600 fifty.acme.lan"), &[" tc ", "ANSWER: 0,", "EDNS"]);
    assert_has(&over_udp("+noedns fifty.acme.lan"), &[" tc ", "ANSWER: 0,", "ADDITIONAL: 0"]);
    assert_has(&over_udp("+bufsize=4096 hundred.acme.lan"), &[" tc ", "ANSWER: 0,"]);
    customers.assert_status("+edns=1 +noednsnegotiation files.acme.lan", "BADVERS");

    // dig asks again over TCP. The agent must too, since the server truncates as well.
    let all: BTreeSet<_> = (150..250).map(|host| format!("10.201.1.{host}")).collect();
    assert_eq!(BTreeSet::from_iter(customers.resolve("hundred.acme.lan")), all);
    assert_eq!(customers.resolve("+tcp +keepopen files.acme.lan files.bolt.lan"), ["10.201.1.50", "10.202.1.20"]);
}

#[test]
fn other_names_transfers_and_other_sites_are_refused() {
    let customers = customers();
    for words in ["example.org", "+tcp example.org", "-x 192.168.1.20", "-x 10.200.1.20", "+opcode=update acme.lan"] {
        customers.assert_status(words, "REFUSED");
    }
    customers.assert_status("+comments acme.lan AXFR", "REFUSED");
    let log = customers.acme_server.log() + &customers.bolt_server.log();
    assert!(!log.contains("example.org") && !log.contains("AXFR"), "{log}");

    // acme may dial the hub's gateway, but must not learn bolt's names there.
    for transport in ["+notcp", "+tcp"] {
        let reply = dig(customers.lab["acme"].host(50), &format!("@10.200.1.1 {transport} files.bolt.lan"));
        assert_has(&reply, &["status: REFUSED,"]);
        customers.assert_status(&format!("{transport} files.bolt.lan"), "NOERROR");
    }
}

#[test]
fn a_silent_site_holds_32_queries_and_delays_no_other() {
    let customers = customers();
    customers.acme_server.stop(Signal::SIGKILL);
    customers.assert_status("files.acme.lan", "SERVFAIL");

    let silent = customers.lab["acme"].host(20).enter(|| UdpSocket::bind("192.168.1.20:53")).unwrap();
    let client = customers.client().client().udp("192.168.1.1", 53).unwrap();
    for id in 0..40 {
        let header = [0, id, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        client.send(&[&header[..], b"\x05files\x04acme\x03lan\0\0\x01\0\x01"].concat()).unwrap();
    }
    assert_eq!(customers.resolve("files.bolt.lan"), ["10.202.1.20"]);

    // The queries beyond the bound fail first, and the others when their time is up.
    let mut buffer = [0; 512];
    let mut next_failure = |_| {
        client.recv(&mut buffer).unwrap();
        assert_eq!(buffer[3] & 0xf, 2, "the response code is not SERVFAIL");
        buffer[1]
    };
    assert_eq!(BTreeSet::from_iter((0..8).map(&mut next_failure)), (32..40).collect());
    assert_eq!(BTreeSet::from_iter((0..32).map(&mut next_failure)), (0..32).collect());

    silent.set_nonblocking(true).unwrap();
    let next_query = || silent.recv_from(&mut buffer).ok().map(|(_, from)| (from.port(), [buffer[0], buffer[1]]));
    let (ports, ids): (BTreeSet<_>, BTreeSet<_>) = std::iter::from_fn(next_query).unzip();
    assert_eq!(ports.len(), 32);
    assert!(ids.len() > 16 && ids.iter().any(|id| id[0] != 0), "the ids are not random: {ids:?}");

    drop(silent);
    let _server = dnsmasq(customers.lab["acme"].host(20), "--host-record=files.acme.lan,192.168.1.50");
    assert_eq!(customers.resolve("files.acme.lan"), ["10.201.1.50"]);
}

#[test]
fn idle_tcp_clients_lock_nobody_out() {
    let customers = customers();
    let agent = &customers.agents["noc"];
    let descriptors = agent.descriptors();
    let mut idle: Vec<_> = (0..100).map(|_| customers.client().client().tcp("192.168.1.1", 53).unwrap()).collect();
    assert_eq!(customers.resolve("+tcp files.acme.lan"), ["10.201.1.50"]);
    assert!(agent.descriptors() < descriptors + 80);
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0, "the oldest connection is still open");
}

#[test]
fn reloads_change_the_zones_the_aliases_and_the_address() {
    let customers = customers();
    let (lab, agent) = (&customers.lab, &customers.agents["noc"]);
    let is_listening = |port| customers.client().client().tcp("192.168.1.1", port).is_ok();
    customers.assert_status("files.acme.example", "REFUSED");

    let file = lab.file().with(with_zone(Site::agent("acme", "10.211.1.0/24"), "acme.example"));
    lab.reload(&customers.agents, &file);
    lab.update_vpn();
    wait_until("the new zone and alias", || customers.resolve("files.acme.example") == ["10.211.1.50"]);
    customers.assert_status("files.acme.lan", "REFUSED");
    customers.assert_status("-x 10.201.1.50", "REFUSED");

    lab["noc"].write_config(&file.clone().with(noc("192.168.1.1:5300")).without("acme"));
    wait_until("the bad file to be refused", || agent.status()["reload_error"].is_string());
    assert_eq!(customers.resolve("files.acme.example"), ["10.211.1.50"]);

    // The gateway does not have this address yet.
    lab["noc"].write_config(&file.clone().with(noc("192.168.1.2:53")));
    agent.wait_for_log("cannot listen for DNS on 192.168.1.2:53");
    assert!(!is_listening(53));
    lab["noc"].ip("address add 192.168.1.2/24 dev lan0");
    wait_until("an answer at the new address", || customers.short("@192.168.1.2 files.bolt.lan") == ["10.202.1.20"]);
    assert_eq!(agent.log().matches("cannot listen for DNS").count(), 1);

    // On all addresses, each reply must come from the one that was asked.
    for (listen, port) in [("0.0.0.0:53", 53), ("[::]:5300", 5300)] {
        lab["noc"].write_config(&file.clone().with(noc(listen)));
        agent.wait_for_log(&format!("forwarding DNS on {listen}"));
        for address in ["192.168.1.1", "192.168.1.2"] {
            assert_eq!(customers.short(&format!("@{address} -p {port} files.bolt.lan")), ["10.202.1.20"]);
        }
    }

    assert!(is_listening(5300));
    lab["noc"].write_config(&file.with(Site::agent("noc", "10.200.1.0/24")));
    wait_until("the forwarder to stop", || !is_listening(5300));
}
