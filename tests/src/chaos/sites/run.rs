//! One fault after another, and the checks after each.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::Scenario;
use super::fault::{Fault, Strike};
use super::strays::{Detector, Strays};
use super::traffic::{ALLOWED, Flow, LONG_LIVED, Traffic};
use crate::chaos::member::Member;
use crate::chaos::traffic::pulse;
use crate::chaos::{Protection, Report};
use crate::sites::{Gateway, SitesLab};
use crate::{Pulse, kernel_can_lock_tables, net, wait_for, wait_until};

/// The aliases of the changing site, as the lab was built.
const CHANGING_ALIASES: &str = "10.202.0.0/16";

pub struct Run<'a> {
    lab: &'a SitesLab,
    scenario: Scenario,
    locked: bool,
    members: Vec<Member<'a, Gateway>>,
    detector: Detector,
    traffic: Traffic,
    long_lived: Vec<(Flow, Pulse)>,
    report: Report<Fault, Strays>,
}

impl<'a> Run<'a> {
    pub fn start(lab: &'a SitesLab, scenario: Scenario) -> Self {
        let agents = lab.start_agents_with(|agent| agent.set("lock-table", scenario.protection.lock_mode()));
        for flow in ALLOWED {
            flow.dialer(lab).wait_for_host(flow.alias(lab), &flow.greeting(lab).host);
        }
        Self {
            lab,
            scenario,
            locked: scenario.protection == Protection::Lock && kernel_can_lock_tables(),
            members: agents.into_iter().map(|(name, agent)| Member::new(&lab[name.as_str()], agent)).collect(),
            detector: Detector::start(lab),
            traffic: Traffic::start(lab),
            long_lived: LONG_LIVED.map(|flow| (flow, open(lab, flow))).into(),
            report: Report::new(),
        }
    }

    pub fn step(&mut self, number: usize, fault: Fault, random: &mut Rng) {
        let start = Instant::now();
        // Each fault draws the same number of values, so that the seed alone fixes the sequence.
        let (victim, choice) = (random.usize(..self.members.len()), random.usize(..1 << 20));
        let pause = Duration::from_millis(random.u64(60..450));
        let mut what = format!("fault {number} of {}, {fault:?} at {}", self.scenario, self.members[victim].end.name());
        let strike = Strike { lab: self.lab, members: &mut self.members, victim, locked: self.locked, choice, pause };
        what.extend(strike.inflict(fault).map(|damage| format!(" {damage:?}")));

        let ended = Instant::now();
        self.wait_for_convergence(&what);
        self.report.slowest_recovery = self.report.slowest_recovery.max(ended.elapsed());

        // The unprotected run is the negative control, and counts all that it sees.
        let is_control = self.scenario.protection == Protection::Off;
        let excused = is_control && (fault.targets_the_table() || fault.withdraws_an_alias());
        self.traffic.wait_for_intrusions();
        self.check_long_lived(&what, excused || fault == Fault::FlushConntrack);
        self.check_strays(&what, fault, excused);
        self.members.iter().for_each(|member| self.report.add_growth(member.check_growth(&what)));
        self.report.tables_damaged += u64::from(fault.targets_the_table() && !self.locked);
        self.report.add_fault(fault, start.elapsed());
    }

    pub fn finish(self) -> Report<Fault, Strays> {
        Report {
            flows_delivered: self.traffic.delivered().iter().map(|(_, count)| count).sum(),
            flows_failed: self.traffic.failed(),
            strays: self.detector.strays,
            empty_segments: self.detector.empty_segments,
            ..self.report
        }
    }

    fn wait_for_convergence(&self, what: &str) {
        for member in &self.members {
            member.wait_for_convergence(what);
        }
        for (index, (flow, before)) in self.traffic.delivered().into_iter().enumerate() {
            wait_until(&format!("{flow:?} after {what}"), || self.traffic.delivered()[index].1 > before);
        }
    }

    fn check_long_lived(&mut self, what: &str, may_break: bool) {
        let before: Vec<_> = self.long_lived.iter().map(|(_, pulse)| pulse.report().echoes).collect();
        for ((flow, pulse), echoes) in self.long_lived.iter_mut().zip(before) {
            wait_until(&format!("the open connection of {flow:?} after {what}"), || {
                let report = pulse.report();
                report.broken.is_some() || report.echoes > echoes
            });
            if let Some(why) = pulse.report().broken {
                assert!(may_break, "the open connection of {flow:?} broke after {what}: {why}");
                self.report.connections_broken += 1;
                *pulse = open(self.lab, *flow);
            }
        }
    }

    fn check_strays(&mut self, what: &str, fault: Fault, excused: bool) {
        let mut packets: Vec<_> = self.members.iter().flat_map(|member| member.end.take_leaks()).collect();
        if fault.withdraws_an_alias() && !excused {
            let withdrawn = net(CHANGING_ALIASES);
            packets.retain(|packet| !withdrawn.contains(&packet.destination));
        }
        let found = self.detector.collect(&packets);
        assert!(excused || found.is_empty(), "strays after {what}: {}\n{}", self.detector.strays, found.join("\n"));
    }
}

fn open(lab: &SitesLab, flow: Flow) -> Pulse {
    pulse(wait_for(&format!("a connection of {flow:?}"), || flow.dialer(lab).connect(flow.alias(lab)).ok()))
}
