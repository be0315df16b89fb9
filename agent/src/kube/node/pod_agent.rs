//! Runs the daemon of `twinat run` inside one pod's network namespace, and removes what it made.

use std::sync::Arc;

use anyhow::Result;

use super::api::PodNetns;
use super::netns::run_inside;
use crate::daemon::{self, Agent, Observer, Removed};
use crate::dataplane::{self, Claim};
use crate::input::BadInput;
use crate::intent::EssentialAddress;
use crate::profile::Config;

/// A running daemon. Its sockets keep the pod's namespace alive, so it must be stopped when the pod goes.
pub struct PodAgent {
    agent: Agent,
    pub observer: Observer,
    /// The settings that it was last given, even if it refused them.
    last_config: Result<Config, BadInput>,
}

impl PodAgent {
    pub async fn start(netns: PodNetns, config: Config, essential: Vec<EssentialAddress>) -> Result<Self> {
        let last_config = Ok(config.clone());
        let agent = run_inside(netns, move || Agent::start(Claim::take()?, config, essential)).await??;
        Ok(PodAgent { observer: agent.observer(), agent, last_config })
    }

    /// If the settings are new, hands them to the daemon and waits until it has applied or refused them.
    pub async fn reconfigure(&mut self, config: &Result<Config, BadInput>) {
        let is_unchanged = match (config, &self.last_config) {
            // An annotation is parsed once, so unchanged settings are the same allocation.
            (Ok(new), Ok(old)) => Arc::ptr_eq(&new.raw, &old.raw),
            (Err(new), Err(old)) => new.0 == old.0,
            _ => false,
        };
        if is_unchanged {
            return;
        }
        let before = self.finished_reloads();
        self.last_config = config.clone();
        self.agent.reconfigure(config.clone());
        while self.finished_reloads() == before {
            let is_running = self.observer.changed().await;
            if !is_running {
                break;
            }
        }
    }

    /// Stops the daemon, which releases the namespace. The rules stay.
    pub async fn stop(self) {
        // Dropping it waits for its thread.
        _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }

    fn finished_reloads(&self) -> u64 {
        let stats = self.observer.snapshot().stats;
        stats.reloads + stats.failed_reloads
    }
}

/// Removes the table and the routes. It returns `None` and removes nothing if another agent runs in the namespace.
pub async fn remove_rules(netns: PodNetns) -> Result<Option<Removed>> {
    match run_inside(netns, || daemon::cleanup(&Claim::take()?)).await? {
        Err(daemon::Error::DataPlane(dataplane::Error::AgentRunning)) => Ok(None),
        removed => Ok(Some(removed?)),
    }
}
