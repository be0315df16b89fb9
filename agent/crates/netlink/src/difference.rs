//! The result of comparing the kernel's state with the desired one.

use std::fmt;

/// One way in which the kernel is not as it should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub object: ObjectKind,
    /// A phrase such as "the chain input is missing".
    pub detail: String,
}

/// The kinds of object that can differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectKind {
    Table,
    Chain,
    Rule,
    Set,
    Element,
    Counter,
    Route,
}

impl ObjectKind {
    pub const ALL: [ObjectKind; 7] =
        [Self::Table, Self::Chain, Self::Rule, Self::Set, Self::Element, Self::Counter, Self::Route];

    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Chain => "chain",
            Self::Rule => "rule",
            Self::Set => "set",
            Self::Element => "element",
            Self::Counter => "counter",
            Self::Route => "route",
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}
