//! The rules, grouped by what they look at: one cluster, a shoot and its seed, many shoots, an older version, the
//! cloud.

mod all;
mod byo;
mod cluster;
mod pairing;
mod previous;
mod shared;
mod sizing;
mod subnet;

pub use all::check;
pub use subnet::Subnet;
