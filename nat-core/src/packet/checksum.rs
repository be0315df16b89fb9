//! Incremental updates of the Internet checksum (RFC 1624).
//!
//! A one's complement sum is the same in either byte order (RFC 1071), so all of this works in memory order.

use std::ops::Add;

/// What replacing some words adds to a one's complement sum. It is not yet folded to 16 bits.
#[derive(Clone, Copy, Default)]
pub(super) struct SumChange(u64);

impl SumChange {
    /// The change when the word `old` is replaced by `new`.
    #[inline]
    pub fn of(old: u32, new: u32) -> SumChange {
        SumChange(u64::from(!old) + u64::from(new))
    }

    /// Equation 3 of RFC 1624: `HC' = ~(~HC + ~m + m')`.
    #[inline]
    pub fn applied_to(self, checksum: u16) -> u16 {
        let sum = self.0 + u64::from(!checksum);
        // Fold 64 bits to 32, and those to 16. Adding a number to itself with its halves swapped puts the one's
        // complement sum of the two halves, end-around carry included, into the upper half.
        let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
        !(sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
    }
}

/// Whether these bytes, which hold a checksum over themselves alone, have the right one.
pub(super) fn verifies(bytes: &[u8]) -> bool {
    let word = |pair: &[u8]| u64::from(u16::from_ne_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]));
    SumChange(bytes.chunks(2).map(word).sum()).applied_to(0xffff) == 0
}

impl Add for SumChange {
    type Output = SumChange;

    #[inline]
    fn add(self, other: SumChange) -> SumChange {
        SumChange(self.0 + other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_1624_gives_zero_and_not_all_ones() {
        assert_eq!(SumChange::of(0x5555, 0x3285).applied_to(0xdd2f), 0x0000);
    }
}
