//! The data plane: the rules, the routes and the tracked connections in the kernel. Packets never pass through the
//! agent.
//!
//! [`rules`] and [`routes`] turn the Intent into values, and touch nothing. The daemon applies those through the
//! [`DataPlane`] interface, behind which is the [`Kernel`], or in tests a fake.

mod adoption;
mod claim;
mod error;
#[cfg(test)]
pub mod fake;
mod fast_path;
pub mod features;
pub mod firewall;
mod interface;
mod kernel;
mod presence;
pub mod routes;
pub mod rules;
mod sender;
mod sockets;
mod sweep;
mod sysctl;
mod table;

pub use claim::Claim;
pub use error::Error;
pub use fast_path::{FastPath, FastPathSettings};
pub use interface::{DataPlane, SweepScope};
pub use kernel::{Kernel, Waker};
pub use presence::rules_are_in_force;
pub use sender::open_as;
pub use sysctl::Sysctl;
pub use table::{SiteBytes, TableClient};

#[cfg(test)]
mod tests;
