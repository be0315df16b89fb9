//! Devices that lead to no site of the file: a former site's, or the wrong one. They are tun devices, into which the test writes its packets.

use std::time::Duration;

use twinat_lab::*;

const NOC: &str = "hub: noc\nsites:\n  noc: {networks: 192.168.1.0/24=10.200.1.0/24}\n";
const ACME: &str = "  acme: {networks: 192.168.1.0/24=10.201.1.0/24}\n";
const DUNE: &str = "  dune: {networks: 192.168.1.0/24=10.204.1.0/24, agent: none, tunnel: tun1}\n";

struct Hub {
    netns: Netns,
    folder: Scratch,
    lan: Tun,
    shared: Tun,
    dedicated: Tun,
}

impl Hub {
    fn new() -> Self {
        let netns = Netns::new("noc-gateway");
        netns.set_forwarding(true);
        netns.set_sysctl("net.ipv4.conf.all.rp_filter", "0");
        netns.set_sysctl("net.ipv4.conf.default.rp_filter", "0");
        let [lan, shared, dedicated] = ["lan0", "tun0", "tun1"].map(|name| Tun::new(&netns, name));
        netns.ip("address add 192.168.1.1/24 dev lan0");
        Hub { netns, folder: Scratch::new(), lan, shared, dedicated }
    }

    fn agent(&self, sites: &[&str]) -> AgentBuilder {
        let path = self.folder.write("sites.yaml", format!("{NOC}{}allow: [{{from: '*', to: '*'}}]\n", sites.concat()));
        AgentBuilder::new(&self.netns, Settings::default().set("site", "noc")).arg("--config").arg(path.display())
    }
}

/// Each call needs a port of its own, so that it makes a new flow.
fn crosses(entry: &Tun, from: &str, to: &str, port: u16, exit: &Tun) -> bool {
    entry.send(&packet::udp((ip(from), port).into(), (ip(to), 9).into(), b"hello"));
    exit.receive(Duration::ZERO, |packet| packet.carries("hello")).is_some()
}

#[test]
fn a_former_sites_device_cannot_speak_for_the_hubs_lan() {
    let hub = Hub::new();
    hub.agent(&[ACME, DUNE]).once().success();
    assert!(crosses(&hub.dedicated, "192.168.1.50", "10.201.1.20", 1, &hub.shared));

    hub.agent(&[ACME]).once().success();
    assert!(!crosses(&hub.dedicated, "192.168.1.50", "10.201.1.20", 2, &hub.shared));
    assert!(crosses(&hub.lan, "192.168.1.50", "10.201.1.20", 3, &hub.shared));
}

#[test]
fn the_shared_tunnel_stays_guarded_after_its_last_site_has_gone() {
    let hub = Hub::new();
    hub.agent(&[ACME, DUNE]).once().success();
    assert!(crosses(&hub.shared, "10.201.1.7", "10.200.1.20", 1, &hub.lan));

    hub.agent(&[DUNE]).once().success();
    assert!(!crosses(&hub.shared, "10.201.1.7", "192.168.1.20", 2, &hub.lan));
    assert!(crosses(&hub.dedicated, "192.168.1.7", "10.200.1.20", 3, &hub.lan));
}

#[test]
fn a_sites_own_tunnel_cannot_be_the_one_that_the_others_share() {
    let hub = Hub::new();
    hub.agent(&[ACME, DUNE]).set("tunnel", "tun1").once().assert_fails(2, &["tun1", "dune alone", "acme"]);
    hub.agent(&[DUNE]).set("tunnel", "tun1").once().success();
}

#[test]
fn an_ethernet_device_is_refused_as_a_tunnel_and_a_missing_one_is_logged() {
    let hub = Hub::new();
    hub.netns.ip("link add eth0 type veth peer name eth1");
    hub.agent(&[ACME]).set("tunnel", "eth0").once().assert_fails(2, &["eth0 is an Ethernet device"]);
    assert_eq!(hub.netns.ruleset(), "");

    let warns = |tunnel| hub.agent(&[ACME]).set("tunnel", tunnel).once().stderr.contains("does not exist");
    assert!(warns("wg1") && !warns("tun0"));
}
