//! Finds out, with no capability, whether twinat's rules are in force in this network namespace.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use super::rules::{PRESENCE_ALIAS, PRESENCE_TARGET};

const ARRIVAL_TIME: Duration = Duration::from_millis(10);

/// Sends a datagram to one address on loopback. Only twinat's rules make it arrive at another.
pub fn rules_are_in_force() -> io::Result<bool> {
    // New sockets have new ports, so the conntrack entry of an earlier try does not apply.
    let (receiver, sender) = (UdpSocket::bind((PRESENCE_TARGET, 0))?, UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?);
    receiver.connect(sender.local_addr()?)?;
    receiver.set_read_timeout(Some(ARRIVAL_TIME))?;
    sender.send_to(&[0], (PRESENCE_ALIAS, receiver.local_addr()?.port()))?;
    Ok(receiver.recv(&mut [0]).is_ok())
}
