//! From YAML or JSON text to typed shoots and seeds.

mod field;
mod json;
pub mod kustomize;
mod node;
mod object;
mod patch;
mod provider;
mod seed;
mod shoot;
mod yaml;

pub use object::{Object, read, read_node};
pub use provider::{Cloud, ProviderNetworks};
pub use seed::{Seed, SeedKind};
pub use shoot::{Shoot, ShootRole};
pub use yaml::Unreadable;
