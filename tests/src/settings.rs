//! An agent's settings, which a test can hand over as flags or as a file.

use std::collections::BTreeMap;

use crate::networks::{Networks, comma_list};

/// Settings by flag name, without the dashes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Settings(BTreeMap<String, Vec<String>>);

impl Settings {
    /// Replaces the four lists of ranges.
    pub fn networks(mut self, networks: &Networks) -> Self {
        for (key, ranges) in [
            ("seed-pods", &networks.seed_pods),
            ("shoot-pods", &networks.shoot_pods),
            ("shoot-services", &networks.shoot_services),
            ("shoot-nodes", &networks.shoot_nodes),
        ] {
            self = if ranges.is_empty() { self.unset(key) } else { self.set(key, comma_list(ranges)) };
        }
        self
    }

    /// Gives `key` this one value.
    pub fn set(self, key: &str, value: impl ToString) -> Self {
        self.unset(key).push(key, value)
    }

    /// Gives a repeatable `key` one more value.
    pub fn push(mut self, key: &str, value: impl ToString) -> Self {
        self.0.entry(key.to_owned()).or_default().push(value.to_string());
        self
    }

    /// Removes `key`.
    pub fn unset(mut self, key: &str) -> Self {
        self.0.remove(key);
        self
    }

    /// As command-line words.
    pub fn flags(&self) -> Vec<String> {
        let pairs = self.0.iter().flat_map(|(key, values)| values.iter().map(move |value| (key, value)));
        pairs.flat_map(|(key, value)| [format!("--{key}"), value.clone()]).collect()
    }

    /// As a config file.
    pub fn yaml(&self) -> String {
        let entries = self.0.iter().map(|(key, values)| match values.as_slice() {
            [value] => format!("{key}: {value}\n"),
            values => format!("{key}:\n  - {}\n", values.join("\n  - ")),
        });
        entries.collect()
    }
}
