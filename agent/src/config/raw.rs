//! Settings as the user wrote them, each with the place it came from.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use nat_core::{Class, Compat, MAX_RANGES, Request};

use super::keys::{Key, Shape, specs};
use super::sites::SitesSection;
use super::values::Value;

/// Where a value was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Flag,
    Variable,
    /// A config file or an annotation, by name.
    File(String),
    Manifests,
    /// One of vpn2's variables, by name.
    Vpn2(&'static str),
}

/// Unparsed settings from one source, or from several laid over each other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawSettings {
    pub(super) entries: BTreeMap<Key, Entry>,
    pub(super) sites: Option<Arc<SitesSection>>,
    /// Faults of a source as a whole, such as an unknown key.
    pub(super) faults: Vec<String>,
    /// A source could not be read, so it is unknown which settings are missing.
    pub(super) incomplete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub origin: Origin,
    pub values: Vec<String>,
    /// The value was to be one of vpn2's booleans, and is not.
    pub not_boolean: bool,
}

impl RawSettings {
    /// The `TWINAT_*` variables.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let mut raw = RawSettings::default();
        for spec in specs() {
            raw.set(spec.key, Origin::Variable, variable(&spec.variable()));
        }
        raw
    }

    /// The variables that Gardener sets for vpn2.
    pub fn from_vpn2(variable: impl Fn(&str) -> Option<String>) -> Self {
        let mut raw = RawSettings::default();
        for (name, class) in [
            ("SEED_POD_NETWORK", Class::SeedPods),
            ("SHOOT_POD_NETWORKS", Class::ShootPods),
            ("SHOOT_SERVICE_NETWORKS", Class::ShootServices),
            ("SHOOT_NODE_NETWORKS", Class::ShootNodes),
        ] {
            raw.set(Key::Ranges(class), Origin::Vpn2(name), variable(name));
        }
        // Early versions of vpn2 had an IPv4 network here. No rule depends on such a one.
        let is_ipv4 = |value: &String| value.split('/').next().is_some_and(|ip| ip.trim().parse::<Ipv4Addr>().is_ok());
        let network = variable("VPN_NETWORK").filter(|value| !is_ipv4(value));
        raw.set(Key::TransferNetwork, Origin::Vpn2("VPN_NETWORK"), network);
        for (name, key, yes, no) in
            [("IS_HA", Key::Topology, "ha", "non-ha"), ("IS_SHOOT_CLIENT", Key::Side, "shoot", "seed")]
        {
            raw.set(key, Origin::Vpn2(name), variable(name));
            if let Some(entry) = raw.entries.get_mut(&key) {
                match bool::parse(&entry.values[0]) {
                    Ok(set) => entry.values = vec![if set { yes } else { no }.into()],
                    Err(_) => entry.not_boolean = true,
                }
            }
        }
        raw
    }

    /// The ranges and topology that Gardener manifests describe.
    pub fn from_manifests(request: &Request) -> Self {
        let mut raw = RawSettings::default();
        for class in Class::ALL {
            let ranges = request.ranges.iter().filter(|&&(of, _)| of == class).map(|(_, range)| range.to_string());
            raw.set(Key::Ranges(class), Origin::Manifests, ranges);
        }
        raw.set(Key::Topology, Origin::Manifests, [request.topology.to_string()]);
        raw
    }

    /// Sets one key. Empty values are left out, and a key with none stays unset.
    pub fn set(&mut self, key: Key, origin: Origin, values: impl IntoIterator<Item = impl AsRef<str>>) {
        let is_list = key.spec().shape == Shape::List;
        let mut words = Vec::new();
        for value in values {
            let parts = value.as_ref().split(|c| is_list && matches!(c, ',' | '\n')).map(str::trim);
            // One word more than the limit is kept, so that the check of the limit can fail later.
            let room = MAX_RANGES + 1 - words.len();
            words.extend(parts.filter(|part| !part.is_empty()).take(room).map(String::from));
            if words.len() > MAX_RANGES {
                break;
            }
        }
        if !words.is_empty() {
            self.entries.insert(key, Entry { origin, values: words, not_boolean: false });
        }
    }

    /// The same settings without one key.
    pub fn without(mut self, key: Key) -> RawSettings {
        self.entries.remove(&key);
        self
    }

    /// Key by key, keeps what `self` has and takes the rest from `fallback`.
    pub fn over(mut self, fallback: RawSettings) -> RawSettings {
        for (key, entry) in fallback.entries {
            self.entries.entry(key).or_insert(entry);
        }
        self.sites = self.sites.or(fallback.sites);
        self.faults.extend(fallback.faults);
        self.incomplete |= fallback.incomplete;
        self
    }

    /// The same settings, ready to be written to a file. `compat` is spelled out, because its default depends on where
    /// the ranges came from.
    pub fn portable(&self, compat: Compat) -> RawSettings {
        let mut raw = self.clone();
        raw.set(Key::Compat, Origin::Flag, [compat.to_string()]);
        raw
    }

    /// Adds a fault of the source as a whole.
    pub fn with_fault(mut self, fault: String) -> RawSettings {
        self.faults.push(fault);
        self
    }

    /// Every key that is set, with its values.
    pub fn entries(&self) -> impl Iterator<Item = (Key, &[String])> {
        self.entries.iter().map(|(&key, entry)| (key, &entry.values[..]))
    }

    /// Whether the user tried to describe a plan, by ranges or by sites. If not, a command may ask the running agent for one.
    pub fn has_ranges(&self) -> bool {
        !self.faults.is_empty() || self.sites.is_some() || self.entries.keys().any(|key| matches!(key, Key::Ranges(_)))
    }

    /// The setting as the user named it, for messages.
    pub(super) fn name_of(&self, key: Key) -> String {
        match self.entries.get(&key).map(|entry| &entry.origin) {
            None | Some(Origin::Flag) => format!("--{key}"),
            Some(Origin::Variable) => format!("{key} (from {})", key.spec().variable()),
            Some(Origin::Vpn2(name)) => format!("{key} (from {name})"),
            Some(Origin::File(name)) => format!("{key} (in {name})"),
            Some(Origin::Manifests) => format!("{key} (from the manifests)"),
        }
    }
}
