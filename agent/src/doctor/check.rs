//! A check's findings, and the form in which they are reported.

use serde::Serialize;

use crate::kernel::Error;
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
    pub name: &'static str,
    pub status: Grade,
    pub detail: String,
    /// `None` if the status is ok.
    pub remedy: Option<String>,
}

/// What a check has found so far.
#[derive(Debug, Default)]
pub(super) struct Findings {
    faults: Vec<(Grade, String, String)>,
    /// What is said if there is no fault.
    fine: String,
    /// What is said in any case.
    notes: Vec<String>,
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

impl Findings {
    pub fn fine(detail: impl Into<String>) -> Self {
        Findings::default().or(detail)
    }

    /// A check that could not be made never counts as passed.
    pub fn skipped(why: &str) -> Self {
        let mut findings = Findings::default();
        findings.warn(format!("not checked, because {why}"), "put right what the checks above have found");
        findings
    }

    pub fn add(&mut self, grade: Grade, detail: impl Into<String>, remedy: impl Into<String>) {
        self.faults.push((grade, detail.into(), remedy.into()));
    }

    pub fn warn(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Grade::Warn, detail, remedy);
    }

    pub fn fail(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Grade::Fail, detail, remedy);
    }

    /// Adds one of twinat's own messages, which end in a semicolon and their remedy.
    pub fn quote(&mut self, grade: Grade, message: &str, other_remedy: &str) {
        let (detail, remedy) = message.rsplit_once("; ").unwrap_or((message, other_remedy));
        self.add(grade, detail, remedy);
    }

    pub fn note(&mut self, line: String) {
        self.notes.push(line);
    }

    /// Sets the evidence for a check that finds nothing.
    pub fn or(self, fine: impl Into<String>) -> Self {
        Findings { fine: fine.into(), ..self }
    }

    pub fn named(mut self, name: &'static str) -> Check {
        self.faults.sort_by_key(|&(grade, ..)| std::cmp::Reverse(grade));
        let status = self.faults.first().map_or(Grade::Ok, |&(grade, ..)| grade);
        let evidence =
            self.faults.iter().map(|(_, detail, _)| detail).chain((status == Grade::Ok).then_some(&self.fine));
        let remedy = (status != Grade::Ok).then(|| lines(self.faults.iter().map(|(.., remedy)| remedy)));
        Check { name, status, detail: lines(evidence.chain(&self.notes)), remedy }
    }
}

impl From<Error> for Findings {
    fn from(error: Error) -> Self {
        let mut findings = Findings::default();
        findings.quote(Grade::Fail, &error.to_string(), "run it again as root, with CAP_NET_ADMIN");
        findings
    }
}

/// A remedy is pasted into a shell, and another program chose the name.
pub fn quoted(name: &str) -> String {
    match name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)) {
        true => name.into(),
        false => format!("'{}'", name.replace('\'', r"'\''")),
    }
}

/// The first few distinct ones, escaped.
fn lines<'a>(all: impl Iterator<Item = &'a String>) -> String {
    let mut seen = std::collections::BTreeSet::new();
    let mut distinct = all.filter(|&line| seen.insert(line));
    let mut lines: Vec<_> = distinct.by_ref().take(MAX_LINES).map(|line| escape(line)).collect();
    lines.extend(Some(distinct.count()).filter(|&more| more > 0).map(|more| format!("and {more} more").into()));
    lines.join("\n")
}
