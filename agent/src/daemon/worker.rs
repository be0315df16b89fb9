//! The loop of the thread that keeps a namespace.

use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ipnet::{IpNet, Ipv4Net};
use nat_core::Side;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::EventFd;
use tokio::sync::watch;
use tracing::{debug, error, info, warn};

use super::keeper::{Keeper, Outcome};
use super::observer::{Snapshot, Stats, timestamp};
use super::reconciler::{Part, Reconciler, Trigger};
use super::role::{Role, RoleReport};
use super::seed::{Seed, routed_path};
use super::shoot::{Shoot, learned_routes};
use super::sweep::{self, Scope, Sweeper};
use super::verdict::Judge;
use super::{Config, reload};
use crate::config::{LockMode, Settings};
use crate::desired::{DropReason, EssentialAddress, SetName, Steering};
use crate::input::BadInput;
use crate::kernel::conntrack::Conntrack;
use crate::kernel::nft::{Difference, Nft, Repair};
use crate::kernel::{Error, Events, Rtnl};
use crate::network::Network;
use crate::status;
use crate::text::escape;

/// How often the seed end looks whether the rules have marked an entry as stale. A SYN is repeated after a second.
const STALE_CHECK: Duration = Duration::from_millis(500);
/// No more of one repair's findings are logged and shown.
const MAX_DAMAGE: usize = 8;

pub enum Command {
    Reconfigure(Result<Config, BadInput>),
    Stop,
}

pub struct Worker {
    config: Config,
    keeper: Keeper,
    role: Box<dyn Role>,
    reconciler: Reconciler,
    sweeper: Sweeper,
    events: Events,
    waker: Arc<EventFd>,
    /// As of the last job on the routes.
    steering: Steering,
    /// The count of untranslated packets at the last look, and when to look again.
    stale: (u64, Instant),
    faults: Vec<String>,
    stats: Stats,
}

/// Applies the rules and routes once, and returns the faults.
pub fn once(config: &Config, essential: Vec<EssentialAddress>) -> Result<Vec<String>, Error> {
    let settings = &config.settings;
    let (mut keeper, network, _) = take_over(settings, essential)?;
    // No prober would ever lift a refusal.
    keeper.desire(settings, Vec::new());
    let first_up =
        || settings.paths.iter().position(|path| network.link_named(path.device.stem()).is_some_and(|l| l.up));
    let steering = Steering {
        active_path: routed_path(settings, &network).or_else(first_up),
        learned: learned_routes(&network).collect(),
    };
    keeper.keep_rules(Repair::Minimal).error.map_or(Ok(()), Err)?;
    info!("applied {}", summary(settings));
    keeper.keep_routes(&network, &steering).error.map_or(Ok(()), Err)?;
    let judge = Judge::new(settings, &network, &keeper.essential);
    sweep::sweep(&judge, Scope::All, &Default::default(), &Default::default())?;
    Ok(keeper.faults().cloned().collect())
}

impl Worker {
    pub fn new(config: Config, essential: Vec<EssentialAddress>, waker: Arc<EventFd>) -> Result<Self, Error> {
        let (settings, now) = (&config.settings, Instant::now());
        // Without the capability this fails first, and names it. Events are heard from before the first reading.
        Nft::open()?.has_table()?;
        let events = Events::open()?;
        let (keeper, network, refused) = take_over(settings, essential)?;
        let mut role: Box<dyn Role> = match settings.side {
            Side::Seed => Box::new(Seed::new(settings, &network, refused, now)?),
            Side::Shoot => Box::new(Shoot::new(settings, &network, now)?),
        };
        role.see(&network, now);
        Ok(Worker {
            keeper,
            role,
            reconciler: Reconciler::new(settings.resync_interval, now),
            sweeper: Sweeper::new(waker.clone()),
            events,
            waker,
            steering: Steering::default(),
            stale: (0, now),
            faults: Vec::new(),
            stats: Stats::default(),
            config,
        })
    }

    pub fn first_round(&mut self) -> Result<(), Error> {
        self.follow_role();
        for part in Part::ALL {
            self.reconcile(part).filter(Error::is_permanent).map_or(Ok(()), Err)?;
        }
        info!("keeping {}", summary(&self.config.settings));
        if self.config.settings.lock == LockMode::Auto && self.keeper.has_rules() && !self.keeper.nft.is_locked() {
            info!("this kernel cannot lock the table, so damage to it is repaired instead");
        }
        self.keeper.log_faults(&mut self.faults);
        self.sweeper.want(Scope::All);
        Ok(())
    }

    pub fn run(mut self, inbox: &mpsc::Receiver<Command>, publisher: &watch::Sender<Snapshot>) {
        loop {
            for command in inbox.try_iter() {
                match command {
                    Command::Reconfigure(config) => self.reload(config),
                    Command::Stop => return,
                }
            }
            self.round();
            let snapshot = self.snapshot(Instant::now());
            publisher.send_if_modified(|shown| {
                let news = |of: &Snapshot| (of.faults.clone(), of.stats.reloads, of.stats.failed_reloads);
                news(&std::mem::replace(shown, snapshot)) != news(shown)
            });
            self.wait();
        }
    }

    pub fn snapshot(&self, now: Instant) -> Snapshot {
        let RoleReport { peer, paths, learned } = self.role.report(now);
        Snapshot {
            config: self.config.clone(),
            faults: self.faults.clone(),
            warnings: self.keeper.warnings().into(),
            locked: self.keeper.nft.is_locked(),
            peer,
            paths,
            learned,
            conntrack_deleted: self.sweeper.deleted(),
            stats: self.stats.clone(),
        }
    }

    fn round(&mut self) {
        let pools: Vec<_> = self.config.settings.plan.pools().map(|(_, pool)| IpNet::V4(pool)).collect();
        let prompts = self.events.read(&self.keeper.nft, &self.keeper.rtnl, &pools);
        for (part, prompted) in [(Part::Rules, prompts.rules), (Part::Routes, prompts.network)] {
            if prompted {
                self.reconciler.prompt(part, Trigger::Event, Instant::now());
            }
            self.reconcile(part);
        }

        let fault = self.keeper.faults().next().cloned();
        self.role.work(&mut self.keeper.rtnl, fault.as_deref(), Instant::now());
        self.follow_role();
        Part::ALL.into_iter().for_each(|part| _ = self.reconcile(part));
        self.role.announce(Instant::now());
        self.keeper.log_faults(&mut self.faults);
        self.sweep();
    }

    fn wait(&self) {
        let stale_check = self.marks_stale_entries().then_some(self.stale.1);
        let deadline = [self.role.deadline(), stale_check, self.sweeper.deadline()]
            .into_iter()
            .flatten()
            .fold(self.reconciler.deadline(), Ord::min);
        let descriptors = self.events.descriptors().into_iter().chain(self.role.descriptors());
        let mut descriptors: Vec<_> =
            descriptors.chain([self.waker.as_fd()]).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        // An interrupted wait is one more round.
        _ = ppoll(&mut descriptors, Some(deadline.saturating_duration_since(Instant::now()).into()), None);
        _ = self.waker.read();
    }

    /// Prompts the jobs that the peer's and the paths' news call for.
    fn follow_role(&mut self) {
        let now = Instant::now();
        if self.keeper.desire(&self.config.settings, self.role.refused(now)) {
            self.reconciler.prompt(Part::Rules, Trigger::Peer, now);
        }
        let steering = self.role.steering();
        if steering != self.steering {
            self.steering = steering;
            self.reconciler.prompt(Part::Routes, Trigger::Peer, now);
        }
    }

    /// Runs the part's job if one is due, and returns its failure.
    fn reconcile(&mut self, part: Part) -> Option<Error> {
        let started = Instant::now();
        let job = self.reconciler.poll(part, started)?;
        let Outcome { damage, error } = match part {
            // An edit that fails twice is likely to fail for ever.
            Part::Rules => self.keeper.keep_rules(if job.failures > 1 { Repair::Replace } else { Repair::Minimal }),
            Part::Routes => match self.read_network() {
                Ok(network) => {
                    // A new path may lead to a shoot end whose aliases must be refused first.
                    self.follow_role();
                    self.reconcile(Part::Rules);
                    self.keeper.keep_routes(&network, &self.steering)
                }
                Err(error) => Outcome { damage: Vec::new(), error: Some(error) },
            },
        };
        let now = Instant::now();
        self.reconciler.finish(job, error.is_none(), started, now);
        self.stats.count_reconcile(job.trigger, error.is_none(), now - started);
        match &error {
            None if self.keeper.has_rules() => self.stats.last_success = Some(timestamp()),
            None => {}
            Some(error) if job.failures == 3 => warn!("{}; still trying", escape(&error.to_string())),
            Some(error) => debug!("{}; trying again", escape(&error.to_string())),
        }
        if !damage.is_empty() {
            self.note_repair(damage);
        }
        error
    }

    fn read_network(&mut self) -> Result<Network, Error> {
        let network = self.keeper.rtnl.network()?;
        self.role.see(&network, Instant::now());
        self.steering = self.role.steering();
        Ok(network)
    }

    fn note_repair(&mut self, damage: Vec<Difference>) {
        damage.iter().for_each(|difference| *self.stats.repairs.entry(difference.object).or_default() += 1);
        let mut shown: Vec<_> =
            damage.iter().take(MAX_DAMAGE).map(|found| escape(&found.detail).into_owned()).collect();
        shown.extend((damage.len() > MAX_DAMAGE).then(|| format!("and {} more", damage.len() - MAX_DAMAGE)));
        warn!("repaired what another program changed: {}", shown.join("; "));
        self.stats.last_repair = Some(status::Repair { time: timestamp(), damage: shown });
        self.sweeper.want(Scope::All);
    }

    fn marks_stale_entries(&self) -> bool {
        self.config.settings.side == Side::Seed && self.config.settings.plan.translates()
    }

    fn sweep(&mut self) {
        let now = Instant::now();
        if self.marks_stale_entries() && now >= self.stale.1 {
            let count = self.keeper.nft.drops().ok().and_then(|drops| drops.get(&DropReason::Untranslated).copied());
            if count.is_some_and(|count| count != self.stale.0) {
                self.sweeper.want(Scope::Stale);
            }
            self.stale = (count.unwrap_or(self.stale.0), now + STALE_CHECK);
        }
        if self.sweeper.is_due(now)
            && self.keeper.has_rules()
            && let Ok(network) = self.keeper.rtnl.network()
        {
            self.sweeper.start(Judge::new(&self.config.settings, &network, &self.keeper.essential));
        }
    }

    fn reload(&mut self, config: Result<Config, BadInput>) {
        let former = self.config.clone();
        let applied = config.and_then(|config| reload::admit(&former.settings, config)).and_then(|config| {
            self.switch_to(config).map_err(|error| {
                // The transaction failed as a whole, so going back changes no rule.
                _ = self.switch_to(former.clone());
                BadInput::new(error.to_string())
            })
        });
        match applied {
            Ok(()) => {
                reload::warn_of_changes(&former, &self.config);
                info!("reloaded: keeping {}", summary(&self.config.settings));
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

    /// It fails only if the settings can never be applied. Any other failure is retried like damage.
    fn switch_to(&mut self, config: Config) -> Result<(), Error> {
        let now = Instant::now();
        self.role.reconfigure(&config.settings, now)?;
        self.sweeper.interrupt();
        self.sweeper.want(Scope::All);
        self.reconciler.set_resync_interval(config.settings.resync_interval);
        self.config = config;
        let network = self.read_network();
        self.follow_role();
        // New routes come before the rules that need them, and old ones go afterwards.
        network.into_iter().for_each(|network| self.keeper.prepare_routes(&network, &self.steering));
        Part::ALL.into_iter().for_each(|part| self.reconciler.prompt(part, Trigger::Reload, now));
        self.reconcile(Part::Rules).filter(Error::is_permanent).map_or(Ok(()), Err)
    }
}

/// Reads what an earlier agent or vpn2 left behind: the network, and the aliases that are refused.
fn take_over(
    settings: &Arc<Settings>,
    essential: Vec<EssentialAddress>,
) -> Result<(Keeper, Network, Vec<Ipv4Net>), Error> {
    let (mut nft, mut rtnl) = (Nft::open()?, Rtnl::open()?);
    let (is_first, network) = (!nft.find_released()?, rtnl.network()?);
    if Conntrack::open()?.usage()?.entries > 0 && is_first && settings.side == Side::Seed {
        sweep::adopt(&Judge::new(settings, &network, &essential))?;
    }
    let refused = nft.elements(SetName::Mismatched)?.into_iter().flat_map(|element| element.key.ipv4_prefixes());
    let refused: Vec<_> = refused.collect();
    settings.plan.warnings().iter().for_each(|warning| warn!("{warning}"));
    Ok((Keeper::new(nft, rtnl, settings.clone(), refused.clone(), essential), network, refused))
}

fn summary(settings: &Settings) -> String {
    let plan = &settings.plan;
    let what = if plan.translates() { format!("{} mappings", plan.mappings().len()) } else { "no translation".into() };
    format!("the {} end of plan {}: {what}, because {}", settings.side, plan.id(), plan.reason())
}
