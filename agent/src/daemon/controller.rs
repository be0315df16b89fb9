//! The control loop of one namespace.
//!
//! Events, reloads and news from peers only change the desired state, or prompt a comparison with it. One order holds
//! throughout: first the rules, then the routes that need them, and only then are refusals lifted that the old routes
//! needed.

use std::ops::ControlFlow;
use std::sync::mpsc;

use tokio::sync::watch;
use tracing::{debug, error, info, warn};
use twinat_netlink::Difference;
use twinat_netlink::nft::RepairMode;
use twinat_netlink::route::{Network, Route};

use super::canary_block::CanaryBlock;
use super::error::Error;
use super::history::{AliasHistory, union};
use super::reload;
use super::routes::RouteReconciler;
use super::rules::RuleReconciler;
use super::scheduler::{Job, Part, Scheduler, Trigger};
use super::snapshot::{Snapshot, Stats};
use super::sweeper::Sweeper;
use super::vpn2::Vpn2Check;
use super::watchdog::Heartbeat;
use crate::dataplane::rules::{HostInputs, RuleInputs};
use crate::dataplane::{DataPlane, SweepScope};
use crate::input::BadInput;
use crate::intent::{Classifier, EssentialAddress, Host, RouteChoices};
use crate::peer::{OwnState, Sessions};
use crate::profile::Config;
use crate::status::{FastPathMode, PeerReport};
use crate::text::escape;

pub(super) enum Command {
    Reconfigure(Result<Config, BadInput>),
    Stop,
}

pub(super) struct Controller<Plane> {
    plane: Plane,
    config: Config,
    essential: Vec<EssentialAddress>,
    sessions: Sessions,
    scheduler: Scheduler,
    rules: RuleReconciler,
    routes: RouteReconciler,
    sweeper: Sweeper,
    vpn2: Vpn2Check,
    canary_block: CanaryBlock,
    history: AliasHistory,
    host_inputs: HostInputs,
    /// The sessions' latest decisions.
    choices: RouteChoices,
    /// The kernel may still have a route from before those decisions.
    routes_are_moving: bool,
    /// This agent's rules have been in force at some time. Until then it leaves the rest of the namespace alone.
    has_applied_rules: bool,
    /// The routes that were added before the first rules.
    early_routes: Vec<Route>,
    logged_faults: Vec<String>,
    stats: Stats,
}

impl<Plane: DataPlane> Controller<Plane> {
    /// Takes over from an earlier agent, or from another program's NAT rules. No rule changes yet.
    pub fn new(
        mut plane: Plane,
        mut sessions: Sessions,
        config: Config,
        essential: Vec<EssentialAddress>,
    ) -> Result<Self, Error> {
        let intent = &config.intent;
        let inheritance = plane.take_over(intent)?;
        let network = plane.network()?;
        let host = Host::new(intent, &network, &essential);
        reload::check_host(&host).map_err(Error::Settings)?;
        // The first rules admit only the replies of marked connections, so those that are open get their mark now.
        if intent.is_outbound() && !inheritance.has_table {
            plane.adopt_flows(&Classifier::new(&host))?;
        }
        intent.description.warnings.iter().for_each(|warning| warn!("{warning}"));

        let now = plane.now();
        let inputs = inheritance.rules.inputs.clone();
        let ends_translation = !intent.translates && !inheritance.rules.mappings.is_empty();
        let mut history = AliasHistory::new(inheritance.rules, intent);
        sessions.configure(intent, &network, &inputs.refused, now)?;
        sessions.aliases_changed(&history.advance(intent), now);
        let early_routes =
            if ends_translation { RouteReconciler::block_unrouted(&mut plane, &host) } else { Vec::new() };
        let mut controller = Controller {
            early_routes,
            scheduler: Scheduler::new(config.daemon.resync_interval, now),
            rules: RuleReconciler::new(intent.clone(), inputs),
            routes: RouteReconciler::default(),
            sweeper: Sweeper::new(now),
            vpn2: Vpn2Check::new(&mut plane, intent),
            canary_block: CanaryBlock::default(),
            history,
            host_inputs: HostInputs::default(),
            choices: RouteChoices::new(),
            routes_are_moving: true,
            has_applied_rules: false,
            logged_faults: Vec::new(),
            stats: Stats::default(),
            plane,
            config,
            essential,
            sessions,
        };
        controller.observe(&network);
        controller.update_desired_state();
        Ok(controller)
    }

    /// Sleeps until something happens or falls due. The loop alternates between this and `step`.
    pub fn wait(&mut self, heartbeat: &Heartbeat) {
        let deadlines =
            [self.sessions.deadline(), self.sweeper.deadline(&self.config.intent), Some(self.vpn2.deadline())];
        let deadline = deadlines.into_iter().flatten().fold(self.scheduler.deadline(), Ord::min);
        heartbeat.sleep_until(deadline, || self.plane.wait(deadline, &self.sessions.sockets()));
    }

    /// Obeys the commands, runs a round, and publishes the result.
    pub fn step(&mut self, inbox: &mpsc::Receiver<Command>, publisher: &watch::Sender<Snapshot>) -> ControlFlow<()> {
        for command in inbox.try_iter() {
            match command {
                Command::Reconfigure(config) => self.reload(config),
                Command::Stop => return ControlFlow::Break(()),
            }
        }
        // A job that failed has been logged, and the scheduler will repeat it.
        self.round();
        self.log_faults();

        let snapshot = self.snapshot();
        publisher.send_if_modified(|published| {
            let is_news = snapshot.is_news_after(published);
            *published = snapshot;
            is_news
        });
        ControlFlow::Continue(())
    }

    /// Does all that is due, and returns what failed.
    pub fn round(&mut self) -> Vec<Error> {
        let changes = self.plane.changes(&self.config.intent);
        if changes.rules {
            self.prompt(Part::Rules, Trigger::Event);
        }
        if changes.network {
            self.prompt(Part::Routes, Trigger::Event);
            self.vpn2.network_has_changed();
        }
        self.vpn2.poll(&mut self.plane, &self.config.intent, self.config.daemon.resync_interval);
        // Repairs come first, so that the peers hear whether this end is ready after them.
        let mut failures = self.reconcile();

        let fault = self.faults().next().cloned();
        let now = self.plane.now();
        let own = OwnState {
            fault: fault.as_deref(),
            rules_are_in_force: self.rules.is_in_force(),
            canaries_are_blocked: self.canary_block.is_blocked(),
        };
        self.sessions.poll(own, |link| self.plane.received_packets(link), now);
        self.sweeper.poll(&mut self.plane, &self.config.intent);
        self.update_desired_state();
        failures.extend(self.reconcile());
        let fault = self.faults().next().cloned();
        self.sessions.announce(OwnState { fault: fault.as_deref(), ..own }, self.plane.now());
        self.canary_block.poll(&mut self.plane, &self.config.intent, &self.sessions.take_canary_news());

        if self.rules.is_in_force() {
            let started = self.sweeper.start_if_wanted(
                &mut self.plane,
                &self.config.intent,
                &self.essential,
                &self.history.unswept,
            );
            failures.extend(started.err().map(Error::from));
        }
        failures
    }

    /// Loading takes far longer than a change of rules, so this comes after that.
    pub fn configure_fast_path(&mut self) -> Result<(), Error> {
        Ok(self.plane.configure_fast_path(self.config.daemon.fast_path, &self.config.intent)?)
    }

    /// Waits for the sweep that the last round started, and removes the rules that waited for it.
    pub fn finish_sweep(&mut self) -> Result<(), Error> {
        self.sweeper.join(&mut self.plane)?;
        self.update_desired_state();
        self.run_rules_job()
    }

    /// Leaves the namespace as it was found, if the first rules could not be applied.
    pub fn give_up(mut self) {
        for route in self.early_routes.iter().filter(|_| !self.has_applied_rules) {
            _ = self.plane.delete_route(route);
        }
    }

    pub fn rules_are_in_force(&self) -> bool {
        self.rules.is_in_force()
    }

    pub fn snapshot(&self) -> Snapshot {
        let now = self.plane.now();
        let sessions = self.sessions.report(now);
        Snapshot {
            config: self.config.clone(),
            faults: self.faults().cloned().collect(),
            warnings: self
                .vpn2
                .warning()
                .into_iter()
                .chain(self.canary_block.warning())
                .chain(self.routes.warnings().iter().cloned())
                .collect(),
            protection: self.plane.protection(),
            peer: PeerReport::new(sessions.agents, union(&[&self.sessions.refused(now), self.vpn2.refused()])),
            reachability: sessions.reachability,
            paths: sessions.paths,
            learned: sessions.learned,
            sites: sessions.sites,
            conntrack_deleted: self.plane.flows_deleted(),
            stats: self.stats.clone(),
        }
    }

    /// Logs the faults that are new, or that there are none any more.
    pub fn log_faults(&mut self) {
        if self.faults().eq(&self.logged_faults) {
            return;
        }
        for fault in self.faults().filter(|fault| !self.logged_faults.contains(fault)) {
            error!("unready: {}", escape(fault));
        }
        self.logged_faults = self.faults().cloned().collect();
        if self.logged_faults.is_empty() {
            info!("ready");
        }
    }

    /// Why this end is not ready.
    fn faults(&self) -> impl Iterator<Item = &String> {
        self.rules.fault().into_iter().chain(self.routes.faults())
    }

    fn prompt(&mut self, part: Part, trigger: Trigger) {
        self.scheduler.prompt(part, trigger, self.plane.now());
    }

    /// Makes the desired state follow the sessions and the sweep, and prompts the jobs that apply it.
    fn update_desired_state(&mut self) {
        let choices = self.sessions.route_choices();
        if choices != self.choices {
            self.choices = choices;
            self.routes_are_moving = true;
            self.prompt(Part::Routes, Trigger::Peer);
        }
        if self.sweeper.has_swept_all() {
            self.history.unswept.clear();
        }
        self.vpn2.decide(&self.config.intent, || !self.sessions.report(self.plane.now()).agents.is_empty());
        // What was unsafe over the old route stays refused for as long as that route may carry traffic.
        let still_refused = if self.routes_are_moving { &self.rules.inputs().refused[..] } else { &[] };
        let inputs = RuleInputs {
            refused: union(&[&self.sessions.refused(self.plane.now()), self.vpn2.refused(), still_refused]),
            unswept: self.history.unswept.clone(),
            moved: self.history.moved.clone(),
            disputed: union(&[&self.sessions.disputed()]),
            host: self.host_inputs.clone(),
        };
        if self.rules.set_desired(&self.config.intent, inputs) {
            self.prompt(Part::Rules, Trigger::Peer);
        }
    }

    /// Runs the jobs that are due, and returns what failed.
    fn reconcile(&mut self) -> Vec<Error> {
        let mut failures = Vec::from_iter(self.run_rules_job().err());
        let Some(job) = self.scheduler.poll(Part::Routes, self.plane.now()) else { return failures };

        let result = self.plane.network().map_err(Error::from).and_then(|network| {
            self.observe(&network);
            // A device that went down may have moved the traffic to a replica whose aliases must be refused first.
            self.update_desired_state();
            failures.extend(self.run_rules_job().err());
            self.reconcile_routes(&network)
        });
        failures.extend(self.finish_job(job, result).err());

        // The routes may have left a replica whose aliases were refused.
        self.update_desired_state();
        failures.extend(self.run_rules_job().err());
        failures
    }

    fn run_rules_job(&mut self) -> Result<(), Error> {
        let Some(job) = self.scheduler.poll(Part::Rules, self.plane.now()) else { return Ok(()) };
        // An edit that has failed twice is likely to fail for ever, so the whole table is replaced instead.
        let mode = if job.failures > 1 { RepairMode::Replace } else { RepairMode::Minimal };
        let result = self.rules.reconcile(&mut self.plane, mode);
        if result.is_ok() {
            self.has_applied_rules = true;
            if job.failures > 0 {
                // The routes may have been waiting for this.
                self.prompt(Part::Routes, Trigger::Retry);
            }
        }
        self.finish_job(job, result)
    }

    fn reconcile_routes(&mut self, network: &Network) -> Result<Vec<Difference>, Error> {
        if !self.has_applied_rules {
            return Err(Error::RoutesWaitForRules);
        }
        let host = Host::new(&self.config.intent, network, &self.essential);
        let result = self.routes.reconcile(&mut self.plane, &host, &self.choices, self.rules.is_in_force());
        self.routes_are_moving = self.routes.has_outdated_routes();
        result
    }

    /// Records what came of a job. Its result is what another program had changed.
    fn finish_job(&mut self, job: Job, result: Result<Vec<Difference>, Error>) -> Result<(), Error> {
        let now = self.plane.now();
        self.scheduler.finish(job, result.is_ok(), now);
        self.stats.count_reconcile(job.trigger, result.is_ok(), now - job.started);
        let drift = result.inspect_err(|error| match job.failures {
            3 => warn!("{}; still trying", escape(&error.to_string())),
            _ => debug!("{}; trying again", escape(&error.to_string())),
        })?;
        if self.rules.is_in_force() {
            self.stats.note_success();
        }
        if !drift.is_empty() {
            warn!("repaired what another program changed: {}", self.stats.note_repair(&drift).join("; "));
            // Connections that began during the damage may have the wrong NAT.
            self.sweeper.request(SweepScope::All);
        }
        Ok(())
    }

    /// Takes in the devices and addresses as they are now.
    fn observe(&mut self, network: &Network) {
        let host = Host::new(&self.config.intent, network, &self.essential);
        self.sessions.observe(&host, self.plane.now());
        let former = std::mem::replace(&mut self.host_inputs, HostInputs::of(&host));
        // The other sites' probes never pause, so their entries would lead to the former address for ever.
        if host.intent.mutual().is_some() && former.canary_addresses != self.host_inputs.canary_addresses {
            self.sweeper.request(SweepScope::All);
        }
        if self.rules.set_limits_arp(host.intent.is_outbound() && host.tunnels().any(|link| link.uses_arp)) {
            self.prompt(Part::Rules, Trigger::Event);
        }
    }

    fn reload(&mut self, config: Result<Config, BadInput>) {
        let former = self.config.clone();
        match config.and_then(|config| self.try_reload(&former, config)) {
            Ok(()) => {
                reload::warn_of_changes(&former, &self.config);
                info!("reloaded: keeping {}", self.config.intent.summary());
                self.stats.reloads += 1;
                self.stats.reload_error = None;
            }
            Err(BadInput(faults)) => {
                faults.iter().for_each(|fault| error!("the settings stay as they were: {}", escape(fault)));
                self.stats.failed_reloads += 1;
                self.stats.reload_error = Some(escape(&faults.join("; ")).into_owned());
            }
        }
    }

    fn try_reload(&mut self, former: &Config, config: Config) -> Result<(), BadInput> {
        reload::check(&former.intent, &config.intent)?;
        if let Ok(network) = self.plane.network() {
            reload::check_host(&Host::new(&config.intent, &network, &self.essential))?;
        }
        let history = self.history.clone();
        self.switch_to(config).map_err(|error| {
            self.history = history;
            // The transaction failed as a whole, so going back changes no rule.
            _ = self.switch_to(former.clone());
            BadInput::new(error.to_string())
        })
    }

    /// It fails only if the settings can never be applied. After any other failure they are tried again.
    fn switch_to(&mut self, config: Config) -> Result<(), Error> {
        if config.daemon.fast_path.mode == FastPathMode::Require {
            // A refusal must come before any change.
            self.plane.configure_fast_path(config.daemon.fast_path, &config.intent)?;
        }
        let network = self.plane.network();
        let now = self.plane.now();
        self.sessions.configure(&config.intent, network.as_ref().unwrap_or(&Network::default()), &[], now)?;
        self.sweeper.restart(&mut self.plane);
        self.scheduler.set_resync_interval(config.daemon.resync_interval);
        let former = std::mem::replace(&mut self.config, config).intent;
        self.vpn2.reconfigure(&mut self.plane, &self.config.intent);

        let former_rules_are_in_force = self.rules.is_in_force();
        self.sessions.aliases_changed(&self.history.advance(&self.config.intent), now);
        if let Ok(network) = &network {
            self.observe(network);
        }
        self.routes_are_moving = true;
        self.update_desired_state();
        if former_rules_are_in_force && let Ok(network) = &network {
            let host = Host::new(&self.config.intent, network, &self.essential);
            self.routes.prepare(&mut self.plane, &former, &host, &self.choices, &self.rules.inputs().refused);
        }
        self.prompt(Part::Rules, Trigger::Reload);
        self.prompt(Part::Routes, Trigger::Reload);
        match self.run_rules_job() {
            Err(error) if error.is_permanent() => Err(error),
            _ => self.configure_fast_path(),
        }
    }
}
