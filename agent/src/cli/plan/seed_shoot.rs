//! `twinat plan` for a seed and a shoot.

use std::fmt::Write as _;
use std::io::Write;

use ipnet::IpNet;
use nat_core::{Class, Plan, Side, Topology};
use twinat_netlink::nft::DevicePattern;

use super::args::{Args, Format};
use super::openvpn::{DISABLE_DCO, iroute, max_routes};
use super::warnings::warn;
use crate::cli::output::{print_json, stdout, table};
use crate::config::{Key, Origin, Planned, RawSettings};
use crate::dataplane::rules;
use crate::input::BadInput;
use crate::profile::Config;
use crate::status::PlanReport;

pub(super) fn run(args: &Args, format: Format, raw: RawSettings) -> anyhow::Result<()> {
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
            config.seed_shoot().inspect(|settings| warn(settings.shared.plan.warnings()));
            rules::desired(&config.intent, &rules::RuleInputs::default()).to_string()
        }
        Format::Wireguard | Format::Routes => return Err(needs_sites(&raw, "this format").into()),
        Format::Openvpn if args.dir.is_some() => return Err(needs_sites(&raw, "--dir").into()),
        Format::Openvpn => {
            let (Planned { plan, request }, end) = raw.plan_for_end()?;
            warn(plan.warnings());
            openvpn(&plan, end.side, uses_tap(request.topology, &end.tunnels))
        }
        Format::Config => as_config(raw, args.pin)?.to_config(),
    };
    stdout().write_all(text.as_bytes())?;
    Ok(())
}

/// The settings' own faults come first, since a file that cannot be read may well have sites.
fn needs_sites(raw: &RawSettings, what: &str) -> BadInput {
    let mut faults = raw.plan().err().filter(|_| raw.has_ranges()).map_or(Vec::new(), |faults| faults.0);
    faults.push(format!("{what} is for sites only; name a file that has `sites` with --config"));
    BadInput(faults)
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
    let reachable = plan.ranges().iter().filter(|range| range.class.side() != side).map(|range| range.cidr);
    let routes = max_routes(reachable, far.len());

    let client = side.other();
    let mut text =
        format!("# In the config of the OpenVPN server at the {side} end:\nmax-routes-per-client {routes}\n");
    text += DISABLE_DCO;
    if is_tap {
        text += "# A server on a tap device refuses iroute, and needs none. Only one on a tun device takes these.\n";
    }
    _ = writeln!(text, "# In its client-config-dir file for the {client} end:");
    let off = if is_tap { ";" } else { "" };
    text.extend(far.iter().map(|&net| format!("{off}{}", iroute(net))));
    text
}

/// The settings as a file would have to say them.
fn as_config(raw: RawSettings, pin: bool) -> Result<RawSettings, BadInput> {
    let Planned { request, plan } = raw.plan()?;
    warn(plan.warnings());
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
