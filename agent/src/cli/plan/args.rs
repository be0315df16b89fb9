//! The flags of `twinat plan`.

use std::path::PathBuf;

use clap::ValueHint;

use crate::config::SettingsArgs;

const EXAMPLES: &str = "\
Examples:
  twinat plan --seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16
  twinat plan --config twinat.yaml --side seed -o openvpn
  twinat plan --config twinat.yaml --pin > pinned.yaml
  twinat plan --from shoot.yaml seed.yaml -o config
  twinat plan --config sites.yaml -o openvpn --dir /etc/openvpn/ccd
  twinat plan --config sites.yaml --site acme -o wireguard";

/// Print the overlaps, the decision and the aliases, and change no rule or route
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The format. Those for one gateway need --side or --site [default: table]
    #[arg(short, long, ignore_case = true)]
    pub(super) output: Option<Format>,
    /// Print a config file with today's aliases pinned, so that a later change of ranges cannot move them. With sites, fill in the missing aliases
    #[arg(long)]
    pub(super) pin: bool,
    /// With sites and -o openvpn: write each client's file into this client-config-dir
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(super) dir: Option<PathBuf>,
    /// Take the ranges and the topology from these Gardener manifests: files, folders or -
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub(super) from: Vec<PathBuf>,
    /// Which shoot in the manifests
    #[arg(long, value_name = "[NAMESPACE/]NAME", requires = "from")]
    pub(super) shoot: Option<String>,
    #[command(flatten)]
    pub(super) settings: SettingsArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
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
