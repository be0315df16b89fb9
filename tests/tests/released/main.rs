//! The promises of docs/compatibility.md, held against recordings of the released binary.
//!
//! These tests drive only the binary. [`twinat_lab::recording`] explains the recordings.

mod adoption;
mod chart;
mod commands;
mod node;
mod plans;
mod probes;
mod reports;
mod samples;

use serde_json::Value;
use twinat_lab::{Netns, Outcome, twinat_binary};

/// Runs `twinat` as a shell would run `line`, which may start with variables such as `TWINAT_SIDE=seed`.
fn run(netns: &Netns, line: &str) -> Outcome {
    let mut words = line.split_whitespace().peekable();
    let mut command = netns.command(twinat_binary());
    while let Some(variable) = words.next_if(|word| word.starts_with(char::is_uppercase)) {
        let (name, value) = variable.split_once('=').expect("a variable has a value");
        command.env(name, value);
    }
    command.args(words);
    Outcome::of(command, "")
}

#[track_caller]
fn exit_code(outcome: &Outcome) -> i32 {
    outcome.code.unwrap_or_else(|| panic!("a signal ended {outcome:?}"))
}

#[track_caller]
fn json(outcome: &Outcome) -> Value {
    outcome.stdout.parse().unwrap_or_else(|error| panic!("{error} in the output of {outcome:?}"))
}

#[track_caller]
fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}

/// Text without its comments and blank lines, on one line.
fn without_comments(text: &str) -> String {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.collect::<Vec<_>>().join(" ")
}
