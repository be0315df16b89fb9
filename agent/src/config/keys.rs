//! The list of settings. Flags, variables and config keys are all derived from it.

use std::fmt;

use nat_core::Class;

/// One setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Side,
    Site,
    Hub,
    Others,
    Ranges(Class),
    Topology,
    Translate,
    Compat,
    Pool,
    Tunnel,
    Routes,
    Mss,
    FragmentRate,
    ProxyGid,
    ProxyUid,
    ProxyMark,
    Path,
    PathInterval,
    PathMisses,
    LearnTimeout,
    Peer,
    TransferNetwork,
    ProbePort,
    Canary,
    OnMismatch,
    LockTable,
    FastPath,
    FastPathFlows,
    ResyncInterval,
    SetSysctls,
    Listen,
    LogFormat,
    LogLevel,
}

/// The profile that a setting belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    SeedShoot,
    Sites,
    Both,
}

/// How a setting is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    One,
    /// Repeated, or joined by commas.
    List,
    /// A flag that needs no value.
    Switch,
}

/// What `--help` and the parsers know about a setting.
pub struct Spec {
    pub key: Key,
    pub name: &'static str,
    pub shape: Shape,
    pub value: &'static str,
    pub help: &'static str,
}

/// The settings under their headings in `--help`.
#[rustfmt::skip]
pub const GROUPS: [(&str, &[Spec]); 5] = [
    ("Sites (listed in the config file)", &[
        one(Key::Site, "site", "NAME", "Which of the file's sites this gateway is"),
        one(Key::Hub, "hub", "NAME", "The site that the others' tunnels end at [default: none, which is a mesh]"),
        one(Key::Others, "others", "drop|leave", "What happens to tunnel traffic that is from no site [default: drop]"),
    ]),
    ("The plan (the same on both ends)", &[
        ranges(Class::SeedPods, "seed-pods", "The seed's pod ranges (required). REAL=ALIAS pins an alias"),
        ranges(Class::SeedServices, "seed-services", "The seed's service ranges. They count for overlap only"),
        ranges(Class::SeedNodes, "seed-nodes", "The seed's node ranges. They count for overlap only"),
        ranges(Class::ShootPods, "shoot-pods", "The shoot's pod ranges. One shoot range of any class is required"),
        ranges(Class::ShootServices, "shoot-services", "The shoot's service ranges"),
        ranges(Class::ShootNodes, "shoot-nodes", "The shoot's node ranges"),
        one(Key::Topology, "topology", "non-ha|ha", "How the VPN is built [default: non-ha]"),
        one(Key::Translate, "translate", "auto|always|on-overlap", "When to translate. auto: always in non-HA, on overlap in HA [default: auto]"),
        one(Key::Compat, "compat", "vpn2|none", "Decide as gardener/vpn2 does [default: vpn2 if a range comes from its variables or from manifests]"),
        list(Key::Pool, "pool", "CLASS=CIDR", "Move the pool that a class takes its aliases from. With sites, one CIDR for `plan --pin` [default: 10.192.0.0/10]"),
    ]),
    ("This end", &[
        one(Key::Side, "side", "seed|shoot", "Which end this is"),
        list(Key::Tunnel, "tunnel", "NAME", "Tunnel devices. A trailing * matches a prefix [default: tun0; in HA the path devices, or bond0* under --compat vpn2]"),
        one(Key::Routes, "routes", "manage|leave", "Whether twinat keeps the routes [default: manage]"),
        one(Key::Mss, "mss", "N", "Clamp TCP's segment size to this [default: from the route]"),
        one(Key::FragmentRate, "fragment-rate", "N", "Seed: how many IP fragments a second may come in from the tunnel. 0 sets no limit [default: 20]"),
        list(Key::ProxyGid, "proxy-gid", "GID", "Seed: sockets of this group reach the shoot by its real addresses [default: 31415, unless a uid or mark is given]"),
        list(Key::ProxyUid, "proxy-uid", "UID", "Seed: so do sockets of this user"),
        list(Key::ProxyMark, "proxy-mark", "MARK", "Seed: so do packets with this mark"),
    ]),
    ("Paths and the peer", &[
        list(Key::Path, "path", "DEVICE[@NEXTHOP]", "Seed: the ways to the shoot, at most 16, the preferred one first"),
        one(Key::PathInterval, "path-interval", "DURATION", "Seed: time between echoes on each path [default: 100ms]"),
        one(Key::PathMisses, "path-misses", "N", "Seed: a path is down after this many missed echoes [default: 3]"),
        one(Key::LearnTimeout, "learn-timeout", "DURATION", "HA shoot: forget the way to a seed end after this much silence [default: 10m]"),
        list(Key::Peer, "peer", "ADDR|none", "The other end's address in the tunnel: the seed probes it, and on a tap device it is the next hop [default: the paths' next hops, or found by probes]"),
        one(Key::TransferNetwork, "transfer-network", "CIDR", "The IPv6 network of vpn2's tunnel devices, as in its VPN_NETWORK [default: fd8f:6d53:b97a:1::/96]"),
        one(Key::ProbePort, "probe-port", "PORT", "The port of the shoot's agent: UDP for probes, TCP for canaries [default: 9471]"),
        one(Key::Canary, "canary", "on|off", "Whether the seed end keeps testing the translated path, and the shoot end answers that [default: on]"),
        one(Key::OnMismatch, "on-mismatch", "drop|warn", "What happens to new connections to an alias that the other end, or vpn2, maps differently [default: drop]"),
    ]),
    ("The daemon", &[
        one(Key::LockTable, "lock-table", "auto|require|guard|off", "Protect the rules from other programs. auto: lock the table, or guard it with a copy where the kernel cannot [default: auto]"),
        one(Key::FastPath, "fast-path", "auto|require|off", "Forward busy connections from a cache in eBPF. auto: where the kernel and the capabilities allow [default: auto]"),
        one(Key::FastPathFlows, "fast-path-flows", "N", "The most connections in that cache [default: 131072]"),
        one(Key::ResyncInterval, "resync-interval", "DURATION", "Time between full comparisons, besides those that events prompt [default: 30s]"),
        Spec { key: Key::SetSysctls, name: "set-sysctls", shape: Shape::Switch, value: "BOOL", help: "Allow turning on forwarding in this namespace. cleanup does not undo it" },
        one(Key::Listen, "listen", "ADDR", "Where /metrics, /healthz, /readyz and /status are served [default: 127.0.0.1:9470]"),
        one(Key::LogFormat, "log-format", "text|json", "The format of the log on stderr [default: text]"),
        one(Key::LogLevel, "log-level", "LEVEL", "error, warn, info, debug or trace [default: info]"),
    ]),
];

pub fn specs() -> impl Iterator<Item = &'static Spec> {
    GROUPS.iter().flat_map(|(_, specs)| specs.iter())
}

impl Spec {
    /// The environment variable, such as `TWINAT_SHOOT_PODS`.
    pub fn variable(&self) -> String {
        format!("TWINAT_{}", self.name.to_uppercase().replace('-', "_"))
    }
}

impl Key {
    pub fn spec(self) -> &'static Spec {
        specs().find(|spec| spec.key == self).expect("every key is listed")
    }

    pub fn scope(self) -> Scope {
        use Key::*;
        match self {
            Site | Hub | Others => Scope::Sites,
            Side | Ranges(_) | Topology | Translate | Compat | FragmentRate | ProxyGid | ProxyUid | ProxyMark => {
                Scope::SeedShoot
            }
            Path | PathInterval | PathMisses | LearnTimeout | Peer | TransferNetwork => Scope::SeedShoot,
            Pool | Tunnel | Routes | Mss | ProbePort | Canary | OnMismatch => Scope::Both,
            FastPath | FastPathFlows => Scope::Both,
            LockTable | ResyncInterval | SetSysctls | Listen | LogFormat | LogLevel => Scope::Both,
        }
    }

    /// Whether the setting is about the process, and not about one network namespace. A reload cannot change it.
    pub fn is_process_wide(self) -> bool {
        matches!(self, Key::Listen | Key::LogFormat | Key::LogLevel)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spec().name)
    }
}

const fn one(key: Key, name: &'static str, value: &'static str, help: &'static str) -> Spec {
    Spec { key, name, shape: Shape::One, value, help }
}

const fn list(key: Key, name: &'static str, value: &'static str, help: &'static str) -> Spec {
    Spec { key, name, shape: Shape::List, value, help }
}

const fn ranges(class: Class, name: &'static str, help: &'static str) -> Spec {
    list(Key::Ranges(class), name, "CIDR,...", help)
}
