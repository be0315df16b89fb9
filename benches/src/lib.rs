//! The benchmark harness. Each binary in `src/bin` is one [`Group`] of [`Comparison`]s, and `benches/run` runs them.
//!
//! Contenders take turns, round after round, so that a noisy machine slows all of them alike.
//!
//! ```no_run
//! use twinat_bench::{Comparison, Group, Target, Unit, cpu_nanos_each};
//!
//! let numbers: Vec<u64> = (0..1000).collect();
//! let mut group = Group::new("search");
//! group.add(
//!     Comparison::new("Search, 1,000 numbers", Unit::cost("ns"), Target::Speedup(2.0))
//!         .ours("binary", || cpu_nanos_each(1, || numbers.binary_search(&900)))
//!         .baseline("linear", || cpu_nanos_each(1, || numbers.contains(&900))),
//! );
//! group.save()?;
//! # anyhow::Ok(())
//! ```

mod changes;
pub mod chart;
mod comparison;
mod device;
pub mod forwarding;
mod group;
pub mod idle;
mod measure;
pub mod router;
mod row;
pub mod rules;
pub mod vpn;
pub mod workload;

pub use changes::Changes;
pub use comparison::Comparison;
pub use group::Group;
pub use measure::{Usage, child_usage, cpu_nanos_each, thread_cpu_time, twinat, wall_seconds};
pub use row::{Figure, Row, Target, Unit};
