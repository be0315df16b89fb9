//! Settings: read from flags, variables, a file or manifests into a [`RawSettings`], then checked as a whole.

mod args;
mod file;
mod keys;
mod raw;
mod resolve;
#[cfg(test)]
pub mod testing;
mod values;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use nat_core::{Compat, Plan, Request, Side, Topology};

pub use args::SettingsArgs;
pub use file::read_config;
pub use keys::{Key, specs};
pub use raw::{Origin, RawSettings};
pub use values::{DevicePattern, LockMode, LogFormat, OnMismatch, PathSpec, RouteMode, Value};

/// The most paths, tunnels, peers or proxy ids.
pub const MAX_PATHS: usize = 16;

/// What both ends share.
#[derive(Clone, Debug)]
pub struct Planned {
    pub request: Request,
    pub plan: Plan,
}

/// The valid settings of one end. `keys.rs` says what each means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub side: Side,
    pub plan: Plan,
    pub topology: Topology,
    pub compat: Compat,
    /// Never empty, and covers the device of every path.
    pub tunnels: Vec<DevicePattern>,
    pub routes: RouteMode,
    pub mss: Option<u16>,
    pub proxy: Vec<Proxy>,
    pub paths: Vec<PathSpec>,
    pub path_interval: Duration,
    pub path_misses: u32,
    pub learn_timeout: Duration,
    pub peers: Peers,
    pub probe_port: u16,
    pub on_mismatch: OnMismatch,
    pub lock: LockMode,
    pub resync_interval: Duration,
    pub set_sysctls: bool,
    pub listen: SocketAddr,
    pub log_format: LogFormat,
    pub log_level: tracing::Level,
}

/// One way to tell that a packet is the proxy's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proxy {
    Gid(u32),
    Uid(u32),
    Mark(u32),
}

/// Where the seed end sends its probes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Peers {
    /// To the next hops, or else to the likely addresses on the tunnel's transfer network.
    Guess,
    At(Vec<IpAddr>),
    None,
}

impl Settings {
    pub fn is_tunnel(&self, device: &str) -> bool {
        self.tunnels.iter().any(|tunnel| tunnel.matches(device))
    }

    /// With a wildcard tunnel and no path there is no telling which device to route over, so someone else does.
    pub fn others_route(&self) -> bool {
        self.paths.is_empty() && self.tunnels.iter().any(DevicePattern::is_wildcard)
    }

    /// Whether this is an HA shoot end, which learns the way back to each seed end from its probes.
    pub fn learns_routes(&self) -> bool {
        (self.side, self.topology, self.routes) == (Side::Shoot, Topology::Ha, RouteMode::Manage)
            && !self.others_route()
    }
}
