//! Netlink messages and attributes on borrowed bytes. Nothing here fails or panics: what is malformed is absent.

use std::ffi::CStr;
use std::net::IpAddr;

use rtnetlink::packet_core::{DefaultNla, Emitable, NLA_F_NESTED, NetlinkBuffer, NetlinkHeader, NlasIterator};

const HEADER: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    /// In an event, the socket whose request caused it.
    pub port: u32,
    pub payload: &'a [u8],
}

/// A run of attributes, or the value of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attrs<'a>(pub &'a [u8]);

/// The messages in one datagram.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let buffer = (!bytes.is_empty()).then(|| NetlinkBuffer::new_checked(bytes).ok())??;
        let length = buffer.length() as usize;
        let message = Message {
            kind: buffer.message_type(),
            flags: buffer.flags(),
            sequence: buffer.sequence_number(),
            port: buffer.port_number(),
            payload: bytes.get(HEADER..length)?,
        };
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    })
}

/// The bytes of a header, an attribute or a message.
pub(crate) fn emit(value: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; value.buffer_len()];
    value.emit(&mut bytes);
    bytes
}

/// The header that every netfilter request starts with: the address family, a version and a resource id.
pub(crate) fn netfilter_header(family: u8) -> Vec<u8> {
    vec![family, 0, 0, 0]
}

/// Appends a message with this payload.
pub(crate) fn push_message(out: &mut Vec<u8>, kind: u16, flags: u16, sequence: u32, payload: &[u8]) {
    let mut header = NetlinkHeader::default();
    header.length = (HEADER + payload.len()) as u32;
    header.message_type = kind;
    header.flags = flags;
    header.sequence_number = sequence;
    out.extend(emit(&header));
    out.extend(payload);
}

/// Appends an attribute with this value.
pub(crate) fn push_attr(out: &mut Vec<u8>, kind: u16, value: &[u8]) {
    out.extend(emit(&DefaultNla::new(kind, value.into())));
}

pub(crate) fn push_nested(out: &mut Vec<u8>, kind: u16, attrs: Attrs<'_>) {
    push_attr(out, kind | NLA_F_NESTED, attrs.0);
}

impl<'a> Message<'a> {
    /// The family's fixed header of `N` bytes, and the attributes after it.
    pub(crate) fn split<const N: usize>(&self) -> Option<(&'a [u8; N], Attrs<'a>)> {
        self.payload.split_first_chunk().map(|(header, attrs)| (header, Attrs(attrs)))
    }

    /// The address family and the attributes of a netfilter message.
    pub fn netfilter(&self) -> (u8, Attrs<'a>) {
        self.split::<4>().map(|(header, attrs)| (header[0], attrs)).unwrap_or_default()
    }
}

impl<'a> Attrs<'a> {
    /// Each attribute's type and value.
    pub fn iter(self) -> impl Iterator<Item = (u16, Attrs<'a>)> {
        self.flagged().map(|(kind, _, value)| (kind, value))
    }

    pub fn get(self, kind: u16) -> Option<Attrs<'a>> {
        self.iter().find(|&(found, _)| found == kind).map(|(_, value)| value)
    }

    /// Follows nested attributes.
    pub fn at(self, path: &[u16]) -> Option<Attrs<'a>> {
        path.iter().try_fold(self, |attrs, &kind| attrs.get(kind))
    }

    pub(crate) fn be16(self) -> Option<u16> {
        self.0.try_into().ok().map(u16::from_be_bytes)
    }

    pub fn be32(self) -> Option<u32> {
        self.0.try_into().ok().map(u32::from_be_bytes)
    }

    pub(crate) fn be64(self) -> Option<u64> {
        self.0.try_into().ok().map(u64::from_be_bytes)
    }

    pub(crate) fn ne32(self) -> Option<u32> {
        self.0.try_into().ok().map(u32::from_ne_bytes)
    }

    pub(crate) fn name(self) -> Option<&'a CStr> {
        CStr::from_bytes_until_nul(self.0).ok()
    }

    pub(crate) fn ip(self) -> Option<IpAddr> {
        <[u8; 4]>::try_from(self.0).map(IpAddr::from).or(<[u8; 16]>::try_from(self.0).map(IpAddr::from)).ok()
    }

    /// Whether these attributes, as the kernel lists them, hold all that was `sent`, apart from the types in `except`.
    ///
    /// Kernels add attributes of their own, and newer ones add more, so equality would be too strict. Attributes of
    /// one type are a list, which must agree in length and order.
    pub fn includes(self, sent: Attrs<'_>, except: &[u16]) -> bool {
        sent.iter().map(|(kind, _)| kind).filter(|kind| !except.contains(kind)).all(|kind| {
            let mut found = self.iter().filter(|&(other, _)| other == kind);
            let agree = sent.flagged().filter(|&(other, ..)| other == kind).all(|(_, nested, sent)| {
                // libnftnl sends a few names without the NUL that the kernel ends them with.
                let same = |found: Attrs<'_>| matches!(found.0.strip_prefix(sent.0), Some([] | [0]));
                found.next().is_some_and(|(_, found)| same(found) || nested && found.includes(sent, &[]))
            });
            agree && found.next().is_none()
        })
    }

    fn flagged(self) -> impl Iterator<Item = (u16, bool, Attrs<'a>)> {
        NlasIterator::new(self.0).map_while(Result::ok).filter_map(|attr| {
            let (kind, nested, length) = (attr.kind(), attr.nested_flag(), usize::from(attr.length()));
            Some((kind, nested, Attrs(attr.into_inner().get(4..length)?)))
        })
    }
}
