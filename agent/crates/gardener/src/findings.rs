//! Collects findings, and leaves out those that the user asked to ignore.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::finding::Finding;
use crate::object_id::ObjectId;
use crate::rule::{Rule, Severity};

/// A request to silence a rule: `RULE` everywhere, or `RULE:NAMESPACE/NAME` for one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ignore {
    rule: Rule,
    object: Option<ObjectId>,
}

/// The result of a check.
pub struct Findings {
    kept: Vec<Finding>,
    ignored: usize,
    /// Each ignore, and whether it has matched a finding.
    ignores: BTreeMap<Ignore, bool>,
}

impl Findings {
    pub(crate) fn new(ignores: &[Ignore]) -> Findings {
        let ignores = ignores.iter().map(|ignore| (ignore.clone(), false)).collect();
        Findings { kept: Vec::new(), ignored: 0, ignores }
    }

    /// The findings that are not ignored, ordered by file and position.
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.kept.iter()
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.kept.iter().filter(|finding| finding.severity == severity).count()
    }

    /// How many findings were left out.
    pub fn ignored(&self) -> usize {
        self.ignored
    }

    pub fn unused_ignores(&self) -> impl Iterator<Item = &Ignore> {
        self.ignores.iter().filter(|&(_, &used)| !used).map(|(ignore, _)| ignore)
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        // This does not stop at the first match, so that every ignore that matches counts as used.
        let mut is_ignored = self.use_ignore(finding.rule, None);
        for object in &finding.objects {
            is_ignored |= self.use_ignore(finding.rule, Some(object));
        }
        if is_ignored {
            self.count_as_ignored();
        } else {
            self.kept.push(finding);
        }
    }

    /// Adds a finding, with `object` first among the objects that it is about.
    pub(crate) fn add_for(&mut self, object: &ObjectId, mut finding: Finding) {
        finding.objects.insert(0, object.clone());
        self.add(finding);
    }

    /// Whether there is an ignore for exactly this rule and object. If so, it now counts as used.
    pub(crate) fn use_ignore(&mut self, rule: Rule, object: Option<&ObjectId>) -> bool {
        let Some(used) = self.ignores.get_mut(&Ignore { rule, object: object.cloned() }) else { return false };
        *used = true;
        true
    }

    pub(crate) fn count_as_ignored(&mut self) {
        self.ignored += 1;
    }

    pub(crate) fn sort(&mut self) {
        self.kept.sort_by_key(|finding| (finding.location.file, finding.location.span.start, finding.rule));
    }
}

impl FromStr for Ignore {
    type Err = String;

    fn from_str(text: &str) -> Result<Ignore, String> {
        let (rule, object) = text.split_once(':').map_or((text, None), |(rule, object)| (rule, Some(object)));
        match (rule.parse()?, object) {
            (Rule::Unreadable, _) => Err("unreadable input cannot be ignored; leave the file out".into()),
            (_, Some("")) => Err("NAMESPACE/NAME is missing after the colon".into()),
            (rule, object) => Ok(Ignore { rule, object: object.map(|object| ObjectId::new(None, object)) }),
        }
    }
}

impl fmt::Display for Ignore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some(object) => write!(f, "{}:{object}", self.rule.name()),
            None => f.write_str(self.rule.name()),
        }
    }
}
