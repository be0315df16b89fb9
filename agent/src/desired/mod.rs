//! The state that the kernel should be in, as typed values. Nothing here touches the kernel.

mod chains;
mod routes;
mod ruleset;
mod sets;
mod text;
mod word;

pub use routes::{EssentialAddress, Routing, Steering, own_seed_addresses, pool_intruders, routed_ranges, routes};
pub use ruleset::{
    Chain, ChainKind, ChainName, DropReason, Element, Field, Hook, HookPoint, Interval, Rule, Ruleset, Set, SetName,
    State, Step, TcpFlags,
};
pub use sets::{Counted, MAX_COUNTED_MAPPINGS, counted};
pub use word::{Header, Word};

/// The one table that twinat owns, in the `inet` family.
pub const TABLE: &str = "twinat";

/// The conntrack mark bit of a connection that crosses the tunnel.
pub const TUNNEL_MARK: u32 = 0x0100_0000;
/// The conntrack mark bit of an entry that is wrong for its sender, and waits to be deleted.
pub const STALE_MARK: u32 = 0x0200_0000;
/// The conntrack mark bit of a connection that was translated because the proxy sent it.
pub const PROXY_MARK: u32 = 0x0400_0000;
/// The socket mark with which `doctor` is taken for the proxy. Setting a mark needs privilege.
pub const DOCTOR_MARK: u32 = 0x7477_0000;

/// The protocol number of twinat's routes.
pub const ROUTE_PROTOCOL: u8 = 241;
/// The metric of routes into the tunnel.
pub const ROUTE_METRIC: u32 = 241;
/// The metric of the `unreachable` routes, which apply only while no other route does.
pub const FALLBACK_METRIC: u32 = 4_241_000_000;
