//! Rewrites the addresses of an IPv4 packet in place. All checks come before the first write, so a refused
//! packet is unchanged.

mod checksum;
mod transport;

use std::fmt;
use std::hint::cold_path;

use checksum::SumChange;
use transport::{ICMP_CHECKSUM, ICMP_HEADER, TCP, Transport};

use crate::lookup::Table;
use crate::{AddressPlan, Direction, Translator};

/// The length of an IPv4 header without options.
const FIXED_HEADER: usize = 20;

// The offsets of its fields.
const TOTAL_LENGTH: usize = 2;
const FRAGMENT: usize = 6;
const PROTOCOL: usize = 9;
const CHECKSUM: usize = 10;
const SOURCE: usize = 12;
const DESTINATION: usize = 16;

/// Why a packet was left untouched. It prints as a phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Malformed {
    /// The version is not 4.
    NotIpv4,
    /// There are fewer bytes than the header needs, or than it announces.
    Truncated,
    /// The header length is below 20 bytes, or above the total length.
    HeaderLength,
    /// The TCP, UDP, UDP-Lite, DCCP or ICMP header is incomplete, or split over fragments (RFC 1858).
    TransportHeader,
    /// An ICMP error does not quote an IPv4 header.
    Quote,
}

impl Translator {
    /// Translates both addresses of the IPv4 packet at the start of `packet`, and returns how many it replaced.
    ///
    /// An address with no mapping stays. The header that an ICMP error quotes is translated too, so the count goes up
    /// to four. Checksums are updated without reading the payload, so one that was wrong stays wrong. A UDP checksum of
    /// zero stays zero. As in Linux's NAT, addresses in IP options and in payloads are not touched.
    ///
    /// ```
    /// # use nat_core::{Class, Direction, Malformed, Plan, Request, Side, Translator};
    /// # let mut request = Request::default();
    /// # request.ranges.push((Class::SeedPods, "10.100.0.0/16".parse()?));
    /// # request.ranges.push((Class::ShootPods, "10.100.0.0/16".parse()?));
    /// # let translator = Translator::new(&Plan::new(&request).unwrap());
    /// // UDP from the seed's 10.100.23.42 to the shoot's 10.100.23.42.
    /// let sent = [
    ///     0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0x37, 0xb6, 10, 100, 23, 42, 10, 100, 23, 42,
    ///     0x30, 0x39, 0, 53, 0, 8, 0x8c, 0x54,
    /// ];
    /// let mut packet = sent;
    /// assert_eq!(translator.rewrite_packet(Direction::ToAlias(Side::Seed), &mut packet), Ok(2));
    /// assert_eq!(packet[12..20], [241, 100, 23, 42, 244, 0, 23, 42]);
    ///
    /// assert_eq!(translator.rewrite_packet(Direction::ToReal, &mut packet[..24]), Err(Malformed::Truncated));
    /// assert_eq!(translator.rewrite_packet(Direction::ToReal, &mut packet), Ok(2));
    /// assert_eq!(packet, sent);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The packet is malformed. It is then unchanged.
    #[inline]
    pub fn rewrite_packet(&self, direction: Direction, packet: &mut [u8]) -> Result<usize, Malformed> {
        self.rewrite::<false>(direction, packet)
    }

    /// Like [`rewrite_packet`](Self::rewrite_packet), for a packet from a capture.
    ///
    /// The snap length may have cut it anywhere after its addresses; the fields that are there whole are updated. A
    /// total length of zero, which segmentation offload leaves in captures, is taken as "the rest".
    ///
    /// # Errors
    ///
    /// The packet is malformed, or shorter than 20 bytes. It is then unchanged.
    #[inline]
    pub fn rewrite_captured(&self, direction: Direction, packet: &mut [u8]) -> Result<usize, Malformed> {
        self.rewrite::<true>(direction, packet)
    }

    #[inline(always)]
    fn rewrite<const CAPTURED: bool>(&self, direction: Direction, bytes: &mut [u8]) -> Result<usize, Malformed> {
        let (sender, receiver) = match direction {
            Direction::ToAlias(side) => (self.table(direction), self.table(Direction::ToAlias(side.other()))),
            Direction::ToReal => (self.table(direction), self.table(direction)),
        };
        rewrite::<CAPTURED>(sender, receiver, bytes)
    }
}

impl AddressPlan {
    /// Replaces the aliases in an IPv4 packet from a capture, as [`Translator::rewrite_captured`] does.
    ///
    /// # Errors
    ///
    /// The packet is malformed, or shorter than 20 bytes. It is then unchanged.
    #[inline]
    pub fn captured_to_real(&self, packet: &mut [u8]) -> Result<usize, Malformed> {
        rewrite::<true>(self.real_table(), self.real_table(), packet)
    }
}

/// `sender` translates the source, and `receiver` the destination.
#[inline(always)]
fn rewrite<const CAPTURED: bool>(sender: &Table, receiver: &Table, bytes: &mut [u8]) -> Result<usize, Malformed> {
    let packet = Packet::parse(bytes, CAPTURED)?;
    let protocol = packet.header[PROTOCOL];
    let min_header_length = Transport::of(protocol).min_header_length();
    if packet.fragment_offset > 0 {
        cold_path();
        // A later fragment that starts inside the TCP header could overwrite it on reassembly (RFC 1858).
        if protocol == TCP && packet.fragment_offset < min_header_length {
            return Err(Malformed::TransportHeader);
        }
    } else if packet.declared_length < min_header_length {
        return Err(Malformed::TransportHeader);
    } else if transport::is_icmp_error(protocol, packet.payload) {
        return rewrite_icmp_error(bytes, CAPTURED, sender, receiver);
    }
    Ok(packet.translate(sender, receiver).0)
}

/// An IPv4 packet whose lengths have been checked.
struct Packet<'a> {
    header: &'a mut [u8; FIXED_HEADER],
    /// The bytes after the IP options that are present, without any padding from the link layer.
    payload: &'a mut [u8],
    /// The length of the payload according to the header. A capture or an ICMP quote may hold less.
    declared_length: usize,
    /// Where this fragment's payload starts in the unfragmented payload, in bytes.
    fragment_offset: usize,
}

impl<'a> Packet<'a> {
    #[inline(always)]
    fn parse(bytes: &'a mut [u8], may_be_cut: bool) -> Result<Self, Malformed> {
        let present = bytes.len();
        let (header, rest) = bytes.split_first_chunk_mut::<FIXED_HEADER>().ok_or(Malformed::Truncated)?;
        if header[0] >> 4 != 4 {
            return Err(Malformed::NotIpv4);
        }
        let read_u16 = |at: usize| usize::from(u16::from_be_bytes(header.as_chunks().0[at / 2]));
        let header_length = usize::from(header[0] & 0xf) * 4;
        let total = match read_u16(TOTAL_LENGTH) {
            0 if may_be_cut => usize::MAX,
            total => total,
        };
        if header_length < FIXED_HEADER || total < header_length {
            return Err(Malformed::HeaderLength);
        }
        if present < total && !may_be_cut {
            return Err(Malformed::Truncated);
        }
        let fragment_offset = (read_u16(FRAGMENT) & 0x1fff) * 8;
        let payload = rest.get_mut(header_length - FIXED_HEADER..total.min(present) - FIXED_HEADER).unwrap_or_default();
        Ok(Packet { header, payload, declared_length: total - header_length, fragment_offset })
    }

    /// Returns how many addresses were replaced, and what that changed in the sum over the whole packet.
    #[inline(always)]
    fn translate(self, sender: &Table, receiver: &Table) -> (usize, SumChange) {
        let Packet { header, payload, fragment_offset, .. } = self;
        let word = |at: usize| u32::from_ne_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
        let (source, destination) = (word(SOURCE), word(DESTINATION));
        let (new_source, new_destination) = (source ^ sender.delta(source), destination ^ receiver.delta(destination));
        let replaced = usize::from(new_source != source) + usize::from(new_destination != destination);
        if replaced == 0 {
            return (0, SumChange::default());
        }
        let addresses = SumChange::of(source, new_source) + SumChange::of(destination, new_destination);
        let checksum = addresses.applied_to(u16::from_ne_bytes([header[CHECKSUM], header[CHECKSUM + 1]]));
        header[CHECKSUM..SOURCE].copy_from_slice(&checksum.to_ne_bytes());
        header[SOURCE..DESTINATION].copy_from_slice(&new_source.to_ne_bytes());
        header[DESTINATION..].copy_from_slice(&new_destination.to_ne_bytes());
        // In the sum over the whole packet, the new header checksum cancels out the new addresses. So only the change
        // of the transport checksum remains, and only the first fragment has one.
        let change = if fragment_offset == 0 {
            Transport::of_payload(header[PROTOCOL], payload).update(payload, addresses)
        } else {
            SumChange::default()
        };
        (replaced, change)
    }
}

/// Translates an ICMP error and the packet that it quotes (RFC 5508, section 4).
///
/// The quoted packet travelled in the opposite direction, so its sender and receiver are swapped. The ICMP checksum
/// covers the quote, so it is updated too.
#[cold]
fn rewrite_icmp_error(
    bytes: &mut [u8],
    may_be_cut: bool,
    sender: &Table,
    receiver: &Table,
) -> Result<usize, Malformed> {
    let packet = Packet::parse(bytes, may_be_cut)?;
    if packet.declared_length < ICMP_HEADER + FIXED_HEADER {
        return Err(Malformed::Quote);
    }
    let mut replaced_in_quote = 0;
    // The declared length is enough, so the payload can be shorter only if a capture's snap length cut it.
    if packet.payload.len() >= ICMP_HEADER + FIXED_HEADER {
        let (icmp, quote) = packet.payload.split_at_mut(ICMP_HEADER);
        let quoted_packet = Packet::parse(quote, true).map_err(|_| Malformed::Quote)?;
        let (replaced, change) = quoted_packet.translate(receiver, sender);
        replaced_in_quote = replaced;
        if replaced > 0 {
            let checksum = change.applied_to(u16::from_ne_bytes([icmp[ICMP_CHECKSUM], icmp[ICMP_CHECKSUM + 1]]));
            icmp[ICMP_CHECKSUM..][..2].copy_from_slice(&checksum.to_ne_bytes());
        }
    }
    Ok(replaced_in_quote + packet.translate(sender, receiver).0)
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Malformed::NotIpv4 => "not IPv4",
            Malformed::Truncated => "cut short",
            Malformed::HeaderLength => "impossible IPv4 header length",
            Malformed::TransportHeader => "incomplete transport header",
            Malformed::Quote => "ICMP error that quotes no IPv4 header",
        })
    }
}

impl std::error::Error for Malformed {}
