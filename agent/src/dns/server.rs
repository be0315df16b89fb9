//! Listens on `dns-listen`, over UDP and TCP. Every resource that a client can take is bounded.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::datagram::{Origin, UdpListener};
use super::in_flight::InFlight;
use super::request::{Decision, Transport, decide};
use super::stream::{read_message, write_message};
use super::upstream;
use super::zones::Zones;
use crate::intent::Intent;

/// At this limit a new connection closes the oldest one, so that idle clients cannot lock a resolver out.
const MAX_CONNECTIONS: usize = 64;
/// How long a TCP client may take to send its next query, or to read a reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const BIND_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a socket's error, which may repeat at once.
const ERROR_PAUSE: Duration = Duration::from_millis(100);
const MAX_QUERY_BYTES: usize = 4096;

/// Runs on the caller's tokio runtime while the Intent asks for it, and until it is dropped.
#[derive(Default)]
pub struct Forwarder {
    zones: Option<watch::Sender<Arc<Zones>>>,
}

/// Answers messages, by the latest zones.
struct Responder {
    zones: watch::Receiver<Arc<Zones>>,
    in_flight: InFlight,
}

impl Forwarder {
    /// Starts, changes or stops the forwarder, to match the Intent that is in force.
    pub fn follow(&mut self, intent: &Intent) {
        let local = intent.local;
        let Some(plan) =
            intent.mutual().map(|mutual| &mutual.plan).filter(|plan| plan.site(local).dns_listen.is_some())
        else {
            self.zones = None;
            return;
        };
        let zones = || Arc::new(Zones::new(plan.clone(), local));
        match &self.zones {
            Some(sender) if sender.borrow().is_of(plan, local) => {}
            Some(sender) => _ = sender.send_replace(zones()),
            None => {
                let (sender, receiver) = watch::channel(zones());
                tokio::spawn(run(receiver));
                self.zones = Some(sender);
            }
        }
    }
}

/// Keeps its sockets until the address changes, and ends when the sender is dropped.
async fn run(mut zones: watch::Receiver<Arc<Zones>>) {
    let responder = Arc::new(Responder { zones: zones.clone(), in_flight: InFlight::default() });
    loop {
        let Some(address) = zones.borrow().listen_address() else { return };
        let serve = async {
            let (udp, tcp) = bind(address).await;
            info!("forwarding DNS on {address}");
            tokio::join!(serve_udp(udp, &responder), serve_tcp(tcp, &responder));
        };
        tokio::select! {
            () = serve => {}
            moved = zones.wait_for(|zones| zones.listen_address() != Some(address)) => if moved.is_err() {
                return info!("no longer forwarding DNS on {address}");
            },
        }
    }
}

/// Tries until it succeeds. The address may belong to a device that is not up yet.
async fn bind(address: SocketAddr) -> (UdpListener, TcpListener) {
    let mut warned_of = None;
    loop {
        let bound = async { io::Result::Ok((UdpListener::bind(address).await?, TcpListener::bind(address).await?)) };
        let error = match bound.await {
            Ok(sockets) => return sockets,
            Err(error) => error,
        };
        if warned_of != Some(error.kind()) {
            let remedy = match error.kind() {
                ErrorKind::AddrInUse => "stop the program that has this port, or choose another in dns-listen",
                ErrorKind::PermissionDenied => "give the agent CAP_NET_BIND_SERVICE, or choose a port above 1023",
                _ => "set dns-listen to an address of this host",
            };
            warn!("cannot listen for DNS on {address}: {error}; {remedy}. Trying again every second");
            warned_of = Some(error.kind());
        }
        sleep(BIND_INTERVAL).await;
    }
}

async fn serve_udp(socket: UdpListener, responder: &Responder) {
    let answer = |query: Vec<u8>, origin: Origin| {
        let socket = &socket;
        async move {
            if let Some(reply) = responder.respond(&query, origin.client.ip(), Transport::Udp).await {
                socket.reply(&reply, &origin);
            }
        }
    };
    let (mut buffer, mut pending) = (vec![0; MAX_QUERY_BYTES], FuturesUnordered::new());
    loop {
        tokio::select! {
            // Finish what can be finished before reading more.
            biased;
            Some(()) = pending.next() => {}
            received = socket.receive(&mut buffer) => match received {
                Ok((length, origin)) => pending.push(answer(buffer[..length].to_vec(), origin)),
                Err(_) => sleep(ERROR_PAUSE).await,
            },
        }
    }
}

async fn serve_tcp(listener: TcpListener, responder: &Arc<Responder>) {
    // Dropping the set closes the connections.
    let (mut tasks, mut oldest_first) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            sleep(ERROR_PAUSE).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        oldest_first.retain(|connection| !connection.is_finished());
        if oldest_first.len() == MAX_CONNECTIONS
            && let Some(oldest) = oldest_first.pop_front()
        {
            oldest.abort();
        }
        oldest_first.push_back(tasks.spawn(serve_connection(stream, client.ip(), responder.clone())));
        // Serve the connections that are open before accepting more.
        tokio::task::yield_now().await;
    }
}

/// Answers one query after another.
async fn serve_connection(mut stream: TcpStream, client: IpAddr, responder: Arc<Responder>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let query = timeout(CLIENT_TIMEOUT, read_message(&mut stream)).await??;
        let Some(reply) = responder.respond(&query, client, Transport::Tcp).await else { return Ok(()) };
        timeout(CLIENT_TIMEOUT, write_message(&mut stream, &reply)).await??;
    }
}

impl Responder {
    async fn respond(&self, query: &[u8], client: IpAddr, transport: Transport) -> Option<Vec<u8>> {
        let zones = self.zones.borrow().clone();
        let forward = match decide(&zones, query, client, transport) {
            Decision::Ignore => return None,
            Decision::Reply(reply) => return Some(reply),
            Decision::Forward(forward) => forward,
        };
        let (site, server) = (forward.site(), forward.server());
        let response = match self.in_flight.reserve(site) {
            Some(_slot) => upstream::ask(server, forward.query()).await,
            None => Err(io::Error::other("too many queries are waiting")),
        };
        Some(match response {
            Ok(response) => forward.reply(response),
            Err(error) => {
                debug!("no answer from the DNS server {server} of the site {site}: {error}");
                forward.failure()
            }
        })
    }
}
