//! ICMP echoes: their bytes, and a socket to send them with.

use std::io;

use socket2::{Domain, Protocol, Socket, Type};

use super::wire::nonce;

const ICMP_ECHO_REQUEST: u8 = 8;
const ICMP_ECHO_REPLY: u8 = 0;
const ICMPV6_ECHO_REQUEST: u8 = 128;
const ICMPV6_ECHO_REPLY: u8 = 129;

/// One request. Its answer is known by the nonce, since a ping socket puts its own id into the packet.
#[derive(Clone, Copy, Debug)]
pub struct Echo {
    ipv6: bool,
    id: u16,
    sequence: u16,
    nonce: u64,
}

/// A ping socket if `net.ipv4.ping_group_range` allows one, and otherwise a raw one, which takes CAP_NET_RAW. It never
/// blocks.
pub fn open_icmp(ipv6: bool) -> io::Result<Socket> {
    let (domain, protocol) = if ipv6 { (Domain::IPV6, Protocol::ICMPV6) } else { (Domain::IPV4, Protocol::ICMPV4) };
    let open = |kind: Type| Socket::new(domain, kind.nonblocking(), Some(protocol));
    open(Type::DGRAM).or_else(|_| open(Type::RAW))
}

impl Echo {
    pub fn new(ipv6: bool) -> Self {
        Echo { ipv6, id: nonce() as u16, sequence: 0, nonce: nonce() }
    }

    /// The one after this. It keeps the id, so that all are one connection to conntrack.
    pub(super) fn successor(self) -> Self {
        Echo { sequence: self.sequence.wrapping_add(1), nonce: nonce(), ..self }
    }

    pub(super) fn sequence(self) -> u16 {
        self.sequence
    }

    pub fn request(self) -> Vec<u8> {
        let kind = if self.ipv6 { ICMPV6_ECHO_REQUEST } else { ICMP_ECHO_REQUEST };
        let mut bytes =
            [&[kind, 0, 0, 0][..], &self.id.to_be_bytes(), &self.sequence.to_be_bytes(), &self.nonce.to_be_bytes()]
                .concat();
        // The kernel fills in the checksum itself, except for IPv4 on a raw socket.
        let checksum = internet_checksum::checksum(&bytes);
        bytes[2..4].copy_from_slice(&checksum);
        bytes
    }

    /// A raw IPv4 socket gets the IP header too, and all of the namespace's ICMP.
    pub fn is_answered_by(self, bytes: &[u8]) -> bool {
        let reply = if self.ipv6 { ICMPV6_ECHO_REPLY } else { ICMP_ECHO_REPLY };
        bytes.last_chunk::<16>().is_some_and(|echo| echo[0] == reply && echo.ends_with(&self.nonce.to_be_bytes()))
    }
}
