//! The valid settings of one end, in groups. `keys.rs` says what each setting means.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv6Net;
use nat_core::{Compat, Plan, Request, Side, SiteId, SitePlan, Topology};
use twinat_netlink::nft::{DevicePattern, Sender};

use super::values::{LogFormat, RouteMode};
use crate::dataplane::FastPathSettings;
use crate::intent::{EchoTiming, Others, Path, Probing};
use crate::status::LockMode;

/// A plan, and what it was made from.
#[derive(Clone, Debug)]
pub struct Planned {
    pub request: Request,
    pub plan: Plan,
}

/// The plan of a sites file, and which site is meant, if that is given.
#[derive(Clone, Debug)]
pub struct PlannedSites {
    pub plan: Arc<SitePlan>,
    pub site: Option<SiteId>,
    pub others: Others,
}

/// The settings of one site's gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SitesSettings {
    pub plan: Arc<SitePlan>,
    /// This site. It has an agent.
    pub site: SiteId,
    /// The devices that sites share. Never empty, and without wildcards.
    pub tunnels: Vec<DevicePattern>,
    pub routes: RouteMode,
    pub mss: Option<u16>,
    pub others: Others,
    pub probing: Probing,
    pub daemon: DaemonSettings,
    pub process: ProcessSettings,
}

/// The settings of a seed or shoot end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub shared: SharedSettings,
    pub end: EndSettings,
    pub peer: PeerSettings,
    pub daemon: DaemonSettings,
    pub process: ProcessSettings,
}

/// What must be the same on both ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedSettings {
    pub plan: Plan,
    pub topology: Topology,
    pub compat: Compat,
}

/// This end's place in the network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndSettings {
    pub side: Side,
    /// Never empty, and covers the device of every path.
    pub tunnels: Vec<DevicePattern>,
    pub routes: RouteMode,
    pub mss: Option<u16>,
    /// `None` sets no limit.
    pub fragment_rate: Option<u32>,
    pub proxy: Vec<Sender>,
}

/// How the other end is reached and probed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerSettings {
    pub paths: Vec<Path>,
    pub echoes: EchoTiming,
    pub learn_timeout: Duration,
    pub probing: Probing,
    /// It touches no range of the plan.
    pub transfer_network: Ipv6Net,
}

/// How the agent keeps its namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DaemonSettings {
    pub lock: LockMode,
    pub resync_interval: Duration,
    pub set_sysctls: bool,
    pub fast_path: FastPathSettings,
}

/// What concerns the process, and not one namespace. A reload cannot change these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessSettings {
    pub listen: SocketAddr,
    pub log_format: LogFormat,
    pub log_level: tracing::Level,
}
