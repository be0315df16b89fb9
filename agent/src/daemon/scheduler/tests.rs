//! The scheduler, driven against a model of a kernel that is damaged, loses events and refuses writes.

use super::*;

const PARTS: [Part; 2] = [Part::Rules, Part::Routes];
const RESYNC: Duration = Duration::from_secs(30);

struct World {
    scheduler: Scheduler,
    now: Instant,
    /// A version number stands for the contents of each part.
    desired: [u32; 2],
    kernel: [u32; 2],
    /// How many of the next attempts fail.
    failures: u32,
    /// A failed attempt has taken effect all the same, as after ENOBUFS.
    half_failing: bool,
    job_time: Duration,
    jobs: Vec<(Instant, Job)>,
}

impl World {
    fn new() -> Self {
        let now = Instant::now();
        let (scheduler, job_time) = (Scheduler::new(RESYNC, now), Duration::from_millis(1));
        World {
            scheduler,
            now,
            desired: [1; 2],
            kernel: [0; 2],
            failures: 0,
            half_failing: false,
            job_time,
            jobs: vec![],
        }
    }

    /// Sleeps only until the scheduler's own deadline, as the controller does.
    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.scheduler.deadline().max(self.now) <= end {
            self.now = self.now.max(self.scheduler.deadline());
            let before = self.jobs.len();
            PARTS.into_iter().for_each(|part| self.run_job(part));
            assert!(self.jobs.len() > before, "a deadline with no job would spin");
        }
        self.now = self.now.max(end);
    }

    fn run_job(&mut self, part: Part) {
        let Some(job) = self.scheduler.poll(part, self.now) else { return };
        let (started, succeeded) = (self.now, self.failures == 0);
        self.failures = self.failures.saturating_sub(1);
        if succeeded || self.half_failing {
            self.kernel[part as usize] = self.desired[part as usize];
        }
        self.now += self.job_time;
        self.scheduler.finish(job, succeeded, self.now);
        self.jobs.push((started, job));
    }
}

#[test]
fn any_order_of_events_and_failures_converges() {
    for seed in 0..2000 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new());
        let mut lost_an_event = false;
        for version in 2..random.u32(3..40) {
            let part = random.choice(PARTS).unwrap();
            match random.u8(..7) {
                0 | 1 => {
                    world.desired[part as usize] = version;
                    let trigger = random.choice([Trigger::Reload, Trigger::Peer]).unwrap();
                    world.scheduler.prompt(part, trigger, world.now);
                }
                2 | 3 => {
                    world.kernel[part as usize] = 0;
                    match random.u8(..10) {
                        0 => lost_an_event = true,
                        _ => world.scheduler.prompt(part, Trigger::Event, world.now),
                    }
                }
                4 => (world.failures, world.half_failing) = (random.u32(..30), random.bool()),
                5 => world.job_time = Duration::from_millis(random.u64(1..200)),
                _ => {}
            }
            let longest = random.choice([1, 10, 1000, 60_000]).unwrap();
            world.run_for(Duration::from_millis(random.u64(..longest)));
        }

        world.failures = 0;
        world.run_for(if lost_an_event { RESYNC } else { LAST_RETRY } + Duration::from_secs(1));
        assert_eq!(world.kernel, world.desired, "seed {seed}");

        world.jobs.clear();
        world.run_for(10 * RESYNC);
        assert!(world.jobs.len() <= 22, "seed {seed} does not come to rest");
        assert!(world.jobs.iter().all(|(_, job)| (job.trigger, job.failures) == (Trigger::Resync, 0)), "seed {seed}");
    }
}

#[test]
fn failures_back_off_up_to_a_limit_and_a_prompt_cuts_the_wait_short() {
    let mut world = World { failures: u32::MAX, job_time: Duration::ZERO, ..World::new() };
    world.run_for(Duration::from_secs(16));
    let times: Vec<_> = world.jobs.iter().filter(|(_, job)| job.part == Part::Rules).map(|&(at, _)| at).collect();
    let pauses: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect();
    assert_eq!(pauses, [20, 40, 80, 160, 320, 640, 1280, 2560, 5000, 5000]);

    assert_eq!(world.scheduler.poll(Part::Routes, world.now), None);
    world.scheduler.prompt(Part::Routes, Trigger::Peer, world.now);
    assert_eq!(world.scheduler.poll(Part::Routes, world.now).map(|job| job.trigger), Some(Trigger::Peer));
}

#[test]
fn the_first_event_is_handled_at_once_and_a_storm_takes_half_the_time() {
    let mut world = World { job_time: Duration::from_millis(10), ..World::new() };
    world.run_for(Duration::from_secs(1));
    world.jobs.clear();
    let start = world.now;
    while world.now < start + Duration::from_secs(1) {
        world.scheduler.prompt(Part::Rules, Trigger::Event, world.now);
        world.run_for(Duration::from_millis(1));
    }
    assert_eq!(world.jobs[0].0, start);
    assert!((49..=51).contains(&world.jobs.len()), "{} jobs", world.jobs.len());
}
