//! The twinat agent. The binary is the product: this library has no stable interface.

pub mod commands;
pub mod gardener;
pub mod input;
pub mod output;
pub mod rewrite;
pub mod settings;
