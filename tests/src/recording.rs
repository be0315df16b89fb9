//! What the released binary did, kept in `tests/data/released/`, and comparisons with it.
//!
//! A recording is a set of *facts*, one a line, such as `status .ready: boolean`. A test gathers the same facts from the
//! binary under test. Every recorded fact must be among them, so an addition passes, and a removal or a change fails.
//!
//! `scripts/record-release` writes the recordings. It runs the same tests on the released binary, with `LAB_RECORD` set
//! to a folder that holds the release's `source/` and receives the `recordings/`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::http::Metrics;
use crate::kube::repository;

/// Separates a fact's input from its result.
pub const ARROW: &str = " => ";

/// The labels whose values are fixed words, which users' queries may name.
const FIXED_LABELS: [&str; 6] = ["class", "direction", "reason", "side", "state", "topology"];

/// Facts about the binary under test.
#[derive(Debug, Default)]
pub struct Facts(BTreeSet<String>);

impl Facts {
    /// Adds one line.
    pub fn add(&mut self, fact: impl Into<String>) {
        self.0.insert(fact.into());
    }

    /// Adds the path of every field in `value`, and its type unless it is null.
    pub fn add_json_fields(&mut self, path: &str, value: &Value) {
        self.add(path);
        let kind = match value {
            Value::Null => return,
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "float",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(items) => {
                items.iter().for_each(|item| self.add_json_fields(&format!("{path}[]"), item));
                "array"
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(name, field)| self.add_json_fields(&format!("{path}.{name}"), field));
                "object"
            }
        };
        self.add(format!("{path}: {kind}"));
    }

    /// Adds each metric's type, its labels, and the values of the labels that are fixed words.
    pub fn add_metrics(&mut self, source: &str, metrics: &Metrics) {
        for line in metrics.text.lines() {
            if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
                self.add(format!("{source} {name_and_type}"));
            } else if line.starts_with("twinat_") {
                let (name, rest) = line.split_once(['{', ' ']).expect("a sample has a value");
                self.add(format!("{source} {name}"));
                let labels = rest.rsplit_once("\"}").map_or("", |(labels, _)| labels);
                for (key, value) in labels.split("\",").filter_map(|label| label.split_once("=\"")) {
                    self.add(format!("{source} {name}{{{key}}}"));
                    // Which other triggers and results appear depends on timing.
                    if FIXED_LABELS.contains(&key) || ["start", "reload", "success"].contains(&value) {
                        self.add(format!("{source} {name}{{{key}={value}}}"));
                    }
                }
            }
        }
    }

    /// Panics unless every fact in the recording `name` is among these.
    #[track_caller]
    pub fn assert_as_released(&self, name: &str) {
        let recorded = recorded(name, || self.to_text());
        let lost: Vec<_> = recorded.lines().filter(|fact| !self.includes(fact)).collect();
        let shown: Vec<_> = lost.iter().take(10).map(|fact| self.describe_loss(fact)).collect();
        assert!(
            lost.is_empty(),
            "{} facts of tests/data/released/{name} no longer hold. `scripts/build-release` builds the released \
             binary, to compare with.\n{}",
            lost.len(),
            shown.join("\n"),
        );
    }

    fn includes(&self, fact: &str) -> bool {
        self.0.contains(fact)
    }

    /// Leaves out a JSON field's bare path where its type is known, since the type implies the path.
    fn to_text(&self) -> String {
        let has_type = |path: &str| {
            let prefix = format!("{path}: ");
            self.0.range(prefix.clone()..).next().is_some_and(|next| next.starts_with(&prefix))
        };
        self.0.iter().filter(|fact| !has_type(fact)).map(|fact| format!("{fact}\n")).collect()
    }

    fn describe_loss(&self, fact: &str) -> String {
        let present = fact.split_once(ARROW).and_then(|(input, _)| {
            let prefix = format!("{input}{ARROW}");
            self.0.iter().find(|fact| fact.starts_with(&prefix))
        });
        format!("released: {fact}\n     now: {}", present.map_or("(absent)", String::as_str))
    }
}

/// The text of the recording `name`. While recording, `observe` supplies it.
#[track_caller]
pub fn recorded(name: &str, observe: impl FnOnce() -> String) -> String {
    let path = match recording_folder() {
        Some(folder) => {
            let path = folder.join("recordings").join(name);
            fs::write(&path, observe()).unwrap_or_else(|error| panic!("writing {}: {error}", path.display()));
            path
        }
        None => repository("tests/data/released").join(name),
    };
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("reading {}: {error}", path.display()));
    assert!(!text.trim().is_empty(), "{} is empty", path.display());
    text
}

/// A file of the source tree under test, which is the release's while recording.
pub fn source_file(path: &str) -> PathBuf {
    recording_folder().map_or_else(|| repository(path), |folder| folder.join("source").join(path))
}

fn recording_folder() -> Option<PathBuf> {
    std::env::var_os("LAB_RECORD").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}
