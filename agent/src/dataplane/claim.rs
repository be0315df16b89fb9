//! Makes sure that one process at a time manages a network namespace.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use super::error::Error;

/// A bound abstract socket. Those belong to the network namespace, whatever the mounts are, and go with their process.
pub struct Claim {
    _socket: UnixDatagram,
}

impl Claim {
    pub fn take() -> Result<Claim, Error> {
        // An agent that was just killed may need a moment to go.
        for _ in 0..25 {
            match address().and_then(|address| UnixDatagram::bind_addr(&address)) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => std::thread::sleep(Duration::from_millis(20)),
                bound => return bound.map(|_socket| Claim { _socket }).map_err(Error::at("claim the namespace")),
            }
        }
        Err(Error::AgentRunning)
    }

    /// Whether some process holds the claim.
    pub fn is_taken() -> bool {
        UnixDatagram::unbound().and_then(|socket| socket.connect_addr(&address()?)).is_ok()
    }
}

fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("twinat")
}
