//! `twinat run --restart`: a parent process that outlives the agent.
//!
//! Kubernetes takes a pod out of service while one of its sidecars is down. With this as its first process, the
//! container stays up whatever becomes of the agent.

use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tracing::error;

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Runs this program with the same arguments but `--restart`, again and again, until SIGTERM or SIGINT.
pub async fn run() -> anyhow::Result<ExitCode> {
    let [mut hangup, mut terminate, mut interrupt] =
        [signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1).filter(|argument| argument != "--restart"));
    let mut delay = Duration::ZERO;
    let mut child: Option<Child> = None;
    loop {
        tokio::select! {
            () = tokio::time::sleep(delay), if child.is_none() => {
                child = command.spawn().inspect_err(|cause| error!("cannot start the agent: {cause}")).ok();
                delay = RESTART_DELAY;
            }
            Some(status) = async { Some(child.as_mut()?.wait().await) } => {
                error!("the agent ended ({}); its rules stay in force, and another one starts", status?);
                child = None;
            }
            _ = hangup.recv() => pass_on(child.as_ref(), Signal::SIGHUP),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    pass_on(child.as_ref(), Signal::SIGTERM);
    if let Some(child) = &mut child {
        child.wait().await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn pass_on(child: Option<&Child>, signal: Signal) {
    if let Some(pid) = child.and_then(Child::id) {
        _ = kill(Pid::from_raw(pid.cast_signed()), signal);
    }
}
