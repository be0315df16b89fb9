//! wireguard-go between the sites, with the `AllowedIPs` that `twinat plan` prints.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::Mutex;

use nix::sys::signal::Signal;

use super::gateway::Gateway;
use crate::netns::Netns;
use crate::process::{Process, lock};
use crate::wait::wait_until;

/// wireguard-go names its control socket in /run after the device, so each process gets a /run of its own.
const START: &str = r#"mount --no-mtab -t tmpfs tmpfs /run && exec wireguard-go --foreground "$0""#;

/// One wireguard-go process, and its device.
pub(super) struct WireGuard {
    netns: Netns,
    device: String,
    private_key: String,
    /// How the other sites know this device.
    pub identity: Peer,
    /// The far ends.
    pub peers: Vec<Peer>,
    process: Mutex<Process>,
    /// The config that the process has.
    applied: Mutex<String>,
}

/// A device, as the far end's config names it.
#[derive(Clone)]
pub(super) struct Peer {
    site: String,
    public_key: String,
    endpoint: SocketAddr,
}

impl WireGuard {
    /// Starts it with a new key, and leaves the device down.
    pub fn launch(gateway: &Gateway, device: &str, port: u16) -> Self {
        let private_key = gateway.run("wg genkey");
        let public_key = gateway.feed("wg pubkey", &private_key).success().trim().to_owned();
        let identity =
            Peer { site: gateway.site().name.clone(), public_key, endpoint: (gateway.wan_address(), port).into() };
        let (netns, process) = (Netns::clone(gateway), Mutex::new(spawn(gateway, device)));
        Self { netns, device: device.into(), private_key, identity, peers: vec![], process, applied: Mutex::default() }
    }

    /// Gives each peer the `AllowedIPs` that follow from the gateway's file, and brings the device up. Sessions go on.
    pub fn configure(&self, gateway: &Gateway) {
        let planned = allowed_ips(&gateway.plan(&["-o", "wireguard"]));
        let port = self.identity.endpoint.port();
        let mut config = format!("[Interface]\nPrivateKey = {}\nListenPort = {port}\n", self.private_key);
        let mut script = format!("link set {} up\n", self.device);
        for Peer { site, public_key, endpoint } in &self.peers {
            let ranges = planned.get(site).map_or("", String::as_str);
            let _ = writeln!(config, "[Peer]\nPublicKey = {public_key}\nEndpoint = {endpoint}");
            if ranges.is_empty() {
                continue;
            }
            let _ = writeln!(config, "AllowedIPs = {ranges}");
            // With no agent to make the routes, the lab does what wg-quick would.
            if !gateway.site().has_agent() {
                for range in ranges.split(',').map(str::trim) {
                    let source = if range.contains(':') { "" } else { "src 192.168.1.1" };
                    let _ = writeln!(script, "route replace {range} dev {} {source}", self.device);
                }
            }
        }
        lock(&self.process).wait_for_log("UAPI listener started");
        // wireguard-go opens its socket anew for every config, and may lose a packet meanwhile.
        if *lock(&self.applied) != config {
            self.wg("syncconf", "/dev/stdin", &config);
            *lock(&self.applied) = config;
        }
        self.netns.ip(&script);
    }

    /// Opens a session with each peer that has none. Were both ends to start one at once, they might stall for seconds.
    pub fn shake_hands(&self) {
        let is_missing =
            |peer: &&Peer| self.wg("show", "latest-handshakes", "").contains(&format!("{}\t0", peer.public_key));
        for peer in self.peers.iter().filter(is_missing) {
            self.wg("set", &format!("peer {} persistent-keepalive 25", peer.public_key), "");
            wait_until(&format!("a handshake of {} with {}", self.netns.name(), peer.site), || !is_missing(&peer));
        }
    }

    pub fn signal(&self, signal: Signal) {
        lock(&self.process).signal(signal);
    }

    pub fn kill(&self) {
        lock(&self.process).stop(Signal::SIGKILL);
    }

    /// Starts it anew, with no config yet.
    pub fn restart(&self) {
        self.kill();
        lock(&self.applied).clear();
        *lock(&self.process) = spawn(&self.netns, &self.device);
    }

    #[track_caller]
    fn wg(&self, command: &str, args: &str, input: &str) -> String {
        let pid = lock(&self.process).pid();
        self.netns.feed(&format!("nsenter --mount --target {pid} wg {command} {} {args}", self.device), input).success()
    }
}

fn spawn(netns: &Netns, device: &str) -> Process {
    // A tunnel that waits for the processor looks like a dead one, so it runs ahead of the tests' load.
    let mut command = netns.command("nice");
    command.args(["-n", "-10", "unshare", "--mount", "sh", "-c", START, device]).env("LOG_LEVEL", "verbose");
    Process::spawn(format!("wireguard-go ({device} in {})", netns.name()), command)
}

/// The value of each `AllowedIPs` line, by the site that the comment above it names.
fn allowed_ips(plan: &str) -> BTreeMap<String, String> {
    let pairs = plan.lines().zip(plan.lines().skip(1));
    let entries = pairs.filter_map(|(comment, line)| {
        Some((comment.strip_prefix("# ")?.to_owned(), line.strip_prefix("AllowedIPs = ")?.to_owned()))
    });
    entries.collect()
}
