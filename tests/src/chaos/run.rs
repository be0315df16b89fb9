//! One fault after another, and the checks after each.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::fault::Strike;
use super::member::Member;
use super::strays::Detector;
use super::traffic::{LongLived, TARGETS, Traffic};
use super::{Fault, Protection, Report, Scenario};
use crate::{Agents, Capture, Lab, Side, ip, kernel_can_lock_tables, wait_until};

pub struct Run<'a> {
    lab: &'a Lab,
    scenario: Scenario,
    locked: bool,
    members: Vec<Member<'a>>,
    /// One for each member.
    captures: Vec<Capture>,
    detector: Detector<'a>,
    traffic: Traffic,
    long_lived: LongLived,
    /// The seed end's record of the long-lived connection's port is gone, after damage to an unprotected table.
    port_is_forgotten: bool,
    report: Report,
}

impl<'a> Run<'a> {
    pub fn start(lab: &'a Lab, scenario: Scenario) -> Self {
        let mode = scenario.protection.lock_mode();
        let Agents { seeds, shoots } = lab.start_agents_with(|agent| agent.config_file().set("lock-table", mode));
        seeds.iter().chain(&shoots).for_each(|agent| agent.wait_for_peer("agree"));
        let members = lab.seeds().iter().chain(lab.shoots()).zip(seeds.into_iter().chain(shoots));
        Self {
            lab,
            scenario,
            locked: scenario.protection == Protection::Lock && kernel_can_lock_tables(),
            members: members.map(|(end, agent)| Member::new(end, agent)).collect(),
            captures: lab.seeds().iter().chain(lab.shoots()).map(|end| end.capture()).collect(),
            detector: Detector::start(lab),
            traffic: Traffic::start(lab, scenario.ha),
            long_lived: LongLived::open(lab),
            port_is_forgotten: false,
            report: Report::new(),
        }
    }

    pub fn step(&mut self, number: usize, fault: Fault, random: &mut Rng) {
        let start = Instant::now();
        // Each fault draws the same number of values, so that the seed alone fixes the sequence.
        let (victim, choice) = (random.usize(..self.members.len()), random.usize(..1 << 20));
        let (victim, pause) = (&mut self.members[victim], Duration::from_millis(random.u64(60..450)));
        let mut what = format!("fault {number} of {}, {fault:?} at {}", self.scenario, victim.end.name());
        let at_the_seed = victim.end.side() == Side::Seed;
        let excused = self.scenario.protection == Protection::Off && fault.targets_the_table();
        self.port_is_forgotten |= at_the_seed && excused;
        // After a flush, a seed end resets a connection whose port it does not know. A shoot end does if the server's
        // echo is the next segment, because no masquerade can translate that.
        let is_flush = matches!(fault, Fault::FlushConntrack | Fault::CloseThenFlush);
        let flush_may_reset = is_flush && (!at_the_seed || self.port_is_forgotten);
        let strike = Strike { lab: self.lab, victim, ha: self.scenario.ha, locked: self.locked, choice, pause };
        what.extend(strike.inflict(fault).map(|damage| format!(" {damage:?}")));

        let ended = Instant::now();
        self.wait_for_convergence(&what);
        self.report.slowest_recovery = self.report.slowest_recovery.max(ended.elapsed());

        self.traffic.wait_for_progress();
        let broken = self.wait_for_echo(&what);
        self.check_strays(&what, excused);
        if let Some(why) = broken {
            let may_break = excused || flush_may_reset || self.long_lived.changed_shoot_end;
            assert!(may_break, "the open connection broke after {what}: {why}");
            self.report.connections_broken += 1;
            self.long_lived = LongLived::open(self.lab);
            self.port_is_forgotten = false;
        }
        self.members.iter().for_each(|member| self.report.add_growth(member.check_growth(&what)));

        self.report.tables_damaged += u64::from(fault.targets_the_table() && !self.locked);
        self.report.add_fault(fault, start.elapsed());
    }

    pub fn finish(self) -> Report {
        let mut report =
            Report { strays: self.detector.strays, empty_segments: self.detector.empty_segments, ..self.report };
        for tally in self.traffic.finish() {
            report.flows_delivered += tally.answers.get("shoot").unwrap_or(&0);
            report.flows_failed += tally.failures.values().sum::<u64>();
        }
        report
    }

    fn wait_for_convergence(&self, what: &str) {
        self.lab.wait_for_tunnels();
        for member in &self.members {
            member.wait_for_convergence(what);
            if self.scenario.ha && member.end.side() == Side::Seed {
                member.agent.wait_for_count("path_up", &[], 4);
            }
        }
        for seed in self.lab.seeds() {
            for target in TARGETS.map(ip) {
                wait_until(&format!("traffic from {} to {target} after {what}", seed.name()), || {
                    let greeting = seed.proxy().impatient().ask(target);
                    greeting.is_ok_and(|greeting| greeting.host == "shoot" && greeting.local == target)
                });
            }
        }
    }

    /// Returns why the long-lived connection broke, if it did.
    fn wait_for_echo(&self, what: &str) -> Option<String> {
        let pulse = &self.long_lived.pulse;
        let echoes = pulse.report().echoes;
        wait_until(&format!("the open connection after {what}"), || {
            let report = pulse.report();
            report.broken.is_some() || report.echoes > echoes
        });
        pulse.report().broken
    }

    fn check_strays(&mut self, what: &str, excused: bool) {
        let mut at_ends = Vec::new();
        for (Member { end, .. }, capture) in self.members.iter().zip(&mut self.captures) {
            let packets = capture.take();
            if end.side() == Side::Shoot {
                self.long_lived.observe(end.address(), &packets);
            }
            at_ends.extend(packets);
        }
        let found = self.detector.collect(&at_ends);
        assert!(excused || found.is_empty(), "strays after {what}: {}\n{}", self.detector.strays, found.join("\n"));
    }
}
