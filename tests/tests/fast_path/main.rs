//! The fast path: it carries busy connections, and never changes what becomes of a packet.

mod bytes;
mod cuts;
mod devices;
mod endurance;
mod fallback;
mod rig;
mod sites;
