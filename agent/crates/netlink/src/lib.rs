//! nftables, routes and conntrack over netlink.
//!
//! A caller describes its tables as values, and [`nft::Nftables::sync`] makes the kernel's equal to them. Every call
//! blocks, and acts on the network namespace in which its socket was opened, whichever thread makes it.

pub mod conntrack;
mod difference;
mod error;
#[allow(unsafe_code)]
mod ffi;
pub mod message;
mod monitor;
pub mod nft;
pub mod route;
mod socket;

pub use difference::{Difference, ObjectKind};
pub use error::Error;
pub use ffi::get_socket_option;
pub use monitor::{Event, Monitor};
