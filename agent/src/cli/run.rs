//! `twinat run`: the daemon.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::bail;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

use super::arguments::runtime;
use super::{logging, supervisor};
use crate::config::{LogFormat, RawSettings, SettingsArgs};
use crate::daemon::watch::ConfigFile;
use crate::daemon::{self, Agent, Observer, essential, http, metrics};
use crate::dataplane::Claim;
use crate::dns::Forwarder;
use crate::input::BadInput;
use crate::profile::Config;
use crate::stderr;
use crate::text::escape;

const EXAMPLES: &str = "\
Examples:
  twinat run --side seed  --seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16
  twinat run --side shoot --seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16 --set-sysctls
  twinat run --config /etc/twinat/twinat.yaml

The config file is read again on SIGHUP, and when it changes. Stopping the agent leaves its rules and routes in place; \
`twinat cleanup` removes them.";

/// Program this end of the tunnel, and keep it so
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Apply the rules and routes, and exit. Nothing locks or repairs them afterwards
    #[arg(long)]
    once: bool,
    /// With --once: succeed if the rules are in force, even while forwarding is still off
    #[arg(long, requires = "once")]
    rules_only: bool,
    /// Run the agent as a child process, and start it again whenever it ends
    #[arg(long, conflicts_with = "once")]
    restart: bool,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Only a regular file can be read again. A pipe would then seem empty, or block.
    let (file, raw) = args.settings.config().filter(|path| path.is_file()).map(ConfigFile::open).unzip();
    let config = Config::new(args.settings.raw_with(raw.unwrap_or_else(|| args.settings.file())))?;
    let format = config.process.log_format;
    logging::init(format, config.process.log_level);

    if args.restart {
        return runtime()?.block_on(supervisor::run());
    }

    let ran = Claim::take().map_err(anyhow::Error::from).and_then(|claim| match args.once {
        true => once(&claim, config, args.rules_only),
        false => {
            stderr::start_queue();
            runtime()?.block_on(keep(claim, config, &args.settings, file))
        }
    });
    let ran = ran.map_err(|cause| match cause.downcast_ref() {
        Some(daemon::Error::Settings(faults)) => faults.clone().into(),
        _ => cause,
    });
    match ran {
        // Whatever collects a JSON log would lose a line of plain text.
        Err(cause) if format == LogFormat::Json => {
            error!("{}", escape(&format!("{cause:#}")));
            Ok(if cause.is::<BadInput>() { ExitCode::from(2) } else { ExitCode::FAILURE })
        }
        ran => ran.map(|()| ExitCode::SUCCESS),
    }
}

fn once(claim: &Claim, config: Config, rules_only: bool) -> anyhow::Result<()> {
    match &daemon::apply_once(claim, config, essential::own())?[..] {
        [] => Ok(()),
        _ if rules_only => Ok(()),
        faults => bail!(faults.join("; ")),
    }
}

async fn keep(claim: Claim, config: Config, args: &SettingsArgs, mut file: Option<ConfigFile>) -> anyhow::Result<()> {
    let [mut hangup, mut terminate, mut interrupt] =
        [signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let listener = http::bind(config.process.listen)?;
    let agent = Agent::start(claim, config, essential::own())?;
    let mut observer = agent.observer();
    let local = tokio::net::UnixListener::bind(http::LOCAL_SOCKET).ok();
    let mut server = std::pin::pin!(http::serve(listener, local, Arc::new(agent.observer())));
    let reload = |file: RawSettings| agent.reconfigure(Config::new(args.raw_with(file)));
    if let Some(file) = &mut file {
        file.watch();
    }

    let mut forwarder = Forwarder::default();
    loop {
        let snapshot = observer.snapshot();
        forwarder.follow(&snapshot.config.intent);
        tell_systemd(&snapshot.faults);
        tokio::select! {
            Err(error) = &mut server => return Err(error.into()),
            alive = observer.changed() => if !alive {
                bail!("the agent's thread ended; its rules stay in place");
            },
            Some(raw) = async { Some(file.as_mut()?.changed().await) } => reload(raw),
            _ = hangup.recv() => match &mut file {
                Some(file) => reload(file.read_now()),
                None if args.config().is_some() => info!("the --config is no regular file, so it is not read again"),
                None => info!("there is no --config to read again"),
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    info!("stopping; the rules and routes stay in place");
    Ok(())
}

impl http::Pages for Observer {
    fn metrics(&self) -> String {
        metrics::of_agent(self)
    }

    fn faults(&self) -> Vec<String> {
        self.snapshot().faults
    }

    fn status(&self, _query: Option<&str>) -> Result<String, String> {
        serde_json::to_string(&Observer::status(self)).map_err(|error| error.to_string())
    }

    fn cached_flows(&self, _query: Option<&str>) -> Result<Vec<u32>, String> {
        Ok(Observer::cached_flows(self))
    }
}

/// It does nothing unless systemd started this process.
fn tell_systemd(faults: &[String]) {
    _ = match faults.first() {
        None => sd_notify::notify(&[NotifyState::Ready, NotifyState::Status("ready")]),
        Some(fault) => sd_notify::notify(&[NotifyState::Status(fault)]),
    };
}
