//! The reconciler of one pod, and the work inside the pod's namespace.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use tracing::Span;

use super::api::PodNetns;
use crate::daemon::{self, Agent, Config, Observer, Removed};
use crate::desired::EssentialAddress;
use crate::input::BadInput;
use crate::kernel::{self, Claim};

/// Its sockets keep the namespace alive.
pub struct End {
    agent: Agent,
    pub observer: Observer,
    /// The settings that it was last given.
    raw: Result<Config, BadInput>,
}

impl End {
    pub async fn start(netns: PodNetns, config: Config, essential: Vec<EssentialAddress>) -> Result<Self> {
        let raw = Ok(config.clone());
        let agent = inside(netns, move || Agent::start(Claim::take()?, config, essential)).await??;
        Ok(End { observer: agent.observer(), agent, raw })
    }

    /// Hands over settings that are new, and waits until they are in force or refused.
    pub async fn follow(&mut self, config: &Result<Config, BadInput>) {
        let same = match (config, &self.raw) {
            (Ok(new), Ok(old)) => Arc::ptr_eq(&new.raw, &old.raw),
            (Err(new), Err(old)) => new.0 == old.0,
            _ => false,
        };
        if same {
            return;
        }
        let handled = |observer: &Observer| {
            let stats = observer.snapshot().stats;
            stats.reloads + stats.failed_reloads
        };
        let before = handled(&self.observer);
        self.raw = config.clone();
        self.agent.reconfigure(config.clone());
        while handled(&self.observer) == before && self.observer.changed().await {}
    }

    /// Lets go of the namespace. The rules stay.
    pub async fn stop(self) {
        _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }
}

/// Removes the table and the routes. `None` if another agent runs there, whose they then are.
pub async fn clean(netns: PodNetns) -> Result<Option<Removed>> {
    match inside(netns, || daemon::cleanup(&Claim::take()?)).await? {
        Err(kernel::Error::AgentRunning) => Ok(None),
        removed => Ok(Some(removed?)),
    }
}

/// Runs `work` on a thread of its own, so that no thread that does anything else is ever in a pod's namespace.
async fn inside<T: Send + 'static>(netns: PodNetns, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let ((sender, receiver), span) = (oneshot::channel(), Span::current());
    let thread = std::thread::Builder::new().name("enter".into());
    thread
        .spawn(move || _ = sender.send(netns.enter().map(|()| span.in_scope(work))))
        .context("cannot start a thread")?;
    Ok(receiver.await.context("the thread in the pod's namespace ended")??)
}
