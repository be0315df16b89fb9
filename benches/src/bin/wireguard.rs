//! Throughput and connections between two offices over wireguard-go, with twinat and with hand-written NETMAP rules.

use twinat_bench::Group;
use twinat_bench::vpn::{compare, connection_rate, iperf3, iperf3_server};
use twinat_lab::sites::{Site, SiteAgents, SitesLab, Vpn};
use twinat_lab::{Greeting, Iptables, Process};

const LAN: &str = "192.168.1.0/24";

/// A lab with one kind of rules at both gateways.
struct Offices {
    _agents: Option<SiteAgents>,
    _iperf: Process,
    lab: SitesLab,
}

fn main() -> anyhow::Result<()> {
    let offices = [None, Some(Iptables::Legacy), Some(Iptables::Nft)].map(Offices::new);
    let mut group = Group::new("wireguard");
    group.add(compare("Through wireguard-go: iperf3", "Mbit/s", &offices, |lab| || lab.throughput()).rounds(41));
    let connections = "Through wireguard-go: new connections";
    group.add(compare(connections, "a second", &offices, |lab| || lab.connection_rate()).rounds(61));
    group.save()
}

impl Offices {
    fn new(iptables: Option<Iptables>) -> Offices {
        let lab = SitesLab::builder(Vpn::WireGuard)
            .site(Site::agent("east", "10.201.1.0/24"))
            .site(Site::agent("west", "10.202.1.0/24"))
            .allow("- {from: east, to: west}")
            .build();
        if let Some(iptables) = iptables {
            for (here, there) in [(&lab["east"], &lab["west"]), (&lab["west"], &lab["east"])] {
                let (nat, alias, device) = (format!("{} -t nat", iptables.program()), here.site().alias, here.tunnel());
                here.run(&format!("{nat} -A PREROUTING -i {device} -d {alias} -j NETMAP --to {LAN}"));
                here.run(&format!("{nat} -A POSTROUTING -o {device} -s {LAN} -j NETMAP --to {alias}"));
                here.ip(&format!("route replace {} dev {device}", there.site().alias));
            }
        }
        let agents = iptables.is_none().then(|| lab.start_agents());
        lab["east"].host(20).client().wait_for_host(lab["west"].alias(20), "west-20");
        Offices { _agents: agents, _iperf: iperf3_server(lab["west"].host(20)), lab }
    }

    fn throughput(&self) -> f64 {
        iperf3(self.lab["east"].host(20), "", self.lab["west"].alias(20))
    }

    fn connection_rate(&self) -> f64 {
        let (east, west) = (&self.lab["east"], &self.lab["west"]);
        let (address, greeting) = (west.alias(20), Greeting::new("west-20", "192.168.1.20", east.alias(20)));
        connection_rate(&east.host(20).client(), |_| (address, greeting.clone()))
    }
}
