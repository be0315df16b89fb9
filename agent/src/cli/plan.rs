//! `twinat plan`: what the settings come to. It touches nothing.

use std::fmt::Write as _;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use ipnet::IpNet;
use nat_core::{Class, Plan, Side, Topology};
use twinat_netlink::nft::DevicePattern;

use crate::cli::output::{print_json, stdout, table};
use crate::config::{Key, Origin, Planned, RawSettings, SettingsArgs};
use crate::dataplane::rules;
use crate::input::BadInput;
use crate::profile::Config;
use crate::status::PlanReport;

const EXAMPLES: &str = "\
Examples:
  twinat plan --seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16
  twinat plan --config twinat.yaml --side seed -o openvpn
  twinat plan --config twinat.yaml --pin > pinned.yaml
  twinat plan --from shoot.yaml seed.yaml -o config";

/// OpenVPN remembers each address that it routes to a client as a route of its own, and by default only 256.
const MAX_ROUTES_PER_CLIENT: u128 = 1 << 20;

/// Print the overlaps, the decision and the aliases, and touch nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The format. nft and openvpn need --side [default: table]
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
    /// Print a config file with today's aliases pinned, so that a later change of ranges cannot move them
    #[arg(long)]
    pin: bool,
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
    /// A config file for `twinat run`
    Config,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = args.output.unwrap_or(if args.pin { Format::Config } else { Format::Table });
    if args.pin && !matches!(format, Format::Config | Format::Json) {
        return Err(BadInput::new("--pin prints settings; leave out -o, or use -o config or -o json").into());
    }
    let mut file = args.settings.file();
    if !args.from.is_empty() {
        file =
            file.over(RawSettings::from_manifests(&super::manifests::plan_request(&args.from, args.shoot.as_deref())?));
    }
    let raw = args.settings.raw_with(file);

    let text = match format {
        Format::Table => describe(&raw.plan()?.plan),
        Format::Json if args.pin => {
            print_json(&as_config(raw, true)?.to_json())?;
            String::new()
        }
        Format::Json => {
            print_json(&PlanReport::new(&raw.plan()?.plan))?;
            String::new()
        }
        Format::Nft => {
            let config = Config::new(raw)?;
            config.seed_shoot().inspect(|settings| warn(&settings.shared.plan));
            rules::desired(&config.intent, &rules::RuleInputs::default()).to_string()
        }
        Format::Openvpn => {
            let (Planned { plan, request }, end) = raw.plan_for_end()?;
            warn(&plan);
            openvpn(&plan, end.side, uses_tap(request.topology, &end.tunnels))
        }
        Format::Config => as_config(raw, args.pin)?.to_config(),
    };
    stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn describe(plan: &Plan) -> String {
    let verdict = if plan.translates() { "translate" } else { "do not translate" };
    let mut text = format!("Plan {}: {verdict}, because {}.\n\n", plan.id(), plan.reason());
    if plan.overlaps().is_empty() {
        text += "No seed range overlaps a shoot range.\n";
    } else {
        let rows = plan.overlaps().iter().map(|overlap| [overlap.seed.to_string(), overlap.shoot.to_string()]);
        _ = writeln!(text, "{}", table(["SEED RANGE", "OVERLAPS"], rows));
    }
    let mapped = plan.mappings().iter().map(|m| [m.class.to_string(), m.real.to_string(), m.alias.to_string()]);
    let plain = untranslated(plan).map(|(class, net)| [class.to_string(), net.to_string(), "not translated".into()]);
    _ = writeln!(text, "\n{}", table(["CLASS", "REAL", "ALIAS"], mapped.chain(plain)));
    if !plan.warnings().is_empty() {
        text.push('\n');
        text.extend(plan.warnings().iter().map(|warning| format!("warning: {warning}\n")));
    }
    text
}

/// The ranges that cross the tunnel as they are.
fn untranslated(plan: &Plan) -> impl Iterator<Item = (Class, IpNet)> + '_ {
    let crossing = plan.ranges().iter().filter(|range| range.class.default_pool().is_some());
    crossing.filter(|range| !plan.translates() || range.cidr.addr().is_ipv6()).map(|range| (range.class, range.cidr))
}

/// OpenVPN takes a device's type from its name. HA runs on tap devices, unless the names say otherwise.
fn uses_tap(topology: Topology, tunnels: &[DevicePattern]) -> bool {
    let has = |kind| tunnels.iter().any(|tunnel| tunnel.stem().starts_with(kind));
    !has("tun") && (has("tap") || topology == Topology::Ha)
}

/// The lines for the OpenVPN server at this end, whose client is the other end.
fn openvpn(plan: &Plan, side: Side, is_tap: bool) -> String {
    let pools = plan.pools().filter(|_| plan.translates()).map(|(class, pool)| (class, IpNet::V4(pool)));
    let mut far: Vec<IpNet> =
        pools.chain(untranslated(plan)).filter(|(class, _)| class.side() != side).map(|(_, net)| net).collect();
    far.sort_unstable();
    far.dedup();
    let size = |net: IpNet| 1u128 << (net.max_prefix_len() - net.prefix_len()).min(32);
    let reachable = plan.ranges().iter().filter(|range| range.class.side() != side).map(|range| size(range.cidr));
    let routes = (reachable.sum::<u128>() + 256).min(MAX_ROUTES_PER_CLIENT) + far.len() as u128;

    let client = side.other();
    let mut text =
        format!("# In the config of the OpenVPN server at the {side} end:\nmax-routes-per-client {routes}\n");
    // With data channel offload, OpenVPN adds kernel routes that compete with twinat's. Version 2.5 lacks the option.
    text += "ignore-unknown-option disable-dco\ndisable-dco\n";
    if is_tap {
        text += "# A server on a tap device refuses iroute, and needs none. Only one on a tun device takes these.\n";
    }
    _ = writeln!(text, "# In its client-config-dir file for the {client} end:");
    let off = if is_tap { ";" } else { "" };
    text.extend(far.iter().map(|net| match net {
        IpNet::V4(net) => format!("{off}iroute {} {}\n", net.network(), net.netmask()),
        IpNet::V6(net) => format!("{off}iroute-ipv6 {net}\n"),
    }));
    text
}

/// The settings as a file would have to say them.
fn as_config(raw: RawSettings, pin: bool) -> Result<RawSettings, BadInput> {
    let Planned { request, plan } = raw.plan()?;
    warn(&plan);
    let mut raw = raw.portable(request.compat);
    if pin {
        let aliases: std::collections::BTreeMap<_, _> =
            plan.mappings().iter().map(|mapping| ((mapping.class, IpNet::V4(mapping.real)), mapping.alias)).collect();
        for class in Class::ALL {
            let ranges = request.ranges.iter().filter(|&&(of, _)| of == class).map(|(_, range)| {
                let real = range.net().trunc();
                aliases.get(&(class, real)).map_or(range.to_string(), |alias| format!("{real}={alias}"))
            });
            raw.set(Key::Ranges(class), Origin::Flag, ranges);
        }
    }
    Ok(raw)
}

/// For the formats that have no place for warnings.
fn warn(plan: &Plan) {
    plan.warnings().iter().for_each(|warning| _ = writeln!(std::io::stderr(), "warning: {warning}"));
}
