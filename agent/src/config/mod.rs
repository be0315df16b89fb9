//! From text to typed settings. Flags, variables, a file and manifests are read into [`RawSettings`], which are then
//! checked as a whole.

mod args;
mod file;
mod keys;
mod raw;
mod reader;
mod resolve;
mod settings;
mod sites;
mod syntax;
mod values;

pub use args::SettingsArgs;
pub use file::read_config;
pub use keys::{Key, Scope, specs};
pub use raw::{Origin, RawSettings};
pub use settings::{
    DaemonSettings, EndSettings, PeerSettings, Planned, PlannedSites, ProcessSettings, Settings, SharedSettings,
    SitesSettings,
};
pub use values::{LogFormat, RouteMode, Value};
