//! Notices a control loop that is stuck. It watches all loops of the process, since only a restart frees one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use tracing::{Span, error};

/// A loop is stuck once it is this late. A round with the largest plan takes a few seconds.
const MAX_DELAY: Duration = Duration::from_secs(10);

static LOOPS: Mutex<Vec<Weak<Mutex<Progress>>>> = Mutex::new(Vec::new());

/// One loop's signs of life. The loop is watched until this is dropped.
pub(super) struct Heartbeat(Arc<Mutex<Progress>>);

struct Progress {
    /// When the loop began its present work or, while it sleeps, when it will wake.
    due: Instant,
    /// The loop's own span, which names its pod in the log.
    span: Span,
    is_logged_as_stuck: bool,
}

impl Heartbeat {
    /// The loop counts as working from now on.
    pub fn start() -> Self {
        let progress = Progress { due: Instant::now(), span: Span::current(), is_logged_as_stuck: false };
        let progress = Arc::new(Mutex::new(progress));
        let mut loops = lock(&LOOPS);
        loops.retain(|other| other.strong_count() > 0);
        loops.push(Arc::downgrade(&progress));
        Heartbeat(progress)
    }

    /// Runs `sleep`, which should return by `deadline`. The loop counts as working from when it does.
    pub fn sleep_until(&self, deadline: Instant, sleep: impl FnOnce()) {
        self.set_due(deadline.max(Instant::now()));
        sleep();
        self.set_due(Instant::now());
    }

    fn set_due(&self, due: Instant) {
        let mut progress = lock(&self.0);
        progress.due = due;
        progress.is_logged_as_stuck = false;
    }
}

/// Says for how long a loop has been stuck, if any is, and logs each such loop once.
pub(super) fn check() -> Result<(), String> {
    let mut result = Ok(());
    for progress in lock(&LOOPS).iter().filter_map(Weak::upgrade) {
        let mut progress = lock(&progress);
        let delay = progress.due.elapsed();
        if delay <= MAX_DELAY {
            continue;
        }
        let fault = format!("the control loop has been stuck for {} s; restart the agent", delay.as_secs());
        if !progress.is_logged_as_stuck {
            progress.span.in_scope(|| error!("{fault}"));
            progress.is_logged_as_stuck = true;
        }
        result = Err(fault);
    }
    result
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
