//! Hosts and VPNs that are not set up as Gardener's are: tap devices, other addresses, DCO, and pools that are in use.

use serde_json::Value;
use twinat_lab::*;

const PROBE_PORT: u16 = 9471;
const NODE: &str = "10.250.9.1";
const TAP_SERVER: &str = "dev tap0\nserver 10.8.0.0 255.255.255.0 nopool\nclient-config-dir .";
const TAP_CLIENT: &str = "dev tap0\npull";
const CGNAT_POOL: &str = "shoot-nodes=100.64.0.0/10";

#[test]
fn a_tap_device_connects_and_its_next_hops_outlast_the_agents() {
    let lab = tap_lab("10.8.0.101");
    lab.seed().proxy().assert_unreachable("242.0.1.1");
    let mut agents = lab.start_agents_with(on_tap);
    lab.seed().proxy().wait_for_host(NODE, "shoot");
    let open = lab.seed().proxy().connect("10.100.23.42").unwrap();
    let routes = || [lab.seed().twinat_routes(), lab.shoot().twinat_routes()];
    let before = routes();
    for end in [lab.seed(), lab.shoot()] {
        assert_eq!(routes_check(&on_tap(end.agent()))["status"], "ok");
    }

    // With the other agent gone, only the kernel's routes say where that end is.
    agents.shoots[0].stop(Signal::SIGTERM);
    agents.seeds[0].restart(Signal::SIGKILL);
    assert_eq!(routes(), before);
    agents.seeds[0].stop(Signal::SIGTERM);
    for end in [lab.seed(), lab.shoot()] {
        on_tap(end.agent()).once().success();
    }
    assert_eq!(routes(), before);
    open.assert_alive();
    lab.seed().proxy().assert_reaches_shoot(NODE);
}

#[test]
fn a_tap_device_between_two_peers_carries_both_families() {
    let mut lab = Lab::builder().networks(Networks::overlapping().dual_stack()).build_without_tunnels();
    let options = |own, other| {
        format!("dev tap0\nifconfig 10.8.0.{own} 255.255.255.0\nifconfig-ipv6 fd00:8::{own}/64 fd00:8::{other}")
    };
    lab.start_custom_tunnel(&options(10, 20), &options(20, 10), "");
    lab.seed().proxy().assert_unreachable("242.0.1.1");
    let _agents = lab.start_agents_with(on_tap);
    lab.seed().proxy().wait_for_host(NODE, "shoot");
    lab.seed().proxy().wait_for_host("2001:db8:1::77", "shoot");
}

#[test]
fn on_a_tap_device_a_silent_server_is_found_and_a_silent_client_must_be_named() {
    let lab = tap_lab("10.8.0.2");
    on_tap(lab.shoot().agent()).once().success();
    let seed = on_tap(lab.seed().agent());
    let unnamed = seed.once();
    assert!(unnamed.succeeded() && unnamed.stderr.contains("--peer"), "{unnamed:?}");
    let check = routes_check(&seed);
    assert!(check["status"] == "fail" && check["remedy"].to_string().contains("--peer"), "{check}");
    lab.seed().proxy().assert_unreachable(NODE);

    seed.clone().set("peer", "10.8.0.3").once().success();
    lab.seed().proxy().assert_unreachable(NODE);
    let seed = seed.set("peer", "10.8.0.2");
    seed.once().success();
    lab.seed().proxy().assert_reaches_shoot(NODE);
    assert_eq!(routes_check(&seed)["status"], "ok");
}

#[test]
fn the_peer_of_a_tunnel_between_two_ipv6_addresses_is_probed() {
    for (seed, shoot) in [("fd00:8::1", "fd00:8::2"), ("fd00:8::a", "fd00:8::b")] {
        let options = |own, other| format!("dev tun0\nifconfig-ipv6 {own}/64 {other}");
        assert_a_mismatch_is_seen(&options(seed, shoot), &options(shoot, seed), "");
    }
}

#[test]
fn a_client_with_a_high_address_is_probed() {
    for (topology, second) in [("subnet", "255.255.255.0"), ("net30", "10.8.0.102")] {
        let server =
            format!("dev tun0\ntopology {topology}\nserver 10.8.0.0 255.255.255.0 nopool\nclient-config-dir .");
        let client_file = format!("ifconfig-push 10.8.0.101 {second}\niroute 240.0.0.0 240.0.0.0");
        assert_a_mismatch_is_seen(&server, "dev tun0\npull", &client_file);
    }
}

/// A stand-in for vpn2's bond, which admits wrapped packets only to the transfer network.
#[test]
fn the_transfer_network_follows_vpn2s_variable() {
    for (variable, is_admitted) in [("fd00:9::/96", true), ("", false), ("192.168.123.0/24", false)] {
        let seed = Bare::seed();
        let bond = Tun::new(&seed, "bond0");
        seed.ip("address add fd00:9::a:7/104 dev bond0 nodad");
        seed.nft("table inet test { chain in { type filter hook input priority 0; meta l4proto 4 counter; }; }");
        let agent = seed.agent().vpn2_environment(Side::Seed, &Networks::default(), true);
        let agent = agent.envs([("VPN_NETWORK", variable)]).start();
        bond.expect(|packet| is_probe(packet) && packet.destination == ip("fd00:9::b:0"));

        let mut wrapped = packet::udp(socket_address("fd00:9::b:0", 1), socket_address("fd00:9::a:7", 1), &[0; 20]);
        // The IPv6 header's next protocol becomes IPv4.
        wrapped[6] = 4;
        bond.send(&wrapped);
        match is_admitted {
            true => wait_until("the packet to come in", || seed.run("nft list table inet test").contains("packets 1 ")),
            false => agent.wait_for_count("dropped_packets_total", &[("reason", "from-tunnel")], 1),
        }
    }
}

#[test]
fn a_transfer_network_that_holds_other_hosts_is_refused() {
    let seed = Bare::new(Side::Seed, &Networks::overlapping().dual_stack());
    for (network, cause) in [("2001:db8:1::/96", "touches the shoot-"), ("::/0", "/64"), ("fe80::/96", "unicast")] {
        seed.agent().envs([("VPN_NETWORK", network)]).once().assert_fails(2, &["VPN_NETWORK", network, cause]);
    }
    seed.agent().set("transfer-network", "10.8.0.0/24").once().assert_fails(2, &["not an IPv6 network"]);
    seed.agent().set("transfer-network", "2001:db8:77::/96").once().success();
}

#[test]
fn the_routes_that_openvpn_adds_with_dco_break_nothing_and_are_named() {
    const ROUTE: &str = "242.0.0.0/8 via 10.8.0.2 dev tun0 metric 100";
    let mut lab = Lab::builder().build_without_tunnels();
    let lines = lab.seed().agent().run(&["plan", "-o", "openvpn"]).success();
    let (for_server, client_file) = lines.split_once("# In its client-config-dir file for the shoot end:").unwrap();
    let server = format!("dev tun0\ntopology subnet\nserver 10.8.0.0 255.255.255.0\nclient-config-dir .\n{for_server}");
    lab.start_custom_tunnel(&server, "dev tun0\npull", client_file);
    let mut agents = lab.start_agents();
    lab.seed().client().wait_for_host("242.0.1.1", "shoot");
    let (seed, without_dco) = (&mut agents.seeds[0], lab.seed().twinat_routes());
    let assert_doctor_says = |status: &str, result: &str| {
        let check = routes_check(&lab.seed().agent());
        let says = |words: &str| check.to_string().contains(words);
        assert!(check["status"] == status && says(ROUTE) && says(result) && says("disable-dco"), "{check}");
    };

    seed.stop(Signal::SIGTERM);
    lab.seed().ip(&format!("route add {ROUTE}"));
    assert!(lab.seed().run("ip route get 242.0.1.1").contains("src 10.8.0.1"));
    assert_doctor_says("fail", "wins over twinat's");

    seed.restart(Signal::SIGTERM);
    assert!(lab.seed().run("ip route get 242.0.1.1").contains("via 10.8.0.2 dev tun0 src 10.100.23.42"));
    assert_eq!(lab.seed().client().who("242.0.1.1"), "shoot");
    lab.seed().proxy().assert_reaches_shoot(NODE);
    assert_doctor_says("warn", "twinat's copy");

    lab.seed().ip(&format!("route delete {ROUTE}"));
    wait_until("the copy to go with its original", || lab.seed().twinat_routes() == without_dco);
    assert!(for_server.contains("\nignore-unknown-option disable-dco\ndisable-dco\n"), "{for_server}");
}

#[test]
fn a_pool_that_would_cut_the_host_off_is_refused_before_anything_changes() {
    for (setup, api_server, named) in [
        ("address add 100.70.0.2/30 dev eth0", "", "100.70.0.2/30 on eth0"),
        ("address add 192.0.2.2 peer 100.70.0.1 dev eth0", "", "the peer 100.70.0.1"),
        ("route add 192.0.2.0/24 via 100.70.0.1 dev eth0 onlink", "", "the gateway 100.70.0.1"),
        ("address add 243.1.2.3/24 dev eth0", "", "--pool shoot-services="),
        ("", "100.64.0.1", "KUBERNETES_SERVICE_HOST 100.64.0.1"),
    ] {
        for end in [Bare::seed(), Bare::shoot()] {
            end.ip(setup);
            let before = (end.ruleset(), end.routes());
            let agent = end.agent().set("pool", CGNAT_POOL).envs([("KUBERNETES_SERVICE_HOST", api_server)]);
            agent.once().assert_fails(2, &[named, "--pool"]);
            agent.run(&["run"]).assert_fails(2, &[named, "--pool"]);
            agent.set("log-format", "json").run(&["run"]).assert_fails(2, &[named, "--pool"]);
            assert_eq!((end.ruleset(), end.routes()), before);
        }
    }
}

#[test]
fn a_resolver_in_a_pool_is_refused_unless_it_is_clearly_the_shoots() {
    let (seed, folder) = (Bare::seed(), Scratch::new());
    let with_resolver = |address: &str| {
        let file = folder.write("resolv.conf", format!("nameserver {address}\n"));
        let script = format!("mount --bind {} /etc/resolv.conf && exec \"$@\"", file.display());
        let wrapper = format!("unshare --mount sh {}", folder.write("wrapper", script).display());
        seed.agent().set("pool", CGNAT_POOL).through(&wrapper).once()
    };
    for address in ["100.64.0.2", "243.200.0.10"] {
        with_resolver(address).assert_fails(2, &[&format!("the resolver {address}"), "--pool"]);
    }
    with_resolver("243.0.0.10").success();
}

#[test]
fn a_reload_that_would_cut_the_host_off_leaves_the_last_good_settings() {
    let (seed, _router) = with_cgnat_uplink(Bare::seed());
    let agent = seed.agent().config_file().start();
    let before = (agent.plan_id(), seed.ruleset(), seed.routes());
    let draft = agent.config_path().with_extension("new");
    std::fs::write(&draft, agent.settings().set("pool", CGNAT_POOL).yaml()).unwrap();
    std::fs::rename(draft, agent.config_path()).unwrap();
    agent.wait_for_count("config_reloads_total", &[], 1);

    assert_eq!(seed.client().who("100.70.0.1"), "router");
    assert_eq!((agent.plan_id(), seed.ruleset(), seed.routes()), before);
    agent.wait_for_log("100.70.0.2/30 on wan0");
    assert!(agent.is_ready());
}

#[test]
fn an_address_that_appears_in_a_pool_makes_the_end_unready_until_the_pool_moves() {
    let seed = Bare::seed();
    let mut agent = seed.agent().set("pool", CGNAT_POOL).config_file().start();
    let (seed, _router) = with_cgnat_uplink(seed);
    wait_until("the end to be unready", || !agent.is_ready());
    agent.wait_for_log("100.70.0.2/30 on wan0");
    seed.client().assert_unreachable("100.70.0.1");

    agent.reconfigure(|settings| settings.unset("pool"));
    assert_eq!(seed.client().who("100.70.0.1"), "router");
}

/// The seed end is the server, at 10.8.0.1.
fn tap_lab(client_address: &str) -> Lab {
    let mut lab = Lab::builder().build_without_tunnels();
    lab.start_custom_tunnel(TAP_SERVER, TAP_CLIENT, &format!("ifconfig-push {client_address} 255.255.255.0"));
    lab
}

fn on_tap(agent: AgentBuilder) -> AgentBuilder {
    agent.set("tunnel", "tap0")
}

/// Over this VPN, two ends with their node ranges in opposite orders notice that, and no tenant host sees a probe.
fn assert_a_mismatch_is_seen(at_seed: &str, at_shoot: &str, client_file: &str) {
    let mut lab = Lab::builder().networks(Networks::overlapping().dual_stack()).build_without_tunnels();
    lab.start_custom_tunnel(at_seed, at_shoot, client_file);
    let mut captures = [lab.shoot().capture(), lab.shoot_hosts().capture(), lab.decoy().capture()];
    let shoot = lab.shoot().agent().set("shoot-nodes", "10.250.9.0/24,10.250.8.0/24").start();
    let seed = lab.seed().agent().set("shoot-nodes", "10.250.8.0/24,10.250.9.0/24").start();
    seed.wait_for_peer("mismatch");
    shoot.wait_for_peer("mismatch");
    lab.seed().proxy().assert_unreachable(NODE);
    lab.seed().proxy().assert_reaches_shoot("10.96.0.1");
    assert_eq!(captures.each_mut().map(|capture| capture.take().iter().any(is_probe)), [true, false, false]);
}

/// Gives the end the address 100.70.0.2 on `wan0`, with the host `router` at 100.70.0.1.
fn with_cgnat_uplink(end: Bare) -> (Bare, Host) {
    let router = Host::new("router");
    end.link("wan0", &router, "eth0");
    end.ip("address add 100.70.0.2/30 dev wan0");
    router.ip("address add 100.70.0.1/30 dev eth0");
    (end, router)
}

/// What `doctor` says of the routes.
fn routes_check(agent: &AgentBuilder) -> Value {
    let report: Value = agent.run(&["doctor", "-o", "json"]).stdout.parse().unwrap();
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "routes").unwrap().clone()
}

fn is_probe(packet: &Captured) -> bool {
    packet.tcp().is_none() && packet.ports().is_some_and(|(_, to)| to == PROBE_PORT)
}

#[test]
fn the_manuals_steps_for_the_openvpn_server_work_as_written() {
    let manual = std::fs::read_to_string(twinat_lab::kube::repository("docs/deploy.md")).unwrap();
    let steps = manual.split("```").find(|block| block.contains("server.conf")).unwrap().trim_start_matches("sh");
    let (mut lab, folder) = (Lab::builder().build_without_tunnels(), Scratch::new());
    let lines = lab.seed().agent().run(&["plan", "-o", "openvpn"]).success();
    folder.write("lines", &lines);
    folder.write("server.conf", "dev tun0\ntopology subnet\nserver 10.8.0.0 255.255.255.0\n");
    lab.seed().feed("sh -e", &format!("cd {}\n{steps}", folder.path().display())).success();

    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    lab.start_custom_tunnel(
        &read("server.conf").replace(&format!("dir {}/clients", folder.path().display()), "dir ."),
        "dev tun0\npull",
        &read("clients/shoot"),
    );
    let agents = lab.start_agents();
    agents.seeds[0].wait_for_canaries();
    lab.seed().proxy().assert_reaches_shoot(NODE);

    let all_in_one = format!("openvpn --dev tun9 --config {}", folder.path().join("lines").display());
    assert!(lab.seed().try_run(&all_in_one).stdout.contains("'iroute' cannot be used in this context"));
}
