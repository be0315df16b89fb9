//! The twinat agent. The binary is the product: this library has no stable interface.

pub mod client;
pub mod commands;
pub mod daemon;
pub mod desired;
pub mod doctor;
pub mod firewall;
pub mod flows;
pub mod gardener;
pub mod input;
pub mod kernel;
pub mod logging;
pub mod metrics;
pub mod network;
pub mod node;
pub mod output;
pub mod paths;
pub mod peer;
pub mod rewrite;
pub mod settings;
pub mod status;
