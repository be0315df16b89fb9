//! `make chaos`: `chaos FAULTS [SEED]` runs that many faults in each scenario, and prints what came of them.

use std::process::ExitCode;

use twinat_lab::chaos::Scenario;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let (faults, seed) = match numbers.as_deref() {
        Ok(&[faults @ 1..=100_000]) => (faults, fastrand::u64(..1_000_000)),
        Ok(&[faults @ 1..=100_000, seed]) => (faults, seed),
        _ => {
            eprintln!("usage: chaos FAULTS [SEED], both whole numbers, with 1 to 100000 faults");
            return ExitCode::from(2);
        }
    };
    println!("To repeat this run: make chaos FAULTS={faults} SEED={seed}");
    // Each scenario mostly waits, and has a lab of its own.
    std::thread::scope(|scope| {
        for (ha, lock) in [(false, true), (true, true), (false, false), (true, false)] {
            let scenario = Scenario { ha, lock, faults, seed };
            scope.spawn(move || println!("\n{scenario:?}\n{}", scenario.run()));
        }
    });
    ExitCode::SUCCESS
}
