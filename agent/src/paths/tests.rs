//! The chooser, driven against a model of two servers and two shoot ends.

use std::time::{Duration, Instant};

use super::{Chooser, Move};
use crate::config::{PathSpec, Value};
use crate::peer::ShootEnd;

const INTERVAL: Duration = Duration::from_millis(100);
const STEP: Duration = Duration::from_millis(5);

/// Path `n` leads through server `n / 2` to shoot end `n % 2`.
struct World {
    chooser: Chooser,
    now: Instant,
    servers: [bool; 2],
    shoots: [bool; 2],
    carriers: [bool; 2],
    unready: [bool; 2],
    rtt: Duration,
    /// Answers on their way: when each arrives, and on which path.
    answers: Vec<(Instant, usize)>,
    moves: Vec<(Instant, Move)>,
}

impl World {
    fn new(rtt: Duration) -> Self {
        let now = Instant::now();
        let chooser = Chooser::new(&specs(&[0, 1, 2, 3]), INTERVAL, 3, now);
        let (up, answers, moves) = ([true; 2], Vec::new(), Vec::new());
        let mut world =
            World { chooser, now, servers: up, shoots: up, carriers: up, unready: [false; 2], rtt, answers, moves };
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
        self.chooser.active().unwrap()
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            for path in 0..4 {
                self.chooser.set_carrier(path, self.carriers[path / 2]);
                let end = ShootEnd { id: Some(path as u64 % 2), unready: self.unready[path % 2], mismatch: false };
                self.chooser.set_end(path, end);
            }
            let arrived: Vec<_> = self.answers.extract_if(.., |&mut (at, _)| at <= self.now).collect();
            for (_, path) in arrived {
                if self.carries(path) {
                    self.chooser.heard(path, Some(self.rtt));
                }
            }
            if self.chooser.deadline().is_some_and(|deadline| deadline <= self.now) {
                for path in self.chooser.poll(self.now) {
                    self.answers.extend(self.carries(path).then_some((self.now + self.rtt, path)));
                }
            }
            self.moves.extend(self.chooser.choose().map(|change| (self.now, change)));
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
            let was_settled = world.chooser.fault(before).is_none();
            world.moves.clear();
            world.run_for(6 * INTERVAL + STEP * random.u32(..20));

            let after = world.active();
            assert_eq!(world.is_good(after), (0..4).any(|path| world.is_good(path)), "seed {seed}");
            let reports = world.chooser.report();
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
        assert_eq!(world.moves[0].1, Move { from: Some(0), to: 2 });
        assert!((INTERVAL * 2..=INTERVAL * 7 / 2).contains(&(world.moves[0].0 - start)));
        assert_eq!(world.chooser.report().iter().map(|path| path.failovers).collect::<Vec<_>>(), [0, 0, 1, 0]);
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
        let mut chooser = Chooser::new(&specs(&[0, 1, 2, 3]), INTERVAL, 3, now);
        adopted.then(|| chooser.adopt(0));
        let mut world = World { chooser, now, servers: [false, true], ..World::new(STEP) };
        world.answers.clear();
        world.run_for(10 * INTERVAL);
        assert_eq!((world.active(), world.chooser.report()[2].failovers), (2, failovers));
    }
}

#[test]
fn a_shoot_end_that_agrees_comes_before_one_that_does_not() {
    let now = Instant::now();
    let mut chooser = Chooser::new(&specs(&[0, 1, 2]), INTERVAL, 3, now);
    chooser.adopt(0);
    for (path, mismatch) in [(1, true), (2, false)] {
        chooser.set_carrier(path, true);
        chooser.heard(path, None);
        chooser.set_end(path, ShootEnd { id: Some(path as u64), unready: false, mismatch });
    }
    assert_eq!(chooser.choose(), Some(Move { from: Some(0), to: 2 }));
}

#[test]
fn the_active_path_outlasts_a_change_of_the_list() {
    let mut world = World::new(STEP);
    world.chooser.reconfigure(&specs(&[3, 2, 0]), INTERVAL, 3, world.now);
    assert_eq!((world.chooser.choose(), world.active()), (None, 2));
    world.chooser.reconfigure(&specs(&[3, 2]), INTERVAL, 3, world.now);
    assert_eq!(world.chooser.choose(), Some(Move { from: None, to: 0 }));
}

fn specs(paths: &[usize]) -> Vec<PathSpec> {
    paths.iter().map(|path| PathSpec::parse(&format!("tap{}@fd00::{}", path / 2, path + 1)).unwrap()).collect()
}
