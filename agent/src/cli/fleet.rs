//! `twinat fleet`: a row for each shoot and VPN pod of a cluster.

use std::io::Write;
use std::process::ExitCode;

use super::arguments::{object_name, runtime};
use super::output::{self, Format};
use crate::kube::fleet::{self, Row};
use crate::text::{escape, shortened};

const EXAMPLES: &str = "\
Examples:
  twinat fleet
  twinat fleet -o json | jq -r '.rows[] | select(.healthy | not) | .name'

It uses KUBECONFIG or ~/.kube/config, and needs to list pods and Extensions, and to get pods/proxy. The exit status is 1 \
if any row is unhealthy.";

/// In the table, a fault is cut to this many bytes.
const MAX_FAULT: usize = 160;

/// List each shoot or VPN pod of a cluster, with its version, plan, peer and last fault
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only this namespace
    #[arg(short, long, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let rows = runtime()?.block_on(fleet::rows(args.namespace.as_deref()))?;
    let cells = |row: &Row| {
        let cell = |text: Option<&str>| escape(text.unwrap_or("-")).into_owned();
        let fault = shortened(row.last_fault.as_deref().unwrap_or("-"), MAX_FAULT);
        let healthy = if row.healthy { "yes" } else { "no" };
        let [kind, name, healthy] = [row.kind.name(), &row.name, healthy].map(|text| cell(Some(text)));
        [
            kind,
            name,
            healthy,
            cell(row.version.as_deref()),
            cell(row.plan_id.as_deref()),
            cell(row.peer.map(|peer| peer.name())),
            fault,
        ]
    };
    let header = ["KIND", "NAME", "HEALTHY", "VERSION", "PLAN", "PEER", "LAST FAULT"];
    output::unless_closed(match args.output {
        Format::Json => output::print_json(&serde_json::json!({"rows": rows})),
        Format::Table if rows.is_empty() => writeln!(output::stdout(), "No shoot or pod has twinat."),
        Format::Table => writeln!(output::stdout(), "{}", output::table(header, rows.iter().map(cells))),
    })?;
    Ok(ExitCode::from(u8::from(rows.iter().any(|row| !row.healthy))))
}
