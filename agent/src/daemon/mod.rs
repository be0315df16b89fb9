//! The daemon. One thread keeps one network namespace as its settings say, and others may watch it.
//!
//! The thread waits in `poll` for kernel events, datagrams, commands and its next deadline. It shares no lock with
//! the HTTP listener for longer than it takes to copy a [`Snapshot`], so no client can delay a repair.

pub mod essential;
pub mod http;
mod keeper;
mod observer;
mod reconciler;
mod reload;
mod role;
mod routes;
mod seed;
mod shoot;
mod sweep;
mod verdict;
pub mod watch;
mod worker;

use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use nix::sys::eventfd::{EfdFlags, EventFd};

pub use observer::{DURATION_BUCKETS, Observer, Snapshot, Stats};
pub use reconciler::Trigger;

use crate::config::{LockMode, RawSettings, Settings};
use crate::desired::EssentialAddress;
use crate::input::BadInput;
use crate::kernel::nft::{Nft, features};
use crate::kernel::{Claim, Error, Rtnl};
use observer::Gauges;
use worker::{Command, Worker};

/// Valid settings, and how they were written.
#[derive(Clone, Debug)]
pub struct Config {
    pub raw: Arc<RawSettings>,
    pub settings: Arc<Settings>,
}

/// A running agent. Dropping it stops the thread and closes its sockets, and leaves the rules and routes in place.
pub struct Agent {
    commands: mpsc::Sender<Command>,
    waker: Arc<EventFd>,
    snapshot: tokio::sync::watch::Receiver<Snapshot>,
    gauges: Arc<Mutex<Gauges>>,
    thread: Option<JoinHandle<()>>,
}

/// What `cleanup` removed.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Removed {
    pub table: bool,
    pub routes: usize,
}

impl Config {
    pub fn new(raw: RawSettings) -> Result<Self, BadInput> {
        Ok(Config { settings: raw.settings()?.into(), raw: raw.into() })
    }
}

impl Agent {
    /// Programs the calling thread's network namespace, and then keeps it so from a new thread, which logs in the
    /// caller's span. It fails only if trying again would not help.
    pub fn start(claim: Claim, config: Config, essential: Vec<EssentialAddress>) -> Result<Self, Error> {
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let waker = Arc::new(waker.map_err(|errno| Error::at("open an event descriptor")(errno.into()))?);
        let mut worker = Worker::new(config, essential, waker.clone())?;
        let gauges = Arc::new(Mutex::new(Gauges::open()?));
        worker.first_round()?;

        let (publisher, snapshot) = tokio::sync::watch::channel(worker.snapshot(Instant::now()));
        let (commands, inbox) = mpsc::channel();
        let span = tracing::Span::current();
        let thread = std::thread::Builder::new().name("agent".into()).spawn(move || {
            span.in_scope(|| worker.run(&inbox, &publisher));
            // Only now that the table's lock is released may another agent come.
            drop(claim);
        });
        Ok(Agent { commands, waker, snapshot, gauges, thread: Some(thread.map_err(Error::at("start a thread"))?) })
    }

    /// Changes the settings. Bad ones, and those that the kernel refuses, are logged and counted, and change nothing.
    pub fn reconfigure(&self, config: Result<Config, BadInput>) {
        self.send(Command::Reconfigure(config));
    }

    /// It does not keep the agent or its namespace alive.
    pub fn observer(&self) -> Observer {
        Observer::new(self.snapshot.clone(), Arc::downgrade(&self.gauges))
    }

    fn send(&self, command: Command) {
        _ = self.commands.send(command);
        _ = self.waker.write(1);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.send(Command::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Programs the calling thread's namespace once, and returns why it is not ready. No table stays locked, since a
/// lock needs a process to hold it.
pub fn apply_once(_claim: &Claim, mut config: Config, essential: Vec<EssentialAddress>) -> Result<Vec<String>, Error> {
    if config.settings.lock == LockMode::Require && !features::can_lock(&mut Nft::open()?)? {
        return Err(Error::CannotLock);
    }
    Arc::make_mut(&mut config.settings).lock = LockMode::Off;
    worker::once(&config, essential)
}

/// Removes the table and the routes from the calling thread's namespace. After a failure it removes what it can.
pub fn cleanup(_claim: &Claim) -> Result<Removed, Error> {
    let mut nft = Nft::open()?;
    nft.find_released()?;
    // The routes go first, so that nothing enters the tunnel without the rules.
    let routes = Rtnl::open().and_then(|mut rtnl| routes::remove_all(&mut rtnl));
    Ok(Removed { table: nft.remove()?, routes: routes? })
}
