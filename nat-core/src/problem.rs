//! Errors and warnings about a request.

use std::fmt;

use crate::Class;

/// One thing that is wrong or doubtful in a [`Request`](crate::Request).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Which rule it breaks.
    pub kind: ProblemKind,
    /// The part of the request that it is about.
    pub subject: Subject,
    /// The offending value. Empty when there is no single one.
    pub value: String,
    /// What is wrong with it.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
}

/// The rules that a request can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProblemKind {
    /// A required range is missing.
    Missing,
    /// There are more than [`MAX_RANGES`](crate::MAX_RANGES) ranges.
    TooMany,
    /// A range or pool touches addresses that have another use.
    Reserved,
    /// Two ranges overlap where translation does not separate them.
    Overlap,
    /// A class does not fit its pool, or its aliases collide.
    Allocation,
    /// A range has host bits set.
    HostBits,
    /// gardener/vpn2 would decide otherwise.
    Compat,
    /// A class lists one range more than once.
    Repeated,
}

/// A part of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// The ranges of one class.
    Ranges(Class),
    /// A moved pool.
    Pool,
    /// The choice of when to translate.
    Translate,
}

impl Problem {
    pub(crate) fn new(
        kind: ProblemKind,
        subject: Subject,
        value: impl ToString,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Problem { kind, subject, value: value.to_string(), cause: cause.into(), remedy: remedy.into() }
    }
}

/// Everything found while a plan is made.
#[derive(Default)]
pub(crate) struct Problems {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Subject::Ranges(class) => class.name(),
            Subject::Pool => "pool",
            Subject::Translate => "translate",
        })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if self.value.is_empty() { "" } else { " " };
        write!(f, "{}{gap}{}: {}; {}", self.subject, self.value, self.cause, self.remedy)
    }
}

impl std::error::Error for Problem {}
