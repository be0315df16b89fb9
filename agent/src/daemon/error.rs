//! Why the daemon could not bring its namespace into line.

use crate::input::BadInput;
use crate::{dataplane, peer};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    DataPlane(#[from] dataplane::Error),
    #[error(transparent)]
    Session(#[from] peer::Error),
    /// The settings do not fit this host.
    #[error("{}", .0.0.join("; "))]
    Settings(BadInput),
    #[error("the routes stay as they are until the rules are in force")]
    RoutesWaitForRules,
}

impl Error {
    /// Whether trying again is of no use until someone changes the host or the settings.
    pub(super) fn is_permanent(&self) -> bool {
        match self {
            Error::DataPlane(error) => error.is_permanent(),
            Error::Session(_) | Error::Settings(_) => true,
            Error::RoutesWaitForRules => false,
        }
    }
}
