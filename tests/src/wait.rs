//! Waiting for conditions. `LAB_TIMEOUT_SCALE` multiplies every timeout, for slow or emulated machines.

use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(10);

/// `duration` times `LAB_TIMEOUT_SCALE`.
pub fn scaled(duration: Duration) -> Duration {
    static SCALE: LazyLock<f64> = LazyLock::new(|| match std::env::var("LAB_TIMEOUT_SCALE") {
        Ok(text) if !text.is_empty() => text
            .parse()
            .ok()
            .filter(|scale| (0.1..=1000.0).contains(scale))
            .unwrap_or_else(|| panic!("LAB_TIMEOUT_SCALE is {text:?}: set it to a number from 0.1 to 1000")),
        _ => 1.0,
    });
    duration.mul_f64(*SCALE)
}

/// How long to wait for something that must happen. Only a failing test waits this long. It is shorter than the
/// agent's resync interval, so that the periodic resync cannot hide a missed event.
pub fn patience() -> Duration {
    scaled(Duration::from_secs(20))
}

/// How long to wait for something that must not happen.
pub fn brief() -> Duration {
    scaled(Duration::from_millis(400))
}

/// Polls until `probe` yields a value, and panics naming `what` when [`patience`] runs out.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(what, patience(), POLL, probe)
}

/// Like [`wait_for`], for what takes a cluster's controllers several steps. Each look costs a run of kubectl.
#[track_caller]
pub fn wait_for_cluster<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(what, 12 * patience(), 30 * POLL, probe)
}

#[track_caller]
fn poll<T>(what: &str, limit: Duration, pause: Duration, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < limit, "gave up after {:.0?} waiting for {what}", start.elapsed());
        sleep(pause.max(start.elapsed() / 20));
    }
}

/// Polls until `condition` holds, and panics naming `what` when [`patience`] runs out.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls for `duration`, and panics naming `what` as soon as `condition` does not hold.
#[track_caller]
pub fn holds_for(what: &str, duration: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < duration {
        assert!(condition(), "after {:.1?} this no longer held: {what}", start.elapsed());
        sleep(POLL * 5);
    }
}
