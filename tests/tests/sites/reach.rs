//! A hub and a customer of each kind, all on 192.168.1.0/24: every protocol, in both directions.

use std::net::IpAddr;
use std::thread;

use twinat_lab::sites::*;
use twinat_lab::*;

use crate::common::{CHECKSUM_NEUTRAL_ALIAS, customers};

/// The host behind each LAN's narrow hop.
const FAR: u8 = 77;

#[test]
fn each_kind_of_customer_works_over_openvpn() {
    let lab = customers(Vpn::OpenVpn).site(Site::masquerade("bolt", "10.202.1.0/24"));
    assert_everything_works(&lab.site(Site::openvpn_client("cora", "10.203.1.0/24")).build());
}

/// Beside the OpenVPN client on the hub's shared device, each WireGuard site needs a device of its own.
#[test]
fn each_kind_of_customer_works_with_a_wireguard_device_for_each() {
    let lab = customers(Vpn::OpenVpn).site(Site::agent("acme", "10.201.1.0/24").own_device());
    assert_everything_works(&lab.site(Site::masquerade("bolt", "10.202.1.0/24").own_device()).build());
}

#[test]
fn each_kind_of_customer_works_over_a_shared_wireguard_device() {
    assert_everything_works(&customers(Vpn::WireGuard).site(Site::masquerade("bolt", "10.202.1.0/24")).build());
}

fn assert_everything_works(lab: &SitesLab) {
    let far_hosts: Vec<_> = lab.gateways().iter().map(prepare).collect();
    let sites: Vec<_> = lab.gateways().iter().zip(&far_hosts).collect();
    let ((hub, behind_hub), customers) = (sites[0], &sites[1..]);
    for (customer, _) in customers {
        let reached = hub.host(50).client().impatient().ask(customer.alias(20));
        assert!(!reached.is_ok_and(|greeting| greeting.host == customer.host(20).name()), "it works with no agent");
    }

    let _agents = lab.start_agents();
    thread::scope(|scope| {
        for &(customer, behind_customer) in customers {
            scope.spawn(move || {
                for (from, to) in [(hub, customer), (customer, hub)] {
                    for (caller, server) in [(50, 20), (50, 1), (1, 20), (1, 1)] {
                        let call = Call { from, caller, to, server };
                        call.assert_tcp_udp_and_ping();
                        call.assert_traceroute();
                    }
                }
                assert_path_mtu_is_found(hub, customer, behind_customer);
                assert_path_mtu_is_found(customer, hub, behind_hub);
            });
        }
    });
    lab.assert_no_leaks();
}

/// Adds the routes that each kind of site needs for dialling out, and a host behind a hop with an MTU of 1000.
fn prepare(gateway: &Gateway) -> Host {
    match gateway.site().kind {
        // The host 20 stays without a route, and can only be dialled.
        Kind::Masquerade => drop(gateway.host(50).ip("route add 10.0.0.0/8 via 192.168.1.1")),
        // `client-nat` translates the gateway's own packets only if they have its LAN address.
        Kind::OpenVpnClient => drop(gateway.ip("route change 10.200.1.0/24 via 10.8.0.1 dev tun0 src 192.168.1.1")),
        Kind::Agent | Kind::WireGuardPeer => {}
    }
    let (far, router, address) = (Host::new("far"), gateway.host(50), format!("192.168.1.{FAR}"));
    router.set_forwarding(true);
    router.attach("narrow", &far, &[ip(&address)]);
    router.ip(&format!("route replace unicast {address} dev narrow table local mtu lock 1000"));
    gateway.ip(&format!("route add {address} via 192.168.1.50"));
    far
}

/// One host dialling another. The host 1 is the gateway.
struct Call<'a> {
    from: &'a Gateway,
    caller: u8,
    to: &'a Gateway,
    server: u8,
}

impl Call<'_> {
    fn assert_tcp_udp_and_ping(&self) {
        let (client, target) = (self.from.host(self.caller).client(), self.to.alias(self.server));
        let is_masqueraded = self.to.site().kind == Kind::Masquerade && self.server != 1;
        let seen = if is_masqueraded { ip("192.168.1.1") } else { self.from.alias(self.caller) };
        let expected = Greeting::new(self.to.host(self.server).name(), format!("192.168.1.{}", self.server), seen);

        let connection = client.connect(target).unwrap_or_else(|error| panic!("{self}, TCP: {error}"));
        assert_eq!(connection.greeting, expected, "{self}, TCP");
        connection.echo(50_000).unwrap_or_else(|error| panic!("{self}, a transfer: {error}"));

        let keeps_fragments = |gateway: &Gateway| {
            gateway.site().kind != Kind::OpenVpnClient || gateway.site().alias.to_string() == CHECKSUM_NEUTRAL_ALIAS
        };
        let fragmented = (keeps_fragments(self.from) && keeps_fragments(self.to)).then_some(5000);
        for length in [100].into_iter().chain(fragmented) {
            let payload: Vec<_> = (0..length).map(|index| (index % 251) as u8).collect();
            let answer = client.ask_udp(target, &payload).map_err(|error| error.kind());
            assert_eq!(answer.as_ref(), Ok(&expected), "{self}, {length} bytes of UDP");
        }
        client.ping(target).unwrap_or_else(|error| panic!("{self}, ping: {error}"));
    }

    /// Every hop answers, and beyond the caller's own gateway each shows as an alias of the far site.
    fn assert_traceroute(&self) {
        let target = self.to.alias(self.server);
        for method in ["", "--icmp"] {
            let line = format!("traceroute -n -q 1 -N 1 -m 4 -w 5,0,0 {method} {target}");
            // traceroute sends each probe once, and shows a lost one as a star.
            let attempts = std::iter::repeat_with(|| self.from.host(self.caller).run(&line));
            let (_, text) = (1..).zip(attempts).find(|(attempt, text)| *attempt == 2 || !text.contains('*')).unwrap();
            let hops: Option<Vec<IpAddr>> =
                text.lines().skip(1).map(|hop| hop.split_whitespace().nth(1)?.parse().ok()).collect();
            let hops = hops.filter(|_| !text.contains('!')).unwrap_or_else(|| panic!("{self}, `{line}`:\n{text}"));
            let (near, far) = hops.split_at(usize::from(self.caller != 1));
            let is_right = near.iter().all(|hop| *hop == ip("192.168.1.1"))
                && far.len() == 1 + usize::from(self.server != 1)
                && far.iter().all(|hop| [self.to.alias(1), target].contains(hop))
                && far.last() == Some(&target);
            assert!(is_right, "{self}, `{line}`:\n{text}");
        }
    }
}

impl std::fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} to {}", self.from.host(self.caller).name(), self.to.host(self.server).name())
    }
}

/// The narrow hop is at the site `to`. Its errors must reach callers at `from`, and also servers there.
fn assert_path_mtu_is_found(from: &Gateway, to: &Gateway, far: &Host) {
    let knows_mtu = |host: &Host, address: IpAddr| host.run(&format!("ip route get {address}")).contains("mtu 1000");
    let transfer = |caller: &Host, address: IpAddr| {
        let result = caller.client().connect(address).and_then(|connection| {
            connection.echo(100_000)?;
            Ok(connection.greeting)
        });
        result.unwrap_or_else(|error| {
            panic!("{} to {address} by the narrow hop of {}: {error}", caller.name(), to.name())
        })
    };
    let greeting = transfer(far, from.alias(20));
    assert!(knows_mtu(from.host(20), greeting.peer), "{greeting:?} has not learnt the MTU to its caller");
    // The gateway comes last: once it knows the MTU, it clamps the others' segments to it.
    for caller in [from.host(50), from.host(1)] {
        assert!(!knows_mtu(caller, to.alias(FAR)));
        assert_eq!(transfer(caller, to.alias(FAR)).host, "far");
        assert!(knows_mtu(caller, to.alias(FAR)), "{} has not learnt the MTU to {}", caller.name(), to.alias(FAR));
    }
}
