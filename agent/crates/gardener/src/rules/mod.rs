//! The rules, grouped by what they look at: one cluster, a shoot and its seed, many shoots, an older version, the
//! cloud.

mod all;
mod byo;
mod change;
mod cluster;
mod layout;
mod pairing;
mod previous;
mod provider;
mod provider_update;
mod shared;
mod sizing;
mod subnet;

pub use all::check;
pub use subnet::Subnet;
