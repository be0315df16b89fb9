//! Times packets that a namespace forwards between two tun devices.

use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use etherparse::{Ipv4Header, TcpHeader, TcpOptionElement};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use twinat_lab::{Netns, Tun};

use crate::measure::thread_cpu_time;

/// Packets written at a time, one for each flow. They fit a tun device's queue.
pub const FLOWS: usize = 256;
pub const BATCHES: usize = 8;

/// A namespace with `address`, its tunnel, and its uplink.
pub fn end_between_tuns(name: &str, address: IpAddr) -> (Netns, Tun, Tun) {
    let netns = Netns::new(name);
    netns.set_forwarding(true);
    // Without IPv6 the devices send no packets of their own, such as router solicitations.
    netns.set_sysctl("net.ipv6.conf.default.disable_ipv6", "1");
    let [tunnel, uplink] = ["tun0", "eth0"].map(|name| Tun::new(&netns, name));
    for tun in [&tunnel, &uplink] {
        fcntl(tun.file(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("make a tun device non-blocking");
    }
    netns.ip(&format!("address add {address}/32 dev eth0\nroute add default dev eth0"));
    (netns, tunnel, uplink)
}

/// The MSS fits both devices, so the rules that clamp it run but change nothing.
pub fn make_syn(tcp: &mut TcpHeader) {
    tcp.syn = true;
    tcp.set_options(&[TcpOptionElement::MaximumSegmentSize(1460)]).expect("the option fits");
}

/// Writes the packets into one device, and reads as many from the other. Only the writing is timed.
pub fn forward(entry: &Tun, packets: impl Iterator<Item = Vec<u8>>, exit: &Tun) -> (Vec<Vec<u8>>, Duration) {
    let packets: Vec<_> = packets.collect();
    let start = thread_cpu_time();
    packets.iter().for_each(|packet| entry.send(packet));
    let spent = thread_cpu_time() - start;

    let mut buffer = [0; 2048];
    let read = |_| {
        let length = exit.file().read(&mut buffer).expect("a packet was not forwarded");
        buffer[..length].to_vec()
    };
    (packets.iter().map(read).collect(), spent)
}

/// Compares every byte, checksums included. Conntrack lets an invalid packet through untranslated, which is fast and
/// would pass for a good result.
#[track_caller]
pub fn assert_forwarded(arrived: &[u8], expected: Vec<u8>) {
    let (mut header, payload) = Ipv4Header::from_slice(&expected).expect("a valid packet");
    header.time_to_live -= 1;
    header.header_checksum = header.calc_header_checksum();
    assert_eq!(arrived, [&header.to_bytes()[..], payload].concat(), "a packet was not translated as it should be");
}

pub fn nanos_each(spent: Duration) -> f64 {
    spent.as_nanos() as f64 / (BATCHES * FLOWS) as f64
}
