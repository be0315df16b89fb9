//! What a change of addresses means for each protocol above IPv4.

use std::hint::select_unpredictable;

use super::checksum::{SumChange, verifies};

const ICMP: u8 = 1;
pub(super) const TCP: u8 = 6;
const UDP: u8 = 17;
const DCCP: u8 = 33;
const OSPF: u8 = 89;
const VRRP: u8 = 112;
const UDP_LITE: u8 = 136;
const HIP: u8 = 139;

pub(super) const ICMP_HEADER: usize = 8;
pub(super) const ICMP_CHECKSUM: usize = 2;

/// Indexed by protocol number. With a `match` instead, the CPU would mispredict branches on a mix of TCP and UDP.
static TRANSPORTS: [Transport; 256] = {
    let untouched = Transport { min_header_length: 0, checksum_offset: 0, zero_sent_as: 0 };
    let mut all = [untouched; 256];
    all[ICMP as usize].min_header_length = ICMP_HEADER as u8;
    all[TCP as usize] = Transport { min_header_length: 20, checksum_offset: 16, zero_sent_as: 0 };
    all[DCCP as usize] = Transport { min_header_length: 12, checksum_offset: 6, zero_sent_as: 0 };
    all[UDP as usize] = Transport { min_header_length: 8, checksum_offset: 6, zero_sent_as: 0xffff };
    all[UDP_LITE as usize] = all[UDP as usize];
    all[HIP as usize].checksum_offset = 4;
    all
};

#[derive(Clone, Copy)]
pub(super) struct Transport {
    min_header_length: u8,
    /// The offset of the checksum in the header. Zero if the protocol has no checksum that covers the IP addresses.
    checksum_offset: u8,
    /// What is sent when the checksum comes out as zero. UDP sends all ones, because it uses zero to mean "no checksum"
    /// (RFC 768, RFC 3828).
    zero_sent_as: u16,
}

impl Transport {
    #[inline]
    pub fn of(protocol: u8) -> Transport {
        TRANSPORTS[usize::from(protocol)]
    }

    /// Like [`Transport::of`], for the protocols too whose checksum covers the addresses in some versions only.
    #[inline]
    pub fn of_payload(protocol: u8, payload: &[u8]) -> Transport {
        if matches!(protocol, OSPF | VRRP) { Transport::by_version(protocol, payload) } else { Transport::of(protocol) }
    }

    /// OSPFv3 over IPv4 has a pseudo-header (RFC 7949). For VRRPv3, RFC 5798 was read both ways, and RFC 9568 has none
    /// in IPv4. So a VRRP checksum that is right without one stays.
    #[cold]
    fn by_version(protocol: u8, payload: &[u8]) -> Transport {
        let checksum_offset = match (protocol, payload.first()) {
            (OSPF, Some(3)) => 12,
            (VRRP, Some(0x30..=0x3f)) if !verifies(payload) => 6,
            _ => 0,
        };
        Transport { checksum_offset, ..Transport::of(protocol) }
    }

    /// The shortest header that a packet can have. Zero for a protocol whose payload is never touched.
    #[inline]
    pub fn min_header_length(self) -> usize {
        self.min_header_length.into()
    }

    /// Updates the checksum for changed addresses, if the protocol has one and `payload` is long enough to hold it.
    ///
    /// Returns the change of the checksum field itself, which the checksum of an enclosing ICMP error must follow.
    #[inline(always)]
    pub fn update(self, payload: &mut [u8], addresses: SumChange) -> SumChange {
        let at = usize::from(self.checksum_offset);
        let Some([high, low]) = payload.get_mut(at..at + 2).filter(|_| at != 0) else {
            return SumChange::default();
        };
        let old = u16::from_ne_bytes([*high, *low]);
        let new = addresses.applied_to(old);
        let new = select_unpredictable(new == 0, self.zero_sent_as, new);
        // A UDP checksum of zero means "no checksum", and stays zero. The condition holds only in that case.
        let new = select_unpredictable(old | !self.zero_sent_as == 0, 0, new);
        [*high, *low] = new.to_ne_bytes();
        SumChange::of(old.into(), new.into())
    }
}

/// Destination unreachable, source quench, redirect, time exceeded and parameter problem (RFC 792).
#[inline]
pub(super) fn is_icmp_error(protocol: u8, payload: &[u8]) -> bool {
    protocol == ICMP && matches!(payload.first(), Some(3 | 4 | 5 | 11 | 12))
}
