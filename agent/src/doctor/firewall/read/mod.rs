//! Reads other programs' packet filters. It never changes one, and causes none to be made.

mod expressions;
mod legacy;
mod nftables;
mod xt;

pub use legacy::legacy_tables;
pub use nftables::nftables_tables;
