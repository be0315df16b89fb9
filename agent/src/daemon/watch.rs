//! Notices when the config file has changed, and is complete.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
use tokio::net::unix::pipe::Receiver;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use crate::config::{RawSettings, read_config};

/// For file systems that send no events.
const POLL: Duration = Duration::from_secs(5);
/// Editors save in several steps.
const SETTLE: Duration = Duration::from_millis(20);

pub struct ConfigFile {
    path: PathBuf,
    /// The text as it was last read, or why it could not be.
    last_read: Result<String, String>,
    /// The last text that was not cut short.
    last_complete: String,
    /// The inotify descriptor, and a copy of it that tokio can wait for.
    events: Option<(Inotify, Receiver)>,
    /// The file itself, which a bind mount or a link may hide from its folder's watch.
    file: Option<WatchDescriptor>,
    /// Someone has written to it, and has not closed it yet.
    open_for_writing: bool,
    /// What the events since the last read say of the present text.
    arrival: Option<Arrival>,
    /// The device and the inode at the last read.
    identity: Option<(u64, u64)>,
    next_read: Instant,
}

/// How a text got into the file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    /// By writes to the file itself, which may have stopped anywhere.
    Written,
    /// In one step: another file was renamed to it, or a link was swapped.
    Replaced,
}

impl ConfigFile {
    /// Reads the file for the first time.
    pub fn open(path: &Path) -> (Self, RawSettings) {
        let mut file = ConfigFile {
            path: path.into(),
            last_read: Ok(String::new()),
            last_complete: String::new(),
            events: None,
            file: None,
            open_for_writing: false,
            arrival: None,
            identity: None,
            next_read: Instant::now(),
        };
        let raw = file.read_now();
        (file, raw)
    }

    /// Starts to listen for changes. It needs a runtime.
    pub fn watch(&mut self) {
        let open = || {
            let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
            let readiness = Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)?;
            std::io::Result::Ok((inotify, readiness))
        };
        self.events = open().inspect_err(|cause| warn!("cannot watch the config ({cause}), so it is polled")).ok();
    }

    /// Reads the file whether or not it has changed.
    pub fn read_now(&mut self) -> RawSettings {
        self.last_read = self.read();
        self.take_events();
        let arrival = self.take_arrival();
        self.parse(arrival)
    }

    /// Waits until the file holds something new. It is safe to cancel.
    pub async fn changed(&mut self) -> RawSettings {
        loop {
            match &self.events {
                Some((_, readiness)) => {
                    _ = timeout_at(self.next_read, readiness.readable()).await;
                    // This clears the readiness. The events are read below.
                    _ = readiness.try_io(|| Err::<(), _>(ErrorKind::WouldBlock.into()));
                }
                None => sleep(self.next_read - Instant::now()).await,
            }
            self.take_events();
            if Instant::now() < self.next_read {
                continue;
            }
            self.next_read = Instant::now() + POLL;
            self.add_watches();
            let text = self.read();
            // A write that began during the reading causes another one.
            if self.take_events() || self.open_for_writing {
                continue;
            }
            let arrival = self.take_arrival();
            // A text that seemed cut short gets another chance when it comes in one step.
            let is_confirmed =
                arrival == Arrival::Replaced && text.as_ref().is_ok_and(|text| *text != self.last_complete);
            if text != self.last_read || is_confirmed {
                self.last_read = text;
                return self.parse(arrival);
            }
        }
    }

    fn read(&self) -> Result<String, String> {
        // Opening a pipe would block until it has a writer.
        if self.path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err("it is no longer a regular file".into());
        }
        read_config(&self.path).map_err(|error| error.to_string())
    }

    /// Without an event for the file itself, a new inode shows that it was replaced.
    fn take_arrival(&mut self) -> Arrival {
        let identity = self.path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let by_identity = if identity == self.identity { Arrival::Written } else { Arrival::Replaced };
        self.identity = identity;
        self.arrival.take().unwrap_or(by_identity)
    }

    fn parse(&mut self, arrival: Arrival) -> RawSettings {
        let name = self.path.display().to_string();
        let text = match &self.last_read {
            Ok(text) => text,
            Err(cause) => return RawSettings::unreadable(&name, cause),
        };
        let raw = RawSettings::from_text(&name, text);
        if seems_cut_short(text, &self.last_complete, arrival) {
            return raw.with_fault(format!("{name} seems cut short; if it is meant so, end it with a comment line"));
        }
        self.last_complete = text.clone();
        raw
    }

    /// Watches are renewed at each read, since links may lead elsewhere by then.
    fn add_watches(&mut self) {
        let Some((inotify, _)) = &self.events else { return };
        let writes = Flags::IN_MODIFY | Flags::IN_CLOSE_WRITE;
        let file = inotify.add_watch(&self.path, writes | Flags::IN_DELETE_SELF | Flags::IN_MOVE_SELF).ok();
        if let Some(former) = std::mem::replace(&mut self.file, file).filter(|&former| Some(former) != file) {
            _ = inotify.rm_watch(former);
        }
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        _ = inotify.add_watch(folder, writes | Flags::IN_CREATE | Flags::IN_MOVED_TO | Flags::IN_DELETE);
    }

    /// Whether any event may concern the file. If so, the next read is soon.
    fn take_events(&mut self) -> bool {
        let mut concerned = false;
        while let Some(events) = self.events.as_ref().and_then(|(inotify, _)| inotify.read_events().ok()) {
            for event in events {
                let name: Option<&OsStr> = event.name.as_deref();
                if Some(event.wd) == self.file || name.is_some() && name == self.path.file_name() {
                    self.open_for_writing = event.mask.contains(Flags::IN_MODIFY);
                    if event.mask.contains(Flags::IN_MODIFY) {
                        self.arrival = Some(Arrival::Written);
                    } else if event.mask.contains(Flags::IN_MOVED_TO) {
                        self.arrival = Some(Arrival::Replaced);
                    }
                    concerned = true;
                }
                // Kubernetes swaps a link of another name, and after an overflow anything may have happened.
                concerned |= event.mask.intersects(Flags::IN_MOVED_TO | Flags::IN_Q_OVERFLOW);
                self.open_for_writing &= !event.mask.contains(Flags::IN_Q_OVERFLOW);
            }
        }
        if concerned {
            self.next_read = self.next_read.min(Instant::now() + SETTLE);
        }
        concerned
    }
}

/// A writer that died leaves only the start of the file, which may still be valid: `/16` cut short is `/1`.
fn seems_cut_short(text: &str, former: &str, arrival: Arrival) -> bool {
    if text.trim().is_empty() {
        return !former.trim().is_empty();
    }
    let lost = former.strip_prefix(text).filter(|_| !text.ends_with('\n'));
    let lost_in_line = lost.and_then(|lost| lost.lines().next()).unwrap_or_default();
    let ends_in_a_word = !lost_in_line.starts_with([',', '=', ' ', '\t']);
    // A file that came in one step was finished, unless even its last word is broken off.
    !lost_in_line.trim().is_empty() && (arrival == Arrival::Written || ends_in_a_word)
}
