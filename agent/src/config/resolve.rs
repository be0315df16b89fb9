//! Turns what the user wrote for a seed or shoot end into typed settings, and gathers every fault on the way.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use nat_core::{Class, Compat, Plan, Problem, ProblemKind, Request, Side, Subject, Topology};
use twinat_netlink::nft::{DevicePattern, Sender};

use super::keys::{Key, Scope};
use super::raw::{Origin, RawSettings};
use super::reader::{Reader, millis, seconds};
use super::settings::{EndSettings, PeerSettings, Planned, Settings, SharedSettings};
use super::values::RouteMode;
use crate::input::BadInput;
use crate::intent::{EchoTiming, Path, PeerAddresses};

/// The group that Gardener runs Envoy with.
const ENVOY_GID: u32 = 31415;
/// Fragments that are never completed then fill at most 3 of the 4 MiB that the kernel has for them by default.
const FRAGMENT_RATE: u32 = 20;
/// The addresses that gardener/vpn2 gives its tunnel devices, unless `VPN_NETWORK` is set.
const TRANSFER_NETWORK: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfd8f, 0x6d53, 0xb97a, 1, 0, 0, 0, 0), 96);

impl RawSettings {
    /// The plan alone. The other settings are checked, but none is required.
    pub fn plan(&self) -> Result<Planned, BadInput> {
        let mut reader = Reader::new(self);
        let (request, plan) = reader.plan();
        reader.settings(&request, plan.clone(), false);
        reader.finish(plan.map(|plan| Planned { request, plan }))
    }

    /// The plan, and which end this is. In HA, that end may be without tunnels.
    pub fn plan_for_end(&self) -> Result<(Planned, EndSettings), BadInput> {
        let mut reader = Reader::new(self);
        let (request, plan) = reader.plan();
        reader.require_side();
        let end = reader.settings(&request, plan.clone(), false).map(|settings| settings.end);
        reader.finish(plan.map(|plan| Planned { request, plan }).zip(end))
    }

    /// Everything that one end needs.
    pub fn settings(&self) -> Result<Settings, BadInput> {
        let mut reader = Reader::new(self);
        let (request, plan) = reader.plan();
        reader.require_side();
        let settings = reader.settings(&request, plan, true);
        reader.finish(settings)
    }
}

impl Reader<'_> {
    fn plan(&mut self) -> (Request, Option<Plan>) {
        self.refuse_scope(Scope::Sites, "it belongs to a file with `sites`, not to a seed or shoot end; remove it");
        let mut request = Request::default();
        for class in Class::ALL {
            request.ranges.extend(self.list(Key::Ranges(class)).into_iter().map(|range| (class, range)));
        }
        let mut pools = BTreeMap::new();
        for (class, pool) in self.list::<(Class, _)>(Key::Pool) {
            if let Some(other) = pools.insert(class, pool).filter(|&other| other != pool) {
                self.refuse(Key::Pool, &format!("{class}={pool}"), format!("it is also moved to {other}; keep one"));
            }
        }
        let from_gardener =
            self.raw.entries.iter().any(|(key, entry)| {
                matches!((key, &entry.origin), (Key::Ranges(_), Origin::Vpn2(_) | Origin::Manifests))
            });
        request.pools = pools;
        request.topology = self.one(Key::Topology).unwrap_or_default();
        request.translate = self.one(Key::Translate).unwrap_or_default();
        request.compat = self.one(Key::Compat).unwrap_or(if from_gardener { Compat::Vpn2 } else { Compat::None });
        let plan = Plan::new(&request).map_err(|problems| problems.iter().for_each(|problem| self.report(problem)));
        (request, plan.ok())
    }

    fn require_side(&mut self) {
        if !self.raw.incomplete && !self.is_set(Key::Side) {
            self.refuse(Key::Side, "", "it is not given; say which end this is, seed or shoot");
        }
    }

    /// Checks every setting besides those of the plan. With `required`, what an agent needs must be there.
    fn settings(&mut self, request: &Request, plan: Option<Plan>, required: bool) -> Option<Settings> {
        let side = self.one(Key::Side);
        let paths = self.paths(side);
        let tunnels = self.tunnels(request, &paths, required && !self.raw.incomplete);
        let proxy = self.proxy();
        let addresses = self.peers();
        let routes = self.one(Key::Routes).unwrap_or(RouteMode::Manage);
        let mss = self.mss();
        let fragment_rate = self.within(Key::FragmentRate, 0..=50_000).unwrap_or(FRAGMENT_RATE);
        let fragment_rate = (fragment_rate > 0).then_some(fragment_rate);
        let peer = self.peer_settings(request, paths, addresses);
        let daemon = self.daemon_settings();
        let process = self.process_settings();
        Some(Settings {
            shared: SharedSettings { plan: plan?, topology: request.topology, compat: request.compat },
            end: EndSettings { side: side?, tunnels, routes, mss, fragment_rate, proxy },
            peer,
            daemon,
            process,
        })
    }

    fn peer_settings(&mut self, request: &Request, paths: Vec<Path>, addresses: PeerAddresses) -> PeerSettings {
        PeerSettings {
            paths,
            echoes: EchoTiming {
                interval: self.within(Key::PathInterval, millis(10)..=seconds(60)).unwrap_or(millis(100)),
                misses: self.within(Key::PathMisses, 1..=1000).unwrap_or(3),
            },
            learn_timeout: self.within(Key::LearnTimeout, seconds(2)..=seconds(604_800)).unwrap_or(seconds(600)),
            probing: self.probing(addresses),
            transfer_network: self.transfer_network(request),
        }
    }

    /// The rules admit packets of this network from the tunnel, so it must hold no host of either site. The plan itself
    /// keeps the ranges out of the default one.
    fn transfer_network(&mut self, request: &Request) -> Ipv6Net {
        let Some(network) = self.one::<Ipv6Net>(Key::TransferNetwork) else { return TRANSFER_NETWORK };
        let (first, net) = (network.addr(), IpNet::V6(network));
        let is_special = first.segments()[0] == 0 || first.is_multicast() || first.is_unicast_link_local();
        let touched = request.ranges.iter().find(|(_, range)| range.net().contains(&net) || net.contains(&range.net()));
        if is_special || network.prefix_len() < 64 {
            let cause = format!("it is no unicast subnet of /64 or smaller; write one such as {TRANSFER_NETWORK}");
            self.refuse(Key::TransferNetwork, &network.to_string(), cause);
        } else if let Some((class, range)) = touched {
            let cause = format!("it touches the {class} range {range}; give the VPN a network outside all ranges");
            self.refuse(Key::TransferNetwork, &network.to_string(), cause);
        }
        network
    }

    fn paths(&mut self, side: Option<Side>) -> Vec<Path> {
        let paths: Vec<Path> = self.few(Key::Path);
        if side == Some(Side::Shoot) && !paths.is_empty() {
            self.refuse(Key::Path, "", "only the seed end has paths; name the shoot end's devices with --tunnel");
        }
        paths
    }

    fn tunnels(&mut self, request: &Request, paths: &[Path], required: bool) -> Vec<DevicePattern> {
        let mut tunnels: Vec<DevicePattern> = self.few(Key::Tunnel);
        // A path's device always counts as a tunnel. Otherwise no rule would guard what comes in by it.
        for path in paths {
            if !tunnels.iter().any(|tunnel| tunnel.matches(path.device.stem())) {
                tunnels.push(path.device.clone());
            }
        }
        if !self.is_set(Key::Tunnel) && !self.is_set(Key::Path) {
            let device = |name: &str| name.parse().expect("a valid device name");
            match (request.topology, request.compat) {
                (Topology::NonHa, _) => tunnels.push(device("tun0")),
                (Topology::Ha, Compat::Vpn2) => tunnels.push(device("bond0*")),
                (Topology::Ha, Compat::None) if required => {
                    let remedy = "name the devices, as in --tunnel tap0 --tunnel tap1, or give --path at the seed end";
                    self.refuse(Key::Tunnel, "", format!("HA has no default device; {remedy}"));
                }
                (Topology::Ha, Compat::None) => {}
            }
        }
        tunnels
    }

    fn proxy(&mut self) -> Vec<Sender> {
        let mut proxy: Vec<_> = self.few(Key::ProxyGid).into_iter().map(Sender::Gid).collect();
        proxy.extend(self.few(Key::ProxyUid).into_iter().map(Sender::Uid));
        proxy.extend(self.few(Key::ProxyMark).into_iter().map(Sender::Mark));
        if proxy.contains(&Sender::Mark(0)) {
            self.refuse(Key::ProxyMark, "0", "every unmarked packet has it; choose another mark");
        }
        if proxy.is_empty() { vec![Sender::Gid(ENVOY_GID)] } else { proxy }
    }

    fn peers(&mut self) -> PeerAddresses {
        match self.raw.entries.get(&Key::Peer).map(|entry| &entry.values[..]) {
            None => PeerAddresses::Guess,
            Some([word]) if word.eq_ignore_ascii_case("none") => PeerAddresses::None,
            Some(_) => PeerAddresses::At(self.few::<IpAddr>(Key::Peer)),
        }
    }

    fn report(&mut self, problem: &Problem) {
        let key = match problem.subject {
            Subject::Ranges(class) => Key::Ranges(class),
            Subject::Translate => Key::Translate,
            _ => Key::Pool,
        };
        // A range that did not parse has its own fault, and is not missing as well.
        let tried = |side: Side| match side {
            Side::Seed => self.is_set(key),
            Side::Shoot => Class::ALL.iter().any(|&class| class.side() == side && self.is_set(Key::Ranges(class))),
        };
        if let (ProblemKind::Missing, Key::Ranges(class)) = (problem.kind, key)
            && (self.raw.incomplete || tried(class.side()))
        {
            return;
        }
        self.refuse(key, &problem.value, format!("{}; {}", problem.cause, problem.remedy));
    }
}
