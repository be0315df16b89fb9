//! `make chaos`: runs scenarios side by side, and prints what came of each.

use std::fmt;
use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use twinat_lab::chaos::{self, Fault, sites};

struct Options {
    faults: usize,
    seed: u64,
    scenarios: Vec<Scenario>,
    /// The names of the kinds of fault. None stands for all.
    kinds: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scenario {
    Ends(chaos::Scenario),
    Sites(sites::Scenario),
}

impl Scenario {
    fn all() -> impl Iterator<Item = Self> {
        chaos::Scenario::all().map(Self::Ends).chain(sites::Scenario::all().map(Self::Sites))
    }

    fn knows_any_of(self, kinds: &[String]) -> bool {
        match self {
            Self::Ends(_) => !named(&Fault::ALL, kinds).is_empty(),
            Self::Sites(_) => !named(&sites::Fault::ALL, kinds).is_empty(),
        }
    }

    /// Returns the report.
    fn run(self, kinds: &[String], count: usize, seed: u64) -> String {
        match self {
            Self::Ends(scenario) => scenario.run(&named(&Fault::ALL, kinds), count, seed).to_string(),
            Self::Sites(scenario) => scenario.run(&named(&sites::Fault::ALL, kinds), count, seed).to_string(),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ends(scenario) => scenario.fmt(f),
            Self::Sites(scenario) => scenario.fmt(f),
        }
    }
}

/// The kinds that have these names, or all if there are no names.
fn named<F: Copy + fmt::Debug>(all: &[F], names: &[String]) -> Vec<F> {
    let find = |name: &String| all.iter().copied().find(|kind| format!("{kind:?}") == *name);
    if names.is_empty() { all.to_vec() } else { names.iter().filter_map(find).collect() }
}

fn main() -> ExitCode {
    let Options { faults, seed, scenarios, kinds } = match parse(std::env::args().skip(1)) {
        Ok(options) => options,
        Err(problem) => {
            let scenarios: Vec<_> = Scenario::all().map(|scenario| scenario.to_string()).collect();
            eprintln!("error: {problem}\nusage: chaos FAULTS [SEED] [SCENARIO...] [KIND...]");
            eprintln!("scenarios: {}\nkinds: {:?}", scenarios.join(", "), Fault::ALL);
            eprintln!("kinds at sites: {:?}", sites::Fault::ALL);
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
        } else if Scenario::all().any(|scenario| scenario.knows_any_of(std::slice::from_ref(&word))) {
            kinds.push(word);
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
        scenarios.extend(Scenario::all().filter(|scenario| scenario.knows_any_of(&kinds)));
    }
    if let Some(scenario) = scenarios.iter().find(|scenario| !scenario.knows_any_of(&kinds)) {
        return Err(format!("the scenario {scenario} has none of these kinds of fault"));
    }
    Ok(Options { faults: faults as usize, seed, scenarios, kinds })
}
