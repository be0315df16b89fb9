//! What a change of addresses means for each protocol above IPv4.

use std::hint::select_unpredictable;

use super::checksum::Change;

const ICMP: u8 = 1;
pub(super) const TCP: u8 = 6;
const UDP: u8 = 17;
const DCCP: u8 = 33;
const UDP_LITE: u8 = 136;

pub(super) const ICMP_HEADER: usize = 8;
pub(super) const ICMP_CHECKSUM: usize = 2;

/// A table and not a `match`: a mix of TCP and UDP then costs no mispredicted branch.
static TRANSPORTS: [Transport; 256] = {
    let untouched = Transport { least_header: 0, checksum: 0, zero: 0 };
    let mut all = [untouched; 256];
    all[ICMP as usize].least_header = ICMP_HEADER as u8;
    all[TCP as usize] = Transport { least_header: 20, checksum: 16, zero: 0 };
    all[DCCP as usize] = Transport { least_header: 12, checksum: 6, zero: 0 };
    all[UDP as usize] = Transport { least_header: 8, checksum: 6, zero: 0xffff };
    all[UDP_LITE as usize] = all[UDP as usize];
    all
};

#[derive(Clone, Copy)]
pub(super) struct Transport {
    least_header: u8,
    /// Where a checksum that covers the addresses lies. Zero if there is none.
    checksum: u8,
    /// How a computed zero is sent. UDP sends all ones, since there zero means "no checksum" (RFC 768, RFC 3828).
    zero: u16,
}

impl Transport {
    #[inline]
    pub fn of(protocol: u8) -> Transport {
        TRANSPORTS[usize::from(protocol)]
    }

    /// The shortest header that a packet can have. Zero for a protocol whose payload is never touched.
    #[inline]
    pub fn least_header(self) -> usize {
        self.least_header.into()
    }

    /// Updates a checksum that covers the addresses, if `payload` reaches that far. Returns what that changed.
    #[inline(always)]
    pub fn update(self, payload: &mut [u8], addresses: Change) -> Change {
        let at = usize::from(self.checksum);
        let Some([high, low]) = payload.get_mut(at..at + 2).filter(|_| at != 0) else {
            return Change::default();
        };
        let old = u16::from_ne_bytes([*high, *low]);
        let new = addresses.applied_to(old);
        let new = select_unpredictable(new == 0, self.zero, new);
        let new = select_unpredictable(old | !self.zero == 0, 0, new);
        [*high, *low] = new.to_ne_bytes();
        Change::of(old.into(), new.into())
    }
}

/// Destination unreachable, source quench, redirect, time exceeded and parameter problem (RFC 792).
#[inline]
pub(super) fn is_icmp_error(protocol: u8, payload: &[u8]) -> bool {
    protocol == ICMP && matches!(payload.first(), Some(3 | 4 | 5 | 11 | 12))
}
