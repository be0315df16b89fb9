//! `twinat flows`: the connections that cross the tunnel, and no others.

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::Stdio;

use serde_json::{Value, json};
use twinat_lab::*;

#[test]
fn both_ends_show_a_connection_with_its_real_addresses_and_aliases() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents();
    let _crossing = lab.seed().proxy().source("10.100.23.42", 20_000).connect("10.100.23.42").unwrap();
    let at_home =
        [lab.seed().client().connect("10.100.9.9").unwrap(), lab.shoot().client().connect("10.100.9.9").unwrap()];
    assert_eq!(at_home[0].greeting.host, "decoy");

    let expected = json!({
        "protocol": "tcp", "state": "established", "class": "shoot-pods",
        "source": {"real": "10.100.23.42", "alias": "241.100.23.42", "port": 20_000, "alias_port": 20_000},
        "destination": {"real": "10.100.23.42", "alias": "244.0.23.42", "port": 7000, "alias_port": 7000},
    });
    for end in [lab.seed(), lab.shoot()] {
        assert_eq!(flows(end, &[]), std::slice::from_ref(&expected));
        let table = end.twinat(["flows"]).success();
        let rows: Vec<_> = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        let row =
            "tcp established shoot-pods 10.100.23.42:20000 10.100.23.42:7000 241.100.23.42:20000 244.0.23.42:7000";
        assert_eq!(rows, ["PROTO STATE CLASS SOURCE DESTINATION SOURCE-ALIAS DESTINATION-ALIAS", row]);
        wait_until("a probe to be listed", || {
            flows(end, &["--all"]).iter().any(|flow| flow["destination"]["port"] == 9471)
        });
    }
}

#[test]
fn filters_choose_by_address_and_class() {
    let lab = Lab::builder().networks(Networks::overlapping().dual_stack()).build();
    let _agents = lab.start_agents();
    let proxy = lab.seed().proxy();
    let _open = ["10.250.9.1", "244.0.0.9", "2001:db8:3::9"].map(|address| proxy.connect(address).unwrap());
    proxy.ask_udp("10.96.0.10", b"name").unwrap();
    proxy.ping("10.250.9.2").unwrap();

    for (filters, expected) in [
        (&["--class", "shoot-nodes"][..], &["icmp 10.250.9.2", "tcp 10.250.9.1", "tcp 2001:db8:3::9"][..]),
        (&["--class", "shoot-pods,shoot-services"], &["tcp 10.100.0.9", "udp 10.96.0.10"]),
        (&["--address", "10.100.0.9", "--address", "243.0.0.10"], &["tcp 10.100.0.9", "udp 10.96.0.10"]),
        (&["--address", "241.0.0.0/8", "--class", "shoot-nodes"], &["icmp 10.250.9.2", "tcp 10.250.9.1"]),
        (&["--address", "2001:db8::/32"], &["tcp 2001:db8:3::9"]),
        (&["--address", "192.0.2.1"], &[]),
    ] {
        for end in [lab.seed(), lab.shoot()] {
            let name = |flow: &Value| format!("{} {}", flow["protocol"], flow["destination"]["real"]).replace('"', "");
            let mut found: Vec<_> = flows(end, filters).iter().map(name).collect();
            found.sort();
            assert_eq!(found, expected, "{filters:?} in {}", end.name());
        }
    }
}

#[test]
fn without_an_agent_it_takes_settings_and_without_translation_shows_no_alias() {
    let shoot = Bare::new(Side::Shoot, &Networks::disjoint());
    let (tun, agent) = (shoot.tun(), shoot.agent().set("translate", "on-overlap"));
    shoot.twinat(["flows"]).assert_fails(2, &["no ranges are given", "no agent answers"]);
    agent.once().success();
    agent.clone().through("setpriv --bounding-set -net_admin").run(&["flows"]).assert_fails(1, &["CAP_NET_ADMIN"]);

    tun.send(&packet::syn(socket_address("10.100.23.42", 20_000), socket_address("10.250.9.1", ECHO_PORT)));
    tun.expect(|packet| packet.tcp().is_some());
    let listed: Value = serde_json::from_str(&agent.run(&["flows", "-o", "json"]).success()).unwrap();
    assert_eq!((&listed[0]["state"], &listed[0]["class"]), (&json!("syn-received"), &json!("shoot-nodes")));
    assert_eq!(
        listed[0]["destination"],
        json!({"real": "10.250.9.1", "alias": null, "port": 7000, "alias_port": null})
    );
}

#[test]
fn two_hundred_thousand_entries_stream_in_bounded_memory() {
    let shoot = Bare::shoot();
    let tun = shoot.tun();
    shoot.cluster.nft("table ip deaf { chain input { type filter hook input priority 0; udp dport 9 drop; }; }");
    let _agent = shoot.agent().start();
    shoot.set_sysctl("net.netfilter.nf_conntrack_udp_timeout", "3600");
    // The limit follows the machine's memory, and a namespace cannot raise it.
    let total = 200_000.min(shoot.sysctl("net.netfilter.nf_conntrack_max").parse::<u32>().unwrap() / 10 * 9);
    for flow in 0..total {
        let from = socket_address("241.100.23.42", 10_000 + (flow >> 12) as u16);
        tun.send(&packet::udp(from, (Ipv4Addr::from(244 << 24 | 0x2000 | flow & 0xfff), 9).into(), &[]));
    }
    let start = |format| {
        let mut command = shoot.command(twinat_binary());
        let mut child =
            command.args(["flows", "-o", format]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        (BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap), child)
    };

    let (lines, mut child) = start("table");
    // It cannot end while two thousand lines are unread.
    let mut sizes = Vec::new();
    let mut count = 0;
    for _ in lines.filter(|line| line.starts_with("udp")) {
        count += 1;
        sizes.extend([1, total - 2000].contains(&count).then(|| private_memory_kib(child.id())));
    }
    assert!(child.wait().unwrap().success() && count == total, "{count} lines");
    // The output alone is over 20 MiB, and the decoded entries over 10.
    assert!(sizes[0].max(sizes[1]) < 6 << 10, "{sizes:?} KiB");

    let (mut lines, child) = start("json");
    assert_eq!(lines.next().unwrap(), "[");
    drop(lines);
    let cut_short = child.wait_with_output().unwrap();
    assert!(cut_short.status.success() && cut_short.stderr.is_empty(), "{cut_short:?}");
}

#[track_caller]
fn flows(netns: &Netns, args: &[&str]) -> Vec<Value> {
    serde_json::from_str(&netns.twinat(["flows", "-o", "json"].iter().chain(args)).success()).unwrap()
}

fn private_memory_kib(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim_end_matches("kB").trim().parse().ok()).unwrap()
}
