//! The Gardener extension. Gardener makes an `Extension` in the control-plane namespace of each shoot that has twinat.
//!
//! `operation` keeps the contract with gardenlet, and `resources` lists what a shoot is given. Between operations,
//! `supervisor` replaces VPN pods as `rollout` decides, and reports `health`. vpn2's rules stay in the pods, so wherever
//! twinat fails, the VPN goes on without it.

mod cache;
mod context;
mod extension;
mod health;
mod leader;
mod operation;
mod provider_config;
mod resources;
mod rollout;
mod shoot;
mod supervisor;
mod workloads;

pub(super) use cache::{Extensions, watch_extensions};
pub(super) use context::Context;
pub use extension::Extension;
pub use health::PeerSummary;
pub(super) use leader::lead;
pub(super) use resources::{SEED_PATH, SHOOT_PATH};
