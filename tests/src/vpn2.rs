//! Rules and routes of the kind that gardener/vpn2 installs without HA: the peer to work with, and the baseline.

use crate::end::{End, Side};
use crate::netns::Netns;
use crate::networks::{Mapping, Networks};

/// The two implementations of iptables. vpn2 prefers the legacy one, whose rules `nft` does not show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Iptables {
    /// `iptables-legacy`.
    Legacy,
    /// `iptables-nft`.
    Nft,
}

impl Iptables {
    /// The program's name.
    pub fn program(self) -> &'static str {
        match self {
            Self::Legacy => "iptables-legacy",
            Self::Nft => "iptables-nft",
        }
    }

    /// All rules in `netns`, without comments and counters.
    pub fn list(self, netns: &Netns) -> String {
        TABLES.map(|table| netns.run(&format!("{} -w -t {table} -S", self.program()))).concat()
    }
}

const TABLES: [&str; 3] = ["nat", "filter", "mangle"];

/// vpn2's IPv4 rules and routes for one end.
#[derive(Debug, Clone)]
pub struct Vpn2 {
    /// Each rule as its table, and the words that follow `-A`.
    pub rules: Vec<(&'static str, String)>,
    /// The aliases that are routed into `tun0`.
    pub routes: Vec<ipnet::Ipv4Net>,
}

impl Vpn2 {
    /// The rules and routes of `side`.
    pub fn new(side: Side, networks: &Networks) -> Self {
        Self::with_mappings(side, networks.seed_mappings(), networks.shoot_mappings())
    }

    /// The same for aliases that the test supplies.
    pub fn with_mappings(side: Side, seed: Vec<Mapping>, shoot: Vec<Mapping>) -> Self {
        let (near, far) = match side {
            Side::Seed => (seed, shoot),
            Side::Shoot => (shoot, seed),
        };
        let mut rules = Vec::new();
        for Mapping { real, alias } in near {
            rules.push(("nat", format!("PREROUTING -i tun0 -d {alias} -j NETMAP --to {real}")));
            rules.push(("nat", format!("POSTROUTING -o tun0 -s {real} -j NETMAP --to {alias}")));
        }
        match side {
            Side::Seed => {
                let owner = format!("-m owner --gid-owner {}", crate::PROXY_GID);
                for Mapping { real, alias } in &far {
                    rules.push(("nat", format!("OUTPUT {owner} -d {real} -j NETMAP --to {alias}")));
                }
                rules.push(("filter", "INPUT -i tun0 -m state --state RELATED,ESTABLISHED -j ACCEPT".into()));
                rules.push(("filter", "INPUT -i tun0 -j DROP".into()));
            }
            Side::Shoot => rules.extend([
                ("filter", "FORWARD -i tun0 -j ACCEPT".into()),
                ("mangle", "FORWARD -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --clamp-mss-to-pmtu".into()),
                ("nat", "POSTROUTING -o eth0 -j MASQUERADE".into()),
            ]),
        }
        Self { rules, routes: far.iter().map(|mapping| mapping.alias).collect() }
    }

    /// Appends the rules in `netns`.
    pub fn install_rules(&self, netns: &Netns, iptables: Iptables) {
        netns.feed(&format!("{}-restore -w --noflush", iptables.program()), &self.restore_script()).success();
    }

    /// The rules as `iptables-restore` reads them.
    pub fn restore_script(&self) -> String {
        let script = TABLES.map(|table| {
            let rules = self.rules.iter().filter(|(owner, _)| *owner == table).map(|(_, rule)| format!("-A {rule}\n"));
            let rules: String = rules.collect();
            // An empty table would still be registered, and cost every packet a hook.
            if rules.is_empty() { rules } else { format!("*{table}\n{rules}COMMIT\n") }
        });
        script.concat()
    }

    /// Adds the routes in `netns`, where `tun0` must exist.
    pub fn install_routes(&self, netns: &Netns) {
        netns.ip(&self.routes.iter().map(|alias| format!("route replace {alias} dev tun0\n")).collect::<String>());
    }
}

impl End {
    /// Installs vpn2's rules and routes for this end. `tun0` must exist.
    pub fn install_vpn2(&self, iptables: Iptables) {
        let vpn2 = Vpn2::new(self.side(), &self.networks);
        vpn2.install_rules(self, iptables);
        vpn2.install_routes(self);
    }
}
