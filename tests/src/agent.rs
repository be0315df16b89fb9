//! The binary under test.

use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::end::Side;
use crate::http::{Metrics, Response};
use crate::netns::Netns;
use crate::networks::Networks;
use crate::process::{Outcome, Process};
use crate::scratch::Scratch;
use crate::settings::Settings;
use crate::wait::wait_until;

const CONFIG: &str = "twinat.yaml";

/// `$LAB_TWINAT`, or else the `twinat` that was built with the same profile as this program.
pub fn twinat_binary() -> PathBuf {
    let path = std::env::var_os("LAB_TWINAT").filter(|path| !path.is_empty()).map(PathBuf::from).unwrap_or_else(|| {
        let program = std::env::current_exe().expect("finding this program");
        let folder = program.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
        folder.expect("a program lies in a folder").join("twinat")
    });
    assert!(path.is_file(), "{} is missing: run `cargo build -p twinat`, or set LAB_TWINAT", path.display());
    path
}

impl Netns {
    /// Runs `twinat` with `args` inside the namespace, to its end.
    #[track_caller]
    pub fn twinat<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Outcome {
        let mut command = self.command(twinat_binary());
        command.args(args);
        Outcome::of(command, "")
    }
}

/// How to start an agent. [`End::agent`](crate::End::agent) gives one that fits its lab.
#[derive(Debug, Clone)]
pub struct AgentBuilder {
    netns: Netns,
    binary: Option<PathBuf>,
    settings: Settings,
    in_file: bool,
    args: Vec<String>,
    env: Vec<(String, String)>,
    wrapper: Vec<String>,
    listen: SocketAddr,
}

impl AgentBuilder {
    /// An agent in `netns` with `settings`.
    pub fn new(netns: &Netns, settings: Settings) -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 9470).into();
        Self {
            netns: netns.clone(),
            binary: None,
            settings,
            in_file: false,
            args: vec![],
            env: vec![],
            wrapper: vec![],
            listen,
        }
    }

    /// Runs this binary in place of the one under test.
    pub fn binary(self, path: &Path) -> Self {
        Self { binary: Some(path.to_owned()), ..self }
    }

    /// Replaces one setting, named as its flag without the dashes.
    pub fn set(self, key: &str, value: impl ToString) -> Self {
        self.change(|settings| settings.set(key, value))
    }

    /// Changes the settings in any way.
    pub fn change(mut self, change: impl FnOnce(Settings) -> Settings) -> Self {
        self.settings = change(self.settings);
        self
    }

    /// Hands the side, the topology and `networks` over in vpn2's variables, as a Gardener pod has them, and drops
    /// all other settings.
    pub fn vpn2_environment(self, side: Side, networks: &Networks, ha: bool) -> Self {
        let agent = self.change(|_| Settings::default()).envs(networks.vpn2_variables()).envs([("IS_HA", ha)]);
        match side {
            Side::Seed => agent.set("side", "seed"),
            Side::Shoot => agent.envs([("IS_SHOOT_CLIENT", true)]),
        }
    }

    /// Hands the settings over in a config file instead of flags, which allows [`Agent::reconfigure`].
    pub fn config_file(mut self) -> Self {
        self.in_file = true;
        self
    }

    /// Adds a word to the command line.
    pub fn arg(mut self, arg: impl ToString) -> Self {
        self.args.push(arg.to_string());
        self
    }

    /// Adds variables to the environment, which otherwise holds only `PATH`.
    pub fn envs<V: ToString>(mut self, variables: impl IntoIterator<Item = (&'static str, V)>) -> Self {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_string())));
        self
    }

    /// Runs the agent through a program that execs it, such as `setpriv --bounding-set -net_admin`.
    pub fn through(mut self, line: &str) -> Self {
        self.wrapper = line.split_whitespace().map(str::to_owned).collect();
        self
    }

    /// Moves the HTTP listener.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = address;
        self.arg("--listen").arg(address)
    }

    /// Starts `twinat run`, and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Agent {
        let agent = self.spawn();
        agent.wait_ready();
        agent
    }

    /// Starts `twinat run`, and does not wait.
    pub fn spawn(self) -> Agent {
        let folder = self.write_config();
        Agent { process: self.daemon(folder.as_ref()), builder: self, folder }
    }

    /// Runs `twinat run --once`.
    #[track_caller]
    pub fn once(&self) -> Outcome {
        self.run(&["run", "--once"])
    }

    /// Runs another subcommand with the same settings, such as `["plan", "-o", "json"]`.
    #[track_caller]
    pub fn run(&self, words: &[&str]) -> Outcome {
        let folder = self.write_config();
        Outcome::of(self.command(words, folder.as_ref()), "")
    }

    /// What `twinat plan -o json` says about these settings.
    #[track_caller]
    pub fn plan(&self) -> serde_json::Value {
        serde_json::from_str(&self.run(&["plan", "-o", "json"]).success()).expect("`plan -o json` prints JSON")
    }

    fn write_config(&self) -> Option<Scratch> {
        let folder = self.in_file.then(Scratch::new)?;
        folder.write(CONFIG, self.settings.yaml());
        Some(folder)
    }

    fn daemon(&self, folder: Option<&Scratch>) -> Process {
        Process::spawn(format!("twinat in {}", self.netns.name()), self.command(&["run"], folder))
    }

    fn command(&self, words: &[&str], folder: Option<&Scratch>) -> Command {
        let binary = self.binary.clone().unwrap_or_else(twinat_binary);
        let mut command = match self.wrapper.split_first() {
            Some((program, args)) => {
                let mut command = self.netns.command(program);
                command.args(args).arg(binary);
                command
            }
            None => self.netns.command(binary),
        };
        command.args(words).args(&self.args).envs(self.env.clone());
        let fast_path = std::env::var("LAB_FAST_PATH").ok().filter(|_| words == ["run"]);
        command.envs(fast_path.map(|mode| ("TWINAT_FAST_PATH", mode)));
        match folder {
            Some(folder) => command.arg("--config").arg(folder.path().join(CONFIG)),
            None => command.args(self.settings.flags()),
        };
        command
    }
}

/// A running `twinat run`. Signals, the log and resource use come from its [`Process`]. Dropping it is a SIGKILL,
/// which leaves the rules in place.
pub struct Agent {
    process: Process,
    builder: AgentBuilder,
    folder: Option<Scratch>,
}

impl Agent {
    /// Sends a GET request to the agent's listener.
    pub fn get(&self, path: &str) -> io::Result<Response> {
        self.builder.netns.http_get(self.builder.listen, path)
    }

    /// Whether `/readyz` answers 200.
    pub fn is_ready(&self) -> bool {
        self.get("/readyz").is_ok_and(|response| response.status == 200)
    }

    /// Waits until `/readyz` answers 200.
    #[track_caller]
    pub fn wait_ready(&self) {
        wait_until(&format!("the agent in {} to be ready", self.builder.netns.name()), || {
            assert_eq!(self.exit_status(), None, "the agent ended before it was ready");
            self.is_ready()
        });
    }

    /// Scrapes `/metrics`.
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let response = self.get("/metrics").expect("scraping the agent");
        assert_eq!(response.status, 200, "{response:?}");
        Metrics { text: response.body }
    }

    /// Reads `/status`.
    #[track_caller]
    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.get("/status").expect("asking the agent").body).expect("`/status` is JSON")
    }

    /// Waits until the samples of `name` with `labels` add up to `count` or more.
    #[track_caller]
    pub fn wait_for_count(&self, name: &str, labels: &[(&str, &str)], count: u64) {
        wait_until(&format!("{name} {labels:?} to reach {count}"), || self.metrics().count(name, labels) >= count);
    }

    /// Waits until `peer_state` is `state`.
    #[track_caller]
    pub fn wait_for_peer(&self, state: &str) {
        let what = format!("the peer state {state} in {}", self.builder.netns.name());
        wait_until(&what, || self.metrics().set_labels("peer_state", "state") == [state]);
    }

    /// Waits until `peer_reachable` is 1, or 0.
    #[track_caller]
    pub fn wait_for_reachable(&self, is_reachable: bool) {
        let what = format!("peer_reachable to be {is_reachable} in {}", self.builder.netns.name());
        wait_until(&what, || self.metrics().get("peer_reachable", &[]) == Some(f64::from(u8::from(is_reachable))));
    }

    /// Waits until its canaries are answered.
    #[track_caller]
    pub fn wait_for_canaries(&self) {
        let detail = || self.status()["reachability"][0]["detail"].to_string();
        wait_until("the canaries to be answered", || detail().contains("are answered"));
    }

    /// How many connections are on its fast path.
    pub fn cached_flows(&self) -> u64 {
        self.metrics().count("fast_path_flows", &[])
    }

    /// How many packets its fast path has forwarded.
    pub fn cached_packets(&self) -> u64 {
        self.metrics().count("fast_path_packets_total", &[])
    }

    /// Waits until its fast path has forwarded another thousand packets.
    #[track_caller]
    pub fn wait_for_cached_packets(&self) {
        self.wait_for_count("fast_path_packets_total", &[], self.cached_packets() + 1000);
    }

    /// The id of the plan in force, by the agent's metrics.
    pub fn plan_id(&self) -> Option<String> {
        self.metrics().set_labels("plan_info", "id").pop()
    }

    /// The active path, by the agent's metrics.
    pub fn active_path(&self) -> Option<String> {
        self.metrics().set_labels("path_active", "path").pop()
    }

    /// The settings that it was last given.
    pub fn settings(&self) -> Settings {
        self.builder.settings.clone()
    }

    /// The path of its config file.
    pub fn config_path(&self) -> PathBuf {
        self.folder().path().join(CONFIG)
    }

    /// Replaces the config file with changed settings, sends no signal, and waits until the new plan is in force.
    #[track_caller]
    pub fn reconfigure(&mut self, change: impl FnOnce(Settings) -> Settings) {
        self.builder.settings = change(self.settings());
        let plan = self.builder.plan();
        let reloads = self.metrics().count("config_reloads_total", &[]);
        self.folder().write(CONFIG, self.builder.settings.yaml());
        self.wait_for_count("config_reloads_total", &[], reloads + 1);
        wait_until("the new plan to be in force", || self.plan_id().as_deref() == plan["id"].as_str());
        self.wait_ready();
    }

    /// Ends the agent with `signal` if it still runs, starts a new one with an empty log, and waits until it is ready.
    #[track_caller]
    pub fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        self.process = self.builder.daemon(self.folder.as_ref());
        self.wait_ready();
    }

    fn folder(&self) -> &Scratch {
        self.folder.as_ref().expect("this needs an agent built with `config_file()`")
    }
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
