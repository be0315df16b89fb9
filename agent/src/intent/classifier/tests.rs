use std::net::SocketAddr;

use twinat_netlink::conntrack::{Flow, Tuple};
use twinat_netlink::route::{Address, LinkIndex, Network};

use super::FlowAction::{Adopt, Delete, Keep};
use super::{Classifier, FlowAction};
use crate::intent::{Host, STALE_MARK, TUNNEL_MARK};
use crate::profile::testing::intent;

const NODES: &str = "shoot-nodes: [10.250.0.0/16, 10.250.7.0/24, '2001:db8:1::/64']";
const ROUTED: &str = "topology: ha, tunnel: tap0, shoot-pods: 10.200.0.0/16";

#[test]
fn the_seed_end_deletes_only_what_the_plan_contradicts() {
    assert_actions(
        NODES,
        &[
            ("10.100.0.5 10.100.9.9 => 241.100.0.5 244.0.9.9", TUNNEL_MARK, Keep),
            // vpn2 translated it in the same way.
            ("10.100.0.5 10.100.9.9 => 241.100.0.5 244.0.9.9", 0, Adopt),
            // Either alias of a nested range leads to the right host.
            ("10.100.0.5 10.250.7.1 => 241.100.0.5 242.0.7.1", TUNNEL_MARK, Keep),
            ("10.100.0.5 10.250.7.1 => 241.100.0.5 242.1.0.1", TUNNEL_MARK, Keep),
            ("10.100.0.5 244.0.9.9 => 241.100.0.5 244.0.9.9", TUNNEL_MARK, Keep),
            ("2001:db8::5 2001:db8:1::9 => 2001:db8::5 2001:db8:1::9", 0, Adopt),
            // The seed's own connection, and then the proxy's, which only the rules can tell from it.
            ("10.100.0.5 10.100.9.9 => 10.100.0.5 10.100.9.9", 0, Keep),
            ("10.100.0.5 10.100.9.9 => 10.100.0.5 10.100.9.9", STALE_MARK, Delete),
            // Someone else's NAT, and an echo on the transfer network.
            ("10.100.0.5 10.96.0.1 => 192.0.2.1 10.100.9.9", 0, Keep),
            ("192.168.1.2 192.168.1.3 => 192.168.1.2 192.168.1.3", TUNNEL_MARK, Keep),
            // A moved alias, a missing source alias, a former pool, and a connection from before translation.
            ("10.100.0.5 10.100.9.9 => 241.100.0.5 244.1.9.9", TUNNEL_MARK, Delete),
            ("10.100.0.5 244.0.9.9 => 10.100.0.5 244.0.9.9", 0, Delete),
            ("10.100.0.5 10.100.9.9 => 241.100.0.5 250.0.9.9", TUNNEL_MARK, Delete),
            ("10.100.0.5 10.250.1.1 => 10.100.0.5 10.250.1.1", TUNNEL_MARK, Delete),
        ],
    );
    assert_actions(
        ROUTED,
        &[
            ("10.100.0.5 10.200.9.9 => 10.100.0.5 10.200.9.9", 0, Adopt),
            ("10.100.0.5 10.200.9.9 => 241.100.0.5 244.0.9.9", TUNNEL_MARK, Delete),
            ("10.100.0.5 10.100.9.9 => 10.100.0.5 10.100.9.9", 0, Keep),
        ],
    );
}

#[test]
fn the_shoot_end_deletes_only_what_the_plan_contradicts() {
    assert_actions(
        &format!("side: shoot, {NODES}"),
        &[
            ("241.100.0.5 244.0.9.9 => 10.100.0.2 10.100.9.9", TUNNEL_MARK, Keep),
            ("241.100.0.5 244.0.9.9 => 10.100.0.2 10.100.9.9", 0, Adopt),
            // The shoot end itself needs no masquerade.
            ("241.100.0.5 244.0.0.2 => 241.100.0.5 10.100.0.2", TUNNEL_MARK, Keep),
            ("10.100.0.2 10.100.9.9 => 10.100.0.2 10.100.9.9", 0, Keep),
            ("10.100.9.9 241.100.0.5 => 244.0.9.9 241.100.0.5", 0, Keep),
            ("241.100.0.5 244.0.9.9 => 241.100.0.5 244.0.9.9", 0, Delete),
            ("241.100.0.5 244.0.9.9 => 241.100.0.5 10.100.9.9", 0, Delete),
            ("241.100.0.5 242.0.9.9 => 10.100.0.2 10.251.9.9", TUNNEL_MARK, Delete),
            ("241.100.0.5 250.0.9.9 => 10.100.0.2 10.100.9.9", TUNNEL_MARK, Delete),
            ("10.100.0.5 10.250.1.1 => 10.100.0.2 10.250.1.1", TUNNEL_MARK, Delete),
            ("10.100.9.9 241.100.0.5 => 244.1.9.9 241.100.0.5", 0, Delete),
        ],
    );
    assert_actions(
        &format!("side: shoot, {ROUTED}"),
        &[
            ("10.100.0.5 10.200.9.9 => 10.200.0.2 10.200.9.9", TUNNEL_MARK, Keep),
            ("10.100.0.5 10.200.9.9 => 10.100.0.5 10.200.9.9", 0, Delete),
            ("241.100.0.5 244.0.9.9 => 10.200.0.2 10.200.9.9", TUNNEL_MARK, Delete),
            ("10.200.0.2 10.200.9.9 => 10.200.0.2 10.200.9.9", 0, Keep),
        ],
    );
}

/// A flow is written as its source and destination, before and after NAT. The host's own address is 10.100.0.2.
#[track_caller]
fn assert_actions(entries: &str, cases: &[(&str, u32, FlowAction)]) {
    let own = Address { link: LinkIndex(2), net: "10.100.0.2/32".parse().unwrap(), peer: None, usable: true };
    let network = Network { addresses: vec![own], ..Network::default() };
    let classifier = Classifier::new(&Host::new(&intent(entries), &network, &[]));
    for &(text, mark, expected) in cases {
        let ends: Vec<_> = text.split(' ').filter_map(|word| Some(SocketAddr::new(word.parse().ok()?, 53))).collect();
        let original = Tuple { source: ends[0], destination: ends[1] };
        let reply = Tuple { source: ends[3], destination: ends[2] };
        let flow = Flow { protocol: 17, original, reply, mark, replied: false, tcp_state: None };
        assert_eq!(classifier.audit(&flow), expected, "{text} with the mark {mark:#x}");
    }
}
