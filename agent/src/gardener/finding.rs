//! What the rules find, and the user's wishes to leave some of it out.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::Rule;
use super::manifest::{Id, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Note,
    Warning,
    Error,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub severity: Severity,
    pub rule: Rule,
    pub objects: Vec<Id>,
    pub place: Place,
    pub message: String,
    /// Other places that take part, each with a label.
    pub related: Vec<(Place, String)>,
}

/// `RULE`, or `RULE:NAMESPACE/NAME` for one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ignore {
    rule: Rule,
    object: Option<Id>,
}

/// Collects findings, less the ignored ones.
pub struct Findings {
    pub(super) kept: Vec<Finding>,
    pub(super) ignored: usize,
    /// Whether each has matched anything.
    ignores: BTreeMap<Ignore, bool>,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Error => "error",
        }
    }
}

impl Finding {
    pub fn new(rule: Rule, place: &Place, message: impl Into<String>) -> Finding {
        let (place, message) = (place.clone(), message.into());
        Finding { severity: rule.severity(), rule, objects: Vec::new(), place, message, related: Vec::new() }
    }

    pub fn severity(self, severity: Severity) -> Finding {
        Finding { severity, ..self }
    }

    pub fn warning_if(self, doubtful: bool) -> Finding {
        if doubtful { self.severity(Severity::Warning) } else { self }
    }

    pub fn about(mut self, object: &Id) -> Finding {
        self.objects.push(object.clone());
        self
    }

    pub fn see(mut self, place: &Place, label: impl ToString) -> Finding {
        self.related.push((place.clone(), label.to_string()));
        self
    }
}

impl Findings {
    pub fn new(ignores: impl IntoIterator<Item = Ignore>) -> Findings {
        Findings { kept: Vec::new(), ignored: 0, ignores: ignores.into_iter().map(|ignore| (ignore, false)).collect() }
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.kept.iter().filter(|finding| finding.severity == severity).count()
    }

    pub fn unused_ignores(&self) -> impl Iterator<Item = &Ignore> {
        self.ignores.iter().filter(|&(_, &used)| !used).map(|(ignore, _)| ignore)
    }

    pub(super) fn add(&mut self, finding: Finding) {
        let objects = finding.objects.iter().map(Some).chain([None]);
        if objects.filter(|&object| self.ignores(finding.rule, object)).count() > 0 {
            self.ignored += 1;
        } else {
            self.kept.push(finding);
        }
    }

    /// Adds a finding with `object` as the first that it is about.
    pub(super) fn add_for(&mut self, object: &Id, mut finding: Finding) {
        finding.objects.insert(0, object.clone());
        self.add(finding);
    }

    /// Whether exactly this was asked for. If so, the wish counts as used.
    pub(super) fn ignores(&mut self, rule: Rule, object: Option<&Id>) -> bool {
        self.ignores.get_mut(&Ignore { rule, object: object.cloned() }).map(|used| *used = true).is_some()
    }
}

impl FromStr for Ignore {
    type Err = String;

    fn from_str(text: &str) -> Result<Ignore, String> {
        let (rule, object) = text.split_once(':').map_or((text, None), |(rule, object)| (rule, Some(object)));
        match (rule.parse()?, object) {
            (Rule::Unreadable, _) => Err("unreadable input cannot be ignored; leave the file out".into()),
            (_, Some("")) => Err("NAMESPACE/NAME is missing after the colon".into()),
            (rule, object) => Ok(Ignore { rule, object: object.map(|object| Id::new(None, object)) }),
        }
    }
}

impl fmt::Display for Ignore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.rule.name())?;
        self.object.iter().try_for_each(|object| write!(f, ":{object}"))
    }
}
