//! What the agents know of each other: probes, lost sites, mismatches, and bytes.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use twinat_lab::kube::repository;
use twinat_lab::sites::{Gateway, Site, SiteAgents, SitesLab, Vpn};
use twinat_lab::*;

/// Longer than it takes to notice a loss.
const LOSS_TIME: Duration = Duration::from_secs(10);

fn west(second_network: &str) -> Site {
    Site::agent("west", "10.202.1.0/24").network(second_network)
}

/// Two offices whose agents have heard each other.
fn offices(vpn: Vpn) -> (SitesLab, SiteAgents) {
    let east = Site::agent("east", "10.201.1.0/24");
    let lab = SitesLab::builder(vpn).site(east).site(west("192.168.2.0/24=10.202.2.0/24")).build();
    let agents = lab.start_agents();
    agents.values().for_each(|agent| agent.wait_for_reachable(true));
    (lab, agents)
}

fn row(agent: &Agent, site: &str) -> Value {
    let status = agent.status();
    let row = status["sites"].as_array().unwrap().iter().find(|row| row["name"] == site);
    row.unwrap_or_else(|| panic!("no row for {site} in {status}")).clone()
}

#[track_caller]
fn wait_for_row(agent: &Agent, site: &str, key: &str, value: impl Into<Value>) {
    let value = value.into();
    wait_until(&format!("{key} of {site} to be {value}"), || row(agent, site)[key] == value);
}

/// The log, the metric and `status` all say that the site is lost, and the agent stays ready.
#[track_caller]
fn assert_lost(gateway: &Gateway, agent: &Agent, site: &str, cause: &str) {
    wait_for_row(agent, site, "state", "lost");
    agent.wait_for_log(&format!("the site {site} is unreachable: {cause}"));
    assert_eq!(agent.metrics().get("peer_reachable", &[("peer", site)]), Some(0.0));
    let status = gateway.twinat(["status"]);
    assert!(status.code == Some(1) && status.stdout.contains(&format!("{site}: {cause}")), "{status:?}");
    assert!(agent.is_ready());
}

#[test]
fn a_hub_has_a_row_and_bytes_for_each_site_and_tells_which_one_is_lost() {
    let lab = SitesLab::builder(Vpn::OpenVpn)
        .hub(Site::agent("noc", "10.200.1.0/24"))
        .site(Site::agent("acme", "10.201.1.0/24"))
        .site(Site::masquerade("bolt", "10.202.1.0/24"))
        .site(Site::openvpn_client("cole", "10.203.1.0/24"))
        .site(Site::wireguard_peer("dune", "10.204.1.0/24"))
        .allow(r#"- {from: "noc:192.168.1.50", to: "*", ports: [tcp/7000]}"#)
        .build();
    let agents = lab.start_agents();
    let (hub, noc, caller) = (&agents["noc"], &lab["noc"], lab["noc"].host(50).client());
    for site in ["acme", "bolt"] {
        wait_for_row(hub, site, "state", "reachable");
        wait_for_row(&agents[site], "noc", "state", "reachable");
        assert_eq!(agents[site].status()["sites"].as_array().unwrap().len(), 1);
    }
    let (status, cole) = (hub.status(), row(hub, "cole"));
    assert!(status["site"] == "noc" && status.get("side").is_none() && status.get("topology").is_none(), "{status}");
    assert_eq!(json!([cole["state"], cole["has_agent"], cole["since"]]), json!(["never-heard", false, null]));
    assert_eq!(cole["networks"], json!([{"real": "192.168.1.0/24", "alias": "10.203.1.0/24"}]));
    assert!(noc.twinat(["status"]).success().contains("2 reachable, 2 no-agent"));

    // The probes count too, but they are far smaller than this echo.
    for site in ["acme", "cole", "dune"] {
        let bytes = |direction| hub.metrics().count("site_bytes_total", &[("site", site), ("direction", direction)]);
        assert!(bytes("receive") < 500_000 && bytes("transmit") < 500_000, "{site}");
        caller.connect(lab[site].alias(20)).unwrap().echo(1_000_000).unwrap();
        assert!(bytes("receive") > 1_000_000 && bytes("transmit") > 1_000_000, "{site}");
        assert!(row(hub, site)["received_bytes"].as_u64() > Some(1_000_000));
    }
    let metrics = hub.metrics();
    assert!(metrics.count("site_bytes_total", &[("site", "bolt")]) < 500_000);
    assert_eq!(metrics.set_labels("peer_reachable", "peer"), ["acme", "bolt"]);
    noc.feed("promtool check metrics", &metrics.text).success();
    for file in ["deploy/monitoring/dashboard.json", "deploy/chart/alerts.yaml"] {
        let text = std::fs::read_to_string(repository(file)).unwrap();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        for name in words.filter_map(|word| word.strip_prefix("twinat_")).filter(|name| name.starts_with("site_")) {
            assert!(metrics.get(name, &[]).is_some(), "twinat_{name} is not served");
        }
    }

    let since = row(hub, "acme")["since"].as_f64().unwrap();
    lab.set_cut_off("acme", true);
    caller.assert_unreachable(lab["acme"].alias(20));
    assert_lost(noc, hub, "acme", "its agent no longer answers the probes to 10.201.1.0");
    assert_lost(&lab["acme"], &agents["acme"], "noc", "its agent no longer answers");
    assert!(row(hub, "acme")["since"].as_f64().unwrap() > since);
    assert_eq!(row(hub, "bolt")["state"], "reachable");

    lab.set_cut_off("acme", false);
    hub.wait_for_log("the site acme is reachable again after");
    caller.wait_for_host(lab["acme"].alias(20), "acme-20");
    wait_for_row(hub, "acme", "state", "reachable");
    noc.twinat(["status"]).success();
    assert_eq!(hub.log().matches("is unreachable").count(), 1, "{}", hub.log());
    lab.assert_no_leaks();
}

#[test]
fn neither_a_site_that_was_never_heard_nor_a_restart_raises_an_alarm() {
    let lab = SitesLab::builder(Vpn::WireGuard)
        .site(Site::agent("east", "10.201.1.0/24"))
        .site(Site::agent("west", "10.202.1.0/24"))
        .site(Site::agent("late", "10.203.1.0/24"))
        .allow(r#"- {from: east, to: "*"}"#)
        .build();
    let (east, mut west) = (lab["east"].agent().start(), lab["west"].agent().start());
    wait_for_row(&east, "west", "state", "reachable");
    let since = row(&east, "west")["since"].clone();
    west.restart(Signal::SIGKILL);
    holds_for("no alarm", LOSS_TIME, || lab["east"].twinat(["status"]).succeeded());
    assert_eq!(json!([row(&east, "west")["since"], row(&east, "late")["state"]]), json!([since, "never-heard"]));
    assert_eq!(east.metrics().get("peer_reachable", &[("peer", "late")]), None);

    let _late = lab["late"].agent().start();
    wait_for_row(&east, "late", "state", "reachable");
}

#[test]
fn a_network_that_the_vpn_does_not_carry_is_named() {
    let (lab, agents) = offices(Vpn::WireGuard);
    let caller = lab["east"].host(50).client();
    assert_eq!(caller.who("10.202.2.20"), "west-20");
    lab["west"]
        .nft("table ip gap { chain in { type filter hook prerouting priority -500; ip daddr 10.202.2.0/24 drop; }; }");
    caller.assert_unreachable("10.202.2.20");
    assert_lost(&lab["east"], &agents["east"], "west", "its agent answers, but not the probes to 10.202.2.0;");
    assert_eq!(caller.who("10.202.1.20"), "west-20");
}

#[test]
fn a_path_that_loses_only_large_packets_is_lost_until_mss_avoids_them() {
    let (lab, agents) = offices(Vpn::OpenVpn);
    let caller = lab["east"].host(50).client();
    lab["west"].nft("table ip narrow { chain in { type filter hook prerouting priority -500; iifname tun0 meta length > 1000 drop; }; }");
    let connection = caller.clone().timeout(3 * brief()).connect("10.202.1.20").unwrap();
    connection.assert_alive();
    connection.echo(4000).unwrap_err();
    // The west loses the replies, and the east the probes.
    for (here, there) in [("east", "west"), ("west", "east")] {
        assert_lost(&lab[here], &agents[here], there, "small packets get through, but full-sized ones do not");
    }

    lab.reload(&agents, &lab.file().yaml("mss: 960"));
    agents.values().for_each(|agent| agent.wait_for_reachable(true));
    caller.connect("10.202.1.20").unwrap().echo(900).unwrap();
}

#[test]
fn an_alias_with_two_meanings_is_refused_until_the_files_agree() {
    let (lab, mut agents) = offices(Vpn::WireGuard);
    let (east, caller) = (&lab["east"], lab["east"].host(50).client());
    let open = caller.connect("10.202.1.20").unwrap();
    assert_eq!(caller.ask("10.202.2.20").unwrap().local, ip("192.168.2.20"));

    east.reload(&agents["east"], &lab.file().with(west("192.168.9.0/24=10.202.2.0/24")));
    caller.assert_unreachable("10.202.2.20");
    agents["east"]
        .wait_for_log("mismatch with the site west: 10.202.2.0/24 stands for 192.168.9.0/24 here, but 192.168.2.0/24");
    assert_eq!(agents["east"].metrics().get("site_mismatch", &[("site", "west")]), Some(1.0));
    agents["east"].wait_for_count("dropped_packets_total", &[("reason", "mismatch")], 1);
    let status = east.twinat(["status"]);
    assert!(status.code == Some(1) && status.stdout.contains("refused to and from 10.202.2.0/24"), "{status:?}");
    assert_eq!(caller.who("10.202.1.20"), "west-20");

    // The refusal outlasts a restart, even while the other agent is silent.
    agents["west"].signal(Signal::SIGSTOP);
    agents.get_mut("east").unwrap().restart(Signal::SIGKILL);
    assert_eq!(agents["east"].status()["peer"]["refused"], json!(["10.202.2.0/24"]));
    caller.assert_unreachable("10.202.2.20");
    agents["west"].signal(Signal::SIGCONT);
    wait_for_row(&agents["east"], "west", "mismatch", true);

    east.reload(&agents["east"], &lab.file());
    caller.wait_for_host("10.202.2.20", "west-20");
    wait_for_row(&agents["east"], "west", "mismatch", false);
    east.twinat(["status"]).success();
    open.assert_alive();
}

#[test]
fn a_site_that_gives_its_alias_to_other_hosts_gets_no_connection_that_was_meant_for_the_former_ones() {
    let (lab, agents) = offices(Vpn::WireGuard);
    let (caller, stranger) = (lab["east"].host(50).client(), lab["west"].host(20));
    lab["west"].ip("address add 192.168.9.1/24 dev lan0");
    stranger.ip("address add 192.168.9.20/24 dev eth0");
    let moved = lab.file().with(west("192.168.9.0/24=10.202.2.0/24"));

    lab["west"].reload(&agents["west"], &moved);
    wait_until("the mismatch to be seen, and the hold to end", || {
        caller.assert_unreachable("10.202.2.20");
        row(&agents["east"], "west")["mismatch"] == true && agents["west"].status()["peer"]["refused"] == json!([])
    });
    caller.assert_unreachable("10.202.2.20");
    assert_eq!(stranger.visits(), []);
    assert_eq!(row(&agents["west"], "east")["mismatch"], false);

    lab["east"].reload(&agents["east"], &moved);
    caller.wait_for_host("10.202.2.20", "west-20");
    assert_eq!(stranger.visits()[0].local, ip("192.168.9.20"));
}

#[test]
fn another_sites_agent_at_an_alias_is_a_mismatch() {
    let (lab, agents) = offices(Vpn::WireGuard);
    let (east, caller) = (&lab["east"], lab["east"].host(50).client());
    let mut renamed = lab.file();
    renamed.sites[1].name = "south".into();

    east.reload(&agents["east"], &renamed);
    agents["east"]
        .wait_for_log("mismatch with the site south: the agent that answers at 10.202.1.0 is that of the site west");
    wait_for_row(&agents["east"], "south", "mismatch", true);
    caller.assert_unreachable("10.202.1.20");

    east.reload(&agents["east"], &renamed.yaml("on-mismatch: warn"));
    caller.wait_for_host("10.202.1.20", "west-20");
    assert_eq!(east.twinat(["status"]).code, Some(1));
}
