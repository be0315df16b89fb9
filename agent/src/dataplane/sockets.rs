//! The sockets of the calling thread's network namespace. They are read from `/proc`, which needs no kernel module.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use procfs_core::net::{TcpNetEntries, TcpState, UdpNetEntries, UdpState};
use procfs_core::{ExplicitSystemInfo, FromReadSI};

/// The parsers of the socket tables use only the byte order.
const SYSTEM: ExplicitSystemInfo = ExplicitSystemInfo {
    is_little_endian: cfg!(target_endian = "little"),
    boot_time_secs: 0,
    ticks_per_second: 0,
    page_size: 0,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Transport {
    Tcp,
    Udp,
}

/// A connected socket that can still receive.
#[derive(Clone, Copy, Debug)]
pub(super) struct Connection {
    pub transport: Transport,
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

/// The connections that this host opened, and not those that it accepted.
///
/// The kernel does not say which is which. So a connection counts only if its port is one of those that the kernel gives
/// to clients, and nothing listens on it. The first test is for servers that stop listening once they have a client.
pub(super) fn opened_here() -> io::Result<Vec<Connection>> {
    let mut connections = Vec::new();
    let mut listening = BTreeSet::new();
    // Reading these walks the whole machine's table of connections, which takes as long as the rest of a start.
    let tcp_tables = if has_dialled_over_tcp() { read::<TcpNetEntries>(["tcp", "tcp6"])? } else { Vec::new() };
    for socket in tcp_tables.into_iter().flat_map(|table| table.0) {
        // No process holds a socket without an inode.
        let is_held = socket.inode != 0;
        match socket.state {
            TcpState::Listen => _ = listening.insert((Transport::Tcp, socket.local_address.port())),
            TcpState::Established | TcpState::FinWait1 | TcpState::FinWait2 if is_held => {
                connections.push(Connection::new(Transport::Tcp, socket.local_address, socket.remote_address));
            }
            _ => {}
        }
    }
    for socket in read::<UdpNetEntries>(["udp", "udp6"])?.into_iter().flat_map(|table| table.0) {
        match socket.state {
            UdpState::Close => _ = listening.insert((Transport::Udp, socket.local_address.port())),
            UdpState::Established => {
                connections.push(Connection::new(Transport::Udp, socket.local_address, socket.remote_address));
            }
        }
    }
    let client_ports = client_ports()?;
    connections.retain(|&Connection { transport, local, .. }| {
        client_ports.contains(&local.port()) && !listening.contains(&(transport, local.port()))
    });
    Ok(connections)
}

impl Connection {
    /// An IPv6 socket may carry IPv4, and then shows its addresses as `::ffff:a.b.c.d`.
    fn new(transport: Transport, local: SocketAddr, remote: SocketAddr) -> Self {
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Connection { transport, local: canonical(local), remote: canonical(remote) }
    }
}

/// Whether any socket in this namespace may ever have done so. The counter covers both IP versions.
fn has_dialled_over_tcp() -> bool {
    // procfs's parser for this file fails on recent kernels.
    let text = fs::read_to_string("/proc/thread-self/net/snmp").unwrap_or_default();
    let mut rows = text.lines().filter(|line| line.starts_with("Tcp:")).map(str::split_whitespace);
    !rows.next().zip(rows.next()).is_some_and(|(names, counts)| names.zip(counts).any(|of| of == ("ActiveOpens", "0")))
}

/// A kernel without IPv6 lacks that version's tables.
fn read<Table: FromReadSI>(names: [&str; 2]) -> io::Result<Vec<Table>> {
    let mut tables = Vec::new();
    for name in names {
        match File::open(format!("/proc/thread-self/net/{name}")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            file => tables.push(Table::from_read(file?, &SYSTEM).map_err(io::Error::other)?),
        }
    }
    Ok(tables)
}

/// This sysctl holds for IPv6 too.
fn client_ports() -> io::Result<RangeInclusive<u16>> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range")?;
    let mut ports = text.split_whitespace().map(str::parse);
    match (ports.next(), ports.next()) {
        (Some(Ok(first)), Some(Ok(last))) => Ok(first..=last),
        _ => Err(io::Error::other(format!("ip_local_port_range is {text:?}"))),
    }
}
