//! What the commands for Kubernetes share: values of flags, and the flags and the life of a server.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

use super::logging;
use crate::config::{LogFormat, Value};
use crate::input::BadInput;
use crate::kube::node::api::is_object_name;
use crate::stderr;
use crate::text::escape;

/// The flags of a command that runs in a cluster until it is stopped.
#[derive(clap::Args)]
pub struct ServerArgs {
    /// Where /metrics, /healthz, /readyz and /status are served
    #[arg(long, env = "TWINAT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9470")]
    #[arg(value_parser = <SocketAddr as Value>::parse)]
    pub listen: SocketAddr,
    /// Switch the fast path off in every pod, whatever its settings say
    #[arg(long)]
    pub no_fast_path: bool,
    /// The format of the log on stderr
    #[arg(long, env = "TWINAT_LOG_FORMAT", value_name = "text|json", default_value = "text")]
    #[arg(value_parser = <LogFormat as Value>::parse)]
    log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, env = "TWINAT_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(value_parser = <tracing::Level as Value>::parse)]
    log_level: tracing::Level,
}

impl ServerArgs {
    pub fn start_logging(&self) {
        logging::init(self.log_format, self.log_level);
    }

    /// Runs `server` until SIGTERM or SIGINT, and then logs `farewell`.
    pub fn run_until_signal(
        &self,
        server: impl Future<Output = anyhow::Result<Infallible>>,
        farewell: &str,
    ) -> anyhow::Result<ExitCode> {
        let runtime = runtime()?;
        stderr::start_queue();
        let result = runtime.block_on(async {
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            tokio::select! {
                Err(error) = server => return Err(error),
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            info!("{farewell}");
            Ok(())
        });
        // Do not wait for blocking threads: one may be stuck reading a file in some pod.
        runtime.shutdown_background();
        match result {
            // With JSON logs, the fatal error is a JSON line too, so that a log collector can parse it.
            Err(cause) if self.log_format == LogFormat::Json && !cause.is::<BadInput>() => {
                error!("{}", escape(&format!("{cause:#}")));
                Ok(ExitCode::FAILURE)
            }
            result => result.map(|()| ExitCode::SUCCESS),
        }
    }
}

pub fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

pub fn image(text: &str) -> Result<String, &'static str> {
    let is_valid = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./:@_-[]".contains(c));
    is_valid
        .then(|| text.into())
        .ok_or("not an image; write it as REGISTRY/twinat:TAG or REGISTRY/twinat@sha256:DIGEST")
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.into()).ok_or("not a name in Kubernetes; use small letters, digits, - and .")
}

/// From a second to a year.
pub fn period(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(365 * 24 * 3600);
    Some(Duration::parse(text)?).filter(|period| allowed.contains(period)).ok_or_else(|| "use from 1s to 365d".into())
}
