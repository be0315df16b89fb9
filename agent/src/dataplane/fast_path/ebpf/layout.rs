//! The types of `flow_cache.h`, which explains their fields. aya refuses a map whose sizes differ from these.

use std::net::{Ipv4Addr, SocketAddr};

use nix::libc::{IPPROTO_TCP, IPPROTO_UDP};
use twinat_netlink::conntrack::Tuple;
use twinat_netlink::route::LinkIndex;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The `kind` of a [`Report`] that asks for an entry. Any other asks for a review.
pub const NOMINATION: u16 = 1;
pub const DISABLED: u32 = u32::MAX;
const UDP_BIT: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Crossing {
    pub source: [u8; 4],
    destination: [u8; 4],
    source_port: [u8; 2],
    destination_port: [u8; 2],
    device: u32,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Outcome {
    pub out: Crossing,
    /// The agent only copies these.
    rest: [u8; 24],
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Entry {
    pub key: Crossing,
    pub outcome: Outcome,
    pub received_counter: u16,
    pub sent_counter: u16,
    pub flow_id: u32,
    /// The key's source as conntrack sees it.
    pub tracked_source: [u8; 4],
    pub is_closed: u32,
    pub lease_end: u64,
    pub generation: u32,
    pub max_size: u32,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, FromBytes)]
#[repr(C)]
pub struct Report {
    pub key: Crossing,
    pub outcome: Outcome,
    pub kind: u16,
    pub group: u16,
}

/// From `flow_cache.c`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Processor {
    key: Crossing,
    pub cached_packets: u64,
    rest: [u8; 104],
}

impl Crossing {
    /// In the order of the keys, none comes before or after these.
    pub const LOWEST: Crossing = zerocopy::transmute!([0u8; size_of::<Crossing>()]);
    pub const HIGHEST: Crossing = zerocopy::transmute!([u8::MAX; size_of::<Crossing>()]);

    pub fn device(&self) -> LinkIndex {
        LinkIndex(self.device & !UDP_BIT)
    }

    /// Only a key tells the protocol.
    pub fn protocol(&self) -> u8 {
        (if self.device & UDP_BIT == 0 { IPPROTO_TCP } else { IPPROTO_UDP }) as u8
    }

    pub fn tuple(&self) -> Tuple {
        let endpoint = |address, port| SocketAddr::from((Ipv4Addr::from(address), u16::from_be_bytes(port)));
        Tuple {
            source: endpoint(self.source, self.source_port),
            destination: endpoint(self.destination, self.destination_port),
        }
    }
}

impl Entry {
    /// By this, conntrack finds the connection.
    pub fn tracked_tuple(&self) -> Tuple {
        Crossing { source: self.tracked_source, ..self.key }.tuple()
    }
}
