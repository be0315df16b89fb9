//! Sweeps the conntrack table, on a thread of its own: a large table takes long, and must not delay a repair.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::eventfd::EventFd;
use tracing::{info, warn};

use super::verdict::{Judge, Verdict};
use crate::desired::{STALE_MARK, TUNNEL_MARK};
use crate::kernel::Error;
use crate::kernel::conntrack::Conntrack;

const RETRY: Duration = Duration::from_secs(5);

/// How much a sweep does. Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Deletes the entries that the rules marked as stale. The kernel picks them out.
    Stale,
    All,
}

pub struct Sweeper {
    wanted: Option<Scope>,
    running: Option<Running>,
    /// Set by a sweep that failed.
    failed: Arc<AtomicBool>,
    retry_at: Option<Instant>,
    deleted: Arc<AtomicU64>,
    waker: Arc<EventFd>,
}

struct Running {
    scope: Scope,
    /// Set by the thread when it is done, or from outside to make it stop.
    over: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

/// Marks the tunnel's connections, and deletes none. It runs before the first rules, which admit only marked replies.
pub fn adopt(judge: &Judge) -> Result<(), Error> {
    let (mut dump, mut editor) = (Conntrack::open()?, Conntrack::open()?);
    dump.for_each(0, |entry| {
        if judge.verdict(&entry.flow) == Verdict::Adopt {
            // The sweep that follows reports a failure.
            _ = editor.mark(&entry, TUNNEL_MARK);
        }
    })
}

/// Streams the table, and counts its deletions in `deleted`. It changes nothing more once `stop` is set.
pub fn sweep(judge: &Judge, scope: Scope, stop: &AtomicBool, deleted: &AtomicU64) -> Result<(), Error> {
    let (mut dump, mut editor) = (Conntrack::open()?, Conntrack::open()?);
    // Even an empty table takes milliseconds to walk.
    if dump.usage()?.entries == 0 {
        return Ok(());
    }
    let (mut count, mut failure) = (0, None);
    dump.for_each(if scope == Scope::Stale { STALE_MARK } else { 0 }, |entry| {
        // The entry was read before this check, so if it passes, the entry is older than any change of plan.
        let edited = match judge.verdict(&entry.flow) {
            _ if stop.load(Ordering::SeqCst) => return,
            Verdict::Keep => return,
            Verdict::Adopt => editor.mark(&entry, TUNNEL_MARK).map(drop),
            Verdict::Delete => editor.delete(&entry).map(|found| {
                count += u64::from(found);
                deleted.fetch_add(found.into(), Ordering::Relaxed);
            }),
        };
        failure = failure.take().or(edited.err());
    })?;
    if count > 0 {
        info!("deleted {count} tracked connections that disagreed with the plan");
    }
    failure.map_or(Ok(()), Err)
}

impl Sweeper {
    /// `waker` is signalled when a sweep ends.
    pub fn new(waker: Arc<EventFd>) -> Self {
        Sweeper { wanted: None, running: None, failed: Arc::default(), retry_at: None, deleted: Arc::default(), waker }
    }

    pub fn want(&mut self, scope: Scope) {
        self.wanted = self.wanted.max(Some(scope));
    }

    /// Call this before the plan changes: a sweep by the old plan would take the new connections for wrong.
    pub fn interrupt(&mut self) {
        if let Some(running) = self.running.as_ref().filter(|running| !running.over.swap(true, Ordering::SeqCst)) {
            self.want(running.scope);
        }
    }

    /// Whether a sweep is wanted, and none is running.
    pub fn is_due(&mut self, now: Instant) -> bool {
        self.running.take_if(|running| running.over.load(Ordering::SeqCst));
        if self.failed.swap(false, Ordering::SeqCst) {
            self.retry_at = Some(now + RETRY);
        }
        if self.retry_at.take_if(|at| now >= *at).is_some() {
            self.want(Scope::All);
        }
        self.wanted.is_some() && self.running.is_none()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn start(&mut self, judge: Judge) {
        let Some(scope) = self.wanted else { return };
        let over = Arc::new(AtomicBool::new(false));
        let (stop, deleted, waker) = (over.clone(), self.deleted.clone(), self.waker.clone());
        let (failed, span) = (self.failed.clone(), tracing::Span::current());
        let thread = std::thread::Builder::new().name("sweep".into()).spawn(move || {
            if let Err(error) = span.in_scope(|| sweep(&judge, scope, &stop, &deleted)) {
                warn!(parent: &span, "{error}; trying the sweep again");
                failed.store(true, Ordering::SeqCst);
            }
            stop.store(true, Ordering::SeqCst);
            _ = waker.write(1);
        });
        match thread {
            Ok(thread) => (self.wanted, self.running) = (None, Some(Running { scope, over, thread })),
            Err(cause) => warn!("cannot start a thread to sweep connections: {cause}"),
        }
    }

    pub fn deleted(&self) -> u64 {
        self.deleted.load(Ordering::Relaxed)
    }
}

/// The thread would keep its namespace alive.
impl Drop for Sweeper {
    fn drop(&mut self) {
        self.interrupt();
        self.running.take().map(|running| running.thread.join());
    }
}
