//! Links, addresses and routes.

mod client;
mod model;
mod parse;
mod policy;

pub use client::Rtnl;
pub use model::{Address, Framing, Link, LinkIndex, Network, NextHop, Route, RouteKind};
pub use parse::{ListedRoute, parse_address, parse_link, parse_route};
pub use policy::{Decision, Delivery, Lookup, Policy, PolicyRule, Query};
