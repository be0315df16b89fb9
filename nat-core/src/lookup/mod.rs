//! Longest-prefix lookup in one direction.
//!
//! Two terms are used throughout:
//!
//! - A *word* is an address as a `u32` whose four octets are in memory order. AND and XOR give the same result in any
//!   byte order, so the octets need not be swapped.
//! - A *delta* is the XOR of a range's first address and that of the range it is translated to. XOR with the delta
//!   translates any address of the range. No range is translated to itself, so a delta of zero means "no mapping".

mod batch;
mod rule;
mod scan;
mod table;
mod trie;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use rule::Rule;
pub(crate) use table::Table;
