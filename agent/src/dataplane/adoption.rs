//! Takes over the connections that are open before the first rules. Those rules admit only the replies of flows with the
//! tunnel mark, so a download without it would stall until its receiver happened to send something.

use std::net::SocketAddr;
use std::time::Duration;

use nix::libc::{IPPROTO_TCP, IPPROTO_UDP};
use tracing::{info, warn};
use twinat_netlink::conntrack::{Conntrack, Flow, Tuple};

use super::error::Error;
use super::sockets::{self, Connection, Transport};
use crate::intent::{Classifier, FlowAction, TUNNEL_MARK};

/// In the kernel's `enum tcp_conntrack`.
const TCP_ESTABLISHED: u8 = 3;
// Conntrack's default timeouts. From a flow's next packet on, the namespace's own apply.
const TCP_TIMEOUT: Duration = Duration::from_secs(5 * 24 * 3600);
const UDP_TIMEOUT: Duration = Duration::from_secs(120);

/// Marks the tunnel's flows, and deletes none.
pub(super) fn mark_tracked(classifier: &Classifier) -> Result<(), Error> {
    let mut editor = Conntrack::open()?;
    // Even an empty table takes milliseconds to walk.
    if editor.usage()?.entries == 0 {
        return Ok(());
    }
    Conntrack::open()?.for_each(0, |entry| {
        if classifier.audit(&entry.flow) == FlowAction::Adopt {
            // The sweep that follows reports a failure.
            _ = editor.mark(&entry, TUNNEL_MARK, 0);
        }
    })?;
    Ok(())
}

/// Makes flows for the connections that this host has opened through the tunnel, and that conntrack does not know. It
/// tracks an IP version only while some rule needs that. A failure is only logged: the rules matter more.
pub(super) fn track_sockets(classifier: &Classifier) {
    match create_flows(classifier) {
        Ok(0) => {}
        Ok(count) => info!("adopted {count} open connections that were not tracked"),
        Err(error) => warn!("{error}; a connection that is open but not tracked stalls until this end sends on it"),
    }
}

fn create_flows(classifier: &Classifier) -> Result<usize, Error> {
    let connections = sockets::opened_here().map_err(Error::at("list the sockets in /proc/net"))?;
    let mut conntrack = Conntrack::open()?;
    let mut count = 0;
    for connection in connections {
        let flow = flow_of(connection, classifier);
        if classifier.audit(&flow) == FlowAction::Adopt {
            let timeout = if connection.transport == Transport::Tcp { TCP_TIMEOUT } else { UDP_TIMEOUT };
            count += usize::from(conntrack.create(&Flow { mark: TUNNEL_MARK, ..flow }, timeout)?);
        }
    }
    Ok(count)
}

/// The flow that the rules would have made of the connection. What goes to an alias comes from one.
fn flow_of(Connection { transport, local, remote }: Connection, classifier: &Classifier) -> Flow {
    let goes_to_an_alias = classifier.resolve(remote.ip()).is_some();
    let source = if goes_to_an_alias { classifier.own_in_tunnel(local.ip()) } else { local.ip() };
    let is_tcp = transport == Transport::Tcp;
    Flow {
        protocol: if is_tcp { IPPROTO_TCP } else { IPPROTO_UDP } as u8,
        original: Tuple { source: local, destination: remote },
        reply: Tuple { source: remote, destination: SocketAddr::new(source, local.port()) },
        mark: 0,
        replied: true,
        tcp_state: is_tcp.then_some(TCP_ESTABLISHED),
    }
}
