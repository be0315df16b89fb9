//! The twinat agent. The binary is the product: this library has no stable interface.

pub mod cli;
pub mod config;
pub mod daemon;
pub mod desired;
pub mod doctor;
pub mod firewall;
pub mod flows;
pub mod input;
pub mod kernel;
pub mod kube;
pub mod metrics;
pub mod network;
pub mod paths;
pub mod peer;
pub mod status;
mod text;
pub mod translate;
