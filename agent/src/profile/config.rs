//! Settings in each of their forms.

use std::sync::Arc;

use super::seed_shoot;
use crate::config::{RawSettings, Settings};
use crate::input::BadInput;
use crate::intent::Intent;

/// Valid settings: as they were written, as typed values, and as the Intent that their profile makes of them.
#[derive(Clone, Debug)]
pub struct Config {
    pub raw: Arc<RawSettings>,
    pub settings: Arc<Settings>,
    pub intent: Arc<Intent>,
}

impl Config {
    pub fn new(raw: RawSettings) -> Result<Self, BadInput> {
        let settings = raw.settings()?;
        let intent = seed_shoot::intent(&settings.shared, &settings.end, &settings.peer, &settings.daemon);
        Ok(Config { raw: raw.into(), settings: settings.into(), intent: intent.into() })
    }
}
