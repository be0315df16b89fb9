//! The kernel picks a socket's source address by the route to the real address, which may lead to any device.

use twinat_lab::*;

const TARGET: &str = "10.250.9.1";

#[test]
fn the_proxy_connects_when_a_second_nic_has_the_default_route() {
    assert_the_proxy_connects(Lab::builder(), add_uplink);
}

#[test]
fn in_ha_the_proxy_connects_when_a_second_nic_has_the_default_route() {
    assert_the_proxy_connects(Lab::builder().ha(), add_uplink);
}

#[test]
fn the_proxy_connects_when_a_bridges_subnet_holds_the_address() {
    assert_the_proxy_connects(Lab::builder(), add_bridge);
}

#[test]
fn in_ha_the_proxy_connects_when_a_bridges_subnet_holds_the_address() {
    assert_the_proxy_connects(Lab::builder().ha(), add_bridge);
}

/// Returns the host that answers at [`TARGET`] behind the new device.
fn add_uplink(seed: &End) -> Host {
    let uplink = Host::new("neighbour");
    seed.link("eth1", &uplink, "eth0");
    uplink.ip("address add 192.0.2.1/24 dev eth0");
    uplink.answer_for([net("10.250.9.0/24")]);
    seed.ip("address add 192.0.2.2/24 dev eth1\nroute replace default via 192.0.2.1 dev eth1");
    uplink
}

/// Returns the host that answers at [`TARGET`] on the new bridge.
fn add_bridge(seed: &End) -> Host {
    let container = Host::new("neighbour");
    seed.link("veth0", &container, "eth0");
    container.ip(&format!("address add {TARGET}/24 dev eth0"));
    seed.ip("link add docker0 up type bridge\nlink set veth0 master docker0\naddress add 10.250.9.254/24 dev docker0");
    container
}

fn assert_the_proxy_connects(builder: LabBuilder, add_device: fn(&End) -> Host) {
    let lab = builder.build();
    let neighbour = add_device(lab.seed());
    assert_eq!(lab.seed().proxy().who(TARGET), "neighbour");
    let mut agents = lab.start_agents();
    let proxy = lab.seed().proxy();

    let connection = proxy.connect(TARGET).expect("the proxy's connection");
    assert_ne!(connection.stream.local_addr().unwrap().ip(), lab.seed().address());
    assert_eq!((&*connection.greeting.host, connection.greeting.local), ("shoot", ip(TARGET)));
    // Nobody sends on this one, so nothing would bring its flow back after a wrong sweep.
    let idle = proxy.connect(TARGET).unwrap();
    let flow = || crate::tracked(lab.seed(), idle.stream.local_addr().unwrap().port());

    agents.seeds[0].restart(Signal::SIGTERM);
    holds_for("the flow outlasting the sweep", 2 * brief(), || flow().len() == 1 && connection.echo(64).is_ok());
    proxy.assert_reaches_shoot(TARGET);
    assert_eq!(proxy.ask_udp(TARGET, b"hello").unwrap().host, "shoot");
    assert_eq!(neighbour.visits().len(), 1);
    assert_eq!(lab.seed().client().who(TARGET), "neighbour");
}
