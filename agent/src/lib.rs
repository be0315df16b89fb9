//! The twinat agent. The binary is the product: this library has no stable interface, and exports only what the tests
//! and the fuzz targets need. docs/how-it-works.md shows how the modules fit together.

pub mod cli;
pub mod config;
mod daemon;
mod dataplane;
pub mod dns;
mod doctor;
mod fetch;
pub mod input;
pub mod intent;
mod kube;
pub mod peer;
pub mod profile;
pub mod status;
mod stderr;
mod text;
pub mod translate;
