//! Asks a peer's agents directly, for a command that runs beside the agent or without one.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nat_core::SiteId;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::canary::hop_limit_after;
use super::error::Error;
use super::prober::Prober;
use super::socket::{DatagramSocket, Envelope, Received};
use super::targets::probe_targets;
use super::wire::{CanaryNews, MAX_BYTES, Probe, Reply, nonce};
use crate::intent::{Host, Peer, PeerAddresses};

/// The probes are sent this many times, with this long a wait after each.
const TRIES: u32 = 4;
const WAIT: Duration = Duration::from_millis(250);

/// What the first agent to answer has said.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    /// The hop limit for canaries, if it answers them.
    pub canary_hop_limit: Option<u8>,
}

/// Probes the agents at the `known` addresses, or without any at the likely ones. These probes teach them no route.
/// `canary_missed` makes an agent look whether its own firewall is the cause, and answer accordingly.
pub fn ask_peer(host: &Host<'_>, peer: SiteId, known: &[IpAddr], canary_missed: bool) -> Result<Option<Answer>, Error> {
    let mut settings: Peer = host.intent.peers[&peer].clone();
    if !known.is_empty() {
        settings.probing.addresses = PeerAddresses::At(known.into());
    }
    let targets = probe_targets(host, &settings);
    let sockets = DatagramSocket::udp(0).map_err(Error::ProbeSocket)?;
    let prober = Prober::new(Arc::new(host.intent.clone()), peer, Vec::new(), Instant::now());
    let canaries = if canary_missed { CanaryNews::Missed } else { CanaryNews::None };

    let mut answer = None;
    // An agent looks at its firewall after it has answered, so only its second reply tells.
    let mut replies_wanted = 1 + u32::from(canary_missed);
    for _ in 0..if targets.is_empty() { 0 } else { TRIES } {
        let probe = Probe { canaries, ..prober.search_probe(nonce()) };
        for target in &targets {
            let remote = SocketAddr::new(target.address, settings.probing.port);
            for socket in sockets.iter().filter(|socket| socket.is_ipv6() == remote.is_ipv6()) {
                _ = socket.send(&probe.encode(), Envelope { remote, local: None, link: target.link });
            }
        }
        let deadline = Instant::now() + WAIT;
        if let Some(latest) = await_reply(&sockets, probe.nonce, deadline) {
            answer = Some(latest);
            replies_wanted -= 1;
            if replies_wanted == 0 {
                break;
            }
            std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
        }
    }
    Ok(answer)
}

fn await_reply(sockets: &[DatagramSocket], nonce: u64, deadline: Instant) -> Option<Answer> {
    let mut buffer = [0; MAX_BYTES];
    while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
        let mut descriptors: Vec<_> =
            sockets.iter().map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
        _ = ppoll(&mut descriptors, Some(remaining.into()), None);
        for socket in sockets {
            if let Some(Received { bytes, hop_limit, .. }) = socket.receive(&mut buffer)
                && let Some(reply) = Reply::parse(bytes).filter(|reply| reply.nonce == nonce)
            {
                return Some(Answer { canary_hop_limit: reply.answers_canaries.then(|| hop_limit_after(hop_limit)) });
            }
        }
    }
    None
}
