//! Settings in each of their forms.

use std::sync::Arc;

use super::{seed_shoot, sites};
use crate::config::{DaemonSettings, ProcessSettings, RawSettings, Settings, SitesSettings};
use crate::input::BadInput;
use crate::intent::Intent;

/// Valid settings: as they were written, as typed values, and as the Intent that their profile makes of them.
#[derive(Clone, Debug)]
pub struct Config {
    pub raw: Arc<RawSettings>,
    pub daemon: DaemonSettings,
    pub process: ProcessSettings,
    pub profile: Profile,
    pub intent: Arc<Intent>,
}

/// The typed settings of one kind of deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Profile {
    SeedShoot(Arc<Settings>),
    Sites(Arc<SitesSettings>),
}

impl Config {
    pub fn new(raw: RawSettings) -> Result<Self, BadInput> {
        if raw.is_sites() { Config::new_sites(raw) } else { Config::new_seed_shoot(raw) }
    }

    fn new_seed_shoot(raw: RawSettings) -> Result<Self, BadInput> {
        let settings = Arc::new(raw.settings()?);
        let intent = seed_shoot::intent(&settings.shared, &settings.end, &settings.peer, &settings.daemon).into();
        let (daemon, process, profile) = (settings.daemon, settings.process, Profile::SeedShoot(settings));
        Ok(Config { raw: raw.into(), daemon, process, profile, intent })
    }

    fn new_sites(raw: RawSettings) -> Result<Self, BadInput> {
        let settings = raw.sites_settings()?;
        let (daemon, process, intent) = (settings.daemon, settings.process, sites::intent(&settings).into());
        Ok(Config { raw: raw.into(), daemon, process, profile: Profile::Sites(settings.into()), intent })
    }

    pub fn seed_shoot(&self) -> Option<&Settings> {
        match &self.profile {
            Profile::SeedShoot(settings) => Some(settings),
            Profile::Sites(_) => None,
        }
    }

    pub fn sites(&self) -> Option<&SitesSettings> {
        match &self.profile {
            Profile::SeedShoot(_) => None,
            Profile::Sites(settings) => Some(settings),
        }
    }
}
