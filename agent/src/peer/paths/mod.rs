//! The paths to a peer: which are alive, and which one to route over.

mod echo;
mod selector;

pub use echo::Pinger;
pub(super) use selector::{PathSelector, Replica, Switch};

#[cfg(test)]
mod tests;
