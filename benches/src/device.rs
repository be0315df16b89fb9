//! The far end of a tun device or a veth, at which a benchmark writes and reads IPv4 packets.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, bind, setsockopt, socket, sockopt};
use twinat_lab::{Netns, Tun};

pub struct Device {
    file: File,
    /// It comes before each packet that is written. What is read has one of the same length.
    link_header: Vec<u8>,
    _far_namespace: Option<Netns>,
}

impl Device {
    pub fn of_tun(tun: &Tun) -> Device {
        fcntl(tun.file(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("make a tun device non-blocking");
        Device { file: tun.file().try_clone().expect("a descriptor"), link_header: Vec::new(), _far_namespace: None }
    }

    /// Makes `eth0`, with the default route.
    pub fn tun_uplink(netns: &Netns) -> Device {
        let device = Device::of_tun(&Tun::new(netns, "eth0"));
        netns.ip("route add default dev eth0");
        device
    }

    /// Like [`Device::tun_uplink`]. The gateway's link address is no one's, so the far namespace drops each frame at once.
    pub fn veth_uplink(netns: &Netns) -> Device {
        let far = Netns::new("uplink");
        far.set_sysctl("net.ipv6.conf.default.disable_ipv6", "1");
        netns.link("eth0", &far, "eth0");
        netns.ip("neighbour add 169.254.1.1 lladdr 02:00:00:00:00:01 dev eth0\nroute add default via 169.254.1.1 dev eth0 onlink");
        let file = far.enter(|| {
            let socket = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_NONBLOCK, SockProtocol::EthIp)?;
            let on_eth0 = getifaddrs()?.filter(|found| found.interface_name == "eth0");
            let address = on_eth0.filter_map(|found| found.address?.as_link_addr().copied()).next();
            setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20))?;
            bind(socket.as_raw_fd(), &address.expect("a veth has a link address")).map(|()| File::from(socket))
        });
        let link_header = [&netns.mac("eth0")[..], &far.mac("eth0"), &[0x08, 0x00]].concat();
        Device { file: file.expect("open a packet socket"), link_header, _far_namespace: Some(far) }
    }

    pub fn frame(&self, packet: &[u8]) -> Vec<u8> {
        [&self.link_header, packet].concat()
    }

    pub fn write(&self, frame: &[u8]) {
        (&self.file).write_all(frame).expect("write to a device");
    }

    /// The next packet of this protocol, which must have come. An agent's probes may be in between.
    pub fn read(&self, protocol: u8) -> Vec<u8> {
        let mut buffer = [0; 2048];
        loop {
            let length = (&self.file).read(&mut buffer).expect("a packet was not forwarded");
            let packet = &buffer[self.link_header.len()..length];
            if packet[9] == protocol {
                return packet.to_vec();
            }
        }
    }
}
