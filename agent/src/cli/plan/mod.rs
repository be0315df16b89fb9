//! `twinat plan`: what the settings come to. It touches nothing.

mod openvpn;
mod seed_shoot;
mod sites;

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueHint;

use crate::config::{RawSettings, SettingsArgs};
use crate::input::BadInput;

const EXAMPLES: &str = "\
Examples:
  twinat plan --seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16
  twinat plan --config twinat.yaml --side seed -o openvpn
  twinat plan --config twinat.yaml --pin > pinned.yaml
  twinat plan --from shoot.yaml seed.yaml -o config
  twinat plan --config sites.yaml -o openvpn --dir /etc/openvpn/ccd
  twinat plan --config sites.yaml --site acme -o wireguard";

/// Print the overlaps, the decision and the aliases, and touch nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The format. Those for one gateway need --side or --site [default: table]
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
    /// Print a config file with today's aliases pinned, so that a later change of ranges cannot move them. With sites, fill in the missing aliases
    #[arg(long)]
    pin: bool,
    /// With sites and -o openvpn: write each client's file into this client-config-dir
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    dir: Option<PathBuf>,
    /// Take the ranges and the topology from these Gardener manifests: files, folders or -
    #[arg(long, value_name = "PATH", num_args = 1..)]
    from: Vec<PathBuf>,
    /// Which shoot in the manifests
    #[arg(long, value_name = "[NAMESPACE/]NAME", requires = "from")]
    shoot: Option<String>,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    /// A script for `nft -f`
    Nft,
    /// The lines that OpenVPN needs
    Openvpn,
    /// Sites: the AllowedIPs of each WireGuard peer
    Wireguard,
    /// Sites: the routes for the LAN's router
    Routes,
    /// A config file for `twinat run`. With --site, it names only the sites that this one talks with
    Config,
}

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
        file =
            file.over(RawSettings::from_manifests(&super::manifests::plan_request(&args.from, args.shoot.as_deref())?));
    }
    let raw = args.settings.raw_with(file);

    if raw.is_sites() {
        sites::run(&args, format, raw)?
    } else {
        seed_shoot::run(&args, format, raw)?
    }
    Ok(ExitCode::SUCCESS)
}

/// For the formats that have no place for warnings.
fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| _ = writeln!(std::io::stderr(), "warning: {warning}"));
}
