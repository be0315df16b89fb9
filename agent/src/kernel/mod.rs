//! Reads and changes the calling thread's network namespace, over netlink and `/proc/sys`.
//!
//! A socket belongs to the namespace that it was opened in, wherever it is used later.

mod claim;
pub mod conntrack;
mod datagram;
mod events;
pub mod foreign;
pub mod message;
mod netlink;
mod new_flows;
pub mod nft;
#[allow(unsafe_code)]
mod raw;
pub mod rtnl;
pub mod sysctl;

use std::io;

pub use claim::Claim;
pub use datagram::{Datagrams, Envelope};
pub use events::{Events, Prompts};
pub use new_flows::NewFlows;
pub use rtnl::Rtnl;

/// A step that the kernel did not carry out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot {step}: this process lacks CAP_NET_ADMIN in its network namespace; run it as root, or add NET_ADMIN to \
         the container"
    )]
    NoCapability { step: String },
    #[error("this kernel lacks {}; load the module, or use a kernel that has it", .0.join(", and "))]
    MissingFeatures(Vec<String>),
    #[error(
        "this kernel cannot lock a table (that takes the owner and persist flags of Linux 6.9); use --lock-table auto, \
         which repairs instead"
    )]
    CannotLock,
    #[error("a twinat agent is running in this network namespace; stop it first")]
    AgentRunning,
    #[error("the table inet twinat is locked by another process (netlink port {0}); if an agent is running, stop it")]
    LockedByOther(u32),
    #[error(
        "the rules take {0} bytes, which is more than a socket here may send at once; raise net.core.wmem_max on the host"
    )]
    TooLarge(usize),
    #[error("cannot listen for probes on UDP port {0}: {1}; free it, or give both ends another --probe-port")]
    ProbePort(u16, io::Error),
    #[error(
        "cannot send echoes on the paths: {0}; add CAP_NET_RAW, or put this process's group in \
         net.ipv4.ping_group_range"
    )]
    CannotEcho(io::Error),
    #[error("the kernel took the rules, but then showed others: {0}")]
    ReadBack(String),
    #[error("cannot {step}: {cause}")]
    Failed { step: String, cause: io::Error },
}

impl Error {
    /// Whether trying again is of no use until someone changes the host or the settings.
    pub fn is_permanent(&self) -> bool {
        !matches!(self, Self::LockedByOther(_) | Self::ReadBack(_) | Self::Failed { .. })
    }

    pub(crate) fn at(step: impl ToString) -> impl FnOnce(io::Error) -> Error {
        move |cause| match cause.raw_os_error() {
            Some(nix::libc::EPERM) => Error::NoCapability { step: step.to_string() },
            _ => Error::Failed { step: step.to_string(), cause },
        }
    }
}

fn is(error: &io::Error, errno: nix::errno::Errno) -> bool {
    error.raw_os_error() == Some(errno as i32)
}
