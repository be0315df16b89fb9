//! `twinat controller` with many shoots, against a real API server.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::Result;
use twinat_bench::{Comparison, Figure, Group, Row, Target, Unit};
use twinat_lab::kube::{Cluster, ControllerRelease, Replica, Shoot, workloads};
use twinat_lab::{Networks, patience, wait_for_cluster};

const ROUNDS: usize = 3;
const REVIEWS: usize = 2000;

/// A seed whose shoots have all been reconciled.
struct Seed {
    replica: Replica,
    release: ControllerRelease,
    shoots: Vec<Shoot>,
    seconds: f64,
}

fn main() -> Result<()> {
    let mut group = Group::new("controller");
    // The first comparison's runs also give the samples for the other two.
    let (peaks, latencies) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
    group.add(
        Comparison::new("`controller`, 250 shoots: time to reconcile", Unit::cost("s"), Target::Growth(12.0))
            .rounds(ROUNDS)
            .ours("250 shoots", || {
                let seed = reconcile(250);
                latencies.borrow_mut().push(admission_p99(&seed));
                peaks.borrow_mut().push(seed.replica.process.memory_kib("VmHWM") as f64 / 1024.0);
                seed.seconds
            })
            .baseline("25 shoots", || reconcile(25).seconds),
    );
    let peak = Figure::worst("250 shoots", peaks.take());
    group.add_row(Row::alone(
        "`controller`, 250 shoots: peak memory",
        Unit::cost("MiB"),
        Target::Limit(100.0),
        peak,
        vec![],
    ));
    let latency = Figure::worst("the worst run", latencies.take());
    group.add_row(Row::alone(
        "`controller`: admission, 99th percentile",
        Unit::cost("ms"),
        Target::Limit(20.0),
        latency,
        vec![],
    ));
    group.save()
}

fn reconcile(count: usize) -> Seed {
    let cluster = Cluster::start();
    cluster.define_gardeners_kinds();
    let release = cluster.install_controller(&[]);
    let shoots = cluster.create_shoots((0..count).map(|index| index.to_string()));
    cluster.apply(shoots.iter().map(|shoot| shoot.extension_manifest("reconcile", None)));

    let start = Instant::now();
    let replica = release.start();
    // Asking the API server would take processor time from it.
    while replica.process.log().matches("Create has succeeded").count() < count {
        assert!(start.elapsed() < 12 * patience(), "the shoots are not reconciled");
        std::thread::sleep(Duration::from_millis(20));
    }
    let seconds = start.elapsed().as_secs_f64();

    wait_for_cluster("every shoot's health", || {
        let extensions = cluster.list("extensions.extensions.gardener.cloud -A");
        let done = extensions.iter().map(|extension| &extension["status"]);
        let done = done.filter(|status| {
            status["lastOperation"]["state"] == "Succeeded" && status["conditions"][0]["status"] == "True"
        });
        (done.count() == count).then_some(())
    });
    Seed { replica, release, shoots, seconds }
}

/// In milliseconds.
fn admission_p99(seed: &Seed) -> f64 {
    let mut webhook = seed.replica.connect(&seed.release.bundle()).expect("connecting to the webhook");
    let pod = workloads::seed_server(&Networks::overlapping());
    let review = |shoot: &Shoot| {
        let start = Instant::now();
        let response = webhook.review("/seed", &shoot.namespace, &pod);
        let time = start.elapsed();
        assert!(response["patch"].to_string().contains("twinat-init"), "{response}");
        time
    };
    let mut times: Vec<_> = seed.shoots.iter().cycle().take(REVIEWS).map(review).collect();
    times.sort();
    times[REVIEWS * 99 / 100].as_secs_f64() * 1e3
}
