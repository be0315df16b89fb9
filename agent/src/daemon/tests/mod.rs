//! The daemon's real loop, against a fake data plane and a scripted peer.

mod model;
mod ordering;
mod peer;
mod world;
