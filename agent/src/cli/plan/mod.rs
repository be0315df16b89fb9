//! `twinat plan`: what the settings come to. It changes no rule or route, and writes files only with `--dir`.

mod args;
mod openvpn;
mod seed_shoot;
mod sites;
mod warnings;

use std::process::ExitCode;

pub use args::Args;
use args::Format;

use crate::config::RawSettings;
use crate::input::BadInput;
use crate::text::escape;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = args.output.unwrap_or(if args.pin { Format::Config } else { Format::Table });
    if args.pin && !matches!(format, Format::Config | Format::Json) {
        return Err(BadInput::new("--pin prints settings; leave out -o, or use -o config or -o json").into());
    }
    if args.dir.is_some() && format != Format::Openvpn {
        return Err(BadInput::new("--dir is OpenVPN's client-config-dir; add -o openvpn").into());
    }
    let mut file = args.settings.file();
    if !args.from.is_empty() {
        let found = super::manifests::plan_request(&args.from, args.shoot.as_deref())?;
        warnings::warn(found.warnings.iter().map(|warning| escape(warning)));
        file = file.over(RawSettings::from_manifests(&found.request));
    }
    let raw = args.settings.raw_with(file);

    if raw.is_sites() {
        sites::run(&args, format, raw)?
    } else {
        seed_shoot::run(&args, format, raw)?
    }
    Ok(ExitCode::SUCCESS)
}
