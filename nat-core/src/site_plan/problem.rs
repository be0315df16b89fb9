//! Errors and warnings about sites.

use std::fmt;

/// One thing that is wrong or doubtful in a [`SitesRequest`](crate::SitesRequest).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteProblem {
    /// The key that it is about, such as `sites.acme.networks` or `allow[3].from`. Rules count from 0.
    pub subject: String,
    /// The offending value. Empty when there is no single one.
    pub value: String,
    /// What is wrong with it.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
}

/// Everything found while a plan is made.
#[derive(Default)]
pub(super) struct Findings {
    pub errors: Vec<SiteProblem>,
    pub warnings: Vec<SiteProblem>,
}

impl SiteProblem {
    pub(super) fn new(subject: &str, value: impl ToString, cause: &str, remedy: &str) -> Self {
        SiteProblem { subject: subject.into(), value: value.to_string(), cause: cause.into(), remedy: remedy.into() }
    }
}

impl Findings {
    pub fn error(&mut self, subject: &str, value: impl ToString, cause: &str, remedy: &str) {
        self.errors.push(SiteProblem::new(subject, value, cause, remedy));
    }

    pub fn warn(&mut self, subject: &str, value: impl ToString, cause: &str, remedy: &str) {
        self.warnings.push(SiteProblem::new(subject, value, cause, remedy));
    }
}

impl fmt::Display for SiteProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if self.value.is_empty() { "" } else { " " };
        write!(f, "{}{gap}{}: {}; {}", self.subject, self.value.escape_debug(), self.cause, self.remedy)
    }
}

impl std::error::Error for SiteProblem {}
