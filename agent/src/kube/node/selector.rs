//! Label selectors, written as for `kubectl --selector`. kube can match and print a selector, but not parse one.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

/// An empty selector is refused: it would match everything, and is more likely an unset variable.
pub fn parse(text: &str) -> Result<Selector, String> {
    // Commas separate the terms, except inside the brackets of a set.
    let mut depth = 0;
    let terms = text.split(|c| {
        match c {
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0
    });
    terms.map(|term| expression(term.trim())).collect()
}

fn expression(term: &str) -> Result<Expression, String> {
    if let Some((head, set)) = term.split_once('(') {
        let fault = || format!("{term:?} is not a set; write it as app in (vpn-shoot,vpn-seed-server)");
        let set = set.strip_suffix(')').filter(|set| !set.trim().is_empty()).ok_or_else(fault)?;
        let values = set.split(',').map(value).collect::<Result<BTreeSet<_>, _>>()?;
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "in"] => Ok(Expression::In(key(name)?, values)),
            [name, "notin"] => Ok(Expression::NotIn(key(name)?, values)),
            _ => Err(fault()),
        };
    }
    if let Some((name, text)) = term.split_once("!=") {
        return Ok(Expression::NotEqual(key(name)?, value(text)?));
    }
    if let Some((name, text)) = term.split_once("==").or(term.split_once('=')) {
        return Ok(Expression::Equal(key(name)?, value(text)?));
    }
    match term.strip_prefix('!') {
        Some(name) => key(name).map(Expression::DoesNotExist),
        None => key(term).map(Expression::Exists),
    }
}

fn key(text: &str) -> Result<String, String> {
    let text = text.trim();
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_name(prefix, 253) && is_name(name, 63),
        None => is_name(text, 63),
    };
    if !valid {
        return Err(format!("{text:?} is not a label's key; write a term such as app=vpn-shoot"));
    }
    Ok(text.into())
}

fn value(text: &str) -> Result<String, String> {
    let text = text.trim();
    let remedy = "use at most 63 letters, digits, dots, dashes and underscores";
    if !text.is_empty() && !is_name(text, 63) {
        return Err(format!("{text:?} is not a label's value; {remedy}"));
    }
    Ok(text.into())
}

fn is_name(text: &str, max_length: usize) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    let inner = |c: char| plain(c) || "-_.".contains(c);
    text.len() <= max_length && text.starts_with(plain) && text.ends_with(plain) && text.chars().all(inner)
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn selectors_match_as_kubectls_do() {
        let labels = [("app", "vpn-shoot"), ("twinat/enabled", "true"), ("blank", "")];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        for (text, matches) in [
            ("twinat/enabled=true", true),
            (" app == vpn-shoot , twinat/enabled ", true),
            ("app=vpn-shoot,role=apiserver", false),
            ("app in (kubernetes, vpn-shoot),!role", true),
            ("app notin(kubernetes,vpn-shoot)", false),
            ("role!=apiserver", true),
            ("app!=vpn-shoot", false),
            ("blank=", true),
            ("!app", false),
        ] {
            assert_eq!(parse(text).unwrap().matches(&labels), matches, "{text}");
        }
    }

    #[test]
    fn a_mistyped_selector_is_refused() {
        for text in ["", " ", "a,", "=b", "a=b=c", "a: b", "a in ()", "a in (b", "a on (b)", "a/b/c", "!a=b", "a>1"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
