//! A check's findings, and the form in which they are reported.

use serde::Serialize;

use crate::dataplane::{Error, TableClient};
use crate::text::escape;

/// No more lines of evidence, or of remedies, are shown for one check.
const MAX_LINES: usize = 8;

/// How good a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warn,
    Fail,
}

/// The result of one check. Its text is escaped, and may have several lines.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub status: Grade,
    pub detail: String,
    /// `None` if the status is ok.
    pub remedy: Option<String>,
}

/// What a check has found so far.
#[derive(Debug, Default)]
pub(super) struct Findings {
    faults: Vec<Fault>,
    /// What is said if there is no fault.
    if_ok: String,
    /// What is said in any case.
    notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub grade: Grade,
    pub detail: String,
    pub remedy: String,
}

impl Grade {
    pub fn name(self) -> &'static str {
        match self {
            Grade::Ok => "ok",
            Grade::Warn => "warn",
            Grade::Fail => "fail",
        }
    }
}

impl Fault {
    pub fn new(grade: Grade, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Fault { grade, detail: detail.into(), remedy: remedy.into() }
    }
}

impl Findings {
    pub fn ok(detail: impl Into<String>) -> Self {
        Findings::default().or_ok(detail)
    }

    /// A check that could not be made never counts as passed.
    pub fn skipped(why: &str) -> Self {
        let mut findings = Findings::default();
        findings.warn(format!("not checked, because {why}"), "put right what the checks above have found");
        findings
    }

    pub fn netfilter_is_unreadable() -> Self {
        Findings::skipped("netfilter cannot be read")
    }

    pub fn add(&mut self, grade: Grade, detail: impl Into<String>, remedy: impl Into<String>) {
        self.faults.push(Fault::new(grade, detail, remedy));
    }

    pub fn warn(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Grade::Warn, detail, remedy);
    }

    pub fn fail(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Grade::Fail, detail, remedy);
    }

    /// Adds one of twinat's own messages, which end in a semicolon and their remedy. `other_remedy` is for one that
    /// does not.
    pub fn add_message(&mut self, grade: Grade, message: &str, other_remedy: &str) {
        let (detail, remedy) = message.rsplit_once("; ").unwrap_or((message, other_remedy));
        self.add(grade, detail, remedy);
    }

    pub fn has_failed(&self) -> bool {
        self.faults.iter().any(|fault| fault.grade == Grade::Fail)
    }

    /// Makes a failure of each warning.
    pub fn escalate(&mut self) {
        self.faults.iter_mut().for_each(|fault| fault.grade = Grade::Fail);
    }

    pub fn note(&mut self, line: String) {
        self.notes.push(line);
    }

    /// Sets the evidence for a check that finds nothing.
    pub fn or_ok(self, detail: impl Into<String>) -> Self {
        Findings { if_ok: detail.into(), ..self }
    }

    pub fn named(mut self, name: &str) -> Check {
        self.faults.sort_by_key(|fault| std::cmp::Reverse(fault.grade));
        let status = self.faults.first().map_or(Grade::Ok, |fault| fault.grade);
        let evidence =
            self.faults.iter().map(|fault| &fault.detail).chain((status == Grade::Ok).then_some(&self.if_ok));
        let remedy = (status != Grade::Ok).then(|| lines(self.faults.iter().map(|fault| &fault.remedy), "# and"));
        Check { name: name.into(), status, detail: lines(evidence.chain(&self.notes), "and"), remedy }
    }
}

impl Extend<Fault> for Findings {
    fn extend<T: IntoIterator<Item = Fault>>(&mut self, faults: T) {
        self.faults.extend(faults);
    }
}

impl From<Error> for Findings {
    fn from(error: Error) -> Self {
        let mut findings = Findings::default();
        findings.add_message(Grade::Fail, &error.to_string(), "run it again as root, with CAP_NET_ADMIN");
        findings
    }
}

/// Runs a check that needs netfilter.
pub(super) fn with_table(
    table: &mut Result<TableClient, Error>,
    check: impl FnOnce(&mut TableClient) -> Result<Findings, Error>,
) -> Findings {
    match table {
        Ok(table) => check(table).unwrap_or_else(Findings::from),
        Err(_) => Findings::netfilter_is_unreadable(),
    }
}

/// A remedy is pasted into a shell, and another program chose the name.
pub(super) fn shell_quoted(name: &str) -> String {
    match name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)) {
        true => name.into(),
        false => format!("'{}'", name.replace('\'', r"'\''")),
    }
}

/// The first few distinct ones, escaped. The line that counts the others starts with `lead`.
fn lines<'a>(all: impl Iterator<Item = &'a String>, lead: &str) -> String {
    let mut seen = std::collections::BTreeSet::new();
    let mut distinct = all.filter(|&line| seen.insert(line));
    let mut lines: Vec<_> = distinct.by_ref().take(MAX_LINES).map(|line| escape(line)).collect();
    let more = distinct.count();
    if more > 0 {
        lines.push(format!("{lead} {more} more").into());
    }
    lines.join("\n")
}
