//! Seeing and injecting packets on a device, below netfilter.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use etherparse::{LaxNetSlice, LaxSlicedPacket, TcpSlice, TransportSlice};
use nix::errno::Errno;
use nix::libc;
use nix::net::if_::{if_nameindex, if_nametoindex};
use nix::sys::socket::{self as sys, LinkAddr, MsgFlags, SockaddrLike, sockopt};
use socket2::{Domain, Socket, Type};

use crate::netns::Netns;

impl Netns {
    /// Starts to record the IP packets on all devices but loopback, also on devices that appear later.
    pub fn capture(&self) -> Capture {
        let socket = self.packet_socket(libc::ETH_P_ALL);
        sys::setsockopt(&socket, sockopt::RcvBufForce, &(256 << 20)).expect("enlarging a capture's buffer");
        socket.set_nonblocking(true).expect("making a capture non-blocking");
        let mut capture = Capture { netns: self.clone(), socket, devices: BTreeMap::new() };
        capture.learn_devices();
        capture
    }

    /// Sends an IP packet out of a tun device as it is. This namespace's routes and rules never see it.
    pub fn inject(&self, device: &str, packet: &[u8]) {
        self.inject_to(device, [0xff; 6], packet);
    }

    /// Like [`Netns::inject`], for an Ethernet device: the frame goes to `mac`.
    pub fn inject_to(&self, device: &str, mac: [u8; 6], packet: &[u8]) {
        self.inject_burst(device, mac, &[packet.to_vec()]);
    }

    /// Like [`Netns::inject_to`], for packets of one protocol, with no pause between them. They may be ARP messages.
    #[allow(unsafe_code)]
    pub fn inject_burst(&self, device: &str, mac: [u8; 6], packets: &[Vec<u8>]) {
        let index = self.enter(|| if_nametoindex(device)).unwrap_or_else(|_| panic!("{} has no {device}", self.name()));
        let protocol = match packets[0][0] >> 4 {
            0 => libc::ETH_P_ARP,
            6 => libc::ETH_P_IPV6,
            _ => libc::ETH_P_IP,
        };
        let mut address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (protocol as u16).to_be(),
            sll_ifindex: index.cast_signed(),
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 6,
            sll_addr: [0; 8],
        };
        address.sll_addr[..6].copy_from_slice(&mac);
        // SAFETY: the pointer is to a whole, initialised sockaddr_ll, which is what LinkAddr wraps.
        let address = unsafe { LinkAddr::from_raw((&raw const address).cast(), None) }.expect("a link address");
        let socket = self.packet_socket(0);
        for packet in packets {
            sys::sendto(socket.as_raw_fd(), packet, &address, MsgFlags::empty()).expect("injecting a packet");
        }
    }

    /// The Ethernet address of `device`.
    pub fn mac(&self, device: &str) -> [u8; 6] {
        let text = self.run(&format!("ip -brief link show dev {device}"));
        let mac = text.split_whitespace().find_map(|word| {
            let bytes: Option<Vec<u8>> = word.split(':').map(|byte| u8::from_str_radix(byte, 16).ok()).collect();
            bytes?.try_into().ok()
        });
        mac.unwrap_or_else(|| panic!("{device} has no Ethernet address"))
    }

    fn packet_socket(&self, protocol: libc::c_int) -> Socket {
        let protocol = i32::from((protocol as u16).to_be()).into();
        self.enter(|| Socket::new(Domain::PACKET, Type::DGRAM, Some(protocol))).expect("opening a packet socket")
    }
}

/// A running capture. The kernel queues each packet as it passes, so there is nothing to wait for before reading.
pub struct Capture {
    netns: Netns,
    socket: Socket,
    devices: BTreeMap<usize, String>,
}

impl Capture {
    /// The packets since the last call, without the canaries that agents send through a tunnel at any time. A canary
    /// on any other device is kept.
    pub fn take(&mut self) -> Vec<Captured> {
        let is_tunnel = |device: &str| ["tun", "tap", "bond"].iter().any(|kind| device.starts_with(kind));
        self.take_all().into_iter().filter(|packet| !(packet.is_canary() && is_tunnel(&packet.device))).collect()
    }

    /// All packets since the last call. Panics if the kernel had no room for some, since they might have mattered.
    pub fn take_all(&mut self) -> Vec<Captured> {
        self.learn_devices();
        let (mut packets, mut buffer) = (Vec::new(), vec![0; 1 << 17]);
        loop {
            let (length, link) = match sys::recvfrom::<LinkAddr>(self.socket.as_raw_fd(), &mut buffer) {
                Ok((length, Some(link))) => (length, link),
                Err(Errno::EAGAIN) => break,
                other => panic!("reading a capture: {other:?}"),
            };
            let protocol = i32::from(u16::from_be(link.protocol()));
            if [libc::ETH_P_IP, libc::ETH_P_IPV6].contains(&protocol) && link.hatype() != libc::ARPHRD_LOOPBACK {
                let device = self.devices.get(&link.ifindex()).map_or("(gone)", String::as_str);
                packets.extend(Captured::new(device, link.pkttype() == libc::PACKET_OUTGOING, &buffer[..length]));
            }
        }
        assert_eq!(self.lost(), 0, "the capture in {} overflowed: call `take` more often", self.netns.name());
        packets
    }

    /// Like [`Capture::take`], keeping only the packets on `device`.
    pub fn take_on(&mut self, device: &str) -> Vec<Captured> {
        self.take().into_iter().filter(|packet| packet.device == device).collect()
    }

    fn learn_devices(&mut self) {
        let list = || {
            let devices = if_nameindex().expect("listing devices");
            let named = devices.iter().map(|device| (device.index() as usize, device.name().to_string_lossy().into()));
            named.collect::<Vec<_>>()
        };
        self.devices.extend(self.netns.enter(list));
    }

    #[allow(unsafe_code)]
    fn lost(&self) -> u32 {
        let mut statistics = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let mut length = size_of_val(&statistics) as libc::socklen_t;
        let (socket, value) = (self.socket.as_raw_fd(), (&raw mut statistics).cast());
        // SAFETY: both pointers are to live locals, and `length` is the size of the first.
        let result = unsafe { libc::getsockopt(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS, value, &mut length) };
        Errno::result(result).expect("reading a capture's statistics");
        statistics.tp_drops
    }
}

/// An IP packet that was seen on a device.
#[derive(Clone, PartialEq, Eq)]
pub struct Captured {
    /// The device's name.
    pub device: String,
    /// Whether the namespace sent it.
    pub outgoing: bool,
    /// The source address.
    pub source: IpAddr,
    /// The destination address.
    pub destination: IpAddr,
    /// The packet, from its IP header on.
    pub bytes: Vec<u8>,
}

impl Captured {
    pub(crate) fn new(device: &str, outgoing: bool, bytes: &[u8]) -> Option<Self> {
        let (source, destination) = match LaxSlicedPacket::from_ip(bytes).ok()?.net? {
            LaxNetSlice::Ipv4(ip) => (ip.header().source_addr().into(), ip.header().destination_addr().into()),
            LaxNetSlice::Ipv6(ip) => (ip.header().source_addr().into(), ip.header().destination_addr().into()),
            LaxNetSlice::Arp(_) => return None,
        };
        Some(Self { device: device.to_owned(), outgoing, source, destination, bytes: bytes.to_vec() })
    }

    /// The transport header, unless the packet is a fragment.
    pub fn transport(&self) -> Option<TransportSlice<'_>> {
        LaxSlicedPacket::from_ip(&self.bytes).ok()?.transport
    }

    /// The TCP segment, if it is one.
    pub fn tcp(&self) -> Option<TcpSlice<'_>> {
        if let Some(TransportSlice::Tcp(tcp)) = self.transport() { Some(tcp) } else { None }
    }

    /// The source and destination ports of TCP and UDP.
    pub fn ports(&self) -> Option<(u16, u16)> {
        match self.transport()? {
            TransportSlice::Tcp(tcp) => Some((tcp.source_port(), tcp.destination_port())),
            TransportSlice::Udp(udp) => Some((udp.source_port(), udp.destination_port())),
            _ => None,
        }
    }

    /// Whether it is TCP to or from the default probe port.
    pub fn is_canary(&self) -> bool {
        self.tcp().is_some_and(|tcp| [tcp.source_port(), tcp.destination_port()].contains(&9471))
    }

    /// Whether either address lies in a default pool.
    pub fn has_alias(&self) -> bool {
        crate::in_pool(self.source) || crate::in_pool(self.destination)
    }

    /// Whether `text` occurs anywhere in the packet.
    pub fn carries(&self, text: &str) -> bool {
        self.bytes.windows(text.len()).any(|window| window == text.as_bytes())
    }
}

impl fmt::Debug for Captured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.outgoing { "out" } else { "in" };
        write!(f, "{} {direction} {} > {}", self.device, self.source, self.destination)?;
        match self.transport() {
            Some(TransportSlice::Icmpv4(icmp)) => write!(f, " icmp {}", icmp.type_u8())?,
            Some(TransportSlice::Icmpv6(icmp)) => write!(f, " icmpv6 {}", icmp.type_u8())?,
            Some(TransportSlice::Tcp(tcp)) if tcp.rst() => write!(f, " reset")?,
            _ => {}
        }
        if let Some((from, to)) = self.ports() {
            write!(f, " ports {from} > {to}")?;
        }
        write!(f, ", {} bytes", self.bytes.len())
    }
}
