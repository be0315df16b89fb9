//! Reads `sites` and `allow` into typed values. What is malformed is noted and left out, and reading goes on.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use nat_core::{AllowRule, DnsZone, Range, Service, SiteName, SiteProblem, SiteRequest, SitesRequest};
use serde_json::{Map, Value as Json};
use twinat_netlink::nft::DevicePattern;

use super::SitesSection;
use crate::config::file::{nearest, scalar};
use crate::config::values::{Value, range};
use crate::text::shortened;

const SITE_KEYS: [&str; 6] = ["networks", "agent", "tunnel", "masquerade", "dns", "dns-listen"];
const RULE_KEYS: [&str; 3] = ["from", "to", "ports"];
const DNS_PORT: u16 = 53;

impl SitesSection {
    pub(in crate::config) fn parse(source: &str, sites: Option<Json>, allow: Option<Json>) -> Self {
        let mut parser = Parser::default();
        let sites = parser.sites(sites.unwrap_or_default());
        let request = SitesRequest { hub: None, sites, allow: allow.map(|allow| parser.rules(allow)) };
        SitesSection { source: source.into(), request, faults: parser.faults }
    }
}

#[derive(Default)]
struct Parser {
    faults: Vec<SiteProblem>,
}

impl Parser {
    fn sites(&mut self, sites: Json) -> BTreeMap<SiteName, SiteRequest> {
        let mut parsed = BTreeMap::new();
        for (name, site) in self.mapping("sites", sites, "acme: {networks: 192.168.1.0/24=10.201.1.0/24}") {
            if name == "allow" && site.is_array() {
                self.refuse(
                    "sites",
                    &name,
                    "these are rules, and no site; start the line with `allow`, with no indent",
                );
                continue;
            }
            // A site with a bad name is still read, for the sake of its other faults.
            let parsed_name = self.word("sites", &name, SiteName::parse);
            let site = self.site(&format!("sites.{}", shortened(&name, 64)), site);
            parsed.extend(parsed_name.map(|name| (name, site)));
        }
        parsed
    }

    fn site(&mut self, path: &str, site: Json) -> SiteRequest {
        let mut parsed = SiteRequest::default();
        for (key, value) in self.mapping(path, site, "networks: 192.168.1.0/24=10.201.1.0/24") {
            let subject = &format!("{path}.{key}");
            match key.as_str() {
                "networks" => parsed.networks = self.list(subject, value),
                "agent" => parsed.has_agent = self.one(subject, value, has_agent).unwrap_or(true),
                "tunnel" => parsed.tunnel = self.one(subject, value, one_device),
                "masquerade" => parsed.masquerade = self.one(subject, value, bool::parse).unwrap_or(false),
                "dns" => parsed.zones = self.zones(subject, value),
                "dns-listen" => parsed.dns_listen = self.one(subject, value, dns_listener),
                _ => self.unknown_key(path, &key, &value, &SITE_KEYS),
            }
        }
        parsed
    }

    fn zones(&mut self, subject: &str, zones: Json) -> Vec<DnsZone> {
        let zones = self.mapping(subject, zones, "acme.lan: 192.168.1.20").into_iter().filter_map(|(name, server)| {
            let server = self.word(subject, &scalar(server).unwrap_or_default(), dns_server)?;
            Some(DnsZone { name, server })
        });
        zones.collect()
    }

    fn rules(&mut self, allow: Json) -> Vec<AllowRule> {
        // Were this taken as unset, to comment out the last rule of two sites would allow everything.
        if allow.is_null() {
            self.refuse("allow", "", "it is empty; list the rules, write [] to allow nothing, or remove the key");
        }
        items(allow).into_iter().enumerate().map(|(index, rule)| self.rule(&format!("allow[{index}]"), rule)).collect()
    }

    fn rule(&mut self, path: &str, rule: Json) -> AllowRule {
        let mut parsed = AllowRule::default();
        for (key, value) in self.mapping(path, rule, "{from: noc, to: acme}") {
            let subject = &format!("{path}.{key}");
            match key.as_str() {
                "from" => parsed.from = self.list(subject, value),
                "to" => parsed.to = self.list(subject, value),
                "ports" => {
                    let faults_before = self.faults.len();
                    parsed.ports = self.list(subject, value);
                    if parsed.ports.is_empty() && self.faults.len() == faults_before {
                        self.refuse(subject, "", "it is empty; list some, or remove the key to allow all traffic");
                    }
                }
                _ => self.unknown_key(path, &key, &value, &RULE_KEYS),
            }
        }
        parsed
    }

    fn mapping(&mut self, subject: &str, value: Json, example: &str) -> Map<String, Json> {
        match value {
            Json::Object(mapping) => return mapping,
            Json::Null => {}
            _ => self.refuse(subject, "", &format!("it is not a mapping; write it as in `{example}`")),
        }
        Map::new()
    }

    /// A sequence, or one string with commas.
    fn list<T: Value>(&mut self, subject: &str, value: Json) -> Vec<T> {
        let mut parsed = Vec::new();
        for item in items(value) {
            let Some(text) = scalar(item) else {
                self.refuse(subject, "", "it is nested; write a list of plain values, with no space after a colon");
                continue;
            };
            let words = text.split([',', '\n']).map(str::trim).filter(|word| !word.is_empty());
            parsed.extend(words.filter_map(|word| self.word(subject, word, T::parse)));
        }
        parsed
    }

    /// An empty value is unset.
    fn one<T>(&mut self, subject: &str, value: Json, parse: fn(&str) -> Result<T, String>) -> Option<T> {
        let Some(text) = scalar(value) else {
            self.refuse(subject, "", "it takes one value; remove the brackets");
            return None;
        };
        Some(text.trim()).filter(|word| !word.is_empty()).and_then(|word| self.word(subject, word, parse))
    }

    fn word<T>(&mut self, subject: &str, word: &str, parse: fn(&str) -> Result<T, String>) -> Option<T> {
        parse(word).map_err(|fault| self.refuse(subject, word, &fault)).ok()
    }

    fn unknown_key(&mut self, path: &str, key: &str, value: &Json, known: &[&'static str]) {
        let remedy = match nearest(key, known.iter().copied()) {
            // Between braces, a comma starts the next key.
            _ if value.is_null() && (key.contains(['/', '.']) || Service::parse(key).is_ok()) => {
                "if it belongs to the list before it, put that list in [ ]".into()
            }
            Some(name) => format!("did you mean {name:?}?"),
            None => format!("use one of {}", known.join(", ")),
        };
        self.refuse(path, key, &format!("unknown key; {remedy}"));
    }

    /// `fault` is a cause and a remedy, as [`Value::parse`] gives them.
    fn refuse(&mut self, subject: &str, value: &str, fault: &str) {
        let (cause, remedy) = fault.split_once("; ").unwrap_or((fault, "correct it"));
        let (subject, value) = (subject.into(), value.into());
        self.faults.push(SiteProblem { subject, value, cause: cause.into(), remedy: remedy.into() });
    }
}

/// A single value counts as a list of one.
fn items(value: Json) -> Vec<Json> {
    match value {
        Json::Array(items) => items,
        Json::Null => Vec::new(),
        single => vec![single],
    }
}

fn has_agent(text: &str) -> Result<bool, String> {
    match text.eq_ignore_ascii_case("none") {
        true => Ok(false),
        false => Err("not a known value; write none, or remove the key if the site runs twinat".into()),
    }
}

pub(super) fn one_device(text: &str) -> Result<String, String> {
    match DevicePattern::parse(text)?.is_wildcard() {
        true => Err("routes to sites need a whole device name; remove the *".into()),
        false => Ok(text.into()),
    }
}

fn dns_listener(text: &str) -> Result<SocketAddr, String> {
    let address = text.parse().map(|address| SocketAddr::new(address, DNS_PORT)).or_else(|_| SocketAddr::parse(text));
    let address = address.ok().filter(|address| address.port() > 0);
    address.ok_or_else(|| "not an address and a port; write one of the gateway's, such as 192.168.1.1:53".into())
}

fn dns_server(text: &str) -> Result<Ipv4Addr, String> {
    range::<Range>(text, "write the server's real address, with no port")?;
    text.trim().parse().map_err(|_| "not one IPv4 address; write the server's real address, with no port".into())
}
