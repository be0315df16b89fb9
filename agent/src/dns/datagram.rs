//! The UDP socket for clients. A client takes a reply only from the address that it asked. If the socket listens on
//! all addresses, only a datagram's packet info tells which that was.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use nix::libc::{in_pktinfo, in6_pktinfo};
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, sockopt};
use tokio::io::Interest;
use tokio::net::UdpSocket;

pub(super) struct UdpListener(UdpSocket);

/// Where a datagram came from, and where it went.
pub(super) struct Origin {
    pub client: SocketAddr,
    packet_info: Option<ControlMessageOwned>,
}

impl UdpListener {
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(address).await?;
        match address {
            SocketAddr::V4(_) => socket::setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
            SocketAddr::V6(_) => socket::setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        Ok(UdpListener(socket))
    }

    /// Returns the datagram's length.
    pub async fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Origin)> {
        let receive = || {
            let (mut slices, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(in6_pktinfo));
            let message = socket::recvmsg::<SockaddrStorage>(
                self.0.as_raw_fd(),
                &mut slices,
                Some(&mut control),
                MsgFlags::empty(),
            )?;
            let client = message.address.and_then(socket_address).ok_or(io::ErrorKind::InvalidData)?;
            Ok((message.bytes, Origin { client, packet_info: message.cmsgs()?.next() }))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }

    /// A reply that does not fit the socket's buffer is dropped, so that replies cannot pile up.
    pub fn reply(&self, reply: &[u8], origin: &Origin) {
        let send = |control: &[ControlMessage]| {
            let client = SockaddrStorage::from(origin.client);
            _ = socket::sendmsg(self.0.as_raw_fd(), &[IoSlice::new(reply)], control, MsgFlags::empty(), Some(&client));
        };
        // With no device given, the routes choose one.
        match origin.packet_info {
            Some(ControlMessageOwned::Ipv4PacketInfo(info)) => {
                send(&[ControlMessage::Ipv4PacketInfo(&in_pktinfo { ipi_ifindex: 0, ..info })]);
            }
            Some(ControlMessageOwned::Ipv6PacketInfo(info)) => {
                send(&[ControlMessage::Ipv6PacketInfo(&in6_pktinfo { ipi6_ifindex: 0, ..info })]);
            }
            _ => send(&[]),
        }
    }
}

fn socket_address(address: SockaddrStorage) -> Option<SocketAddr> {
    let ipv4 = address.as_sockaddr_in().map(|&address| SocketAddr::V4(address.into()));
    ipv4.or_else(|| address.as_sockaddr_in6().map(|&address| SocketAddr::V6(address.into())))
}
