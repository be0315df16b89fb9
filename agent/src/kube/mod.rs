//! Kubernetes: what a VPN pod is and needs, and the ways in which twinat gets into one.
//!
//! `inject` adds containers to a pod, and `controller` does that at admission and as a Gardener extension. `node` serves
//! all VPN pods of a node from outside. `fleet` lists them all.

mod backoff;
mod cluster;
pub mod controller;
mod events;
pub mod fleet;
pub mod inject;
pub mod node;
mod objects;
mod pod;
