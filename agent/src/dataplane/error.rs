//! Why the data plane could not be read or changed.

use twinat_netlink as netlink;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Netlink(netlink::Error),
    #[error("{0}; if an agent is running, stop it")]
    LockedByOther(netlink::Error),
    #[error(
        "this kernel cannot lock a table (that takes the owner and persist flags of Linux 6.9); use --lock-table auto, \
         which guards it instead"
    )]
    CannotLock,
    #[error(
        "this kernel cannot guard a table (that takes the owner flag of Linux 5.12); use --lock-table auto, which repairs instead"
    )]
    CannotGuard,
    #[error(
        "this kernel lets no user namespace rewrite packets, which this gateway must do for sites with no agent, for transit, or for a network with no alias; run it on the host, or in a privileged container"
    )]
    CannotRewrite,
    #[error("the fast path is required, but {0}; use --fast-path auto, which goes without it")]
    NoFastPath(String),
    #[error("a twinat agent is running in this network namespace; stop it first")]
    AgentRunning,
}

impl Error {
    /// Names the step that failed, for use with `map_err`.
    pub fn at(step: impl ToString) -> impl FnOnce(std::io::Error) -> Error {
        move |cause| netlink::Error::at(step)(cause).into()
    }

    /// Whether trying again is of no use until someone changes the host or the settings.
    pub fn is_permanent(&self) -> bool {
        match self {
            Error::Netlink(error) => error.is_permanent(),
            Error::LockedByOther(_) => false,
            Error::CannotLock | Error::CannotGuard | Error::CannotRewrite | Error::NoFastPath(_) => true,
            Error::AgentRunning => true,
        }
    }

    pub fn is_missing_capability(&self) -> bool {
        matches!(self, Error::Netlink(netlink::Error::NoCapability { .. }))
    }
}

impl From<netlink::Error> for Error {
    fn from(error: netlink::Error) -> Self {
        match error {
            netlink::Error::OwnedByOther { .. } => Error::LockedByOther(error),
            _ => Error::Netlink(error),
        }
    }
}
