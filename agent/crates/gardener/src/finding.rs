//! One problem that a rule found.

use crate::location::Location;
use crate::object_id::ObjectId;
use crate::rule::{Rule, Severity};

#[derive(Clone, Debug)]
pub struct Finding {
    pub severity: Severity,
    pub rule: Rule,
    /// The shoots and seeds that it is about.
    pub objects: Vec<ObjectId>,
    /// The field to change.
    pub location: Location,
    pub message: String,
    /// Other fields that are involved, each with a label.
    pub related: Vec<(Location, String)>,
}

impl Finding {
    pub(crate) fn new(rule: Rule, location: &Location, message: impl Into<String>) -> Finding {
        Finding {
            severity: rule.severity(),
            rule,
            objects: Vec::new(),
            location: location.clone(),
            message: message.into(),
            related: Vec::new(),
        }
    }

    pub(crate) fn with_severity(self, severity: Severity) -> Finding {
        Finding { severity, ..self }
    }

    /// Makes it a warning if the manifests do not prove the problem.
    pub(crate) fn warning_if(self, uncertain: bool) -> Finding {
        if uncertain { self.with_severity(Severity::Warning) } else { self }
    }

    /// Makes it an error if admission is known to refuse it.
    pub(crate) fn error_if(self, certain: bool) -> Finding {
        if certain { self.with_severity(Severity::Error) } else { self }
    }

    pub(crate) fn with_object(mut self, object: &ObjectId) -> Finding {
        self.objects.push(object.clone());
        self
    }

    pub(crate) fn with_related(mut self, location: &Location, label: impl ToString) -> Finding {
        self.related.push((location.clone(), label.to_string()));
        self
    }
}
