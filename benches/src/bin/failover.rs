//! The loss of the active OpenVPN server in HA: when the route moves, and how long an open connection stalls.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use twinat_bench::{Changes, Figure, Group, Row, Target, Unit};
use twinat_lab::{Lab, Pulse, Signal};

const FAULTS: [Fault; 3] = [Fault::Killed, Fault::Frozen, Fault::CutOff];
const FAILOVERS: usize = 21;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Killed,
    Frozen,
    CutOff,
}

fn main() -> anyhow::Result<()> {
    let lab = Lab::builder().ha().build();
    let agents = lab.start_agents();
    let routes = Changes::to_routes(lab.seed());
    let rng = &mut Rng::with_seed(1);
    let (mut moves, mut stalls) = (Vec::new(), Vec::new());
    for fault in FAULTS.into_iter().cycle().take(FAILOVERS) {
        let (server, shoot) = lab.route_of(lab.seed());
        let open = Pulse::start(lab.seed().proxy().connect("10.250.9.1")?);
        // A random delay, so that the fault comes at any moment between two of the agent's path checks.
        sleep(Duration::from_millis(rng.u64(200..400)));
        assert_eq!(routes.latest(), None, "the route moved with no fault");

        let start = Instant::now();
        fault.set(&lab, server, true);
        let first = routes.wait();
        open.assert_alive();
        assert_eq!(lab.route_of(lab.seed()), (1 - server, shoot));
        moves.push((fault, routes.latest().unwrap_or(first) - start));
        stalls.push((fault, open.finish().longest_stall));

        fault.set(&lab, server, false);
        lab.wait_for_tunnels();
        agents.seeds.iter().for_each(|agent| agent.wait_for_count("path_up", &[], 4));
    }
    assert_eq!(lab.decoy().visits(), []);

    let mut group = Group::new("failover");
    group.add_row(row("Failover: route moved", 400.0, &moves));
    group.add_row(row("Failover: TCP stall", 1000.0, &stalls));
    group.save()
}

/// The target applies to the slowest failover. The median for each kind of fault is shown beside it.
fn row(work: &str, limit: f64, samples: &[(Fault, Duration)]) -> Row {
    let millis = |(_, time): &(Fault, Duration)| time.as_secs_f64() * 1e3;
    let of_fault = |fault: Fault| {
        let matching = samples.iter().filter(|(cause, _)| *cause == fault);
        Figure::of(fault.name(), matching.map(millis).collect())
    };
    let slowest = Figure::worst(format!("the slowest of {FAILOVERS}"), samples.iter().map(millis));
    Row::alone(work, Unit::cost("ms"), Target::Limit(limit), slowest, FAULTS.map(of_fault).into())
}

impl Fault {
    fn set(self, lab: &Lab, server: usize, on: bool) {
        let process = &lab.servers()[server];
        match self {
            Fault::Killed if on => process.kill(),
            Fault::Killed => process.restart(),
            Fault::Frozen => process.signal(if on { Signal::SIGSTOP } else { Signal::SIGCONT }),
            Fault::CutOff => lab.set_server_cut_off(server, on),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Fault::Killed => "server killed",
            Fault::Frozen => "frozen",
            Fault::CutOff => "cut off",
        }
    }
}
