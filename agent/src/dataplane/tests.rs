//! The engine under an Intent that no profile builds: a hub that calls two offices, all on one subnet.

use std::net::{IpAddr, SocketAddr};

use nat_core::{SiteId, SiteMapping};
use twinat_netlink::conntrack::{Flow, Tuple};
use twinat_netlink::route::{Link, LinkIndex, Network};

use super::{routes, rules};
use crate::intent::{
    Access, AddressClass, Classifier, FlowAction, Host, Intent, Path, Peer, Proxy, Reach, RouteChoice, Site,
    TUNNEL_MARK,
};
use crate::profile::testing;

const LAN: &str = "192.168.1.0/24";
const NAMES: [&str; 3] = ["hub", "acme", "bolt"];

/// Site `n` has the alias 10.20n.1.0/24, and an office is behind the device `wg` + n.
fn intent() -> Intent {
    let site = |(number, name): (usize, &str)| {
        let (id, alias) = (SiteId(number), format!("10.20{number}.1.0/24").parse().unwrap());
        let mappings = vec![SiteMapping { site: id, real: LAN.parse().unwrap(), alias }];
        let lan = AddressClass {
            name: name.into(),
            pool: Some(alias),
            ranges: vec![LAN.parse().unwrap()],
            mappings,
            typical_port: 22,
        };
        Site { id, name: name.parse().unwrap(), host_noun: "host", classes: vec![lan], unshared: Vec::new() }
    };
    let defaults = testing::intent("");
    let office = |number: usize| {
        let reach = Reach::Paths(vec![Path { device: format!("wg{number}").parse().unwrap(), gateway: None }]);
        (SiteId(number), Peer { reach, ..defaults.peers[&SiteId(1)].clone() })
    };
    Intent {
        sites: NAMES.into_iter().enumerate().map(site).collect(),
        peers: [office(1), office(2)].into(),
        access: Access::Outbound { proxy: Proxy { senders: Vec::new(), peer: SiteId(2) } },
        tunnels: vec!["wg*".parse().unwrap()],
        ..(*defaults).clone()
    }
}

#[test]
fn the_rules_name_the_intents_sites_and_no_others() {
    let text = rules::desired(&intent(), &rules::RuleInputs::default()).to_string();
    for expected in
        ["map hub_aliases", "192.168.1.0/24 : 10.200.1.0/24", "map bolt_aliases", "192.168.1.0/24 : 10.202.1.0/24"]
    {
        assert!(text.contains(expected), "{expected} is not in {text}");
    }
    // The proxy's real addresses stand for one office only.
    assert!(!text.contains("acme_aliases") && !text.contains("seed") && !text.contains("shoot"), "{text}");
}

#[test]
fn each_peer_is_routed_over_its_own_path() {
    let intent = intent();
    let link = |number| Link { index: LinkIndex(number), name: format!("wg{number}"), up: true, ..Link::default() };
    let network = Network { links: vec![link(1), link(2)], ..Network::default() };
    let choices =
        intent.peers.keys().map(|&id| (id, RouteChoice { active_path: Some(0), ..RouteChoice::default() })).collect();
    let desired = routes::desired(&Host::new(&intent, &network, &[]), &choices).routes;
    let described: Vec<_> = desired.iter().map(|route| network.describe(route).to_string()).collect();
    let expected = [
        "unreachable 10.200.1.0/24",
        "10.201.1.0/24 dev wg1",
        "unreachable 10.201.1.0/24",
        "10.202.1.0/24 dev wg2",
        "unreachable 10.202.1.0/24",
    ];
    assert_eq!(described, expected);
}

#[test]
fn the_classifier_tells_equal_real_addresses_apart() {
    let classifier = Classifier::new(&Host::new(&intent(), &Network::default(), &[]));
    let ip = |text: &str| text.parse::<IpAddr>().unwrap();
    let tuple = |from, to| Tuple { source: SocketAddr::new(ip(from), 53), destination: SocketAddr::new(ip(to), 53) };
    for (alias, office) in [("10.201.1.9", "acme"), ("10.202.1.9", "bolt")] {
        let (original, reply) = (tuple("192.168.1.5", alias), tuple(alias, "10.200.1.5"));
        let flow = Flow { protocol: 17, original, reply, mark: TUNNEL_MARK, replied: true, tcp_state: None };
        let crossing = classifier.crossing(&flow);
        assert_eq!((crossing.class, crossing.destination.real), (Some(office), Some(ip("192.168.1.9"))));
        assert_eq!(classifier.audit(&flow), FlowAction::Keep);
        let untranslated_source = Flow { reply: tuple(alias, "192.168.1.5"), ..flow };
        assert_eq!(classifier.audit(&untranslated_source), FlowAction::Delete);
    }
}
