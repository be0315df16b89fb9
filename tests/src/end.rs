//! One end of the tunnel, and the cluster around it.

use std::fmt::Write;
use std::net::IpAddr;
use std::ops::Deref;

use ipnet::IpNet;

use crate::agent::AgentBuilder;
use crate::host::Host;
use crate::netns::Netns;
use crate::networks::{Networks, addresses_at};
use crate::settings::Settings;
use crate::tun::Tun;

/// Which end of the tunnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The control plane.
    Seed,
    /// The tenant cluster.
    Shoot,
}

impl Side {
    /// As `--side` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Seed => "seed",
            Self::Shoot => "shoot",
        }
    }
}

/// A VPN pod: a [`Host`] called `seed-end` or `shoot-end`, which forwards, and has its default route over `eth0`.
pub struct End {
    host: Host,
    side: Side,
    addresses: Vec<IpAddr>,
    pub(crate) networks: Networks,
    pub(crate) settings: Settings,
}

impl End {
    /// The end number `index` of `side`, attached to `cluster`.
    pub(crate) fn new(side: Side, index: usize, networks: &Networks, cluster: &Netns) -> Self {
        let addresses = match side {
            Side::Seed => addresses_at(&networks.seed_pods, SEED_END_OFFSET + index as u32),
            Side::Shoot => addresses_at(&networks.shoot_ranges().collect::<Vec<_>>(), 2 + index as u32),
        };
        let suffix = if index == 0 { String::new() } else { format!("-{index}") };
        let host = Host::new(&format!("{}-end{suffix}", side.name()));
        host.set_forwarding(true);
        cluster.attach(&format!("end{index}"), &host, &addresses);
        let settings = Settings::default().set("side", side.name()).networks(networks);
        Self { host, side, addresses, networks: networks.clone(), settings }
    }

    /// Which end this is.
    pub fn side(&self) -> Side {
        self.side
    }

    /// Its pod address, IPv4 if it has one. By default 10.100.23.42 in the seed, and 10.100.0.2 in the shoot.
    pub fn address(&self) -> IpAddr {
        self.addresses[0]
    }

    /// Its pod addresses, IPv4 first.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.addresses
    }

    /// The side, the ranges and, in HA, the tunnels or paths.
    pub fn settings(&self) -> Settings {
        self.settings.clone()
    }

    /// An agent for this end, with [`End::settings`].
    pub fn agent(&self) -> AgentBuilder {
        AgentBuilder::new(self, self.settings())
    }
}

impl Deref for End {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

/// One end and its cluster, without OpenVPN. The test plays the far end through a [`Tun`], if it needs one.
pub struct Bare {
    /// The end, which the `Bare` also dereferences to.
    pub end: End,
    /// The host behind `eth0`: `decoy` for a seed end, `shoot` for a shoot end. See [`Lab`](crate::Lab).
    pub cluster: Host,
}

impl Bare {
    /// A seed end with the default ranges.
    pub fn seed() -> Self {
        Self::new(Side::Seed, &Networks::default())
    }

    /// A shoot end with the default ranges.
    pub fn shoot() -> Self {
        Self::new(Side::Shoot, &Networks::default())
    }

    /// An end of `side`, with no tunnel device yet.
    pub fn new(side: Side, networks: &Networks) -> Self {
        let cluster = cluster(side, networks);
        Self { end: End::new(side, 0, networks, &cluster), cluster }
    }

    /// Creates `tun0`, with the address on the transfer network that OpenVPN would give it.
    pub fn tun(&self) -> Tun {
        let tun = Tun::new(self, "tun0");
        self.ip(&format!("address add {}/96 dev tun0 nodad", crate::openvpn::transfer_address(self.side)));
        tun
    }
}

impl Deref for Bare {
    type Target = End;

    fn deref(&self) -> &End {
        &self.end
    }
}

impl Netns {
    /// Hangs `pod` off this namespace as a CNI would: single addresses on the pod's `eth0`, and its default routes
    /// through link-local gateways on `device`.
    pub fn attach(&self, device: &str, pod: &Netns, addresses: &[IpAddr]) {
        pod.link("eth0", self, device);
        let mut here = format!("address add 169.254.1.1/32 dev {device} scope link\n");
        let _ = writeln!(here, "address add fe80::1/64 dev {device} nodad");
        let mut there = String::new();
        for address in addresses {
            let (gateway, flags) = if address.is_ipv4() { ("169.254.1.1", "") } else { ("fe80::1", "nodad") };
            // In the local table, so that it wins over a `local` route for the surrounding range.
            let _ = writeln!(here, "route add unicast {address} dev {device} table local");
            let _ = writeln!(there, "address add {address} dev eth0 {flags}");
            let _ = writeln!(there, "route add default via {gateway} dev eth0 onlink");
        }
        self.ip(&here);
        pod.ip(&there);
    }

    /// Makes every address of `ranges` local to this namespace.
    pub fn answer_for(&self, ranges: impl IntoIterator<Item = IpNet>) {
        let routes = ranges.into_iter().map(|range| format!("route replace local {range} dev lo table local\n"));
        self.ip(&routes.collect::<String>());
    }
}

/// 23.42, as the low bits of an address.
pub(crate) const SEED_END_OFFSET: u32 = 23 << 8 | 42;

/// The rest of a cluster as one host. The seed's holds the shoot's addresses too, to catch what goes astray.
pub(crate) fn cluster(side: Side, networks: &Networks) -> Host {
    let host = Host::new(if side == Side::Seed { "decoy" } else { "shoot" });
    host.set_forwarding(true);
    host.answer_for(networks.shoot_ranges());
    if side == Side::Seed {
        host.answer_for(networks.seed_pods.iter().copied());
    }
    host
}
