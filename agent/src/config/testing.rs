//! Settings for unit tests.

use std::sync::Arc;

use super::{RawSettings, Settings};

/// From the entries of a YAML flow mapping, over a plan in which the pod ranges overlap.
pub fn settings(entries: &str) -> Arc<Settings> {
    let base = RawSettings::from_text("base", "{side: seed, seed-pods: 10.100.0.0/16, shoot-pods: 10.100.0.0/16}");
    RawSettings::from_text("test", &format!("{{{entries}}}")).over(base).settings().unwrap().into()
}
