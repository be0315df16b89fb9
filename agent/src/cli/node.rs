//! `twinat node`: one agent for all selected pods on a Kubernetes node.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use kube::core::Selector;

use super::arguments::{ServerArgs, runtime};
use crate::cli::output::{Format, print_json, stdout};
use crate::config::Value;
use crate::kube::node::api::{Mode, is_object_name};
use crate::kube::node::{self, CleanedPod, Selection, selector};
use crate::text::escape;

const EXAMPLES: &str = "\
Examples:
  twinat node --node-name worker-1
  twinat node --selector app=vpn-seed-server --selector app=kubernetes,role=apiserver \\
      --namespace-selector kubernetes.io/metadata.name=shoot--dev--first --dry-run
  twinat node --cleanup

A pod's settings are vpn2's variables on its containers, overlaid with its annotation twinat/config. The label \
twinat/enabled=false removes its rules at once. The agent needs the node's PID namespace, CAP_NET_ADMIN, CAP_SYS_ADMIN \
and CAP_SYS_PTRACE, and a service account or KUBECONFIG. Stopping it leaves all rules in place.";

const MAX_GRACE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Program the network namespaces of this node's VPN pods
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// This node's name in the cluster
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = node_name)]
    node_name: String,
    /// Program the pods with these labels. Repeatable: any may match
    #[arg(short = 'l', long, default_value = "twinat/enabled=true", value_parser = selector::parse)]
    selector: Vec<Selector>,
    /// Only in the namespaces with these labels. Repeatable: any may match
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    namespace_selector: Vec<Selector>,
    /// How long a pod that stops matching keeps its rules
    #[arg(long, value_name = "DURATION", default_value = "120s", value_parser = grace_period)]
    deletion_grace_period: Duration,
    /// Report in the log and in /status what would be programmed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Remove the rules from every pod on the node, and exit
    #[arg(long, conflicts_with_all = ["dry_run", "selector", "namespace_selector"])]
    cleanup: bool,
    /// How --cleanup prints what it removed
    #[arg(short, long, value_name = "FORMAT", default_value = "table", requires = "cleanup")]
    output: Format,
    /// The name of this installation, where a cluster has several. Each then leaves the others' pods alone
    #[arg(long, env = "TWINAT_OWNER", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    owner: Option<String>,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.server.start_logging();
    if args.cleanup {
        return print_cleaned(
            &runtime()?.block_on(node::cleanup(&args.node_name, args.owner.as_deref()))?,
            args.output,
        );
    }
    let selection = Selection { node: args.node_name, pods: args.selector, namespaces: args.namespace_selector };
    let mode = if args.dry_run { Mode::DryRun } else { Mode::Program };
    let agent = node::run(
        selection,
        mode,
        args.deletion_grace_period,
        args.owner,
        args.server.no_fast_path,
        args.server.listen,
    );
    args.server.run_until_signal(agent, "stopping; all rules and routes stay in place")
}

fn print_cleaned(cleaned: &[CleanedPod], format: Format) -> anyhow::Result<ExitCode> {
    match format {
        Format::Json => print_json(&serde_json::json!({"pods": cleaned}))?,
        Format::Table if cleaned.is_empty() => writeln!(stdout(), "There was nothing to remove.")?,
        Format::Table => {
            for CleanedPod { pod, error, .. } in cleaned {
                match error {
                    None => writeln!(stdout(), "Removed the rules and routes of {pod}.")?,
                    Some(error) => writeln!(std::io::stderr(), "error: {pod}: {}", escape(error))?,
                }
            }
        }
    }
    let failed = cleaned.iter().any(|pod| pod.error.is_some());
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn node_name(text: &str) -> Result<String, String> {
    if !is_object_name(text) {
        return Err("not a node's name; write it as `kubectl get nodes` shows it".into());
    }
    Ok(text.into())
}

fn grace_period(text: &str) -> Result<Duration, String> {
    let period = Duration::parse(text)?;
    if period > MAX_GRACE {
        return Err("it is too long; use at most 7 days".into());
    }
    Ok(period)
}
