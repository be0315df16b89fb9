//! What a run prints.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::fault::Fault;
use super::strays::Strays;

/// The figures of a run in which every promise held.
#[derive(Debug, Clone)]
pub struct Report<F = Fault, S = Strays> {
    /// How often each kind of fault struck, and how long those steps took in all.
    pub faults: BTreeMap<F, (u32, Duration)>,
    /// The connections and datagrams that the right host answered.
    pub flows_delivered: u64,
    /// Those that failed or timed out.
    pub flows_failed: u64,
    /// How often a long-lived connection broke with an excuse.
    pub connections_broken: u64,
    /// The faults that hit a table which was not locked.
    pub tables_damaged: u64,
    /// The traffic that went astray with an excuse.
    pub strays: S,
    /// TCP segments at a wrong host that open nothing and carry nothing, and so count as no stray.
    pub empty_segments: usize,
    /// The longest time from the end of a fault until the lab had seen right rules and traffic everywhere.
    pub slowest_recovery: Duration,
    /// The most that any agent's resident memory grew.
    pub memory_growth_kib: u64,
    /// The most that any agent's number of descriptors grew.
    pub descriptor_growth: usize,
}

impl<F: Ord, S: Default> Report<F, S> {
    pub(super) fn new() -> Self {
        Self {
            faults: BTreeMap::new(),
            flows_delivered: 0,
            flows_failed: 0,
            connections_broken: 0,
            tables_damaged: 0,
            strays: S::default(),
            empty_segments: 0,
            slowest_recovery: Duration::ZERO,
            memory_growth_kib: 0,
            descriptor_growth: 0,
        }
    }

    pub(super) fn add_fault(&mut self, fault: F, took: Duration) {
        let (count, time) = self.faults.entry(fault).or_default();
        *count += 1;
        *time += took;
    }

    /// An agent's growth, in KiB and in descriptors.
    pub(super) fn add_growth(&mut self, (memory, descriptors): (u64, usize)) {
        self.memory_growth_kib = self.memory_growth_kib.max(memory);
        self.descriptor_growth = self.descriptor_growth.max(descriptors);
    }
}

impl<F: fmt::Debug, S: fmt::Display> fmt::Display for Report<F, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  faults:           {}", self.faults.values().map(|(count, _)| count).sum::<u32>())?;
        for (fault, (count, time)) in &self.faults {
            writeln!(f, "    {count:5} {fault:?}, {:.1} s each", (*time / *count).as_secs_f64())?;
        }
        writeln!(f, "  new flows:        {} delivered, {} failed", self.flows_delivered, self.flows_failed)?;
        writeln!(f, "  open connection:  broken {} times", self.connections_broken)?;
        writeln!(f, "  table damaged:    {} times", self.tables_damaged)?;
        writeln!(f, "  strays:           {}", self.strays)?;
        writeln!(f, "  empty segments:   {} at a wrong host", self.empty_segments)?;
        writeln!(f, "  slowest recovery: {:.1?}", self.slowest_recovery)?;
        write!(f, "  largest growth:   {} KiB, {} descriptors", self.memory_growth_kib, self.descriptor_growth)
    }
}
