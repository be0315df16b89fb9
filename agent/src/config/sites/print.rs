//! Writes `sites` and `allow`, in a form that reads back as the same values.

use std::fmt::{Display, Write};

use nat_core::{AllowRule, Endpoint, SiteRequest};
use serde_json::{Map, Value as Json};

use super::SitesSection;
use crate::config::file::quoted;

/// The keys of a site or a rule, in the order in which they are written.
type Fields = Vec<(&'static str, Json)>;

impl SitesSection {
    pub(in crate::config) fn to_json(&self) -> Map<String, Json> {
        let sites = self.request.sites.iter().map(|(name, site)| (name.as_str(), Json::from_iter(site_fields(site))));
        let mut json = Map::from_iter([("sites".into(), sites.collect())]);
        if let Some(rules) = &self.request.allow {
            json.insert("allow".into(), rules.iter().map(|rule| Json::from_iter(rule_fields(rule))).collect());
        }
        json
    }

    pub(in crate::config) fn to_yaml(&self) -> String {
        let mut text = String::from("sites:\n");
        for (name, site) in &self.request.sites {
            _ = writeln!(text, "  {}:", quoted(name.as_str()));
            text.extend(site_fields(site).iter().map(|(key, value)| format!("    {key}: {}\n", inline(value))));
        }
        if let Some(rules) = &self.request.allow {
            text += if rules.is_empty() { "allow: []\n" } else { "allow:\n" };
            for rule in rules {
                let fields = joined(rule_fields(rule).iter().map(|(key, value)| format!("{key}: {}", inline(value))));
                _ = writeln!(text, "  - {{{fields}}}");
            }
        }
        text
    }
}

fn site_fields(site: &SiteRequest) -> Fields {
    let zones = site.zones.iter().map(|zone| (zone.name.as_str(), zone.server.to_string()));
    present([
        ("networks", Some(words(&site.networks))),
        ("agent", (!site.has_agent).then(|| "none".into())),
        ("tunnel", site.tunnel.clone().map(Json::from)),
        ("masquerade", site.masquerade.then_some(true.into())),
        ("dns-listen", site.dns_listen.map(|address| address.to_string().into())),
        ("dns", (!site.zones.is_empty()).then(|| zones.collect())),
    ])
}

fn rule_fields(rule: &AllowRule) -> Fields {
    let endpoints = |endpoints: &[Endpoint]| match endpoints {
        [single] => Json::from(single.to_string()),
        several => words(several),
    };
    present([
        ("from", Some(endpoints(&rule.from))),
        ("to", Some(endpoints(&rule.to))),
        ("ports", (!rule.ports.is_empty()).then(|| words(&rule.ports))),
    ])
}

fn present<const N: usize>(fields: [(&'static str, Option<Json>); N]) -> Fields {
    fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

fn words<T: Display>(items: &[T]) -> Json {
    items.iter().map(T::to_string).collect()
}

/// A value in YAML's flow style.
fn inline(value: &Json) -> String {
    match value {
        Json::String(word) => quoted(word),
        Json::Array(items) => format!("[{}]", joined(items.iter().map(inline))),
        Json::Object(fields) => {
            format!("{{{}}}", joined(fields.iter().map(|(key, value)| format!("{}: {}", quoted(key), inline(value)))))
        }
        other => other.to_string(),
    }
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}
