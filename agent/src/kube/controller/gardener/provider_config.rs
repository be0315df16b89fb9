//! One shoot's options. They come from its owner, so each applies to the shoot end alone.

use serde_json::Value;

use crate::config::{Key, Origin, RawSettings};
use crate::input::BadInput;

const MSS_RANGE: std::ops::RangeInclusive<u64> = 536..=8960;
const LOG_LEVELS: [&str; 4] = ["error", "warn", "info", "debug"];

#[derive(Clone, Debug, Default)]
pub struct ProviderConfig {
    /// The owner wants no twinat in vpn-shoot.
    pub is_shoot_end_off: bool,
    pub shoot_settings: RawSettings,
    faults: Vec<String>,
}

impl ProviderConfig {
    /// The valid options hold even if others are not.
    pub fn parse(config: &Value) -> Self {
        let fields = match config {
            Value::Null => return ProviderConfig::default(),
            Value::Object(fields) => fields,
            _ => return ProviderConfig { faults: vec!["it must be a map of options".into()], ..Default::default() },
        };
        let (mut parsed, mut faults) = (ProviderConfig::default(), Vec::new());
        for (name, value) in fields {
            let mut set = |key, text: &str| parsed.shoot_settings.set(key, Origin::Flag, [text]);
            match (name.as_str(), value) {
                ("apiVersion" | "kind", _) | (_, Value::Null) => {}
                ("shootEnd", Value::Bool(is_on)) => parsed.is_shoot_end_off = !is_on,
                ("canary", Value::Bool(is_on)) => set(Key::Canary, if *is_on { "on" } else { "off" }),
                ("shootEnd" | "canary", _) => faults.push(format!("{name} must be true or false")),
                ("mss", _) if value.as_u64().is_some_and(|mss| MSS_RANGE.contains(&mss)) => {
                    set(Key::Mss, &value.to_string())
                }
                ("mss", _) => {
                    faults.push(format!("mss must be a number from {} to {}", MSS_RANGE.start(), MSS_RANGE.end()))
                }
                ("logLevel", Value::String(level)) if LOG_LEVELS.contains(&level.as_str()) => set(Key::LogLevel, level),
                ("logLevel", _) => faults.push(format!("logLevel must be one of {}", LOG_LEVELS.join(", "))),
                _ => faults.push(format!("{name:?} is no option; there are shootEnd, mss, canary and logLevel")),
            }
        }
        ProviderConfig { faults, ..parsed }
    }

    /// The error names every fault.
    pub fn check(&self) -> Result<(), BadInput> {
        if self.faults.is_empty() {
            Ok(())
        } else {
            Err(BadInput::new(format!("providerConfig: {}", self.faults.join("; "))))
        }
    }
}
