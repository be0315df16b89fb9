//! How soon a broken path is logged.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use twinat_bench::{Figure, Group, Row, Target, Unit};
use twinat_lab::{Lab, Side};

/// The breaks are spread evenly over the time between two canaries.
const BREAKS: u32 = 7;
const CANARY_PERIOD: Duration = Duration::from_millis(3300);

pub fn time_to_log(group: &mut Group) {
    let cut_off = |lab: &Lab| lab.set_end_cut_off(Side::Shoot, 0, true);
    let drop_one_pool = |lab: &Lab| {
        lab.shoot().nft(
            "table ip lossy { chain in { type filter hook prerouting priority -300; ip daddr 242.0.0.0/8 drop; }; }",
        );
    };
    let (silent, partial) = (times(cut_off), times(drop_one_pool));
    let slowest = Figure::worst(format!("the slowest of {}", 2 * BREAKS), silent.iter().chain(&partial).copied());
    let details = vec![Figure::of("the VPN cut off", silent), Figure::of("one pool dropped", partial)];
    group.add_row(Row::alone("Break to log line", Unit::cost("s"), Target::Limit(10.0), slowest, details));
}

/// In seconds. Each break has a lab of its own.
fn times(inflict: impl Fn(&Lab) + Sync) -> Vec<f64> {
    let measure = |number| {
        let lab = Lab::builder().build();
        let agents = lab.start_agents();
        agents.seeds[0].wait_for_canaries();
        sleep(CANARY_PERIOD * number / BREAKS);
        assert!(!agents.seeds[0].log().contains("unreachable"), "a false alarm");
        let start = Instant::now();
        inflict(&lab);
        while !agents.seeds[0].log().contains("the shoot end is unreachable") {
            assert!(start.elapsed() < twinat_lab::patience(), "the break was never logged");
            sleep(Duration::from_millis(20));
        }
        start.elapsed().as_secs_f64()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..BREAKS).map(|number| scope.spawn(move || measure(number))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a measurement failed")).collect()
    })
}
