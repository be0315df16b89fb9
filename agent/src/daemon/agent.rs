//! The ways to use the daemon: keep a namespace, program it once, or clean it up.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use tracing::{info, warn};

use super::controller::{Command, Controller};
use super::error::Error;
use super::observer::{CounterReader, Observer};
use super::routes;
use super::snapshot::Snapshot;
use super::watchdog::Heartbeat;
use crate::dataplane::{self, Claim, DataPlane, Kernel, Waker, features};
use crate::input::BadInput;
use crate::intent::EssentialAddress;
use crate::peer::{self, Sessions};
use crate::profile::Config;
use crate::status::{FastPathMode, LockMode, Protection};

/// A running agent. Dropping it stops the thread and closes its sockets, and leaves the rules and routes in place.
pub struct Agent {
    commands: mpsc::Sender<Command>,
    waker: Waker,
    snapshot: tokio::sync::watch::Receiver<Snapshot>,
    counters: Arc<Mutex<CounterReader>>,
    thread: Option<JoinHandle<()>>,
}

/// What `cleanup` removed.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Removed {
    pub table: bool,
    pub routes: usize,
}

impl Agent {
    /// Programs the calling thread's network namespace, and then keeps it so from a new thread, which logs in the
    /// caller's span. It fails only if trying again would not help.
    pub fn start(claim: Claim, config: Config, essential: Vec<EssentialAddress>) -> Result<Self, Error> {
        let heartbeat = Heartbeat::start();
        let intent = config.intent.clone();
        let mut kernel = Kernel::open()?;
        if config.daemon.fast_path.mode == FastPathMode::Require {
            // A refusal must come before any change.
            kernel.configure_fast_path(config.daemon.fast_path, &intent)?;
        }
        let (waker, fast_path) = (kernel.waker(), kernel.fast_path());
        let mut controller = Controller::new(kernel, Sessions::new(peer::open_online), config, essential)?;
        let counters = Arc::new(Mutex::new(CounterReader::open(fast_path, &intent)?));
        if let Some(error) = controller.round().into_iter().find(Error::is_permanent) {
            controller.give_up();
            return Err(error);
        }
        controller.configure_fast_path()?;
        info!("keeping {}", intent.summary());
        if intent.lock == LockMode::Auto && controller.rules_are_in_force() {
            match controller.snapshot().protection {
                Protection::Lock => {}
                Protection::Guard => info!("this kernel cannot lock the table, so a protected copy guards it instead"),
                Protection::None => {
                    warn!("this kernel can neither lock nor guard the table, so damage to it is only repaired")
                }
            }
        }
        controller.log_faults();

        let (publisher, snapshot) = tokio::sync::watch::channel(controller.snapshot());
        let (commands, inbox) = mpsc::channel();
        let span = tracing::Span::current();
        let thread = std::thread::Builder::new().name("agent".into()).spawn(move || {
            let _span = span.enter();
            loop {
                controller.wait(&heartbeat);
                if controller.step(&inbox, &publisher).is_break() {
                    break;
                }
            }
            // Another agent may come only after this one's lock on the table is released.
            drop(controller);
            drop(claim);
        });
        let thread = thread.map_err(dataplane::Error::at("start a thread"))?;
        Ok(Agent { commands, waker, snapshot, counters, thread: Some(thread) })
    }

    /// Changes the settings. Bad ones, and those that the kernel refuses, are logged and counted, and change nothing.
    pub fn reconfigure(&self, config: Result<Config, BadInput>) {
        self.send(Command::Reconfigure(config));
    }

    /// It does not keep the agent or its namespace alive.
    pub fn observer(&self) -> Observer {
        Observer::new(self.snapshot.clone(), Arc::downgrade(&self.counters))
    }

    fn send(&self, command: Command) {
        _ = self.commands.send(command);
        self.waker.wake();
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.send(Command::Stop);
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

/// Runs the daemon's first round in the calling thread's namespace, and returns why that is not ready. The table is
/// neither locked nor guarded, and there is no fast path, since those need a process to hold them.
pub fn apply_once(_claim: &Claim, mut config: Config, essential: Vec<EssentialAddress>) -> Result<Vec<String>, Error> {
    let mut kernel = Kernel::open()?;
    if config.intent.lock == LockMode::Require && !features::can_lock(kernel.table().nftables())? {
        return Err(dataplane::Error::CannotLock.into());
    }
    Arc::make_mut(&mut config.intent).lock = LockMode::Off;
    let summary = config.intent.summary();

    let mut controller = Controller::new(kernel, Sessions::new(peer::open_offline), config, essential)?;
    if let Some(error) = controller.round().into_iter().next() {
        controller.give_up();
        return Err(error);
    }
    info!("applied {summary}");
    controller.finish_sweep()?;
    Ok(controller.snapshot().faults)
}

/// Removes the table and the routes from the calling thread's namespace. After a failure it removes what it can.
pub fn cleanup(_claim: &Claim) -> Result<Removed, Error> {
    let mut kernel = Kernel::open()?;
    kernel.table().exists_once_released()?;
    // The routes go first, so that nothing enters the tunnel without the rules.
    let routes = kernel.network().and_then(|network| {
        routes::delete_unwanted(&mut kernel, &network, &BTreeSet::new())?;
        Ok(network.own_routes.len())
    });
    let table = kernel.table().delete()?;
    Ok(Removed { table, routes: routes? })
}
