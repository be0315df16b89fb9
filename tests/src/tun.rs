//! A tun device whose far end is the test.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::capture::Captured;
use crate::netns::Netns;
use crate::wait::patience;

/// A tun device that is up and has no address. It disappears when dropped, as OpenVPN's does when it stops.
pub struct Tun {
    name: String,
    file: File,
}

impl Tun {
    /// Creates the device `name` in `netns`.
    #[allow(unsafe_code)]
    pub fn new(netns: &Netns, name: &str) -> Self {
        assert!(name.len() < libc::IFNAMSIZ, "{name} is too long for a device");
        let file = netns.enter(|| File::options().read(true).write(true).open("/dev/net/tun"));
        let file = file.unwrap_or_else(|error| panic!("cannot open /dev/net/tun: {error}; try `modprobe tun`"));
        let flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
        // A struct ifreq: the name, then a union that starts with the flags.
        let mut request = [0u8; size_of::<libc::ifreq>()];
        request[..name.len()].copy_from_slice(name.as_bytes());
        request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
        // SAFETY: TUNSETIFF reads and writes one struct ifreq, which is the size of the buffer.
        let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
        nix::errno::Errno::result(result).unwrap_or_else(|error| panic!("creating {name}: {error}"));
        netns.ip(&format!("link set {name} up"));
        Self { name: name.to_owned(), file }
    }

    /// The descriptor: each read or write is one IP packet.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Makes `packet` arrive from the tunnel. The namespace has dealt with it when this returns.
    pub fn send(&self, packet: &[u8]) {
        (&self.file).write_all(packet).expect("writing to a tun device");
    }

    /// The next packet sent into the tunnel that is `wanted`, if one comes within `timeout`. Others are discarded.
    pub fn receive(&self, timeout: Duration, wanted: impl Fn(&Captured) -> bool) -> Option<Captured> {
        let (deadline, mut buffer) = (Instant::now() + timeout, vec![0; 1 << 16]);
        loop {
            let left = PollTimeout::try_from(deadline.saturating_duration_since(Instant::now())).ok()?;
            if poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)], left).expect("polling a tun device") == 0
            {
                return None;
            }
            let length = (&self.file).read(&mut buffer).expect("reading from a tun device");
            if let Some(packet) = Captured::new(&self.name, true, &buffer[..length]).filter(&wanted) {
                return Some(packet);
            }
        }
    }

    /// Like [`Tun::receive`] for a packet that must come.
    #[track_caller]
    pub fn expect(&self, wanted: impl Fn(&Captured) -> bool) -> Captured {
        self.receive(patience(), wanted).expect("the expected packet did not enter the tunnel")
    }
}
