//! The classifier of flows: what an address or a tracked connection means under the Intent.
//!
//! The sweep asks it whether a connection is right, `flows` asks for its real addresses and aliases, and `doctor` asks
//! what a connection should become. It tests the same address sets from which the rules and routes are made.

mod addresses;
mod audit;
mod crossing;
mod mutual;

pub use addresses::Classifier;
pub use audit::FlowAction;
pub use crossing::Crossing;

#[cfg(test)]
mod tests;
