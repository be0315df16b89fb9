//! What a run prints.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{Fault, Strays};

/// The figures of a run in which every promise held.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// How often each kind of fault struck, and how long those steps took in all.
    pub faults: BTreeMap<Fault, (u32, Duration)>,
    /// The proxy's connections and datagrams that the shoot answered.
    pub flows_delivered: u64,
    /// Those that failed or timed out.
    pub flows_failed: u64,
    /// How often the long-lived connection broke with an excuse.
    pub connections_broken: u64,
    /// The faults that hit a table which was not locked.
    pub tables_damaged: u64,
    /// The traffic that went astray with an excuse.
    pub strays: Strays,
    /// TCP segments at a wrong host that open nothing and carry nothing, and so count as no stray.
    pub empty_segments: usize,
    /// The longest time from the end of a fault until the lab had seen right rules and traffic everywhere.
    pub slowest_recovery: Duration,
    /// The most that any agent's resident memory grew.
    pub memory_growth_kib: u64,
    /// The most that any agent's number of descriptors grew.
    pub descriptor_growth: usize,
}

impl fmt::Display for Report {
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
