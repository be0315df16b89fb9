//! The framing of pcap and pcapng: where each record ends, and where its packet lies.
//!
//! Nothing else is decoded, so timestamps, options and unknown blocks pass through byte for byte. That, and
//! rewriting packets in the read buffer, is why this does not use a pcap crate: those decode and encode each record.

use std::ops::Range;

use super::errors::{Damage, MAX_INTERFACES, MAX_RECORD, Unreadable};
use super::link::LinkLayer;

const PCAP_HEADER: usize = 24;
/// Offsets in a pcap file's header, and in the header of each of its records.
const PCAP_LINK_TYPE_AT: usize = 20;
const PCAP_CAPTURED_LENGTH_AT: usize = 8;

/// Every pcapng block starts with its type and its length, and ends with its length again.
const BLOCK_LENGTH_AT: usize = 4;
const BLOCK_TRAILER: usize = 4;
/// Offsets in a section header block.
const BYTE_ORDER_AT: usize = 8;
const MAJOR_VERSION_AT: usize = 12;
/// Offsets in an interface description block.
const LINK_TYPE_AT: usize = 8;
const SNAP_LENGTH_AT: usize = 12;
/// Offsets in an enhanced or obsolete packet block.
const INTERFACE_ID_AT: usize = 8;
const CAPTURED_LENGTH_AT: usize = 20;
/// The offset in a simple packet block.
const ORIGINAL_LENGTH_AT: usize = 8;

const SECTION_BLOCK: u32 = 0x0a0d_0d0a;
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
const INTERFACE_BLOCK: u32 = 1;
const OBSOLETE_PACKET_BLOCK: u32 = 2;
const SIMPLE_PACKET_BLOCK: u32 = 3;
const ENHANCED_PACKET_BLOCK: u32 = 6;

pub(super) enum CaptureFormat {
    Pcap { order: ByteOrder, record_header: usize, link: LinkLayer },
    PcapNg(Section),
}

/// A record that has been read completely.
pub(super) struct Record {
    pub length: usize,
    /// If it holds a packet: the link type, and where in the record the packet lies.
    pub packet: Option<(LinkLayer, Range<usize>)>,
}

#[derive(Clone, Copy)]
pub(super) enum ByteOrder {
    Little,
    Big,
}

pub(super) struct Section {
    order: ByteOrder,
    interfaces: Vec<Interface>,
}

#[derive(Clone, Copy)]
struct Interface {
    link: LinkLayer,
    /// The most bytes that were captured of each packet. Zero means no limit.
    snap_length: u32,
}

impl CaptureFormat {
    /// The format and the length of its file header. [`Damage::Truncated`] means that more bytes may help.
    pub fn detect(bytes: &[u8]) -> Result<(CaptureFormat, usize), Unreadable> {
        let truncated = Unreadable::Header(Damage::Truncated);
        let Some(magic) = bytes.first_chunk::<4>() else { return Err(truncated) };
        for order in [ByteOrder::Little, ByteOrder::Big] {
            let record_header = match order.u32(magic, 0) {
                // Timestamps in microseconds, and in nanoseconds.
                0xa1b2_c3d4 | 0xa1b2_3c4d => 16,
                // A patched libpcap that some routers still use.
                0xa1b2_cd34 => 24,
                SECTION_BLOCK => {
                    let mut section = Section { order, interfaces: Vec::new() };
                    let header = section.block(bytes).map_err(Unreadable::Header)?.ok_or(truncated)?;
                    return Ok((CaptureFormat::PcapNg(section), header.length));
                }
                _ => continue,
            };
            // The upper half of the field describes a frame check sequence.
            let link_type = order.u32(bytes.get(..PCAP_HEADER).ok_or(truncated)?, PCAP_LINK_TYPE_AT) as u16;
            return match LinkLayer::of(link_type) {
                LinkLayer::Unknown => Err(Unreadable::LinkType(link_type)),
                link => Ok((CaptureFormat::Pcap { order, record_header, link }, PCAP_HEADER)),
            };
        }
        Err(match magic {
            [0x1f, 0x8b, ..] => Unreadable::Compressed("gzip"),
            [0x28, 0xb5, 0x2f, 0xfd] => Unreadable::Compressed("zstd"),
            [0x04, 0x22, 0x4d, 0x18] => Unreadable::Compressed("lz4"),
            [0xfd, b'7', b'z', b'X'] => Unreadable::Compressed("xz"),
            _ => Unreadable::NotACapture,
        })
    }

    /// The record that starts `bytes`, or `None` if it is not all there yet.
    #[inline]
    pub fn next(&mut self, bytes: &[u8]) -> Result<Option<Record>, Damage> {
        match *self {
            CaptureFormat::Pcap { order, record_header, link } => {
                let Some(header) = bytes.first_chunk::<16>() else { return Ok(None) };
                let length = record_header + within_limit(order.u32(header, PCAP_CAPTURED_LENGTH_AT))?;
                Ok((length <= bytes.len()).then_some(Record { length, packet: Some((link, record_header..length)) }))
            }
            CaptureFormat::PcapNg(ref mut section) => section.block(bytes),
        }
    }
}

impl Section {
    #[inline]
    fn block(&mut self, bytes: &[u8]) -> Result<Option<Record>, Damage> {
        let Some(start) = bytes.first_chunk::<12>() else { return Ok(None) };
        let kind = self.order.u32(start, 0);
        if kind == SECTION_BLOCK {
            let order = [ByteOrder::Little, ByteOrder::Big]
                .into_iter()
                .find(|order| order.u32(start, BYTE_ORDER_AT) == BYTE_ORDER_MAGIC);
            self.order = order.ok_or(Damage::Section)?;
        }
        let order = self.order;
        let length = within_limit(order.u32(start, BLOCK_LENGTH_AT))?;
        // The length of the fields that every block of this type starts with. A packet's data follows them.
        let fixed = match kind {
            SECTION_BLOCK => 24,
            INTERFACE_BLOCK => 16,
            ENHANCED_PACKET_BLOCK | OBSOLETE_PACKET_BLOCK => 28,
            SIMPLE_PACKET_BLOCK => 12,
            _ => 8,
        };
        if length < fixed + BLOCK_TRAILER || !length.is_multiple_of(4) {
            return Err(Damage::Lengths);
        }
        let Some(block) = bytes.get(..length) else { return Ok(None) };
        if order.u32(block, length - BLOCK_TRAILER) as usize != length {
            return Err(Damage::Lengths);
        }

        let no_packet = Ok(Some(Record { length, packet: None }));
        let (link, captured) = match kind {
            ENHANCED_PACKET_BLOCK => {
                (self.interface(order.u32(block, INTERFACE_ID_AT))?.link, order.u32(block, CAPTURED_LENGTH_AT))
            }
            OBSOLETE_PACKET_BLOCK => {
                (self.interface(order.u16(block, INTERFACE_ID_AT).into())?.link, order.u32(block, CAPTURED_LENGTH_AT))
            }
            SIMPLE_PACKET_BLOCK => match self.interface(0)? {
                Interface { link, snap_length: 0 } => (link, order.u32(block, ORIGINAL_LENGTH_AT)),
                Interface { link, snap_length } => (link, order.u32(block, ORIGINAL_LENGTH_AT).min(snap_length)),
            },
            SECTION_BLOCK if order.u16(block, MAJOR_VERSION_AT) != 1 => return Err(Damage::Section),
            SECTION_BLOCK => {
                self.interfaces.clear();
                return no_packet;
            }
            INTERFACE_BLOCK if self.interfaces.len() == MAX_INTERFACES => return Err(Damage::TooManyInterfaces),
            INTERFACE_BLOCK => {
                self.interfaces.push(Interface {
                    link: LinkLayer::of(order.u16(block, LINK_TYPE_AT)),
                    snap_length: order.u32(block, SNAP_LENGTH_AT),
                });
                return no_packet;
            }
            _ => return no_packet,
        };
        if captured as usize > length - fixed - BLOCK_TRAILER {
            return Err(Damage::Lengths);
        }
        Ok(Some(Record { length, packet: Some((link, fixed..fixed + captured as usize)) }))
    }

    #[inline]
    fn interface(&self, id: u32) -> Result<Interface, Damage> {
        self.interfaces.get(id as usize).copied().ok_or(Damage::NoSuchInterface(id))
    }
}

/// These read the number at the offset `at`. They panic if `bytes` is too short, so callers check its length first.
impl ByteOrder {
    #[inline]
    fn u32(self, bytes: &[u8], at: usize) -> u32 {
        let mut field = [0; 4];
        field.copy_from_slice(&bytes[at..at + 4]);
        match self {
            ByteOrder::Little => u32::from_le_bytes(field),
            ByteOrder::Big => u32::from_be_bytes(field),
        }
    }

    fn u16(self, bytes: &[u8], at: usize) -> u16 {
        let field = [bytes[at], bytes[at + 1]];
        match self {
            ByteOrder::Little => u16::from_le_bytes(field),
            ByteOrder::Big => u16::from_be_bytes(field),
        }
    }
}

#[inline]
fn within_limit(length: u32) -> Result<usize, Damage> {
    let length = length as usize;
    if length > MAX_RECORD { Err(Damage::TooLong(length)) } else { Ok(length) }
}
