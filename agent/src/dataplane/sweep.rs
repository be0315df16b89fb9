//! The sweep streams the conntrack table, and does with each connection what the classifier says.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use tracing::info;
use twinat_netlink::conntrack::Conntrack;

use super::error::Error;
use super::interface::SweepScope;
use crate::intent::{CUT_MARK, Classifier, FlowAction, STALE_MARK, TUNNEL_MARK};

/// One sweep, on a thread of its own.
pub(super) struct Sweep {
    /// Set by the thread when it is done, or from outside to make it stop.
    stopped: Arc<AtomicBool>,
    thread: JoinHandle<Result<(), Error>>,
}

impl Sweep {
    /// From its own thread, it calls `when_ended` after each connection that it deletes or cuts, and `when_done` at last.
    pub fn start(
        classifier: Classifier,
        scope: SweepScope,
        when_ended: impl Fn() + Send + 'static,
        when_done: impl FnOnce() + Send + 'static,
    ) -> Result<Self, Error> {
        let stopped = Arc::new(AtomicBool::new(false));
        let flag = stopped.clone();
        let span = tracing::Span::current();
        let thread = std::thread::Builder::new().name("sweep".into()).spawn(move || {
            let result = span.in_scope(|| sweep(&classifier, scope, &flag, when_ended));
            flag.store(true, Ordering::SeqCst);
            when_done();
            result
        });
        Ok(Sweep { stopped, thread: thread.map_err(Error::at("start a thread to sweep connections"))? })
    }

    pub fn cancel(&self) {
        self.stopped.store(true, Ordering::SeqCst);
    }

    pub fn is_running(&self) -> bool {
        !self.stopped.load(Ordering::SeqCst)
    }

    pub fn join(self) -> Result<(), Error> {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn sweep(classifier: &Classifier, scope: SweepScope, stopped: &AtomicBool, when_ended: impl Fn()) -> Result<(), Error> {
    let mut reader = Conntrack::open()?;
    let mut editor = Conntrack::open()?;
    // Even an empty table takes milliseconds to walk.
    if reader.usage()?.entries == 0 {
        return Ok(());
    }
    let mut count = 0;
    let mut count_ended = |found: bool| {
        if found {
            count += 1;
            when_ended();
        }
    };
    let mut first_failure = None;
    let required_mark = if scope == SweepScope::Stale { STALE_MARK } else { 0 };
    reader.for_each(required_mark, |entry| {
        // The entry was read before this check. So if the sweep is not cancelled yet, the entry was made before any
        // change of the Intent, and the classifier is the right one for it.
        if stopped.load(Ordering::SeqCst) {
            return;
        }
        let edited = match classifier.audit(&entry.flow) {
            FlowAction::Keep => Ok(()),
            FlowAction::Adopt => editor.mark(&entry, TUNNEL_MARK, 0).map(drop),
            FlowAction::Delete => editor.delete(&entry).map(&mut count_ended),
            FlowAction::Cut => editor.mark(&entry, CUT_MARK, TUNNEL_MARK).map(&mut count_ended),
        };
        if let Err(error) = edited {
            first_failure.get_or_insert(error);
        }
    })?;
    if count > 0 {
        info!("deleted {count} tracked connections that disagreed with the plan");
    }
    first_failure.map_or(Ok(()), |error| Err(error.into()))
}
