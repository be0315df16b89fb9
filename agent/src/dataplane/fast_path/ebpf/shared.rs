//! What the worker's thread and the agent's others both use.

use std::sync::{Mutex, MutexGuard, PoisonError};

use aya::maps::{Array, MapData};
use nix::sys::eventfd::EventFd;

use super::entries::Entries;
use super::layout::DISABLED;

pub struct Shared {
    pub entries: Mutex<Entries>,
    /// An array's value is always there, so no access to it fails.
    pub generation: Mutex<Array<MapData, u32>>,
    /// Why some device goes without the program.
    pub device_fault: Mutex<Option<String>>,
    pub stop: EventFd,
}

impl Shared {
    /// Ends every lease.
    pub fn invalidate(&self) {
        let mut generation = lock(&self.generation);
        if let Ok(present) = generation.get(&0, 0)
            && present != DISABLED
        {
            _ = generation.set(0, (present + 1) % DISABLED, 0);
        }
    }

    pub fn disable(&self) {
        _ = lock(&self.generation).set(0, DISABLED, 0);
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
