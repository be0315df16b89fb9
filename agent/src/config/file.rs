//! The config file: one YAML or JSON mapping, with keys named as the flags.

use std::path::Path;

use serde_json::Value;

use super::keys::{Key, Shape, specs};
use super::raw::{Origin, RawSettings};
use super::sites::{FILE_KEYS, SitesSection};
use super::syntax::{lookalike, syntax_fault};
use crate::input::{ReadError, read_text};
use crate::text::shortened;

/// Room for the most ranges that a plan may have, all pinned, several times over.
const MAX_BYTES: u64 = 16 << 20;
/// Room for the most sites and rules that a plan may have. The parser's own limit is a quarter of a million.
const MAX_YAML_NODES: usize = 2_000_000;

pub fn read_config(path: &Path) -> Result<String, ReadError> {
    read_text(std::fs::File::open(path)?, MAX_BYTES)
}

impl RawSettings {
    pub fn from_file(path: &Path) -> Self {
        let name = path.display().to_string();
        match read_config(path) {
            Ok(text) => RawSettings::from_text(&name, &text),
            Err(error) => RawSettings::unreadable(&name, error),
        }
    }

    /// Parses text in the config file's format. `name` stands for it in messages.
    pub fn from_text(name: &str, text: &str) -> Self {
        let documents: Vec<Value> = match serde_saphyr::from_str_multiple_with_options(text, yaml_options()) {
            Ok(documents) => documents,
            Err(error) => {
                let cause = lookalike(text).unwrap_or_else(|| syntax_fault(&error, text));
                return RawSettings::unreadable(name, cause);
            }
        };
        let mut documents = documents.into_iter().filter(|document| !document.is_null());
        let mut mapping = match (documents.next(), documents.next()) {
            (None, _) => Default::default(),
            (Some(Value::Object(mapping)), None) => mapping,
            (_, None) => {
                let cause = lookalike(text).unwrap_or("it is not a mapping; write lines such as `side: seed`".into());
                return RawSettings::unreadable(name, cause);
            }
            (_, Some(_)) => return RawSettings::unreadable(name, "it holds several YAML documents; keep one"),
        };

        let mut raw = RawSettings::default();
        let [sites, allow] = FILE_KEYS.map(|key| mapping.remove(key));
        if sites.is_some() || allow.is_some() {
            let section = SitesSection::parse(name, sites, allow);
            if let Some(cause) = lookalike(text).filter(|_| !section.faults.is_empty()) {
                return RawSettings::unreadable(name, cause);
            }
            raw.sites = Some(section.into());
        }
        for (word, value) in mapping {
            let Some(spec) = specs().find(|spec| spec.name == word) else {
                let remedy = if value.get("networks").is_some() {
                    "if it is a site, indent it under `sites`".into()
                } else {
                    suggest(&word)
                };
                raw.faults.push(format!("{name}: unknown key {word:?}; {remedy}"));
                continue;
            };
            match words(spec.key, value) {
                Some(ref words)
                    if let Some(number) = words.iter().find(|number| may_be_octal(spec.key, number, text)) =>
                {
                    let cause = "some programs read a number with a leading zero as octal; write it without";
                    raw.faults.push(format!("{word} (in {name}) {:?}: {cause}", shortened(number, 64)));
                }
                Some(words) => raw.set(spec.key, Origin::File(name.into()), words),
                None if spec.shape == Shape::List => {
                    raw.faults.push(format!("{word} (in {name}): it is nested; write a list of {}", spec.value));
                }
                None => raw.faults.push(format!("{word} (in {name}): it takes one value; write {}", spec.value)),
            }
        }
        raw
    }

    /// The settings in the config file's format.
    pub fn to_config(&self) -> String {
        let mut text = String::new();
        for (key, words) in self.entries() {
            if key.spec().shape == Shape::List {
                // A mark is a number, so `0x10` needs no quotes: YAML reads it as the same mark.
                let is_mark = |word: &str| key == Key::ProxyMark && word.chars().all(|c| c.is_ascii_alphanumeric());
                let item =
                    |word: &String| if is_mark(word) && !has_leading_zero(word) { word.clone() } else { quoted(word) };
                text += &format!("{key}:\n");
                text.extend(words.iter().map(|word| format!("  - {}\n", item(word))));
            } else {
                text.extend(words.iter().map(|word| format!("{key}: {}\n", quoted(word))));
            }
        }
        text.extend(self.sites.as_deref().map(SitesSection::to_yaml));
        text
    }

    /// The same as JSON, which a config file may be too.
    pub fn to_json(&self) -> Value {
        let value = |key: Key, words: &[String]| match key.spec().shape {
            Shape::List => Value::from(words),
            Shape::One | Shape::Switch => Value::from(words.last().cloned()),
        };
        let sites = self.sites.iter().flat_map(|sites| sites.to_json());
        self.entries().map(|(key, words)| (key.to_string(), value(key, words))).chain(sites).collect()
    }

    pub(crate) fn unreadable(name: &str, cause: impl std::fmt::Display) -> Self {
        RawSettings {
            faults: vec![format!("cannot use the config {name}: {cause}")],
            incomplete: true,
            ..RawSettings::default()
        }
    }
}

fn yaml_options() -> serde_saphyr::Options {
    let mut options = serde_saphyr::Options::default();
    // `lock-table: off` is a word, not YAML 1.1's boolean.
    options.strict_booleans = true;
    // `007` would become the number 7.0.
    options.leading_zero_numbers_as_strings = true;
    options.with_snippet = false;
    if let Some(budget) = &mut options.budget {
        (budget.max_nodes, budget.max_events) = (MAX_YAML_NODES, 2 * MAX_YAML_NODES);
        // Many sites may share one anchored list of networks or ports. The limits above still bound what that costs.
        budget.enforce_alias_anchor_ratio = false;
    }
    options
}

fn has_leading_zero(word: &str) -> bool {
    word.len() > 1 && word.starts_with('0') && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// In quotes such a number is text, and is read as decimal. A site's name is no number.
fn may_be_octal(key: Key, word: &str, text: &str) -> bool {
    let is_quoted = || ['"', '\''].iter().any(|quote| text.contains(&format!("{quote}{word}")));
    !matches!(key, Key::Site | Key::Hub) && has_leading_zero(word) && !is_quoted()
}

fn words(key: Key, value: Value) -> Option<Vec<String>> {
    match value {
        Value::Array(items) if key.spec().shape == Shape::List => items.into_iter().map(scalar).collect(),
        Value::Object(pools) if key == Key::Pool => {
            pools.into_iter().map(|(class, pool)| Some(format!("{class}={}", scalar(pool)?))).collect()
        }
        value => Some(vec![scalar(value)?]),
    }
}

/// A single value as text.
pub(super) fn scalar(value: Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Array(_) | Value::Object(_) => None,
    }
}

/// A word as YAML. A JSON string is a YAML string too, and is never taken for a number, an alias or a flow sequence.
pub(super) fn quoted(word: &str) -> String {
    let is_safe = word.chars().all(|c| c.is_ascii_alphanumeric() || "-./=".contains(c));
    // YAML gives some such words a meaning of their own, as `null`, `1e3` and `0x10`. Ranges never are among them.
    let reads_back = || {
        let read = serde_saphyr::from_str_with_options(word, yaml_options());
        read.ok().and_then(scalar).is_some_and(|text| text == word)
    };
    match is_safe && !has_leading_zero(word) && (word.contains('/') || reads_back()) {
        true => word.into(),
        false => Value::from(word).to_string(),
    }
}

fn suggest(word: &str) -> String {
    match nearest(word, specs().map(|spec| spec.name).chain(FILE_KEYS)) {
        Some(name) => format!("did you mean {name:?}?"),
        None => "keys are named as the flags of `twinat run --help`".into(),
    }
}

/// The known key that `word` is most like, if it is like any.
pub(super) fn nearest(word: &str, known: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    let word: String = word.chars().take(64).collect::<String>().to_lowercase();
    let scored = known.map(|name| (strsim::jaro_winkler(&word, name), name));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|&(likeness, _)| likeness > 0.6).map(|(_, name)| name)
}
