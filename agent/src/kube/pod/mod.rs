//! What a VPN pod is and what it needs from twinat. Nothing here talks to a cluster or to the kernel.

mod exemption;
pub mod names;
mod object;
pub mod settings;

pub use exemption::Exemption;
pub use object::{Pod, PodCondition, PodUid};
