//! `twinat node`: one agent for all selected pods on a Kubernetes node.

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use kube::core::Selector;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

use crate::cli::logging;
use crate::cli::output::{Format, print_json, stdout};
use crate::config::{LogFormat, Value};
use crate::input::BadInput;
use crate::kube::node::api::{Mode, is_object_name};
use crate::kube::node::{self, CleanedPod, Selection, selector};
use crate::stderr;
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
    /// Only in the namespaces with these labels
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    namespace_selector: Option<Selector>,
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
    /// Where /metrics, /healthz, /readyz and /status are served
    #[arg(long, env = "TWINAT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9470")]
    #[arg(value_parser = <SocketAddr as Value>::parse)]
    listen: SocketAddr,
    /// The format of the log on stderr
    #[arg(long, env = "TWINAT_LOG_FORMAT", value_name = "text|json", default_value = "text")]
    #[arg(value_parser = <LogFormat as Value>::parse)]
    log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, env = "TWINAT_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(value_parser = <tracing::Level as Value>::parse)]
    log_level: tracing::Level,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = args.log_format;
    logging::init(format, args.log_level);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if args.cleanup {
        return print_cleaned(&runtime.block_on(node::cleanup(&args.node_name))?, args.output);
    }
    stderr::start_queue();
    let result = runtime.block_on(run_until_signal(args));
    // Do not wait for blocking threads: one may be stuck reading a file in some pod.
    runtime.shutdown_background();
    match result {
        // With JSON logs, the fatal error is a JSON line too, so that a log collector can parse it.
        Err(cause) if format == LogFormat::Json && !cause.is::<BadInput>() => {
            error!("{}", escape(&format!("{cause:#}")));
            Ok(ExitCode::FAILURE)
        }
        result => result.map(|()| ExitCode::SUCCESS),
    }
}

async fn run_until_signal(args: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let selection = Selection { node: args.node_name, pods: args.selector, namespaces: args.namespace_selector };
    let mode = if args.dry_run { Mode::DryRun } else { Mode::Program };
    tokio::select! {
        Err(error) = node::run(selection, mode, args.deletion_grace_period, args.listen) => return Err(error),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping; all rules and routes stay in place");
    Ok(())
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
