//! Settings for unit tests.

use std::sync::Arc;

use super::config::Config;
use crate::config::RawSettings;
use crate::intent::Intent;

/// From the entries of a YAML flow mapping, over a plan in which the pod ranges overlap.
pub fn config(entries: &str) -> Config {
    let base = RawSettings::from_text("base", "{side: seed, seed-pods: 10.100.0.0/16, shoot-pods: 10.100.0.0/16}");
    Config::new(RawSettings::from_text("test", &format!("{{{entries}}}")).over(base)).unwrap()
}

pub fn intent(entries: &str) -> Arc<Intent> {
    config(entries).intent
}
