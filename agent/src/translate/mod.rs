//! Rewrites aliases in text and in packet captures.
//!
//! Both work as streams: memory is bounded, and what has been read is written before the next read can block.

pub mod capture;
pub mod files;
pub mod progress;
mod stream;
pub mod text;

pub use stream::StreamError;
