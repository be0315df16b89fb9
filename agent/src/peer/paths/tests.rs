//! The selector, driven against a model of two servers and two shoot ends.

use std::time::{Duration, Instant};

use super::{PathSelector, Replica, Switch};
use crate::config::Value;
use crate::intent::{EchoTiming, Path};

const INTERVAL: Duration = Duration::from_millis(100);
const TIMING: EchoTiming = EchoTiming { interval: INTERVAL, misses: 3 };
const STEP: Duration = Duration::from_millis(5);

/// Path `n` leads through server `n / 2` to shoot end `n % 2`.
struct World {
    selector: PathSelector,
    now: Instant,
    servers: [bool; 2],
    shoots: [bool; 2],
    carriers: [bool; 2],
    unready: [bool; 2],
    rtt: Duration,
    /// Answers on their way: when each arrives, and on which path.
    answers: Vec<(Instant, usize)>,
    moves: Vec<(Instant, Switch)>,
}

impl World {
    fn new(rtt: Duration) -> Self {
        let now = Instant::now();
        let selector = PathSelector::new(&specs(&[0, 1, 2, 3]), TIMING, now);
        let (up, answers, moves) = ([true; 2], Vec::new(), Vec::new());
        let mut world =
            World { selector, now, servers: up, shoots: up, carriers: up, unready: [false; 2], rtt, answers, moves };
        world.run_for(10 * INTERVAL);
        world.moves.clear();
        world
    }

    fn carries(&self, path: usize) -> bool {
        self.servers[path / 2] && self.carriers[path / 2] && self.shoots[path % 2]
    }

    fn is_good(&self, path: usize) -> bool {
        self.carries(path) && !self.unready[path % 2]
    }

    fn active(&self) -> usize {
        self.selector.active().unwrap()
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            for path in 0..4 {
                self.selector.set_carrier(path, self.carriers[path / 2]);
                let end = Replica { id: Some(path as u64 % 2), unready: self.unready[path % 2], mismatch: false };
                self.selector.set_replica(path, end);
            }
            let arrived: Vec<_> = self.answers.extract_if(.., |&mut (at, _)| at <= self.now).collect();
            for (_, path) in arrived {
                if self.carries(path) {
                    self.selector.mark_alive(path, Some(self.rtt));
                }
            }
            if self.selector.deadline().is_some_and(|deadline| deadline <= self.now) {
                for path in self.selector.poll(self.now) {
                    self.answers.extend(self.carries(path).then_some((self.now + self.rtt, path)));
                }
            }
            self.moves.extend(self.selector.select().map(|change| (self.now, change)));
            self.now += STEP;
        }
    }
}

#[test]
fn after_any_faults_it_is_on_a_good_path_and_moved_only_when_it_had_to() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(STEP * random.u32(1..12));
        for _ in 0..12 {
            let which = random.usize(..2);
            match random.u8(..4) {
                0 => world.servers[which] ^= true,
                1 => world.shoots[which] ^= true,
                2 => world.carriers[which] ^= true,
                _ => world.unready[which] ^= true,
            }
            let (before, start) = (world.active(), world.now);
            let was_settled = world.selector.fault(before).is_none();
            world.moves.clear();
            world.run_for(6 * INTERVAL + STEP * random.u32(..20));

            let after = world.active();
            assert_eq!(world.is_good(after), (0..4).any(|path| world.is_good(path)), "seed {seed}");
            let reports = world.selector.report();
            assert!((0..4).all(|path| reports[path].up == world.is_good(path)), "seed {seed}");
            if was_settled && world.is_good(before) {
                assert_eq!(world.moves, [], "seed {seed} left a good path");
            } else if was_settled && world.is_good(after) {
                assert_eq!(world.moves.len(), 1, "seed {seed}");
                assert!(world.moves[0].0 - start <= 4 * INTERVAL + world.rtt, "seed {seed} was slow");
                assert!(after % 2 == before % 2 || !world.is_good(before ^ 2), "seed {seed} left its shoot end");
            } else if was_settled && world.carriers[before / 2] {
                assert_eq!(after, before, "seed {seed} gave up its route for nothing");
            }
        }
    }
}

#[test]
fn a_dead_path_is_left_within_three_and_a_half_intervals() {
    for phase in 0..20 {
        let mut world = World::new(STEP);
        world.run_for(STEP * phase);
        let start = world.now;
        world.servers[0] = false;
        world.run_for(10 * INTERVAL);
        assert_eq!(world.moves[0].1, Switch { from: Some(0), to: 2 });
        assert!((INTERVAL * 2..=INTERVAL * 7 / 2).contains(&(world.moves[0].0 - start)));
        assert_eq!(world.selector.report().iter().map(|path| path.failovers).collect::<Vec<_>>(), [0, 0, 1, 0]);
    }
}

#[test]
fn two_lost_echoes_a_slow_path_or_a_stalled_agent_cause_no_move() {
    let mut world = World::new(STEP);
    world.servers[0] = false;
    world.run_for(2 * INTERVAL);
    world.servers[0] = true;
    world.run_for(10 * INTERVAL);
    world.now += Duration::from_secs(60);
    world.rtt = 2 * INTERVAL;
    world.run_for(20 * INTERVAL);
    assert_eq!(world.moves, []);
}

#[test]
fn leaving_a_first_path_that_never_worked_is_no_failover() {
    let now = Instant::now();
    for (adopted, failovers) in [(false, 0), (true, 1)] {
        let mut selector = PathSelector::new(&specs(&[0, 1, 2, 3]), TIMING, now);
        adopted.then(|| selector.adopt(0));
        let mut world = World { selector, now, servers: [false, true], ..World::new(STEP) };
        world.answers.clear();
        world.run_for(10 * INTERVAL);
        assert_eq!((world.active(), world.selector.report()[2].failovers), (2, failovers));
    }
}

#[test]
fn a_shoot_end_that_agrees_comes_before_one_that_does_not() {
    let now = Instant::now();
    let mut selector = PathSelector::new(&specs(&[0, 1, 2]), TIMING, now);
    selector.adopt(0);
    for (path, mismatch) in [(1, true), (2, false)] {
        selector.set_carrier(path, true);
        selector.mark_alive(path, None);
        selector.set_replica(path, Replica { id: Some(path as u64), unready: false, mismatch });
    }
    assert_eq!(selector.select(), Some(Switch { from: Some(0), to: 2 }));
}

#[test]
fn the_active_path_outlasts_a_change_of_the_list() {
    let mut world = World::new(STEP);
    world.selector.reconfigure(&specs(&[3, 2, 0]), TIMING, world.now);
    assert_eq!((world.selector.select(), world.active()), (None, 2));
    world.selector.reconfigure(&specs(&[3, 2]), TIMING, world.now);
    assert_eq!(world.selector.select(), Some(Switch { from: None, to: 0 }));
}

fn specs(paths: &[usize]) -> Vec<Path> {
    paths.iter().map(|path| Path::parse(&format!("tap{}@fd00::{}", path / 2, path + 1)).unwrap()).collect()
}
