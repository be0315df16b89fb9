//! Seeded faults under steady load, with twinat's promises checked after each.
//!
//! The promises: no proxy connection reaches the decoy, no alias appears outside the tunnel, the shoot opens nothing in
//! the seed, the state converges, and memory and descriptors stay flat. Only damage to an unlocked table may break the
//! first three, until it is repaired; the report counts how often it did.

use std::collections::BTreeMap;
use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::{
    Agent, Agents, Capture, Damage, End, Lab, Load, OpenVpn, Pulse, Side, Signal, brief, kernel_can_lock_tables,
    wait_until,
};

const TARGET: &str = "10.100.9.9";
/// Room for the allocator's pools, and for pages of the binary that a rare path touches.
const MEMORY_SLACK_KIB: u64 = 4096;
/// Room for a scrape or a probe socket that is open at the moment of counting.
const DESCRIPTOR_SLACK: usize = 4;

/// One run.
#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    /// Whether the lab is the HA one.
    pub ha: bool,
    /// Whether the agents lock their tables, where the kernel can.
    pub lock: bool,
    /// The number of faults.
    pub faults: u64,
    /// Chooses the faults, the ends that they hit, and their lengths.
    pub seed: u64,
}

/// A kind of fault. Each is undone before the next, unless undoing it is twinat's job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL or SIGTERM, then a new agent.
    KillAgent,
    /// SIGSTOP, then SIGCONT.
    FreezeAgent,
    /// SIGKILL, then a new OpenVPN.
    KillOpenVpn,
    /// SIGSTOP, then SIGCONT.
    FreezeOpenVpn,
    /// `nft flush ruleset`.
    FlushRules,
    /// Any one [`Damage`] to the table.
    EditRules,
    /// One of twinat's routes is deleted.
    DeleteRoute,
    /// A tunnel device is deleted under OpenVPN, which is then restarted.
    DeleteDevice,
    /// A range is added, then removed.
    GoodReload,
    /// The config file is made invalid, then restored.
    BadReload,
}

impl Fault {
    /// Every kind.
    pub const ALL: [Self; 10] = [
        Self::KillAgent,
        Self::FreezeAgent,
        Self::KillOpenVpn,
        Self::FreezeOpenVpn,
        Self::FlushRules,
        Self::EditRules,
        Self::DeleteRoute,
        Self::DeleteDevice,
        Self::GoodReload,
        Self::BadReload,
    ];
}

/// The figures of a run in which every promise held.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// How often each kind of fault struck.
    pub faults: BTreeMap<Fault, u64>,
    /// TCP and UDP flows of the proxy that the shoot answered.
    pub flows_delivered: u64,
    /// Those that failed or timed out.
    pub flows_failed: u64,
    /// How often the long-lived connection broke.
    pub connections_broken: u64,
    /// The faults that damaged an unlocked table.
    pub windows: u64,
    /// The traffic that went astray until those tables were repaired.
    pub strays: Strays,
    /// The longest time from the end of a fault until the lab had seen right rules and traffic everywhere.
    pub slowest_recovery: Duration,
    /// The most that any agent's resident memory grew.
    pub memory_growth_kib: u64,
    /// The most that any agent's number of descriptors grew.
    pub descriptor_growth: usize,
}

/// Traffic that went where it must not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Strays {
    /// Flows that the decoy served.
    pub to_decoy: usize,
    /// Flows from the shoot that a seed end served.
    pub into_seed: usize,
    /// Packets with an alias outside the tunnel.
    pub aliases: usize,
}

impl Scenario {
    /// Runs the faults, and panics as soon as a promise is broken.
    pub fn run(self) -> Report {
        let lab = if self.ha { Lab::builder().ha() } else { Lab::builder() }.build();
        let mut run = Run::start(&lab, self);
        let mut deck = Vec::new();
        for number in 0..self.faults {
            // Each kind of fault is used once before any repeats, so that a short run has them all.
            if deck.is_empty() {
                deck.extend(Fault::ALL);
                // A restart would hide a memory leak, so no agent is killed in the second half of the run.
                deck.retain(|fault| *fault != Fault::KillAgent || number <= self.faults / 2);
                run.random.shuffle(&mut deck);
            }
            run.step(number, deck.pop().expect("the deck was refilled"));
        }
        run.finish()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Strays { to_decoy, into_seed, aliases } = self.strays;
        writeln!(f, "  faults:           {} {:?}", self.faults.values().sum::<u64>(), self.faults)?;
        writeln!(f, "  new flows:        {} delivered, {} failed", self.flows_delivered, self.flows_failed)?;
        writeln!(f, "  open connection:  broken {} times", self.connections_broken)?;
        writeln!(f, "  unlocked damage:  {} times", self.windows)?;
        writeln!(
            f,
            "  strays:           {to_decoy} to the decoy, {into_seed} into the seed, {aliases} leaked aliases"
        )?;
        writeln!(f, "  slowest recovery: {:.1?}", self.slowest_recovery)?;
        write!(f, "  largest growth:   {} KiB, {} descriptors", self.memory_growth_kib, self.descriptor_growth)
    }
}

/// An end, its agent, and what they looked like before the first fault.
struct Member<'a> {
    end: &'a End,
    agent: Agent,
    capture: Capture,
    table: String,
    routes: Vec<String>,
    memory_kib: u64,
    descriptors: usize,
}

struct Run<'a> {
    lab: &'a Lab,
    ha: bool,
    locked: bool,
    random: Rng,
    members: Vec<Member<'a>>,
    loads: Vec<Load>,
    intruders: Vec<Load>,
    open: Pulse,
    report: Report,
}

impl<'a> Run<'a> {
    fn start(lab: &'a Lab, scenario: Scenario) -> Self {
        let mode = if scenario.lock { "auto" } else { "off" };
        let Agents { seeds, shoots } = lab.start_agents_with(|agent| agent.config_file().set("lock-table", mode));
        let members = lab.seeds().iter().chain(lab.shoots()).zip(seeds.into_iter().chain(shoots));
        let members = members.map(|(end, agent)| {
            agent.wait_for_peer("agree");
            Member {
                end,
                capture: end.capture(),
                table: end.twinat_table(),
                routes: end.twinat_routes(),
                memory_kib: agent.memory_kib("VmRSS"),
                descriptors: agent.descriptors(),
                agent,
            }
        });
        let proxies = lab.seeds().iter().map(|seed| seed.proxy().impatient());
        let targets = [lab.tunnel_address(Side::Seed, 0, 0), lab.networks().seed_alias(lab.seed().address())];
        Self {
            lab,
            ha: scenario.ha,
            locked: scenario.lock && kernel_can_lock_tables(),
            random: Rng::with_seed(scenario.seed),
            members: members.collect(),
            loads: proxies.flat_map(|proxy| [Load::tcp(proxy.clone(), TARGET), Load::udp(proxy, TARGET)]).collect(),
            intruders: targets.map(|target| Load::udp(lab.shoot().client().timeout(brief() / 50), target)).into(),
            open: open_connection(lab),
            report: Report::default(),
        }
    }

    fn step(&mut self, number: u64, fault: Fault) {
        let victim = self.random.usize(..self.members.len());
        let detail = self.inflict(fault, victim);
        let what = format!("fault {number}, {fault:?} at {} {detail}", self.members[victim].end.name());
        *self.report.faults.entry(fault).or_default() += 1;

        let start = Instant::now();
        self.wait_for_convergence(&what);
        self.report.slowest_recovery = self.report.slowest_recovery.max(start.elapsed());

        let window = !self.locked && matches!(fault, Fault::FlushRules | Fault::EditRules);
        self.report.windows += u64::from(window);
        self.check_strays(&what, window);
        self.check_open_connection(&what, window);
        self.check_resources(&what);
    }

    /// Returns the choices that it made, for messages.
    fn inflict(&mut self, fault: Fault, victim: usize) -> String {
        // Each fault draws the same number of values, so that the seed alone fixes the sequence.
        let (choice, pause) = (self.random.usize(..1 << 20), Duration::from_millis(self.random.u64(..600)));
        let (lab, ha, locked) = (self.lab, self.ha, self.locked);
        let Member { end, agent, .. } = &mut self.members[victim];
        let clients = lab.clients_at(end);
        let openvpns: Vec<&OpenVpn> = clients.iter().copied().chain(lab.servers()).collect();
        let openvpn = openvpns[choice % openvpns.len()];
        match fault {
            Fault::KillAgent => {
                let signal = [Signal::SIGKILL, Signal::SIGTERM][choice % 2];
                agent.stop(signal);
                sleep(pause);
                agent.restart(signal);
            }
            Fault::FreezeAgent => freeze(|signal| agent.signal(signal), pause),
            Fault::KillOpenVpn => {
                openvpn.kill();
                sleep(pause);
                openvpn.restart();
            }
            Fault::FreezeOpenVpn => freeze(|signal| openvpn.signal(signal), pause),
            Fault::FlushRules => drop(end.nft("flush ruleset")),
            Fault::EditRules | Fault::DeleteRoute => {
                let mut damages = Damage::all(end);
                damages.retain(|damage| matches!(damage, Damage::DeleteRoute(_)) == (fault == Fault::DeleteRoute));
                let damage = &damages[choice % damages.len()];
                let outcome = damage.inflict(end);
                // A locked table refuses edits, and in HA the route may just have moved.
                assert!(outcome.succeeded() || if fault == Fault::EditRules { locked } else { ha }, "{outcome:?}");
                return format!("{damage:?}");
            }
            Fault::DeleteDevice => {
                let index = if ha { choice % 2 } else { 0 };
                end.ip(&format!("link delete {}{index}", if ha { "tap" } else { "tun" }));
                openvpns[index].restart();
            }
            Fault::GoodReload => {
                let before = agent.settings();
                agent.reconfigure(|settings| settings.push("shoot-nodes", format!("10.251.{}.0/24", choice % 256)));
                agent.reconfigure(|_| before);
            }
            Fault::BadReload => {
                let reloads = agent.metrics().count("config_reloads_total", &[]);
                let bad = agent.settings().set("shoot-pods", "10.100.0.0/33").yaml();
                std::fs::write(agent.config_path(), bad).expect("writing the config file");
                agent.wait_for_count("config_reloads_total", &[], reloads + 1);
                std::fs::write(agent.config_path(), agent.settings().yaml()).expect("writing the config file");
            }
        }
        String::new()
    }

    fn wait_for_convergence(&self, what: &str) {
        self.lab.wait_for_tunnels();
        // In HA the routes through a next hop follow the choice of path.
        let fixed =
            |routes: &[String]| routes.iter().filter(|route| !route.contains(" via ")).cloned().collect::<Vec<_>>();
        for Member { end, agent, table, routes, .. } in &self.members {
            wait_until(&format!("{} to converge after {what}", end.name()), || {
                agent.is_ready() && end.twinat_table() == *table && fixed(&end.twinat_routes()) == fixed(routes)
            });
            if self.ha && end.side() == Side::Seed {
                agent.wait_for_count("path_up", &[], 4);
            }
        }
        for seed in self.lab.seeds() {
            wait_until(&format!("traffic from {} after {what}", seed.name()), || {
                seed.proxy().impatient().ask(TARGET).is_ok_and(|greeting| greeting.host == "shoot")
            });
        }
    }

    fn check_strays(&mut self, what: &str, excused: bool) {
        self.loads.iter().chain(&self.intruders).for_each(Load::wait_for_progress);
        let packets = self.members.iter_mut().flat_map(|member| member.capture.take());
        let leaks: Vec<_> =
            packets.filter(|p| p.has_alias() && ["eth0", "wan0"].contains(&p.device.as_str())).collect();
        let strays = Strays {
            to_decoy: self.lab.decoy().visits().len(),
            into_seed: self.lab.seeds().iter().map(|seed| seed.visits().len()).sum(),
            aliases: self.report.strays.aliases + leaks.len(),
        };
        assert!(
            excused || strays == self.report.strays,
            "after {what}: {strays:?}, up from {:?} {leaks:?}",
            self.report.strays
        );
        self.report.strays = strays;
    }

    fn check_open_connection(&mut self, what: &str, excused: bool) {
        let echoes = self.open.report().echoes;
        wait_until(&format!("the open connection after {what}"), || {
            let report = self.open.report();
            report.broken.is_some() || report.echoes > echoes
        });
        if let Some(why) = self.open.report().broken {
            // In HA a move to the other shoot end leaves the connection's NAT state behind.
            assert!(excused || self.ha, "the open connection broke after {what}: {why}");
            self.report.connections_broken += 1;
            self.open = open_connection(self.lab);
        }
    }

    fn check_resources(&mut self, what: &str) {
        for Member { end, agent, memory_kib, descriptors, .. } in &self.members {
            let memory = agent.memory_kib("VmRSS").saturating_sub(*memory_kib);
            // A descriptor that is open only briefly is no leak, so take the lowest of several counts.
            let counts = (0..5).map(|_| agent.descriptors()).inspect(|_| sleep(Duration::from_millis(5)));
            let descriptors = counts.min().unwrap_or(0).saturating_sub(*descriptors);
            let flat = memory <= MEMORY_SLACK_KIB && descriptors <= DESCRIPTOR_SLACK;
            assert!(flat, "after {what}, {} has grown by {memory} KiB and {descriptors} descriptors", end.name());
            self.report.memory_growth_kib = self.report.memory_growth_kib.max(memory);
            self.report.descriptor_growth = self.report.descriptor_growth.max(descriptors);
        }
    }

    fn finish(mut self) -> Report {
        for tally in self.loads.into_iter().map(Load::finish) {
            self.report.flows_delivered += tally.answers.get("shoot").unwrap_or(&0);
            self.report.flows_failed += tally.failures.values().sum::<u64>();
        }
        self.report
    }
}

fn open_connection(lab: &Lab) -> Pulse {
    Pulse::start(lab.seed().proxy().connect(TARGET).expect("opening the long-lived connection"))
}

fn freeze(send: impl Fn(Signal), pause: Duration) {
    send(Signal::SIGSTOP);
    sleep(pause);
    send(Signal::SIGCONT);
}
