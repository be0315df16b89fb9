//! Says why a config file does not parse, in terms of what its author wrote.

use serde_saphyr::Error;

use crate::text::shortened;

pub(super) fn syntax_fault(error: &Error, text: &str) -> String {
    let number = error.location().map_or(1, |location| location.line() as usize).max(1);
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let (fault, remedy) = match error.without_snippet() {
        Error::DuplicateMappingKey { key, .. } => {
            let key = shortened(key.as_deref().unwrap_or_default(), 64);
            return format!("line {number} has a duplicate of the key {key:?}; keep one");
        }
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            ("passes the limit on values or nesting", "write less, with fewer YAML aliases")
        }
        _ if line.contains("{{") => ("holds a template", "render it first"),
        _ if text.lines().any(|line| line.starts_with("<<<<<<<")) => ("is near a merge conflict", "resolve that"),
        _ if line.trim_start_matches(' ').starts_with('\t') => ("is indented with a tab", "use spaces"),
        _ if line.split([' ', '[', ',']).any(|word| word.starts_with(['*', '@', '`', '%'])) => {
            ("has a value that starts with a sign which YAML reserves", "put it in quotes")
        }
        _ if ["\"", "'"].iter().any(|quote| line.matches(quote).count() % 2 == 1) => {
            ("leaves a quote open", "close it")
        }
        _ if line.matches(['[', '{']).count() != line.matches([']', '}']).count() => {
            ("has a bracket with no partner", "add it")
        }
        _ => ("cannot be read", "check the indentation, colons, quotes and brackets there and in the line before"),
    };
    format!("it is not valid YAML or JSON: line {number} {fault}; {remedy}")
}

/// Finds mistakes that look right in an editor, and for which the parser's own message would mislead.
pub(super) fn lookalike(text: &str) -> Option<String> {
    (1..).zip(text.lines()).find_map(|(number, line)| match line.split('#').next()?.trim_start_matches([' ', '\t']) {
        code if code.starts_with("//") => Some(format!("line {number} starts with //; a comment starts with #")),
        code if code.contains('\u{a0}') => Some(format!("line {number} holds a no-break space; use a plain one")),
        _ => None,
    })
}
