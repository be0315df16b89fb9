//! Steady traffic in the background, which ends when it is dropped.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::dial::{Connection, Dialer};
use crate::host::Greeting;
use crate::networks::ip;
use crate::process::lock;
use crate::wait::wait_until;

const PAUSE: Duration = Duration::from_millis(5);

/// What came of a [`Load`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tally {
    /// Answers, by the name of the host that gave them.
    pub answers: BTreeMap<String, u64>,
    /// Failures, by their message.
    pub failures: BTreeMap<String, u64>,
}

impl Tally {
    /// Panics unless `host` answered every attempt, and there was one.
    #[track_caller]
    pub fn assert_all_reached(&self, host: &str) {
        assert!(self.failures.is_empty() && self.answers.keys().eq([host]), "not all reached {host}: {self:?}");
    }
}

/// One new flow after another.
pub struct Load(Repeater<Tally>);

impl Load {
    /// Short TCP connections to a lab host.
    pub fn tcp(dialer: Dialer, address: impl ToString) -> Self {
        let address = ip(address);
        Self::of(PAUSE, move || dialer.ask(address))
    }

    /// Single datagrams to a lab host, each from a new port.
    pub fn udp(dialer: Dialer, address: impl ToString) -> Self {
        let address = ip(address);
        Self::of(PAUSE, move || dialer.ask_udp(address, b"load"))
    }

    /// Waits until one more attempt has ended.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        self.0.wait_for_progress();
    }

    /// Waits until each of `loads` has ended one more attempt, all in the same time.
    #[track_caller]
    pub(crate) fn wait_for_all<'a>(loads: impl Iterator<Item = &'a Self>) {
        let before: Vec<_> = loads.map(|load| (load, load.0.steps())).collect();
        wait_until("the background traffic to move on", || before.iter().all(|(load, steps)| load.0.steps() > *steps));
    }

    /// The tally so far.
    pub fn tally(&self) -> Tally {
        lock(&self.0.shared.report).clone()
    }

    /// Lets the last attempt end, and returns the tally.
    pub fn finish(self) -> Tally {
        self.0.finish()
    }

    /// Repeats `attempt`, with `pause` after each.
    pub(crate) fn of(pause: Duration, attempt: impl Fn() -> io::Result<Greeting> + Send + 'static) -> Self {
        Self(Repeater::start(move |tally: &Mutex<Tally>| {
            match attempt() {
                Ok(greeting) => *lock(tally).answers.entry(greeting.host).or_default() += 1,
                Err(error) => *lock(tally).failures.entry(error.to_string()).or_default() += 1,
            }
            thread::sleep(pause);
        }))
    }
}

/// What came of a [`Pulse`].
#[derive(Debug, Clone, Default)]
pub struct PulseReport {
    /// The number of echoes that came back.
    pub echoes: u64,
    /// The longest wait for one.
    pub longest_stall: Duration,
    /// Why the connection broke, if it did.
    pub broken: Option<String>,
}

/// One connection that is never quiet.
pub struct Pulse(Repeater<PulseReport>);

impl Pulse {
    /// Echoes a few bytes every few milliseconds.
    pub fn start(connection: Connection) -> Self {
        Self::of(connection, 64, PAUSE)
    }

    /// Echoes as much as the path carries.
    pub fn saturating(connection: Connection) -> Self {
        Self::of(connection, 4 << 20, Duration::ZERO)
    }

    /// The report so far.
    pub fn report(&self) -> PulseReport {
        lock(&self.0.shared.report).clone()
    }

    /// Panics unless an echo that starts after this call comes back.
    #[track_caller]
    pub fn assert_alive(&self) {
        self.0.wait_for_progress();
        self.0.wait_for_progress();
        assert_eq!(self.report().broken, None, "the open connection broke");
    }

    /// Lets the last echo end, and returns the report.
    pub fn finish(self) -> PulseReport {
        self.0.finish()
    }

    /// Echoes `length` bytes, with `pause` after each echo.
    pub(crate) fn of(connection: Connection, length: usize, pause: Duration) -> Self {
        Self(Repeater::start(move |report: &Mutex<PulseReport>| {
            if lock(report).broken.is_some() {
                return thread::sleep(PAUSE);
            }
            let start = Instant::now();
            let result = connection.echo(length);
            {
                let mut report = lock(report);
                report.longest_stall = report.longest_stall.max(start.elapsed());
                report.echoes += u64::from(result.is_ok());
                report.broken = result.err().map(|error| error.to_string());
            }
            thread::sleep(pause);
        }))
    }
}

/// A thread that repeats one step, and keeps a report.
struct Repeater<R> {
    shared: Arc<Shared<R>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared<R> {
    report: Mutex<R>,
    steps: AtomicU64,
    stopped: AtomicBool,
}

impl<R: Clone + Default + Send + 'static> Repeater<R> {
    fn start(step: impl Fn(&Mutex<R>) + Send + 'static) -> Self {
        let shared = Arc::new(Shared::default());
        let theirs = Arc::clone(&shared);
        let thread = thread::spawn(move || {
            while !theirs.stopped.load(Ordering::Relaxed) {
                step(&theirs.report);
                theirs.steps.fetch_add(1, Ordering::Relaxed);
            }
        });
        Self { shared, thread: Some(thread) }
    }

    fn steps(&self) -> u64 {
        self.shared.steps.load(Ordering::Relaxed)
    }

    #[track_caller]
    fn wait_for_progress(&self) {
        let before = self.steps();
        wait_until("the background traffic to move on", || self.steps() > before);
    }

    fn finish(mut self) -> R {
        self.shared.stopped.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.join().expect("the background traffic panicked");
        }
        lock(&self.shared.report).clone()
    }
}

impl<R> Drop for Repeater<R> {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::Relaxed);
    }
}
