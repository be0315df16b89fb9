//! Finds the addresses in a frame of each link type, and rewrites them.

use nat_core::{AddressPlan, Alias, Malformed};

use super::summary::PacketOutcome;

const IPV4: u16 = 0x0800;
const ARP: u16 = 0x0806;
const IPV6: u16 = 0x86dd;
/// 802.1Q, 802.1ad, and the tag that came before 802.1ad.
const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];

#[derive(Clone, Copy, Debug)]
pub(super) enum LinkLayer {
    /// A header of `length` bytes, with an EtherType at the offset `ether_type`.
    Framed {
        ether_type: u8,
        length: u8,
    },
    /// IPv4 or IPv6, with no header.
    Raw,
    /// BSD's loopback and tun devices: an address family in either byte order.
    Loopback,
    Unknown,
}

impl LinkLayer {
    /// From a number of the LINKTYPE registry.
    pub fn of(link_type: u16) -> LinkLayer {
        match link_type {
            // Ethernet.
            1 => LinkLayer::Framed { ether_type: 12, length: 14 },
            // Linux cooked capture, versions 1 and 2.
            113 => LinkLayer::Framed { ether_type: 14, length: 16 },
            276 => LinkLayer::Framed { ether_type: 0, length: 20 },
            // Older writers stored their platform's own number for raw IP, 12 or 14.
            12 | 14 | 101 | 228 | 229 => LinkLayer::Raw,
            0 | 108 => LinkLayer::Loopback,
            _ => LinkLayer::Unknown,
        }
    }

    #[inline]
    pub fn rewrite(self, plan: &AddressPlan, frame: &mut [u8]) -> PacketOutcome {
        self.replace(plan, frame).unwrap_or(PacketOutcome::Malformed(Malformed::Truncated))
    }

    /// `None` if the frame ends too early.
    #[inline]
    fn replace(self, plan: &AddressPlan, frame: &mut [u8]) -> Option<PacketOutcome> {
        let (mut protocol, mut start) = match self {
            LinkLayer::Framed { ether_type, length } => (u16_at(frame, ether_type.into())?, length.into()),
            LinkLayer::Raw => (if frame.first()? >> 4 == 6 { IPV6 } else { IPV4 }, 0),
            // AF_INET is 2 on every system.
            LinkLayer::Loopback if matches!(frame.first_chunk()?, [2, 0, 0, 0] | [0, 0, 0, 2]) => (IPV4, 4),
            LinkLayer::Loopback => return Some(PacketOutcome::NotIpv4),
            LinkLayer::Unknown => return Some(PacketOutcome::UnknownLink),
        };
        while VLAN_TAGS.contains(&protocol) {
            protocol = u16_at(frame, start + 2)?;
            start += 4;
        }
        let packet = frame.get_mut(start..)?;
        let packet = match protocol {
            IPV4 => Some(packet),
            IPV6 => tunnelled(packet),
            ARP => return arp(plan, packet),
            _ => None,
        };
        let Some(packet) = packet else { return Some(PacketOutcome::NotIpv4) };
        Some(match plan.captured_to_real(packet) {
            Ok(addresses) => PacketOutcome::replaced(addresses),
            Err(reason) => PacketOutcome::Malformed(reason),
        })
    }
}

/// The IPv4 packet inside an IPv6 one, as an ip6tnl device sends it (RFC 2473). IPv6 has no checksum to update.
fn tunnelled(packet: &mut [u8]) -> Option<&mut [u8]> {
    const IPV4_INSIDE: u8 = 4;
    const DESTINATION_OPTIONS: u8 = 60;
    let (header, payload) = packet.split_first_chunk_mut::<40>()?;
    let next_header = header[6];
    match (next_header, &*payload) {
        (IPV4_INSIDE, _) => Some(payload),
        (DESTINATION_OPTIONS, &[IPV4_INSIDE, length, ..]) => payload.get_mut((usize::from(length) + 1) * 8..),
        _ => None,
    }
}

/// A tap device asks for aliases by ARP (RFC 826).
fn arp(plan: &AddressPlan, packet: &mut [u8]) -> Option<PacketOutcome> {
    const SENDER_ADDRESS_AT: usize = 14;
    const TARGET_ADDRESS_AT: usize = 24;
    let packet = packet.first_chunk_mut::<28>()?;
    // The protocol must be IPv4, with hardware addresses of 6 bytes and protocol addresses of 4.
    if !matches!(packet, [_, _, 0x08, 0x00, 6, 4, ..]) {
        return Some(PacketOutcome::NotIpv4);
    }
    let mut replaced = 0;
    for at in [SENDER_ADDRESS_AT, TARGET_ADDRESS_AT] {
        let field = packet[at..].first_chunk_mut::<4>()?;
        if let Some(real) = plan.to_real(Alias((*field).into())) {
            *field = real.0.octets();
            replaced += 1;
        }
    }
    Some(PacketOutcome::replaced(replaced))
}

#[inline]
fn u16_at(frame: &[u8], at: usize) -> Option<u16> {
    frame.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}
