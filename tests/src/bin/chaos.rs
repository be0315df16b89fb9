//! `make chaos`: runs scenarios side by side, and prints what came of each.

use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use twinat_lab::chaos::{Fault, Scenario};

struct Options {
    faults: usize,
    seed: u64,
    scenarios: Vec<Scenario>,
    kinds: Vec<Fault>,
}

fn main() -> ExitCode {
    let Options { faults, seed, scenarios, kinds } = match parse(std::env::args().skip(1)) {
        Ok(options) => options,
        Err(problem) => {
            let scenarios: Vec<_> = Scenario::all().map(|scenario| scenario.to_string()).collect();
            eprintln!("error: {problem}\nusage: chaos FAULTS [SEED] [SCENARIO...] [KIND...]");
            eprintln!("scenarios: {}\nkinds: {:?}", scenarios.join(", "), Fault::ALL);
            return ExitCode::from(2);
        }
    };
    println!("To repeat this run, add SEED={seed}");
    let start = Instant::now();
    // Each scenario mostly waits, and has a lab of its own.
    let failures = thread::scope(|scope| {
        let runs = scenarios.iter().enumerate().map(|(index, scenario)| {
            // A scenario that is named again runs in one more lab, with the next seed.
            let seed = seed.wrapping_add(scenarios[..index].iter().filter(|other| *other == scenario).count() as u64);
            let kinds = &kinds;
            let run = move || {
                let report = scenario.run(kinds, faults, seed);
                println!("\n{scenario}, seed {seed}, after {:.0?}\n{report}", start.elapsed());
            };
            let name = format!("{scenario}, seed {seed}");
            thread::Builder::new().name(name).spawn_scoped(scope, run).expect("starting a thread")
        });
        runs.collect::<Vec<_>>().into_iter().filter_map(|run| run.join().err()).count()
    });
    println!("\n{} of {} runs kept every promise.", scenarios.len() - failures, scenarios.len());
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn parse(words: impl Iterator<Item = String>) -> Result<Options, String> {
    let (mut numbers, mut scenarios, mut kinds) = (Vec::new(), Vec::new(), Vec::new());
    for word in words {
        if let Ok(number) = word.parse::<u64>() {
            numbers.push(number);
        } else if let Some(scenario) = Scenario::all().find(|scenario| scenario.to_string() == word) {
            scenarios.push(scenario);
        } else if let Some(kind) = Fault::ALL.into_iter().find(|kind| format!("{kind:?}") == word) {
            kinds.push(kind);
        } else {
            return Err(format!("{word:?} is no whole number, scenario or kind of fault"));
        }
    }
    let (faults, seed) = match numbers[..] {
        [faults @ 1..=100_000] => (faults, fastrand::u64(..1_000_000)),
        [faults @ 1..=100_000, seed] => (faults, seed),
        _ => return Err("give 1 to 100000 faults, and at most one seed".into()),
    };
    if scenarios.is_empty() {
        scenarios.extend(Scenario::all());
    }
    if kinds.is_empty() {
        kinds.extend(Fault::ALL);
    }
    Ok(Options { faults: faults as usize, seed, scenarios, kinds })
}
