//! What a change of addresses means for each protocol above IPv4.

use super::checksum::Change;

pub(super) const ICMP: u8 = 1;
pub(super) const TCP: u8 = 6;
const UDP: u8 = 17;
const DCCP: u8 = 33;
const UDP_LITE: u8 = 136;

pub(super) const ICMP_HEADER: usize = 8;
pub(super) const ICMP_CHECKSUM: usize = 2;

/// The shortest header that a packet of this protocol can have. Zero for one whose payload is never touched.
#[inline]
pub(super) fn least_header(protocol: u8) -> usize {
    match protocol {
        TCP => 20,
        UDP | UDP_LITE | ICMP => 8,
        DCCP => 12,
        _ => 0,
    }
}

/// Destination unreachable, source quench, redirect, time exceeded and parameter problem (RFC 792).
#[inline]
pub(super) fn is_icmp_error(protocol: u8, payload: &[u8]) -> bool {
    protocol == ICMP && matches!(payload.first(), Some(3 | 4 | 5 | 11 | 12))
}

/// Updates the checksum of a protocol with a pseudo-header, if `payload` reaches that far. Returns what that changed.
#[inline(always)]
pub(super) fn update(protocol: u8, payload: &mut [u8], addresses: Change) -> Change {
    let offset = match protocol {
        TCP => 16,
        UDP | UDP_LITE | DCCP => 6,
        _ => return Change::default(),
    };
    let Some(field) = payload.get_mut(offset..).and_then(|rest| rest.first_chunk_mut()) else {
        return Change::default();
    };
    let old = u16::from_ne_bytes(*field);
    // In UDP zero means "no checksum", and a computed zero is sent as all ones (RFC 768, RFC 3828).
    let zero_is_none = matches!(protocol, UDP | UDP_LITE);
    let new = match addresses.applied_to(old) {
        _ if zero_is_none && old == 0 => 0,
        0 if zero_is_none => 0xffff,
        new => new,
    };
    *field = new.to_ne_bytes();
    Change::of(old.into(), new.into())
}
