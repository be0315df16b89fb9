//! Datagram sockets that choose the device a packet leaves by, and report the one it came in on.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::libc::{in_addr, in_pktinfo, in6_addr, in6_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt, sockopt,
};
use socket2::{Domain, SockFilter, Socket, Type};
use twinat_netlink::route::LinkIndex;

use super::icmp::open_icmp;

/// A socket of one address family. It never blocks.
pub(super) struct DatagramSocket {
    socket: Socket,
    ipv6: bool,
}

/// Whom a datagram is from or for, and over which device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Envelope {
    pub remote: SocketAddr,
    /// `None` leaves the choice to the kernel.
    pub local: Option<IpAddr>,
    pub link: LinkIndex,
}

/// A datagram that has come.
pub(super) struct Received<'a> {
    pub bytes: &'a [u8],
    pub envelope: Envelope,
    pub hop_limit: u8,
}

impl DatagramSocket {
    /// One UDP socket for each family that the kernel has. Port 0 takes any.
    pub fn udp(port: u16) -> io::Result<Vec<Self>> {
        let mut sockets = Vec::new();
        for any in [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()] {
            let address = SocketAddr::new(any, port);
            let this = match Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None) {
                Err(error) if error.raw_os_error() == Some(nix::libc::EAFNOSUPPORT) => continue,
                opened => Self::new(opened?, any.is_ipv6())?,
            };
            if this.ipv6 {
                this.socket.set_only_v6(true)?;
            }
            this.socket.bind(&address.into())?;
            sockets.push(this);
        }
        Ok(sockets)
    }

    /// A UDP socket for IPv4 alone. Port 0 takes any.
    pub fn udp4(port: u16) -> io::Result<Self> {
        let this = Self::new(Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?, false)?;
        this.socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)).into())?;
        Ok(this)
    }

    pub fn icmp(remote: IpAddr) -> io::Result<Self> {
        let socket = open_icmp(remote.is_ipv6())?;
        // A raw socket would also get the answers for every other path. Without the filter it only reads more.
        _ = socket.attach_filter(&source_filter(remote));
        Self::new(socket, remote.is_ipv6())
    }

    /// The receiver can then tell how many routers lie in between.
    pub fn use_the_largest_hop_limit(&self) -> io::Result<()> {
        let limit = u8::MAX.into();
        if self.ipv6 { self.socket.set_unicast_hops_v6(limit) } else { self.socket.set_ttl_v4(limit) }
    }

    pub fn is_ipv6(&self) -> bool {
        self.ipv6
    }

    pub fn send(&self, bytes: &[u8], Envelope { remote, local, link }: Envelope) -> io::Result<()> {
        let (local4, local6) = match local {
            Some(IpAddr::V4(local)) => (local.octets(), [0; 16]),
            Some(IpAddr::V6(local)) => ([0; 4], local.octets()),
            None => Default::default(),
        };
        let v4 = in_pktinfo {
            ipi_ifindex: link.0 as _,
            ipi_spec_dst: in_addr { s_addr: u32::from_ne_bytes(local4) },
            ipi_addr: in_addr { s_addr: 0 },
        };
        let v6 = in6_pktinfo { ipi6_addr: in6_addr { s6_addr: local6 }, ipi6_ifindex: link.0 as _ };
        let control = if self.ipv6 { ControlMessage::Ipv6PacketInfo(&v6) } else { ControlMessage::Ipv4PacketInfo(&v4) };
        let remote = SockaddrStorage::from(remote);
        sendmsg(self.socket.as_raw_fd(), &[IoSlice::new(bytes)], &[control], MsgFlags::empty(), Some(&remote))?;
        Ok(())
    }

    /// The next datagram that waits, cut to the size of `buffer`.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<Received<'a>> {
        let mut control = nix::cmsg_space!(in6_pktinfo, i32);
        let mut parts = [IoSliceMut::new(buffer)];
        let descriptor = self.socket.as_raw_fd();
        let message = recvmsg::<SockaddrStorage>(descriptor, &mut parts, Some(&mut control), MsgFlags::empty()).ok()?;
        let address = message.address?;
        let remote = (address.as_sockaddr_in().map(|&v4| SocketAddr::from(v4)))
            .or_else(|| address.as_sockaddr_in6().map(|v6| SocketAddr::new(v6.ip().into(), v6.port())))?;
        let (local, link) = message.cmsgs().ok()?.find_map(|control| match control {
            ControlMessageOwned::Ipv4PacketInfo(info) => {
                Some((IpAddr::from(info.ipi_addr.s_addr.to_ne_bytes()), info.ipi_ifindex as u32))
            }
            ControlMessageOwned::Ipv6PacketInfo(info) => Some((info.ipi6_addr.s6_addr.into(), info.ipi6_ifindex)),
            _ => None,
        })?;
        let hop_limit = message.cmsgs().ok()?.find_map(|control| match control {
            ControlMessageOwned::Ipv4Ttl(limit) | ControlMessageOwned::Ipv6HopLimit(limit) => limit.try_into().ok(),
            _ => None,
        })?;
        let length = message.bytes;
        let envelope = Envelope { remote, local: Some(local), link: LinkIndex(link) };
        Some(Received { bytes: buffer.get(..length)?, envelope, hop_limit })
    }

    fn new(socket: Socket, ipv6: bool) -> io::Result<Self> {
        if ipv6 {
            setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
            setsockopt(&socket, sockopt::Ipv6RecvHopLimit, &true)?;
        } else {
            setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
            setsockopt(&socket, sockopt::Ipv4RecvTtl, &true)?;
        }
        Ok(DatagramSocket { socket, ipv6 })
    }
}

impl AsFd for DatagramSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Passes the packets whose source address ends in the same four bytes as `source`.
fn source_filter(source: IpAddr) -> [SockFilter; 4] {
    use nix::libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SKF_NET_OFF};
    let (offset, ending) = match source {
        IpAddr::V4(source) => (12, source.to_bits()),
        IpAddr::V6(source) => (20, source.to_bits() as u32),
    };
    [
        SockFilter::new((BPF_LD | BPF_W | BPF_ABS) as u16, 0, 0, (SKF_NET_OFF + offset).cast_unsigned()),
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, 1, ending),
        SockFilter::new(BPF_RET as u16, 0, 0, u32::MAX),
        SockFilter::new(BPF_RET as u16, 0, 0, 0),
    ]
}
