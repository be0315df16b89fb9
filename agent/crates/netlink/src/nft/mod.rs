//! nftables tables of the `inet` and `arp` families.
//!
//! A [`Table`] is a plain value. The same value is encoded for the kernel, printed in nft's language, and compared
//! with what the kernel holds.

mod client;
mod device;
mod diff;
mod expressions;
mod interval;
mod model;
mod name;
mod observe;
mod ops;
mod text;

pub use client::{Nftables, Ownership, RepairMode};
pub use device::{DevicePattern, InvalidDevice};
pub use interval::Interval;
pub use model::{
    Addresses, Chain, ChainKind, Counted, CtState, Element, Field, Header, Hook, HookPoint, IpVersion, MapValue, Rate,
    RateUnit, Rule, Sample, SampleSet, Sender, Set, SetKind, Step, Table, TcpFlags, Transport, WordTest,
};
pub use name::{ChainName, CounterName, InvalidName, SetName, TableName};
pub use observe::{Listing, parse_elements, table_of};
