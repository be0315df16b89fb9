//! Incremental updates of the Internet checksum (RFC 1624).
//!
//! A one's complement sum is the same in either byte order (RFC 1071), so all of this works in memory order.

use std::ops::Add;

/// What some replacements add to a one's complement sum, not yet folded to 16 bits.
#[derive(Clone, Copy, Default)]
pub(super) struct Change(u64);

impl Change {
    #[inline]
    pub fn of(old: u32, new: u32) -> Change {
        Change(u64::from(!old) + u64::from(new))
    }

    /// Equation 3 of RFC 1624: `HC' = ~(~HC + ~m + m')`.
    #[inline]
    pub fn applied_to(self, checksum: u16) -> u16 {
        // Adding a number to itself with its halves swapped leaves their sum, with its carry, in the upper half.
        let sum = self.0 + u64::from(!checksum);
        let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
        !(sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
    }
}

impl Add for Change {
    type Output = Change;

    #[inline]
    fn add(self, other: Change) -> Change {
        Change(self.0 + other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_1624_gives_zero_and_not_all_ones() {
        assert_eq!(Change::of(0x5555, 0x3285).applied_to(0xdd2f), 0x0000);
    }
}
