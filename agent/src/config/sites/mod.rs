//! The settings of the sites profile: the file's `sites` and `allow`, and the keys that go with them.

mod parse;
mod print;
mod resolve;

use nat_core::{SiteProblem, SitesRequest};

/// The keys that only a file can have.
pub(super) const FILE_KEYS: [&str; 2] = ["sites", "allow"];

/// A file's `sites` and `allow`. They belong together, so both always come from one source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SitesSection {
    /// The file, as messages name it.
    source: String,
    /// What could be read. It has no hub, since that is a setting like any other.
    request: SitesRequest,
    /// What could not be read.
    pub(super) faults: Vec<SiteProblem>,
}
