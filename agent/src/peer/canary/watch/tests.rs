//! The watch on a simulated clock.

use super::*;

const TICK: Duration = Duration::from_millis(50);

struct Simulation {
    watch: Watch,
    now: Instant,
    /// The agent answers a probe in every interval, unless this is `None`.
    offers: Option<bool>,
    last_reply: Instant,
    /// When each canary was sent.
    sent: Vec<Instant>,
}

impl Simulation {
    fn new() -> Self {
        let (now, range) = (Instant::now(), "10.0.0.0/8".parse().unwrap());
        let target = |class: &str, last: u8| {
            let address = [10, 0, 0, last].into();
            CanaryTarget { class: class.into(), range, real: address, in_tunnel: address, routed: range }
        };
        let mut watch = Watch::new(now);
        watch.set_targets(vec![target("pods", 1), target("pods", 2), target("nodes", 3)]);
        Simulation { watch, now, offers: Some(true), last_reply: now, sent: Vec::new() }
    }

    /// Every canary has this outcome at once.
    fn run(&mut self, span: Duration, outcome: Outcome) {
        for _ in 0..span.div_duration_f64(TICK) as u32 {
            self.now += TICK;
            if self.offers.is_some() && self.now >= self.last_reply + INTERVAL {
                self.last_reply = self.now;
            }
            let heard_at = self.last_reply;
            let news = self.offers.map(|answers_canaries| AgentNews { heard_at, answers_canaries, unready: None });
            for (target, _) in self.watch.poll(news.as_ref(), |_| true, self.now) {
                self.sent.push(self.now);
                self.watch.finish(&target, outcome, false, self.now);
            }
            assert!(self.watch.deadline().is_none_or(|deadline| deadline > self.now), "the agent would never sleep");
        }
    }

    fn is_lost(&self) -> bool {
        self.watch.news() == CanaryNews::Lost
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn a_break_at_any_moment_is_seen_within_nine_seconds_and_so_is_the_recovery() {
    for (phase, agent_stops_too) in (0..70).flat_map(|phase| [(phase, false), (phase, true)]) {
        let mut simulation = Simulation::new();
        simulation.run(seconds(10) + TICK * phase, Outcome::Answered);
        simulation.offers = (!agent_stops_too).then_some(true);
        simulation.run(seconds(4), Outcome::Silent);
        assert!(!simulation.is_lost(), "{phase}");
        simulation.run(seconds(5), Outcome::Silent);
        assert_eq!(simulation.watch.losses().filter(|loss| loss.has_worked).count(), 2, "{phase}");
        simulation.run(seconds(4), Outcome::Answered);
        assert_eq!((simulation.watch.news(), simulation.watch.working().count()), (CanaryNews::None, 2));
    }
}

#[test]
fn healthy_canaries_leave_the_pauses_between_the_probes_empty() {
    let mut simulation = Simulation::new();
    let start = simulation.now;
    simulation.run(seconds(60), Outcome::Answered);
    let after_a_probe = |sent: &Instant| (*sent - start).as_millis().is_multiple_of(INTERVAL.as_millis());
    assert!(simulation.sent.len() > 30 && simulation.sent[2..].iter().all(after_a_probe));
}

#[test]
fn none_goes_to_a_peer_that_does_not_offer_it() {
    for offers in [None, Some(false)] {
        let mut simulation = Simulation { offers, ..Simulation::new() };
        simulation.run(seconds(30), Outcome::Silent);
        assert!(simulation.sent.is_empty() && !simulation.is_lost());
    }
}

#[test]
fn resets_mean_a_working_path_only_while_the_agent_is_away() {
    for (offers, is_lost) in [(None, false), (Some(true), true)] {
        let mut simulation = Simulation::new();
        simulation.run(seconds(10), Outcome::Answered);
        simulation.offers = offers;
        simulation.run(seconds(30), Outcome::Refused);
        assert_eq!(simulation.is_lost(), is_lost);
    }
}

#[test]
fn a_peer_that_has_lost_its_agent_and_its_rules_is_forgotten() {
    let mut simulation = Simulation::new();
    simulation.run(seconds(10), Outcome::Answered);
    simulation.offers = None;
    simulation.run(seconds(10), Outcome::Silent);
    assert!(simulation.is_lost());
    simulation.run(seconds(4), Outcome::Expired);
    simulation.sent.clear();
    simulation.run(seconds(30), Outcome::Expired);
    assert!(simulation.sent.is_empty() && !simulation.is_lost() && !simulation.watch.knows_an_agent());
}

#[test]
fn an_agent_that_was_frozen_blames_no_path() {
    let mut simulation = Simulation::new();
    simulation.run(seconds(1), Outcome::Silent);
    simulation.now += seconds(60);
    simulation.run(seconds(2), Outcome::Silent);
    assert!(!simulation.sent.is_empty() && !simulation.is_lost());
}
