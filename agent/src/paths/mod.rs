//! The seed end's paths to the shoot: which are alive, and which one to route over.

mod chooser;
mod echo;

pub use chooser::{Chooser, Move};
pub use echo::Echoer;

#[cfg(test)]
mod tests;
