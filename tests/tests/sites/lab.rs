//! The sites lab itself.

use twinat_lab::sites::*;
use twinat_lab::*;

#[test]
fn without_agents_each_lan_is_alone_and_its_decoy_sees_what_strays() {
    let lab = SitesLab::builder(Vpn::WireGuard)
        .site(Site::agent("east", "10.201.1.0/24").network("2001:db8:1::/64"))
        .site(Site::masquerade("west", "10.202.1.0/24"))
        .build_without_tunnels();
    for name in ["east", "west"] {
        let expected = Greeting::new(&format!("{name}-20"), "192.168.1.20", "192.168.1.50");
        assert_eq!(lab[name].host(50).client().ask("192.168.1.20").unwrap(), expected);
    }
    assert_eq!(lab["east"].host(50).client().who("2001:db8:1::20"), "east-20");
    lab["west"].host(50).client().assert_unreachable("10.201.1.20");
    lab.assert_no_leaks();

    assert_eq!(lab["east"].host(50).client().who("10.202.1.20"), "east-decoy");
    assert_eq!(lab["east"].take_leaks()[0].destination, ip("10.202.1.20"));
}
