//! Reads single settings, and those that every profile has.

use std::fmt::Debug;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use nat_core::MAX_RANGES;

use super::keys::{Key, Scope};
use super::raw::RawSettings;
use super::settings::{DaemonSettings, ProcessSettings};
use super::values::{LogFormat, Value};
use crate::dataplane::FastPathSettings;
use crate::input::BadInput;
use crate::intent::{MAX_PATHS, OnMismatch, PeerAddresses, Probing};
use crate::status::LockMode;

/// More faults than this are counted, not printed.
const MAX_FAULTS: usize = 100;

/// Reads one setting after another. A bad one is noted in `faults`, and reading goes on.
pub(super) struct Reader<'a> {
    pub raw: &'a RawSettings,
    faults: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(raw: &'a RawSettings) -> Self {
        Reader { raw, faults: raw.faults.clone() }
    }

    pub fn mss(&mut self) -> Option<u16> {
        self.within(Key::Mss, 88..=65495u32).map(|mss| mss as u16)
    }

    pub fn probing(&mut self, addresses: PeerAddresses) -> Probing {
        Probing {
            port: self.within(Key::ProbePort, 1..=65535u32).unwrap_or(9471) as u16,
            canary: self.one(Key::Canary).unwrap_or(true),
            addresses,
            on_mismatch: self.one(Key::OnMismatch).unwrap_or(OnMismatch::Drop),
        }
    }

    pub fn daemon_settings(&mut self) -> DaemonSettings {
        DaemonSettings {
            lock: self.one(Key::LockTable).unwrap_or(LockMode::Auto),
            resync_interval: self.within(Key::ResyncInterval, millis(100)..=seconds(86_400)).unwrap_or(seconds(30)),
            set_sysctls: self.one(Key::SetSysctls).unwrap_or(false),
            fast_path: FastPathSettings {
                mode: self.one(Key::FastPath).unwrap_or_default(),
                max_flows: self.within(Key::FastPathFlows, 1..=1 << 22).unwrap_or(1 << 17),
            },
        }
    }

    pub fn process_settings(&mut self) -> ProcessSettings {
        ProcessSettings {
            listen: self.one(Key::Listen).unwrap_or(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 9470)),
            log_format: self.one(Key::LogFormat).unwrap_or(LogFormat::Text),
            log_level: self.one(Key::LogLevel).unwrap_or(tracing::Level::INFO),
        }
    }

    pub fn list<T: Value>(&mut self, key: Key) -> Vec<T> {
        let Some(entry) = self.raw.entries.get(&key) else { return Vec::new() };
        if entry.values.len() > MAX_RANGES {
            self.refuse(key, "", format!("more than {MAX_RANGES} values are given; merge neighbouring ranges"));
            return Vec::new();
        }
        let parse = |text: &String| match entry.not_boolean {
            true => Err("not a boolean; write true or false".into()),
            false => T::parse(text),
        };
        entry.values.iter().filter_map(|text| parse(text).map_err(|cause| self.refuse(key, text, cause)).ok()).collect()
    }

    /// A short list without repeats.
    pub fn few<T: Value + PartialEq>(&mut self, key: Key) -> Vec<T> {
        let mut distinct = Vec::new();
        for value in self.list(key) {
            if !distinct.contains(&value) {
                distinct.push(value);
            }
            if distinct.len() > MAX_PATHS {
                self.refuse(key, "", format!("more than {MAX_PATHS} values are given; give at most that many"));
                break;
            }
        }
        distinct
    }

    /// The last value that was given.
    pub fn one<T: Value>(&mut self, key: Key) -> Option<T> {
        self.list(key).pop()
    }

    pub fn within<T: Value + PartialOrd + Debug>(&mut self, key: Key, bounds: RangeInclusive<T>) -> Option<T> {
        let value = self.one(key)?;
        if !bounds.contains(&value) {
            let cause = format!("it is out of range; use {:?} to {:?}", bounds.start(), bounds.end());
            self.refuse(key, &format!("{value:?}"), cause);
            return None;
        }
        Some(value)
    }

    pub fn is_set(&self, key: Key) -> bool {
        self.raw.entries.contains_key(&key)
    }

    pub fn refuse(&mut self, key: Key, value: &str, cause: impl AsRef<str>) {
        self.fault(&self.raw.name_of(key), value, cause);
    }

    /// Refuses every setting that is given and belongs to this other profile.
    pub fn refuse_scope(&mut self, scope: Scope, cause: &str) {
        let raw = self.raw;
        raw.entries.keys().filter(|key| key.scope() == scope).for_each(|&key| self.refuse(key, "", cause));
    }

    pub fn fault(&mut self, subject: &str, value: &str, cause: impl AsRef<str>) {
        let value = match value.char_indices().nth(100) {
            Some((cut, _)) => format!(" \"{}...\"", &value[..cut]),
            None if value.is_empty() => String::new(),
            None => format!(" \"{value}\""),
        };
        self.faults.push(format!("{subject}{value}: {}", cause.as_ref()));
    }

    pub fn finish<T>(mut self, value: Option<T>) -> Result<T, BadInput> {
        if let Some(more) = self.faults.len().checked_sub(MAX_FAULTS).filter(|&more| more > 0) {
            self.faults.truncate(MAX_FAULTS);
            self.faults.push(format!("and {more} more faults"));
        }
        value.filter(|_| self.faults.is_empty()).ok_or(BadInput(self.faults))
    }
}

pub fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
