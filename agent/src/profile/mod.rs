//! A profile turns settings into an [`Intent`](crate::intent::Intent). All that is particular to one kind of
//! deployment ends here.

mod config;
mod seed_shoot;
mod sites;
#[cfg(test)]
pub mod testing;

pub use config::{Config, Profile};
