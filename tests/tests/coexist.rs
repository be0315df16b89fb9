//! twinat beside other software: vpn2 at the far end or in the same namespace, and foreign NAT and routes.

use std::io::Read;

use twinat_lab::*;

const NODES: &str = "10.250.8.0/24,10.250.9.0/24,10.250.10.0/24";
const SWAPPED: &str = "10.250.9.0/24,10.250.8.0/24,10.250.10.0/24";

#[test]
fn twinat_at_the_seed_works_with_vpn2_at_the_shoot() {
    assert_mixed_ends_work(Side::Seed);
}

#[test]
fn twinat_at_the_shoot_works_with_vpn2_at_the_seed() {
    assert_mixed_ends_work(Side::Shoot);
}

#[test]
fn twinat_joins_and_leaves_vpn2_in_the_same_namespace() {
    for iptables in [Iptables::Legacy, Iptables::Nft] {
        let lab = Lab::builder().build();
        let (ends, proxy) = ([lab.seed(), lab.shoot()], lab.seed().proxy());
        ends.iter().for_each(|end| end.install_vpn2(iptables));
        let theirs = || {
            ends.map(|end| {
                let routes = end.routes().into_iter().filter(|route| !end.twinat_routes().contains(route));
                (iptables.list(end), routes.collect::<Vec<_>>())
            })
        };
        let before = theirs();
        let idle = proxy.connect("10.100.23.42").unwrap();
        let busy = Pulse::start(proxy.connect("10.250.9.1").unwrap());
        let mut download = Connection::over(proxy.tcp("10.96.0.1", DOWNLOAD_PORT).unwrap()).unwrap();
        let mut assert_all_flows = || {
            // First, because it sends nothing of its own that could mark it as a tunnel connection.
            download.stream.set_nonblocking(true).unwrap();
            let _ = download.stream.read_to_end(&mut Vec::new());
            download.stream.set_nonblocking(false).unwrap();
            download.stream.read_exact(&mut [0; 20]).expect("the download stalled");
            idle.assert_alive();
            busy.assert_alive();
            proxy.assert_reaches_shoot("10.100.23.42");
            assert_eq!(lab.seed().client().who("10.100.23.42"), "seed-end");
            assert_eq!(theirs(), before);
        };

        let agents = ends.map(|end| end.agent().vpn2_environment(end.side(), lab.networks(), false).start());
        assert_all_flows();
        assert!(agents.iter().all(|agent| agent.metrics().count("conntrack_deleted_total", &[]) == 0));
        assert!(agents.iter().all(|agent| agent.metrics().count("connections_total", &[]) > 0), "ours run first");

        drop(agents);
        ends.iter().for_each(|end| drop(end.twinat(["cleanup"]).success()));
        assert_all_flows();
    }
}

#[test]
fn a_long_list_of_mixed_sizes_reaches_the_right_hosts_beside_vpn2() {
    let recordings =
        std::fs::read_to_string(kube::repository("nat-core/tests/data/vpn2-allocation-long.jsonl")).unwrap();
    let recording: serde_json::Value = recordings.lines().next().unwrap().parse().unwrap();
    let list = |key: &str| recording[key].as_array().unwrap().iter().map(|item| item.as_str().unwrap());
    let networks = Networks::new("10.100.0.0/16", "10.100.0.0/16", "", &list("real").collect::<Vec<_>>().join(","));
    let recorded = list("real").zip(list("alias")).chain([("10.100.0.0/16", "244.0.0.0/16")]);
    let mappings: Vec<_> =
        recorded.map(|(real, alias)| Mapping { real: real.parse().unwrap(), alias: alias.parse().unwrap() }).collect();

    for ours in [Side::Seed, Side::Shoot] {
        let lab = Lab::builder().networks(networks.clone()).build();
        let (twinat, theirs) = if ours == Side::Seed { (lab.seed(), lab.shoot()) } else { (lab.shoot(), lab.seed()) };
        let vpn2 = Vpn2::with_mappings(theirs.side(), networks.seed_mappings(), mappings.clone());
        vpn2.install_rules(theirs, Iptables::Legacy);
        vpn2.install_routes(theirs);
        let misdelivered = || {
            let targets = mappings.iter().map(|mapping| ip(mapping.real.hosts().nth(8).unwrap()));
            targets.filter(|&target| lab.seed().proxy().ask(target).unwrap().local != target).count()
        };
        let in_given_order = twinat.agent().start();
        assert!(misdelivered() > 0, "vpn2 reorders this list");
        drop(in_given_order);
        twinat.twinat(["cleanup"]).success();

        let _agent = twinat.agent().set("compat", "vpn2").start();
        assert_eq!(misdelivered(), 0);
    }
}

#[test]
fn aliases_that_vpn2_maps_differently_are_refused_until_an_agent_is_heard() {
    for (ours, iptables) in [(Side::Seed, Iptables::Legacy), (Side::Shoot, Iptables::Nft)] {
        let lab = Lab::builder().networks(with_nodes(NODES)).build();
        let (here, there) = if ours == Side::Seed { (lab.seed(), lab.shoot()) } else { (lab.shoot(), lab.seed()) };
        [here, there].iter().for_each(|end| end.install_vpn2(iptables));
        let proxy = lab.seed().proxy();
        let mut agent = here.agent().set("shoot-nodes", SWAPPED).config_file().start();
        let assert_refused = |agent: &Agent| {
            wait_until("the refusal", || refused(agent) == ["242.0.0.0/23"]);
            let visits = lab.shoot_hosts().visits();
            for target in ["10.250.8.1", "10.250.9.1"] {
                proxy.assert_unreachable(target);
                assert!(proxy.clone().impatient().ask_udp(target, b"?").is_err());
            }
            assert_eq!(lab.shoot_hosts().visits(), visits);
            proxy.assert_reaches_shoot("10.250.10.1");
        };
        assert_refused(&agent);
        agent.wait_for_log("vpn2's rules map 242.0.0.0/23 differently");
        let status = here.twinat(["status"]);
        assert!(status.code == Some(1) && status.stdout.contains(iptables.program()), "{status:?}");

        agent.reconfigure(|settings| settings.set("on-mismatch", "warn"));
        wait_until("the refusal to end", || refused(&agent).is_empty());
        assert_eq!(proxy.ask("10.250.8.1").unwrap().local, ip("10.250.9.1"), "this is what the refusal prevents");
        assert!(agent.status()["warnings"].to_string().contains("vpn2"));
        agent.reconfigure(|settings| settings.unset("on-mismatch"));
        assert_refused(&agent);

        let other = there.agent().set("shoot-nodes", SWAPPED).start();
        wait_until("both refusals to end", || refused(&agent).is_empty() && refused(&other).is_empty());
        // On a slow machine an agent may fall silent while it changes its rules, which brings the refusal back for a moment.
        let greeting = wait_for("a connection", || proxy.ask("10.250.8.1").ok());
        assert_eq!((&*greeting.host, greeting.local), ("shoot", ip("10.250.8.1")));
        drop(other);
        there.twinat(["cleanup"]).success();
        assert_refused(&agent);

        agent.reconfigure(|settings| settings.set("shoot-nodes", NODES));
        assert!(!agent.status()["warnings"].to_string().contains("vpn2"));
    }
}

#[test]
fn an_alias_that_vpn2_gives_to_an_unlisted_range_is_refused_although_the_agents_agree() {
    let lab = Lab::builder().networks(with_nodes(NODES)).build();
    [lab.seed(), lab.shoot()].iter().for_each(|end| end.install_vpn2(Iptables::Nft));
    // Without the first range, the second gets its alias.
    let mut agents = lab.start_agents_with(|agent| agent.set("shoot-nodes", "10.250.9.0/24").config_file());
    let (seed, proxy) = (&mut agents.seeds[0], lab.seed().proxy());
    seed.wait_for_peer("agree");
    seed.wait_for_log("ranges which twinat does not list");
    let visits = lab.shoot_hosts().visits();
    proxy.assert_unreachable("10.250.8.1");
    assert_eq!(lab.shoot_hosts().visits(), visits);
    proxy.assert_reaches_shoot("10.100.9.9");

    seed.reconfigure(|settings| settings.set("on-mismatch", "warn"));
    wait_until("the refusal to end", || refused(seed).is_empty());
    assert_eq!(proxy.ask("10.250.8.1").unwrap().local, ip("10.250.9.1"), "this is what the refusal prevents");
}

#[test]
fn rules_that_vpn2_adds_later_are_compared_and_no_legacy_table_is_made() {
    for (side, iptables) in [(Side::Seed, Iptables::Nft), (Side::Shoot, Iptables::Legacy)] {
        let end = Bare::new(side, &with_nodes(NODES));
        let _tun = end.tun();
        let agent = end.agent().set("resync-interval", "1s").start();
        assert_eq!(end.run("cat /proc/net/ip_tables_names"), "");

        Vpn2::new(side, &with_nodes(SWAPPED)).install_rules(&end, iptables);
        wait_until("the refusal", || refused(&agent) == ["242.0.0.0/23"]);
        end.run(&format!("{} -t nat -F", iptables.program()));
        end.install_vpn2(iptables);
        wait_until("the refusal to end", || refused(&agent).is_empty());
        holds_for("equal rules being accepted", 3 * brief(), || refused(&agent).is_empty());
    }
}

#[test]
fn a_catch_all_masquerade_does_not_take_the_flow_first() {
    let in_nftables = |end: &End| {
        end.nft("table ip cni { chain out { type nat hook postrouting priority srcnat; oifname != lo masquerade; }; }");
    };
    let in_iptables = |end: &End| drop(end.run("iptables-legacy -w -t nat -A POSTROUTING ! -o lo -j MASQUERADE"));
    for add in [&in_nftables as &dyn Fn(&End), &in_iptables] {
        for comes_first in [true, false] {
            let lab = Lab::builder().build();
            let (pod, _) = lab.add_seed_pod();
            let add = || [lab.seed(), lab.shoot()].map(add);
            comes_first.then(add);
            let _agents = lab.start_agents();
            (!comes_first).then(add);

            let mut capture = lab.seed().capture();
            lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
            assert_eq!(pod.client().who("244.0.23.42"), "shoot");
            let syns =
                capture.take_on("tun0").into_iter().filter(|p| p.outgoing && p.tcp().is_some_and(|tcp| tcp.syn()));
            assert_eq!(syns.map(|syn| syn.source).collect::<Vec<_>>(), ["241.100.23.42", "241.100.23.41"].map(ip));
            assert_eq!(pod.client().ask("10.100.9.9").unwrap().peer, lab.seed().address(), "theirs still applies");
        }
    }
}

#[test]
fn a_pool_that_is_in_use_and_cuts_nothing_off_is_reported_with_its_remedy() {
    for (squatter, named) in [
        ("address add 242.1.2.3/32 dev tun0", "242.1.2.3"),
        ("address add 246.0.0.1/6 dev eth0", "244.0.0.0/6"),
        ("route add 243.7.0.0/16 dev eth0", "243.7.0.0/16"),
    ] {
        let seed = Bare::seed();
        let _tun = seed.tun();
        let clean = seed.agent().once();
        assert!(clean.succeeded() && !clean.stderr.contains("--pool"), "{clean:?}");

        seed.ip(squatter);
        let agent = seed.agent().start();
        agent.wait_for_log("--pool");
        assert!(agent.log().contains(named), "{}", agent.log());
    }
}

#[test]
fn a_moved_pool_carries_traffic_and_frees_the_old_one() {
    let lab = Lab::builder().iroutes("iroute 245.0.0.0 255.0.0.0").build();
    lab.decoy().answer_for([net("242.0.0.0/8")]);
    let _agents = lab.start_agents_with(|agent| agent.set("pool", "shoot-nodes=245.0.0.0/8"));
    lab.seed().proxy().assert_reaches_shoot("10.250.9.1");
    assert_eq!(lab.seed().client().ask("245.0.1.1").unwrap().local, ip("10.250.9.1"));
    assert_eq!(lab.seed().client().who("242.0.1.1"), "decoy");
}

#[test]
fn a_real_range_that_holds_the_transport_is_reported_and_never_routed() {
    let networks = Networks::new("10.100.0.0/16", "10.200.0.0/16", "", "198.51.0.0/16");
    let lab = Lab::builder().networks(networks).build();
    let _shoot = lab.shoot().agent().set("translate", "on-overlap").start();
    let seed = lab.seed().agent().set("translate", "on-overlap").spawn();
    seed.wait_for_log("--translate always");
    lab.seed().proxy().wait_for_host("10.200.0.9", "shoot");
    assert!(!lab.seed().twinat_routes().concat().contains("198.51."), "{:?}", lab.seed().twinat_routes());
}

#[test]
fn a_range_that_holds_a_gateway_of_a_multipath_route_is_not_routed() {
    let seed = Bare::new(Side::Seed, &Networks::disjoint());
    let _tun = seed.tun();
    seed.ip("route add 192.0.2.0/24 nexthop via 169.254.1.1 dev eth0 onlink nexthop via 10.250.8.1 dev eth0 onlink");
    let agent = seed.agent().set("topology", "ha").set("tunnel", "tun0").start();
    agent.wait_for_log("the gateway 10.250.8.1");
    let routes = seed.twinat_routes().join("\n");
    assert!(routes.contains("dev tun0") && !routes.contains("10.250.8.0"), "{routes}");
}

#[test]
fn routes_may_be_left_to_someone_else() {
    let lab = Lab::builder().build();
    let _agents = lab.start_agents_with(|agent| agent.set("routes", "leave"));
    assert_eq!([lab.seed().twinat_routes(), lab.shoot().twinat_routes()].concat(), [""; 0]);
    lab.seed().proxy().assert_unreachable("10.100.23.42");

    for end in [lab.seed(), lab.shoot()] {
        Vpn2::new(end.side(), lab.networks()).install_routes(end);
    }
    lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
}

fn assert_mixed_ends_work(ours: Side) {
    let networks =
        Networks::new("100.96.0.0/11", "100.96.0.0/11", "100.64.0.0/13", "10.1.7.0/24,10.2.0.0/19,10.1.3.0/24");
    for iptables in [Iptables::Legacy, Iptables::Nft] {
        let lab = Lab::builder().networks(networks.clone()).build();
        let (twinat, vpn2) = if ours == Side::Seed { (lab.seed(), lab.shoot()) } else { (lab.shoot(), lab.seed()) };
        let proxy = lab.seed().proxy();
        vpn2.install_vpn2(iptables);
        assert!(!proxy.clone().impatient().ask("10.1.3.1").is_ok_and(|greeting| greeting.host == "shoot"));

        let agent = twinat.agent().vpn2_environment(ours, &networks, false).start();
        for target in ["100.96.23.42", "100.127.255.255", "100.64.0.1", "10.1.7.1", "10.2.31.255", "10.1.3.1"] {
            let connection = proxy.connect(target).unwrap();
            assert_eq!(connection.greeting, Greeting::new("shoot", target, lab.shoot().address()));
            connection.echo(100_000).unwrap();
            assert_eq!(proxy.ask_udp(target, &[1; 8192]).unwrap(), connection.greeting);
        }
        agent.wait_for_peer("silent");
        assert!(agent.is_ready());
    }
}

fn with_nodes(nodes: &str) -> Networks {
    Networks::new("10.100.0.0/16", "10.100.0.0/16", "10.96.0.0/20", nodes)
}

fn refused(agent: &Agent) -> Vec<String> {
    serde_json::from_value(agent.status()["peer"]["refused"].take()).unwrap()
}
