//! Why a session could not open its sockets. Trying again is of no use until the host or the settings change.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open a socket for probes: {0}")]
    ProbeSocket(io::Error),
    #[error("cannot listen for probes on UDP port {0}: {1}; free it, or give both ends another --probe-port")]
    ProbePort(u16, io::Error),
    #[error(
        "cannot send echoes on the paths: {0}; add CAP_NET_RAW, or put this process's group in \
         net.ipv4.ping_group_range"
    )]
    CannotEcho(io::Error),
}
