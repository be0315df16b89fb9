//! The settings as command-line flags. Values stay text here, so that all faults can be reported at once.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};

use super::keys::{GROUPS, Shape, specs};
use super::raw::{Origin, RawSettings};

/// Flatten this into a command that takes settings.
#[derive(Clone, Debug, Default)]
pub struct SettingsArgs {
    flags: RawSettings,
    config: Option<PathBuf>,
    file: OnceLock<RawSettings>,
}

impl SettingsArgs {
    /// The config file, from `--config` or `TWINAT_CONFIG`.
    pub fn config(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    /// The config file's settings. It is read only once, because a pipe would be empty the second time.
    pub fn file(&self) -> RawSettings {
        self.file.get_or_init(|| self.config().map(RawSettings::from_file).unwrap_or_default()).clone()
    }

    /// Reads every source: flags over the environment, over the config file, over vpn2's variables.
    pub fn raw(&self) -> RawSettings {
        self.raw_with(self.file())
    }

    /// The same, with `file` in the config file's place.
    pub fn raw_with(&self, file: RawSettings) -> RawSettings {
        let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        let own = self.flags.clone().over(RawSettings::from_variables(variable)).over(file);
        // On a site's gateway, a variable such as VPN_NETWORK is another program's.
        if own.sites.is_some() { own } else { own.over(RawSettings::from_vpn2(variable)) }
    }
}

impl clap::FromArgMatches for SettingsArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = RawSettings::default();
        for spec in specs() {
            flags.set(spec.key, Origin::Flag, matches.get_many::<String>(spec.name).into_iter().flatten());
        }
        let config = matches.get_one::<std::ffi::OsString>("config").filter(|path| !path.is_empty());
        Ok(SettingsArgs { flags, config: config.map(PathBuf::from), file: OnceLock::new() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for SettingsArgs {
    fn augment_args(command: Command) -> Command {
        let config = Arg::new("config")
            .long("config")
            .env("TWINAT_CONFIG")
            .value_name("FILE")
            .value_parser(clap::value_parser!(std::ffi::OsString))
            .value_hint(ValueHint::FilePath)
            .help("A YAML or JSON file with keys named as the flags. Flags and TWINAT_* variables beat it");
        let settings = GROUPS.iter().flat_map(|&(heading, specs)| {
            specs.iter().map(move |spec| {
                let arg = Arg::new(spec.name).long(spec.name).value_name(spec.value).help(spec.help);
                match spec.shape {
                    Shape::One => arg.overrides_with(spec.name),
                    Shape::List => arg.action(ArgAction::Append),
                    Shape::Switch => {
                        arg.overrides_with(spec.name).num_args(0..=1).require_equals(true).default_missing_value("true")
                    }
                }
                .help_heading(heading)
            })
        });
        command.arg(config).args(settings)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
