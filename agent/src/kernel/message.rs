//! Netlink messages and attributes on borrowed bytes. Nothing here fails or panics: what is malformed is absent.

use std::ffi::CStr;
use std::net::IpAddr;

use rtnetlink::packet_core::{NLA_F_NESTED, NetlinkBuffer, NlasIterator};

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

/// Appends a message with this payload.
pub(super) fn push_message(out: &mut Vec<u8>, kind: u16, flags: u16, sequence: u32, payload: &[u8]) {
    out.extend(((HEADER + payload.len()) as u32).to_ne_bytes());
    out.extend(kind.to_ne_bytes().into_iter().chain(flags.to_ne_bytes()));
    out.extend(sequence.to_ne_bytes().into_iter().chain([0; 4]));
    out.extend(payload);
}

/// Appends an attribute with this value.
pub(super) fn push_attr(out: &mut Vec<u8>, kind: u16, value: &[u8]) {
    out.extend((4 + value.len() as u16).to_ne_bytes().into_iter().chain(kind.to_ne_bytes()));
    out.extend(value);
    out.resize(out.len().next_multiple_of(4), 0);
}

pub(super) fn push_nested(out: &mut Vec<u8>, kind: u16, attrs: Attrs<'_>) {
    push_attr(out, kind | NLA_F_NESTED, attrs.0);
}

impl<'a> Message<'a> {
    /// The family's fixed header of `N` bytes, and the attributes after it.
    pub fn split<const N: usize>(&self) -> Option<(&'a [u8; N], Attrs<'a>)> {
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

    pub fn be16(self) -> Option<u16> {
        self.0.try_into().ok().map(u16::from_be_bytes)
    }

    pub fn be32(self) -> Option<u32> {
        self.0.try_into().ok().map(u32::from_be_bytes)
    }

    pub fn be64(self) -> Option<u64> {
        self.0.try_into().ok().map(u64::from_be_bytes)
    }

    pub fn ne32(self) -> Option<u32> {
        self.0.try_into().ok().map(u32::from_ne_bytes)
    }

    pub fn name(self) -> Option<&'a CStr> {
        CStr::from_bytes_until_nul(self.0).ok()
    }

    pub fn ip(self) -> Option<IpAddr> {
        <[u8; 4]>::try_from(self.0).map(IpAddr::from).or(<[u8; 16]>::try_from(self.0).map(IpAddr::from)).ok()
    }

    /// Whether the kernel's account of an object holds all that `sent` says, but for the types in `except`.
    ///
    /// Kernels add attributes of their own, and newer ones add more, so equality would be too strict. Attributes of
    /// one type are a list, which must agree in length and order.
    pub fn confirms(self, sent: Attrs<'_>, except: &[u16]) -> bool {
        sent.iter().map(|(kind, _)| kind).filter(|kind| !except.contains(kind)).all(|kind| {
            let mut found = self.iter().filter(|&(other, _)| other == kind);
            let agree = sent.flagged().filter(|&(other, ..)| other == kind).all(|(_, nested, sent)| {
                // libnftnl sends a few names without the NUL that the kernel ends them with.
                let same = |found: Attrs<'_>| matches!(found.0.strip_prefix(sent.0), Some([] | [0]));
                found.next().is_some_and(|(_, found)| same(found) || nested && found.confirms(sent, &[]))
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
