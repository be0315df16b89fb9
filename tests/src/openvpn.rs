//! Real OpenVPN processes, set up as Gardener sets them up.

use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ipnet::IpNet;
use nix::sys::signal::Signal;

use crate::end::Side;
use crate::netns::Netns;
use crate::networks::Networks;
use crate::process::{Process, lock};
use crate::scratch::Scratch;

/// One OpenVPN server or client.
pub struct OpenVpn {
    netns: Netns,
    config: PathBuf,
    process: Mutex<Process>,
}

impl OpenVpn {
    /// Starts OpenVPN in `netns` with the lab's keys, the options common to all, and `options`.
    pub(crate) fn launch(netns: &Netns, folder: &Scratch, name: &str, options: &str) -> Self {
        // A tunnel that waits for the processor looks like a dead one, so OpenVPN runs ahead of the tests' load.
        let common = "ca cert.pem\ncert cert.pem\nkey key.pem\ndata-ciphers AES-256-GCM\nverb 3\nnice -10\n\
                      ignore-unknown-option disable-dco\ndisable-dco\ntmp-dir .";
        let text = format!("cd \"{}\"\n{common}\n{options}\n", folder.path().display());
        let config = folder.write(&format!("{name}.conf"), text);
        Self { process: Mutex::new(spawn(netns, &config)), netns: netns.clone(), config }
    }

    /// The namespace that it runs in.
    pub fn netns(&self) -> &Netns {
        &self.netns
    }

    /// Sends a signal: SIGSTOP freezes it, and SIGCONT thaws it.
    pub fn signal(&self, signal: Signal) {
        lock(&self.process).signal(signal);
    }

    /// Kills it. Its device disappears.
    pub fn kill(&self) {
        lock(&self.process).stop(Signal::SIGKILL);
    }

    /// Starts it anew, after killing it if it still runs. [`Lab::wait_for_tunnels`](crate::Lab::wait_for_tunnels)
    /// waits for the result.
    pub fn restart(&self) {
        self.kill();
        *lock(&self.process) = spawn(&self.netns, &self.config);
    }

    /// Its log since the last start.
    pub fn log(&self) -> String {
        lock(&self.process).log()
    }

    /// Waits until it is listening, or has connected.
    #[track_caller]
    pub fn wait_until_up(&self) {
        lock(&self.process).wait_for_log("Initialization Sequence Completed");
    }
}

/// Writes one self-signed certificate, which is the authority and everyone's identity.
pub(crate) fn write_keys(netns: &Netns, folder: &Scratch) {
    let mut command = netns.command("openssl");
    let args = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 -subj /CN=lab \
                -keyout key.pem -out cert.pem";
    command.args(args.split_whitespace()).current_dir(folder.path());
    crate::Outcome::of(command, "").success();
}

/// The address of `tun0` without HA.
pub(crate) fn transfer_address(side: Side) -> IpAddr {
    Ipv6Addr::new(0xfd8f, 0x6d53, 0xb97a, 1, 0, 0, 0, if side == Side::Seed { 1 } else { 0x1000 }).into()
}

/// What every process that listens has. With `mode server` it serves many clients, and else one peer.
pub(crate) const LISTENER: &str = "tls-server\ndh none\nproto tcp4-server\nport 1194";

/// What a server of many clients has besides.
pub(crate) const SERVER: &str = "mode server\ntcp-nodelay";

/// The server's side of the tunnel without HA. The file `DEFAULT` holds the client's routes.
pub(crate) const TUN_SERVER: &str = "dev tun0\ntopology subnet\nserver-ipv6 fd8f:6d53:b97a:1::/96\nclient-config-dir .";

/// What every process that connects has.
pub(crate) fn connector(listener: IpAddr) -> String {
    format!("tls-client\nnobind\nproto tcp4-client\nremote {listener} 1194\nconnect-retry 1 1")
}

/// What every client of a server has.
pub(crate) fn client(server: IpAddr) -> String {
    format!("{}\npull", connector(server))
}

/// Routes to the client for the pools and for the real ranges as well, so that OpenVPN hides no leak.
pub(crate) fn iroutes(networks: &Networks) -> String {
    let pools = ["242.0.0.0/8", "243.0.0.0/8", "244.0.0.0/8"].map(crate::net);
    let lines = pools.into_iter().chain(networks.shoot_ranges()).map(|range| match range {
        IpNet::V4(range) => format!("iroute {} {}\n", range.network(), range.netmask()),
        IpNet::V6(range) => format!("iroute-ipv6 {range}\n"),
    });
    format!("max-routes-per-client 100000\n{}", lines.collect::<String>())
}

fn spawn(netns: &Netns, config: &Path) -> Process {
    let mut command = netns.command("openvpn");
    command.arg("--config").arg(config);
    Process::spawn(format!("OpenVPN ({})", config.file_name().unwrap_or_default().display()), command)
}
